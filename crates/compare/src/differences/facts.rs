//! What the conditions in `differences.yaml` can ask about a policy, and about a result of it.

use kanon_engine::admission::placement::failure_actions;
use kanon_engine::scan::rule_named;
use kanon_engine::trace::Event;
use kanon_engine::workload::PodTemplate;
use kanon_engine::{Operation, Policy, PolicyFamily, Stage};
use kanon_value::{Map, Str, Value, value};

use super::Difference;
use crate::Kyverno;

pub const NAMES: &[&str] = &[
    // Of the policy.
    "annotations",
    "autogen",
    "bindings",
    "classic",
    "deletes",
    "enforces",
    "exceptions",
    "family",
    "generates",
    "hasExpiredException",
    "isGenerated",
    "lookups",
    "mutates",
    "mutatesExisting",
    "namespaced",
    "native",
    "repeatable",
    "sameExceptionFlags",
    "synchronizes",
    "text",
    "verifiesImages",
    // Of the result.
    "bareTemplate",
    "conditions",
    "kanon",
    "kyverno",
    "mutatingPolicies",
    "mutation",
    "object",
    "operation",
    "scan",
    "workload",
];

/// A result that differs.
pub struct Symptom<'a> {
    /// Empty if it is not known.
    pub rule: &'a str,
    pub object: &'a Value,
    /// `None` in a scan.
    pub operation: Option<Operation>,
    /// If it is about a mutation: how many MutatingPolicies changed the object.
    pub mutation: Option<usize>,
    /// Each engine's result as a report would have it, or `none`, and its message.
    pub kyverno: (&'a str, &'a str),
    pub kanon: (&'a str, &'a str),
    /// The steps of kanon's evaluation.
    pub events: &'a [Event],
    /// Whether kanon ran into one of its limits.
    pub is_stopped: bool,
}

fn fields(value: Value) -> Map {
    value.as_map().cloned().unwrap_or_default()
}

/// The classic conditions of `policy` that were evaluated, after substitution.
fn conditions(policy: &Policy, events: &[Event]) -> Value {
    let mut is_own = false;
    Value::from_iter(events.iter().filter_map(|event| match event {
        Event::PolicyStarted { policy: started, .. } => {
            is_own = started.id() == policy.id();
            None
        }
        Event::Condition { key, operator, value, .. } if is_own => {
            Some(value!({"key": *key, "operator": *operator, "value": *value}))
        }
        _ => None,
    }))
}

impl Kyverno {
    pub(crate) fn differences_met_by(&self, policy: &Policy) -> Vec<Difference> {
        self.differences.met_by(&self.facts_of(policy, "")).cloned().collect()
    }

    /// The name of the deliberate difference that explains `symptom`.
    pub(crate) fn explain(&self, policy: &Policy, symptom: &Symptom<'_>) -> Option<Str> {
        let Symptom { object, kyverno, kanon, .. } = symptom;
        let templates = PodTemplate::all_in(object).unwrap_or_default();
        let is_bare = |template: &PodTemplate| {
            let pod = template.pod(object);
            ["labels", "annotations"].iter().all(|key| pod.at(&["metadata", key]).is_null())
        };
        let of_result = fields(value!({
            "object": *object,
            "workload": !templates.is_empty(),
            "bareTemplate": templates.iter().any(is_bare),
            "conditions": conditions(policy, symptom.events),
            "scan": symptom.operation.is_none(),
            "operation": symptom.operation.map_or("", Operation::as_str),
            "mutation": symptom.mutation.is_some(),
            "mutatingPolicies": symptom.mutation.unwrap_or_default() as u64,
            "kyverno": {"result": kyverno.0, "message": kyverno.1},
            "kanon": {"result": kanon.0, "message": kanon.1, "stopped": symptom.is_stopped},
        }));
        let facts =
            Map::from_iter(self.facts_of(policy, symptom.rule).into_iter().chain(of_result));
        self.differences
            .explaining(&facts, kyverno.0 == "none")
            .map(|difference| difference.name.clone())
    }

    /// `text` is the JSON of the classic `rule`, or else of the whole spec.
    fn facts_of(&self, policy: &Policy, rule: &str) -> Map {
        let (document, set, kind) = (policy.document(), &self.snapshot.set, policy.kind());
        let written = rule_named(policy, rule).and_then(|rule| document.resolve(rule.path()));
        let text = written.unwrap_or(document.at(&["spec"])).to_string();
        let exceptions = set.exceptions_of(policy);
        let autogen = match policy.as_rules() {
            Some(rules) => rules.rules().iter().any(|rule| rule.is_autogen()),
            None => policy.as_cel().is_some_and(|cel| cel.selections().count() > 1),
        };
        let generated = [
            &["status", "generated"] as &[_],
            &["status", "validatingadmissionpolicy", "generated"],
        ];
        fields(value!({
            "annotations": fields(document.at(&["metadata", "annotations"]).clone()),
            "autogen": autogen,
            "bindings": set.bindings_of(policy).len() as u64,
            "classic": kind.has_rules(),
            "deletes": kind.deletes(),
            "enforces": failure_actions(policy).deny,
            "exceptions": Value::from_iter(exceptions.iter().map(|it| it.document().clone())),
            "family": kind.family().kinds().first().map_or("", |it| it.as_str()),
            "generates": policy.has_stage(Stage::Generate),
            "hasExpiredException": exceptions.iter().filter_map(|it| it.expires_at()).any(|end| end <= self.world.now),
            "isGenerated": generated.iter().any(|path| document.at(path).as_bool() == Some(true)),
            "lookups": policy.traits().reads.lookups,
            "mutates": policy.has_stage(Stage::Mutate),
            "mutatesExisting": policy.has_stage(Stage::MutateExisting),
            "namespaced": kind.is_namespaced(),
            "native": kind.is_native(),
            "repeatable": kanon_background::preview::is_repeatable(policy),
            "sameExceptionFlags": self.has_one_exception_scope,
            "synchronizes": kanon_background::preview::synchronizes(policy),
            "text": text,
            "verifiesImages": policy.has_stage(Stage::VerifyImages) || kind.family() == PolicyFamily::ImageValidating,
        }))
    }
}
