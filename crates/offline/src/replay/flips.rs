//! The verdicts that a change would flip, by workload and user.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_engine::{PolicySet, Request, Stage};
use kanon_value::Str;
use serde::Serialize;

use super::change::Reason;
use super::{Flip, PolicyChange, Unreplayable, Write};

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
    /// The requests of each kind.
    pub kinds: BTreeMap<Str, usize>,
    /// The smallest share of admitted requests that was being kept, if not all.
    pub share: Option<f64>,
    /// By verb and resource.
    pub passed_over: BTreeMap<Unreplayable, BTreeMap<String, usize>>,
    /// Whether there was a request of its kinds, for each new or changed policy.
    pub tried: BTreeMap<String, bool>,
    #[serde(skip)]
    groups: BTreeMap<FlipKey, FlipGroup>,
}

impl Flips {
    pub fn add(&mut self, write: &Write, change: &PolicyChange, flip: Option<(Flip, Reason)>) {
        self.note_tried(change.changed(), &write.request);
        *self.kinds.entry(write.request.kind.kind.clone()).or_default() += 1;
        self.share = self.share.into_iter().chain(write.share).reduce(f64::min);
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

    fn note_tried(&mut self, changed: &PolicySet, request: &Request) {
        let stages = [Stage::Validate, Stage::Mutate, Stage::VerifyImages];
        for policy in changed.policies() {
            let is_tried = self.tried.entry(policy.name().to_string()).or_default();
            let is_candidate = |stage: &Stage| {
                changed.candidates(*stage, request).any(|it| it.id() == policy.id())
            };
            *is_tried = *is_tried || stages.iter().any(is_candidate);
        }
    }

    /// Whether a request would be refused, or that cannot be ruled out.
    pub fn is_disruptive(&self) -> bool {
        let is_untried =
            self.requests == 0 || !self.tried.is_empty() && self.tried.values().all(|it| !it);
        is_untried || self.flipped.keys().any(|flip| *flip != Flip::NowAdmitted)
    }

    pub fn groups(&self) -> impl Iterator<Item = &FlipGroup> {
        self.groups.values()
    }
}
