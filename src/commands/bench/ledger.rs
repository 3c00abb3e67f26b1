//! Adds up the time that each rule takes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kanon_api::meta::ObjectReference;
use kanon_engine::stopwatch::Stopwatch;
use kanon_engine::{Outcome, Policy, RuleResult};
use kanon_value::Str;
use serde::{Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct RuleName {
    pub kind: &'static str,
    pub policy: String,
    pub rule: Str,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Lap {
    time: Duration,
    has_result: bool,
    has_error: bool,
}

/// One evaluation of one resource. A rule that runs in two stages has one lap.
pub struct Round {
    last: Cell<Instant>,
    laps: RefCell<BTreeMap<RuleName, Lap>>,
}

impl Default for Round {
    fn default() -> Self {
        Self { last: Cell::new(Instant::now()), laps: RefCell::default() }
    }
}

impl Stopwatch for Round {
    fn start(&self) {
        self.last.set(Instant::now());
    }

    fn lap(&self, policy: &Policy, rule: &str, results: &[RuleResult]) {
        let time = self.last.get().elapsed();
        let (kind, policy) = (policy.kind().as_str(), policy.name().to_string());
        let mut laps = self.laps.borrow_mut();
        let lap = laps.entry(RuleName { kind, policy, rule: rule.into() }).or_default();
        lap.time += time;
        lap.has_result |= !results.is_empty();
        lap.has_error |= results.iter().any(|result| result.outcome == Outcome::Error);
        // The bookkeeping above is nobody's cost.
        self.start();
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    #[serde(flatten)]
    pub name: RuleName,
    #[serde(rename = "totalNanoseconds", serialize_with = "nanoseconds")]
    pub total: Duration,
    /// How many resources it had a result for.
    pub results: usize,
    /// How many of those it had an error for.
    pub errors: usize,
    #[serde(rename = "slowestNanoseconds", serialize_with = "nanoseconds")]
    pub slowest: Duration,
    pub slowest_resource: ObjectReference,
}

pub fn nanoseconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u128(time.as_nanos())
}

#[derive(Default)]
pub struct Ledger(BTreeMap<RuleName, Cost>);

impl Ledger {
    /// Charges each rule its median round, which a cold cache or a busy machine does not move.
    pub fn add(&mut self, resource: &ObjectReference, rounds: Vec<Round>) {
        let mut by_rule = BTreeMap::<RuleName, Vec<Lap>>::new();
        for (name, lap) in rounds.into_iter().flat_map(|round| round.laps.into_inner()) {
            by_rule.entry(name).or_default().push(lap);
        }
        for (name, mut laps) in by_rule {
            laps.sort_unstable();
            let median = laps.get(laps.len().saturating_sub(1) / 2).copied().unwrap_or_default();
            let cost = self.0.entry(name.clone()).or_insert_with(|| Cost {
                name,
                total: Duration::ZERO,
                results: 0,
                errors: 0,
                slowest: Duration::ZERO,
                slowest_resource: resource.clone(),
            });
            cost.total += median.time;
            cost.results += usize::from(median.has_result);
            cost.errors += usize::from(median.has_error);
            if median.time > cost.slowest {
                (cost.slowest, cost.slowest_resource) = (median.time, resource.clone());
            }
        }
    }

    /// The costliest first.
    pub fn ranking(self) -> Vec<Cost> {
        let mut costs: Vec<Cost> = self.0.into_values().collect();
        costs.sort_by_key(|cost| std::cmp::Reverse(cost.total));
        costs
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn round(laps: [(&str, u64); 2]) -> Round {
        let lap = |(rule, micros): (&str, u64)| {
            let name = RuleName { kind: "Policy", policy: "p".into(), rule: rule.into() };
            (name, Lap { time: Duration::from_micros(micros), has_result: true, has_error: false })
        };
        Round { laps: RefCell::new(laps.map(lap).into()), ..Round::default() }
    }

    #[test]
    fn rules_are_ranked_by_the_sum_of_their_medians() {
        let named = |name: &str| ObjectReference::of(&value!({ "metadata": { "name": name } }));
        let mut ledger = Ledger::default();
        let rounds = [[("a", 900), ("b", 5)], [("a", 1), ("b", 7)], [("a", 2), ("b", 6)]];
        ledger.add(&named("first"), rounds.map(round).into());
        ledger.add(&named("second"), vec![round([("a", 3), ("b", 4)])]);
        let describe = |cost: &Cost| {
            let Cost { name, total, results, slowest, slowest_resource, .. } = cost;
            format!("{} {total:?} for {results}, {slowest:?} {}", name.rule, slowest_resource.name)
        };
        assert_eq!(
            ledger.ranking().iter().map(describe).collect::<Vec<_>>(),
            ["b 10µs for 2, 6µs first", "a 5µs for 2, 3µs second"]
        );
    }
}
