name: kanon check
description: Checks a repository's manifests, overlays and charts against Kyverno policies

inputs:
  paths:
    description: Files or folders, one a line. By default those of the settings, or else the whole repository
    default: ""
  policy:
    description: Files, folders or git URLs of policies that are not among the paths, one a line
    default: ""
  arguments:
    description: Other flags of `kanon check`, one a line
    default: ""
  sarif:
    description: A file to write the findings to as SARIF
    default: ""

runs:
  using: composite
  steps:
    - name: Build kanon, unless it is on the PATH
      shell: bash
      run: |
        if ! command -v kanon; then
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$GITHUB_ACTION_PATH/Cargo.toml")
          rustup toolchain install "$rust" --profile minimal
          cargo "+$rust" install --locked --path "$GITHUB_ACTION_PATH"
        fi
    - name: Check
      shell: bash
      # Through the environment, an input stays text.
      env:
        PATHS: ${{ inputs.paths }}
        POLICY: ${{ inputs.policy }}
        ARGUMENTS: ${{ inputs.arguments }}
        SARIF: ${{ inputs.sarif }}
      run: |
        lines() { sed "/^[[:space:]]*$/d; s/^/${2:-}/" <<<"$1"; }
        mapfile -t flags < <(lines "$ARGUMENTS" && lines "$POLICY" --policy=)
        mapfile -t paths < <(lines "$PATHS")
        check() { kanon check "${flags[@]}" --output-format="$1" -- "${paths[@]}"; }
        # The last run gives the verdict, and any error.
        check markdown >>"$GITHUB_STEP_SUMMARY" 2>/dev/null || true
        [[ -z $SARIF ]] || check sarif >"$SARIF" 2>/dev/null || true
        check github
