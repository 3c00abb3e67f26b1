//! What policies in HTTP and Envoy mode see of a request, and the answers that they build.

pub(crate) mod envoy;
pub(super) mod http;
pub(super) mod jwt;
pub(super) mod mcp;
pub(crate) mod zeroed;

use crate::Type;

/// The type of this name, if expressions may read its fields.
pub(super) fn object_type(name: &str) -> Option<Type> {
    match name {
        http::RESPONSE => Some(Type::http_response()),
        jwt::TOKEN => Some(jwt::token_type()),
        mcp::REQUEST => Some(mcp::request_type()),
        _ => envoy::response_part(name),
    }
}

/// An object type with the `strings` and the `others` as its fields.
fn message<const N: usize>(
    name: &str,
    strings: &[&'static str],
    others: [(&'static str, Type); N],
) -> Type {
    Type::zeroed_object(name, strings.iter().map(|field| (*field, Type::String)).chain(others))
}
