# Each checks the whole folder: a patch changes what its base deploys, and an exception is judged beside its policy.
- id: kanon-check
  name: kanon check
  description: Checks manifests, overlays and charts against Kyverno policies. Builds kanon from source.
  language: rust
  entry: kanon check
  always_run: true
  pass_filenames: false
- id: kanon-check-system
  name: kanon check
  description: Checks manifests, overlays and charts against Kyverno policies, with the kanon on the PATH.
  language: system
  entry: kanon check
  always_run: true
  pass_filenames: false
- id: kanon-lint
  name: kanon lint
  description: Finds mistakes in Kyverno policies and exceptions. Builds kanon from source.
  language: rust
  entry: kanon lint
  args: [.]
  files: \.(ya?ml|json)$
  pass_filenames: false
- id: kanon-lint-system
  name: kanon lint
  description: Finds mistakes in Kyverno policies and exceptions, with the kanon on the PATH.
  language: system
  entry: kanon lint
  args: [.]
  files: \.(ya?ml|json)$
  pass_filenames: false
