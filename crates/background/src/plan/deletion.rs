//! Which downstreams to delete.
//!
//! A deletion always rests on a positive finding: the trigger or the rule was deleted, the rule
//! applied to the old object and not to the new, the source is absent from a whole list, or a
//! GeneratingPolicy ran to its end without asking for the downstream. No lookup may have failed.

use kanon_api::meta::ResourceSpec;
use kanon_client::metadata;
use kanon_cluster::failure::Failure;
use kanon_cluster::recording::LookupLog;
use kanon_engine::{ApiResource, Effect, ObjectName, Operation, Outcome, PolicyKind};
use kanon_value::{Str, Value};

use super::Known;
use crate::index::{Downstream, Index};
use crate::ownership::labels::{self, Owner};
use crate::ownership::signature::Provenance;
use crate::rules::{Applicability, PolicyRef};

/// What becomes of a downstream that is no longer wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Delete,
    /// It stays, without its owner's labels.
    Release,
}

impl Removal {
    /// What the policy did not create is never deleted.
    fn limited_by(self, provenance: Provenance) -> Self {
        if provenance == Provenance::Found { Self::Release } else { self }
    }
}

/// A downstream that is no longer asked for.
#[derive(Debug)]
pub struct Unwanted {
    pub downstream: Downstream,
    /// `None` leaves it.
    pub removal: Option<Removal>,
    /// What to do instead if it is a clone, and its source is gone.
    pub if_source_is_gone: Option<Removal>,
}

/// One run of a rule whose writes all succeeded.
pub struct Generated<'a> {
    pub outcome: Outcome,
    pub lookups: &'a LookupLog,
    /// The UIDs of the objects that it asked for.
    pub kept: &'a [Str],
    /// See [`super::rule::Allowed::stale`].
    pub stale: Option<Removal>,
}

/// The downstreams of `owner` that `run` did not ask for.
pub fn stale(owner: &Owner, run: &Generated<'_>, index: &Index) -> Vec<Unwanted> {
    let is_complete = run.outcome != Outcome::Error;
    // A missing source makes its rule fail, and is the only error that removes anything.
    if run.lookups.failure.is_some() || !(is_complete || run.lookups.missed_an_object()) {
        return Vec::new();
    }
    let stale = run.stale.filter(|_| is_complete);
    let unwanted = |downstream: Downstream| {
        let Downstream { id, provenance, .. } = &downstream;
        let may_be_clone = run.lookups.reads.iter().any(|(read, _)| read.resource == *id.resource);
        let removal = stale.map(|it| it.limited_by(*provenance));
        let if_source_is_gone = (may_be_clone && stale != Some(Removal::Delete))
            .then(|| Removal::Delete.limited_by(*provenance));
        // One that left the watch is listed too, so that it is read and forgotten if it is gone.
        let needs_read = removal.is_some() || may_be_clone || !index.has(id);
        needs_read.then_some(Unwanted { downstream, removal, if_source_is_gone })
    };
    let all = index.downstreams_and_missing(&owner.task(), &owner.rule);
    all.into_iter().filter(|it| !run.kept.contains(&it.uid)).filter_map(unwanted).collect()
}

/// What a rule generated for the old object of a request that it does not apply to. `None` unless
/// the downstreams are to be deleted.
pub fn generated_before<'a>(
    operation: Operation,
    for_old_object: Applicability<'a>,
    lookups: &LookupLog,
) -> Result<Option<&'a [Effect]>, Failure> {
    let is_deleted = operation == Operation::Delete;
    match for_old_object {
        Applicability::Applies(result) if is_deleted || result.outcome == Outcome::Pass => {
            Ok(Some(&result.effects))
        }
        Applicability::Applies(_) => lookups.doubt().map_or(Ok(None), Err),
        Applicability::DoesNotApply if is_deleted => Ok(Some(&[])),
        Applicability::DoesNotApply | Applicability::Excepted => Ok(None),
    }
}

/// Fails if a rule may only seem not to apply. A deleted trigger needs no lookup to tell.
pub fn check_lookups(operation: Operation, lookups: &LookupLog) -> Result<(), Failure> {
    lookups.doubt().filter(|_| operation != Operation::Delete).map_or(Ok(()), |doubt| {
        Err(Failure { message: format!("keeping the generated resources, since {doubt}"), ..doubt })
    })
}

