//! The `lists` and `sets` extensions.

use std::cmp::Ordering;

use crate::error::{Fallible, fail};
use crate::library::{Call, Function, function};
use crate::limits::MAX_VALUE_DEPTH;
use crate::val::compare::{is_ordered, order};
use crate::val::{List, Outcome, Val};
use crate::{EvalError, Evaluation};

const MAX_RANGE: i64 = 1_000_000;

pub(crate) const FUNCTIONS: &[Function] = &[
    function("<list(A)>.slice(int, int) list(A)", slice),
    function("<list(list(A))>.flatten() list(A)", flatten).direct(),
    function("<list(dyn)>.flatten(int) list(dyn)", flatten).direct(),
    function(
        "<list(T)>.sort() list(T) for int|uint|double|bool|duration|timestamp|string|bytes",
        |call| sort_by_keys(call, call.items(0)?, call.items(0)?),
    )
    .direct(),
    function("lists.range(int) list(int)", range),
    function("<list(A)>.reverse() list(A)", |call| {
        call.list(call.items(0)?.len(), call.items(0)?.iter().rev())
    }),
    function("<list(A)>.distinct() list(A)", distinct),
    function("sets.contains(list(A), list(A)) bool", |call| contains(call, 0, 1).map(Val::Bool)),
    function("sets.equivalent(list(A), list(A)) bool", |call| {
        Ok(Val::Bool(contains(call, 0, 1)? && contains(call, 1, 0)?))
    }),
    function("sets.intersects(list(A), list(A)) bool", |call| {
        has_item(call, call.items(0)?, call.items(1)?, true).map(Val::Bool)
    }),
];

fn slice<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (list, start, end) = (call.items(0)?, call.int(1)?, call.int(2)?);
    let problem = match (usize::try_from(start), usize::try_from(end)) {
        (Ok(start), Ok(end)) if start > end => {
            "start index must be less than or equal to end index".into()
        }
        (Ok(_), Ok(end)) if end > list.len() => format!("list is length {}", list.len()),
        (Ok(start), Ok(end)) => return call.list(end - start, list.iter().skip(start)),
        _ => "negative indexes not supported".into(),
    };
    fail!("cannot slice({start}, {end}), {problem}")
}

fn flatten<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let Val::List(list) = call.value(0) else {
        return fail!("no such overload: {}.flatten()", call.value(0).type_name());
    };
    let levels = if call.arguments.len() > 1 { call.int(1)? } else { 1 };
    let Ok(levels) = usize::try_from(levels) else { return fail!("level must be non-negative") };
    let mut flat = Vec::new();
    let mut open = vec![list.iter()];
    while let Some(innermost) = open.last_mut() {
        call.charge(1)?;
        call.ensure_room(size_of_val(flat.as_slice()))?;
        match innermost.next() {
            Some(Val::List(_)) if open.len() > MAX_VALUE_DEPTH => {
                return Err(EvalError::limit("value depth"));
            }
            Some(Val::List(inner)) if open.len() <= levels => open.push(inner.iter()),
            Some(item) => flat.push(item),
            None => drop(open.pop()),
        }
    }
    call.list(flat.len(), flat.into_iter())
}

fn range<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    match call.int(0)? {
        size @ ..0 => fail!("lists.range: size must be non-negative, got {size}"),
        size @ ..=MAX_RANGE => call.list(size as usize, (0..size).map(Val::Int)),
        size => fail!("lists.range: size {size} exceeds maximum allowed ({MAX_RANGE})"),
    }
}

fn distinct<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let mut kept = Vec::new();
    for item in call.items(0)?.iter() {
        if call.position(List::Built(&kept), item)?.is_none() {
            kept.push(item);
        }
    }
    call.list(kept.len(), kept.into_iter())
}

/// Whether one of `items` is in `set`, or with `is_member` false, is not.
fn has_item(
    evaluation: &Evaluation<'_>,
    items: List<'_>,
    set: List<'_>,
    is_member: bool,
) -> Fallible<bool> {
    for item in items.iter() {
        if evaluation.position(set, item)?.is_some() == is_member {
            return Ok(true);
        }
    }
    Ok(false)
}

fn contains(call: &Call<'_, '_>, set: usize, subset: usize) -> Fallible<bool> {
    Ok(!has_item(call, call.items(subset)?, call.items(set)?, false)?)
}

/// `items` in the order of the key at the same place in `keys`.
pub(crate) fn sort_by_keys<'a>(
    evaluation: &Evaluation<'a>,
    items: List<'a>,
    keys: List<'a>,
) -> Outcome<'a> {
    let Some(first) = keys.get(0) else { return Ok(Val::List(items)) };
    evaluation.charge(keys.len())?;
    if !is_ordered(first) {
        return fail!("list elements must be comparable");
    }
    if keys.iter().any(|key| key.type_name() != first.type_name()) {
        return fail!("list elements must have the same type");
    }
    evaluation.ensure_room(keys.len() * 4 * size_of::<Val<'_>>())?;
    let mut pairs: Vec<_> = keys.iter().zip(items.iter()).collect();
    evaluation.budget.sort_by(&mut pairs, |a, b| {
        evaluation.budget.owe(a.0.weight());
        total_order(a.0, b.0)
    })?;
    evaluation.list(pairs.len(), pairs.into_iter().map(|pair| pair.1))
}

/// For two values of one ordered type. It never fails, as sorting requires.
fn total_order(left: Val<'_>, right: Val<'_>) -> Ordering {
    match (left, right) {
        (Val::Double(a), Val::Double(b)) => a.total_cmp(&b),
        _ => order(left, right).unwrap_or(Ordering::Equal),
    }
}
