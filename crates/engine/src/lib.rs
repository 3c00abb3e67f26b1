//! Compiles policies and exceptions, and decides.
//!
//! [`compile`] turns each document into a [`Compiled`] item, a [`PolicySet`] indexes them, and an
//! [`Evaluation`] runs one [`Request`] through the set, one [`Stage`] at a time. Nothing here does
//! I/O or reads a clock: the caller supplies both as an [`Environment`].

mod access;
mod api_path;
mod budget;
pub mod cel_policy;
pub mod checks;
pub mod classic;
mod environment;
mod evaluation;
pub mod images;
mod kind;
pub mod patch;
pub mod pod_security;
mod policy;
mod reads;
pub mod report;
mod request;
mod result;
mod set;
mod settings;
pub mod stopwatch;
pub mod trace;

pub use budget::{MAX_POLICY_BYTES, Stop};
pub use environment::{
    Environment, HttpRequest, HttpResponse, Interruption, Isolated, LookupError, Method, Presets,
    ResourceName, ResourceQuery,
};
pub use evaluation::{Evaluation, Rules};
pub use kanon_api::FieldError;
pub use kanon_api::admission::FailurePolicy;
pub use kanon_api::policy_kind::{PolicyFamily, PolicyKind, Stage};
pub use kanon_api::report::Outcome;
pub use kind::{ApiResource, GroupVersionKind, GroupVersionResource, KindSelector};
pub use policy::{
    Compiled, Exception, ExceptionId, Interest, ObjectName, Policy, PolicyId, Subject, Traits,
    compile, compile_partly,
};
pub use reads::{GlobalEntries, Reads};
pub use request::{Operation, Operations, Origin, Payload, Request, Requested, User};
pub use result::{Actions, Cause, CloneSource, Effect, PolicyResult, RuleResult};
pub use set::PolicySet;
pub use settings::{ExceptionScope, Limits, Settings};
