//! What evaluating and compiling policies may spend, and what is said when that runs out.

use std::cell::Cell;
use std::sync::Arc;

use kanon_value::{Budget, Exhausted, FieldPath, MAX_DEPTH, Value};
use rustc_hash::FxHashSet;

use crate::{Effect, Environment, FieldError, Interruption, Limits, Policy, RuleResult};

/// The most that a compiled policy or exception may hold.
pub const MAX_POLICY_BYTES: usize = 32 << 20;
/// For what must be known even of a policy that has run out: which rules match, and their actions.
const SPARE_STEPS: u64 = 1_000_000;

/// Why a policy has no verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    #[error("the evaluation exceeded the limit of {0} steps for one policy")]
    Steps(u64),
    #[error("the evaluation exceeded the limit of {0} steps that a namespace's policies share")]
    SharedSteps(u64),
    #[error("the evaluation exceeded its memory limit of {0} bytes")]
    Bytes(usize),
    #[error("the evaluation met a value that nests more than {MAX_DEPTH} levels deep")]
    Depth,
    #[error(transparent)]
    Interrupted(Interruption),
}

pub(crate) fn spare() -> Budget<'static> {
    Budget::new(SPARE_STEPS, Budget::BYTES)
}

/// What the policies of one evaluation have spent so far. Namespaced policies share their steps,
/// and what they keep does not count against a cluster-wide one.
pub(crate) struct Accounts {
    kept_cluster_wide: Cell<usize>,
    kept_namespaced: Cell<usize>,
    steps_namespaced: Cell<u64>,
    spare_namespaced: Budget<'static>,
}

impl Default for Accounts {
    fn default() -> Self {
        let (kept_cluster_wide, kept_namespaced, steps_namespaced) = Default::default();
        Self { kept_cluster_wide, kept_namespaced, steps_namespaced, spare_namespaced: spare() }
    }
}

impl Accounts {
    /// Runs `work` with what `policy` may still spend.
    pub fn with_allowance<T>(
        &self,
        policy: &Policy,
        environment: &dyn Environment,
        limits: Limits,
        work: impl FnOnce(&Allowance<'_>) -> T,
    ) -> T {
        let is_namespaced = policy.kind().is_namespaced();
        let (of_cluster, of_namespace) = (self.kept_cluster_wide.get(), self.kept_namespaced.get());
        let (steps, counted, uncounted) = match is_namespaced {
            true => (self.steps_namespaced.get(), of_cluster + of_namespace, 0),
            false => (0, of_cluster, of_namespace),
        };
        let interruption = Cell::new(None);
        let supervisor = |bytes| {
            interruption.set(environment.proceed(policy, bytes + uncounted).err());
            interruption.get().is_none()
        };
        let own_spare = spare();
        let allowance = Allowance {
            budget: Budget::new(limits.steps, limits.bytes)
                .supervised(&supervisor)
                .resumed(steps, counted),
            spare: if is_namespaced { &self.spare_namespaced } else { &own_spare },
            kept: if is_namespaced { &self.kept_namespaced } else { &self.kept_cluster_wide },
            max_kept: if is_namespaced { limits.bytes / 2 } else { limits.bytes },
            is_namespaced,
            interruption: &interruption,
        };
        // For work that grows only with the size of the policy, such as matching its selectors.
        allowance.budget.owe(16 + policy.weight() / 1024);
        let done = work(&allowance);
        if is_namespaced {
            self.steps_namespaced.set(allowance.budget.spent());
        }
        done
    }
}

/// What one policy may spend in one stage.
pub(crate) struct Allowance<'a> {
    pub budget: Budget<'a>,
    pub spare: &'a Budget<'a>,
    kept: &'a Cell<usize>,
    max_kept: usize,
    is_namespaced: bool,
    interruption: &'a Cell<Option<Interruption>>,
}

impl Allowance<'_> {
    /// Fails if the budget has run out, in which case the results so far are incomplete.
    pub fn check(&self) -> Result<(), Stop> {
        self.budget.check().map_err(|exhausted| self.stop(exhausted))
    }

    #[cold]
    fn stop(&self, exhausted: Exhausted) -> Stop {
        match exhausted {
            Exhausted::Steps(limit) if self.is_namespaced => Stop::SharedSteps(limit),
            Exhausted::Steps(limit) => Stop::Steps(limit),
            Exhausted::Bytes(limit) => Stop::Bytes(limit),
            Exhausted::Depth => Stop::Depth,
            Exhausted::Interrupted => {
                Stop::Interrupted(self.interruption.get().unwrap_or(Interruption::CallerGone))
            }
        }
    }

    /// Counts `results`, and what `patched` adds to `object`, until the evaluation ends.
    pub fn keep(
        &self,
        results: &[RuleResult],
        object: &Value,
        patched: Option<&Value>,
    ) -> Result<(), Stop> {
        self.check()?;
        let bytes = results.iter().map(RuleResult::weight).sum::<usize>()
            + patched.map_or(0, |patched| growth(object, patched));
        if self.kept.get() + bytes > self.max_kept {
            self.budget.exhaust(Exhausted::Bytes(self.max_kept));
        }
        self.budget.hold(bytes).map_err(|exhausted| self.stop(exhausted))?;
        self.kept.update(|kept| kept + bytes);
        Ok(())
    }
}

impl Effect {
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Generate { object, .. } => object.weight(),
                Self::MutateTarget { original, patched, .. } => {
                    original.weight() + growth(original, patched)
                }
                Self::Delete => 0,
            }
    }
}

/// About the bytes of `after` that it does not share with `before`.
pub(crate) fn growth(before: &Value, after: &Value) -> usize {
    let address = |value: &Value| match value {
        Value::String(text) => text.as_ptr().addr(),
        Value::List(items) => Arc::as_ptr(items).addr(),
        Value::Map(map) => Arc::as_ptr(map).addr(),
        _ => 0,
    };
    match (before, after) {
        _ if address(before) == address(after) => 0,
        (Value::Map(old), Value::Map(map)) => {
            // Both are sorted.
            let mut old = old.iter().peekable();
            let changes = map.iter().map(|(key, value)| {
                while old.next_if(|(other, _)| other < key).is_some() {}
                match old.next_if(|(other, _)| other == key) {
                    Some((_, old)) => growth(old, value),
                    None => key.len() + value.weight(),
                }
            });
            size_of_val(map.entries()) + changes.sum::<usize>()
        }
        (Value::List(old), Value::List(items)) => {
            // A merge moves the elements that it does not change.
            let known: FxHashSet<usize> = old.iter().map(address).collect();
            let changed = items.iter().enumerate().filter(|(_, it)| !known.contains(&address(it)));
            let changes = changed.map(|(at, it)| growth(old.get(at).unwrap_or(&Value::Null), it));
            size_of_val(items.as_slice()) + changes.sum::<usize>()
        }
        _ => after.weight() - size_of::<Value>(),
    }
}

/// For compiling one policy or exception.
pub(crate) fn for_compiling() -> Budget<'static> {
    Budget::new(Budget::STEPS, MAX_POLICY_BYTES)
}

pub(crate) fn too_large() -> Vec<FieldError> {
    let cause = format!(
        "compiling this exceeds the limit of {} MiB or {} steps for one policy",
        MAX_POLICY_BYTES >> 20,
        Budget::STEPS
    );
    vec![FieldError::new(&FieldPath::of(&["spec"]), cause)]
}
