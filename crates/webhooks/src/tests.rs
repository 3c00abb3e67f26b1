use kanon_client::WebhookKind::{self, Mutating, Validating};
use kanon_client::{Catalog, Served};
use kanon_cluster::config::Config;
use kanon_cluster::policies::Snapshot;
use kanon_engine::admission::route::ResourceRoute;
use kanon_engine::admission::{AdmissionFlags, placement::Placement};
use kanon_engine::{ApiResource, GroupVersionKind, Settings};
use kanon_value::{Value, value};

use crate::Registration;
use crate::configuration::ClientConfig;
use crate::resources::{Listed, Planner};

fn catalog() -> Catalog {
    let served = [
        ("v1", "Pod", "pods", ""),
        ("v1", "Pod", "pods", "exec"),
        ("v1", "ConfigMap", "configmaps", ""),
        ("v1", "Namespace", "namespaces", ""),
        ("v1", "ReplicationController", "replicationcontrollers", ""),
        ("apps/v1", "DaemonSet", "daemonsets", ""),
        ("apps/v1", "Deployment", "deployments", ""),
        ("apps/v1", "ReplicaSet", "replicasets", ""),
        ("apps/v1", "StatefulSet", "statefulsets", ""),
        ("autoscaling/v1", "Scaler", "scalers", ""),
        ("autoscaling/v2", "Scaler", "scalers", ""),
        ("batch/v1", "Job", "jobs", ""),
        ("batch/v1", "CronJob", "cronjobs", ""),
    ];
    let served = served.map(|(version, kind, plural, subresource)| ApiResource {
        kind: GroupVersionKind::new(version, kind),
        plural: plural.into(),
        subresource: subresource.into(),
        namespaced: kind != "Namespace",
    });
    served.into_iter().map(|resource| Served::new(resource, [])).collect()
}

fn registration() -> Registration {
    Registration {
        is_shadow: false,
        namespace: "kyverno".into(),
        service_name: "kyverno-svc".into(),
        service_port: 443,
        address: None,
        webhook_timeout: 10,
        options: AdmissionFlags::default(),
        serves_admission: true,
        exclude_bootstrap_resources: false,
        admission_reports: true,
        path_lifetime: std::time::Duration::MAX,
        foreign_replicas: None,
        owner_role: None,
    }
}

fn plan(
    kind: WebhookKind,
    registration: Registration,
    settings: Value,
    policies: &[Value],
) -> Vec<Value> {
    let snapshot = Snapshot::default().updated(policies.iter().cloned());
    assert_eq!(snapshot.set.policies().len(), policies.len());
    let listed = Vec::from_iter(
        snapshot
            .set
            .policies()
            .map(|policy| Listed { policy: policy.clone(), with_conditions: true }),
    );
    let config = Config::read(&settings, Settings::default());
    let configuration =
        Planner { registration: &registration, settings: &config.webhooks, catalog: &catalog() }
            .configuration(kind, &listed);
    for Listed { policy, .. } in listed.iter().filter(|_| !configuration.webhooks.is_empty()) {
        let placement = Placement::of(policy, &registration.options).unwrap();
        let mut routes = configuration
            .webhooks
            .iter()
            .map(|webhook| ResourceRoute::parse(&webhook.path).unwrap());
        assert!(
            routes.any(|route| placement.is_run_by(policy, &route)),
            "no webhook runs {}",
            policy.name()
        );
    }
    configuration
        .encode(&registration, &config.webhooks, ClientConfig { ca_bundle: "Q0E=", secret: "" })
        .list_at(&["webhooks"])
        .to_vec()
}

fn validating(policies: &[Value]) -> Vec<Value> {
    plan(Validating, registration(), Value::Null, policies)
}

fn names(webhooks: &[Value]) -> Vec<&str> {
    webhooks.iter().map(|webhook| webhook.str_at(&["name"])).collect()
}

/// Each rule as `group resources operations`.
fn rules(webhook: &Value) -> Vec<String> {
    let joined = |rule: &Value, key| {
        Vec::from_iter(rule.list_at(&[key]).iter().filter_map(Value::as_str)).join(",")
    };
    let summary =
        |rule| ["apiGroups", "resources", "operations"].map(|key| joined(rule, key)).join(" ");
    webhook.list_at(&["rules"]).iter().map(summary).collect()
}

