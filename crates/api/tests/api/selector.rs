use kanon_api::decode;
use kanon_api::meta::LabelSelector;
use kanon_value::FieldPath;

use crate::{messages, yaml};

fn selector(text: &str) -> LabelSelector {
    decode(&yaml(text), &FieldPath::root()).unwrap()
}

#[test]
fn each_operator_treats_a_missing_label_as_kubernetes_does() {
    let objects = ["{tier: web}", "{tier: db}", "null"].map(yaml);
    for (text, expected) in [
        ("{}", [true, true, true]),
        ("matchLabels: {tier: web}", [true, false, false]),
        ("matchLabels: {tier: ''}", [false, false, false]),
        ("matchExpressions: [{key: tier, operator: In, values: [web, '']}]", [true, false, false]),
        ("matchExpressions: [{key: tier, operator: NotIn, values: [web]}]", [false, true, true]),
        ("matchExpressions: [{key: tier, operator: Exists}]", [true, true, false]),
        ("matchExpressions: [{key: tier, operator: DoesNotExist}]", [false, false, true]),
        (
            "{matchLabels: {tier: db}, matchExpressions: [{key: app, operator: Exists}]}",
            [false, false, false],
        ),
    ] {
        assert_eq!(
            objects.each_ref().map(|labels| selector(text).matches(labels)),
            expected,
            "{text}"
        );
    }
}

#[test]
fn the_query_is_sorted() {
    let selector = selector(
        "matchLabels: {c: x}
matchExpressions:
- {key: e, operator: DoesNotExist}
- {key: a, operator: In, values: [z, w]}
- {key: d, operator: Exists}
- {key: b, operator: NotIn, values: [v]}",
    );
    assert_eq!(selector.to_query(), "a in (w,z),b notin (v),c=x,d,!e");
}

#[test]
fn malformed_selectors_are_refused() {
    let problems = |text: &str| messages(selector(text).validate(&FieldPath::of(&["selector"])));
    assert_eq!(problems("matchLabels: {app.kubernetes.io/Name_1: a-b.C, empty: ''}"), [""; 0]);
    for labels in [
        "'': a",
        "a/b/c: d",
        "Upper.io/a: b",
        "a..b/c: d",
        "/a: b",
        "a: '*'",
        "a: 'b,c=d'",
        "a: -b",
    ] {
        assert_eq!(problems(&format!("matchLabels: {{{labels}}}")).len(), 1, "{labels}");
    }
    assert_eq!(problems(&format!("matchLabels: {{a: {}}}", "b".repeat(64))).len(), 1);
    assert_eq!(
        problems(
            "matchExpressions: [{key: a, operator: NotIn}, {key: a, operator: Exists, values: [b]}]"
        ),
        [
            "selector.matchExpressions[0].values: the operator NotIn needs at least one value",
            "selector.matchExpressions[1].values: the operator Exists takes no values"
        ]
    );
}
