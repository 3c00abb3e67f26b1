//! Turns the trace of an evaluation into what each rule did, and why.

mod change;
mod clause;
mod deciding;
mod exception;
mod expression;
mod field;
mod focus;
mod locator;
mod rule;
mod steps;

use kanon_engine::trace::Event;
use kanon_engine::{Outcome, PolicyResult, Stage};
use kanon_value::{Document, Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

pub use self::change::Change;
pub use self::deciding::{Fault, faults};
use self::field::PolicyContext;
pub use self::field::{Documents, Field, Role, rendered};

/// Longer values are cut in sentences.
const LONGEST_VALUE: usize = 100;

/// One evaluation of one resource.
pub struct Case<'a> {
    pub resource: &'a Document,
    /// Whether Namespaces come from a cluster, and not from files.
    pub has_namespaces: bool,
    pub documents: &'a Documents<'a>,
    /// One for each policy and stage that ran, with or without rules.
    pub results: &'a [PolicyResult],
    pub events: &'a [Event],
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyExplanation {
    pub kind: &'static str,
    pub name: String,
    pub stage: &'static str,
    pub rules: Vec<RuleExplanation>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleExplanation {
    /// A classic rule's name, or a native policy's binding. Otherwise empty.
    pub name: Str,
    pub matched: bool,
    /// Whether it is for other kinds of resource, which is rarely what a reader asks about.
    pub other_kind: bool,
    /// Several if the rule checks several images or targets, and none if it found nothing to check.
    pub results: Vec<ExplainedResult>,
    pub steps: Vec<Step>,
    pub exceptions: Vec<ExceptionExplanation>,
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct ExplainedResult {
    #[serde(serialize_with = "crate::serialize_display")]
    pub result: Outcome,
    /// Whether admission refuses the request because of this.
    pub refuses: bool,
    pub message: Str,
}

#[derive(Debug, Serialize)]
pub struct ExceptionExplanation {
    pub name: String,
    pub applies: bool,
    /// Every reason that it does not apply.
    pub reasons: Vec<Step>,
}

/// Something that the engine compared or computed.
#[derive(Debug, Default, Serialize)]
pub struct Step {
    pub text: String,
    /// Whether the rule's result, or its lack of one, rests on this.
    pub decisive: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Evaluated>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Step {
    fn decisive(text: impl Into<String>, fields: impl IntoIterator<Item = Option<Field>>) -> Self {
        let fields = fields.into_iter().flatten().collect();
        Self { text: text.into(), decisive: true, fields, ..Self::default() }
    }
}

/// A variable or a part of an expression, and what it came to.
#[derive(Debug, PartialEq, Serialize)]
pub struct Evaluated {
    pub expression: String,
    /// How many of the listed expressions it is a part of.
    pub depth: usize,
    #[serde(flatten)]
    pub outcome: Computed,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Computed {
    Value(Value),
    Error(String),
}

/// `value` as JSON that fits in a sentence.
pub fn brief(value: &Value) -> String {
    let text = value.to_string();
    match value.get("name").and_then(Value::as_str) {
        _ if text.chars().nth(LONGEST_VALUE).is_none() => text,
        Some(name) if name.len() < LONGEST_VALUE => format!("{{\"name\":{name:?}, …}}"),
        _ => text.chars().take(LONGEST_VALUE).chain(['…']).collect(),
    }
}

pub fn explain(case: &Case<'_>) -> Vec<PolicyExplanation> {
    // Each policy's events, and whether they come after the API server began to reinvoke webhooks.
    let mut runs = FxHashMap::<_, Vec<(bool, &[Event])>>::default();
    for (round, events) in case.events.split(|it| matches!(it, Event::Reinvocation)).enumerate() {
        for run in events.chunk_by(|_, next| !matches!(next, Event::PolicyStarted { .. })) {
            if let [Event::PolicyStarted { policy, stage }, events @ ..] = run {
                runs.entry((policy.id(), *stage)).or_default().push((round > 0, events));
            }
        }
    }
    let (mut object, mut seen) = (&case.resource.value, FxHashSet::default());
    let mut explanations = Vec::new();
    for result in case.results {
        let key = (result.policy.id(), result.stage);
        let is_reinvoked = !seen.insert(key);
        let own = (runs.get(&key).into_iter().flatten())
            .filter(|(is_later, _)| *is_later == is_reinvoked || !result.stage.is_mutating())
            .map(|(_, events)| *events);
        let rules = rule::explain_all(&PolicyContext::new(case, result, object), own);
        object = result.patched.as_ref().unwrap_or(object);
        explanations.push(PolicyExplanation {
            kind: result.policy.kind().as_str(),
            name: result.policy.name().to_string(),
            stage: stage_name(result.stage),
            rules,
        });
    }
    explanations
}

fn stage_name(stage: Stage) -> &'static str {
    match stage {
        Stage::Mutate => "mutate",
        Stage::VerifyImages => "verifyImages",
        Stage::Validate => "validate",
        Stage::Generate => "generate",
        Stage::MutateExisting => "mutateExisting",
        Stage::Delete => "delete",
    }
}
