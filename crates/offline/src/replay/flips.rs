//! The verdicts that a change would flip, by workload and user.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_value::Str;
use serde::Serialize;

use super::change::Reason;
use super::{Flip, Unreplayable, Write};

/// Like requests. The fields' order is that of the output.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlipKey {
    pub namespace: Str,
    /// As `Kind/name`: the object's controller, or else the object.
    pub workload: Str,
    pub flip: Flip,
    pub user: Str,
    pub operation: &'static str,
    /// The object's kind, with the subresource if there is one.
    pub kind: Str,
    pub policy_kind: &'static str,
    pub policy: String,
    pub rule: Str,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlipGroup {
    #[serde(flatten)]
    pub key: FlipKey,
    pub count: usize,
    /// These three are of the last of them.
    pub detail: Str,
    pub id: Str,
    pub time: Timestamp,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Flips {
    pub requests: usize,
    /// When they were made.
    pub refused_then: usize,
    pub masked: usize,
    pub flipped: BTreeMap<Flip, usize>,
    pub passed_over: BTreeMap<Unreplayable, usize>,
    #[serde(skip)]
    groups: BTreeMap<FlipKey, FlipGroup>,
}

impl Flips {
    pub fn add(&mut self, write: &Write, flip: Option<(Flip, Reason)>) {
        self.requests += 1;
        self.refused_then += usize::from(write.was_refused);
        self.masked += usize::from(write.is_masked);
        let Some((flip, Reason { policy, rule, detail })) = flip else { return };
        *self.flipped.entry(flip).or_default() += 1;
        let request = &write.request;
        let (kind, name) =
            request.owning_workload().unwrap_or((&request.kind.kind, request.stable_name()));
        let key = FlipKey {
            namespace: request.namespace.clone(),
            workload: format!("{kind}/{name}").into(),
            flip,
            user: request.user.username.clone(),
            operation: request.operation.as_str(),
            kind: format!("{}/{}", request.kind.kind, request.subresource)
                .trim_end_matches('/')
                .into(),
            policy_kind: policy.kind().as_str(),
            policy: policy.name().to_string(),
            rule,
        };
        let count = 1 + self.groups.get(&key).map_or(0, |group| group.count);
        self.groups.insert(
            key.clone(),
            FlipGroup { key, count, detail, id: write.id.clone(), time: write.time },
        );
    }

    pub fn groups(&self) -> impl Iterator<Item = &FlipGroup> {
        self.groups.values()
    }
}
