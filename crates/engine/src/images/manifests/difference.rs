//! How an object differs from its signed manifest, apart from what Kubernetes fills in.

use std::collections::{BTreeMap, BTreeSet};

use kanon_api::classic::{IgnoreFields, ObjectPattern};
use kanon_value::{Budget, Segment, Value, value, wildcard};

use crate::GroupVersionKind;

const MAX_SHOWN: usize = 20;

/// By kind. Each starts a field's dotted path, or the part of it below a template.
const FILLED_IN: &[(&str, &[&str])] = &[
    (
        "*",
        &[
            "metadata.annotations.control-plane.alpha.kubernetes.io/leader",
            "metadata.annotations.deployment.kubernetes.io/revision",
            "metadata.annotations.deprecated.daemonset.template.generation",
            "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
            "metadata.annotations.namespace",
            "metadata.creationTimestamp",
            "metadata.finalizers",
            "metadata.generation",
            "metadata.labels.app.kubernetes.io/instance",
            "metadata.managedFields",
            "metadata.namespace",
            "metadata.resourceVersion",
            "metadata.selfLink",
            "metadata.uid",
            "spec.containers.*.imagePullPolicy",
            "spec.containers.*.terminationMessagePath",
            "spec.containers.*.terminationMessagePolicy",
            "spec.dnsPolicy",
            "spec.restartPolicy",
            "spec.schedulerName",
            "spec.terminationGracePeriodSeconds",
        ],
    ),
    ("ClusterPolicy", POLICY),
    ("CustomResourceDefinition", &["spec.conversion.strategy", "spec.names.listKind"]),
    (
        "Deployment",
        &[
            "spec.containers.*.ports.*.protocol",
            "spec.containers.*.resources",
            "spec.progressDeadlineSeconds",
            "spec.revisionHistoryLimit",
            "spec.securityContext",
            "spec.strategy.",
        ],
    ),
    (
        "Pod",
        &[
            "spec.containers.*.volumeMounts.",
            "spec.enableServiceLinks",
            "spec.preemptionPolicy",
            "spec.priority",
            "spec.serviceAccount",
            "spec.tolerations.",
            "spec.volumes.*.configMap.defaultMode",
            "spec.volumes.*.name",
            "spec.volumes.*.projected.",
        ],
    ),
    ("Policy", POLICY),
    ("Route", &["spec.host"]),
    (
        "Service",
        &[
            "spec.clusterIP",
            "spec.internalTrafficPolicy",
            "spec.ipFamilies.",
            "spec.ipFamilyPolicy",
            "spec.ports.*.nodePort",
            "spec.sessionAffinity",
            "spec.type",
        ],
    ),
    ("ServiceAccount", &["imagePullSecrets.*.name", "secrets.*.name"]),
];
const POLICY: &[&str] = &[
    "metadata.annotations.pod-policies.kyverno.io/autogen-controllers",
    "spec.background",
    "spec.failurePolicy",
    "spec.validationFailureAction",
];

/// A field, what was signed, and what the object has.
pub type Difference<'a> = (String, Option<&'a Value>, Option<&'a Value>);

/// Wildcards over dotted paths.
pub struct Ignored(Vec<String>);

impl Ignored {
    pub fn new(object: &Value, annotation_domain: &str, listed: &[IgnoreFields]) -> Self {
        let of_kind =
            FILLED_IN.iter().filter(|(kind, _)| wildcard::matches(kind, object.str_at(&["kind"])));
        let of_policy = listed.iter().filter(|one| {
            one.objects.is_empty() || one.objects.iter().any(|pattern| selects(pattern, object))
        });
        let fields = (of_kind.flat_map(|(_, fields)| fields.iter().copied()))
            .chain(of_policy.flat_map(|one| &one.fields).map(|field| field.as_str()));
        let own = ["bundle", "certificate", "message", "resourceBundleRef", "signature"];
        let own = own.map(|name| format!("metadata.annotations.{annotation_domain}/{name}*"));
        Self(
            fields
                .flat_map(|field| [format!("{field}*"), format!("spec.*{field}*")])
                .chain(own)
                .chain(["status.*".into()])
                .collect(),
        )
    }

    pub fn differences<'a>(
        &self,
        signed: &'a Value,
        object: &'a Value,
        budget: &Budget<'_>,
    ) -> Vec<Difference<'a>> {
        let _scope = budget.scope();
        let (mut before, mut after) = (BTreeMap::new(), BTreeMap::new());
        flatten(signed, &mut Vec::new(), &mut before, budget);
        flatten(object, &mut Vec::new(), &mut after, budget);
        let paths: BTreeSet<&Vec<Segment>> = before.keys().chain(after.keys()).collect();
        (paths.into_iter())
            .map(|path| (path, before.get(path).copied(), after.get(path).copied()))
            .filter(|(_, before, after)| before != after)
            .map(|(path, before, after)| {
                (path.iter().map(Segment::to_string).collect::<Vec<_>>().join("."), before, after)
            })
            .filter(|difference| {
                !is_cosmetic(difference)
                    && !wildcard::matches_any_within(&self.0, &difference.0, budget)
            })
            .collect()
    }
}

