use std::sync::Arc;

use kanon_api::classic::{FailureAction, ImageVerification, Rule, Spec};
use kanon_api::global_context::GlobalContextEntrySpec;
use kanon_api::report::{Outcome, Report, ReportResult, Summary};
use kanon_api::{Typed, cel, closest, decode, decode_lenient, decode_spec};
use kanon_value::{FieldPath, Value};

use crate::{messages, yaml};

fn read<T: Typed>(text: &str) -> T {
    decode(&yaml(text), &FieldPath::root()).unwrap()
}

fn errors<T: Typed>(text: &str) -> Vec<String> {
    messages(decode::<T>(&yaml(text), &FieldPath::root()))
}

#[test]
fn absent_and_null_fields_take_their_defaults() {
    for text in ["{}", "{background: null, rules: null, webhookConfiguration: null}"] {
        let spec: Spec = read(text);
        assert!(spec.background && spec.admission && !spec.emit_warning);
        assert_eq!(spec, Spec::default());
    }
    assert!(!read::<Spec>("background: false").background);
    let spec: cel::ValidatingPolicySpec =
        read("evaluation: {mode: '', background: {enabled: false}}");
    assert!(spec.evaluation.admission.enabled && !spec.evaluation.background.enabled);
    assert_eq!(spec.evaluation.mode, cel::EvaluationMode::Kubernetes);
}

