//! Evaluates one stored object.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kanon_api::report::ReportResult;
use kanon_cluster::events::MAX_NOTE;
use kanon_cluster::transcript::Transcript;
use kanon_engine::scan::ScanOptions;
use kanon_engine::trace::Trace;
use kanon_engine::{
    ApiResource, Cause, Environment, Origin, Outcome, PolicyResult, Request, Stage,
};
use kanon_telemetry::shortened;
use kanon_telemetry::{Redactor, metrics};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use crate::plan::{Inputs, Plan, Target, View};
use crate::{coverage, entries};

/// An object, with all that its evaluation needs.
pub struct Subject {
    pub plan: Arc<Plan>,
    pub target: Arc<Target>,
    /// The name of its namespace.
    pub home: Str,
    pub namespace: Value,
    pub object: Value,
    /// The object in the other versions that policies are shown.
    pub versions: FxHashMap<ApiResource, Value>,
    /// Why only its outline is known.
    pub unreadable: Option<String>,
}

impl Subject {
    /// It leaves no trace, so it can be cut short and done again.
    pub fn scan(&self, environment: &dyn Environment) -> Vec<Scanned> {
        let of_view = |view: &View| {
            let version = self.versions.get(&view.resource).unwrap_or(&self.object);
            evaluate(&self.plan, view, version, &self.namespace, environment, None)
        };
        self.target.views(&self.home).map(of_view).collect()
    }

    /// Counts the results, and gives them as their events need them, and as a report's entries.
    pub fn conclude(self, scanned: Vec<Scanned>) -> (Vec<PolicyResult>, Vec<ReportResult>) {
        scanned.iter().for_each(|it| metrics::evaluation(&it.request, &it.results, it.elapsed));
        let mut results = Vec::from_iter(scanned.into_iter().flat_map(|it| it.results));
        if let Some(cause) = &self.unreadable {
            make_errors(&mut results, cause);
        }
        let entries = entries(&results, &self.object, jiff::Timestamp::now());
        reduce_to_events(&mut results, &self.object);
        (results, entries)
    }
}

pub struct Scanned {
    pub results: Vec<PolicyResult>,
    request: Request,
    elapsed: Duration,
}

/// The results of a view's policies for `object`, each policy seeing it as it is stored.
pub fn evaluate(
    plan: &Plan,
    view: &View,
    object: &Value,
    namespace: &Value,
    environment: &dyn Environment,
    trace: Option<&Trace>,
) -> Scanned {
    let Inputs { set, config, settings, .. } = &plan.inputs;
    let started = Instant::now();
    let created = Request::create(Origin::Scan, object.clone(), &view.resource.plural);
    let stored = Request { namespace_object: namespace.clone(), ..created };
    let options = ScanOptions {
        policies: Some(&view.policies),
        exclusions: (!settings.skip_resource_filters).then_some(&config.exclusions),
        disabled_stages: &Vec::from_iter(
            Stage::ALL.into_iter().filter(|stage| !coverage::is_enabled(settings, *stage)),
        ),
        assesses_exceptions: true,
        trace,
    };
    let mut transcript = Transcript::default();
    let mut results = transcript
        .of(environment, |it| kanon_engine::scan(set, &stored, it, &config.engine, options));
    transcript.redactor([]).redact_results(&mut results);
    Scanned { results, request: stored, elapsed: started.elapsed() }
}

pub fn entries(
    results: &[PolicyResult],
    object: &Value,
    now: jiff::Timestamp,
) -> Vec<ReportResult> {
    let redactor = &Redactor::of([object]);
    let all = results.iter().flat_map(|it| {
        it.rules.iter().map(move |rule| entries::entry(&it.policy, rule, redactor, now))
    });
    entries::consolidated(all.collect())
}

/// Makes errors of the `results` for an object's outline, which only show the rules that match it.
fn make_errors(results: &mut [PolicyResult], cause: &str) {
    for rule in results.iter_mut().flat_map(|result| &mut result.rules) {
        if rule.exceptions.is_empty() {
            (rule.outcome, rule.cause) = (Outcome::Error, Cause::Worded(cause.into()));
            rule.properties.clear();
        }
    }
}

/// Leaves of `results` what their events need. The rest may hold on to much of the object.
fn reduce_to_events(results: &mut [PolicyResult], object: &Value) {
    let redactor = Redactor::of([object]);
    for result in results {
        result.patched = None;
        for rule in &mut result.rules {
            let is_quoted = !matches!(rule.outcome, Outcome::Pass | Outcome::Skip);
            let message = if is_quoted { rule.message() } else { String::new() };
            rule.cause = Cause::Worded(shortened(redactor.redact(message.into()), MAX_NOTE));
            (rule.properties, rule.effects) = Default::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use kanon_engine::{Isolated, Outcome};
    use kanon_value::value;

    use super::super::plan::group_kind;
    use super::*;
    use crate::fixtures::{classic, plan, resource, validating};

    fn scan(documents: &[Value]) -> Vec<ReportResult> {
        let plan = plan(documents);
        let pod = value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "a"}, "spec": {}});
        let view = plan.targets[&group_kind(&resource("Pod").kind)].views("a").next().unwrap();
        entries(
            &evaluate(&plan, view, &pod, &Value::Null, &Isolated::default(), None).results,
            &pod,
            plan.inputs.now,
        )
    }

    #[test]
    fn no_policy_sees_the_mutation_of_another() {
        let mut mutating = validating("adds-team", "true");
        mutating.set_at(&["kind"], "MutatingPolicy");
        mutating.remove_at(&["spec", "validations"]);
        let patch = "[JSONPatch{op: 'add', path: '/metadata/labels', value: {'team': 'a'}}]";
        mutating.set_at(
            &["spec", "mutations"],
            value!([{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}]),
        );
        let entries = scan(&[mutating, validating("wants-labels", "has(object.metadata.labels)")]);
        let found: Vec<_> = entries.iter().map(|it| (it.source.as_str(), it.result)).collect();
        assert_eq!(
            found,
            [("KyvernoMutatingPolicy", Outcome::Fail), ("KyvernoValidatingPolicy", Outcome::Fail)]
        );
        assert_eq!(entries[0].message, "mutation is not applied");
    }

    #[test]
    fn an_entry_takes_its_labels_and_message_from_the_policy() {
        let mut policy = classic("p", &["Pod"]);
        let annotations = [("scored", "false"), ("severity", "high"), ("category", "Teams")];
        for (key, text) in annotations {
            policy
                .set_at(&["metadata", "annotations", &format!("policies.kyverno.io/{key}")], text);
        }
        let mut rule = policy.list_at(&["spec", "rules"])[0].clone();
        rule.set_at(
            &["reportProperties"],
            value!({"failMessage": "{{request.object.metadata.name}} has no team"}),
        );
        policy.set_at(&["spec", "rules"], vec![rule]);
        let expected = value!([{
            "source": "kyverno", "policy": "p", "rule": "r", "category": "Teams", "severity": "high", "result": "warn",
            "message": "p has no team", "timestamp": {"seconds": 0, "nanos": 0},
            "properties": {"failMessage": "p has no team", "process": "background scan"},
        }]);
        assert_eq!(value!(scan(&[policy])), expected);
    }
}
