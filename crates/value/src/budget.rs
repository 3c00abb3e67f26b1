//! The steps and the bytes that one piece of work may spend.

use std::cell::Cell;
use std::cmp::Ordering;

use crate::{MAX_DEPTH, Value, go};

/// How much text may be read or written for one step.
const BYTES_PER_STEP: usize = 16;
/// Between two questions to the supervisor: well under a millisecond of work.
const STEPS_PER_QUESTION: u64 = 8192;
/// The supervisor is also asked each time that this many more bytes are to be held.
const BYTES_PER_QUESTION: usize = 256 << 10;

const SORTED_AT_ONCE: usize = 32;

/// Why work cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exhausted {
    #[error("the limit of {0} steps was reached")]
    Steps(u64),
    #[error("the limit of {0} bytes of memory was reached")]
    Bytes(usize),
    #[error("a value nests more than {MAX_DEPTH} levels deep")]
    Depth,
    /// The supervisor said no.
    #[error("the work was interrupted")]
    Interrupted,
}

/// Once it has run out, every later payment fails too. So code that cannot return an error may
/// give any answer then, and the owner asks [`Budget::check`] before it believes one.
pub struct Budget<'a> {
    max_steps: u64,
    max_bytes: usize,
    /// The steps spent when `until_question` comes to zero.
    granted: Cell<u64>,
    until_question: Cell<i64>,
    held: Cell<usize>,
    pinned: Cell<usize>,
    /// The bytes that can be in use without a question.
    approved: Cell<usize>,
    exhausted: Cell<Option<Exhausted>>,
    supervisor: Option<&'a dyn Fn(usize) -> bool>,
}

impl Default for Budget<'_> {
    fn default() -> Self {
        Self::new(Self::STEPS, Self::BYTES)
    }
}

impl<'a> Budget<'a> {
    pub const STEPS: u64 = 100_000_000;
    pub const BYTES: usize = 64 << 20;

    pub fn new(steps: u64, bytes: usize) -> Self {
        let granted = steps.min(STEPS_PER_QUESTION);
        Self {
            max_steps: steps,
            max_bytes: bytes,
            granted: granted.into(),
            until_question: granted.cast_signed().into(),
            held: 0.into(),
            pinned: 0.into(),
            approved: bytes.min(BYTES_PER_QUESTION).into(),
            exhausted: None.into(),
            supervisor: None,
        }
    }

    /// Has `supervisor` asked now and then whether to go on, with the bytes in use.
    #[must_use]
    pub fn supervised(self, supervisor: &'a dyn Fn(usize) -> bool) -> Self {
        Self { supervisor: Some(supervisor), ..self }
    }

    /// Goes on from earlier work, which spent `steps` and left `bytes` in use.
    #[must_use]
    pub fn resumed(self, steps: u64, bytes: usize) -> Self {
        let granted = (steps / STEPS_PER_QUESTION + 1).saturating_mul(STEPS_PER_QUESTION);
        self.granted.set(granted.min(self.max_steps));
        self.until_question.set(self.granted.get().cast_signed().saturating_sub_unsigned(steps));
        self.pinned.set(bytes);
        self.approve(bytes);
        self
    }

    pub fn spent(&self) -> u64 {
        self.granted.get().saturating_add_signed(self.until_question.get().saturating_neg())
    }

    #[inline]
    pub fn check(&self) -> Result<(), Exhausted> {
        self.spend(0)
    }

    /// Spends without looking: the next payment notices.
    #[inline]
    pub fn owe(&self, steps: usize) {
        self.until_question.update(|left| left.saturating_sub_unsigned(steps as u64));
    }

    #[inline]
    pub fn spend(&self, steps: usize) -> Result<(), Exhausted> {
        self.owe(steps);
        if self.until_question.get() < 0 { self.grant_more() } else { Ok(()) }
    }

    #[cold]
    fn grant_more(&self) -> Result<(), Exhausted> {
        let spent = self.spent();
        if spent > self.max_steps {
            return Err(self.exhaust(Exhausted::Steps(self.max_steps)));
        }
        self.ask(self.in_use())?;
        let more = STEPS_PER_QUESTION.min(self.max_steps - spent);
        self.granted.set(spent + more);
        self.until_question.set(more.cast_signed());
        Ok(())
    }

    fn ask(&self, bytes: usize) -> Result<(), Exhausted> {
        if self.exhausted.get().is_some() || self.supervisor.is_some_and(|may| !may(bytes)) {
            return Err(self.exhaust(Exhausted::Interrupted));
        }
        self.approve(bytes);
        Ok(())
    }

    fn approve(&self, bytes: usize) {
        self.approved.set(bytes.saturating_add(BYTES_PER_QUESTION).min(self.max_bytes));
    }

    /// Ends the work, and gives the first reason that there was to.
    #[cold]
    pub fn exhaust(&self, reason: Exhausted) -> Exhausted {
        let first = self.exhausted.get().unwrap_or(reason);
        self.exhausted.set(Some(first));
        self.granted.set(self.spent().saturating_sub(1));
        self.until_question.set(-1);
        first
    }

    #[inline]
    pub fn spend_on_text(&self, length: usize) -> Result<(), Exhausted> {
        self.spend(length / BYTES_PER_STEP)
    }

