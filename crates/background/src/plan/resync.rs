//! What a change of the policies calls for, and which triggers a resync queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use kanon_api::admission::OperationType;
use kanon_api::update_request::RequestType;
use kanon_client::Catalog;
use kanon_cluster::policies::Snapshot;
use kanon_engine::{
    Exception, ExceptionId, GroupVersionKind, Operation, Policy, Request, ResourceName, Stage,
};
use kanon_value::Str;

use crate::ownership::labels::Owner;
use crate::rules::{self, PolicyRef, Rule};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PolicyChange {
    RuleDeleted(DeletedRule),
    /// The policy is new or gone, or its spec or exceptions changed.
    Resync {
        policy: PolicyRef,
        spec_changed: bool,
        twice: bool,
    },
}

/// A rule whose downstreams of one kind have to go.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeletedRule {
    pub policy: PolicyRef,
    pub rule: Str,
    pub kind: GroupVersionKind,
}

/// The last version that compiled of each policy, with its exceptions.
#[derive(Default)]
pub struct LastSeen(BTreeMap<PolicyRef, (Arc<Policy>, Vec<ExceptionId>)>);

impl LastSeen {
    /// `watched` gives the kinds that a GeneratingPolicy has generated, which its spec does not say.
    pub fn update(
        &mut self,
        snapshot: &Snapshot,
        catalog: &Catalog,
        watched: impl Fn(&PolicyRef) -> Vec<GroupVersionKind>,
    ) -> Vec<PolicyChange> {
        let mut changes = Vec::new();
        self.0.retain(|id, (old, _)| {
            let new = match id.stored(snapshot).map(|stored| stored.policy()) {
                // A version that does not compile deletes no rule.
                Some(None) => return true,
                new => new.flatten(),
            };
            let remaining = new.map(|new| Rule::all(new, id.stage())).unwrap_or_default();
            for rule in Rule::all(old, id.stage()) {
                if let Some(policy) = id.heir(rule.name, snapshot) {
                    changes.push(PolicyChange::Resync { policy, spec_changed: false, twice: true });
                } else if rule.synchronize
                    && !rule.orphan
                    && remaining.iter().all(|it| it.name != rule.name)
                {
                    let kinds = if rule.is_classic() {
                        kinds_to_delete(&rule, catalog)
                    } else {
                        watched(id)
                    };
                    let deleted =
                        |kind| DeletedRule { policy: id.clone(), rule: rule.name.into(), kind };
                    changes.extend(kinds.into_iter().map(deleted).map(PolicyChange::RuleDeleted));
                }
            }
            let remains = new.is_some_and(|new| new.has_stage(id.stage()));
            if !remains {
                changes.push(PolicyChange::Resync {
                    policy: id.clone(),
                    spec_changed: false,
                    twice: false,
                });
            }
            remains
        });
        for policy in snapshot.set.policies() {
            let stages = [Stage::Generate, Stage::MutateExisting].into_iter();
            for stage in stages.filter(|stage| policy.has_stage(*stage)) {
                changes.extend(self.insert(policy, stage, snapshot.set.exceptions_of(policy)));
            }
        }
        changes
    }

    fn insert(
        &mut self,
        policy: &Arc<Policy>,
        stage: Stage,
        exceptions: &[Arc<Exception>],
    ) -> Option<PolicyChange> {
        let id = PolicyRef::of(policy, stage);
        let exceptions = Vec::from_iter(exceptions.iter().map(|it| it.id()));
        let old = self.0.insert(id.clone(), (policy.clone(), exceptions.clone()));
        let spec_changed = (old.as_ref()).is_some_and(|(old, _)| {
            old.document().at(&["spec"]) != policy.document().at(&["spec"])
        });
        let is_due = spec_changed
            || old.is_none_or(|(_, old)| stage == Stage::Generate && old != exceptions);
        is_due.then(|| PolicyChange::Resync {
            policy: id,
            spec_changed,
            twice: may_resync_twice(policy, stage),
        })
    }
}

/// The kinds that a classic rule generates, except those of which it also makes a `clone`.
fn kinds_to_delete(rule: &Rule<'_>, catalog: &Catalog) -> Vec<GroupVersionKind> {
    let declared = rule.downstream_kinds();
    (declared.iter().filter(|(kind, _)| !declared.contains(&(kind.clone(), true))))
        .filter_map(|(kind, _)| catalog.select(ResourceName::Kind(kind)).first().copied())
        .map(|served| served.resource.kind.clone())
        .collect()
}

