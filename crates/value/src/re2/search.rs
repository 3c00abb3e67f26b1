//! Searching within a budget. A search may take the text's length times the pattern's size, and the
//! `regex` engines cannot be stopped, so they get only the searches that are sure to be short.

use std::ops::Range;
use std::sync::Mutex;

use regex_automata::nfa::thompson::{self, NFA, State};
use regex_automata::util::primitives::{NonMaxUsize, StateID};
use regex_automata::{Input, PatternID, meta};

use crate::{Budget, Exhausted};

/// Bytes of text times states: a few milliseconds at the very worst, and mostly microseconds.
const MAX_UNSTOPPABLE_WORK: usize = 500_000;
/// Scratch space that has grown larger is not kept for the next search.
pub(super) const MAX_KEPT_SCRATCH: usize = 32 << 10;

/// Where a group starts or ends.
type Slot = Option<NonMaxUsize>;

#[derive(Debug)]
pub struct Regex {
    pub(super) fast: meta::Regex,
    pub(super) scratch: Mutex<Option<Box<meta::Cache>>>,
    /// The pattern in the `regex` crate's syntax.
    pub(super) translated: String,
    pub(super) states: usize,
}

/// One match, with its groups.
pub struct Groups<'r, 'a> {
    regex: &'r Regex,
    text: &'a str,
    slots: Vec<Slot>,
}

impl<'a> Groups<'_, 'a> {
    fn range_of(&self, index: usize) -> Option<Range<usize>> {
        let [start, end] = self.slots.chunks(2).nth(index)? else { return None };
        Some((*start)?.get()..(*end)?.get())
    }

    pub fn range(&self) -> Range<usize> {
        self.range_of(0).unwrap_or_default()
    }

    /// Group 0 is the whole match.
    pub fn get(&self, index: usize) -> Option<&'a str> {
        self.text.get(self.range_of(index)?)
    }

    pub fn name(&self, name: &str) -> Option<&'a str> {
        self.get(self.regex.fast.group_info().to_index(PatternID::ZERO, name)?)
    }
}

impl Regex {
    /// Counting the whole match as one.
    pub fn group_count(&self) -> usize {
        self.fast.captures_len()
    }

    pub fn is_match(&self, text: &str, budget: &Budget<'_>) -> Result<bool, Exhausted> {
        self.search(&mut None, text, 0, &mut [], budget)
    }

    /// The matches that do not overlap, from the left.
    pub fn matches<'r, 'a>(
        &'r self,
        text: &'a str,
        budget: &Budget<'_>,
    ) -> impl Iterator<Item = Result<Groups<'r, 'a>, Exhausted>> {
        let (mut from, mut last_end, mut machine) = (0, None, None);
        std::iter::from_fn(move || {
            while from <= text.len() {
                let mut slots = vec![None; 2 * self.group_count()];
                let start = std::mem::replace(&mut from, usize::MAX);
                match self.search(&mut machine, text, start, &mut slots, budget) {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(exhausted) => return Some(Err(exhausted)),
                }
                let groups = Groups { regex: self, text, slots };
                let Range { start, end } = groups.range();
                let next = text.get(end..).and_then(|rest| rest.chars().next());
                from = if start < end { end } else { end + next.map_or(1, char::len_utf8) };
                // An empty match right after another does not count.
                if last_end.replace(end) != Some(end) {
                    return Some(Ok(groups));
                }
            }
            None
        })
    }

    /// With no `slots`, only whether there is a match.
    fn search(
        &self,
        machine: &mut Option<Machine>,
        text: &str,
        from: usize,
        slots: &mut [Slot],
        budget: &Budget<'_>,
    ) -> Result<bool, Exhausted> {
        let width = self.states.saturating_mul(1 + slots.len() / 16);
        let work = (text.len() - from + 1).saturating_mul(width);
        if work > MAX_UNSTOPPABLE_WORK {
            let machine = match machine {
                Some(machine) => machine,
                None => machine.insert(Machine::new(self, slots.len(), budget)?),
            };
            return machine.search(text, from, slots, budget);
        }
        budget.spend(8 + work / 64)?;
        let input = Input::new(text).range(from..).earliest(slots.is_empty());
        let (mut shared, mut own) = (self.scratch.try_lock().ok(), None);
        let place = shared.as_deref_mut().unwrap_or(&mut own);
        let scratch = place.get_or_insert_with(|| Box::new(self.fast.create_cache()));
        let found = match slots {
            [] => self.fast.search_half_with(scratch, &input).is_some(),
            _ => self.fast.search_slots_with(scratch, &input, slots).is_some(),
        };
        place.take_if(|scratch| scratch.memory_usage() > MAX_KEPT_SCRATCH);
        Ok(found)
    }
}

/// The states that are active at one position, the preferred first, each with its slots.
#[derive(Default)]
struct Threads {
    states: Vec<StateID>,
    slots: Vec<Slot>,
}

enum Pending {
    Enter(StateID),
    Restore(usize, Slot),
}

/// Pike's virtual machine, which pays as it goes.
struct Machine {
    automaton: NFA,
    /// For each state, the last round in which it was entered.
    entered: Vec<u64>,
    round: u64,
    pending: Vec<Pending>,
}

