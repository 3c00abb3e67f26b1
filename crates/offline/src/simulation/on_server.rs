//! Where the API server's own changes to a manifest would change a policy's verdict.

use std::collections::BTreeSet;

use kanon_engine::admission::Decision;
use kanon_engine::{Outcome, PolicyResult};
use kanon_value::Value;
use serde::Serialize;

use crate::Result;
use crate::world::{ChangeCause, ServerChange, ServerChanges};

const MOST_SHOWN: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OnServer {
    pub refused: bool,
    /// Why the server refuses the object before any policy sees it.
    pub invalid: Vec<String>,
    /// The policies, as kind and name, that fail only there.
    pub failing: Vec<String>,
    /// Those that fail only here.
    pub passing: Vec<String>,
    /// The changes that are enough to make this difference.
    pub changes: Vec<String>,
}

fn failing(results: &[PolicyResult]) -> BTreeSet<String> {
    let fails = |it: &&PolicyResult| {
        it.rules
            .iter()
            .any(|it| matches!(it.outcome, Outcome::Fail | Outcome::Warn | Outcome::Error))
    };
    results
        .iter()
        .filter(fails)
        .map(|it| format!("{} {}", it.policy.kind(), it.policy.name()))
        .collect()
}

impl OnServer {
    /// `None` if every policy says of the changed `object` what it says in `results`.
    pub(super) fn find(
        object: &Value,
        ServerChanges { changes, mistyped }: ServerChanges,
        results: &[PolicyResult],
        admit: impl Fn(&Value) -> Result<Decision>,
    ) -> Result<Option<Self>> {
        if !mistyped.is_empty() {
            let shown = mistyped.iter().take(MOST_SHOWN);
            let invalid = shown.map(|(path, needed)| format!("{path} must be {needed}")).collect();
            let (failing, passing, changes) = Default::default();
            return Ok(Some(Self { refused: true, invalid, failing, passing, changes }));
        }
        let mut causes: BTreeSet<&ChangeCause> = changes.iter().map(|it| &it.cause).collect();
        if causes.is_empty() {
            return Ok(None);
        }
        let admit_with = |causes: &BTreeSet<&ChangeCause>| {
            let mut changed = object.clone();
            let made = changes.iter().filter(|it| causes.contains(&it.cause));
            made.for_each(|change| change.apply(&mut changed));
            admit(&changed)
        };
        let decision = admit_with(&causes)?;
        let (here, there) = (failing(results), failing(&decision.results));
        if here == there {
            return Ok(None);
        }
        for cause in causes.clone() {
            causes.remove(cause);
            if failing(&admit_with(&causes)?.results) != there {
                causes.insert(cause);
            }
        }
        // With no cause left, the policy depends on the clock or on chance.
        let needed = changes.iter().filter(|it| causes.contains(&it.cause));
        let mut changes = Vec::from_iter(needed.map(ServerChange::describe).take(MOST_SHOWN));
        changes.dedup();
        Ok((!changes.is_empty()).then(|| Self {
            refused: !decision.is_allowed(),
            invalid: Vec::new(),
            failing: there.difference(&here).cloned().collect(),
            passing: here.difference(&there).cloned().collect(),
            changes,
        }))
    }
}
