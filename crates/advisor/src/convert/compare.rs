//! Runs a classic policy and its conversion on the same request.

use kanon_engine::{Evaluation, Isolated, Outcome, Request, RuleResult, Settings, Stage};
use kanon_value::{Str, value};

use super::Conversion;

/// The result of the classic rule or of its conversion. A rule that gives no result counts as skipped.
#[derive(Clone, Debug)]
pub struct SideResult {
    pub outcome: Outcome,
    pub message: String,
}

/// One rule and its conversion, on a request that at least one of them has a result for.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub rule: Str,
    pub classic: SideResult,
    pub converted: SideResult,
}

impl SideResult {
    fn of(result: Option<&RuleResult>) -> Self {
        Self {
            outcome: result.map_or(Outcome::Skip, |result| result.outcome),
            message: result.map_or_else(|| "no result".into(), RuleResult::message),
        }
    }
}

impl Comparison {
    /// A failure and an error agree, since either refuses the request.
    pub fn agrees(&self) -> bool {
        let outcomes = [self.classic.outcome, self.converted.outcome];
        self.classic.outcome == self.converted.outcome
            || outcomes.iter().all(|outcome| matches!(outcome, Outcome::Fail | Outcome::Error))
    }
}

impl Conversion {
    /// Nothing that is converted looks anything up, so neither side needs a cluster.
    pub fn compare(&self, request: &Request) -> Vec<Comparison> {
        let mut request = request.clone();
        // In a cluster the namespace always exists, and has this label.
        if request.namespace_object.is_null() && !request.namespace.is_empty() {
            let name = &request.namespace;
            request.namespace_object = value!({"metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}}});
        }
        let (environment, settings) = (Isolated::default(), Settings::default());
        let results = Evaluation::new(&self.both, &request, &environment, &settings)
            .run(Stage::Validate, |_| true);
        let (classic, converted): (Vec<_>, Vec<_>) =
            results.iter().partition(|it| it.policy.kind().has_rules());
        let compare = |pairing: &super::Pairing| {
            let before =
                classic.iter().flat_map(|it| &it.rules).find(|it| pairing.rules.contains(&it.rule));
            let own =
                converted.iter().filter(|it| pairing.policies.contains(&it.policy.name().name));
            let after = own.flat_map(|it| &it.rules).next();
            Some(Comparison {
                rule: before
                    .map(|result| &result.rule)
                    .or(after.and(pairing.rules.first()))?
                    .clone(),
                classic: SideResult::of(before),
                converted: SideResult::of(after),
            })
        };
        self.pairings.iter().filter_map(compare).collect()
    }
}
