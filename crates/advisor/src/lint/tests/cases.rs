//! Each lint's edges: what it finds, and the look-alikes that it leaves alone.

use kanon_engine::{ApiResource, GroupVersionKind};
use kanon_value::{Source, yaml};

use super::documents::{cel, on_kind, on_resource, rule, table, variable};
use super::{difference, expect, lint, lint_with, now};
use crate::lint::{Linter, Severity, admission_warnings};

const DENY: &str = "validate: {deny: {}}";

#[test]
fn kinds() {
    table(
        on_kind,
        &[
            ("Deploymnet", DENY, &["K101 `Deployment`"]),
            ("pods", DENY, &["K101 `Pod`"]),
            ("apps/Deployment", DENY, &["K101 `apps/v1/Deployment`"]),
            ("extensions/v1beta1/Ingress", DENY, &["K101 `networking.k8s.io/v1/Ingress`"]),
            ("Route, ServiceEntry, serving.knative.dev/v1/Service, Pod/exec, 'Cron*'", DENY, &[]),
            ("'*'", DENY, &["K105"]),
            ("'apps/*/*', '*/scale'", DENY, &[]),
        ],
    );
    table(
        on_resource,
        &[
            ("deployments", "true", &["K101 `apiGroups: [\"apps\"]`"]),
            ("apps:Deployment", "true", &["K101 `deployments`"]),
            ("serving.knative.dev:services", "true", &[]),
            ("*:*", "true", &["K105 spec.failurePolicy"]),
            ("pods/exec", "true", &["K102 CONNECT"]),
        ],
    );
    let narrowed = "matchConstraints: {namespaceSelector: {matchLabels: {a: b}}, ";
    expect(&on_resource("*:*", "true").replace("matchConstraints: {", narrowed), &[]);
}

#[test]
fn a_cluster_knows_every_kind() {
    let mut linter = Linter::new(now());
    let kind = GroupVersionKind::new("v1", "Secret");
    linter.serve_only([ApiResource { kind, plural: "secrets".into(), ..ApiResource::default() }]);
    let found = lint_with(linter, &on_kind("Secret, Route", DENY));
    assert_eq!(difference(&found, &["K101 `Route` matches no kind"]), None);
}

#[test]
fn rules_that_never_match() {
    let unless = |operation| {
        format!(
            "preconditions: {{all: [{{key: '{{{{ request.operation }}}}', operator: NotEquals, value: {operation}}}]}}, {DENY}"
        )
    };
    table(
        rule,
        &[
            (
                "kinds: [Secret], operations: [CREATE]",
                &unless("CREATE"),
                &["K102 false for CREATE"],
            ),
            ("kinds: [Secret], operations: [CREATE]", &unless("DELETE"), &[]),
            (
                "kinds: [Secret], operations: [DELETE]",
                "validate: {pattern: {type: a}}",
                &["K102 DELETE"],
            ),
            (
                "kinds: [Namespace], namespaceSelector: {matchLabels: {a: b}}",
                DENY,
                &["K102 `selector`"],
            ),
            ("kinds: [ClusterRole], namespaces: [a]", DENY, &["K102 cluster-scoped"]),
            ("kinds: [Namespace], namespaces: [a]", DENY, &[]),
            ("kinds: [Pod/exec], operations: [CREATE]", DENY, &["K102 CONNECT"]),
        ],
    );
    let nodes = "apiGroups: [''], apiVersions: [v1], resources: [nodes]";
    let always = "validations: [{expression: 'true'}]";
    table(
        cel,
        &[
            (&format!("{nodes}, operations: [CREATE], scope: Namespaced"), always, &["K102 scope"]),
            (&format!("{nodes}, operations: [UPDATE]"), always, &["K103"]),
            (&format!("{nodes}, operations: [DELETE]"), always, &[]),
            (
                "apiGroups: [''], apiVersions: ['*'], resources: [pods], operations: [CREATE]",
                always,
                &["K104"],
            ),
        ],
    );
}

