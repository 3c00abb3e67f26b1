//! What the controller would do to generated objects when it starts, for a caller that writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kanon_client::{Catalog, Collection, metadata};
use kanon_cluster::policies::Snapshot;
use kanon_cluster::recording::LookupLog;
use kanon_cluster::stored::stored_request;
use kanon_engine::{
    ApiResource, Effect, GroupVersionKind, ObjectName, Operation, Outcome, Policy, PolicyResult,
    Request, ResourceName, Stage,
};
use kanon_value::{Str, Value};

use crate::index::{Reasons, content};
use crate::ownership::labels::{self, Owner};
use crate::plan::deletion::Removal;
use crate::plan::resync::is_new_trigger;
use crate::plan::rule::{RulePlan, StoredTrigger, for_stored};
pub use crate::rules::is_repeatable;
use crate::rules::{Applicability, PolicyRef, Rule};
use crate::update_request::reference;

pub trait Reader {
    type Error;

    fn list(&self, collection: Collection) -> Result<Vec<Value>, Self::Error>;

    /// The request with its Namespace; `None` if a resource filter hides its object.
    fn complete(&self, request: Request) -> Result<Option<Request>, Self::Error>;

    fn generate(&self, policy: &Arc<Policy>, request: &Request) -> (PolicyResult, LookupLog);
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Create,
    /// With the fields that would change, as JSON pointers.
    Rewrite(Vec<Str>),
    Delete,
    /// A lookup failed, with this message.
    Unknown(String),
}

#[derive(Debug)]
pub struct Previewed {
    pub rule: Str,
    pub object: Value,
    pub change: Change,
}

pub fn synchronizes(policy: &Policy) -> bool {
    Rule::all(policy, Stage::Generate).iter().any(|rule| rule.synchronize)
}

/// One rule's evaluation for one trigger.
struct Run<'a> {
    rule: Rule<'a>,
    owner: Owner,
    is_selected: bool,
    result: PolicyResult,
    lookups: LookupLog,
}

/// The stored objects of the kinds that a policy generates, by kind and name.
type Stored = BTreeMap<(GroupVersionKind, ObjectName), Value>;

/// Gives the number of generated objects that it looked at, and those that would not stay as they are.
pub fn on_start<R: Reader>(
    policy: &Arc<Policy>,
    snapshot: &Snapshot,
    catalog: &Catalog,
    reader: &R,
) -> Result<(usize, Vec<Previewed>), R::Error> {
    let (id, home) = (PolicyRef::of(policy, Stage::Generate), &policy.name().namespace);
    let mut rules = Rule::all(policy, Stage::Generate);
    rules.retain(|rule| rule.synchronize || rule.existing);
    let mut runs = Vec::new();
    for resource in BTreeSet::from_iter(rules.iter().flat_map(|it| it.trigger_resources(catalog))) {
        for trigger in reader.list(Collection::of(&resource).in_namespace(home))? {
            let request = reader.complete(stored_request(&resource, trigger))?;
            let request = request.filter(|it| !metadata::is_terminating(&it.object));
            runs.extend(
                request.iter().flat_map(|it| evaluate(policy, &rules, it, snapshot, reader)),
            );
        }
    }
    let declared = rules.iter().flat_map(Rule::downstream_kinds);
    let declared =
        declared.filter_map(|(kind, _)| catalog.select(ResourceName::Kind(&kind)).first().copied());
    let made = runs.iter().flat_map(|run| &run.result.rules).flat_map(|rule| &rule.effects);
    let made = made.filter_map(|effect| match effect {
        Effect::Generate { object, .. } => catalog.of_kind(&GroupVersionKind::of(object)),
        _ => None,
    });
    let (mut stored, mut owned) = (Stored::new(), BTreeMap::<_, Vec<Value>>::new());
    for resource in BTreeSet::<&ApiResource>::from_iter(declared.chain(made).map(|it| &it.resource))
    {
        let namespace = if resource.namespaced { home.as_str() } else { "" };
        for object in reader.list(Collection::of(resource).in_namespace(namespace))? {
            if let Some(owner) = Owner::of(&object, snapshot).filter(|it| it.policy == id) {
                owned.entry((owner.trigger.uid, owner.rule)).or_default().push(object.clone());
            }
            stored.insert((resource.kind.clone(), ObjectName::of(&object)), object);
        }
    }
    let changes = runs.iter().flat_map(|run| {
        let own = owned.get(&(run.owner.trigger.uid.clone(), run.owner.rule.clone()));
        run.changes(is_repeatable(policy), own.map_or(&[], Vec::as_slice), &stored)
    });
    Ok((owned.values().map(Vec::len).sum(), changes.collect()))
}

