//! Where a cluster's verdict would differ from that on a manifest as it is written.

use std::collections::BTreeSet;

use kanon_api::schema::Schema;
use kanon_cluster::config::Config;
use kanon_engine::admission::{AdmissionChain, Decision, Exclusion};
use kanon_engine::{Outcome, PolicyResult};
use kanon_value::Value;
use serde::Serialize;

use super::AdmissionController;
use crate::Result;
use crate::runner::{Prepared, Runner};
use crate::world::{ChangeCause, Reception, ServerChange};

const MOST_SHOWN: usize = 10;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OnServer {
    pub refused: bool,
    /// Why the server refuses the object before any policy sees it.
    pub invalid: Vec<String>,
    /// The chart's default resource filter that keeps the request from kanon.
    pub filtered_by: Option<String>,
    /// The policies, as kind and name, that fail only there.
    pub failing: Vec<String>,
    /// Those that fail only here.
    pub passing: Vec<String>,
    /// The changes that are enough to make this difference.
    pub changes: Vec<String>,
}

fn failing<'a>(results: impl IntoIterator<Item = &'a PolicyResult>) -> BTreeSet<String> {
    let fails = |it: &&PolicyResult| {
        it.rules
            .iter()
            .any(|it| matches!(it.outcome, Outcome::Fail | Outcome::Warn | Outcome::Error))
    };
    results
        .into_iter()
        .filter(fails)
        .map(|it| format!("{} {}", it.policy.kind(), it.policy.name()))
        .collect()
}

impl OnServer {
    /// For when no cluster says what its settings are. The API server runs native policies anyway.
    pub(super) fn filtered(
        runner: &Runner,
        prepared: &Prepared,
        results: &[PolicyResult],
    ) -> Option<Self> {
        let (native, own): (Vec<_>, Vec<_>) =
            results.iter().partition(|it| it.policy.kind().is_native());
        let passing = Some(Vec::from_iter(failing(own))).filter(|it| !it.is_empty())?;
        let Config { engine: settings, exclusions, .. } = AdmissionController::of_chart().config;
        let chain =
            AdmissionChain::new(Default::default(), settings, exclusions, Default::default());
        let exclusions = Runner::of_chain(chain, runner.world.clone()).exclusions_of(prepared);
        let filter = exclusions.into_iter().find_map(|exclusion| match exclusion {
            Exclusion::ResourceFilter(entry) => Some(format!("[{entry}]")),
            _ => None,
        })?;
        let refused = native.iter().any(|it| it.refuses());
        Some(Self { refused, filtered_by: Some(filter), passing, ..Self::default() })
    }

    /// `None` if every policy says of the changed `object` what it says in `results`.
    pub(super) fn find(
        object: &Value,
        schema: &Schema,
        results: &[PolicyResult],
        admit: impl Fn(&Value) -> Result<Decision>,
    ) -> Result<Option<Self>> {
        let mut changes = Vec::new();
        let mut note = |change: &ServerChange<'_>| {
            changes.push((change.cause.clone(), change.describe()));
            true
        };
        let mistyped = Reception::new(&mut note).receive(&mut object.clone(), schema);
        if !mistyped.is_empty() {
            let shown = mistyped.iter().take(MOST_SHOWN);
            let invalid = shown.map(|it| format!("{} must be {}", it.field, it.needed)).collect();
            return Ok(Some(Self { refused: true, invalid, ..Self::default() }));
        }
        let mut causes: BTreeSet<&ChangeCause> = changes.iter().map(|(cause, _)| cause).collect();
        if causes.is_empty() {
            return Ok(None);
        }
        let admit_with = |causes: &BTreeSet<&ChangeCause>| {
            let mut changed = object.clone();
            Reception::new(&mut |it| causes.contains(&it.cause)).receive(&mut changed, schema);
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
        let needed = changes.iter().filter(|(cause, _)| causes.contains(cause));
        let mut changes = Vec::from_iter(needed.map(|(_, text)| text.clone()).take(MOST_SHOWN));
        changes.dedup();
        Ok((!changes.is_empty()).then(|| Self {
            refused: !decision.is_allowed(),
            failing: there.difference(&here).cloned().collect(),
            passing: here.difference(&there).cloned().collect(),
            changes,
            ..Self::default()
        }))
    }
}
