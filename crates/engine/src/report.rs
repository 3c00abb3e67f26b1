//! Turns a rule's result into a report's. The command line and the cluster share this.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_api::report::{ReportResult, ResultTime, Severity};
use kanon_value::{Str, Value};

use crate::{Effect, GroupVersionKind, ObjectName, Outcome, Policy, PolicyFamily, RuleResult};

/// The property that says whether the rule would object without its exceptions.
pub const EXCEPTIONS_NEEDED: &str = "exceptionsNeeded";
/// The property that names the exceptions which applied and let the rule run.
pub const PARTIAL_EXCEPTIONS: &str = "partialExceptions";

/// How a report shows `rule`, one of `policy`'s results.
pub fn result(policy: &Policy, rule: &RuleResult, now: Timestamp) -> ReportResult {
    let mut properties: BTreeMap<Str, Str> = rule.properties.iter().cloned().collect();
    properties.insert("process".into(), process(policy).into());
    let names = |exceptions: &[ObjectName]| {
        let names: Vec<&str> = exceptions.iter().map(|it| it.name.as_str()).collect();
        (!names.is_empty()).then(|| Str::from(names.join(",")))
    };
    properties.extend(names(&rule.exceptions).map(|names| ("exceptions".into(), names)));
    if let Some(is_needed) = rule.needs_exceptions {
        properties.insert(EXCEPTIONS_NEEDED.into(), is_needed.to_string().into());
        properties
            .extend(names(&rule.partial_exceptions).map(|it| (PARTIAL_EXCEPTIONS.into(), it)));
    }
    let severity = policy.annotation("policies.kyverno.io/severity").and_then(Severity::parse);
    let scored = policy.is_scored();
    ReportResult {
        source: policy.kind().family().report_source().into(),
        policy: policy.name().to_text(),
        rule: if policy.kind().is_native() {
            policy.name().name.clone()
        } else {
            rule.rule.clone()
        },
        category: policy.annotation("policies.kyverno.io/category").unwrap_or_default().into(),
        severity: severity.map_or("", Severity::as_str).into(),
        timestamp: ResultTime { seconds: now.as_second(), nanos: 0 },
        result: if rule.outcome == Outcome::Fail && !scored { Outcome::Warn } else { rule.outcome },
        scored,
        resources: Vec::new(),
        message: message_override(&properties, rule.outcome)
            .unwrap_or_else(|| rule.message().into()),
        properties,
        resource_selector: None,
    }
}

/// Names in `result` the objects that its rule generated or patched.
pub fn add_effects(result: &mut ReportResult, effects: &[Effect]) {
    let mut generated = Vec::new();
    for effect in effects {
        match effect {
            Effect::Generate { object, .. } => generated.push(describe(object)),
            Effect::MutateTarget { patched, .. } => {
                result.properties.insert("patched-target".into(), describe(patched).into());
            }
            Effect::Delete => {}
        }
    }
    if !generated.is_empty() {
        result.properties.insert("generated-resources".into(), generated.join("; ").into());
    }
}

/// The `process` property. Kyverno labels a result by what its policy allows, not by what produced it.
pub fn process(policy: &Policy) -> &'static str {
    let traits = policy.traits();
    match policy.kind() {
        kind if kind.family() == PolicyFamily::Generating => "admission review",
        kind if kind.is_native() || traits.background => "background scan",
        _ if traits.admission => "admission review",
        _ => "",
    }
}

fn message_override(properties: &BTreeMap<Str, Str>, outcome: Outcome) -> Option<Str> {
    let for_outcome = match outcome {
        Outcome::Pass => "passMessage",
        Outcome::Fail => "failMessage",
        Outcome::Warn => "warnMessage",
        Outcome::Error => "errorMessage",
        Outcome::Skip => "skipMessage",
    };
    ["message", for_outcome]
        .into_iter()
        .filter_map(|key| properties.get(key))
        .find(|text| !text.is_empty())
        .cloned()
}

fn describe(object: &Value) -> String {
    let GroupVersionKind { group, version, kind } = GroupVersionKind::of(object);
    let name = object.str_at(&["metadata", "name"]);
    match object.str_at(&["metadata", "namespace"]) {
        "" => format!("{group}/{version}, Kind={kind} Name={name}"),
        namespace => format!("{group}/{version}, Kind={kind} Name={name} Namespace={namespace}"),
    }
}

/// Orders by policy, rule and source. Entries that tie keep their order.
pub fn sort(results: &mut [ReportResult]) {
    results.sort_by(|a, b| (&a.policy, &a.rule, &a.source).cmp(&(&b.policy, &b.rule, &b.source)));
}
