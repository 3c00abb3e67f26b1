//! Regular expressions: the standard `matches`, Kubernetes' `find`, and cel-go's `regex` extension.

use std::borrow::Cow;
use std::sync::Arc;

use kanon_value::go;
use kanon_value::re2::{self, Regex};

use super::{Call, Function, function, states};
use crate::EvalError;
use crate::error::{Fallible, fail};
use crate::val::{Outcome, Val};

pub(super) const FUNCTIONS: &[Function] = &[
    function("<string>.matches(string) bool", matches).with_pattern().direct(),
    function("matches(string, string) bool", matches).with_pattern().direct(),
    function("<string>.find(string) string", find).with_pattern(),
    function("<string>.findAll(string) list(string)", find_all).with_pattern(),
    function("<string>.findAll(string, int) list(string)", find_all).with_pattern(),
    function("regex.extract(string, string) optional(string)", extract).with_pattern(),
    function("regex.extractAll(string, string) list(string)", extract_all).with_pattern(),
    function("regex.replace(string, string, string) string", replace).with_pattern(),
    function("regex.replace(string, string, string, int) string", replace).with_pattern(),
];

impl<'a> Call<'_, 'a> {
    /// The pattern in the second argument, paid for as far as one search of `text`.
    fn regex(&self, text: &str, complaint: &str) -> Fallible<Cow<'a, Arc<Regex>>> {
        let pattern = self.str(1)?;
        let states = self.pattern.map_or_else(|| states(pattern), |constant| constant.states);
        self.charge((1 + text.len() / 16).saturating_mul(1 + states / 32))?;
        let regex = if let Some(constant) = self.pattern {
            let built = constant.regex.get_or_init(|| re2::cached(pattern));
            built.as_ref().map(Cow::Borrowed).map_err(Clone::clone)
        } else {
            let is_new = self.patterns.borrow_mut().insert(pattern);
            let building = states.saturating_mul(40).saturating_add(2_000);
            self.charge(if is_new { building } else { 4 + pattern.len() / 4 })?;
            // A failure is not cached, so each one is paid for.
            re2::cached(pattern).map(Cow::Owned).inspect_err(|_| {
                self.patterns.borrow_mut().remove(pattern);
            })
        };
        regex.map_err(|cause| EvalError::new(format_args!("{complaint}{cause}")))
    }

    /// How many matches the argument at `index` asks for. None, or a negative one, means all.
    pub(super) fn count_limit(&self, index: usize) -> usize {
        self.int(index).ok().and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX)
    }
}

fn matches<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let text = match call.str(0) {
        Err(_) if call.pattern.is_none() => return fail!("no such overload: matches"),
        text => text?,
    };
    Ok(Val::Bool(call.regex(text, "")?.is_match(text)))
}

const ILLEGAL: &str = "Illegal regex: ";

fn find<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let text = call.str(0)?;
    Ok(Val::String(call.regex(text, ILLEGAL)?.find(text).map_or("", |found| found.as_str())))
}

/// Each search for a further match may read the rest of the text. Few do, so this is a fraction.
fn next_match_cost(text: &str) -> usize {
    4 + text.len() / 1024
}

fn find_all<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let text = call.str(0)?;
    let regex = call.regex(text, ILLEGAL)?;
    let found = regex.find_iter(text).take(call.count_limit(2));
    call.collect(
        found.map(|it| call.charge(next_match_cost(text)).map(|()| Val::String(it.as_str()))),
    )
}

/// The regex, and the group that is extracted: the only one, or else the whole match.
fn extractor<'a>(call: &Call<'_, 'a>) -> Fallible<(Cow<'a, Arc<Regex>>, usize)> {
    let regex = call.regex(call.str(0)?, "")?;
    match regex.captures_len() {
        groups @ (1 | 2) => Ok((regex, groups - 1)),
        _ => fail!(
            "regular expression has more than one capturing group: {}",
            go::quote(call.str(1)?)
        ),
    }
}

fn extract<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (regex, group) = extractor(call)?;
    let found = regex.captures(call.str(0)?).and_then(|groups| groups.get(group));
    call.optional(
        found.filter(|it| group == 0 || !it.is_empty()).map(|it| Val::String(it.as_str())),
    )
}

fn extract_all<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (text, (regex, group)) = (call.str(0)?, extractor(call)?);
    let found = regex.captures_iter(text).map(|groups| {
        call.charge(8 + next_match_cost(text))?;
        let found = groups.get(group).filter(|it| group == 0 || !it.is_empty());
        Ok(found.map(|it| Val::String(it.as_str())))
    });
    call.collect(found.filter_map(Result::transpose))
}

fn replace<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (text, template) = (call.str(0)?, call.str(2)?);
    let regex = call.regex(text, "")?;
    let mut result = String::new();
    let mut copied = 0;
    for groups in regex.captures_iter(text).take(call.count_limit(3)) {
        call.charge(8 + next_match_cost(text) + template.len() / 4)?;
        result.push_str(text.get(copied..groups.get_match().start()).unwrap_or_default());
        copied = groups.get_match().end();
        let mut characters = template.chars();
        while let Some(character) = characters.next() {
            if character != '\\' {
                result.push(character);
            } else if let Some(group) = group_reference(characters.next(), template, groups.len())?
            {
                result.push_str(groups.get(group).map_or("", |found| found.as_str()));
            } else {
                result.push('\\');
            }
            call.ensure_room(result.len())?;
        }
    }
    result.push_str(text.get(copied..).unwrap_or_default());
    call.string(&result)
}

/// The group that follows a backslash, or `None` for a second backslash.
fn group_reference(
    escaped: Option<char>,
    template: &str,
    groups: usize,
) -> Fallible<Option<usize>> {
    match escaped.map(|escaped| (escaped, escaped.to_digit(10))) {
        None => fail!("invalid replacement string: '{template}' \\ not allowed at end"),
        Some(('\\', _)) => Ok(None),
        Some((_, None)) => {
            fail!("invalid replacement string: '{template}' \\ must be followed by a digit or \\")
        }
        Some((_, Some(group))) if group as usize >= groups => fail!(
            "replacement string references group {group} but regex has only {} group(s)",
            groups - 1
        ),
        Some((_, Some(group))) => Ok(Some(group as usize)),
    }
}
