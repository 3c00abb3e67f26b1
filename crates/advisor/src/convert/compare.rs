//! Runs a classic policy and its conversion on the same request.

use kanon_engine::{
    Environment, Evaluation, Outcome, PolicyResult, PolicySet, Request, RuleResult, Settings, Stage,
};
use kanon_value::{Str, Value, value};

use super::mutate::KEEPS_ORDER;
use super::{Conversion, Pairing};

/// The result of the classic rule or of its conversion. A rule that gives no result counts as skipped.
#[derive(Clone, Debug)]
pub struct SideResult {
    pub outcome: Outcome,
    pub message: String,
    /// The object after all mutations if they changed it, or what is generated, changed or deleted.
    pub objects: Vec<Value>,
}

/// One rule and its conversion, on a request that at least one of them has a result for.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub rule: Str,
    pub classic: SideResult,
    pub converted: SideResult,
    pub agrees: bool,
}

/// What one set of policies does in one stage.
struct Side {
    results: Vec<PolicyResult>,
    patched: Option<Value>,
}

impl Side {
    fn run(
        set: &PolicySet,
        stage: Stage,
        request: &Request,
        environment: &dyn Environment,
    ) -> Self {
        let settings = Settings::default();
        let mut evaluation = Evaluation::new(set, request, environment, &settings);
        let mut results = evaluation.run(stage, |_| true);
        if stage == Stage::VerifyImages {
            results.extend(evaluation.run(Stage::Validate, |_| true));
        }
        let patched = Some(evaluation.object())
            .filter(|it| stage == Stage::Mutate && **it != request.object)
            .cloned();
        Self { results, patched }
    }

    fn of(&self, is_own: impl Fn(&PolicyResult, &RuleResult) -> bool) -> Vec<&RuleResult> {
        self.results
            .iter()
            .flat_map(|it| it.rules.iter().filter(|rule| is_own(it, rule)).collect::<Vec<_>>())
            .collect()
    }

    fn summary(&self, own: &[&RuleResult], request: &Request) -> SideResult {
        let severity = |it: &&&RuleResult| {
            [Outcome::Pass, Outcome::Fail, Outcome::Error]
                .iter()
                .position(|other| *other == it.outcome)
        };
        let worst = own.iter().max_by_key(severity);
        let written = own
            .iter()
            .flat_map(|it| &it.effects)
            .filter_map(|it| it.written(request.subject()))
            .cloned();
        SideResult {
            outcome: worst.map_or(Outcome::Skip, |result| result.outcome),
            message: worst.map_or_else(|| "no result".into(), |it| it.message()),
            objects: written.chain(self.patched.clone()).collect(),
        }
    }
}

impl Conversion {
    pub fn compare(&self, request: &Request, environment: &dyn Environment) -> Vec<Comparison> {
        let mut request = request.clone();
        // In a cluster the namespace always exists, and has this label.
        if request.namespace_object.is_null() && !request.namespace.is_empty() {
            let name = &request.namespace;
            request.namespace_object = value!({"metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}}});
        }
        let mut comparisons = Vec::new();
        for stage in
            Stage::ALL.into_iter().filter(|stage| self.pairings.iter().any(|it| it.stage == *stage))
        {
            let [before, after] =
                [&self.before, &self.after].map(|set| Side::run(set, stage, &request, environment));
            for Pairing { rules, policies, .. } in
                self.pairings.iter().filter(|it| it.stage == stage)
            {
                let old = before.of(|_, it| rules.is_empty() || rules.contains(&it.rule));
                let new = after.of(|it, _| policies.contains(&it.policy.name().name));
                if old.is_empty() && new.is_empty() {
                    continue;
                }
                let rule =
                    old.first().map(|it| &it.rule).or(rules.first()).cloned().unwrap_or_default();
                let (classic, converted) =
                    (before.summary(&old, &request), after.summary(&new, &request));
                let agrees = Self::agree(stage, classic.outcome, converted.outcome)
                    && self.are_same(&classic.objects, &converted.objects);
                comparisons.push(Comparison { rule, classic, converted, agrees });
            }
        }
        comparisons
    }

    /// Whether two outcomes mean the same, given that both sides wrote the same.
    pub fn agree(stage: Stage, classic: Outcome, converted: Outcome) -> bool {
        let both =
            |outcomes: &[Outcome]| outcomes.contains(&classic) && outcomes.contains(&converted);
        classic == converted
            || match stage {
                // Either refuses the request.
                Stage::Validate => both(&[Outcome::Fail, Outcome::Error]),
                Stage::VerifyImages => {
                    both(&[Outcome::Fail, Outcome::Error]) || both(&[Outcome::Pass, Outcome::Skip])
                }
                Stage::Delete => both(&[Outcome::Fail, Outcome::Skip, Outcome::Error]),
                _ => both(&[Outcome::Pass, Outcome::Skip]),
            }
    }

    /// The order of named items does not count if a note says that it differs.
    pub fn are_same(&self, classic: &[Value], converted: &[Value]) -> bool {
        let is_noted = self.notes.iter().any(|it| it.message == KEEPS_ORDER);
        let sorted = |objects: &[Value]| Vec::from_iter(objects.iter().map(by_name));
        classic == converted || is_noted && sorted(classic) == sorted(converted)
    }
}

fn by_name(value: &Value) -> Value {
    match value {
        Value::Map(map) => map
            .iter()
            .map(|(key, it)| (key.clone(), by_name(it)))
            .collect::<kanon_value::Map>()
            .into(),
        Value::List(items) => {
            let mut items = Vec::from_iter(items.iter().map(by_name));
            items.sort_by(|a, b| a.str_at(&["name"]).cmp(b.str_at(&["name"])));
            items.into()
        }
        _ => value.clone(),
    }
}
