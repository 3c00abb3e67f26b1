name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

# The other stages of .ci/run need the public corpus, which is not in this repository.
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust and the linters
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --component clippy,rustfmt
          rustup override set "$rust"
          python3 -m venv "$RUNNER_TEMP/tools"
          "$RUNNER_TEMP/tools/bin/pip" install -q -r .ci/requirements.txt
          GOBIN=$RUNNER_TEMP/tools/bin go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          echo "$RUNNER_TEMP/tools/bin" >>"$GITHUB_PATH"
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            target
          key: cargo-${{ hashFiles('Cargo.toml', 'Cargo.lock') }}
      - run: .ci/run lint unit

  end-to-end:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The test tools expect root on Debian, and give each control plane its own network namespace.
    container:
      image: rust:1-bookworm
      options: --privileged
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Install Rust, Python and Kubernetes
        run: |
          git config --global --add safe.directory "$PWD"
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal
          rustup override set "$rust"
          apt-get update -qq
          apt-get install -y -qq python3-venv
          .ci/run install
      # containerd cannot keep its layers on the container's own overlay file system.
      - run: TMPDIR=$RUNNER_TEMP .ci/run cluster-without-corpus
