//! Answers an evaluation from the lookups that were kept of an earlier one.

use std::cell::RefCell;
use std::sync::LazyLock;

use jiff::Timestamp;
use kanon_engine::{ApiResource, Catalog, Environment, PolicyId, ResourceName};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use super::Lookup;
use super::environment::TranscriptEnvironment;

static BUILT_IN: LazyLock<Catalog> = LazyLock::new(Catalog::built_in);

#[derive(Default)]
struct Answers {
    in_order: Vec<Lookup>,
    /// How often the question has been asked.
    asked: RefCell<u32>,
}

pub struct Playback {
    pub(super) now: Timestamp,
    answers: FxHashMap<(Str, Value), Answers>,
    misses: RefCell<Vec<(PolicyId, Str)>>,
}

impl Playback {
    pub fn new<'a>(now: Timestamp, lookups: impl IntoIterator<Item = &'a Lookup>) -> Self {
        let mut answers = FxHashMap::<_, Answers>::default();
        for lookup in lookups {
            let question = (lookup.question.clone(), lookup.body.clone());
            answers.entry(question).or_default().in_order.push(lookup.clone());
        }
        Self { now, answers, misses: RefCell::default() }
    }

    /// A question without an answer fails, and is among [`Self::take_misses`].
    pub fn environment(&self) -> impl Environment + '_ {
        TranscriptEnvironment::Kept(self, None)
    }

    /// Each policy that asked what was not recorded, with the first such question. A policy can
    /// swallow the failure, so its result alone does not tell.
    pub fn take_misses(&self) -> Vec<(PolicyId, Str)> {
        self.misses.take()
    }

    /// The answers come as they came, and then the last one again.
    pub(super) fn next(&self, question: &str, body: Value) -> Option<&Lookup> {
        let Answers { in_order, asked } = self.answers.get(&(question.into(), body))?;
        let mut earlier = asked.replace_with(|asked| asked.saturating_add(1));
        let is_due = |lookup: &&Lookup| {
            let later = earlier.checked_sub(lookup.times);
            earlier = later.unwrap_or_default();
            later.is_none()
        };
        in_order.iter().find(is_due).or(in_order.last())
    }

    pub(super) fn knows(&self, question: &str) -> bool {
        self.answers.contains_key(&(question.into(), Value::Null))
    }

    pub(super) fn note_miss(&self, policy: Option<PolicyId>, question: &str) {
        let mut misses = self.misses.borrow_mut();
        let is_new = |policy: &PolicyId| misses.iter().all(|(known, _)| known != policy);
        let miss = policy.filter(is_new).map(|policy| (policy, question.into()));
        misses.extend(miss);
    }

    /// Every cluster serves these.
    pub(super) fn built_in(name: ResourceName<'_>) -> Option<Vec<ApiResource>> {
        let selected = BUILT_IN.select(name).into_iter().map(|it| it.resource.clone());
        Some(Vec::from_iter(selected)).filter(|it| !it.is_empty())
    }
}
