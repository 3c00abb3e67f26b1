//! The `strings` extension. Positions count code points, and results borrow where they can.

use crate::error::{Fallible, fail};
use crate::library::{Call, Function, function};
use crate::val::{Outcome, Val, text};

pub(crate) const FUNCTIONS: &[Function] = &[
    function("<string>.charAt(int) string", |call| {
        let rest = split_at(call.str(0)?, call.int(1)?)?.1;
        Ok(Val::String(split_at(rest, 1).map_or("", |parts| parts.0)))
    }),
    function("<string>.indexOf(string) int", index_of),
    function("<string>.indexOf(string, int) int", index_of),
    function("<string>.lastIndexOf(string) int", last_index_of),
    function("<string>.lastIndexOf(string, int) int", last_index_of),
    function("<string>.lowerAscii() string", |call| {
        call.string(&call.str(0)?.to_ascii_lowercase())
    }),
    function("<string>.upperAscii() string", |call| {
        call.string(&call.str(0)?.to_ascii_uppercase())
    }),
    function("<string>.replace(string, string) string", replace),
    function("<string>.replace(string, string, int) string", replace),
    function("<string>.split(string) list(string)", split),
    function("<string>.split(string, int) list(string)", split),
    function("<string>.substring(int) string", |call| {
        Ok(Val::String(split_at(call.str(0)?, call.int(1)?)?.1))
    }),
    function("<string>.substring(int, int) string", substring),
    function("<string>.trim() string", |call| Ok(Val::String(call.str(0)?.trim()))),
    function("<string>.reverse() string", |call| {
        call.string(&call.str(0)?.chars().rev().collect::<String>())
    }),
    function("<list(string)>.join() string", join),
    function("<list(string)>.join(string) string", join),
    function("strings.quote(string) string", quote),
];

/// `None` if the text is shorter.
fn byte_offset(text: &str, position: usize) -> Option<usize> {
    text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(position)
}

fn split_at(text: &str, position: i64) -> Fallible<(&str, &str)> {
    let at = position.try_into().ok().and_then(|position| byte_offset(text, position));
    at.and_then(|at| text.split_at_checked(at))
        .map_or_else(|| fail!("index out of range: {position}"), Ok)
}

fn position_of<'a>(text: &str, byte: Option<usize>) -> Outcome<'a> {
    let before = byte.and_then(|byte| text.get(..byte));
    Ok(before.map_or(Val::Int(-1), |before| Val::count(before.chars().count())))
}

/// The byte that a search starts at, which may not be negative, or `None` if it is past the end.
fn search_start(call: &Call<'_, '_>, position: i64) -> Fallible<Option<usize>> {
    match position.try_into() {
        Ok(position) => Ok(byte_offset(call.str(0)?, position)),
        Err(_) => fail!("index out of range: {position}"),
    }
}

fn index_of<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (text, part) = (call.str(0)?, call.str(1)?);
    let start = search_start(call, call.int(2).unwrap_or(0))?.unwrap_or(text.len());
    position_of(text, text.get(start..).and_then(|rest| rest.find(part)).map(|at| start + at))
}

fn last_index_of<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (text, part) = (call.str(0)?, call.str(1)?);
    let Ok(position) = call.int(2) else { return position_of(text, text.rfind(part)) };
    let start = search_start(call, position)?.unwrap_or(text.len());
    if start == text.len() && !part.is_empty() {
        return position_of(text, None);
    }
    let searched = text.get(..text.floor_char_boundary(start + part.len()));
    position_of(text, searched.and_then(|searched| searched.rfind(part)))
}

fn substring<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (text, start, end) = (call.str(0)?, call.int(1)?, call.int(2)?);
    if start > end {
        return fail!("invalid substring range. start: {start}, end: {end}");
    }
    let skipped = split_at(text, start)?.0.len();
    Ok(Val::String(split_at(text, end)?.0.get(skipped..).unwrap_or_default()))
}

fn replace<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (text, old, new) = (call.str(0)?, call.str(1)?, call.str(2)?);
    let count = text.matches(old).take(call.count_limit(3)).count();
    if count == 0 {
        return Ok(Val::String(text));
    }
    call.charge(count)?;
    call.ensure_room(count.saturating_mul(new.len()))?;
    call.string(&text.replacen(old, new, count))
}

fn split<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (text, separator, limit) = (call.str(0)?, call.str(1)?, call.count_limit(2));
    if !separator.is_empty() {
        let parts = text.splitn(limit, separator);
        return call.list(parts.clone().count(), parts.map(Val::String));
    }
    let count = text.chars().count().min(limit);
    let parts = text.char_indices().enumerate().map(|(index, (at, character))| {
        let end = if index + 1 == count { text.len() } else { at + character.len_utf8() };
        Val::String(text.get(at..end).unwrap_or_default())
    });
    call.list(count, parts)
}

fn join<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let separator = if call.arguments.len() > 1 { call.str(1)? } else { "" };
    let mut joined = String::new();
    for (index, item) in call.items(0)?.iter().enumerate() {
        let Val::String(item) = item else {
            return fail!("join: invalid input: {}", text::plain(item));
        };
        call.charge((separator.len() + item.len()) / 64)?;
        call.ensure_room(joined.len() + separator.len() + item.len())?;
        joined.extend([if index > 0 { separator } else { "" }, item]);
    }
    call.string(&joined)
}

fn quote<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let mut quoted = String::from('"');
    for character in call.str(0)?.chars() {
        let escape = "\x07\x08\x0c\n\r\t\x0b\\\""
            .find(character)
            .and_then(|at| "abfnrtv\\\"".chars().nth(at));
        quoted.extend(escape.map(|_| '\\'));
        quoted.push(escape.unwrap_or(character));
    }
    call.string(&(quoted + "\""))
}
