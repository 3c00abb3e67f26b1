//! Resource quantities.

use kanon_value::Quantity;

use crate::EvalError;
use crate::error::{Fallible, fail};
use crate::library::{Call, Function, function};
use crate::val::{Opaque, Val};

pub(crate) const FUNCTIONS: &[Function] = &[
    function("quantity(string) kubernetes.Quantity", |call| {
        call.opaque(Opaque::Quantity(call.str(0)?.parse().map_err(EvalError::new)?))
    }),
    function("isQuantity(string) bool", |call| {
        Ok(Val::Bool(call.str(0)?.parse::<Quantity>().is_ok()))
    }),
    function("sign(kubernetes.Quantity) int", |call| Ok(Val::Int(quantity(call, 0)?.sign()))),
    function("<kubernetes.Quantity>.sign() int", |call| Ok(Val::Int(quantity(call, 0)?.sign()))),
    function("<kubernetes.Quantity>.isGreaterThan(kubernetes.Quantity) bool", |call| {
        Ok(Val::Bool(quantity(call, 0)? > quantity(call, 1)?))
    }),
    function("<kubernetes.Quantity>.isLessThan(kubernetes.Quantity) bool", |call| {
        Ok(Val::Bool(quantity(call, 0)? < quantity(call, 1)?))
    }),
    function("<kubernetes.Quantity>.compareTo(kubernetes.Quantity) int", |call| {
        Ok(Val::Int(quantity(call, 0)?.cmp(&quantity(call, 1)?) as i64))
    }),
    function("<kubernetes.Quantity>.asApproximateFloat() double", |call| {
        Ok(Val::Double(quantity(call, 0)?.as_f64()))
    }),
    function("<kubernetes.Quantity>.isInteger() bool", |call| {
        Ok(Val::Bool(quantity(call, 0)?.as_i64().is_some()))
    }),
    function("<kubernetes.Quantity>.asInteger() int", |call| match quantity(call, 0)?.as_i64() {
        Some(number) => Ok(Val::Int(number)),
        None => fail!("cannot convert value to integer"),
    }),
    function(
        "<kubernetes.Quantity>.add(T) kubernetes.Quantity for kubernetes.Quantity|int",
        |call| call.opaque(Opaque::Quantity(quantity(call, 0)? + quantity(call, 1)?)),
    ),
    function(
        "<kubernetes.Quantity>.sub(T) kubernetes.Quantity for kubernetes.Quantity|int",
        |call| call.opaque(Opaque::Quantity(quantity(call, 0)? - quantity(call, 1)?)),
    ),
];

fn quantity(call: &Call<'_, '_>, index: usize) -> Fallible<Quantity> {
    match call.value(index) {
        Val::Opaque(Opaque::Quantity(quantity)) => Ok(*quantity),
        _ => call.int(index).map(Quantity::from),
    }
}
