//! Policies written in CEL: Kyverno's `policies.kyverno.io` kinds, Kubernetes' native admission
//! policies, and the CEL parts of classic rules.
//!
//! A [`CelPolicy`] has one body, which runs on what its constraints select, or through autogen on a
//! workload's Pods. Every body evaluates its expressions in a `Scope` over a `Frame`, which supplies
//! variables and lookups.

mod authorizing;
mod autogen;
mod binding;
mod cause;
mod compiler;
mod deleting;
mod exception;
mod exception_names;
mod expression;
mod frame;
mod generating;
mod host;
mod image_validating;
mod matching;
mod merge;
mod mutating;
mod mutation;
mod native;
mod policy;
mod reads;
mod rule;
mod spec;
mod targets;
mod template;
#[cfg(test)]
mod tests;
mod validating;

pub use binding::Binding;
pub use cause::Cause;
pub(crate) use exception::CelException;
pub(crate) use expression::Conditions;
pub(crate) use frame::Memo;
pub use policy::{CelPolicy, MatchCriteria};
pub(crate) use rule::RuleValidation;
pub use spec::{Spec, Switches};
