//! Which requests need an UpdateRequest, and what it holds of them.

use std::sync::Arc;

use kanon_client::metadata;
use kanon_cluster::policies::Snapshot;
use kanon_engine::{Operation, Policy, PolicySet, Request, Stage};
use kanon_value::Value;

use crate::memory::MAX_PARSED_WEIGHT;
use crate::ownership::labels::{self, Owner};
use crate::rules::Rule;
use crate::update_request::{Action, WorkItem};

/// A heavier object is left out, since the controller reads the stored one in any case.
const MAX_OBJECT_WEIGHT: usize = 128 << 10;
const MAX_PROOF_BYTES: usize = 8 << 10;

/// A deletion also concerns the policies that generated something when the object was written.
pub fn candidates<'a>(set: &'a PolicySet, stage: Stage, request: &Request) -> Vec<&'a Arc<Policy>> {
    let mut policies: Vec<_> = set.candidates(stage, request).collect();
    if stage == Stage::Generate && request.operation == Operation::Delete {
        for operation in [Operation::Create, Operation::Update] {
            policies.extend(set.candidates(stage, &Request { operation, ..request.clone() }));
        }
        policies.sort_by_key(|policy| policy.id());
        policies.dedup_by_key(|policy| policy.id());
    }
    policies
}

/// Whether `rule` selects the new object, or selected the old one and may have downstreams to delete.
pub fn is_concerned(rule: &Rule<'_>, request: &Request) -> bool {
    (rule.may_trigger(request) && rule.selects(request))
        || (rule.may_unmatch(request) && rule.selects(&rule.for_old_object(request)))
}

/// The [`labels::proof`] of a downstream that `request` deletes or relabels. A watch would miss
/// that while no leader runs.
pub fn lost_proof(request: &Request) -> Option<Value> {
    let proof = labels::proof(&request.old_object)?;
    let is_kept = labels::proof(&request.object).is_some_and(|new| {
        let same = |field| new.at(&["metadata", field]) == proof.at(&["metadata", field]);
        same("labels") && same("annotations")
    });
    let is_wanted = !is_kept && !metadata::is_terminating(&request.namespace_object);
    (is_wanted && proof.json_size() <= MAX_PROOF_BYTES).then_some(proof)
}

/// The work of restoring the downstream with `proof`, if its rule synchronizes.
pub fn restore(proof: Value, snapshot: &Snapshot) -> Option<(Arc<Policy>, WorkItem)> {
    let owner = Owner::of(&proof, snapshot)?;
    owner.synchronizing_rule(snapshot)?;
    let Owner { policy, rule, trigger } = owner;
    let item = WorkItem { policy, rules: vec![rule], trigger, action: Action::Restore(proof) };
    Some((item.policy.find(snapshot)?.clone(), item))
}

/// `request` as the UpdateRequest for `item` holds it: without a Secret's data or a large object,
/// unless only the old object can tell what to do.
pub fn storable(policy: &Policy, item: &WorkItem, request: &Request) -> Request {
    let rules = Rule::named(policy, item.policy.stage(), &item.rules);
    let mut stored = request.clone();
    for object in [&mut stored.object, &mut stored.old_object] {
        object.remove_at(&["metadata", "managedFields"]);
    }
    let is_secret = request.object_kind.kind == "Secret" && request.object_kind.group.is_empty();
    let is_read_again = request.operation == Operation::Update || request.subresource.is_empty();
    if is_read_again && (is_secret || stored.object.weight() > MAX_OBJECT_WEIGHT) {
        stored.object = outline(&stored.object);
    }
    let is_deletion_trigger =
        request.operation == Operation::Delete && rules.iter().any(|rule| rule.triggers_on_delete);
    let reads = &policy.traits().reads;
    // A synchronized rule is run on the old object too, to tell whether it applied.
    let runs_on_old =
        request.operation == Operation::Update && rules.iter().any(|it| it.synchronize);
    let is_heavy = stored.old_object.weight() > MAX_PARSED_WEIGHT;
    let can_spare = (is_secret && !(runs_on_old && reads.data))
        || (is_heavy && !(runs_on_old && (reads.data || reads.spec)));
    if can_spare && !is_deletion_trigger && !reads.old_object {
        stored.old_object = outline(&stored.old_object);
    }
    stored
}

fn outline(object: &Value) -> Value {
    let Some(mut fields) = object.as_map().cloned() else { return Value::Null };
    fields.retain(|key, _| matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "type"));
    metadata::without_last_applied(fields.into())
}

#[cfg(test)]
mod tests {
    use kanon_engine::Origin;
    use kanon_value::value;

    use super::*;
    use crate::rules::PolicyRef;
    use crate::rules::tests::{compiled, generating};
    use crate::update_request::trigger_of;

    fn request(operation: Operation, old: &Value, new: &Value) -> Request {
        let namespace = |labels| value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "n", "labels": labels}});
        let mut request = Request::create(Origin::Admission, namespace(old), "namespaces")
            .with_operation(operation);
        if operation != Operation::Delete {
            request.object = namespace(new);
        }
        request
    }

    #[test]
    fn a_rule_is_concerned_by_what_it_selects_or_selected() {
        let (team, none) = (&value!({"team": "a"}), &value!({}));
        let policy = compiled(&generating("a"));
        let synchronized = Rule::all(&policy, Stage::Generate)[0];
        let mut unsynchronized = synchronized;
        unsynchronized.synchronize = false;
        for (operation, old, new, expected) in [
            (Operation::Create, none, team, [true, true]),
            (Operation::Update, none, none, [false, false]),
            (Operation::Update, team, none, [true, false]),
            (Operation::Delete, team, none, [true, false]),
            (Operation::Delete, none, none, [false, false]),
        ] {
            let request = request(operation, old, new);
            let found = [synchronized, unsynchronized].map(|rule| is_concerned(&rule, &request));
            assert_eq!(found, expected, "{operation} {old} {new}");
        }
    }

    #[test]
    fn a_secrets_data_is_stored_only_for_a_policy_that_reads_the_old_object() {
        let secret = value!({"apiVersion": "v1", "kind": "Secret", "data": {"a": "hush"}, "metadata": {
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hush"},
        }});
        let request =
            Request::create(Origin::Admission, secret, "secrets").with_operation(Operation::Update);
        let leaks = |data| {
            let policy = compiled(&generating(data));
            let item = WorkItem {
                policy: PolicyRef::of(&policy, Stage::Generate),
                rules: vec!["r".into()],
                trigger: trigger_of(&request),
                action: Action::Reconcile,
            };
            let stored = storable(&policy, &item, &request);
            [stored.object, stored.old_object].map(|object| object.to_string().contains("hush"))
        };
        assert_eq!(leaks("oldObject and object.data are only words here"), [false, false]);
        assert_eq!(leaks("{{request.object.\"data\".a}}"), [false, true]);
        assert_eq!(leaks("{{request.oldObject.data.a}}"), [false, true]);
    }
}
