//! JSON Patch (RFC 6902) on the shared value, which copies only what a patch touches.

mod apply;
mod diff;

pub use apply::{PatchError, apply};
pub(crate) use apply::{apply_leniently, apply_within, check_size};
pub use diff::diff;
