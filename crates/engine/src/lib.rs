//! Compiles policies and exceptions, and decides.
//!
//! [`compile`] turns each document into a [`Compiled`] item, and a [`PolicySet`] indexes them.
//! [`admit`] decides a [`Request`] by the set, and [`scan()`] judges a stored object. Both are built on
//! [`Evaluation`], which runs one [`Stage`] at a time. Nothing here does I/O or reads a clock: the
//! caller supplies both as an [`Environment`].

mod access;
pub mod admission;
mod api_path;
mod budget;
mod catalog;
pub mod cel_policy;
pub mod checks;
pub mod classic;
mod environment;
mod evaluation;
mod exception_index;
mod exception_use;
mod footprint;
pub mod global_context;
pub mod images;
mod kind;
pub mod labels;
pub mod patch;
pub mod pod_security;
mod policy;
mod reads;
pub mod report;
mod request;
mod result;
mod roles;
pub mod scan;
mod set;
mod settings;
pub mod stopwatch;
pub mod trace;
pub mod workload;

pub use admission::admit;
pub use budget::{MAX_POLICY_BYTES, Stop};
pub use catalog::{Catalog, Served};
pub use environment::{
    Environment, HttpRequest, HttpResponse, Interruption, Isolated, LookupError, Method, Presets,
    ResourceName, ResourceQuery,
};
pub use evaluation::{Evaluation, Rules};
pub use exception_use::assess_exceptions;
pub use footprint::Footprint;
pub use kanon_api::FieldError;
pub use kanon_api::admission::FailurePolicy;
pub use kanon_api::policy_kind::{PolicyFamily, PolicyKind, Stage};
pub use kanon_api::report::Outcome;
pub use kind::{ApiResource, GroupVersionKind, GroupVersionResource, KindSelector};
pub use policy::{
    Compiled, Exception, ExceptionId, Interest, ObjectName, Policy, PolicyId, ResourceKey, Traits,
    compile, compile_partly,
};
pub use reads::{GlobalEntries, Reads};
pub use request::{
    InvalidRequest, Operation, Operations, Origin, Payload, Request, Requested, User,
};
pub use result::{Actions, Cause, CloneSource, Effect, PolicyResult, RuleResult};
pub use roles::RoleIndex;
pub use scan::scan;
pub use set::PolicySet;
pub use settings::{ExceptionScope, Limits, Settings};
