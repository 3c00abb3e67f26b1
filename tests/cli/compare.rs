//! `kanon compare --log`, on a log that Kyverno 1.19.0 wrote.

use kanon_value::Value;

use crate::sandbox::*;

const POLICIES: &str = include_str!("../../examples/switch/policies.yaml");
const LOG: &str = include_str!("../../examples/switch/kyverno.log");
const COMPARE: &str = "compare --log kyverno.log -p policy.yaml";
const ACCEPT: &str = "--accept autogen-rewrites-text";

fn run(policies: &str, log: &str, flags: &str) -> Run {
    let sandbox = Sandbox::new(policies).with("kyverno.log", log);
    sandbox.run(format!("{COMPARE} {flags}").trim_end())
}

/// The number of requests that are the same, and each finding as `cause name kyverno kanon`.
fn outcome(policies: &str, log: &str) -> (i64, Vec<String>) {
    let admission = run(policies, log, "-o json").documents().remove(0).at(&["admission"]).clone();
    let describe = |it: &Value| {
        let paths: [&[&str]; 4] =
            [&["cause"], &["resource", "name"], &["kyverno", "result"], &["kanon", "result"]];
        paths.map(|path| it.str_at(path)).join(" ")
    };
    let findings = admission.list_at(&["findings"]).iter().map(describe).collect();
    (admission.at(&["requests", "same"]).as_i64().unwrap(), findings)
}

#[test]
fn a_deliberate_difference_is_a_no_until_it_is_accepted() {
    assert_eq!(outcome(POLICIES, LOG), (3, vec!["deliberate router admitted refused".into()]));
    run(POLICIES, LOG, "").exits(1).prints("3 of 4 are the same (75.00%).\nReady to switch: no");
    run(POLICIES, LOG, ACCEPT).exits(0).prints("Ready to switch: yes");
    run(POLICIES, LOG, "--accept autogen-rewrite-text")
        .exits(1)
        .complains("did you mean autogen-rewrites-text?");
}

#[test]
fn another_refusal_warning_or_object_is_unexplained() {
    let unexplained = |from: &str, to: &str| {
        let policies = POLICIES.replace(from, to);
        run(&policies, LOG, ACCEPT).exits(1);
        let (_, mut findings) = outcome(&policies, LOG);
        findings.retain(|it| it.starts_with("unexplained"));
        findings
    };
    assert_eq!(
        unexplained("Action: Enforce", "Action: Audit"),
        ["unexplained scratch refused admitted"]
    );
    assert_eq!(unexplained("(zone): a", "(zone): b").len(), 3);
    let warning = LOG.replace(
        r#"{"allowed":true,"uid""#,
        r#"{"allowed":true,"warnings":["policy require-team.has-team: x"],"uid""#,
    );
    assert!(outcome(POLICIES, &warning).1.contains(&"unexplained prices warned admitted".into()));
}

#[test]
fn a_log_may_be_shuffled_repeated_prefixed_or_wrapped() {
    let each = |change: &dyn Fn(&str) -> String| {
        String::from_iter(LOG.lines().map(|it| change(it) + "\n"))
    };
    for log in [
        String::from_iter(LOG.split_inclusive('\n').rev()),
        LOG.repeat(2),
        each(&|line| format!("[pod/kyverno-admission-controller-1/kyverno] {line}\r")),
        each(&|line| kanon_value::value!({"log": line, "stream": "stderr"}).to_string()),
    ] {
        assert_eq!(outcome(POLICIES, &log), outcome(POLICIES, LOG));
    }
}

#[test]
fn a_cut_line_is_named_and_is_never_a_yes() {
    let cut = format!("{LOG}{}\n", LOG.split_at(400).0);
    run(POLICIES, &cut, ACCEPT)
        .exits(1)
        .complains(&format!("kyverno.log:{}: cannot read this request", cut.lines().count()))
        .prints("parts of the logs that could not be read: 1");
    run(POLICIES, "started\n", "").exits(1).complains("features.dumpPayload.enabled=true");
}

#[test]
fn the_page_keeps_names_and_messages_as_text() {
    let policies = POLICIES.replace("The host's network", "<script>");
    let page =
        run(&policies, &LOG.replace(r#""username":"ci""#, r#""username":"<img>""#), "-o html");
    page.exits(1).prints("&lt;script&gt;").prints("CREATE by &lt;img&gt;");
    assert!(!page.stdout.contains("<script") && !page.stdout.contains("<img"));
}

#[test]
fn equal_answers_are_unchecked_if_the_replay_lacks_what_kyverno_had() {
    let looks_up = POLICIES.replace(
        "      validate:",
        "      context: [{name: c, configMap: {name: c, namespace: a}}]\n      validate:",
    );
    assert!(outcome(&looks_up, LOG).1.contains(&"unchecked scratch refused refused".into()));

    let secrets = LOG.replace("ConfigMap", "Secret").replace("configmaps", "secrets");
    assert_eq!(outcome(POLICIES, &secrets), outcome(POLICIES, LOG));
    let reads_data = POLICIES.replace("pattern: {", "pattern: {=(data): {X(key): null}, ");
    assert!(
        outcome(&reads_data, &secrets).1.contains(&"unchecked prices admitted admitted".into())
    );
}

#[test]
fn the_values_that_a_mutation_gives_a_secret_are_compared() {
    let policies = |value: &str| {
        let patch = format!("{{annotations: {{owner: {value}}}}}");
        POLICIES.replace("{labels: {+(zone): a}}", &patch)
    };
    let line = LOG.lines().find(|it| it.contains("name=prices") && it.contains("/mutate")).unwrap();
    // [{"op":"add","path":"/metadata/annotations","value":{"owner":"web"}}]
    let patch = "W3sib3AiOiJhZGQiLCJwYXRoIjoiL21ldGFkYXRhL2Fubm90YXRpb25zIiwidmFsdWUiOnsib3duZXIiOiJ3ZWIifX1d";
    let log = line
        .replace(r#""allowed":true"#, &format!(r#""allowed":true,"patch":"{patch}""#))
        .replace("ConfigMap", "Secret")
        .replace("configmaps", "secrets");
    assert_eq!(outcome(&policies("web"), &log), (1, vec![]));
    assert_eq!(
        outcome(&policies("other"), &log),
        (0, vec!["unchecked prices mutated mutated".into()])
    );
}

#[test]
fn a_shadow_that_saw_none_of_the_requests_is_a_no() {
    let shadow = r#"{"schema":"kanon.decision/v1","id":"1","time":"2020-01-01T00:00:00Z","lastTime":"2020-01-01T00:00:00Z","count":1,"result":"admitted","operation":"CREATE","object":{"kind":"Pod"},"shadow":{"round":"mutating","request":"0","answer":{}}}"#;
    let sandbox = Sandbox::new(POLICIES).with("kyverno.log", LOG).with("shadow.log", shadow);
    sandbox
        .run(&format!("{COMPARE} {ACCEPT} --shadow shadow.log"))
        .exits(1)
        .prints("Not compared: 1 of the shadow's records")
        .prints("the shadow has a record of none of these requests");
}
