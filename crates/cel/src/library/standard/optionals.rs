//! Optional values. `or`, `orValue` and the macros are in the evaluator.

use crate::error::fail;
use crate::library::{Call, Function, function};
use crate::val::{Outcome, Val, text};

pub(crate) const FUNCTIONS: &[Function] = &[
    function("optional.of(A) optional(A)", |call| call.some(call.value(0))).direct(),
    function("optional.ofNonZeroValue(A) optional(A)", |call| {
        call.optional(Some(call.value(0)).filter(|value| !value.is_zero()))
    })
    .direct(),
    function("optional.none() optional(A)", |_| Ok(Val::NONE)),
    function("<optional(A)>.hasValue() bool", |call| Ok(Val::Bool(call.held(0)?.is_some()))),
    function("<optional(A)>.value() A", |call| {
        call.held(0)?.map_or_else(|| fail!("optional.none() dereference"), |value| Ok(*value))
    }),
    function("<list(A)>.first() optional(A)", |call| call.optional(call.items(0)?.get(0))).direct(),
    function("<list(A)>.last() optional(A)", |call| {
        call.optional(call.items(0)?.iter().next_back())
    })
    .direct(),
    function("optional.unwrap(list(optional(A))) list(A)", unwrap),
    function("<list(optional(A))>.unwrapOpt() list(A)", unwrap),
];

fn unwrap<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    call.collect(call.items(0)?.iter().filter_map(|item| match item {
        Val::Optional(held) => held.copied().map(Ok),
        other => Some(fail!("value {} is not optional", text::plain(other))),
    }))
}
