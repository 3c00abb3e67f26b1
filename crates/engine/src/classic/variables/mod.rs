//! Variables: what `{{ }}` can see, and how it is substituted.

mod built_in;
mod context;
mod query;
mod references;
mod scope;
mod template;

pub(crate) use built_in::{BuiltIns, Memo};
pub(crate) use context::ContextEntries;
pub(crate) use query::Query;
pub(crate) use references::resolve as resolve_references;
pub(crate) use scope::Scope;
pub use scope::split_dotted;
pub(crate) use template::{MAX_ROUNDS, Template};
pub use template::{has_markup, has_variables, innermost_variables};