#[test]
fn autogen() {
    let but_one = format!("exclude: {{any: [{{resources: {{names: [a]}}}}]}}, {DENY}");
    table(
        rule,
        &[
            ("kinds: [Pod]", &but_one, &["K104 rules[0].exclude"]),
            ("kinds: [v1/Pod]", DENY, &["K104 write `Pod`"]),
            ("kinds: [Pod], names: [a]", DENY, &[]),
            ("kinds: [Pod, Deployment]", DENY, &[]),
        ],
    );
    let annotated = |controllers: &str, body: &str| {
        let annotations = format!(
            "annotations: {{pod-policies.kyverno.io/autogen-controllers: '{controllers}'}}"
        );
        on_kind("Pod", body).replace("name: p", &format!("name: p, {annotations}"))
    };
    table(
        annotated,
        &[("none", &but_one, &[]), ("Job,Deployments", DENY, &["K104 mean Deployment?"])],
    );
}

#[test]
fn overlays() {
    let each = |body: &str| {
        format!(
            "validate: {{foreach: [{{list: 'request.object.spec.[containers, initContainers][]', {body}}}]}}"
        )
    };
    table(
        on_kind,
        &[
            (
                "Pod",
                "validate: {pattern: {spec: {containers: [{=(securitycontext): {}}]}}}",
                &["K201 `securityContext`"],
            ),
            (
                "Deployment",
                "validate: {pattern: {spec: {containers: [{image: a}]}}}",
                &["K201 `template.spec.containers`"],
            ),
            ("Pod", "validate: {pattern: {spec: {containers: {image: a}}}}", &["K201 is a list"]),
            ("Pod, Deployment", "validate: {pattern: {spec: {replicas: 1}}}", &[]),
            ("Pod, Widget", "validate: {pattern: {spec: {colour: red}}}", &[]),
            ("Pod", "validate: {pattern: {metadata: {labels: {anything: a, 'x*': b}}}}", &[]),
            ("Pod", &each("pattern: {imag: a}"), &["K201 `image`"]),
            (
                "Pod",
                &each(
                    "deny: {conditions: [{key: '{{ element.imag }}', operator: Equals, value: a}]}",
                ),
                &["K201 `image`"],
            ),
            (
                "Pod",
                "mutate: {patchesJson6902: '[{op: add, path: /spec/containers/-1/imag, value: a}]'}",
                &["K201 `image`"],
            ),
            (
                "Secret",
                "mutate: {targets: [{apiVersion: v1, kind: Pod}], patchStrategicMerge: {spec: {nodeName: a}}}",
                &[],
            ),
            (
                "Namespace",
                "generate: {apiVersion: v1, kind: ConfigMap, name: a, namespace: b, data: {dat: {a: b}}}",
                &["K201 `data`"],
            ),
        ],
    );
}

#[test]
fn a_crd_gives_its_kind_a_schema() {
    let crd = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {group: a.example, names: {kind: Widget, plural: widgets}, \
        versions: [{name: v1, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: \
        {colour: {type: string}, extra: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}}]}}";
    let with_crd = |text: String| format!("{crd}\n---\n{text}");
    expect(
        &with_crd(on_kind("Widget", "validate: {pattern: {spec: {color: a, extra: {b: c}}}}")),
        &["K201 `colour`"],
    );
    expect(&with_crd(on_resource("a.example:widgets", "object.spec.colour == 1")), &["K204"]);
}

#[test]
fn variables() {
    table(
        variable,
        &[
            (
                "Pod",
                "request.object.spec.containers[?name == 'a'].imag",
                &["K201 Pod.spec.containers[] has no field `imag`"],
            ),
            ("Pod", "request.object.spec.containers[].ports[].hostPort | length(@)", &[]),
            ("Pod", "request.object.spec.containers.image", &["K201 each item"]),
            ("Pod", "request.objet.spec", &["K202 `request.object`"]),
            ("Pod", "request.userInfo.userName", &["K202 `request.userInfo.username`"]),
            ("Pod", "to_upper(taem)", &["K202 `team`"]),
            ("Pod", "join('', [team, images.containers.a.tag, serviceAccountName])", &[]),
            ("Pod", "request.object.spec.nodeName || \\\"\\\"", &[]),
            ("Pod", "request.oldObject.spec == null", &[]),
            ("Pod", "to_uper(team)", &["K203 unknown function"]),
            ("Pod", "request.object.metadata.labels.cost-centre", &["K203"]),
        ],
    );
    assert_eq!(expect(&variable("Pod", "nothing"), &["K202"])[0].severity, Severity::Error);
}