fn classic(name: &str, resources: Value, mut rule: Value) -> Value {
    rule.set_at(&["name"], "r");
    rule.set_at(&["match"], value!({"any": [{"resources": resources}]}));
    value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": name}, "spec": {"rules": [rule]}})
}

fn denies(name: &str, resources: Value) -> Value {
    classic(name, resources, value!({"validate": {"deny": {}}}))
}

fn cel(namespace: &str, name: &str, resource: &str) -> Value {
    let kind = if namespace.is_empty() { "ValidatingPolicy" } else { "NamespacedValidatingPolicy" };
    let rules = value!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE"]}]);
    value!({"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": {
        "matchConstraints": {"resourceRules": rules}, "validations": [{"expression": "true"}],
    }})
}

fn with(mut document: Value, path: &[&str], value: impl Into<Value>) -> Value {
    document.set_at(path, value);
    document
}

#[test]
fn a_pod_rule_covers_controllers_and_debug_containers() {
    let webhooks = validating(&[denies("p", value!({"kinds": ["Pod"], "operations": ["CREATE"]}))]);
    assert_eq!(
        rules(&webhooks[0]),
        [
            " pods,pods/ephemeralcontainers,replicationcontrollers CREATE",
            "apps daemonsets,deployments,replicasets,statefulsets CREATE",
            "batch cronjobs,jobs CREATE"
        ]
    );
    let service = value!({"namespace": "kyverno", "name": "kyverno-svc", "port": 443, "path": "/validate/fail"});
    assert_eq!(
        webhooks[0].at(&["clientConfig"]),
        &value!({"service": service, "caBundle": "Q0E="})
    );
}

#[test]
fn a_kind_is_covered_before_it_is_served_and_nothing_served_with_it() {
    let kinds = [
        "ConfigMap",
        "Gateway",
        "Mesh/status",
        "apps/v1/Widget",
        "example.com/v1/Mouse",
        "pod",
        "Pod/log",
        "W*",
    ];
    let webhooks = validating(&[denies("p", value!({"kinds": kinds, "operations": ["CREATE"]}))]);
    assert_eq!(
        rules(&webhooks[0]),
        [
            " configmaps CREATE",
            "* gatewaies,gateways,meshes/status,meshs/status CREATE",
            "apps widgets CREATE",
            "example.com * CREATE"
        ]
    );
}

#[test]
fn a_wildcard_absorbs_what_it_covers_but_no_subresource() {
    let webhooks = validating(&[
        denies("all", value!({"kinds": ["*"], "operations": ["CREATE"]})),
        denies(
            "maps",
            value!({"kinds": ["ConfigMap", "Pod/exec"], "operations": ["CREATE", "DELETE"]}),
        ),
    ]);
    assert_eq!(
        rules(&webhooks[0]),
        [" configmaps DELETE", " pods/exec CREATE,DELETE", "* *,pods/ephemeralcontainers CREATE"]
    );
}

#[test]
fn only_an_unconditional_exclusion_narrows_the_operations() {
    let operations = |excluded: Value| {
        let rule =
            value!({"exclude": {"any": [{"resources": excluded}]}, "validate": {"deny": {}}});
        rules(&validating(&[classic("p", value!({"kinds": ["ConfigMap"]}), rule)])[0])
    };
    assert_eq!(
        operations(value!({"operations": ["DELETE"]})),
        [" configmaps CONNECT,CREATE,UPDATE"]
    );
    assert_eq!(
        operations(value!({"operations": ["DELETE"], "names": ["a"]})),
        [" configmaps CONNECT,CREATE,DELETE,UPDATE"]
    );
}

#[test]
fn each_type_of_rule_goes_to_its_own_configuration() {
    let mutates = [classic(
        "m",
        value!({"kinds": ["ConfigMap"]}),
        value!({"mutate": {"patchStrategicMerge": {"data": {}}}}),
    )];
    assert!(validating(&mutates).is_empty());
    assert_eq!(
        rules(&plan(Mutating, registration(), Value::Null, &mutates)[0]),
        [" configmaps CREATE,UPDATE"]
    );
    let target = value!({"apiVersion": "v1", "kind": "ConfigMap", "name": "c", "namespace": "a", "data": {"data": {}}});
    let generates = [classic("g", value!({"kinds": ["Namespace"]}), value!({"generate": target}))];
    assert_eq!(
        rules(&validating(&generates)[0]),
        [" configmaps CREATE,DELETE,UPDATE", " namespaces CONNECT,CREATE,DELETE,UPDATE"]
    );
}

