//! What a change of policies would do to the objects that exist.

use std::collections::BTreeMap;

use kanon_api::meta::ObjectReference;
use kanon_engine::{Effect, Outcome, Policy, PolicyFamily, PolicyKind, PolicyResult, Stage, patch};
use kanon_value::{Str, Value, value};
use serde::Serialize;

use crate::workload::{Answer, Owners, RequestKind, is_made_by_controller, label, owner_of};

/// A policy or binding with its action set to refuse. Overrides for some namespaces stay.
pub fn enforced(document: &Value) -> Value {
    let mut document = document.clone();
    let takes_actions = match PolicyKind::of(&document) {
        Some(kind) if kind.has_rules() => {
            document.set_at(&["spec", "validationFailureAction"], "Enforce");
            let rules = document.get_mut("spec").and_then(|spec| spec.get_mut("rules"));
            for rule in rules.and_then(Value::as_list_mut).into_iter().flatten() {
                if let Some(validate) = rule.get_mut("validate").filter(|it| !it.is_null()) {
                    validate.set_at(&["failureAction"], "Enforce");
                }
                let images = rule.get_mut("verifyImages").and_then(Value::as_list_mut);
                images
                    .into_iter()
                    .flatten()
                    .for_each(|it| it.set_at(&["failureAction"], "Enforce"));
            }
            false
        }
        Some(kind) => {
            matches!(kind.family(), PolicyFamily::Validating | PolicyFamily::ImageValidating)
        }
        None => document.str_at(&["kind"]) == "ValidatingAdmissionPolicyBinding",
    };
    if takes_actions {
        document.set_at(&["spec", "validationActions"], value!(["Deny"]));
    }
    document
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Consequence {
    Deleted,
    RefusedOnUpdate,
    NewPodsRefused,
    /// Updates go through, but the object could not be created again.
    RefusedOnCreate,
    ChangedOnUpdate,
    NewPodsChanged,
    ChangesAnother,
    Generates,
    /// A rule could not be evaluated, which refuses nothing.
    Error,
}

impl Consequence {
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::RefusedOnUpdate | Self::NewPodsRefused | Self::RefusedOnCreate)
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleImpact {
    pub resource: ObjectReference,
    pub consequence: Consequence,
    /// Whether the baseline has this consequence, and the change ends it.
    pub lifted: bool,
    /// Whether updates of the resource itself go through.
    pub tolerated: bool,
    pub policy_kind: &'static str,
    pub policy: String,
    pub rule: Str,
    pub detail: String,
    /// What would be written, to compare with the baseline's.
    #[serde(skip)]
    written: Value,
    /// Whether it needs a request to be admitted that is refused.
    #[serde(skip)]
    is_preempted: bool,
}

impl RuleImpact {
    fn has_cause_of(&self, other: &Self) -> bool {
        (self.policy_kind, &self.policy) == (other.policy_kind, &other.policy)
    }

    fn is_like(&self, other: &Self) -> bool {
        self.has_cause_of(other)
            && (self.consequence, &self.rule) == (other.consequence, &other.rule)
    }
}

/// Whether a policy generates for the objects that exist, without waiting for their next update.
fn generates_for_existing(policy: &Policy, rule: &str) -> bool {
    let Some(classic) = policy.as_rules() else {
        return policy.as_cel().is_some_and(|cel| cel.switches().generate_existing);
    };
    let spec = policy.document().at(&["spec"]);
    let own = classic.rules().iter().find(|known| known.name() == rule);
    let own = own.and_then(|rule| policy.document().resolve(rule.path()));
    let own = own.and_then(|rule| rule.at(&["generate", "generateExisting"]).as_bool());
    own.or(spec.at(&["generateExisting"]).as_bool()) == Some(true)
}

fn describe_patch(operations: &[Value]) -> String {
    let describe = |it: &Value| format!("{} {}", it.str_at(&["op"]), it.str_at(&["path"]));
    operations.iter().map(describe).collect::<Vec<_>>().join(", ")
}

/// What one set of policies does to `object`, given its answers to the object's submissions.
fn findings(object: &Value, answers: &[Answer]) -> Vec<RuleImpact> {
    let is_update = |answer: &&Answer| answer.submission.request_kind == RequestKind::Update;
    let tolerated = answers.iter().filter(is_update).all(|it| it.refusals().next().is_none());
    let finding = |consequence, result: &PolicyResult, rule: &str, detail, written| RuleImpact {
        resource: ObjectReference::of(object),
        consequence,
        lifted: false,
        tolerated,
        policy_kind: result.policy.kind().as_str(),
        policy: result.policy.name().to_string(),
        rule: if result.policy.kind().has_rules() { rule.into() } else { Str::default() },
        detail,
        written,
        is_preempted: false,
    };
    let mut found: Vec<RuleImpact> = Vec::new();
    // The creation comes last, and the Pod before its ReplicaSet, as what they repeat is left out.
    for answer in
        answers.iter().filter(is_update).chain(answers.iter().rev().filter(|it| !is_update(it)))
    {
        let (request_kind, mut own) = (answer.submission.request_kind, Vec::new());
        let (refused, changed) = match request_kind {
            RequestKind::Update => {
                (Consequence::RefusedOnUpdate, Some(Consequence::ChangedOnUpdate))
            }
            RequestKind::CreateByController => {
                (Consequence::NewPodsRefused, Some(Consequence::NewPodsChanged))
            }
            RequestKind::Create => (Consequence::RefusedOnCreate, None),
        };
        if request_kind != RequestKind::Create || !is_made_by_controller(object) {
            own.extend(answer.refusals().map(|(result, rule)| {
                finding(refused, result, &rule.rule, rule.message(), Value::Null)
            }));
        }
        let mut before = &answer.submission.object;
        for result in &answer.decision.results {
            let Some((after, changed)) = result.patched.as_ref().zip(changed) else { continue };
            let operations = patch::diff(std::mem::replace(&mut before, after), after);
            own.push(finding(changed, result, "", describe_patch(&operations), operations.into()));
        }
        for (result, rule) in
            answer.rules().filter(|_| request_kind != RequestKind::CreateByController)
        {
            let counts = match request_kind {
                RequestKind::Update => result.stage != Stage::Delete,
                _ => {
                    result.stage == Stage::Delete
                        || generates_for_existing(&result.policy, &rule.rule)
                }
            };
            if !counts {
                continue;
            }
            let mut add = |consequence, detail, written| {
                own.push(finding(consequence, result, &rule.rule, detail, written));
            };
            if rule.outcome == Outcome::Error && !rule.refuses {
                add(Consequence::Error, rule.message(), Value::Null);
            }
            for effect in &rule.effects {
                match effect {
                    Effect::Delete => add(Consequence::Deleted, String::new(), Value::Null),
                    Effect::Generate { object, .. } => {
                        add(
                            Consequence::Generates,
                            label(&ObjectReference::of(object)),
                            object.clone(),
                        );
                    }
                    Effect::MutateTarget { original, patched, .. } if original != patched => {
                        let (target, operations) =
                            (label(&ObjectReference::of(original)), patch::diff(original, patched));
                        let detail = format!("{target}: {}", describe_patch(&operations));
                        add(Consequence::ChangesAnother, detail, patched.clone());
                    }
                    Effect::MutateTarget { .. } => {}
                }
            }
        }
        for new in own.iter_mut().filter(|_| !answer.decision.is_allowed()) {
            new.is_preempted = match new.consequence {
                Consequence::ChangedOnUpdate | Consequence::NewPodsChanged => true,
                Consequence::Generates => request_kind == RequestKind::Update,
                _ => false,
            };
        }
        own.retain(|new| {
            !found.iter().any(|known| match new.consequence {
                Consequence::RefusedOnCreate => {
                    known.has_cause_of(new) && known.consequence.is_refusal()
                }
                Consequence::Generates => {
                    known.is_like(new) && known.detail == new.detail && !known.is_preempted
                }
                _ => known.has_cause_of(new) && known.consequence == new.consequence,
            })
        });
        found.append(&mut own);
    }
    found
}

/// How the change affects one object.
#[derive(Debug)]
pub struct Assessment {
    resource: ObjectReference,
    owner: Option<ObjectReference>,
    findings: Vec<RuleImpact>,
    is_refused_already: bool,
}

impl Assessment {
    pub fn new(object: &Value, baseline: &[Answer], proposed: &[Answer]) -> Self {
        let (before, after) = (findings(object, baseline), findings(object, proposed));
        let is_known = |new: &&RuleImpact| {
            before
                .iter()
                .any(|old| old.is_like(new) && old.written == new.written && !old.is_preempted)
        };
        let lifted = before
            .iter()
            .filter(|old| !old.is_preempted && !after.iter().any(|new| new.is_like(old)));
        let lifted = lifted.map(|old| RuleImpact { lifted: true, ..old.clone() });
        let new = after.iter().filter(|new| !is_known(new) && !new.is_preempted);
        Self {
            resource: ObjectReference { uid: Str::default(), ..ObjectReference::of(object) },
            owner: owner_of(object),
            findings: new.cloned().chain(lifted).collect(),
            is_refused_already: after.iter().filter(is_known).any(|it| it.consequence.is_refusal()),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Workload {
    #[serde(flatten)]
    pub resource: ObjectReference,
    /// About the workload itself, then about what it owns.
    pub findings: Vec<RuleImpact>,
}

/// Each count but the first two is of workloads.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub resources: usize,
    /// Resources that the baseline refuses too, by the same rule.
    pub refused_already: usize,
    #[serde(flatten)]
    pub by_consequence: BTreeMap<Consequence, usize>,
    pub lifted: usize,
}

#[derive(Debug, Serialize)]
pub struct Impact {
    pub summary: Totals,
    /// Sorted by namespace, kind and name. An object that has no owner is its own workload.
    pub workloads: Vec<Workload>,
}

impl Impact {
    pub fn new(assessments: Vec<Assessment>) -> Self {
        let (key, mut owners) = (Owners::key, Owners::default());
        assessments.iter().for_each(|it| owners.add(&it.resource, it.owner.clone()));
        let mut summary = Totals { resources: assessments.len(), ..Totals::default() };
        let mut workloads = BTreeMap::new();
        for Assessment { resource, mut findings, is_refused_already, .. } in assessments {
            summary.refused_already += usize::from(is_refused_already);
            if findings.is_empty() {
                continue;
            }
            let top = owners.workload_of(&resource);
            let empty = || Workload { resource: top.clone(), findings: Vec::new() };
            workloads.entry(key(top)).or_insert_with(empty).findings.append(&mut findings);
        }
        for (top, Workload { findings, .. }) in &mut workloads {
            findings.sort_by_cached_key(|it| {
                let own = key(&it.resource);
                (it.lifted, own != *top, own.1, it.consequence, it.policy.clone(), it.rule.clone())
            });
            summary.lifted += usize::from(findings.iter().any(|it| it.lifted));
            // What a workload owns is made anew, so its refusals count only if the workload has none.
            let is_own = |it: &&RuleImpact| key(&it.resource) == *top;
            let new = || findings.iter().filter(|it| !it.lifted);
            let has_own = new().any(|it| is_own(&it) && it.consequence.is_refusal());
            let counted =
                new().filter(|it| is_own(it) || !(has_own && it.consequence.is_refusal()));
            let mut consequences: Vec<Consequence> = counted.map(|it| it.consequence).collect();
            consequences.sort();
            consequences.dedup();
            for consequence in consequences {
                *summary.by_consequence.entry(consequence).or_default() += 1;
            }
        }
        Self { summary, workloads: workloads.into_values().collect() }
    }

    /// Whether the change refuses or deletes something.
    pub fn is_disruptive(&self) -> bool {
        self.summary.by_consequence.keys().any(|it| it.is_refusal() || *it == Consequence::Deleted)
    }
}