#[test]
fn cel_expressions() {
    table(
        on_resource,
        &[
            (
                "pods",
                "object.spec.containers.all(c, has(c.securitycontext))",
                &["K201 `securityContext`"],
            ),
            ("pods", "has(variables.all.hostNetwrk)", &["K201 `hostNetwork`"]),
            (
                "pods",
                "(object.spec.containers + object.spec.?ephemeralContainers.orValue([])).all(c, has(c.targetContainerName))",
                &[],
            ),
            (
                "pods",
                "object.spec.containers.map(c, c.resources).all(r, has(r.limit))",
                &["K201 `limits`"],
            ),
            ("pods", "[{'a': 1}].all(object, object.a == 1)", &[]),
            ("pods", "object.metadata.labels['a'] == true", &["K204 is a string"]),
            ("pods", "object.spec.?hostPID.orValue('') == ''", &[]),
            ("apps:deployments", "'3' == object.spec.replicas", &["K204 is a number"]),
            ("apps:deployments", "object.spec.strategy.rollingUpdate.maxSurge == '25%'", &[]),
            ("pods", "size(1) > 0", &["K004"]),
        ],
    );
}

#[test]
fn optional_patterns() {
    let containers = |fields: &str, _: &str| {
        on_kind("Pod", &format!("validate: {{pattern: {{spec: {{containers: [{{{fields}}}]}}}}}}"))
    };
    table(
        containers,
        &[
            ("=(securityContext): {=(allowPrivilegeEscalation): false}", "", &["K205"]),
            ("=(securityContext): {runAsNonRoot: true}", "", &["K205"]),
            ("name: '*', =(resources): {=(limits): {=(memory): '?*'}}", "", &["K205 `memory`"]),
            ("=(securityContext): {=(privileged): false}", "", &[]),
            ("securityContext: {runAsNonRoot: true}", "", &[]),
            ("(image): 'a*', =(securityContext): {=(runAsNonRoot): true}", "", &[]),
        ],
    );
}

#[test]
fn exceptions_that_name_nothing() {
    fn beside_policies(api_version: &str, spec: &str) -> String {
        let exception = format!(
            "{{apiVersion: {api_version}, kind: PolicyException, metadata: {{name: e}}, spec: {{{spec}}}}}"
        );
        [on_kind("Secret", DENY), on_resource("secrets", "true"), exception].join("\n---\n")
    }
    let classic = |policy: &str, rules: &str| {
        let spec = format!(
            "exceptions: [{{policyName: {policy}, ruleNames: [{rules}]}}], match: {{any: [{{resources: {{kinds: [Secret]}}}}]}}"
        );
        beside_policies("kyverno.io/v2", &spec)
    };
    table(
        classic,
        &[
            ("p", "r", &[]),
            ("p", "autogen-r", &["K301 its rules are r"]),
            ("team/p", "r", &["K301 did you mean `p`"]),
            ("v", "r", &["K301 policies.kyverno.io"]),
        ],
    );
    let cel = |kind: &str, name: &str| {
        let spec = format!(
            "policyRefs: [{{kind: {kind}, name: {name}}}], images: [a], expiresAt: '2030-01-01T00:00:00Z'"
        );
        beside_policies("policies.kyverno.io/v1", &spec)
    };
    table(
        cel,
        &[
            ("ValidatingPolicy", "v", &[]),
            ("MutatingPolicy", "v", &["K301 `ValidatingPolicy`"]),
            ("ClusterPolicy", "p", &["K301 of kyverno.io"]),
        ],
    );
}

#[test]
fn an_annotation_silences_a_lint_but_not_a_refusal() {
    let ignoring = |listed: &str, body: &str| {
        on_kind("Secrt", body)
            .replace("name: p", &format!("name: p, annotations: {{lint.kanon/ignore: '{listed}'}}"))
    };
    table(
        ignoring,
        &[
            ("K205, K101", DENY, &[]),
            ("unknown-kind:r", DENY, &[]),
            ("K101:other", DENY, &["K101"]),
            ("K001, K002, K101", "validate: {deny: {}, colour: red}", &["K002 colour"]),
        ],
    );
}

