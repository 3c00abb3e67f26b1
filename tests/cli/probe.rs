//! `kanon probe`: each problem is found in a policy that has it, and not in its mended twin.

use std::collections::BTreeSet;

use kanon_value::{Value, json, yaml};

use crate::sandbox::{Run, Sandbox, cel_policy, rule_policy};

fn report(sandbox: &Sandbox, flags: &str) -> Value {
    let run = sandbox.run(&format!("probe policy.yaml --objects 400 -o json {flags}"));
    let report = json::parse(run.stdout.as_bytes()).unwrap_or_default();
    assert!(!report.is_null(), "{}", run.stderr);
    run.exits(i32::from(!report.list_at(&["findings"]).is_empty()));
    report
}

fn problems(report: &Value) -> String {
    let names = report.list_at(&["findings"]).iter().map(|it| it.str_at(&["problem"]));
    Vec::from_iter(BTreeSet::from_iter(names)).join(" ")
}

#[track_caller]
fn assert_finds(policy: &str, expected: &str) {
    assert_eq!(problems(&report(&Sandbox::new(policy), "")), expected, "{policy}");
}

fn policy(name: &str, resources: &str, body: &str) -> String {
    format!(
        "---\n{{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {{name: {name}}}, spec: {{background: false, \
         rules: [{{name: r, match: {{any: [{{resources: {{{resources}}}}}]}}, {body}}}]}}}}\n"
    )
}

fn on_pods(pattern: &str) -> String {
    rule_policy("Pod", &format!("validate: {{pattern: {pattern}}}"))
}

#[test]
fn a_violation_is_tried_in_each_twin() {
    let ours = "[{image: 'ours.test/*'}]";
    let everywhere =
        format!("containers: {ours}, =(initContainers): {ours}, =(ephemeralContainers): {ours}");
    assert_finds(&on_pods(&format!("{{spec: {{{everywhere}}}}}")), "");
    assert_finds(
        &on_pods(&format!("{{spec: {{containers: {ours}}}}}")),
        "ephemeral-container init-container",
    );
    assert_finds(
        &cel_policy("object.spec.containers[0].name != 'debug'"),
        "ephemeral-container init-container second-item",
    );
    let team = "validate: {pattern: {metadata: {labels: {team: '?*'}}}}";
    assert_finds(&policy("p", "kinds: [ConfigMap], operations: [CREATE]", team), "update");
    assert_finds(&policy("p", "kinds: [ConfigMap]", team), "");
    assert_finds(&policy("p", "kinds: [Pod], names: ['*']", team), "controller");
}

