//! Lets a caller time each rule, since the engine reads no clock.

use crate::{Policy, RuleResult};

/// The name of the lap that a classic policy's `matchConditions` take.
pub const MATCH_CONDITIONS: &str = "(matchConditions)";

pub trait Stopwatch {
    /// A policy is about to run.
    fn start(&self);

    /// The time since the last call went to `rule`, which found `results`. A policy that has no
    /// rules is one lap with an empty name.
    fn lap(&self, policy: &Policy, rule: &str, results: &[RuleResult]);
}
