//! The libraries of Kubernetes' API server.

pub(super) mod authorizer;
pub(super) mod formats;
pub(super) mod lists;
pub(super) mod network;
pub(super) mod quantity;
pub(super) mod semver;
pub(super) mod url;

use super::{Function, function};

pub(super) const JSON_PATCH: &[Function] =
    &[function("jsonpatch.escapeKey(string) string", |call| {
        call.string(&call.str(0)?.replace('~', "~0").replace('/', "~1"))
    })];
