//! Envoy mode: the messages of Envoy's external authorization API.

use super::message;
use crate::Type;
use crate::admission_types::shared;
use crate::library::{Call, Function, function};
use crate::val::{List, Outcome, Val};

/// The full name of a message, or a declaration with such names in it.
macro_rules! named {
    (Ok) => { "envoy.service.auth.v3.OkHttpResponse" };
    (Denied) => { "envoy.service.auth.v3.DeniedHttpResponse" };
    (Response) => { "envoy.service.auth.v3.CheckResponse" };
    (Header) => { "envoy.config.core.v3.HeaderValueOption" };
    (Parameter) => { "envoy.config.core.v3.QueryParameter" };
    ($text:literal) => { $text };
    ($($part:tt)+) => { concat!($(named!($part)),+) };
}

const RESPONSE: &str = named!(Response);
const GRPC_OK: i64 = 0;
const GRPC_PERMISSION_DENIED: i64 = 7;

pub(crate) const FUNCTIONS: &[Function] = &[
    function(named!("envoy.Allowed() " Ok), |call| call.record_of(named!(Ok), &[])),
    function(named!("envoy.Denied(int) " Denied), |call| {
        let status = call.record_of("envoy.type.v3.HttpStatus", &[("code", call.value(0))])?;
        call.record_of(named!(Denied), &[("status", status)])
    }),
    function(named!("envoy.Header(string, string) " Header), |call| header(call, 0)),
    function(named!("envoy.QueryParam(string, string) " Parameter), |call| parameter(call, 0)),
    function(named!("<" Denied ">.WithBody(string) " Denied), |call| {
        set(call, "body", call.value(1))
    }),
    function(named!("<T>.WithHeader(" Header ") T for " Ok "|" Denied), |call| {
        append(call, "headers", call.value(1))
    }),
    function(named!("<T>.WithHeader(string, string) T for " Ok "|" Denied), |call| {
        append(call, "headers", header(call, 1)?)
    }),
    function(named!("<" Ok ">.WithoutHeader(string) " Ok), |call| {
        append(call, "headers_to_remove", call.value(1))
    }),
    function(named!("<" Ok ">.WithResponseHeader(" Header ") " Ok), |call| {
        append(call, "response_headers_to_add", call.value(1))
    }),
    function(named!("<" Ok ">.WithResponseHeader(string, string) " Ok), |call| {
        append(call, "response_headers_to_add", header(call, 1)?)
    }),
    function(named!("<" Ok ">.WithQueryParam(" Parameter ") " Ok), |call| {
        append(call, "query_parameters_to_set", call.value(1))
    }),
    function(named!("<" Ok ">.WithQueryParam(string, string) " Ok), |call| {
        append(call, "query_parameters_to_set", parameter(call, 1)?)
    }),
    function(named!("<" Ok ">.WithoutQueryParam(string) " Ok), |call| {
        append(call, "query_parameters_to_remove", call.value(1))
    }),
    function(named!("<" Header ">.KeepEmptyValue() " Header), |call| {
        set(call, "keep_empty_value", Val::Bool(true))
    }),
    function(named!("<" Header ">.KeepEmptyValue(bool) " Header), |call| {
        set(call, "keep_empty_value", Val::Bool(call.bool(1)?))
    }),
    function(named!("<" Ok ">.Response() " Response), |call| respond(call, GRPC_OK, "ok_response")),
    function(named!("<" Denied ">.Response() " Response), |call| {
        respond(call, GRPC_PERMISSION_DENIED, "denied_response")
    }),
    function(named!("<" Response ">.WithMessage(string) " Response), |call| {
        let status = call.field("status").unwrap_or(Val::Null);
        set(call, "status", call.extend(status.type_name(), status, &[("message", call.value(1))])?)
    }),
    function(named!("<" Response ">.WithMetadata(map(string, dyn)) " Response), |call| {
        set(call, "dynamic_metadata", call.value(1))
    }),
];

fn pair<'a>(call: &Call<'_, 'a>, type_name: &'static str, first: usize) -> Outcome<'a> {
    call.record_of(type_name, &[("key", call.value(first)), ("value", call.value(first + 1))])
}

fn header<'a>(call: &Call<'_, 'a>, first: usize) -> Outcome<'a> {
    call.record_of(
        named!(Header),
        &[("header", pair(call, "envoy.config.core.v3.HeaderValue", first)?)],
    )
}

fn parameter<'a>(call: &Call<'_, 'a>, first: usize) -> Outcome<'a> {
    pair(call, named!(Parameter), first)
}

fn set<'a>(call: &Call<'_, 'a>, field: &'static str, value: Val<'a>) -> Outcome<'a> {
    call.extend(call.value(0).type_name(), call.value(0), &[(field, value)])
}

