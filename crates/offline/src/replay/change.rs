//! What a change of policies makes of one past write.

use std::sync::Arc;

use kanon_cluster::policies::Key;
use kanon_cluster::transcript::Playback;
use kanon_engine::admission::placement::{Placement, failure_actions};
use kanon_engine::admission::{AdmissionChain, AdmissionFlags, AdmitOptions, Exclusion, Part};
use kanon_engine::{
    Compiled, Policy, PolicyId, PolicyResult, PolicySet, Reads, Request, Stage, admit,
};
use kanon_telemetry::{MASK, Redactor};
use kanon_value::{Map, Str, Value};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{PoliciesThen, Write};
use crate::runner::Runner;
use crate::simulation::Item;

const MUTATING: [Stage; 2] = [Stage::Mutate, Stage::VerifyImages];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Flip {
    NowRefused,
    NowAdmitted,
    Unknown,
}

/// The rule that refuses, or the policy of which that is not known.
#[derive(Clone)]
pub struct Reason {
    pub policy: Arc<Policy>,
    pub rule: Str,
    pub detail: Str,
}

#[derive(Clone)]
enum Verdict {
    Admitted,
    Refused(Reason),
    Unknown(Reason),
}

impl Verdict {
    /// Of two sets of policies together.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (refused @ Self::Refused(_), _) | (_, refused @ Self::Refused(_)) => refused,
            (Self::Admitted, other) => other,
            (unknown, _) => unknown,
        }
    }
}

/// Some policies, ready to judge.
struct Judge {
    chain: AdmissionChain,
    reads: FxHashMap<PolicyId, Reads>,
}

pub struct PolicyChange {
    before: Judge,
    after: Judge,
    /// The same, divided. While no mutation changes, the unchanged policies matter only if the
    /// others disagree.
    removed: Judge,
    added: Judge,
    unchanged: Judge,
    /// Whether `before` has the policies that gave the recorded answers.
    is_before_recorded: bool,
}

fn can_refuse(policy: &Policy) -> bool {
    failure_actions(policy).deny
        || policy.kind().is_native()
        || MUTATING.iter().any(|stage| policy.has_stage(*stage))
}

impl PolicyChange {
    /// `after` is in the order in which a cluster runs policies. `settings` has those of both.
    pub fn new(settings: &AdmissionChain, before: &[Item], after: &[Item]) -> Self {
        let compiled = |(item, _): &Item| match item {
            // Also one that the API server enforced in kanon's place is to be judged.
            Compiled::Policy(it) if is_left_to_api_server(it) => {
                let mut written = it.document().clone();
                written.remove_at(&["status"]);
                kanon_engine::compile_partly(&written).and_then(Result::ok).unwrap_or(item.clone())
            }
            _ => item.clone(),
        };
        let before = Vec::from_iter(before.iter().map(compiled));
        let policy =
            |item: &Compiled| if let Compiled::Policy(it) = item { Some(it.clone()) } else { None };
        let known: FxHashMap<Key, _> =
            before.iter().filter_map(policy).map(|it| (Key::of_policy(&it), it)).collect();
        let after = Vec::from_iter(after.iter().map(compiled).map(|item| {
            let same = policy(&item)
                .and_then(|new| known.get(&Key::of_policy(&new)).filter(|it| it.has_spec_of(&new)));
            same.cloned().map_or(item, Compiled::Policy)
        }));
        let [old, new] = [&before, &after].map(|items| PolicySet::from_iter(items.iter().cloned()));
        let is_same = |policy: &Policy| old.agrees_on(policy, &new);
        let judge = |items: &[Compiled], is_wanted: &dyn Fn(&Policy) -> bool| {
            let wanted = items
                .iter()
                .filter(|it| policy(it).is_none_or(|it| can_refuse(&it) && is_wanted(&it)));
            let set: PolicySet = wanted.cloned().collect();
            let reads = set.policies().map(|policy| (policy.id(), set.reads_of(policy))).collect();
            Judge { chain: settings.with_set(set.into()), reads }
        };
        Self {
            before: judge(&before, &|_| true),
            after: judge(&after, &|_| true),
            removed: judge(&before, &|it| !is_same(it)),
            added: judge(&after, &|it| !is_same(it)),
            unchanged: judge(&after, &is_same),
            is_before_recorded: false,
        }
    }

