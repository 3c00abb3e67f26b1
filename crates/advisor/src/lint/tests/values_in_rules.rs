//! K206 to K210 in the patterns, conditions and filters of classic rules.

use super::documents::{on_kind, policy, rule, table, variable};
use super::expect;

fn container(field: &str, leaf: &str) -> String {
    on_kind(
        "Pod",
        &format!("validate: {{pattern: {{spec: {{containers: [{{{field}: {leaf}}}]}}}}}}"),
    )
}

/// Each line of `conditions` is `query; operator; value`.
fn conditions(list: &str, conditions: &str) -> String {
    let each = conditions.lines().map(|line| {
        let [key, operator, value] = line.split("; ").collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let key = key.replace('$', "request.object");
        format!("{{key: \"{{{{ {key} }}}}\", operator: {operator}, value: {value}}}")
    });
    format!("{{{list}: [{}]}}", each.collect::<Vec<_>>().join(", "))
}

fn deny(list: &str, lines: &str) -> String {
    on_kind("Pod", &format!("validate: {{deny: {{conditions: {}}}}}", conditions(list, lines)))
}

#[test]
fn patterns() {
    table(
        container,
        &[
            ("image", "'!*:a | !*:b'", &["K206 every value"]),
            ("image", "'a/* & b/*'", &["K206 no value"]),
            ("image", "'!*:a & !*:b'", &[]),
            ("image", "'!a/* | !*:b'", &[]),
            ("workingDir", "'R&D'", &[]),
            ("resources", "{limits: {cpu: '!1 | !1000m', memory: '>1Gi & <2Gi'}}", &[]),
            ("name", "'^(a|b)$'", &["K208"]),
            ("image", "'corp/.*'", &["K208"]),
            ("image", "'corp.*'", &[]),
            ("name", "[a, b]", &["K209"]),
            ("args", "'!--debug'", &[]),
            ("imagePullPolicy", "'Never | always'", &["K210 `Always`"]),
            ("imagePullPolicy", "'!If* & ?*'", &[]),
            ("imagePullPolicy", "'{{ request.name }}'", &[]),
            ("name: a, X(imagePullPolicy)", "'null'", &[]),
        ],
    );
    let alternatives = "[{metadata: {name: '!a'}}, {metadata: {name: '!b'}}]";
    expect(&on_kind("Pod", &format!("validate: {{anyPattern: {alternatives}}}")), &["K206"]);
}

#[test]
fn patches() {
    table(
        |key, patch| on_kind("Pod", &format!("mutate: {{{key}: {patch}}}")),
        &[
            ("patchStrategicMerge", "{spec: {+(dnsPolicy): none}}", &["K210"]),
            ("patchStrategicMerge", "{metadata: {(name): '!a | !b', labels: {a: b}}}", &["K206"]),
            ("patchStrategicMerge", "{metadata: {annotations: {a: '^[a-z]+$'}}}", &[]),
            ("patchesJson6902", "'[{op: add, path: /spec/dnsPolicy, value: none}]'", &["K210"]),
        ],
    );
}

#[test]
fn lists_of_conditions() {
    table(
        deny,
        &[
            ("any", "$.kind; NotEquals; a\n$.kind; NotEquals; b", &["K206 conditions.any"]),
            ("any", "$.kind; AnyNotIn; [a, b]\n$.kind; AllNotIn; [c]", &["K206"]),
            (
                "all",
                "request.operation; Equals; CREATE\nrequest.operation; Equals; UPDATE",
                &["K206"],
            ),
            ("all", "$.kind; NotEquals; a\n$.kind; NotEquals; b", &[]),
            ("all", "$.kind; AnyIn; [a, b]\n$.kind; AnyIn; [b]", &[]),
            ("all", "$.metadata.finalizers; AnyIn; [a]\n$.metadata.finalizers; AnyIn; [b]", &[]),
        ],
    );
}

