//! A folder of files to run `kanon` in, and the documents that many tests use.

use std::fs;
use std::path::Path;

use assert_cmd::Command;
use kanon_value::{Value, yaml};
use tempfile::TempDir;

pub const REQUIRE_TEAM: &str = "\
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: require-team
spec:
  rules:
  - name: has-team
    match:
      any:
      - resources:
          kinds: [Pod]
    validate:
      failureAction: Audit
      message: A team label is required
      pattern:
        metadata:
          labels:
            team: '?*'
";

pub const ADD_TEAM: &str = "\
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: add-team
spec:
  rules:
  - name: default-team
    match:
      any:
      - resources:
          kinds: [Pod]
    mutate:
      patchStrategicMerge:
        metadata:
          labels:
            +(team): platform
";

pub const NO_HOST: &str = "\
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: no-host
spec:
  rules:
  - name: namespaces
    match: {any: [{resources: {kinds: [Pod]}}]}
    validate:
      failureAction: Enforce
      message: The host is shared
      pattern: {spec: {hostname: '?*', =(hostNetwork): false, =(hostPID): false}}
";

/// A Deployment that [`NO_HOST`] admits. Its line 9 is `line`, in the Pod's `spec`.
pub fn deployment(name: &str, line: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: {name}\nspec:\n  template:\n    spec:\n      \
         hostname: a\n      {line}\n      containers:\n      - name: app\n        image: app:1\n"
    )
}

pub const PODS: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: good
  labels:
    team: payments
spec:
  containers:
  - name: app
    image: app:1
---
apiVersion: v1
kind: Pod
metadata:
  name: bad
spec:
  containers:
  - name: app
    image: app:1
";

/// A store's file as the first version of its formats has it. Every later release must read it.
pub const DECISIONS: &str = include_str!("../../examples/decisions.jsonl");

pub const ONE_PASS_ONE_FAIL: &str = "pass: 1, fail: 1, warn: 0, error: 0, skip: 0 \n";

/// A ClusterPolicy called `p` with one rule, `r`, for `kind`. `body` is the rule's other fields, in flow style.
pub fn rule_policy(kind: &str, body: &str) -> String {
    format!(
        "apiVersion: kyverno.io/v1\nkind: ClusterPolicy\nmetadata: {{name: p}}\nspec:\n  background: false\n  rules:\n  \
         - {{name: r, match: {{any: [{{resources: {{kinds: [{kind}]}}}}]}},\n     {body}}}\n"
    )
}

/// A ValidatingPolicy called `v` for Pods.
pub fn cel_policy(expression: &str) -> String {
    format!(
        "apiVersion: policies.kyverno.io/v1\nkind: ValidatingPolicy\nmetadata: {{name: v}}\nspec:\n  matchConstraints:\n    \
         resourceRules: [{{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}}]\n  \
         validations:\n  - message: refused\n    expression: >-\n      {expression}\n"
    )
}

/// A test file for `policy.yaml` and `pods.yaml`, ending in `rest`.
pub fn test_file(rest: &str) -> String {
    format!(
        "apiVersion: cli.kyverno.io/v1alpha1\nkind: Test\nmetadata: {{name: suite}}\n\
         policies: [policy.yaml]\nresources: [pods.yaml]\n{rest}\n"
    )
}

pub struct Sandbox(TempDir);

impl Sandbox {
    /// Holds `policy` as `policy.yaml`, and [`PODS`] as `pods.yaml`.
    pub fn new(policy: &str) -> Self {
        Self::empty().with("policy.yaml", policy).with("pods.yaml", PODS)
    }

    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub fn with_test(self, rest: &str) -> Self {
        self.with("kyverno-test.yaml", test_file(rest))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kanon"));
        command.current_dir(self.path()).args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }

    /// Each finding of `kanon check`, as `FILE:LINE SEVERITY CHECK`.
    pub fn findings(&self, arguments: &str) -> Vec<String> {
        let describe = |it: &Value| {
            let [file, severity, check] =
                ["file", "severity", "check"].map(|key| it.str_at(&[key]));
            format!("{file}:{} {severity} {check}", it.at(&["line"]))
        };
        self.check(arguments).list_at(&["findings"]).iter().map(describe).collect()
    }

    /// The JSON of `kanon check`.
    pub fn check(&self, arguments: &str) -> Value {
        let run = self.run(&format!("check -o json {arguments}"));
        assert_eq!(run.stdout.chars().next(), Some('{'), "{}", run.stderr);
        run.documents().remove(0)
    }

    /// Applies `policy.yaml` to `pods.yaml`.
    pub fn apply(&self, flags: &str) -> Run {
        self.run(&format!("apply policy.yaml -r pods.yaml {flags}"))
    }
}

#[derive(Debug, PartialEq)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "no {text:?} in:\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn complains(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}\n{}", self.stderr, self.stdout);
        self
    }

    #[track_caller]
    pub fn is_quiet(&self) -> &Self {
        assert_eq!(self.stderr, "");
        self
    }

    /// Standard output, which must be nothing but YAML or JSON documents.
    pub fn documents(&self) -> Vec<Value> {
        yaml::parse_all(&self.stdout).unwrap()
    }

    /// The `RESOURCE` and `REASON` of each row that `test -o json` printed.
    pub fn rows(&self) -> Vec<String> {
        let describe =
            |row: &Value| format!("{}: {}", row.str_at(&["RESOURCE"]), row.str_at(&["REASON"]));
        self.documents()[0].list_at(&[]).iter().map(describe).collect()
    }
}
