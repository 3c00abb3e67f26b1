//! Puts Kyverno's calls together into rounds and writes. The calls of one write share no id, may be in
//! different replicas' logs, and have times to the second. So it is their objects that link them.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use kanon_decisions::shadow::{RoundAnswer, as_logged, request_digest};
use kanon_engine::admission::policies_refusing;
use kanon_engine::admission::route::Round;
use kanon_engine::{Request, patch};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use super::dump::Call;

/// The API server gives a webhook no longer than this.
pub const LONGEST_CALL: SignedDuration = SignedDuration::from_secs(30);
/// How many calls on either side of a patch may be the one that got its result.
const NEIGHBOURS: usize = 64;

/// What Kyverno's webhooks of one round answered together.
pub struct LoggedRound {
    pub time: Timestamp,
    pub round: Round,
    pub request: Request,
    pub digest: Str,
    pub refusals: Vec<Str>,
    pub warnings: Vec<Str>,
    /// After all its patches.
    pub object: Value,
    /// The distinct patches of the calls that got this very object.
    patches: Vec<Vec<Value>>,
}

impl LoggedRound {
    pub fn answer(&self) -> RoundAnswer {
        let named = |refusal| {
            Some(policies_refusing(refusal)).filter(|it| !it.is_empty()).unwrap_or(vec![""])
        };
        let mut refusing =
            Vec::from_iter(self.refusals.iter().flat_map(|it| named(it)).map(Str::from));
        refusing.truncate(if self.round == Round::Mutating { 1 } else { usize::MAX });
        let warnings = self.warnings.iter().map(Str::as_str);
        RoundAnswer::new(&self.request, BTreeSet::from_iter(refusing), warnings, &self.object)
    }
}

/// The writes among `calls`, which are all by one user for one name. Each has one or two rounds.
pub fn writes(mut calls: Vec<Call>) -> Vec<Vec<LoggedRound>> {
    calls.sort_by_key(|call| call.time);
    let (mutating, validating) =
        by_object(calls).into_iter().partition(|it| it.round == Round::Mutating);
    let mut validating = Vec::into_iter(validating).peekable();
    let mut writes = Vec::new();
    for first in chained(mutating) {
        while let Some(alone) =
            validating.next_if(|it| it.time.as_second() < first.time.as_second() - 1)
        {
            writes.push(vec![alone]);
        }
        let follows = |it: &LoggedRound| {
            first.refusals.is_empty() && it.time.duration_since(first.time) <= 2 * LONGEST_CALL
        };
        let second = validating.next_if(follows);
        writes.push([first].into_iter().chain(second).collect());
    }
    writes.extend(validating.map(|alone| vec![alone]));
    writes
}

/// Joins the calls that got the same object at about the same time.
fn by_object(calls: Vec<Call>) -> Vec<LoggedRound> {
    let (mut rounds, mut latest) = (Vec::<LoggedRound>::new(), FxHashMap::<Str, usize>::default());
    for Call { time, round, request, refusal, warnings, patch } in calls {
        let digest = request_digest(round, &request);
        let is_near = |index: &usize| {
            rounds.get(*index).is_some_and(|it| time.duration_since(it.time) <= LONGEST_CALL)
        };
        let index = latest.get(&digest).copied().filter(is_near).unwrap_or_else(|| {
            latest.insert(digest.clone(), rounds.len());
            let (refusals, warnings, patches) = Default::default();
            let object = request.object.clone();
            rounds.push(LoggedRound {
                time,
                round,
                request,
                digest,
                refusals,
                warnings,
                object,
                patches,
            });
            rounds.len() - 1
        });
        let Some(joined) = rounds.get_mut(index) else { continue };
        joined.refusals.extend(refusal);
        joined.warnings.extend(warnings);
        if !patch.is_empty() && !joined.patches.contains(&patch) {
            joined.patches.push(patch);
        }
    }
    rounds
}

/// How a call's object follows from the one that an earlier patch made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Link {
    Same,
    /// The API server has filled in defaults.
    Defaulted,
    /// Somebody else has added to a list, such as a container or its token's mount.
    Extended,
}