/// Whether a second resync finds new triggers, and does nothing to the others.
fn may_resync_twice(policy: &Policy, stage: Stage) -> bool {
    let mut existing = Rule::all(policy, stage).into_iter().filter(|rule| rule.existing).peekable();
    existing.peek().is_some()
        && existing.all(|rule| rule.synchronize)
        && rules::is_repeatable(policy)
}

/// Whether a resync looks for triggers of `rule` that the index does not hold.
pub fn seeks_triggers(rule: &Rule<'_>) -> bool {
    rule.existing || !rule.is_classic()
}

/// Whether to queue a stored object that the index does not hold, which `as_create` presents.
pub fn is_new_trigger(
    policy: &PolicyRef,
    rules: &[Rule<'_>],
    as_create: &Request,
    snapshot: &Snapshot,
) -> bool {
    // A policy whose downstreams are of its triggers' kind would otherwise grow at every resync.
    let is_own = Owner::of(&as_create.object, snapshot).is_some_and(|it| it.policy == *policy);
    let selects = |rule: &Rule<'_>| {
        rule.selects(as_create)
            || (!rule.is_classic()
                && rule.selects(&as_create.clone().with_operation(Operation::Update)))
    };
    !is_own && rules.iter().any(|rule| seeks_triggers(rule) && selects(rule))
}

pub fn has_target_expression(policy: &Policy) -> bool {
    !policy.document().str_at(&["spec", "targetMatchConstraints", "expression"]).is_empty()
}

/// Whether a resync runs the policy once, with no trigger, and lists nothing itself.
pub fn finds_own_targets(id: &PolicyRef, policy: &Policy) -> bool {
    id.request_type == RequestType::CelMutate && !has_target_expression(policy)
}

/// A MutatingPolicy that waits for updates or deletions of other objects does nothing before one.
pub fn applies_without_trigger(policy: &Policy) -> bool {
    !policy.as_cel().is_some_and(|cel| cel.switches().has_targets)
        || !policy.traits().admission
        || [OperationType::Create, OperationType::All]
            .into_iter()
            .any(|it| rules::lists(policy, it))
}

#[cfg(test)]
mod tests {
    use kanon_value::{Value, value};

    use super::*;
    use crate::rules::tests::generating_with_cel;

    fn with(path: &[&str], value: impl Into<Value>) -> Option<Value> {
        let mut policy = generating_with_cel();
        policy.set_at(path, value.into());
        Some(policy)
    }

    #[test]
    fn only_a_deleted_policy_that_synchronized_and_does_not_orphan_loses_its_downstreams() {
        let plain = || Some(generating_with_cel());
        let switch = |name, enabled: bool| with(&["spec", "evaluation", name, "enabled"], enabled);
        let broken = || with(&["spec", "generate"], value!([{"expression": "("}]));
        for (versions, expected) in [
            (vec![plain()], "resync"),
            (vec![plain(), with(&["metadata", "labels", "a"], "b")], ""),
            (vec![plain(), switch("generateExisting", true)], "resync changed twice"),
            (vec![plain(), None], "delete ConfigMap, resync"),
            (vec![plain(), broken()], ""),
            (vec![plain(), broken(), None], "delete ConfigMap, resync"),
            (vec![switch("synchronize", false), None], "resync"),
            (vec![switch("orphanDownstreamOnPolicyDelete", true), None], "resync"),
        ] {
            let mut seen = LastSeen::default();
            let mut changes = Vec::new();
            for version in &versions {
                let snapshot = Snapshot::default().updated(version.clone());
                let watched = |_: &PolicyRef| vec![GroupVersionKind::new("v1", "ConfigMap")];
                changes = seen.update(&snapshot, &Catalog::default(), watched);
            }
            let words = changes.iter().map(|change| match change {
                PolicyChange::RuleDeleted(rule) => format!("delete {}", rule.kind.kind),
                PolicyChange::Resync { spec_changed, twice, .. } => {
                    let changed = if *spec_changed { " changed" } else { "" };
                    format!("resync{changed}{}", if *twice { " twice" } else { "" })
                }
            });
            assert_eq!(words.collect::<Vec<_>>().join(", "), expected, "{versions:?}");
        }
    }
}