/// Every downstream of `owner`. `None` if the index knows its trigger's UID under another kind, as
/// it may from a review that nobody could check in time.
pub fn all(owner: &Owner, index: &Index) -> Option<Vec<Unwanted>> {
    let task = owner.task();
    if index.get(&task).is_some_and(|record| record.trigger.kind != owner.trigger.kind) {
        return None;
    }
    let unwanted = |downstream: Downstream| Unwanted {
        removal: Some(Removal::Delete.limited_by(downstream.provenance)),
        if_source_is_gone: None,
        downstream,
    };
    Some(index.downstreams_and_missing(&task, &owner.rule).into_iter().map(unwanted).collect())
}

/// Whether `stored` is still the same object as `downstream`, and no other rule has taken it over.
pub fn is_still_owned(
    downstream: &Downstream,
    owner: &Owner,
    stored: &Value,
    known: Known<'_>,
) -> bool {
    let signature = known.key.verify(&downstream.id.resource, stored);
    let signed_for = signature.and(Owner::of(stored, known.policies));
    downstream.uid == metadata::uid(stored)
        && signed_for.is_none_or(|it| it.task() == owner.task() && it.rule == owner.rule)
}

/// Rules that were deleted, alone or with their policy.
pub struct DeletedRules<'a> {
    pub policy: &'a PolicyRef,
    pub rules: Vec<Str>,
    /// The downstreams that an UpdateRequest of Kyverno's names. They have no signature.
    pub listed: &'a [ResourceSpec],
}