fn selects(pattern: &ObjectPattern, object: &Value) -> bool {
    let GroupVersionKind { group, version, kind } = GroupVersionKind::of(object);
    let metadata = |key| object.str_at(&["metadata", key]);
    let pairs = [
        (&pattern.group, &*group),
        (&pattern.version, &version),
        (&pattern.kind, &kind),
        (&pattern.namespace, metadata("namespace")),
        (&pattern.name, metadata("name")),
    ];
    pairs.iter().all(|(wanted, found)| {
        wanted.is_empty()
            || wanted
                .split(',')
                .map(str::trim)
                .any(|one| wildcard::matches(one, found) || (one == "-" && found.is_empty()))
    })
}

fn flatten<'a>(
    value: &'a Value,
    path: &mut Vec<Segment>,
    leaves: &mut BTreeMap<Vec<Segment>, &'a Value>,
    budget: &Budget<'_>,
) {
    // A leaf has a copy of its path, and another as text if it differs.
    let keys: usize =
        path.iter().map(|it| if let Segment::Key(key) = it { key.len() } else { 0 }).sum();
    if budget.hold(size_of_val(path.as_slice()) + keys).and(budget.spend(32)).is_err() {
        return;
    }
    let mut enter = |segment: Segment, child| {
        path.push(segment);
        flatten(child, path, leaves, budget);
        path.pop();
    };
    match value {
        Value::Null => {}
        Value::List(items) => {
            items.iter().enumerate().for_each(|(index, item)| enter(index.into(), item))
        }
        Value::Map(map) => map.iter().for_each(|(key, child)| enter(key.clone().into(), child)),
        leaf => drop(leaves.insert(path.clone(), leaf)),
    }
}

/// Kubernetes drops and adds zero values, and runtimes complete image names.
fn is_cosmetic((path, before, after): &Difference<'_>) -> bool {
    // Here a zero is not the same as nothing: `runAsUser: 0`, `allowPrivilegeEscalation: false`.
    let zero_counts = path.contains("securityContext.")
        || path.ends_with("automountServiceAccountToken")
        || path.ends_with("hostUsers");
    match (before, after) {
        (Some(Value::String(signed)), Some(Value::String(found))) => {
            path.ends_with("image")
                && (found.strip_prefix("docker.io/") == Some(signed)
                    || found.strip_suffix(":latest") == Some(signed))
        }
        (Some(only), None) | (None, Some(only)) => {
            !zero_counts
                && (only.as_bool() == Some(false)
                    || only.as_i64() == Some(0)
                    || only.as_str() == Some(""))
        }
        _ => false,
    }
}

/// A Secret's values are left out, since this goes into messages and reports.
pub fn describe(object: &Value, differences: Vec<Difference<'_>>) -> String {
    let is_secret = object.str_at(&["kind"]) == "Secret";
    let shown = |value: Option<&Value>| {
        value.map(|value| if is_secret { "**REDACTED**".into() } else { value.clone() })
    };
    let item = |(key, before, after)| value!({"key": key, "values": {"after": shown(after), "before": shown(before)}});
    value!({"items": differences.into_iter().take(MAX_SHOWN).map(item).collect::<Value>()})
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(signed: &Value, path: &[&str], to: Value) -> Vec<String> {
        let mut object = signed.clone();
        object.set_at(path, to);
        let differences = Ignored::new(&object, "cosign.sigstore.dev", &[]).differences(
            signed,
            &object,
            &Budget::default(),
        );
        differences.into_iter().map(|(path, ..)| path).collect()
    }

    #[test]
    fn what_kubernetes_fills_in_is_no_difference() {
        let signed = value!({"kind": "Deployment", "spec": {"paused": false, "template": {"spec": {"containers": [{"image": "a"}]}}}});
        let containers = value!([{"image": "a:latest", "imagePullPolicy": "Always"}]);
        assert!(
            changed(&signed, &["spec", "template", "spec", "containers"], containers).is_empty()
        );
        assert!(changed(&signed, &["spec", "paused"], Value::Null).is_empty());
        assert!(changed(&signed, &["status", "replicas"], 1.into()).is_empty());
    }

    #[test]
    fn a_change_does_not_hide_behind_an_ignored_name_or_a_zero() {
        let config_map = value!({"kind": "ConfigMap", "data": {}});
        assert_eq!(changed(&config_map, &["data", "status.url"], "x".into()), ["data.status.url"]);
        assert_eq!(
            changed(&config_map, &["data", "metadata.uid"], "x".into()),
            ["data.metadata.uid"]
        );
        let pod = value!({"kind": "Pod"});
        assert_eq!(
            changed(&pod, &["spec", "securityContext", "runAsUser"], 0.into()),
            ["spec.securityContext.runAsUser"]
        );
    }

    #[test]
    fn a_secrets_values_are_not_shown() {
        let (signed, object) = (
            value!({"kind": "Secret", "data": {"k": "old"}}),
            value!({"kind": "Secret", "data": {"k": "new"}}),
        );
        let shown = describe(
            &object,
            Ignored::new(&object, "d", &[]).differences(&signed, &object, &Budget::default()),
        );
        assert!(
            shown.contains("data.k") && !shown.contains("old") && !shown.contains("new"),
            "{shown}"
        );
    }
}
