//! `kanon lint`. What each lint finds is tested in the advisor crate.

use kanon_value::yaml;

use crate::sandbox::{REQUIRE_TEAM, Run, Sandbox};

fn misspelt() -> Sandbox {
    Sandbox::new(&REQUIRE_TEAM.replace("labels:", "lables:"))
}

#[test]
fn a_warning_is_a_snippet_and_fails_only_when_strict() {
    let expected = "\
warning[K201]: Pod.metadata has no field `lables`
  --> policy.yaml:17:11
   |
17 |           lables:
   |           ^^^^^^^
   |
   = help: did you mean `labels`?

Checked 1 document: 0 errors, 1 warning
";
    misspelt().run("lint .").exits(0).prints(expected).is_quiet();
    misspelt().run("lint . --strict").exits(1);
    misspelt().run("lint . --strict --ignore K103,unknown-path").exits(0).prints("0 warnings");
}

#[test]
fn an_error_fails_and_cannot_be_ignored() {
    let sandbox =
        Sandbox::new(&REQUIRE_TEAM.replace("    match:", "    background: true\n    match:"));
    sandbox.run("lint policy.yaml").exits(1).prints("error[K002]").prints("policy.yaml:8:5");
    sandbox.run("lint policy.yaml --ignore K002").exits(1).complains("cannot be ignored");
    sandbox.run("lint policy.yaml --ignore K999").exits(1).complains("K101 unknown-kind");
    let misspelt = REQUIRE_TEAM.replace(
        "ClusterPolicy\nmetadata:",
        "ClusterPolcy\nmetadata:\n  annotations: {lint.kanon/ignore: K003}",
    );
    Sandbox::new(&misspelt).run("lint policy.yaml").exits(1).prints("error[K003]");
}

#[test]
fn json_has_the_code_the_field_and_the_line() {
    let report = &misspelt().run("lint policy.yaml -o json").documents()[0];
    let expected = "{documents: 1, errors: 0, warnings: 1, findings: [{code: K201, lint: unknown-path, severity: warning, \
        message: 'Pod.metadata has no field `lables`', help: 'did you mean `labels`?', replacement: null, \
        kind: ClusterPolicy, namespace: '', name: require-team, path: 'spec.rules[0].validate.pattern.metadata.lables', \
        file: policy.yaml, line: 17, column: 11}]}";
    assert_eq!(*report, yaml::parse(expected).unwrap());
}

#[test]
fn only_a_policy_has_to_be_yaml() {
    let sandbox = Sandbox::new(REQUIRE_TEAM).with("templates/pod.yaml", "kind: Pod\n{{- if [ }}\n");
    sandbox.run("lint .").exits(0).is_quiet();
    sandbox.run("lint templates/pod.yaml").exits(1).complains("templates/pod.yaml:");
    sandbox.run("lint pods.yaml").exits(1).complains("found no policy or exception in pods.yaml");
    let sandbox = sandbox.with("broken.yaml", format!("{REQUIRE_TEAM}  ]: ["));
    sandbox.run("lint .").exits(1).complains("broken.yaml:19");
}

#[test]
fn the_scenarios_mistakes_are_found() {
    let lint = |scenario: &str, files: &str| {
        let folder = format!("{}/examples/scenarios/{scenario}", env!("CARGO_MANIFEST_DIR"));
        Run::of(Sandbox::new("").command(&format!("lint {files}")).current_dir(folder))
    };
    let scan = lint("empty-scan", "policy.yaml");
    scan.exits(1).prints("error[K005]").prints("{{ request.userInfo.username }}");
    scan.prints("name: require-team-enforce").prints("name: require-team-audit");
    lint("empty-scan", "split.yaml --strict").exits(0);
    let missed = lint("missed-exception", "policy.yaml exception.yaml");
    missed.prints("add autogen-check-base-image").prints("add the controller's kind");
    lint("missed-exception", "policy.yaml exception-fixed.yaml --strict").exits(0);
    lint("four-rule-types", "optional-anchors.yaml").prints("warning[K205]");
}

#[test]
fn an_exception_is_judged_by_the_clock() {
    let exception = "{apiVersion: policies.kyverno.io/v1, kind: PolicyException, metadata: {name: e}, \
        spec: {policyRefs: [{kind: ValidatingPolicy, name: v}], expiresAt: '2020-01-01T00:00:00Z'}}";
    let sandbox = Sandbox::new("");
    let run = Run::of(sandbox.command("lint -").write_stdin(exception));
    run.exits(0).prints("warning[K304]").prints("warning[K306]");
}