#[test]
fn failure_policies_conditions_and_timeouts_split_the_webhooks() {
    let policy = |name, webhook| {
        with(
            denies(name, value!({"kinds": ["ConfigMap"]})),
            &["spec", "webhookConfiguration"],
            webhook,
        )
    };
    let policies = [
        policy("slow", value!({"timeoutSeconds": 25})),
        policy("open", value!({"failurePolicy": "Ignore"})),
        policy("own", value!({"matchConditions": [{"name": "c", "expression": "true"}]})),
    ];
    let webhooks = validating(&policies);
    assert_eq!(
        names(&webhooks),
        [
            "validate.kyverno.svc-fail",
            "validate.kyverno.svc-fail-finegrained-own",
            "validate.kyverno.svc-ignore"
        ]
    );
    assert_eq!(
        Value::from_iter(webhooks.iter().map(|it| it.at(&["timeoutSeconds"]).clone())),
        value!([25, 10, 10])
    );
    let forced = plan(
        Validating,
        Registration {
            options: AdmissionFlags { ignore_failures: true, ..AdmissionFlags::default() },
            ..registration()
        },
        Value::Null,
        &policies,
    );
    assert_eq!(
        names(&forced),
        ["validate.kyverno.svc-ignore", "validate.kyverno.svc-ignore-finegrained-own"]
    );
}