fn append<'a>(call: &Call<'_, 'a>, field: &'static str, item: Val<'a>) -> Outcome<'a> {
    let items =
        if let Some(Val::List(items)) = call.field(field) { items } else { List::Built(&[]) };
    set(call, field, call.list(items.len() + 1, items.iter().chain([item]))?)
}

fn respond<'a>(call: &Call<'_, 'a>, code: i64, field: &'static str) -> Outcome<'a> {
    let status = call.record_of("google.rpc.Status", &[("code", Val::Int(code))])?;
    call.record_of(RESPONSE, &[("status", status), (field, call.value(0))])
}

/// The type of a message that a response is made of, and that an expression may write out.
pub(crate) fn response_part(name: &str) -> Option<Type> {
    const STATUS: &str = "google.rpc.Status";
    const HTTP_STATUS: &str = "envoy.type.v3.HttpStatus";
    const HEADER_VALUE: &str = "envoy.config.core.v3.HeaderValue";
    let list_of = |name| response_part(name).map(Type::list);
    let (strings, metadata) = (Type::list(Type::String), Type::map(Type::String, Type::Dyn));
    Some(match name {
        STATUS => message(name, &["message"], [("code", Type::Int)]),
        HTTP_STATUS => message(name, &[], [("code", Type::Int)]),
        HEADER_VALUE => message(name, &["key", "value"], [("raw_value", Type::Bytes)]),
        named!(Parameter) => message(name, &["key", "value"], []),
        named!(Header) => {
            let fields = [
                ("header", response_part(HEADER_VALUE)?),
                ("append", Type::Bool),
                ("append_action", Type::Int),
                ("keep_empty_value", Type::Bool),
            ];
            message(name, &[], fields)
        }
        named!(Denied) => {
            let fields =
                [("status", response_part(HTTP_STATUS)?), ("headers", list_of(named!(Header))?)];
            message(name, &["body"], fields)
        }
        named!(Ok) => {
            let fields = [
                ("headers", list_of(named!(Header))?),
                ("headers_to_remove", strings.clone()),
                ("response_headers_to_add", list_of(named!(Header))?),
                ("query_parameters_to_set", list_of(named!(Parameter))?),
                ("query_parameters_to_remove", strings),
                ("dynamic_metadata", metadata),
            ];
            message(name, &[], fields)
        }
        RESPONSE => {
            let fields = [
                ("status", response_part(STATUS)?),
                ("ok_response", response_part(named!(Ok))?),
                ("denied_response", response_part(named!(Denied))?),
                ("dynamic_metadata", metadata),
            ];
            message(name, &[], fields)
        }
        _ => return None,
    })
}

fn request() -> Type {
    let core = |name: &str| format!("envoy.config.core.v3.{name}");
    let context = |name: &str| format!("envoy.service.auth.v3.AttributeContext{name}");
    let strings = Type::map(Type::String, Type::String);
    let socket = message(
        &core("SocketAddress"),
        &["address", "named_port", "resolver_name"],
        [("port_value", Type::Uint), ("ipv4_compat", Type::Bool)],
    );
    let pipe = message(&core("Pipe"), &["path"], [("mode", Type::Uint)]);
    let address = message(&core("Address"), &[], [("socket_address", socket), ("pipe", pipe)]);
    let peer = message(
        &context(".Peer"),
        &["service", "principal", "certificate"],
        [("address", address), ("labels", strings.clone())],
    );
    let http = message(
        &context(".HttpRequest"),
        &["id", "method", "path", "host", "scheme", "query", "fragment", "protocol", "body"],
        [("headers", strings.clone()), ("size", Type::Int), ("raw_body", Type::Bytes)],
    );
    let by_filter = Type::map(Type::String, Type::map(Type::String, Type::Dyn));
    let metadata = message(&core("Metadata"), &[], [("filter_metadata", by_filter)]);
    let fields = [
        ("source", peer.clone()),
        ("destination", peer),
        (
            "request",
            message(&context(".Request"), &[], [("time", Type::Timestamp), ("http", http)]),
        ),
        ("context_extensions", strings),
        ("metadata_context", metadata.clone()),
        ("route_metadata_context", metadata),
        ("tls_session", message(&context(".TLSSession"), &["sni"], [])),
    ];
    message(
        "envoy.service.auth.v3.CheckRequest",
        &[],
        [("attributes", message(&context(""), &[], fields))],
    )
}

impl Type {
    /// `object` in Envoy mode. Its value is the payload's JSON, with names in either of protobuf's
    /// spellings.
    pub fn envoy_request() -> Self {
        shared!(request())
    }

    /// What a validation gives in Envoy mode. As JSON it has `status` and either `ok_response` or
    /// `denied_response`, whose own `status.code` is the HTTP status.
    pub fn envoy_response() -> Self {
        response_part(RESPONSE).unwrap_or(Self::Dyn)
    }
}
