//! Reads the user's files, remembering where everything came from.

mod context;
mod fields;
mod git;
mod payloads;
mod place;
mod policies;
pub mod resources;
mod user_info;
mod values;

pub use context::{ClusterResources, Context};
pub use fields::{Fields, Written, old_schema_notice};
pub use git::{Checkout, GitOptions, is_url};
pub use payloads::PayloadOptions;
pub use place::{Depth, Place, Unparsed};
pub use policies::Policies;
pub use user_info::user_info;
pub use values::{Values, is_rule_or_its_autogen, take_operation};
