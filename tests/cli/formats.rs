use kanon_value::value;

use crate::sandbox::*;

const HOSTILE: &str = r#""a\e[2J\u009b]]></x>|&\"\n<img>""#;

#[test]
fn a_report_is_the_same_in_yaml_and_json() {
    let sandbox = Sandbox::new(REQUIRE_TEAM);
    for syntax in ["yaml", "json"] {
        let reports = sandbox
            .apply(&format!("-p --audit-warn --output-format {syntax}"))
            .exits(0)
            .documents();
        let [report] = reports.as_slice() else { panic!("{reports:?}") };
        assert_eq!(
            (report.str_at(&["kind"]), report.str_at(&["metadata", "name"])),
            ("ClusterReport", "merged")
        );
        assert_eq!(
            *report.at(&["summary"]),
            value!({"pass": 1, "fail": 0, "warn": 1, "error": 0, "skip": 0})
        );
        let results = report.list_at(&["results"]);
        assert_eq!(results[1].str_at(&["result"]), "warn");
        assert_eq!(
            *results[1].at(&["resources"]),
            value!([{"apiVersion": "v1", "kind": "Pod", "name": "bad", "namespace": "default"}])
        );
    }
}

#[test]
fn a_namespaced_policy_has_its_own_report() {
    let namespaced = REQUIRE_TEAM.replace("kind: ClusterPolicy", "kind: Policy");
    let reports = Sandbox::new(&format!("{namespaced}---\n{REQUIRE_TEAM}")).apply("-p").documents();
    let names: Vec<_> = reports.iter().map(|report| report.at(&["metadata"]).to_string()).collect();
    assert_eq!(names, [r#"{"name":"merged"}"#, r#"{"name":"require-team","namespace":"default"}"#]);
}

#[test]
fn a_table_has_a_row_for_each_result() {
    let sandbox = Sandbox::new(REQUIRE_TEAM);
    sandbox
        .apply("-t")
        .exits(1)
        .prints("│ 2  │ require-team │ has-team │ default/Pod/bad  │ Fail   │        │\n");
    sandbox.apply("-t --detailed-results").prints("A team label is required");
}

#[test]
fn several_suites_make_one_document() {
    let suite = test_file("results: [{policy: require-team, result: pass}]");
    let sandbox =
        Sandbox::new(REQUIRE_TEAM).with("kyverno-test.yaml", format!("{suite}---\n{suite}"));
    let rows = ["v1/Pod/default/good: Ok", "v1/Pod/default/bad: Want pass, got fail"];
    for format in ["json", "yaml"] {
        let run = sandbox.run(&format!("test . -o {format}"));
        assert_eq!(
            run.exits(1).complains("Test Summary: 2 tests passed and 2 tests failed").rows(),
            rows.repeat(2)
        );
    }
    let junit = sandbox.run("test . -o junit").stdout;
    assert!(junit.starts_with("<?xml") && junit.ends_with("</testsuites>\n"), "{junit}");
    assert!(junit.contains(r#"<testsuites tests="4" failures="2">"#));
    assert_eq!((junit.matches("<failure ").count(), junit.matches("</failure>").count()), (2, 2));
    sandbox.run("test . -o markdown").prints(
        "| 4 | require-team | has-team | v1/Pod/default/bad | Fail | Want pass, got fail |\n",
    );
}

#[test]
fn users_text_stays_text_in_every_format() {
    let policy = format!(
        "{ADD_TEAM}---\n{}",
        REQUIRE_TEAM
            .replace("A team label is required", HOSTILE)
            .replace("team: '?*'", "tier: '?*'")
    );
    let sandbox = Sandbox::new(&policy)
        .with("pods.yaml", PODS.replace("name: bad", &format!("name: {HOSTILE}")))
        .with_test("results: [{policy: require-team, result: pass}, {policy: require-team, rule: x, result: pass}]");
    let applied = ["", "-t", "-p", "-p --output-format json", "--generate-exceptions", "-i"]
        .map(|flags| sandbox.apply(&format!("--detailed-results {flags}")));
    let tested = ["", "-o json", "-o yaml", "-o junit", "-o markdown"]
        .map(|flags| sandbox.run(&format!("test . --detailed-results {flags}")));
    for run in applied.iter().chain(&tested) {
        let printed = format!("{}{}", run.stdout, run.stderr);
        assert!(printed.contains("2J") && !printed.contains(['\u{1b}', '\u{9b}']), "{printed}");
    }
    let [.., junit, markdown] = tested;
    assert!(!junit.stdout.contains("</x>") && !junit.stdout.contains("]]>"), "{}", junit.stdout);
    for line in markdown.stdout.lines().take(6) {
        assert_eq!(line.replace("\\\\", "").replace("\\|", "").matches('|').count(), 8, "{line}");
    }
}
