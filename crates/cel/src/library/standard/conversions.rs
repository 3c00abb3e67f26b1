//! `int`, `string` and the other conversions.

use crate::EvalError;
use crate::error::{Fallible, fail};
use crate::eval::operators::{checked_int, checked_uint};
use crate::library::{Call, Function, function};
use crate::val::compare::as_double;
use crate::val::{Instant, Opaque, Outcome, Val, text};

pub(crate) const FUNCTIONS: &[Function] = &[
    function("dyn(A) dyn", |call| Ok(call.value(0))).direct(),
    function("type(A) type(A)", |call| Ok(Val::Type(call.value(0).type_name()))).direct(),
    function("bool(T) bool for bool|string", |call| match call.value(0) {
        Val::String(text) => parsed(parse_bool(text), "bool").map(Val::Bool),
        flag => Ok(flag),
    }),
    function("bytes(T) bytes for bytes|string", |call| match call.value(0) {
        Val::String(text) => Ok(Val::Bytes(text.as_bytes())),
        bytes => Ok(bytes),
    }),
    function("int(T) int for int|double|duration|string|timestamp|uint", to_int),
    function("uint(T) uint for uint|double|int|string", to_uint),
    function("double(T) double for double|int|string|uint", |call| match call.value(0) {
        Val::String(text) => parsed(parse_double(text), "double").map(Val::Double),
        number => as_double(number).map(Val::Double).ok_or_else(EvalError::no_overload),
    }),
    function(
        "string(T) string for string|bool|bytes|double|duration|int|timestamp|uint|net.IP|net.CIDR",
        to_string,
    ),
    function("duration(T) duration for duration|string", |call| match call.value(0) {
        Val::String(text) => {
            let nanoseconds = kanon_value::duration::parse(text).ok();
            parsed(nanoseconds, "google.protobuf.Duration").map(Val::Duration)
        }
        duration => Ok(duration),
    }),
    function("timestamp(T) timestamp for timestamp|int|string", |call| match call.value(0) {
        Val::String(text) => Instant::parse(text).map(Val::Timestamp),
        Val::Int(seconds) => Instant::from_seconds(seconds).map(Val::Timestamp),
        timestamp => Ok(timestamp),
    }),
];

fn parsed<T>(value: Option<T>, wanted: &str) -> Fallible<T> {
    value.map_or_else(|| fail!("type conversion error from 'string' to '{wanted}'"), Ok)
}

/// Go's `strconv.ParseBool`.
pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// A number too large for a double is an error, and only a word is infinite.
fn parse_double(text: &str) -> Option<f64> {
    let has_digits = text.bytes().any(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|number: &f64| number.is_finite() || !has_digits)
}

fn to_int<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    match call.value(0) {
        Val::Uint(number) => checked_int(number.try_into().ok()),
        Val::Double(number) => checked_int(
            (number > i64::MIN as f64 && number < i64::MAX as f64).then_some(number as i64),
        ),
        Val::String(text) => parsed(text.parse().ok(), "int").map(Val::Int),
        Val::Duration(nanoseconds) => Ok(Val::Int(nanoseconds)),
        Val::Timestamp(instant) => Ok(Val::Int(instant.seconds)),
        number => Ok(number),
    }
}

fn to_uint<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    match call.value(0) {
        Val::Int(number) => checked_uint(number.try_into().ok()),
        Val::Double(number) => {
            checked_uint((0.0..u64::MAX as f64).contains(&number).then_some(number as u64))
        }
        Val::String(text) => {
            parsed(text.parse().ok().filter(|_| !text.starts_with('+')), "uint").map(Val::Uint)
        }
        number => Ok(number),
    }
}

pub(crate) fn utf8(bytes: &[u8]) -> Fallible<&str> {
    str::from_utf8(bytes)
        .map_err(|_| EvalError::new("invalid UTF-8 in bytes, cannot convert to string"))
}

fn to_string<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    call.string(&match call.value(0) {
        text @ Val::String(_) => return Ok(text),
        Val::Bytes(bytes) => return utf8(bytes).map(Val::String),
        Val::Duration(nanoseconds) => text::duration(nanoseconds),
        Val::Timestamp(instant) => instant.to_string(),
        Val::Opaque(Opaque::Ip(address)) => address.to_string(),
        Val::Opaque(Opaque::Cidr(cidr)) => cidr.to_string(),
        scalar => text::plain(scalar),
    })
}
