//! What the controller would report, for a caller that reads the objects itself and writes nothing.

use std::sync::Arc;

use kanon_api::report::ReportResult;
use kanon_engine::trace::Trace;
use kanon_engine::{ApiResource, Environment, GroupVersionKind, Policy, PolicyResult};
use kanon_value::Value;

pub use crate::entries::slot;
pub use crate::plan::{Inputs, View};
use crate::plan::{Plan, ResultSource, ResultState, group_kind};
use crate::scan;

pub struct Preview(Plan);

impl Preview {
    pub fn new(inputs: Inputs) -> Self {
        Self(Plan::new(inputs))
    }

    /// One version of each kind that is scanned.
    pub fn resources(&self) -> impl Iterator<Item = &ApiResource> {
        self.0.targets.values().map(|target| &target.watched)
    }

    pub fn views(&self, kind: &GroupVersionKind, namespace: &str) -> Vec<&View> {
        self.0
            .targets
            .get(&group_kind(kind))
            .into_iter()
            .flat_map(|it| it.views(namespace))
            .collect()
    }

    /// The entries for `object`, which is in the version of `view`, and the results behind them.
    pub fn scan(
        &self,
        view: &View,
        object: &Value,
        namespace: &Value,
        environment: &dyn Environment,
        trace: Option<&Trace>,
    ) -> (Vec<ReportResult>, Vec<PolicyResult>) {
        let mut object = object.clone();
        if !view.reads_managed_fields {
            object.remove_at(&["metadata", "managedFields"]);
        }
        let results = scan::evaluate(&self.0, view, &object, namespace, environment, trace).results;
        let mut entries = scan::entries(&results, &object, self.0.inputs.now);
        entries.retain(|entry| self.0.allows(entry));
        (entries, results)
    }

    /// Whether only admission or the background controller can give `entry`, which then stays as it is.
    pub fn is_recorded(&self, entry: &ReportResult, kind: &GroupVersionKind) -> bool {
        self.0.state_of(&ResultSource::of(entry), kind) == ResultState::Recorded
    }

    pub fn policy_of(&self, entry: &ReportResult) -> Option<&Arc<Policy>> {
        self.0.reported.get(&(entry.source.clone(), entry.policy.clone()))
    }
}
