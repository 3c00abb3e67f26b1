# A tag such as v0.1.0 publishes the binaries on a release, the image in the owner's container
# registry, and the chart on the gh-pages branch. All are signed.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

concurrency: release

defaults:
  run:
    shell: bash

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  version:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
      time: ${{ steps.names.outputs.time }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag, the binary and the chart have one version
        id: names
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" charts/kanon/Chart.yaml
          grep -Fx "appVersion: $version" charts/kanon/Chart.yaml
          {
            echo "version=$version"
            echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
            echo "time=$(date -u +%FT%TZ)"
          } >>"$GITHUB_OUTPUT"

  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check advisories and licences, and list what the binary is made of
        run: |
          rustup update stable
          cargo install --locked cargo-deny@0.19.0 cargo-cyclonedx@0.5.10
          cargo deny --locked check
          cargo cyclonedx --format json --spec-version 1.5
      - uses: actions/upload-artifact@v4
        with:
          name: release-sbom
          path: kanon.cdx.json
          if-no-files-found: error

  build:
    needs: [test, version, dependencies]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    env:
      KANON_BUILD_COMMIT: ${{ github.sha }}
      KANON_BUILD_TIME: ${{ needs.version.outputs.time }}
      IMAGE: ${{ needs.version.outputs.registry }}/kanon:${{ needs.version.outputs.version }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the binary
        run: |
          rustup update stable
          binary=$(packaging/static-binary)
          "$binary" test examples
          packaging/archive "$binary" dist
      - uses: actions/upload-artifact@v4
        with:
          name: release-${{ matrix.arch }}
          path: dist/*.tar.gz
          if-no-files-found: error
      - name: Build and push the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker build --tag "$IMAGE" --build-arg KANON_BUILD_COMMIT --build-arg KANON_BUILD_TIME \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$IMAGE"

  publish:
    needs: [build, version]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      id-token: write
    env:
      REGISTRY: ${{ needs.version.outputs.registry }}
      VERSION: ${{ needs.version.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/download-artifact@v4
        with:
          pattern: release-*
          path: dist
          merge-multiple: true
      - uses: sigstore/cosign-installer@v4.0.0
        with:
          cosign-release: v3.0.4
      - name: Publish the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          image=$REGISTRY/kanon:$VERSION
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Package the chart
        run: |
          git worktree add --detach pages
          git -C pages switch gh-pages || git -C pages switch --orphan gh-pages
          url=https://${GITHUB_REPOSITORY_OWNER,,}.github.io/${GITHUB_REPOSITORY#*/}
          chart=$(packaging/chart-repository pages "$url" "$REGISTRY")
          cp "$chart" dist
      - name: Sign
        run: |
          (cd dist && sha256sum -- *.tar.gz *.tgz >SHA256SUMS)
          digest=$(docker buildx imagetools inspect "$REGISTRY/kanon:$VERSION" --format '{{.Manifest.Digest}}')
          packaging/sign dist "$REGISTRY/kanon@$digest"
      - name: Publish the chart
        run: |
          git -C pages add .
          git -C pages -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" \
            commit --message "Publish the chart $VERSION"
          git -C pages push origin gh-pages
      - name: Publish the binaries
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