#[test]
fn an_empty_block_differs_from_an_absent_one() {
    let rule: Rule = read("{name: a, match: {resources: {selector: {}}}, validate: {deny: {}}}");
    assert!(rule.validate.unwrap().deny.is_some() && rule.mutate.is_none());
    assert_eq!(rule.r#match.filters().count(), 1);
    assert_eq!(read::<Rule>("{name: a, match: {resources: {}}}").r#match.filters().count(), 0);
}

#[test]
fn every_mistake_is_reported_with_its_path() {
    let policy = yaml(
        "spec:
  background: 'no'
  validationFailureAction: Enforced
  rules:
  - name: a
    match: {any: [{resources: {kind: [Pod], names: [1.5, null], annotations: {a: true}}}]}
  - validate: []
    match: {}",
    );
    assert_eq!(
        messages(decode_spec::<Spec>(&policy)),
        [
            r#"spec.rules[0].match.any[0].resources.kind: unknown field "kind"; did you mean "kinds"?"#,
            "spec.rules[0].match.any[0].resources.names[0]: expected a string, found 1.5; put it in quotes",
            "spec.rules[0].match.any[0].resources.names[1]: expected a string, found null",
            "spec.rules[0].match.any[0].resources.annotations.a: expected a string, found true; put it in quotes",
            "spec.rules[1].name: this field is required",
            "spec.rules[1].validate: expected an object, found a list",
            "spec.background: expected true or false, found a string",
            r#"spec.validationFailureAction: unsupported value "Enforced": expected one of Audit, audit, Enforce, enforce; did you mean "Enforce"?"#,
        ]
    );
    assert_eq!(
        messages(decode_spec::<Spec>(&yaml("kind: Policy"))),
        ["spec: this field is required"]
    );
}

#[test]
fn a_flood_of_mistakes_is_cut_short() {
    let rules = "{name: a, match: {}, colour: red}, ".repeat(500) + &"1, ".repeat(500);
    assert_eq!(errors::<Spec>(&format!("rules: [{rules}]")).len(), 200);
}

#[test]
fn bounds_are_checked() {
    assert_eq!(errors::<Rule>(&format!("{{name: {}, match: {{}}}}", "é".repeat(63))), [""; 0]);
    assert_eq!(
        errors::<Rule>(&format!("{{name: {}, match: {{}}}}", "a".repeat(64))),
        ["name: must not be longer than 63 characters"]
    );
    assert_eq!(
        errors::<Spec>("webhookTimeoutSeconds: 4294967297"),
        ["webhookTimeoutSeconds: 4294967297 is out of range"]
    );
    assert_eq!(
        errors::<Spec>("webhookTimeoutSeconds: 1.5"),
        ["webhookTimeoutSeconds: expected an integer, found 1.5"]
    );
    assert_eq!(
        errors::<cel::GeneratingPolicySpec>("generate: []"),
        ["generate: must not be empty"]
    );
    assert_eq!(
        errors::<GlobalContextEntrySpec>("apiCall: {retryLimit: 0, refreshInterval: soon}"),
        [
            r#"apiCall.refreshInterval: "soon" is not a duration, such as "90s" or "1h30m""#,
            "apiCall.retryLimit: must be at least 1"
        ]
    );
}

#[test]
fn alternatives_and_duplicates_are_checked() {
    assert_eq!(
        errors::<GlobalContextEntrySpec>("{}"),
        ["exactly one of kubernetesResource, apiCall must be set"]
    );
    assert_eq!(
        errors::<Rule>("{name: a, match: {any: [{}], all: [{}]}}"),
        ["match: any and all cannot be set together"]
    );
    assert_eq!(
        errors::<cel::ValidatingPolicySpec>(
            "{variables: [{name: a, expression: '1'}, {name: a, expression: '2'}], validationActions: [Deny, Deny]}"
        ),
        [r#"variables[1]: duplicate name "a""#, r#"validationActions[1]: duplicate value "Deny""#]
    );
}

#[test]
fn times_are_rfc_3339() {
    let expiry = |time: &str| {
        let spec = yaml(&format!("{{policyRefs: [], expiresAt: '{time}'}}"));
        decode::<cel::ExceptionSpec>(&spec, &FieldPath::root())
            .ok()
            .map(|spec| spec.encode().at(&["expiresAt"]).clone())
    };
    assert_eq!(expiry("2030-01-31T12:00:00.5+09:00"), Some("2030-01-31T03:00:00Z".into()));
    for bad in [
        "",
        "2030-01-31",
        "2030-01-31T12:00:00",
        "2030-01-31 12:00:00Z",
        "2030-02-30T12:00:00Z",
        "2030-01-31T12:00Z",
    ] {
        assert_eq!(expiry(bad), None, "{bad}");
    }
}

#[test]
fn a_free_form_field_with_a_shape_is_checked_and_kept_as_written() {
    let rule = |operator| {
        format!(
            "{{name: a, match: {{}}, mutate: {{foreach: [{{preconditions: {{all: [{{operator: {operator}}}]}}}}]}}}}"
        )
    };
    let mutation = read::<Rule>(&rule("In")).mutate.unwrap();
    assert_eq!(mutation.foreach[0].preconditions, Some(yaml("all: [{operator: In}]")));
    assert!(
        errors::<Rule>(&rule("Near"))[0]
            .starts_with("mutate.foreach[0].preconditions.all[0].operator: unsupported")
    );
}

#[test]
fn lenient_decoding_forgives_only_unknown_fields() {
    let at = FieldPath::root();
    let (spec, unknown) =
        decode_lenient::<Spec>(&yaml("{colour: red, validationFailureAction: enforce}"), &at)
            .unwrap();
    assert_eq!(spec.validation_failure_action, FailureAction::Enforce);
    assert_eq!(messages::<()>(Err(unknown)), [r#"colour: unknown field "colour""#]);
    assert_eq!(messages(decode_lenient::<Spec>(&yaml("{colour: red, rules: 1}"), &at)).len(), 2);
}

#[test]
fn a_pattern_is_shared_with_its_document() {
    let document = yaml("{name: a, match: {}, validate: {pattern: {a: null}}}");
    let pattern = decode::<Rule>(&document, &FieldPath::root()).unwrap().validate.unwrap().pattern;
    let (Some(Value::Map(ours)), Value::Map(theirs)) =
        (&pattern, document.at(&["validate", "pattern"]))
    else {
        panic!("{pattern:?}");
    };
    assert!(Arc::ptr_eq(ours, theirs));
}

#[test]
fn encoding_keeps_a_false_that_overrides_a_default() {
    let verification: ImageVerification =
        read("{required: false, cosignOCI11: true, repository: ''}");
    let expected = "{type: Cosign, cosignOCI11: true, required: false, mutateDigest: true, verifyDigest: true, useCache: true}";
    assert_eq!(verification.encode(), yaml(expected));
}

#[test]
fn a_report_has_every_count_and_no_empty_fields() {
    let results =
        vec![ReportResult { policy: "p".into(), result: Outcome::Fail, ..Default::default() }];
    let report = Report {
        summary: Summary { fail: 1, ..Default::default() },
        results,
        ..Default::default()
    };
    let expected = "{results: [{source: '', policy: p, result: fail, timestamp: {seconds: 0, nanos: 0}}], summary: {pass: 0, fail: 1, warn: 0, error: 0, skip: 0}}";
    assert_eq!(report.encode(), yaml(expected));
}

#[test]
fn only_a_near_word_is_suggested() {
    let names = ["match", "mutate", "jmesPath"];
    assert_eq!(closest("mtach", names), Some("match"));
    assert_eq!(closest("JMESPATH", names), Some("jmesPath"));
    assert_eq!(closest("background", names), None);
}