impl DeletedRules<'_> {
    /// Leaves out the rules that are in `stored`, a policy of `kind`.
    pub fn spare(&mut self, kind: PolicyKind, stored: &Value) {
        let generates = |rule: &&Value| rule.get("generate").is_some();
        let rules = || stored.list_at(&["spec", "rules"]).iter().filter(generates);
        self.rules
            .retain(|name| kind.has_rules() && rules().all(|it| it.str_at(&["name"]) != name));
    }

    /// `None` leaves `object` as it is.
    pub fn removal(
        &self,
        resource: &ApiResource,
        object: &Value,
        known: Known<'_>,
    ) -> Option<Removal> {
        let owner = Owner::of(object, known.policies)?;
        let is_owned = owner.policy == *self.policy && self.rules.contains(&owner.rule);
        // A classic rule's clones are left out earlier, by their kind.
        let is_clone = !self.policy.is_classic() && labels::source_of(object).is_some();
        let ObjectName { namespace, name } = ObjectName::of(object);
        let is_listed = |it: &ResourceSpec| {
            it.kind == resource.kind.kind && it.namespace == namespace && it.name == name
        };
        let is_trusted = known.key.verify(resource, object).is_some()
            || known.key.trusts_unsigned(object)
            || self.listed.iter().any(is_listed);
        (is_owned && is_trusted && !is_clone)
            .then(|| Removal::Delete.limited_by(Provenance::stated_by(object)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use kanon_api::update_request::RequestType;
    use kanon_cluster::policies::Snapshot;
    use kanon_cluster::recording::{Read, Wanted};
    use kanon_engine::LookupError;
    use kanon_value::value;

    use super::Removal::*;
    use super::*;
    use crate::index::DownstreamId;
    use crate::ownership::labels::tests::owner;
    use crate::ownership::signature::Key;
    use crate::rules::tests::{generating, result};

    fn classic(trigger_uid: &str) -> Owner {
        owner(RequestType::Generate, "", trigger_uid)
    }

    fn object(uid: &str) -> Value {
        value!({"metadata": {"namespace": "a", "name": uid, "uid": uid}})
    }

    fn key() -> Key {
        Key::new(b"key", None)
    }

    fn signed(owner: &Owner, uid: &str, provenance: Provenance) -> Value {
        key().signed(&ApiResource::default(), owner.label(object(uid), None), provenance)
    }

    /// Holds a downstream `created` and a downstream `found`.
    fn index() -> Index {
        let mut index = Index::new(9);
        for (uid, provenance) in [("created", Provenance::Created), ("found", Provenance::Found)] {
            let id = DownstreamId { resource: Arc::default(), name: ObjectName::of(&object(uid)) };
            index.adopt(&id, &object(uid), &classic("u"), provenance);
        }
        index
    }

    fn failed_lookup() -> LookupLog {
        LookupLog { failure: Some(LookupError::Failed("down".into())), ..LookupLog::default() }
    }

    fn missing_source() -> LookupLog {
        let wanted = Wanted::Name("s".into());
        let read = Read { resource: ApiResource::default(), namespace: "a".into(), wanted };
        LookupLog { reads: vec![(read, Vec::new())], ..LookupLog::default() }
    }

    fn removals(unwanted: Vec<Unwanted>) -> Vec<[Option<Removal>; 2]> {
        unwanted.iter().map(|it| [it.removal, it.if_source_is_gone]).collect()
    }

    #[test]
    fn a_stale_downstream_goes_only_after_a_complete_run_or_with_its_source() {
        use Outcome::{Error, Pass};
        let (delete, release) = (Some(Delete), Some(Release));
        let none = LookupLog::default;
        for (outcome, lookups, kept, allowed, expected) in [
            (Pass, none(), "", delete, vec![[delete, None], [release, None]]),
            (Pass, none(), "created", delete, vec![[release, None]]),
            (Pass, none(), "", release, vec![[release, None]; 2]),
            (Pass, none(), "", None, vec![]),
            (Pass, failed_lookup(), "", delete, vec![]),
            (Error, none(), "", delete, vec![]),
            (Error, missing_source(), "", delete, vec![[None, delete], [None, release]]),
            (Pass, missing_source(), "found", release, vec![[release, delete]]),
        ] {
            let run =
                Generated { outcome, lookups: &lookups, kept: &[kept.into()], stale: allowed };
            let found = removals(stale(&classic("u"), &run, &index()));
            assert_eq!(found, expected, "{outcome:?} {lookups:?} {kept} {allowed:?}");
        }
    }

    #[test]
    fn a_trigger_loses_its_downstreams_if_it_is_deleted_or_the_rule_applied_to_it() {
        use Applicability::*;
        let [passed, errored] = [Outcome::Pass, Outcome::Error].map(|it| result(it, Vec::new()));
        for (row, (before, lookups, [on_update, on_delete])) in [
            (Applies(&passed), LookupLog::default(), [Some(true); 2]),
            (Applies(&errored), LookupLog::default(), [Some(false), Some(true)]),
            (Applies(&errored), failed_lookup(), [None, Some(true)]),
            (DoesNotApply, LookupLog::default(), [Some(false), Some(true)]),
            (Excepted, LookupLog::default(), [Some(false); 2]),
        ]
        .into_iter()
        .enumerate()
        {
            let deletes = |it| generated_before(it, before, &lookups).ok().map(|it| it.is_some());
            assert_eq!(deletes(Operation::Update), on_update, "row {row}");
            assert_eq!(deletes(Operation::Delete), on_delete, "row {row}");
        }
        assert!(check_lookups(Operation::Update, &failed_lookup()).is_err());
        assert_eq!(check_lookups(Operation::Delete, &failed_lookup()), Ok(()));
    }

    #[test]
    fn a_trigger_of_another_kind_with_the_same_uid_deletes_nothing() {
        let mut owner = classic("u");
        let expected = vec![[Some(Delete), None], [Some(Release), None]];
        assert_eq!(all(&owner, &index()).map(removals), Some(expected));
        owner.trigger.kind = "Pod".into();
        assert_eq!(all(&owner, &index()).map(removals), None);
    }

    #[test]
    fn a_downstream_that_was_recreated_or_taken_over_is_no_longer_owned() {
        let known = Known { index: &index(), key: &key(), policies: &Snapshot::default() };
        let downstream = &known.index.downstreams(&classic("u").task(), "r")[0];
        for (stored, expected) in [
            (signed(&classic("u"), "created", Provenance::Created), true),
            (object("created"), true),
            (classic("v").label(object("created"), None), true),
            (signed(&classic("v"), "created", Provenance::Created), false),
            (signed(&classic("u"), "recreated", Provenance::Created), false),
        ] {
            assert_eq!(
                is_still_owned(downstream, &classic("u"), &stored, known),
                expected,
                "{stored}"
            );
        }
    }

    #[test]
    fn a_deleted_rule_takes_only_what_it_provably_created() {
        let known = Known { index: &index(), key: &key(), policies: &Snapshot::default() };
        let listed = [ResourceSpec {
            namespace: "a".into(),
            name: "listed".into(),
            ..ResourceSpec::default()
        }];
        let owner = &classic("u");
        let mut deleted =
            DeletedRules { policy: &owner.policy, rules: vec!["r".into()], listed: &listed };
        let other_rule = &Owner { rule: "other".into(), ..classic("u") };
        for (stored, expected) in [
            (signed(owner, "d", Provenance::Created), Some(Delete)),
            (signed(owner, "d", Provenance::Found), Some(Release)),
            (signed(other_rule, "d", Provenance::Created), None),
            (owner.label(object("copied-labels"), None), None),
            (owner.label(object("listed"), None), Some(Delete)),
            (object("listed"), None),
        ] {
            assert_eq!(
                deleted.removal(&ApiResource::default(), &stored, known),
                expected,
                "{stored}"
            );
        }
        deleted.rules.push("other".into());
        deleted.spare(PolicyKind::ClusterPolicy, &generating("a"));
        assert_eq!(deleted.rules, ["other"]);
    }
}
