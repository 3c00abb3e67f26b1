//! Sums, extremes and searches over lists.

use std::cmp::Ordering;

use crate::EvalError;
use crate::ast::Operator;
use crate::error::{Fallible, fail};
use crate::library::{Call, Function, function};
use crate::val::compare::is_ordered;
use crate::val::{Outcome, Val};

pub(crate) const FUNCTIONS: &[Function] = &[
    function(
        "<list(T)>.isSorted() bool for int|uint|double|bool|duration|timestamp|string|bytes",
        is_sorted,
    ),
    function(
        "<list(T)>.min() T for int|uint|double|bool|duration|timestamp|string|bytes",
        |call| extreme(call, "min", Ordering::Greater),
    ),
    function(
        "<list(T)>.max() T for int|uint|double|bool|duration|timestamp|string|bytes",
        |call| extreme(call, "max", Ordering::Less),
    ),
    function("<list(int)>.sum() int", |call| sum(call, Val::Int(0))),
    function("<list(uint)>.sum() uint", |call| sum(call, Val::Uint(0))),
    function("<list(double)>.sum() double", |call| sum(call, Val::Double(0.0))),
    function("<list(duration)>.sum() duration", |call| sum(call, Val::Duration(0))),
    function("<list(A)>.indexOf(A) int", |call| {
        Ok(call.position(call.items(0)?, call.value(1))?.map_or(Val::Int(-1), Val::count))
    }),
    function("<list(A)>.lastIndexOf(A) int", last_index_of),
];

/// Whether `left` compares with `right` in this way. As in Kubernetes, ordered values of different
/// types compare in no way, and that is not an error.
fn compares(call: &Call<'_, '_>, left: Val<'_>, way: Ordering, right: Val<'_>) -> Fallible<bool> {
    match call.order(left, right) {
        Err(error) if error.is_limit() => Err(error),
        Err(_) if !is_ordered(right) => Err(EvalError::no_overload()),
        ordering => Ok(ordering == Ok(way)),
    }
}

fn is_sorted<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let list = call.items(0)?;
    for (earlier, later) in list.iter().zip(list.iter().skip(1)) {
        if compares(call, earlier, Ordering::Greater, later)? {
            return Ok(Val::Bool(false));
        }
    }
    Ok(Val::Bool(true))
}

fn extreme<'a>(call: &Call<'_, 'a>, name: &str, loses: Ordering) -> Outcome<'a> {
    let mut items = call.items(0)?.iter();
    let Some(first) = items.next() else { return fail!("{name} called on empty list") };
    items.try_fold(first, |best, item| {
        Ok(if compares(call, best, loses, item)? { item } else { best })
    })
}

fn sum<'a>(call: &Call<'_, 'a>, zero: Val<'a>) -> Outcome<'a> {
    call.items(0)?.iter().try_fold(zero, |sum, item| call.apply(Operator::Add, sum, item))
}

fn last_index_of<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    for (index, item) in call.items(0)?.iter().enumerate().rev() {
        if call.equal(item, call.value(1))? {
            return Ok(Val::count(index));
        }
    }
    Ok(Val::Int(-1))
}
