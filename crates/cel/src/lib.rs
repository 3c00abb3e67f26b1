//! CEL with the Kubernetes and Kyverno libraries.
//!
//! An [`Env`] compiles an expression into a [`Program`], once. An [`Evaluation`] runs a policy's
//! programs against one request: it borrows the request's JSON from an [`Activation`], asks a
//! [`Host`] for everything else, and builds what it must in an [`Arena`].

mod admission_types;
pub mod ast;
mod check;
mod env;
mod error;
mod eval;
mod host;
mod library;
mod limits;
mod output;
mod program;
mod syntax;
mod types;
mod val;

pub use env::{Env, Libraries};
pub use error::{CompileError, EvalError, Issue};
pub use eval::{Arena, Derivation, Evaluation, Step};
pub use host::{
    AccessCheck, AccessDecision, Activation, Host, HostError, HttpCall, HttpReply, ResourceRef,
};

pub use output::Output;
pub use program::{Effect, Program};
pub use syntax::parse;
pub use types::{ObjectType, Type};