#[test]
fn one_condition() {
    table(
        |line, _| deny("all", line),
        &[
            ("$.metadata.name; Equals; '^web-'", "", &["K208"]),
            ("$.metadata.name; Equals; 'a | b'", "", &["K208 operators"]),
            ("$.spec.containers[].image; AnyIn; ['corp/.*']", "", &["K208"]),
            ("$.spec.containers[].image; AnyIn; ['*:latest']", "", &[]),
            ("$.spec.containers[].image; Equals; '*:latest'", "", &["K209"]),
            ("images.containers.*.tag; NotEquals; latest", "", &["K209"]),
            ("$.spec.containers[].ports[].hostPort; GreaterThan; 0", "", &["K209"]),
            ("$.metadata.name; Equals; [a, b]", "", &["K209"]),
            ("$.spec.tolerations || ''; Equals; ''", "", &[]),
            ("$.spec.containers[].image | [0]; Equals; a", "", &[]),
            ("$.spec.containers[].image; Equals; [a]", "", &[]),
            ("$.spec.containers[].imagePullPolicy; AnyNotIn; [always]", "", &["K210"]),
            ("$.spec.dnsPolicy || 'unset'; Equals; unset", "", &[]),
            ("request.operation || 'BACKGROUND'; NotEquals; BACKGROUND", "", &[]),
        ],
    );
}

#[test]
fn conditions_wherever_they_are() {
    let wrong = |query: &str| conditions("all", &format!("{query}; Equals; always"));
    let (element, object) = (wrong("element.imagePullPolicy"), wrong("$.spec.restartPolicy"));
    let foreach =
        format!("[{{list: request.object.spec.containers, deny: {{conditions: {element}}}}}]");
    let context = "[{name: it, variable: {jmesPath: request.object.spec.restartPolicy}}]";
    for body in [
        format!("validate: {{foreach: {foreach}}}"),
        format!("preconditions: {object}, validate: {{deny: {{}}}}"),
        format!("context: {context}, validate: {{deny: {{conditions: {}}}}}", wrong("it")),
    ] {
        expect(&on_kind("Pod", &body), &["K210"]);
    }
}

#[test]
fn queries() {
    table(
        |query, _| variable("Pod", &query.replace('$', "request.object.spec.containers")),
        &[
            ("$[?name != 'a' || name != 'b']", "", &["K206"]),
            ("$[?!ends_with(image, ':a') || !ends_with(image, ':b')]", "", &["K206"]),
            ("$[?resources.limits.memory > '2Gi']", "", &["K207"]),
            ("$[?image == '*:latest']", "", &["K208"]),
            ("$[?starts_with(image, 'corp/*')]", "", &["K208"]),
            ("regex_match('*:latest', $[0].image)", "", &["K208"]),
            ("pattern_match('^a.*', $[0].image)", "", &["K208"]),
            ("$[].image == 'a'", "", &["K209"]),
            ("contains($[].imagePullPolicy, 'always')", "", &["K210"]),
            ("$[?pattern_match('a*', image) && name != 'a' && name != 'b']", "", &[]),
        ],
    );
}

#[test]
fn filters() {
    let requirement =
        |operator, value| format!("{{key: a, operator: {operator}, values: [{value}]}}");
    let both = format!(
        "selector: {{matchExpressions: [{}, {}]}}",
        requirement("In", "b"),
        requirement("In", "c")
    );
    table(
        |filter, _| rule(&format!("kinds: [Pod], {filter}"), "validate: {deny: {}}"),
        &[
            ("namespaces: ['^team-.*']", "", &["K208"]),
            ("namespaces: ['!kube-system']", "", &["K208"]),
            ("names: ['web-*', 'db-?']", "", &[]),
            (&both, "", &["K206"]),
        ],
    );
    let filter = |kind, value| {
        let requirement = requirement("NotIn", value);
        format!(
            "{{resources: {{kinds: [{kind}], selector: {{matchExpressions: [{requirement}]}}}}}}"
        )
    };
    let any = |kind| {
        let (first, second) = (filter("Secret", "b"), filter(kind, "c"));
        policy(&format!(
            "{{name: r, match: {{any: [{first}, {second}]}}, validate: {{deny: {{}}}}}}"
        ))
    };
    expect(&any("Secret"), &["K206"]);
    expect(&any("Service"), &[]);
}

#[test]
fn a_crd_gives_its_enums() {
    let crd = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {
        group: a.io, scope: Namespaced, names: {kind: Shirt, plural: shirts},
        versions: [{name: v1, served: true, schema: {openAPIV3Schema: {type: object,
          properties: {size: {type: string, enum: [Small, Large]}}}}}]}}";
    let with = |size| {
        format!(
            "{crd}\n---\n{}",
            on_kind("Shirt", &format!("validate: {{pattern: {{size: {size}}}}}"))
        )
    };
    expect(&with("small"), &["K210 Shirt.size"]);
    expect(&with("Small"), &[]);
}
