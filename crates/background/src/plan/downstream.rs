//! Whether to create, update or leave one downstream.

use std::sync::Arc;

use kanon_api::meta::ResourceSpec;
use kanon_client::metadata;
use kanon_cluster::failure::Failure;
use kanon_engine::{ApiResource, CloneSource, ObjectName};
use kanon_value::Value;

use super::Known;
use super::rule::Allowed;
use crate::index::{DownstreamId, content};
use crate::ownership::labels::{self, Owner};
use crate::ownership::signature::Provenance;
use crate::rules::Rule;

/// A downstream as a rule asks for it.
pub struct Desired<'a> {
    pub rule: &'a Rule<'a>,
    pub id: DownstreamId,
    pub owner: Owner,
    /// With its owner's labels, and not yet signed.
    pub object: Value,
    pub hash: u64,
}

impl<'a> Desired<'a> {
    pub fn new(
        rule: &'a Rule<'a>,
        owner: Owner,
        resource: Arc<ApiResource>,
        object: &Value,
        source: Option<&CloneSource>,
    ) -> Self {
        let id = DownstreamId { resource, name: ObjectName::of(object) };
        let object = owner.label(object.clone(), source);
        Self { rule, id, owner, hash: content::hash(&object), object }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write<'a> {
    Create,
    /// Replace this stored object.
    Update(&'a Value, Provenance),
    /// This stored object keeps its content, and gets the labels of the policy that inherited it.
    Relabel(&'a Value, Provenance),
    /// This stored object is as desired already.
    UpToDate(&'a Value, Provenance),
    /// The stored object is the trigger's downstream, but may not be changed now.
    Keep,
    /// It is missing and may not be created, or it is somebody else's.
    Leave,
}

/// `stored` is the object that has the desired name. Fails if the index has no quota for the write.
pub fn plan<'a>(
    desired: &Desired<'_>,
    stored: Option<&'a Value>,
    allowed: Allowed,
    known: Known<'_>,
) -> Result<Write<'a>, Failure> {
    let Some(stored) = stored else {
        return if allowed.create {
            check_quota(desired, known).map(|()| Write::Create)
        } else {
            Ok(Write::Leave)
        };
    };
    let labelled = Owner::of(stored, known.policies);
    let own = own_provenance(desired, stored, labelled.as_ref(), known);
    if !allowed.update || metadata::is_terminating(stored) {
        let is_inherited = labels::names_a_rule(stored) && !desired.rule.is_classic();
        return Ok(match own {
            Some(own)
                if is_inherited
                    && desired.rule.synchronize
                    && !metadata::is_terminating(stored) =>
            {
                Write::Relabel(stored, own)
            }
            Some(_) => Write::Keep,
            None => Write::Leave,
        });
    }
    let provenance = match own {
        Some(own) => own,
        None if !may_take_over(desired, allowed, known) => return Ok(Write::Leave),
        None if labelled.is_some_and(|it| it.policy == desired.owner.policy) => {
            Provenance::stated_by(stored)
        }
        None => Provenance::Found,
    };
    if known.index.is_up_to_date(&desired.id, desired.hash, stored)
        || content::is_same(&desired.object, stored)
    {
        return Ok(Write::UpToDate(stored, provenance));
    }
    check_quota(desired, known).map(|()| Write::Update(stored, provenance))
}

/// `None` unless `stored` is this trigger's. The rule asks for it by name, so unsigned labels count.
fn own_provenance(
    desired: &Desired<'_>,
    stored: &Value,
    labelled: Option<&Owner>,
    known: Known<'_>,
) -> Option<Provenance> {
    let owner = &desired.owner;
    let is_labelled = labelled.is_some_and(|Owner { policy, trigger, .. }| {
        // A trigger that is restored from a backup keeps its name, and gets a new UID.
        let is_restored = !trigger.name.is_empty()
            && ResourceSpec { uid: owner.trigger.uid.clone(), ..trigger.clone() } == owner.trigger;
        *policy == owner.policy && (trigger.uid == owner.trigger.uid || is_restored)
    });
    let signed_before_relabelling = || {
        let mut proof = labels::proof(stored)?;
        proof.set_at(&["metadata", "labels"], labels::of_owner(&desired.object));
        known.key.verify(&desired.id.resource, &proof)
    };
    (known.index.provenance(&owner.task(), metadata::uid(stored)))
        .or(is_labelled.then(|| Provenance::stated_by(stored)))
        .or_else(signed_before_relabelling)
}

/// A classic rule overwrites an object that has its downstream's name, and a GeneratingPolicy does not.
fn may_take_over(desired: &Desired<'_>, allowed: Allowed, known: Known<'_>) -> bool {
    // Triggers that share a downstream would otherwise pass it round at every resync.
    let is_free = !known.index.is_synchronized_by_another(&desired.owner.task(), &desired.id);
    desired.rule.is_classic() && (allowed.is_requested || (allowed.create && is_free))
}

/// Only a synchronized downstream that the index does not hold yet needs quota.
fn check_quota(desired: &Desired<'_>, Known { index, .. }: Known<'_>) -> Result<(), Failure> {
    let task = desired.owner.task();
    index.check_quota(&task).or_else(|full| {
        let indexed = index.downstreams_and_missing(&task, desired.rule.name);
        let needs_quota = desired.rule.synchronize && indexed.iter().all(|it| it.id != desired.id);
        if needs_quota { Err(full) } else { Ok(()) }
    })
}

#[cfg(test)]
mod tests {
    use kanon_api::update_request::RequestType;
    use kanon_cluster::policies::Snapshot;
    use kanon_value::value;

    use super::*;
    use crate::index::Index;
    use crate::ownership::labels::tests::owner;
    use crate::ownership::signature::Key;
    use crate::rules::tests::variants;

    const REQUEST: Allowed = Allowed { is_requested: true, ..RESYNC };
    const RESYNC: Allowed =
        Allowed { create: true, update: true, stale: None, track: true, is_requested: false };
    const READ_ONLY: Allowed = Allowed { create: false, update: false, ..RESYNC };

    fn object(data: &str) -> Value {
        value!({"metadata": {"namespace": "a", "name": "c", "uid": "d"}, "data": data})
    }

    fn desired<'a>(rule: &'a Rule<'a>, trigger_uid: &str, data: &str) -> Desired<'a> {
        let kind = if rule.is_classic() { RequestType::Generate } else { RequestType::CelGenerate };
        Desired::new(rule, owner(kind, "", trigger_uid), Arc::default(), &object(data), None)
    }

    fn key() -> Key {
        Key::new(b"key", None)
    }

    fn planned(rule: &Rule<'_>, stored: Option<&Value>, allowed: Allowed, index: &Index) -> String {
        let known = Known { index, key: &key(), policies: &Snapshot::default() };
        match plan(&desired(rule, "u", "new"), stored, allowed, known) {
            Ok(Write::Update(_, provenance)) => format!("Update {provenance:?}"),
            Ok(Write::UpToDate(_, provenance)) => format!("UpToDate {provenance:?}"),
            Ok(write) => format!("{write:?}"),
            Err(_) => "over quota".into(),
        }
    }

    fn signed(rule: &Rule<'_>, trigger_uid: &str, data: &str, provenance: Provenance) -> Value {
        key().signed(&ApiResource::default(), desired(rule, trigger_uid, data).object, provenance)
    }

    #[test]
    fn a_write_depends_on_who_owns_the_stored_object() {
        type Stored = fn(&Rule<'_>) -> Option<Value>;
        let missing: Stored = |_| None;
        let same: Stored = |rule| Some(signed(rule, "u", "new", Provenance::Created));
        let edited: Stored = |rule| Some(signed(rule, "u", "old", Provenance::Created));
        let found: Stored = |rule| Some(signed(rule, "u", "old", Provenance::Found));
        let siblings: Stored = |rule| Some(signed(rule, "v", "old", Provenance::Created));
        let foreign: Stored = |_| Some(object("old"));
        let unlabelled: Stored = |rule| {
            let mut stored = signed(rule, "u", "old", Provenance::Created);
            stored.remove_at(&["metadata", "labels"]);
            Some(stored)
        };
        let terminating: Stored = |rule| {
            let mut stored = signed(rule, "u", "old", Provenance::Created);
            stored.set_at(&["metadata", "deletionTimestamp"], "2030-01-01T00:00:00Z");
            Some(stored)
        };
        for (case, stored, allowed, expected) in [
            ("missing", missing, REQUEST, ["Create"; 2]),
            ("missing", missing, READ_ONLY, ["Leave"; 2]),
            ("same", same, REQUEST, ["UpToDate Created"; 2]),
            ("edited", edited, REQUEST, ["Update Created"; 2]),
            ("edited", edited, READ_ONLY, ["Keep"; 2]),
            ("found", found, REQUEST, ["Update Found"; 2]),
            ("unlabelled", unlabelled, RESYNC, ["Update Created"; 2]),
            ("terminating", terminating, REQUEST, ["Keep"; 2]),
            ("another trigger's", siblings, REQUEST, ["Update Created", "Leave"]),
            ("foreign", foreign, REQUEST, ["Update Found", "Leave"]),
            ("foreign", foreign, Allowed { create: false, ..RESYNC }, ["Leave"; 2]),
            ("foreign", foreign, READ_ONLY, ["Leave"; 2]),
        ] {
            let plans =
                variants().map(|it| planned(&it, stored(&it).as_ref(), allowed, &Index::new(9)));
            assert_eq!(plans[..2], expected, "{case} {allowed:?}");
        }
    }

    #[test]
    fn only_a_request_takes_a_downstream_from_another_trigger() {
        let rule = &variants()[0];
        let Desired { id, owner, object, hash, .. } = desired(rule, "v", "old");
        let mut index = Index::new(9);
        index.record_write(&id, &object, &owner, Provenance::Created, hash);
        let plans = [RESYNC, REQUEST].map(|allowed| planned(rule, Some(&object), allowed, &index));
        assert_eq!(plans, ["Leave", "Update Created"]);
    }

    #[test]
    fn the_servers_defaults_are_no_reason_to_write_again() {
        let rule = &variants()[0];
        let Desired { id, owner, object: mut stored, hash, .. } = desired(rule, "u", "new");
        stored.set_at(&["type"], "Opaque");
        let mut index = Index::new(9);
        assert_eq!(planned(rule, Some(&stored), RESYNC, &index), "Update Created");
        index.record_write(&id, &stored, &owner, Provenance::Created, hash);
        assert_eq!(planned(rule, Some(&stored), RESYNC, &index), "UpToDate Created");
    }

    #[test]
    fn only_a_synchronized_downstream_needs_quota() {
        let plans = variants().map(|rule| planned(&rule, None, REQUEST, &Index::new(0)));
        assert_eq!(plans, ["over quota", "over quota", "Create", "Create"]);
    }
}
