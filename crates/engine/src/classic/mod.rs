//! The `kyverno.io` kinds: ClusterPolicy, Policy, the cleanup policies and their exceptions.

mod action;
mod autogen;
mod cause;
mod cleanup;
mod compiler;
mod conditions;
mod exception;
mod fault;
mod generate;
mod matching;
mod mutate;
mod operator;
mod pattern;
mod policy;
mod prerequisites;
mod reads;
mod rule;
mod validate;
mod variables;

pub(crate) use autogen::has_nested_json_patch;
pub use autogen::{CONTROLLERS_ANNOTATION, autogen_obstacle};
pub use cause::{Cause, Exemption, PatternFailure};
pub use cleanup::CleanupPolicy;
pub(crate) use compiler::Compiler;
pub(crate) use conditions::Conditions;
pub(crate) use exception::RuleException;
pub use fault::Fault;
use fault::FaultKind;
pub use matching::FilterUse;
pub use pattern::{Anchor, Comparison, Mismatch};
pub use policy::RulePolicy;
pub(crate) use reads::QueryInput;
pub use rule::Rule;
pub(crate) use rule::RuleRun;
pub(crate) use variables::{Memo, Query, Scope, Template, resolve_references};
pub use variables::{has_markup, innermost_variables, split_dotted};
