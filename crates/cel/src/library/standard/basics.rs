//! Sizes and substring tests.

use crate::EvalError;
use crate::error::fail;
use crate::library::{Call, Function, function};
use crate::val::{Outcome, Val};

pub(crate) const FUNCTIONS: &[Function] = &[
    function("size(T) int for bytes|list(A)|map(A, B)|string", size).direct(),
    function("<T>.size() int for bytes|list(A)|map(A, B)|string", size).direct(),
    function("<string>.contains(string) bool", |call| {
        let (text, part) = (call.str(0)?, call.str(1)?);
        call.charge(text.len() / 16)?;
        Ok(Val::Bool(text.contains(part)))
    })
    .direct(),
    function("<string>.startsWith(string) bool", |call| {
        call.charge(call.value(1).weight())?;
        Ok(Val::Bool(call.str(0)?.starts_with(call.str(1)?)))
    })
    .direct(),
    function("<string>.endsWith(string) bool", |call| {
        call.charge(call.value(1).weight())?;
        Ok(Val::Bool(call.str(0)?.ends_with(call.str(1)?)))
    })
    .direct(),
];

fn size<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    Ok(Val::count(match call.value(0) {
        Val::List(list) => list.len(),
        Val::Map(map) => map.len(),
        Val::Bytes(bytes) => bytes.len(),
        Val::String(text) => call.charge(text.len() / 64).map(|()| text.chars().count())?,
        Val::Timestamp(_) | Val::Duration(_) => return Err(EvalError::no_overload()),
        _ => return fail!("no such overload: size"),
    }))
}
