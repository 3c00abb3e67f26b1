//! Each mistake is reported with its file, line and cause, and exit code 1.

use crate::sandbox::*;

const A_RESULT: &str = "results: [{policy: require-team, result: pass}]";

#[track_caller]
fn is_refused(policy: &str, place: &str, cause: &str) {
    let sandbox = Sandbox::new(policy).with_test(A_RESULT);
    for run in [sandbox.apply(""), sandbox.run("test .")] {
        run.exits(1).complains(&format!("--> policy.yaml:{place}")).complains(cause);
    }
}

#[test]
fn a_diagnostic_shows_the_line() {
    let run = Sandbox::new(&REQUIRE_TEAM.replace("failureAction", "failureActoin")).apply("");
    let expected = "\
error: spec.rules[0].validate.failureActoin: unknown field \"failureActoin\"; did you mean \"failureAction\"?
  --> policy.yaml:13:7
   |
13 |       failureActoin: Audit
   |       ^^^^^^^^^^^^^^^^^^^^

";
    assert_eq!(run.exits(1).stderr, expected);
}

#[test]
fn mistakes_in_a_policy() {
    is_refused(&REQUIRE_TEAM.replace("  name: require-team", "  name: a: b"), "4:", "error: ");
    is_refused(&REQUIRE_TEAM.replace("[Pod]", "Pod"), "11:", "expected a list");
    is_refused(
        &REQUIRE_TEAM.replace("ClusterPolicy", "ClusterPolcy"),
        "2:",
        "did you mean ClusterPolicy",
    );
    is_refused(&REQUIRE_TEAM.replace("'?*'", "'{{ request.object.[ }}'"), "", "request.object.[");
    is_refused(
        &rule_policy(
            "Pod",
            "validate: {deny: {conditions: {all: [{key: a, operator: Equalz, value: a}]}}}",
        ),
        "8:",
        "Equalz",
    );
    is_refused(&cel_policy("object.metadata.name =="), "9:", "spec.validations[0].expression");
}

#[test]
fn a_bad_policy_does_not_stop_the_others_but_fails_the_run() {
    let policies = format!("{ADD_TEAM}---\n{}", REQUIRE_TEAM.replace("[Pod]", "Pod"));
    Sandbox::new(&policies)
        .apply("")
        .exits(1)
        .prints("Policies Skipped:\n1. require-team: ")
        .prints("pass: 1, fail: 0, warn: 0, error: 1");
}

#[test]
fn having_no_policy_is_an_error() {
    Sandbox::new("# nothing\n").apply("").exits(1).complains("found no policy in policy.yaml");
    Sandbox::new(&REQUIRE_TEAM.replace("kyverno.io/v1", "v1"))
        .apply("")
        .exits(1)
        .complains("kyverno.io/v1");
}

#[test]
fn every_bad_resource_is_reported_and_no_verdict_is() {
    let resources = format!(
        "{PODS}---\nkind: Pod\n---\na: [\n---\napiVersion: v1\nkind: Pod\nmetadata:\n  name: 7\n"
    );
    let run = Sandbox::new(REQUIRE_TEAM).with("pods.yaml", resources).apply("");
    run.exits(1)
        .complains("has no apiVersion")
        .complains("pods.yaml:21:")
        .complains("pods.yaml:28:")
        .complains("expected string");
    assert_eq!((run.stdout.as_str(), run.stderr.matches("error: ").count()), ("", 3));
}

#[test]
fn a_mistyped_kind_does_not_escape_the_policies() {
    for (kind, cause) in [("pod", "did you mean \"Pod\"?"), ("'Pod '", "is not a valid kind")] {
        let sandbox = Sandbox::new(REQUIRE_TEAM).with("pods.yaml", PODS.replace("Pod", kind));
        sandbox.apply("").exits(1).complains("pods.yaml:2:").complains(cause);
    }
}

#[test]
fn a_missing_file_is_an_error_wherever_it_is_named() {
    for flags in [
        "-r no.yaml",
        "no.yaml",
        "-e no.yaml",
        "-f no.yaml",
        "-u no.yaml",
        "--context-file no.yaml",
        "--crd-paths no.yaml",
    ] {
        Sandbox::new(ADD_TEAM).apply(flags).exits(1).complains("cannot read no.yaml");
    }
}

#[test]
fn mistakes_in_a_test_file() {
    for (rest, cause) in [
        ("reslts: []", "did you mean \"results\"?"),
        ("results: {}", "expected a list"),
        ("results: [{policy: p, result: passed}]", "expected pass, fail, skip, warn or error"),
        (
            "results: [{policy: p, result: pass, operation: PATCH}]",
            "expected CREATE, UPDATE or DELETE",
        ),
        ("results: [{result: pass}]", "results[0].policy: this field is required"),
        ("values: {globalValue: {}}", "did you mean \"globalValues\"?"),
        ("apiCallResponses: [{url: /a, response: {body: {}}}]", "must start with http"),
        ("globalContextEntries: [{name: g}]", "exactly one of data, resources and resourceFiles"),
    ] {
        Sandbox::new(REQUIRE_TEAM)
            .with_test(rest)
            .run("test .")
            .exits(1)
            .complains("kyverno-test.yaml:6:")
            .complains(cause);
    }
}

#[test]
fn an_alias_bomb_and_deep_nesting_are_refused() {
    let level = |number: usize| {
        format!("a{number}: &a{number} [{}]\n", vec![format!("*a{}", number - 1); 9].join(", "))
    };
    let bomb = format!("a0: &a0 x\n{}", (1..20).map(level).collect::<String>());
    for text in [bomb, "[".repeat(100_000)] {
        Sandbox::new(REQUIRE_TEAM)
            .with("pods.yaml", text)
            .apply("")
            .exits(1)
            .complains("--> pods.yaml:");
    }
}

#[cfg(unix)]
#[test]
fn only_a_file_that_the_user_names_may_be_a_pipe_or_a_device() {
    let sandbox =
        Sandbox::new(REQUIRE_TEAM).with_test(A_RESULT).with("folder/a.yaml", REQUIRE_TEAM);
    let (policy, other) =
        (sandbox.path().join("policy.yaml"), sandbox.path().join("folder/b.yaml"));
    std::fs::remove_file(&policy).unwrap();
    assert!(
        std::process::Command::new("mkfifo").args([&policy, &other]).status().unwrap().success()
    );
    sandbox.run("test .").exits(1).complains("policy.yaml: it is not a regular file");
    sandbox.run("lint folder").complains("b.yaml: it is not a regular file");
    sandbox.run("lint /dev/zero").complains("it holds NUL bytes");
    let writer = std::thread::spawn(move || std::fs::write(policy, REQUIRE_TEAM));
    sandbox.apply("").prints("pass");
    writer.join().unwrap().unwrap();
}

#[test]
fn a_huge_line_is_not_quoted_whole() {
    let long = "x".repeat(1 << 20);
    for (text, place) in [
        (format!("a: {long}: b"), "policy.yaml:1:1048580"),
        (format!("a: ]{long}"), "policy.yaml:1:4"),
    ] {
        let run = Sandbox::new(&text).apply("");
        assert!(run.exits(1).complains(place).stderr.len() < 4096);
    }
}