#[test]
fn the_webhook_warns_only_of_what_is_sure() {
    let warnings = |text: String| admission_warnings(&yaml::parse(&text).unwrap(), now());
    assert_eq!(
        warnings(on_resource("pods", "object.spec.hostPid")),
        [
            "spec.validations[0].expression: Pod.spec has no field `hostPid`; did you mean `hostPID`? (kanon lint K201)"
        ]
    );
    assert_eq!(warnings(on_resource("pods", "object.spec.fieldOfNextRelease")), [""; 0]);
    assert_eq!(warnings(on_kind("v1/Pod, Secrt", DENY)), [""; 0]);
}

#[test]
fn a_finding_underlines_the_words_at_fault() {
    let text = on_resource("pods", "true && object.spec.hostPid");
    let document =
        Source::new("a.yaml", text.clone()).unwrap().pieces()[0].parse().unwrap().unwrap();
    assert_eq!(text.get(lint(&text)[0].span(&document)), Some("object.spec.hostPid"));
}

#[test]
fn any_field_may_have_any_type() {
    let samples = [
        variable("Pod", "request.userInfo.username").replace("background: false, ", ""),
        on_resource("pods", "true"),
    ];
    for document in samples.map(|text| yaml::parse(&text).unwrap()) {
        let mut fragments = Vec::new();
        kanon_engine::checks::walk(
            document.at(&["spec"]),
            &mut Default::default(),
            &mut |_, value| {
                fragments.push(value.to_string());
            },
        );
        for (fragment, other) in
            fragments.iter().flat_map(|it| ["7", "[[]]", "{\"é\":[7]}"].map(|other| (it, other)))
        {
            let broken =
                yaml::parse(&document.to_string().replace(fragment, other)).unwrap_or_default();
            let findings = Linter::new(now()).check(&broken).unwrap_or_default();
            let is_refused = !crate::lint::subject::refusals(&broken).is_empty();
            assert_eq!(
                findings.iter().any(|it| it.severity == Severity::Error),
                is_refused,
                "{broken}"
            );
        }
    }
}

#[test]
fn the_deepest_expressions_fit_the_stack() {
    for depth in [20, 60, 120, 240, 2000] {
        let query = format!("request.objet{}", ".a".repeat(depth));
        assert!(!lint(&variable("Pod", &query)).is_empty());
        let expression = format!("object.spe{} == 1", ".a".repeat(depth));
        assert!(!lint(&on_resource("pods", &expression)).is_empty());
    }
}

#[test]
fn loose_identities() {
    let verifying = |entry: &str| {
        on_kind("Pod", &format!("verifyImages: [{{imageReferences: ['*'], {entry}}}]"))
    };
    let keyless =
        |fields: &str| verifying(&format!("attestors: [{{entries: [{{keyless: {{{fields}}}}}]}}]"));
    let identities = |list: &str| {
        let rest = format!(
            "attestors: [{{name: a, cosign: {{keyless: {{identities: [{list}]}}}}}}], validations: [{{expression: 'true'}}]"
        );
        cel("apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]", &rest)
            .replace("ValidatingPolicy", "ImageValidatingPolicy")
    };
    for (document, is_loose) in [
        (keyless("subject: me"), true),
        (keyless("subject: '*', issuer: i"), true),
        (keyless("subjectRegExp: '^https://github\\.com/.+$', issuer: i"), true),
        (keyless("subject: 'https://github.com/org/*', issuerRegExp: i"), false),
        (
            keyless(
                "subject: '*', issuer: i, additionalExtensions: {githubWorkflowRepository: o/r}",
            ),
            false,
        ),
        (verifying("issuer: i"), true),
        (
            verifying("attestors: [{entries: [{attestor: {entries: [{keyless: {issuer: i}}]}}]}]"),
            true,
        ),
        (verifying("attestations: [{type: t}]"), true),
        (
            verifying(
                "attestations: [{type: t, attestors: [{entries: [{keyless: {issuer: i}}]}]}]",
            ),
            true,
        ),
        (verifying("type: Notary, attestations: [{type: t}]"), false),
        (identities(""), true),
        (identities("{subject: me, issuer: i}, {issuer: i}"), true),
        (identities("{subjectExpression: \"'me'\", issuer: i}"), false),
    ] {
        let findings = lint(&document);
        assert_eq!(findings.iter().any(|it| it.lint.code == "K107"), is_loose, "{document}");
    }
}
