//! The Kubernetes API, untyped: every object is a [`kanon_value::Value`].

mod access;
mod allowance;
mod client;
mod collection;
mod discovery;
mod error;
mod list;
pub mod metadata;
mod mirror;

pub mod storage_version;
#[cfg(test)]
mod tests;
mod transport;
mod unparsed;
mod watch;
mod webhook_kind;

pub use access::Access;
pub use allowance::Allowance;
pub use client::{Client, ConnectError, Patch};
pub use collection::Collection;
pub use discovery::Discovery;
pub use error::ApiError;
pub use kanon_engine::{Catalog, Served};
pub use list::Pager;
pub use mirror::{Change, Mirror, Quota};
pub use unparsed::{Identity, Unparsed};
pub use watch::WatchEvent;
pub use webhook_kind::{WEBHOOK_MANAGED_BY, WebhookKind, webhook_label};