fn evaluate<'a>(
    policy: &Arc<Policy>,
    rules: &[Rule<'a>],
    as_create: &Request,
    snapshot: &Snapshot,
    reader: &impl Reader,
) -> Vec<Run<'a>> {
    let id = PolicyRef::of(policy, Stage::Generate);
    let run = |rule: &Rule<'a>| {
        let is_selected = rule.selects(as_create);
        let as_update = as_create.clone().with_operation(Operation::Update);
        let request = if is_selected { as_create } else { &as_update };
        let (result, lookups) = rule.selects(request).then(|| reader.generate(policy, request))?;
        let owner = Owner {
            policy: id.clone(),
            rule: rule.name.into(),
            trigger: reference(&as_create.object),
        };
        let is_selected = is_selected && is_new_trigger(&id, rules, as_create, snapshot);
        Some(Run { rule: *rule, owner, is_selected, result, lookups })
    };
    rules.iter().filter_map(run).collect()
}

impl Run<'_> {
    fn changes(&self, is_repeatable: bool, own: &[Value], stored: &Stored) -> Vec<Previewed> {
        let Self { rule, is_selected, lookups, .. } = self;
        let reasons = Reasons { resync: true, ..Reasons::default() };
        let is_tracked = rule.synchronize && !own.is_empty();
        let trigger =
            StoredTrigger { reasons, is_tracked, is_selected: *is_selected, is_repeatable };
        let applicability = match trigger.may_have_downstreams(rule) {
            true => rule.applicability(&self.result),
            false => Applicability::DoesNotApply,
        };
        let RulePlan::Generate(result, allowed) = for_stored(rule, applicability, trigger) else {
            return Vec::new();
        };
        let of = |object: &Value, change| Previewed {
            rule: rule.name.into(),
            object: object.clone(),
            change,
        };
        if let Some(failure) = &lookups.failure {
            return own.iter().map(|it| of(it, Change::Unknown(failure.to_string()))).collect();
        }
        let (mut changes, mut asked_for) = (Vec::new(), BTreeSet::new());
        for effect in &result.effects {
            let Effect::Generate { object, source } = effect else { continue };
            let desired = self.owner.label(object.clone(), source.as_ref());
            let found = stored.get(&(GroupVersionKind::of(object), ObjectName::of(object)));
            asked_for.extend(found.map(metadata::uid));
            let is_own =
                |found: &Value| own.iter().any(|it| metadata::uid(it) == metadata::uid(found));
            match found {
                None if allowed.create => changes.push(of(&desired, Change::Create)),
                Some(found)
                    if allowed.update && (is_own(found) || rule.is_classic() && allowed.create) =>
                {
                    let fields = content::changed_fields(&desired, found, rule.server_side_apply);
                    changes
                        .extend((!fields.is_empty()).then(|| of(found, Change::Rewrite(fields))));
                }
                _ => {}
            }
        }
        let is_complete = result.outcome != Outcome::Error;
        let is_deleted = |object: &&Value| {
            let is_found =
                |uid| lookups.reads.iter().flat_map(|(_, found)| found).any(|it| it.uid == uid);
            let lost_its_source = lookups.missed_an_object()
                && labels::source_of(object).is_some_and(|(_, uid)| !is_found(uid));
            allowed.track
                && !asked_for.contains(metadata::uid(object))
                && (lost_its_source || is_complete && allowed.stale == Some(Removal::Delete))
        };
        changes.extend(own.iter().filter(is_deleted).map(|it| of(it, Change::Delete)));
        changes
    }
}