#[test]
fn the_example_is_the_smallest_and_the_same_for_a_seed() {
    let sandbox = Sandbox::new(&cel_policy("object.spec.nodeSelector.zone != 'a'"));
    let found = report(&sandbox, "--seed 7");
    assert_eq!(found, report(&sandbox, "--seed 7"));
    let error = &found.list_at(&["findings"])[0];
    assert_eq!(error.str_at(&["problem"]), "error");
    let spec = error.list_at(&["examples"])[0].at(&["object", "spec"]);
    assert_eq!(spec.to_string(), r#"{"containers":[{"image":"app:1","name":"app"}]}"#);
}

#[test]
fn a_rule_with_one_answer_is_reported_unless_it_is_a_plain_ban() {
    assert_finds(&on_pods("{spec: {containers: [{image: '!*:a | !*:b'}]}}"), "never-fails");
    assert_finds(&on_pods("{metadata: {labels: {team: '^[a-z]+$'}}}"), "never-passes");
    assert_finds(&policy("p", "kinds: [Secret], operations: [CREATE]", "validate: {deny: {}}"), "");
    // No object that is made has this field, so nothing can be said about it.
    assert_finds(&cel_policy("!has(object.spec.overhead)"), "");
}

#[test]
fn a_deny_rule_that_names_no_operation_refuses_deletions() {
    let body = "validate: {deny: {conditions: [{key: \"{{ request.object.metadata.labels.keep || '' }}\", operator: Equals, value: 'x'}]}}";
    assert_finds(&policy("p", "kinds: [ConfigMap]", body), "deletion");
    assert_finds(&policy("p", "kinds: [ConfigMap], operations: [CREATE, UPDATE]", body), "");
}

#[test]
fn mutations_must_settle_and_agree_with_other_policies() {
    let labelling = |name: &str, value: &str| {
        let body = format!(
            "mutate: {{patchStrategicMerge: {{metadata: {{labels: {{tier: \"{value}\"}}}}}}}}"
        );
        policy(name, "kinds: [ConfigMap]", &body)
    };
    assert_finds(&labelling("a", "gold"), "");
    assert_finds(&labelling("a", "x{{ request.object.metadata.labels.tier || '' }}"), "unsettled");
    assert_finds(&(labelling("a", "gold") + &labelling("b", "silver")), "undone");
    let no_gold = "validate: {pattern: {metadata: {=(labels): {=(tier): '!gold'}}}}";
    assert_finds(
        &(labelling("a", "gold") + &policy("b", "kinds: [ConfigMap]", no_gold)),
        "mutation-refused",
    );
}

#[test]
fn two_versions_are_compared() {
    let limit = |most: u8| {
        policy(
            "p",
            "kinds: [Deployment]",
            &format!("validate: {{pattern: {{spec: {{replicas: '<={most}'}}}}}}"),
        )
    };
    for (new, expected) in [(5, ""), (4, "newly-refused"), (6, "newly-admitted")] {
        let sandbox = Sandbox::new(&limit(new)).with("old.yaml", limit(5));
        assert_eq!(problems(&report(&sandbox, "--against old.yaml")), expected);
    }
}

#[test]
fn what_was_not_probed_is_said_and_a_sample_makes_up_for_a_schema() {
    let widgets = policy(
        "p",
        "kinds: [Widget]",
        "validate: {pattern: {spec: {size: '{{ request.object.spec.most }}'}}}",
    );
    let sample = "{apiVersion: a.test/v1, kind: Widget, metadata: {name: w}, spec: {size: 1}}";
    let sandbox = Sandbox::new(&widgets).with("widget.yaml", sample);
    sandbox
        .run("probe policy.yaml")
        .exits(1)
        .prints("Not probed: p: none of its kinds")
        .complains("no policy could be probed");
    assert_eq!(problems(&report(&sandbox, "-r widget.yaml")), "error");
}

#[test]
fn text_claims_no_proof_and_ci_formats_name_the_policys_line() {
    let sound = Sandbox::new(&on_pods("{spec: {=(hostPID): false}}"));
    sound.run("probe policy.yaml --objects 50").exits(0).prints("none found in 50 objects");
    let flawed = Sandbox::new(&cel_policy("object.spec.nodeSelector.zone != 'a'"));
    flawed
        .run("probe policy.yaml --objects 50 -o github")
        .exits(1)
        .prints("::error file=policy.yaml,line=");
}

const SAVE: &str = "probe policy.yaml --objects 400 --save-tests saved/suites";

fn entries(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(sandbox.path().join(folder)).unwrap();
    let names = entries.map(|it| it.unwrap().file_name().into_string().unwrap());
    Vec::from_iter(BTreeSet::from_iter(names))
}

#[track_caller]
fn assert_fails_until_mended(flawed: &str, mended: &str, suites: &[&str]) {
    let sandbox = Sandbox::new(flawed);
    let run = sandbox.run(SAVE);
    assert_eq!(entries(&sandbox, "saved/suites"), suites, "{}", run.stderr);
    let count = suites.len();
    sandbox.run("test saved").exits(1).prints(&format!(" 0 tests passed and {count} tests failed"));
    let run = sandbox.with("policy.yaml", mended).run("test saved --strict");
    run.exits(0).prints(&format!(" {count} tests passed and 0 tests failed"));
}

#[test]
fn a_saved_twin_fails_until_the_policy_is_mended() {
    let ours = "[{image: 'ours.test/*'}]";
    let others = format!("=(initContainers): {ours}, =(ephemeralContainers): {ours}");
    assert_fails_until_mended(
        &on_pods(&format!("{{spec: {{containers: {ours}}}}}")),
        &on_pods(&format!("{{spec: {{containers: {ours}, {others}}}}}")),
        &["p-r-ephemeral-container", "p-r-init-container"],
    );
    let all = "(object.spec.containers + object.spec.?initContainers.orValue([]) \
               + object.spec.?ephemeralContainers.orValue([])).all(it, it.name != 'debug')";
    assert_fails_until_mended(
        &cel_policy("object.spec.containers[0].name != 'debug'"),
        &cel_policy(all).replace(
            "[pods], operations: [CREATE]",
            "[pods, pods/ephemeralcontainers], operations: [CREATE, UPDATE]",
        ),
        &["v-ephemeral-container", "v-init-container", "v-second-item"],
    );
    let team = "validate: {pattern: {metadata: {labels: {team: '?*'}}}}";
    for (kind, flaw, suite) in [
        ("ConfigMap", "operations: [CREATE]", "p-r-update"),
        ("Pod", "names: ['*']", "p-r-controller"),
    ] {
        let flawed = policy("p", &format!("kinds: [{kind}], {flaw}"), team);
        assert_fails_until_mended(
            &flawed,
            &policy("p", &format!("kinds: [{kind}]"), team),
            &[suite],
        );
    }
}

fn tier(name: &str, entry: &str) -> String {
    let body = format!("mutate: {{patchStrategicMerge: {{metadata: {{labels: {{{entry}}}}}}}}}");
    policy(name, "kinds: [ConfigMap]", &body)
}

#[test]
fn saved_errors_deletions_and_mutations_fail_until_the_policy_is_mended() {
    assert_fails_until_mended(
        &cel_policy("object.spec.nodeSelector.zone != 'a'"),
        &cel_policy("object.spec.?nodeSelector.?zone.orValue('') != 'a'"),
        &["v-error"],
    );
    let deny = "validate: {deny: {conditions: [{key: \"{{ request.object.metadata.labels.keep || '' }}\", operator: Equals, value: 'x'}]}}";
    assert_fails_until_mended(
        &policy("p", "kinds: [ConfigMap]", deny),
        &policy("p", "kinds: [ConfigMap], operations: [CREATE, UPDATE]", deny),
        &["p-r-deletion"],
    );
    assert_fails_until_mended(
        &tier("a", "tier: \"x{{ request.object.metadata.labels.tier || '' }}\""),
        &tier("a", "+(tier): x"),
        &["a-r-unsettled"],
    );
    let naming = |value: &str| {
        let patch = format!("[JSONPatch{{op: 'add', path: '/spec/hostname', value: {value}}}]");
        let mutation = "mutations:\n  - patchType: JSONPatch\n    jsonPatch:\n     expression";
        (cel_policy(&patch).replace("ValidatingPolicy", "MutatingPolicy"))
            .replace("validations:\n  - message: refused\n    expression", mutation)
    };
    assert_fails_until_mended(
        &naming("object.spec.?hostname.orValue('') + 'a'"),
        &naming("object.spec.?hostname.orValue('a')"),
        &["v-unsettled"],
    );
    let no_gold = "validate: {pattern: {metadata: {=(labels): {=(tier): '!gold'}}}}";
    let no_gold = policy("b", "kinds: [ConfigMap]", no_gold);
    assert_fails_until_mended(
        &(tier("a", "tier: gold") + &no_gold),
        &(tier("a", "tier: silver") + &no_gold),
        &["a-r-mutation-refused"],
    );
}

#[test]
fn a_guess_is_called_one_and_what_has_no_suite_is_named() {
    let erring = cel_policy("object.spec.nodeSelector.zone != 'a'");
    let sandbox = Sandbox::new(&erring);
    sandbox.run(SAVE).exits(1).complains("v-error: it expects pass, which is a guess");
    let test = sandbox.read("saved/suites/v-error/kyverno-test.yaml");
    assert!(test.contains("is a guess") && test.contains("- ../../../policy.yaml"), "{test}");

    let sandbox = Sandbox::new(&on_pods("{spec: {containers: [{image: '!*:a | !*:b'}]}}"));
    sandbox.run(SAVE).exits(1).complains("Not saved: p/r never-fails: only its author knows");
    let mut piped = sandbox.command("probe - --objects 400 --save-tests saved/suites");
    Run::of(piped.write_stdin(erring.clone())).complains("no file holds the policy");
    // The label that a neighbour adds keeps the suite from showing the error.
    let reading =
        "validate: {pattern: {metadata: {name: '!{{ request.object.metadata.labels.tier }}'}}}";
    let both = tier("a", "+(tier): gold") + &policy("b", "kinds: [ConfigMap]", reading);
    let sandbox = sandbox.with("policy.yaml", both);
    sandbox.run(SAVE).complains("Not saved: b/r error: `kanon test` does not show it");
    assert!(!entries(&sandbox, "saved/suites").contains(&"b-r-error".into()));
}

#[test]
fn saving_replaces_nothing_and_stays_in_its_folder() {
    let flawed = on_pods("{spec: {containers: [{image: 'ours.test/*'}]}}");
    let sandbox = Sandbox::new(&flawed.replace("name: r,", "name: ../../../R,"))
        .with("saved/suites/p-r-init-container/resource.yaml", "mine")
        .with("objects/p.yaml", "mine");
    sandbox.run(SAVE).exits(1).complains("p-r-init-container exists");
    assert_eq!(entries(&sandbox, "saved"), ["suites"]);
    assert_eq!(
        entries(&sandbox, "saved/suites"),
        ["p-r-ephemeral-container", "p-r-init-container"]
    );
    sandbox.run("probe policy.yaml --objects 50 --save-objects objects").complains("cannot write");
    for file in ["saved/suites/p-r-init-container/resource.yaml", "objects/p.yaml"] {
        assert_eq!(sandbox.read(file), "mine");
    }
}

#[test]
fn saved_objects_are_distinct_and_can_be_applied() {
    let sandbox = Sandbox::new(&on_pods("{spec: {=(hostPID): false}}"));
    sandbox.run("probe policy.yaml --objects 200 --save-objects made").exits(0);
    let objects = yaml::parse_all(&sandbox.read("made/p.yaml")).unwrap();
    let names = BTreeSet::from_iter(objects.iter().map(|it| it.str_at(&["metadata", "name"])));
    assert!((10..200).contains(&objects.len()), "{}", objects.len());
    assert_eq!(names.len(), objects.len());
    let fails = objects.iter().filter(|it| it.at(&["spec", "hostPID"]).as_bool() == Some(true));
    let fails = fails.count();
    let summary = format!("pass: {}, fail: {fails},", objects.len() - fails);
    sandbox.run("apply policy.yaml -r made").exits(1).prints(&summary);
}
