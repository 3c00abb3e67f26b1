//! JSON Patch (RFC 6902) on the shared value, which copies only what a patch touches.

mod apply;
mod diff;

pub(crate) use apply::check_size;
pub use apply::{PatchError, apply, apply_leniently};
pub use diff::diff;
