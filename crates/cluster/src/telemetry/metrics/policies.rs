//! Metrics about policies and their results.

use std::sync::Arc;
use std::time::Duration;

use kanon_engine::{Origin, Policy, PolicyKind, PolicyResult, Request, Stage};
use kanon_value::Value;
use tokio::sync::watch;

use super::{Family, catalogue, flag, is_counted, operation_label};
use crate::policies::{Key, Snapshot, Stored};

/// Counts `results`. The engine reads no clock, so each is given an equal share of `elapsed`.
pub fn evaluation(request: &Request, results: &[PolicyResult], elapsed: Duration) {
    let count: usize = results.iter().map(|result| result.rules.len()).sum();
    if count == 0 || !is_counted(&request.namespace) {
        return;
    }
    let seconds = elapsed.as_secs_f64() / count as f64;
    let cause =
        if request.origin == Origin::Admission { "admission_request" } else { "background_scan" };
    let (kind, namespace) = (request.object_kind.kind.as_str(), request.namespace.as_str());
    let operation = operation_label(request.operation);
    for PolicyResult { policy, stage, rules, .. } in results {
        let Some((counter, histogram)) = families(policy.kind()) else { continue };
        let record = |labels: &[&str]| {
            counter.increment(labels);
            histogram.observe(labels, seconds);
        };
        let [background, name, home, scope, mode] = policy_labels(policy);
        for rule in rules {
            let result = rule.outcome.as_str();
            if policy.kind().has_rules() {
                let (dry_run, rule, stage) =
                    (flag(request.dry_run), rule.rule.as_str(), stage_label(*stage));
                #[rustfmt::skip]
                record(&[dry_run, background, name, home, scope, mode, kind, namespace, operation, cause, rule, result, stage]);
            } else {
                record(&[cause, background, name, home, mode, kind, namespace, operation, result]);
            }
        }
    }
}

fn families(kind: PolicyKind) -> Option<(&'static Family, &'static Family)> {
    use PolicyKind::*;
    use catalogue::*;
    Some(match kind {
        ClusterPolicy | Policy => (&RULE_RESULTS, &RULE_TIME),
        ValidatingPolicy | NamespacedValidatingPolicy => (&VALIDATING_RESULTS, &VALIDATING_TIME),
        MutatingPolicy | NamespacedMutatingPolicy => (&MUTATING_RESULTS, &MUTATING_TIME),
        GeneratingPolicy | NamespacedGeneratingPolicy => (&GENERATING_RESULTS, &GENERATING_TIME),
        ImageValidatingPolicy | NamespacedImageValidatingPolicy => (&IMAGE_RESULTS, &IMAGE_TIME),
        _ => return None,
    })
}

/// The background mode, name, namespace, type and validation mode. Each is empty where the kind has none.
fn policy_labels(policy: &Policy) -> [&str; 5] {
    use PolicyKind::*;
    let (name, home) = (policy.name().name.as_str(), policy.name().namespace.as_str());
    let (background, spec) = (flag(policy.traits().background), policy.document().at(&["spec"]));
    match policy.kind() {
        ClusterPolicy => [background, name, "-", "cluster", rules_mode(spec)],
        Policy => [background, name, home, "namespaced", rules_mode(spec)],
        GeneratingPolicy | NamespacedGeneratingPolicy => ["", name, home, "", ""],
        MutatingPolicy | NamespacedMutatingPolicy => [background, name, home, "", ""],
        _ => {
            let actions = spec.list_at(&["validationActions"]);
            let denies =
                actions.is_empty() || actions.iter().any(|action| action.as_str() == Some("Deny"));
            [background, name, home, "", if denies { "Deny" } else { "Audit" }]
        }
    }
}

fn rules_mode(spec: &Value) -> &'static str {
    let of_rules =
        spec.list_at(&["rules"]).iter().map(|rule| rule.str_at(&["validate", "failureAction"]));
    let mut actions = of_rules.chain([spec.str_at(&["validationFailureAction"])]);
    if actions.any(|action| action.eq_ignore_ascii_case("enforce")) { "enforce" } else { "audit" }
}

fn stage_label(stage: Stage) -> &'static str {
    match stage {
        Stage::Validate => "validate",
        Stage::Mutate | Stage::MutateExisting => "mutate",
        Stage::Generate => "generate",
        Stage::VerifyImages => "imageVerify",
        Stage::Delete => "-",
    }
}

/// Keeps the metrics of which policies exist current. Those found at the start count as created.
pub async fn follow_policies(mut snapshots: watch::Receiver<Arc<Snapshot>>) {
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

fn classic_policies(snapshot: &Snapshot) -> impl Iterator<Item = &Arc<Policy>> {
    snapshot
        .set
        .policies()
        .filter(|policy| policy.kind().has_rules() && is_counted(&policy.name().namespace))
}

fn count_changes(before: &Snapshot, now: &Snapshot) {
    let count = |policy: &Policy, change| {
        let [background, name, home, scope, mode] = policy_labels(policy);
        catalogue::POLICY_CHANGES.increment(&[background, name, home, scope, mode, change]);
    };
    for policy in classic_policies(now) {
        match before.get(policy) {
            None => count(policy, "created"),
            Some(old) if old.document.get("spec") != policy.document().get("spec") => {
                count(policy, "updated")
            }
            Some(_) => {}
        }
    }
    classic_policies(before)
        .filter(|policy| now.get(policy).is_none())
        .for_each(|policy| count(policy, "deleted"));
}

fn list_rules(snapshot: &Snapshot) {
    let is_ready = |condition: &Value| {
        condition.str_at(&["type"]) == "Ready" && condition.str_at(&["status"]) == "True"
    };
    catalogue::RULES.replace(|set| {
        for policy in classic_policies(snapshot) {
            let conditions = snapshot
                .get(policy)
                .map(|stored| stored.document.list_at(&["status", "conditions"]));
            let ready = flag(conditions.unwrap_or_default().iter().any(is_ready));
            let [background, name, home, scope, mode] = policy_labels(policy);
            for rule in policy.as_rules().into_iter().flat_map(|rules| rules.rules()) {
                let stage = Stage::ALL
                    .into_iter()
                    .find(|stage| rule.has_stage(*stage))
                    .map_or("-", stage_label);
                set(&[background, name, home, scope, mode, rule.name(), stage, ready], 1);
            }
        }
    });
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
    let mut gaps =
        Vec::from_iter(snapshot.stored.iter().filter_map(|(key, it)| Some((key, gap(it)?))));
    // Should there be more than a metric may have series, the cluster-wide ones have theirs.
    gaps.sort_by_key(|(key, _)| !key.name.namespace.is_empty());
    catalogue::NOT_ENFORCED.replace(|set| {
        for (Key { kind, name, .. }, reason) in &gaps {
            set(&[kind, &name.name, &name.namespace, reason], 1);
        }
    });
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