    /// For the requests that were kept under `then`.
    pub fn since(then: &PoliciesThen, after: &[Item]) -> Self {
        Self { is_before_recorded: true, ..Self::new(&then.chain, &then.items, after) }
    }

    /// The new and changed policies that can refuse.
    pub(super) fn changed(&self) -> &PolicySet {
        self.added.chain.set()
    }

    /// With the settings of `runner`.
    pub fn in_cluster_of(runner: &Runner, before: &[Item], after: &[Item]) -> Self {
        Self::new(&runner.chain, before, after)
    }

    /// `None` if the verdict stays.
    pub fn flip(&self, write: &Write) -> Option<(Flip, Reason)> {
        let changes = |stage: &Stage| {
            [&self.removed, &self.added]
                .iter()
                .any(|it| it.chain.set().candidates(*stage, &write.request).next().is_some())
        };
        let (before, after) =
            if MUTATING.iter().any(changes) || !write.is_mutated && changes(&Stage::Validate) {
                let object = write.sent.as_ref().unwrap_or(&write.request.object).clone();
                let sent = Request { object, ..write.request.clone() };
                (self.before.verdict(write, &sent, false), self.after.verdict(write, &sent, false))
            } else if changes(&Stage::Validate) {
                let verdict = |judge: &Judge| judge.verdict(write, &write.request, true);
                let added = verdict(&self.added);
                let was_admitted = self.is_before_recorded && !write.was_refused;
                if was_admitted && matches!(added, Verdict::Admitted) {
                    return None;
                }
                match (verdict(&self.removed), added) {
                    (Verdict::Admitted, Verdict::Admitted)
                    | (Verdict::Refused(_), Verdict::Refused(_)) => return None,
                    (removed, added) => {
                        let unchanged = verdict(&self.unchanged);
                        (removed.and(unchanged.clone()), added.and(unchanged))
                    }
                }
            } else {
                return None;
            };
        match (before, after) {
            (_, Verdict::Unknown(reason)) | (Verdict::Unknown(reason), _) => {
                Some((Flip::Unknown, reason))
            }
            (Verdict::Admitted, Verdict::Refused(reason)) => Some((Flip::NowRefused, reason)),
            (Verdict::Refused(reason), Verdict::Admitted) => Some((Flip::NowAdmitted, reason)),
            _ => None,
        }
    }
}

fn is_left_to_api_server(policy: &Policy) -> bool {
    policy.traits().admission
        && Placement::of(policy, &AdmissionFlags::default()).is_none()
        && can_refuse(policy)
}

/// With a map in place of each masked text, over which a rule that reads the text stumbles.
fn with_masks_spoiled(value: &Value) -> Value {
    let mut value = value.clone();
    if value.as_str().is_some_and(|text| text.contains(MASK)) {
        return Value::empty_map();
    }
    value
        .as_map_mut()
        .into_iter()
        .flat_map(Map::values_mut)
        .for_each(|it| *it = with_masks_spoiled(it));
    value.as_list_mut().into_iter().flatten().for_each(|it| *it = with_masks_spoiled(it));
    value
}

impl Judge {
    fn verdict(&self, write: &Write, request: &Request, is_mutated: bool) -> Verdict {
        let verdict = self.verdict_with_masks(write, request, is_mutated);
        if !write.is_masked {
            return verdict;
        }
        let [object, old_object] = [&request.object, &request.old_object].map(with_masks_spoiled);
        let spoiled = Request { object, old_object, ..request.clone() };
        let reason = match (verdict, self.verdict_with_masks(write, &spoiled, is_mutated)) {
            (Verdict::Admitted, Verdict::Refused(reason))
            | (Verdict::Refused(reason), Verdict::Admitted) => reason,
            (Verdict::Refused(reason), Verdict::Refused(other))
                if reason.detail != other.detail =>
            {
                reason
            }
            (verdict, _) => return verdict,
        };
        Verdict::Unknown(Reason { detail: "it reads a masked value".into(), ..reason })
    }

