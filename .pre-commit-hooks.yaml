# Both check the whole folder, since an exception is judged beside the policies that it names.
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