impl Machine {
    fn new(regex: &Regex, slots: usize, budget: &Budget<'_>) -> Result<Self, Exhausted> {
        budget.spend(super::building_cost(regex.states))?;
        let automaton = thompson::Compiler::new().build(&regex.translated);
        // It was built once before, so only its size can be the matter.
        let automaton =
            automaton.map_err(|_| budget.exhaust(Exhausted::Bytes(super::MAX_COMPILED_SIZE)))?;
        let states = automaton.states().len();
        budget
            .ensure_room(automaton.memory_usage() + states * 2 * (slots + 1) * size_of::<Slot>())?;
        Ok(Self { automaton, entered: vec![0; states], round: 0, pending: Vec::new() })
    }

    fn search(
        &mut self,
        text: &str,
        from: usize,
        found: &mut [Slot],
        budget: &Budget<'_>,
    ) -> Result<bool, Exhausted> {
        let (bytes, width) = (text.as_bytes(), found.len());
        let (mut current, mut next) = (Threads::default(), Threads::default());
        let (mut slots, mut has_matched) = (vec![None; width], false);
        let is_anchored = self.automaton.is_always_start_anchored();
        self.round += 1;
        for at in from..=bytes.len() {
            let mut work = 0;
            if has_matched || (is_anchored && at > 0) {
                if current.states.is_empty() {
                    break;
                }
            } else if text.is_char_boundary(at) {
                slots.fill(None);
                let start = self.automaton.start_anchored();
                work += self.enter(start, bytes, at, &mut slots, &mut current);
            }
            self.round += 1;
            for (index, state) in current.states.iter().enumerate() {
                let own = current.slots.get(index * width..(index + 1) * width).unwrap_or_default();
                let target = match self.automaton.state(*state) {
                    State::ByteRange { trans } => trans.matches(bytes, at).then_some(trans.next),
                    State::Sparse(transitions) => transitions.matches(bytes, at),
                    State::Dense(transitions) => transitions.matches(bytes, at),
                    _ if width == 0 => return Ok(true),
                    _ => {
                        found.copy_from_slice(own);
                        has_matched = true;
                        break;
                    }
                };
                if let Some(target) = target {
                    slots.copy_from_slice(own);
                    work += self.enter(target, bytes, at + 1, &mut slots, &mut next);
                }
            }
            budget.spend(1 + work * (1 + width / 16) / 2)?;
            std::mem::swap(&mut current, &mut next);
            next.states.clear();
            next.slots.clear();
        }
        Ok(has_matched)
    }

    /// Adds the states that `start` leads to without reading, and gives how many it went through.
    fn enter(
        &mut self,
        start: StateID,
        text: &[u8],
        at: usize,
        slots: &mut [Slot],
        threads: &mut Threads,
    ) -> usize {
        let mut work = 0;
        self.pending.push(Pending::Enter(start));
        while let Some(pending) = self.pending.pop() {
            work += 1;
            let id = match pending {
                Pending::Enter(id) => id,
                Pending::Restore(index, earlier) => {
                    slots.get_mut(index).into_iter().for_each(|slot| *slot = earlier);
                    continue;
                }
            };
            match self.entered.get_mut(id.as_usize()) {
                Some(round) if *round != self.round => *round = self.round,
                _ => continue,
            }
            match self.automaton.state(id) {
                State::Fail => {}
                State::Look { look, next } => {
                    let holds = self.automaton.look_matcher().matches(*look, text, at);
                    self.pending.extend(holds.then_some(Pending::Enter(*next)));
                }
                State::Union { alternates } => {
                    self.pending.extend(alternates.iter().rev().copied().map(Pending::Enter));
                }
                State::BinaryUnion { alt1, alt2 } => {
                    self.pending.extend([*alt2, *alt1].map(Pending::Enter));
                }
                State::Capture { next, slot: index, .. } => {
                    if let Some(slot) = slots.get_mut(index.as_usize()) {
                        let earlier = std::mem::replace(slot, NonMaxUsize::new(at));
                        self.pending.push(Pending::Restore(index.as_usize(), earlier));
                    }
                    self.pending.push(Pending::Enter(*next));
                }
                State::ByteRange { .. }
                | State::Sparse(_)
                | State::Dense(_)
                | State::Match { .. } => {
                    threads.states.push(id);
                    threads.slots.extend_from_slice(slots);
                }
            }
        }
        work
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::compile;
    use super::*;

    proptest! {
        #[test]
        fn the_machine_finds_what_the_fast_engines_find(
            pattern in r"(\^?([abé.]|\[ab\]|\\b|\((a|b\*|é\|a|a\?\?)\))(|\*|\+|\?|\*\?|\||\{2\})\$?){1,4}",
            text in "[abé ]{0,10}",
        ) {
            let (budget, fast) = (Budget::default(), compile(&pattern).unwrap());
            let mut slow = Regex { states: MAX_UNSTOPPABLE_WORK + 1, ..compile(&pattern).unwrap() };
            let all = |regex: &Regex| -> Vec<_> {
                regex.matches(&text, &Budget::default()).map(|it| it.unwrap().slots).collect()
            };
            let expected: Vec<_> = fast.fast.captures_iter(&text).map(|it| it.slots().to_vec()).collect();
            prop_assert_eq!(&all(&fast), &expected);
            prop_assert_eq!(&all(&slow), &expected);
            prop_assert_eq!(slow.is_match(&text, &budget), Ok(!expected.is_empty()));
            slow.states = 1;
            prop_assert_eq!(slow.is_match(&text, &budget), Ok(!expected.is_empty()));
        }
    }
}
