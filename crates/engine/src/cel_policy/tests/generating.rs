use super::*;
use crate::Effect;

fn template(kind: &str, interpolate: &str, value: &str) -> String {
    document(
        kind,
        &[
            PODS,
            &format!(
                "generate: [{{template: {{interpolate: {interpolate}, value: {}}}}}]",
                Value::from(value)
            ),
        ],
    )
}

fn generate(cluster: &Cluster, text: &str) -> RuleResult {
    cluster.results(text, Stage::Generate, &create(POD)).remove(0)
}

fn objects(text: &str) -> Vec<Value> {
    let effects = generate(&Cluster::default(), text).effects.into_iter();
    effects
        .map(
            |effect| {
                if let Effect::Generate { object, source: None } = effect {
                    object
                } else {
                    panic!()
                }
            },
        )
        .collect()
}

#[test]
fn a_clone_names_its_source_and_drops_what_the_server_set() {
    let secret = "{apiVersion: v1, kind: Secret, data: {a: Yg==},
                   metadata: {name: s, namespace: bank, uid: u, resourceVersion: '7', deletionTimestamp: t, ownerReferences: [{name: o}]}}";
    let apply =
        "generator.Apply(object.metadata.namespace, [resource.List('v1', 'secrets', 'bank')])";
    let text =
        document("GeneratingPolicy", &[PODS, &format!("generate: [{{expression: \"{apply}\"}}]")]);
    let result = generate(&Cluster::of(&[secret]), &text);
    let [Effect::Generate { object, source: Some(source) }] = &result.effects[..] else {
        panic!("{result:?}")
    };
    assert_eq!(
        *object,
        parse(
            "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: shop}, data: {a: Yg==}}"
        )
    );
    assert_eq!((source.name.to_string(), source.uid.as_str()), ("bank/s".into(), "u"));
    assert!(is_error(
        &generate(&Cluster { is_down: true, ..Cluster::default() }, &text),
        "connection refused"
    ));
}

#[test]
fn a_whole_placeholder_keeps_its_type() {
    let value = "kind: A\nlabels: (( object.metadata.labels ))\nn1: (( 1 + 1 ))\ntext: x-(( string(size(':)')) ))-\\(( y ))\n---\nkind: B";
    let expected =
        [parse("{kind: A, labels: {app: web}, n1: 2, text: x-2-(( y ))}"), parse("{kind: B}")];
    assert_eq!(objects(&template("GeneratingPolicy", "cel", value)), expected);
    assert_eq!(objects(&template("GeneratingPolicy", "none", "a: (( b ))")), [parse("a: (( b ))")]);
}

#[test]
fn a_malformed_template_is_refused() {
    for (value, cause) in [
        ("a: (( 1", "unterminated placeholder"),
        ("a: (( ))", "empty placeholder"),
        ("a: (( 1) ))", "unbalanced parenthesis"),
        ("(( a )): b", "not supported in mapping keys"),
        ("a: (( nothing ))", "undeclared reference"),
        ("- a", "must be a mapping"),
        ("# nothing", "at least one YAML document"),
    ] {
        let errors = refusal(&template("GeneratingPolicy", "cel", value));
        assert!(
            errors.starts_with("spec.generate[0].template.value") && errors.contains(cause),
            "{errors}"
        );
    }
}

#[test]
fn an_error_generates_nothing_at_all() {
    let text = template("GeneratingPolicy", "cel", "kind: A\n---\na: x(( object.spec ))");
    assert!(is_error(
        &generate(&Cluster::default(), &text),
        "document 2: field \"a\": placeholder"
    ));
}

#[test]
fn a_namespaced_policy_generates_only_in_its_namespace() {
    let text = |value| template("NamespacedGeneratingPolicy", "none", value);
    assert_eq!(
        objects(&text("{apiVersion: v1, kind: Secret}"))[0].str_at(&["metadata", "namespace"]),
        "shop"
    );
    for outside in [
        "{apiVersion: v1, kind: Secret, metadata: {namespace: bank}}",
        "{apiVersion: v1, kind: Namespace}",
    ] {
        assert!(
            is_error(&generate(&Cluster::default(), &text(outside)), "may not access"),
            "{outside}"
        );
    }
}

#[test]
fn what_placeholders_and_annotations_copy_is_bounded() {
    let mut request = create(POD);
    request.object.set_at(&["long"], "x".repeat(1 << 20));
    let annotations = vec!["{key: k, valueExpression: object.long}"; 2100].join(", ");
    for text in [
        template("GeneratingPolicy", "cel", &format!("a: {}", "(( object.long ))".repeat(100))),
        template("GeneratingPolicy", "none", "kind: A")
            + &format!("  auditAnnotations: [{annotations}]"),
    ] {
        let (set, cluster, settings) = (policies(&text), Cluster::default(), Settings::default());
        let results =
            Evaluation::new(&set, &request, &cluster, &settings).run(Stage::Generate, |_| true);
        assert!(is_error(&results[0].rules[0], "exceeded its memory limit"));
    }
}
