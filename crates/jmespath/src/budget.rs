//! Bounds the work of searches and the size of what they build.

use std::cell::Cell;

use kanon_value::{MAX_DEPTH, Value};

use crate::Error;

const MAX_STEPS: usize = 5_000_000;
/// How much text may be read or written for one step.
const BYTES_PER_STEP: usize = 8;

/// The steps that are left. Several searches may share one.
pub struct Budget(Cell<usize>);

impl Default for Budget {
    fn default() -> Self {
        Self(Cell::new(MAX_STEPS))
    }
}

impl Budget {
    #[inline]
    pub(crate) fn spend(&self, steps: usize) -> Result<(), Error> {
        let Some(left) = self.0.get().checked_sub(steps) else {
            return Err(Error::Limit("more than 5,000,000 steps"));
        };
        self.0.set(left);
        Ok(())
    }

    pub fn spend_on_text(&self, length: usize) -> Result<(), Error> {
        self.spend(length / BYTES_PER_STEP)
    }

    /// Pays for looking at a text, or at each direct member of a list or map.
    pub(crate) fn spend_on_surface(&self, value: &Value) -> Result<(), Error> {
        match value {
            Value::String(text) => self.spend_on_text(text.len()),
            Value::List(items) => self.spend(items.len()),
            Value::Map(map) => self.spend(map.len()),
            _ => Ok(()),
        }
    }

    /// Pays for all of `value`. Values share memory, so without this `[@, @] | [@, @] | …` would
    /// cheaply build one that takes for ever to print or compare.
    pub fn spend_on_whole(&self, value: &Value) -> Result<(), Error> {
        self.spend_at_depth(value, 0)
    }

    fn spend_at_depth(&self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(Error::Limit("a value nests more than 200 levels deep"));
        }
        self.spend_on_surface(value)?;
        match value {
            Value::List(items) => {
                items.iter().try_for_each(|it| self.spend_at_depth(it, depth + 1))
            }
            Value::Map(map) => map.iter().try_for_each(|(key, item)| {
                self.spend_on_text(key.len())?;
                self.spend_at_depth(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}
