//! Files as people and tools really save them give the clean files' result.

use kanon_value::{Value, value, yaml};

use crate::sandbox::*;

fn as_list(text: &str) -> Value {
    value!({"apiVersion": "v1", "kind": "List", "items": yaml::parse_all(text).unwrap()})
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(bytes).collect()
}

const WAYS_TO_SAVE: [fn(&str) -> Vec<u8>; 6] = [
    |text| format!("\u{feff}{text}").into(),
    |text| text.replace('\n', "\r\n").into(),
    |text| utf16(text, u16::to_le_bytes),
    |text| utf16(text, u16::to_be_bytes),
    |text| {
        format!("---\n# Source: chart/templates/empty.yaml\n---\n\n---\n# Source: chart/a.yaml\n{text}---\n").into()
    },
    |text| {
        yaml::parse_all(text)
            .unwrap()
            .iter()
            .map(|document| format!("{document}\n"))
            .collect::<String>()
            .into()
    },
];

#[test]
fn encodings_line_ends_empty_documents_and_json() {
    let test = test_file("variables: values.yaml\nresults: [{policy: require-team, result: pass}]");
    let values = "apiVersion: cli.kyverno.io/v1alpha1\nkind: Values\nglobalValues: {request.operation: UPDATE}\n";
    let runs = |save: fn(&str) -> Vec<u8>| {
        let files = [
            ("policy.yaml", REQUIRE_TEAM),
            ("pods.yaml", PODS),
            ("kyverno-test.yaml", &test),
            ("values.yaml", values),
        ];
        let sandbox = files
            .into_iter()
            .fold(Sandbox::new(""), |sandbox, (name, text)| sandbox.with(name, save(text)));
        [sandbox.apply("-f values.yaml"), sandbox.run("test . --detailed-results")]
    };
    let clean = runs(|text| text.into());
    clean[0].prints(ONE_PASS_ONE_FAIL);
    clean[1].prints("1 tests passed and 1 tests failed");
    for save in WAYS_TO_SAVE {
        assert_eq!(runs(save), clean);
    }
}

#[test]
fn what_kubectl_get_prints() {
    let stored = "  name: require-team\n  uid: 8d1c\n  resourceVersion: '7'\n  generation: 1\n  creationTimestamp: '2026-01-01T00:00:00Z'\n";
    let policy = REQUIRE_TEAM.replace("  name: require-team\n", stored)
        + "status:\n  conditions: []\n  autogen: {}\n";
    let sandbox = Sandbox::new(&yaml::to_string(&as_list(&policy)))
        .with("pods.yaml", as_list(PODS).to_string());
    assert_eq!(sandbox.apply(""), Sandbox::new(REQUIRE_TEAM).apply(""));
}

#[test]
fn anchors_and_bare_maps() {
    let pod = "apiVersion: v1\nkind: Pod\nspec:\n  nodeSelector: &shared {team: a}\nmetadata:\n  name: p\n  annotations:\n  labels:\n    <<: *shared\n";
    let policy = REQUIRE_TEAM.replace(
        "          labels:",
        "          =(annotations): {X(debug): 'null'}\n          labels:",
    );
    Sandbox::new(&policy).with("pods.yaml", pod).apply("").exits(0).prints("pass: 1");
}

#[test]
fn a_test_file_may_end_in_yml_and_spell_fields_in_any_case() {
    let test = test_file("results: [{Policy: require-team, RESOURCES: [good], result: Pass}]");
    Sandbox::new(REQUIRE_TEAM)
        .with("kyverno-test.yml", test)
        .run("test .")
        .exits(0)
        .prints("1 tests passed");
}
