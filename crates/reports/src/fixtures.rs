//! Policies, objects and plans for this module's tests.

use std::sync::Arc;

use jiff::Timestamp;
use kanon_api::report::ReportResult;
use kanon_client::Served;
use kanon_cluster::config::Config;
use kanon_cluster::policies::Snapshot;
use kanon_engine::{ApiResource, Compiled, GroupVersionKind, Outcome, Policy, Settings};
use kanon_value::{Value, value};

use crate::ReportSettings;
use crate::plan::{Inputs, Plan};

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
        plural: kanon_cluster::policies::plural(kind).into(),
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

pub fn settings() -> ReportSettings {
    let list = |text: &str| text.split(',').map(str::to_owned).collect();
    ReportSettings {
        admission_reports: true,
        policy_reports: true,
        openreports_enabled: false,
        enable_reporting: list("validate,mutate,mutateExisting,generate,imageVerify"),
        allowed_results: list("pass,fail,error,warn,skip"),
        background_scan: true,
        background_scan_interval: std::time::Duration::from_secs(3600),
        background_scan_workers: 2,
        aggregation_workers: 10,
        skip_resource_filters: true,
        max_admission_reports: 10_000,
        max_background_reports: 10_000,
    }
}

pub fn plan_with(settings: ReportSettings, documents: &[Value], second: i64) -> Plan {
    Plan::new(Inputs {
        settings: Arc::new(settings),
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
    plan_with(settings(), documents, 0)
}

/// An entry of a classic policy's rule `r`.
pub fn entry(policy: &str, result: Outcome, second: i64) -> ReportResult {
    ReportResult::parse(&value!({
        "source": "kyverno", "policy": policy, "rule": "r", "result": result.as_str(), "scored": true,
        "timestamp": {"seconds": second},
    }))
    .unwrap()
}
