//! The `math` extension.

use std::cmp::Ordering;

use crate::EvalError;
use crate::error::fail;
use crate::eval::operators::checked_int;
use crate::library::{Call, Function, function};
use crate::val::compare::{as_double, order};
use crate::val::{List, Outcome, Val};

/// Declares `math.least` or `math.greatest`, beside other functions.
macro_rules! with_extremes {
    ($($name:literal => $run:expr,)+ ; $($other:expr,)+) => {&[
        $(
            function(concat!($name, "(T) T for double|int|uint"), $run),
            function(concat!($name, "(list(T)) T for double|int|uint"), $run),
            function(concat!($name, "(T, T) T for double|int|uint"), $run),
            function(concat!($name, "(int, T) dyn for double|uint"), $run),
            function(concat!($name, "(uint, T) dyn for double|int"), $run),
            function(concat!($name, "(double, T) dyn for int|uint"), $run),
        )+
        $($other,)+
    ]};
}

pub(crate) const FUNCTIONS: &[Function] = with_extremes! {
    "math.least" => |call| extreme(call, "math.@min", Ordering::Less),
    "math.greatest" => |call| extreme(call, "math.@max", Ordering::Greater),
    ;
    function("math.ceil(double) double", |call| Ok(Val::Double(call.double(0)?.ceil()))),
    function("math.floor(double) double", |call| Ok(Val::Double(call.double(0)?.floor()))),
    function("math.round(double) double", |call| Ok(Val::Double(call.double(0)?.round()))),
    function("math.trunc(double) double", |call| Ok(Val::Double(call.double(0)?.trunc()))),
    function("math.isInf(double) bool", |call| Ok(Val::Bool(call.double(0)?.is_infinite()))),
    function("math.isNaN(double) bool", |call| Ok(Val::Bool(call.double(0)?.is_nan()))),
    function("math.isFinite(double) bool", |call| Ok(Val::Bool(call.double(0)?.is_finite()))),
    function("math.abs(T) T for double|int|uint", abs),
    function("math.sign(T) T for double|int|uint", sign),
    function("math.sqrt(T) double for double|int|uint", sqrt),
    function("math.bitAnd(T, T) T for int|uint", |call| bitwise(call, |a, b| a & b)),
    function("math.bitOr(T, T) T for int|uint", |call| bitwise(call, |a, b| a | b)),
    function("math.bitXor(T, T) T for int|uint", |call| bitwise(call, |a, b| a ^ b)),
    function("math.bitNot(T) T for int|uint", |call| bitwise(call, |a, _| !a)),
    function("math.bitShiftLeft(T, int) T for int|uint", shift_left),
    function("math.bitShiftRight(T, int) T for int|uint", shift_right),
};

fn extreme<'a>(call: &Call<'_, 'a>, name: &str, wanted: Ordering) -> Outcome<'a> {
    let numbers = call.items(0).unwrap_or(List::Built(call.arguments));
    let Some(mut best) = numbers.get(0) else {
        return fail!("{name}(list) argument must not be empty");
    };
    for number in numbers.iter().skip(1) {
        match order(number, best) {
            Ok(ordering) if ordering == wanted => best = number,
            Ok(_) => {}
            Err(cause) => return fail!("{cause}: {name}"),
        }
    }
    match best {
        Val::Int(number) => Ok(Val::Int(number)),
        Val::Uint(number) => Ok(Val::Uint(number)),
        Val::Double(number) => Ok(Val::Double(number)),
        _ => fail!("no such overload: {name}"),
    }
}

fn abs<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    match call.value(0) {
        Val::Int(number) => checked_int(number.checked_abs()),
        Val::Double(number) => Ok(Val::Double(number.abs())),
        unsigned => Ok(unsigned),
    }
}

fn sign<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    Ok(match call.value(0) {
        Val::Int(number) => Val::Int(number.signum()),
        Val::Uint(number) => Val::Uint(number.min(1)),
        Val::Double(0.0) => Val::Double(0.0),
        _ => Val::Double(call.double(0)?.signum()),
    })
}

fn sqrt<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    as_double(call.value(0))
        .map(|number| Val::Double(number.sqrt()))
        .ok_or_else(EvalError::no_overload)
}

/// Combines the arguments' bits into a number of the first one's type.
fn bitwise<'a>(call: &Call<'_, 'a>, combine: fn(u64, u64) -> u64) -> Outcome<'a> {
    let bits = |index| match call.value(index) {
        Val::Int(number) => number.cast_unsigned(),
        Val::Uint(number) => number,
        _ => 0,
    };
    let result = combine(bits(0), bits(1));
    Ok(if let Val::Int(_) = call.value(0) {
        Val::Int(result.cast_signed())
    } else {
        Val::Uint(result)
    })
}

fn shift<'a>(call: &Call<'_, 'a>, name: &str, shift: fn(u64, u64) -> u64) -> Outcome<'a> {
    match call.int(1)? {
        offset @ ..0 => fail!("math.{name}() negative offset: {offset}"),
        0..64 => bitwise(call, shift),
        _ => bitwise(call, |_, _| 0),
    }
}

fn shift_left<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    shift(call, "bitShiftLeft", |bits, offset| bits << offset)
}

fn shift_right<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    shift(call, "bitShiftRight", |bits, offset| bits >> offset)
}