fn link(made: &Value, got: &Value) -> Option<Link> {
    let all = |pairs: &mut dyn Iterator<Item = (&Value, &Value)>, least| {
        let mut weakest: Link = least;
        for (made, got) in pairs {
            weakest = weakest.max(link(made, got)?);
        }
        Some(weakest)
    };
    match (made, got) {
        _ if made == got => Some(Link::Same),
        (Value::Map(fields), Value::Map(_) | Value::Null) => {
            all(&mut fields.iter().map(|(key, field)| (field, got.at(&[key]))), Link::Defaulted)
        }
        (Value::List(made), Value::List(got)) if made.len() <= got.len() => all(
            &mut made.iter().zip(got.iter()),
            if made.len() < got.len() { Link::Extended } else { Link::Defaulted },
        ),
        // It drops what is false, zero or empty, and writes a quantity in its own way.
        (_, Value::Null)
            if made.as_bool() == Some(false)
                || made.as_i64() == Some(0)
                || made.as_str() == Some("") =>
        {
            Some(Link::Defaulted)
        }
        _ => {
            quantity(made).filter(|it| Some(it) == quantity(got).as_ref()).map(|_| Link::Defaulted)
        }
    }
}

fn quantity(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| Some(value.as_str()?.parse::<kanon_value::Quantity>().ok()?.as_f64()))
}

/// Leaves of each chain of mutating calls the first, with the answers of all. A call that follows
/// somebody else's change is no part of it, since kanon's round cannot know that change.
fn chained(mut steps: Vec<LoggedRound>) -> Vec<LoggedRound> {
    let objects = Vec::from_iter(steps.iter().map(|it| as_logged(&it.request.object)));
    let successor = |index: usize, step: &LoggedRound, operations: &[Value]| {
        let made = as_logged(&patch::apply(&step.request.object, operations).ok()?);
        let near =
            objects.iter().enumerate().skip(index.saturating_sub(NEIGHBOURS)).take(2 * NEIGHBOURS);
        let linked = near
            .filter(|(other, _)| *other != index)
            .filter_map(|(other, got)| Some((link(&made, got)?, other)));
        linked
            .filter(|_| Some(&made) != objects.get(index))
            .min_by_key(|(link, other)| (*link, other.abs_diff(index)))
    };
    let successors = Vec::from_iter(steps.iter().enumerate().map(|(index, step)| {
        Vec::from_iter(step.patches.iter().map(|operations| successor(index, step, operations)))
    }));
    let later = BTreeSet::from_iter(successors.iter().flatten().flatten().map(|(_, index)| *index));
    for first in (0..steps.len()).filter(|index| !later.contains(index)) {
        let (mut refusals, mut warnings, mut object) = (Vec::new(), Vec::new(), None::<Value>);
        let (mut next, mut seen) = (Some(first), BTreeSet::new());
        while let Some((index, step)) =
            next.filter(|it| seen.insert(*it)).and_then(|it| Some((it, steps.get(it)?)))
        {
            refusals.extend_from_slice(&step.refusals);
            warnings.extend_from_slice(&step.warnings);
            if let Some(operations) = step.patches.first() {
                // Without the defaults that came between the calls, unless the patch needs them.
                let patched = object.as_ref().and_then(|it| patch::apply(it, operations).ok());
                object = patched
                    .or_else(|| patch::apply(&step.request.object, operations).ok())
                    .or(object);
            }
            let following = successors.get(index).and_then(|it| *it.first()?);
            next = following.filter(|(link, _)| *link != Link::Extended).map(|(_, index)| index);
        }
        if let Some(step) = steps.get_mut(first) {
            (step.refusals, step.warnings) = (refusals, warnings);
            step.object = object.unwrap_or(step.object.clone());
        }
    }
    steps
        .into_iter()
        .enumerate()
        .filter(|(index, _)| !later.contains(index))
        .map(|(_, step)| step)
        .collect()
}