    fn verdict_with_masks(&self, write: &Write, request: &Request, is_mutated: bool) -> Verdict {
        match self.verdict_as_given(write, request, is_mutated) {
            // So far the update has changed nothing, and a violation that is not new is tolerated.
            Verdict::Admitted if write.unrecorded.old_object => {
                let from_nothing = Request { old_object: Value::Null, ..request.clone() };
                match self.verdict_as_given(write, &from_nothing, is_mutated) {
                    Verdict::Refused(reason) => {
                        let detail = "it is refused unless the old object, which was not recorded, failed too";
                        Verdict::Unknown(Reason { detail: detail.into(), ..reason })
                    }
                    other => other,
                }
            }
            verdict => verdict,
        }
    }

    fn verdict_as_given(&self, write: &Write, request: &Request, is_mutated: bool) -> Verdict {
        let playback = Playback::new(write.time, &write.lookups);
        let environment = playback.environment();
        let options = AdmitOptions { part: Part::Answer { is_mutated }, ..AdmitOptions::default() };
        let decision = admit(&self.chain, request, &environment, options);
        let misses = playback.take_misses();
        let doubt = |policy: &Arc<Policy>| {
            let missed = misses
                .iter()
                .find(|(id, _)| *id == policy.id())
                .map(|(_, question)| question.as_str());
            let unrecorded = || write.lacks(self.reads.get(&policy.id())?);
            let detail = format!("not recorded: {}", missed.or_else(unrecorded)?).into();
            Some(Reason { policy: policy.clone(), rule: Str::default(), detail })
        };
        let doubt_in = |stage: &Stage| self.chain.set().candidates(*stage, request).find_map(doubt);
        let is_hidden = || {
            self.chain
                .exclusions_of(request, &environment)
                .iter()
                .any(|it| !matches!(it, Exclusion::MatchCondition(_)))
        };
        let refusal = decision
            .results
            .iter()
            .filter(|it| it.refuses())
            .find(|it| doubt(&it.policy).is_none());
        // After a mutation that is in doubt, so is all else.
        let doubt = MUTATING.iter().filter(|_| !is_mutated).find_map(doubt_in);
        let doubt = doubt.or_else(|| refusal.is_none().then(|| doubt_in(&Stage::Validate))?);
        match (doubt.filter(|it| it.policy.kind().is_native() || !is_hidden()), refusal) {
            (Some(reason), _) => Verdict::Unknown(reason),
            (None, Some(result)) => Verdict::Refused(Reason::of(result, request)),
            (None, None) => Verdict::Admitted,
        }
    }
}

impl Reason {
    fn of(PolicyResult { policy, rules, .. }: &PolicyResult, request: &Request) -> Self {
        let rule = rules.iter().find(|rule| rule.refuses);
        let message = rule.map(|it| it.message()).unwrap_or_default();
        Self {
            policy: policy.clone(),
            rule: rule
                .filter(|_| policy.kind().has_rules())
                .map(|it| it.rule.clone())
                .unwrap_or_default(),
            detail: Redactor::of([&request.object, &request.old_object]).redact(message.into()),
        }
    }
}

impl Write {
    /// What of all that a policy `reads` is not known.
    fn lacks(&self, reads: &Reads) -> Option<&'static str> {
        let unrecorded = self.unrecorded;
        let wanted = [
            (unrecorded.roles && reads.roles, "the user's roles"),
            (unrecorded.managed_fields && reads.managed_fields, "managedFields"),
            (unrecorded.old_object && reads.old_object, "the old object"),
            (
                unrecorded.namespace && (reads.namespace_object || reads.namespace_labels),
                "the Namespace",
            ),
            (unrecorded.masked_data && reads.data, "the data, which was masked"),
        ];
        wanted.into_iter().find_map(|(is_lacking, what)| is_lacking.then_some(what))
    }
}
