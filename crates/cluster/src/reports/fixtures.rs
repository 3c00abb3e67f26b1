//! Policies, objects and plans for this module's tests.

use std::sync::Arc;

use jiff::Timestamp;
use kanon_engine::report::Entry;
use kanon_engine::{ApiResource, Compiled, GroupVersionKind, Outcome, Policy, Settings};
use kanon_value::{Value, value};
use serde::Deserialize;

use super::plan::{Inputs, Plan};
use crate::api::Served;
use crate::config::Config;
use crate::policies::Snapshot;
use crate::serve::Args;

const SERVED: [(&str, &str); 7] = [
    ("v1", "Pod"),
    ("v1", "ConfigMap"),
    ("v1", "Event"),
    ("apps/v1", "Deployment"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("autoscaling/v1", "HorizontalPodAutoscaler"),
    ("wgpolicyk8s.io/v1alpha2", "PolicyReport"),
];

fn served() -> impl Iterator<Item = ApiResource> {
    SERVED.into_iter().map(|(api_version, kind)| ApiResource {
        kind: GroupVersionKind::new(api_version, kind),
        plural: crate::policies::plural(kind).into(),
        namespaced: true,
        ..ApiResource::default()
    })
}

pub fn resource(kind: &str) -> ApiResource {
    served().find(|resource| resource.kind.kind == kind).unwrap()
}

/// A ClusterPolicy whose one rule, `r`, wants a `team` label.
pub fn classic(name: &str, kinds: &[&str]) -> Value {
    value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": name}, "spec": {"rules": [{
        "name": "r", "match": {"any": [{"resources": {"kinds": kinds}}]},
        "validate": {"pattern": {"metadata": {"labels": {"team": "?*"}}}},
    }]}})
}

pub fn validating(name: &str, expression: &str) -> Value {
    value!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": name}, "spec": {
        "matchConstraints": {"resourceRules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]},
        ]},
        "validations": [{"expression": expression}],
    }})
}

/// Exempts everything from a ValidatingPolicy.
pub fn exception(policy: &str, expires_at_second: i64) -> Value {
    value!({"apiVersion": "policies.kyverno.io/v1", "kind": "PolicyException", "metadata": {"name": "e", "namespace": "a"}, "spec": {
        "policyRefs": [{"kind": "ValidatingPolicy", "name": policy}],
        "expiresAt": Timestamp::from_second(expires_at_second).unwrap(),
    }})
}

pub fn compiled(document: &Value) -> Arc<Policy> {
    match kanon_engine::compile(document) {
        Some(Ok(Compiled::Policy(policy))) => policy,
        other => panic!("{other:?}"),
    }
}

pub fn plan_with(flags: &[&str], documents: &[Value], second: i64) -> Plan {
    Plan::new(Inputs {
        args: Arc::new(Args::parse(flags.iter().copied()).unwrap()),
        set: Snapshot::default().updated(documents.to_vec()).set,
        config: Arc::new(Config::read(&Value::Null, Settings::default())),
        catalog: Arc::new(
            served().map(|resource| Served::new(resource, ["list", "watch"])).collect(),
        ),
        now: Timestamp::from_second(second).unwrap(),
        round: 0,
    })
}

pub fn plan(documents: &[Value]) -> Plan {
    plan_with(&[], documents, 0)
}

/// An entry of a classic policy's rule `r`.
pub fn entry(policy: &str, result: Outcome, second: i64) -> Entry {
    Entry::deserialize(&value!({
        "source": "kyverno", "policy": policy, "rule": "r", "result": result.as_str(), "scored": true,
        "timestamp": {"seconds": second},
    }))
    .unwrap()
}