    /// Pays for looking at a text, or at each direct member of a list or map.
    #[inline]
    pub fn spend_on_surface(&self, value: &Value) -> Result<(), Exhausted> {
        match value {
            Value::String(text) => self.spend_on_text(text.len()),
            Value::List(items) => self.spend(items.len()),
            Value::Map(map) => self.spend(map.len()),
            _ => Ok(()),
        }
    }

    /// Pays for all of `value`. Values share memory, so without this `[@, @] | [@, @] | …` would
    /// cheaply build one that takes for ever to print or compare.
    pub fn spend_on_whole(&self, value: &Value) -> Result<(), Exhausted> {
        self.visit(value, 0, &mut |_| {})
    }

    /// Pays for each value in `value`, and shows `see` each key and string, and `""` for the rest.
    fn visit(
        &self,
        value: &Value,
        depth: usize,
        see: &mut impl FnMut(&str),
    ) -> Result<(), Exhausted> {
        if depth > MAX_DEPTH {
            return Err(self.exhaust(Exhausted::Depth));
        }
        self.spend_on_surface(value)?;
        see(value.as_str().unwrap_or_default());
        match value {
            Value::List(items) => items.iter().try_for_each(|it| self.visit(it, depth + 1, see)),
            Value::Map(map) => map.iter().try_for_each(|(key, item)| {
                self.spend_on_text(key.len())?;
                see(key);
                self.visit(item, depth + 1, see)
            }),
            _ => Ok(()),
        }
    }

    /// [`Value::weight`], paid for.
    pub fn weigh(&self, value: &Value) -> Result<usize, Exhausted> {
        self.spend_on_whole(value).map(|()| value.weight())
    }

    /// Pays for writing `value` out, and fails if there is no room for the text.
    pub fn ensure_room_for_text(&self, value: &Value) -> Result<(), Exhausted> {
        let mut length = 0_usize;
        self.visit(value, 0, &mut |text| length = length.saturating_add(go::json_length(text)))?;
        self.spend(length / 4)?;
        self.ensure_room(length)
    }

    /// A stable sort that pays a step for each comparison, and can stop between any two.
    pub fn sort_by<T: Copy>(
        &self,
        items: &mut [T],
        order: impl Fn(&T, &T) -> Ordering + Copy,
    ) -> Result<(), Exhausted> {
        if items.len() <= SORTED_AT_ONCE {
            items.sort_by(order);
            return self.spend(4 * items.len());
        }
        let (left, right) = items.split_at_mut(items.len() / 2);
        self.sort_by(left, order)?;
        self.sort_by(right, order)?;
        let (left, right) = (left.to_vec(), right.to_vec());
        let (mut left, mut right) = (left.into_iter().peekable(), right.into_iter().peekable());
        for place in items {
            self.spend(1)?;
            let is_first = |it: &T| left.peek().is_none_or(|other| order(it, other).is_lt());
            *place = right.next_if(is_first).or_else(|| left.next()).unwrap_or(*place);
        }
        Ok(())
    }

    pub fn in_use(&self) -> usize {
        self.held.get() + self.pinned.get()
    }

    /// Fails unless this many more bytes could be held. For checking before they are made.
    #[inline]
    pub fn ensure_room(&self, bytes: usize) -> Result<(), Exhausted> {
        match self.in_use().saturating_add(bytes) {
            total if total <= self.approved.get() => Ok(()),
            total if total <= self.max_bytes => self.ask(total),
            _ => Err(self.exhaust(Exhausted::Bytes(self.max_bytes))),
        }
    }

    /// Counts `bytes` as held, until the enclosing [`Budget::scope`] ends.
    #[inline]
    pub fn hold(&self, bytes: usize) -> Result<(), Exhausted> {
        self.ensure_room(bytes)?;
        self.held.update(|held| held + bytes);
        self.spend(bytes / (4 * BYTES_PER_STEP))
    }

    /// What is held from now on is released when the result is dropped.
    #[inline]
    pub fn scope(&self) -> Scope<'_> {
        Scope { budget: self, before: self.held.get() }
    }

    /// A place for what must outlive the scope in which it was built.
    pub fn pins(&self) -> Pins<'_> {
        Pins { budget: self, bytes: 0.into() }
    }
}

#[must_use]
pub struct Scope<'b> {
    budget: &'b Budget<'b>,
    before: usize,
}

impl Scope<'_> {
    fn built(&self) -> usize {
        self.budget.held.get().saturating_sub(self.before)
    }

    /// Releases all but what `result` may hold of it.
    #[inline]
    pub fn keep(mut self, result: &Value) -> Result<(), Exhausted> {
        if self.built() > 0 {
            self.before += self.built().min(self.budget.weigh(result)?);
        }
        Ok(())
    }
}

impl Drop for Scope<'_> {
    #[inline]
    fn drop(&mut self) {
        self.budget.held.update(|held| held.min(self.before));
    }
}

/// Bytes that count until this is dropped.
pub struct Pins<'b> {
    budget: &'b Budget<'b>,
    bytes: Cell<usize>,
}

impl Pins<'_> {
    /// Takes over what `scope` holds.
    pub fn take(&self, scope: Scope<'_>) {
        self.bytes.update(|bytes| bytes + scope.built());
        self.budget.pinned.update(|bytes| bytes + scope.built());
    }
}

impl Drop for Pins<'_> {
    fn drop(&mut self) {
        self.budget.pinned.update(|bytes| bytes - self.bytes.get());
    }
}
