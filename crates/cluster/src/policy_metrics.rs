//! Metrics about which policies exist, and which are enforced.

use std::sync::Arc;
use std::time::Duration;

use kanon_engine::PolicyKind;
use kanon_telemetry::metrics;
use kanon_value::Value;
use rustc_hash::FxHashSet;
use tokio::sync::watch;

use crate::policies::{Snapshot, Stored};
use crate::state::Cluster;

/// Longer than any interval between scrapes that Prometheus can work with.
const DEPARTED_SERIES_STAY: Duration = Duration::from_secs(300);

/// Keeps deleted policies and namespaces from filling the metrics.
pub async fn forget_departed(cluster: &Cluster) {
    loop {
        tokio::time::sleep(DEPARTED_SERIES_STAY).await;
        let snapshot = cluster.snapshot();
        let names = FxHashSet::from_iter(snapshot.stored.keys().map(|it| it.name.name.as_str()));
        metrics::forget_departed(
            |it| names.contains(it),
            |it| cluster.namespaces.get("", it).is_some(),
        );
    }
}

/// Keeps the metrics current. Policies found at the start count as created.
pub async fn follow(mut snapshots: watch::Receiver<Arc<Snapshot>>) {
    let mut before = Arc::new(Snapshot::default());
    loop {
        let now = snapshots.borrow_and_update().clone();
        count_changes(&before, &now);
        list_rules(&now);
        list_gaps(&now);
        before = now;
        if snapshots.changed().await.is_err() {
            return;
        }
    }
}

fn count_changes(before: &Snapshot, now: &Snapshot) {
    for policy in now.set.policies() {
        match before.get(policy) {
            None => metrics::policy_changed(policy, "created"),
            Some(old) if old.document.get("spec") != policy.document().get("spec") => {
                metrics::policy_changed(policy, "updated");
            }
            Some(_) => {}
        }
    }
    for policy in before.set.policies().filter(|policy| now.get(policy).is_none()) {
        metrics::policy_changed(policy, "deleted");
    }
}

fn list_rules(snapshot: &Snapshot) {
    let is_ready = |condition: &Value| {
        condition.str_at(&["type"]) == "Ready" && condition.str_at(&["status"]) == "True"
    };
    let policies = snapshot.set.policies().map(|policy| {
        let stored = snapshot.get(policy);
        let conditions = stored.map(|stored| stored.document.list_at(&["status", "conditions"]));
        (policy.as_ref(), conditions.unwrap_or_default().iter().any(is_ready))
    });
    metrics::policy_rules(&Vec::from_iter(policies));
}

/// Why a stored policy is not fully enforced.
fn gap(stored: &Stored) -> Option<&'static str> {
    PolicyKind::of(&stored.document)?;
    // The leader writes these once the webhooks have had time to follow.
    let lacks_webhook = |path: &[&str], name: &str| {
        let mut conditions = stored.document.list_at(path).iter();
        conditions.any(|it| it.str_at(&["type"]) == name && it.str_at(&["status"]) == "False")
    };
    match stored.policy() {
        None => Some("not_compiled"),
        Some(policy) if !policy.gaps().is_empty() => Some("partly_compiled"),
        Some(policy) => (policy.traits().admission
            && (lacks_webhook(&["status", "conditions"], "Ready")
                || lacks_webhook(
                    &["status", "conditionStatus", "conditions"],
                    "WebhookConfigured",
                )))
        .then_some("no_webhook"),
    }
}

fn list_gaps(snapshot: &Snapshot) {
    let stored = snapshot.stored.iter();
    let mut gaps = Vec::from_iter(
        stored.filter_map(|(key, it)| Some((key.kind.as_str(), &key.name, gap(it)?))),
    );
    // Should there be more than a metric may have series, the cluster-wide ones have theirs.
    gaps.sort_by_key(|(_, name, _)| !name.namespace.is_empty());
    metrics::policies_not_enforced(&gaps);
}

#[cfg(test)]
#[test]
fn every_policy_that_is_not_fully_enforced_has_a_reason() {
    use kanon_value::value;

    let rule = |key: &str| value!({"name": key, "match": {"resources": {"kinds": ["Pod"]}}, "validate": {"pattern": {"a": key}}});
    let unregistered = value!({"conditions": [{"type": "Ready", "status": "False"}]});
    for (rules, status, reason) in [
        (value!([rule("a")]), Value::Null, None),
        (value!([rule("a")]), unregistered, Some("no_webhook")),
        (value!([rule("a"), rule("{{a b}}")]), Value::Null, Some("partly_compiled")),
        (value!([rule("{{a b}}")]), Value::Null, Some("not_compiled")),
    ] {
        let policy = value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {"rules": rules}, "status": status});
        assert_eq!(Snapshot::default().updated([policy]).stored.values().find_map(gap), reason);
    }
}