#[test]
fn the_own_namespace_is_exempt_unless_the_settings_choose() {
    let selector = |settings| {
        plan(Validating, registration(), settings, &[cel("", "p", "secrets")])[0]
            .at(&["namespaceSelector"])
            .clone()
    };
    let exempt =
        value!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kyverno"]});
    assert_eq!(selector(Value::Null), value!({"matchExpressions": [exempt]}));
    assert_eq!(
        selector(value!({"webhooks": r#"{"namespaceSelector": {"matchLabels": {"a": "b"}}}"#})),
        value!({"matchLabels": {"a": "b"}})
    );
}

#[test]
fn cel_policies_share_a_webhook_when_their_selectors_agree() {
    let webhooks = plan(
        Validating,
        Registration { address: "[::1]:9443".parse().ok(), ..registration() },
        Value::Null,
        &[cel("", "b", "secrets"), cel("", "a", "secrets")],
    );
    assert_eq!(names(&webhooks), ["vpol.validate.kyverno.svc-fail"]);
    assert_eq!(webhooks[0].str_at(&["clientConfig", "url"]), "https://[::1]:9443/vpol/a/b");
    assert_eq!(rules(&webhooks[0]), [" secrets CREATE"]);
}

#[test]
fn many_policies_do_not_make_a_long_path() {
    let webhooks = validating(&Vec::from_iter(
        (0..200).map(|number| cel("", &format!("policy-{number}"), "secrets")),
    ));
    assert!(webhooks[0].str_at(&["clientConfig", "service", "path"]).len() < 30);
}

#[test]
fn names_stay_unique_and_short() {
    let alone = |namespace, name: &str| {
        with(
            cel(namespace, name, "secrets"),
            &["spec", "webhookConfiguration", "timeoutSeconds"],
            5,
        )
    };
    let webhooks =
        validating(&[alone("a-b", "c"), alone("a", "b-c"), alone("a", &"x".repeat(253))]);
    let unique = std::collections::BTreeSet::from_iter(names(&webhooks));
    assert!(unique.len() == 3 && unique.iter().all(|name| name.len() <= 253), "{unique:?}");
}

fn in_namespace(namespace: &str, policy: Value) -> Value {
    with(with(policy, &["kind"], "Policy"), &["metadata", "namespace"], namespace)
}

/// The namespaces that a webhook is confined to.
fn homes(webhook: &Value) -> Vec<&str> {
    let mut requirements = webhook.list_at(&["namespaceSelector", "matchExpressions"]).iter();
    let home = requirements.find(|it| it.str_at(&["operator"]) == "In");
    home.into_iter().flat_map(|it| it.list_at(&["values"])).filter_map(Value::as_str).collect()
}

#[test]
fn a_namespaced_policy_adds_nothing_outside_its_namespace() {
    let creates = |name, kinds| denies(name, value!({"kinds": kinds, "operations": ["CREATE"]}));
    let conditions = value!({"matchConditions": [{"name": "c", "expression": "object.a.b == 1"}]});
    let cluster_wide = creates("all", value!(["ConfigMap"]));
    let alone = validating(std::slice::from_ref(&cluster_wide));
    let webhooks = validating(&[
        cluster_wide,
        in_namespace(
            "a",
            with(
                creates("slow", value!(["ConfigMap", "Job", "Namespace"])),
                &["spec", "webhookConfiguration", "timeoutSeconds"],
                30,
            ),
        ),
        in_namespace(
            "a",
            with(
                creates("own", value!(["ConfigMap"])),
                &["spec", "webhookConfiguration"],
                conditions,
            ),
        ),
        cel("a", "any", "*"),
    ]);
    let (confined, others): (Vec<_>, Vec<_>) =
        webhooks.into_iter().partition(|it| homes(it) == ["a"]);
    assert_eq!(others, alone);
    let mut registered = Vec::from_iter(confined.iter().flat_map(rules));
    registered.sort();
    assert_eq!(
        registered,
        [" * CREATE", " configmaps CREATE", " namespaces CREATE", "batch jobs CREATE"]
    );
    for webhook in confined {
        assert!(webhook.get("matchConditions").is_none());
        assert!(webhook.list_at(&["rules"]).iter().all(|it| it.str_at(&["scope"]) == "Namespaced"));
    }
}

#[test]
fn namespaces_share_a_webhook_only_when_they_want_the_same() {
    let webhooks =
        validating(&[cel("y", "a", "secrets"), cel("x", "a", "secrets"), cel("z", "a", "pods")]);
    assert_eq!(Vec::from_iter(webhooks.iter().map(homes)), [vec!["x", "y"], vec!["z"]]);
}

#[test]
fn a_namespace_that_wants_too_much_gets_one_webhook_and_the_others_keep_theirs() {
    let alone = |number| {
        with(
            cel("greedy", &format!("p{number}"), "secrets"),
            &["spec", "webhookConfiguration", "timeoutSeconds"],
            5,
        )
    };
    let webhooks =
        validating(&Vec::from_iter((0..100).map(alone).chain([cel("modest", "p", "services")])));
    let summary = Vec::from_iter(webhooks.iter().map(|it| (homes(it), rules(it).join(";"))));
    assert_eq!(
        summary,
        [
            (vec!["modest"], " services CREATE".into()),
            (vec!["greedy"], "* */* CONNECT,CREATE,DELETE,UPDATE".into())
        ]
    );
}

#[test]
fn any_number_of_namespaces_fits_in_etcd() {
    let policies =
        (0..1500).map(|number| cel(&format!("team-{number}"), &format!("p{number}"), "pods"));
    let webhooks = validating(&Vec::from_iter(policies));
    assert_eq!(webhooks.iter().flat_map(homes).count(), 1500);
    assert!(Value::from(webhooks.clone()).to_string().len() + webhooks.len() * 3200 < 1 << 20);
}

#[test]
fn a_policy_for_one_version_is_sent_the_others_beside_a_policy_for_those() {
    let pinned = |name, kind| denies(name, value!({"kinds": [kind], "operations": ["CREATE"]}));
    let old = pinned("old", "autoscaling/v1/Scaler");
    assert_eq!(validating(std::slice::from_ref(&old)).len(), 1);
    let webhooks = validating(&[old, pinned("any", "Scaler")]);
    assert_eq!(
        names(&webhooks),
        ["validate.kyverno.svc-fail", "validate.kyverno.svc-fail-finegrained-old-converted"]
    );
    assert_eq!(webhooks[1].list_at(&["rules"])[0].at(&["apiVersions"]), &value!(["v1"]));
}

#[test]
fn a_mutating_policy_is_reinvoked_if_it_asks() {
    let mutating = |name, reinvocation| {
        let mut policy = with(cel("", name, "secrets"), &["kind"], "MutatingPolicy");
        policy.remove_at(&["spec", "validations"]);
        with(policy, &["spec", "reinvocationPolicy"], reinvocation)
    };
    let webhooks = plan(
        Mutating,
        registration(),
        Value::Null,
        &[mutating("again", "IfNeeded"), mutating("once", "Never")],
    );
    let summary = |it: &Value| {
        format!(
            "{} {}",
            it.str_at(&["clientConfig", "service", "path"]),
            it.str_at(&["reinvocationPolicy"])
        )
    };
    let found = std::collections::BTreeSet::from_iter(webhooks.iter().map(summary));
    assert_eq!(Vec::from_iter(found), ["/mpol/again IfNeeded", "/mpol/once Never"]);
}
