//! What a cluster says to a new manifest, and to the Pods that follow from it.

use std::cell::LazyCell;
use std::sync::Arc;

use kanon_advisor::address::Address;
use kanon_advisor::explain::{Fault, faults};
use kanon_advisor::lint::is_about_policy;
use kanon_advisor::workload::{Submission, controller_of, next_creations};
use kanon_api::schema::Schema;
use kanon_engine::admission::{Decision, Foresight};
use kanon_engine::{
    GroupVersionKind, Operation, Origin, Outcome, Policy, PolicyResult, RuleResult, Rules, Stage,
    User,
};
use kanon_telemetry::Redactor;
use kanon_value::{FieldPath, Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Simulation;
use super::precedent::Precedent;
use super::validity::{Flaw, FlawKind, receive};
use crate::Result;
use crate::runner::{Prepared, RequestOptions, Runner};
use crate::world::{Reception, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verdict {
    /// The rule needs a cluster or a network that is not at hand.
    Undecided,
    Audited,
    Refused,
}

/// One field that one rule objects to.
#[derive(Debug)]
pub struct Violation {
    pub policy: Arc<Policy>,
    /// As the policy names it. It is empty in a CEL policy.
    pub rule: Str,
    pub policy_path: Arc<FieldPath>,
    pub verdict: Verdict,
    pub message: String,
    /// In the manifest, which may lack it.
    pub field: Address,
    /// Whether the policy saw a value there, which may be a default or a mutation's.
    pub has_value: bool,
    /// The kind that the rule objects to, if that is something that a controller makes.
    pub made_kind: Option<Str>,
}

#[derive(Debug, Default)]
pub struct Deployment {
    pub flaws: Vec<Flaw>,
    pub violations: Vec<Violation>,
    /// Whether the admission controller's settings keep the manifest from its policies.
    pub is_excluded: bool,
}

/// One request on the way from a manifest to its Pods.
struct Creation {
    object: Value,
    user: Option<User>,
    /// The part of the manifest that it is made from, unless it is the manifest.
    template: Option<Address>,
}

impl Simulation {
    /// `namespaces` go before those of the world.
    pub fn deploy(
        &self,
        runner: &Runner,
        manifest: &Value,
        namespaces: &Store,
    ) -> Result<Deployment> {
        let mut object = manifest.clone();
        let mut found =
            Deployment { flaws: receive(&mut object, &self.world), ..Default::default() };
        if found.flaws.iter().any(|it| it.kind != FlawKind::UnknownField) {
            return Ok(found);
        }
        let mut pending = vec![Creation { object, user: None, template: None }];
        let mut precedent = None::<Precedent<'_>>;
        while let Some(creation) = pending.pop() {
            if let Some((precedent, template)) = precedent.as_ref().zip(creation.template.as_ref())
                && precedent.settles(&creation.object, &runner.set)
            {
                pending.extend(made_from(&creation.object, template));
                continue;
            }
            let user = self.user_for(&creation.object, creation.user.as_ref());
            let foresight = precedent.as_ref().map(Precedent::foresight);
            let options = RequestOptions {
                operation: Some(Operation::Create),
                user: Some(&user),
                foresight: foresight.as_ref().map(|it| it as Foresight<'_>),
                ..Default::default()
            };
            let mut prepared = runner.prepare(&creation.object, Origin::Admission, options)?;
            prepared.hide_object();
            if let Some(own) = namespaces.get("", "Namespace", "", &prepared.request.namespace) {
                prepared.request.namespace_object = own.clone();
            }
            let Decision { object, results, .. } = runner.admit(&prepared, options);
            drop(foresight);
            if creation.template.is_none() && results.is_empty() {
                found.is_excluded = !runner.exclusions_of(&prepared).is_empty();
            }
            let template = creation.template.clone().unwrap_or_default();
            let of_owners = found.violations.iter();
            let of_owners = FxHashSet::from_iter(
                of_owners.map(|it| (it.policy.id(), it.rule.clone(), it.verdict)),
            );
            let redactor = LazyCell::new(|| Redactor::of_results(&[manifest, &object], &results));
            for result in &results {
                let PolicyResult { policy, stage, .. } = result;
                let classic = LazyCell::new(|| classic_rules(policy));
                for failure in &result.rules {
                    let own = || classic.get(&failure.rule);
                    let Some(verdict) = verdict(result, failure, own, &prepared) else { continue };
                    let rule = own().map(|it| it.written_name.clone()).unwrap_or_default();
                    let is_known = |it: &Verdict| {
                        *it >= verdict && of_owners.contains(&(policy.id(), rule.clone(), *it))
                    };
                    if [Verdict::Undecided, Verdict::Audited, Verdict::Refused].iter().any(is_known)
                    {
                        continue;
                    }
                    let rules = own().and_then(|it| it.position).map_or(Rules::All, Rules::At);
                    let faults = match (stage, verdict) {
                        (Stage::Validate, Verdict::Audited | Verdict::Refused) => {
                            faults(policy, failure, &object, &|trial, trace| {
                                runner.validate(&prepared, (policy, rules), trial, trace)
                            })
                        }
                        _ => vec![Fault::of_object(failure)],
                    };
                    let made_kind = creation.template.as_ref().map(|_| &prepared.request.kind.kind);
                    let faults = faults
                        .into_iter()
                        .map(|it| with_written_cause(it, &template, &object, manifest));
                    found.violations.extend(faults.map(|fault| Violation {
                        has_value: object.resolve(&fault.field).is_some(),
                        policy: policy.clone(),
                        rule: rule.clone(),
                        policy_path: failure.policy_path.clone(),
                        verdict,
                        message: redactor.redact(fault.message.into()).into(),
                        field: template.concat(&Address::of(&object, &fault.field)),
                        made_kind: made_kind.cloned(),
                    }));
                }
            }
            pending.extend(made_from(&object, &template));
            if creation.template.is_none() && !pending.is_empty() {
                precedent = runner.footprints().map(|it| Precedent::of(&object, &results, it));
            }
        }
        Ok(found)
    }
}

/// `None` if the rule is content.
fn verdict<'a>(
    result: &PolicyResult,
    rule: &RuleResult,
    classic: impl Fn() -> Option<&'a ClassicRule<'a>>,
    prepared: &Prepared,
) -> Option<Verdict> {
    let looks_up = || classic().is_none_or(|it| it.looks_up);
    match rule.outcome {
        _ if result.stage > Stage::Validate || !rule.exceptions.is_empty() => None,
        _ if prepared.lacks_lookup(&result.policy) && looks_up() => Some(Verdict::Undecided),
        Outcome::Pass | Outcome::Skip => None,
        _ if rule.refuses => Some(Verdict::Refused),
        _ => Some(Verdict::Audited),
    }
}

/// The API server gives a `hostPort` to each port of a Pod on the host's network.
fn with_written_cause(fault: Fault, template: &Address, judged: &Value, manifest: &Value) -> Fault {
    let is_added = fault.field.segments().last() == Some(&"hostPort".into())
        && judged.at(&["spec", "hostNetwork"]).as_bool() == Some(true)
        && template.concat(&Address::of(judged, &fault.field)).value_in(manifest).is_none();
    if is_added { Fault { field: FieldPath::of(&["spec", "hostNetwork"]), ..fault } } else { fault }
}

struct ClassicRule<'a> {
    /// `None` if several have its name, which autogen cuts to a length.
    position: Option<usize>,
    /// Autogen may have changed its name.
    written_name: &'a Str,
    looks_up: bool,
}

/// By the names in their results.
fn classic_rules(policy: &Policy) -> FxHashMap<&Str, ClassicRule<'_>> {
    let rules = policy.as_rules().map(|it| it.rules()).unwrap_or_default();
    let mut by_name = FxHashMap::default();
    for (position, rule) in rules.iter().enumerate() {
        let (written_name, looks_up) = (&rule.source().name, rule.reads().lookups);
        let own = ClassicRule { position: Some(position), written_name, looks_up };
        by_name
            .entry(rule.name())
            .and_modify(|it: &mut ClassicRule<'_>| it.position = None)
            .or_insert(own);
    }
    by_name
}

/// What a controller sends for `owner`, which is the part of the manifest at `address`.
fn made_from(owner: &Value, address: &Address) -> Vec<Creation> {
    let is_built_in = controller_of(&GroupVersionKind::of(owner)).is_some();
    // A policy's pattern and a chart's values are no templates, and an operator completes one whose
    // containers lack an image.
    let is_whole = |made: &Submission| {
        let containers = made.object.list_at(&["spec", "containers"]);
        let is_values = ["values", "valuesObject"]
            .iter()
            .any(|it| made.template.segments().contains(&(*it).into()));
        !(is_values || is_about_policy(owner))
            && containers.iter().all(|it| it.get("image").is_some())
    };
    let creation = |Submission { mut object, user, template, .. }| {
        match object.str_at(&["kind"]) {
            "Pod" if is_built_in => Reception::new(&mut |_| true).complete_pod(&mut object),
            "Pod" if let Some(schema) = Schema::of("v1", "Pod") => {
                Reception::new(&mut |_| true).receive(&mut object, &schema);
            }
            _ => {}
        }
        Creation { object, user, template: Some(address.concat(&Address::of(owner, &template))) }
    };
    let made = next_creations(owner).into_iter();
    made.filter(|it| is_built_in || is_whole(it)).map(creation).collect()
}
