//! HTTP mode.

use super::{mcp, message, zeroed};
use crate::Type;
use crate::admission_types::shared;
use crate::library::{Call, Function, function};
use crate::val::{List, Outcome, Val};

pub(super) const RESPONSE: &str = "http.CheckResponse";
const OK: &str = "http.CheckResponseOk";
const DENIED: &str = "http.CheckResponseDenied";

pub(crate) const FUNCTIONS: &[Function] = &[
    function("http.Allowed() http.CheckResponseOk", |call| call.record_of(OK, &[])),
    function("http.Denied(string) http.CheckResponseDenied", |call| {
        call.record_of(DENIED, &[("reason", call.value(0))])
    }),
    function("<http.CheckResponseOk>.Response() http.CheckResponse", |call| {
        call.record_of(RESPONSE, &[("ok", call.value(0))])
    }),
    function("<http.CheckResponseDenied>.Response() http.CheckResponse", |call| {
        call.record_of(RESPONSE, &[("denied", call.value(0))])
    }),
    function("<http.CheckRequestAttributes>.Header(string) list(string)", |call| {
        values(call, "header", &canonical_header(call.str(1)?))
    })
    .direct(),
    function("<http.CheckRequestAttributes>.QueryParam(string) list(string)", |call| {
        values(call, "query", call.str(1)?)
    })
    .direct(),
];

/// `Content-Type` for `content-type`.
fn canonical_header(name: &str) -> String {
    let mut starts_word = true;
    let canonical =
        name.chars().map(|character| match std::mem::replace(&mut starts_word, character == '-') {
            true => character.to_ascii_uppercase(),
            false => character.to_ascii_lowercase(),
        });
    canonical.collect()
}

fn values<'a>(call: &Call<'_, 'a>, field: &str, key: &str) -> Outcome<'a> {
    call.charge(call.value(0).weight() + key.len())?;
    let found = if let Some(Val::Map(map)) = zeroed::find(call.value(0), field) {
        map.field(key)
    } else {
        None
    };
    Ok(found.unwrap_or(Val::List(List::Built(&[]))))
}

impl Type {
    /// `object` in HTTP mode. Its value is the payload's JSON, in which any field may be absent.
    pub fn http_request() -> Self {
        shared!({
            let lists = Type::map(Type::String, Type::list(Type::String));
            let attributes = message(
                "http.CheckRequestAttributes",
                &["method", "host", "protocol", "scheme", "path", "fragment"],
                [
                    ("header", lists.clone()),
                    ("query", lists),
                    ("contentLength", Type::Int),
                    ("body", Type::Bytes),
                ],
            );
            let mcp = message("http.MCPCheckData", &[], [("request", mcp::request_type())]);
            message("http.CheckRequest", &[], [("attributes", attributes), ("mcp", mcp)])
        })
    }

    /// What a validation gives in HTTP mode. As JSON it is `{ok: {}}` or `{denied: {reason}}`.
    pub fn http_response() -> Self {
        message(
            RESPONSE,
            &[],
            [("ok", message(OK, &[], [])), ("denied", message(DENIED, &["reason"], []))],
        )
    }
}
