//! Regular expressions: the standard `matches`, Kubernetes' `find`, and cel-go's `regex` extension.

use std::sync::Arc;

use kanon_value::go;
use kanon_value::re2::{self, Regex, RegexError};

use super::{Call, Function, function};
use crate::EvalError;
use crate::error::{Fallible, fail};
use crate::val::{Outcome, Val};

pub(super) const FUNCTIONS: &[Function] = &[
    function("<string>.matches(string) bool", matches).direct(),
    function("matches(string, string) bool", matches).direct(),
    function("<string>.find(string) string", find),
    function("<string>.findAll(string) list(string)", find_all),
    function("<string>.findAll(string, int) list(string)", find_all),
    function("regex.extract(string, string) optional(string)", extract),
    function("regex.extractAll(string, string) list(string)", extract_all),
    function("regex.replace(string, string, string) string", replace),
    function("regex.replace(string, string, string, int) string", replace),
];

impl<'a> Call<'_, 'a> {
    /// The pattern in the second argument.
    fn regex(&self, complaint: &str) -> Fallible<Arc<Regex>> {
        re2::cached(self.str(1)?, self.budget).map_err(|cause| match cause {
            RegexError::Exhausted(exhausted) => exhausted.into(),
            cause => EvalError::new(format_args!("{complaint}{cause}")),
        })
    }

    /// How many matches the argument at `index` asks for. None, or a negative one, means all.
    pub(super) fn count_limit(&self, index: usize) -> usize {
        self.int(index).ok().and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX)
    }
}

fn matches<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let text = match call.str(0) {
        Err(_) if !call.has_constant_pattern => return fail!("no such overload: matches"),
        text => text?,
    };
    Ok(Val::Bool(call.regex("")?.is_match(text, call.budget)?))
}

const ILLEGAL: &str = "Illegal regex: ";

fn find<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (text, regex) = (call.str(0)?, call.regex(ILLEGAL)?);
    let found = regex.matches(text, call.budget).next().transpose()?;
    Ok(Val::String(found.and_then(|groups| groups.get(0)).unwrap_or_default()))
}

fn find_all<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (text, regex) = (call.str(0)?, call.regex(ILLEGAL)?);
    let found = regex.matches(text, call.budget).take(call.count_limit(2));
    call.collect(found.map(|groups| Ok(Val::String(groups?.get(0).unwrap_or_default()))))
}

/// The regex, and the group that is extracted: the only one, or else the whole match.
fn extractor(call: &Call<'_, '_>) -> Fallible<(Arc<Regex>, usize)> {
    let regex = call.regex("")?;
    match regex.group_count() {
        groups @ (1 | 2) => Ok((regex, groups - 1)),
        _ => fail!(
            "regular expression has more than one capturing group: {}",
            go::quote(call.str(1)?)
        ),
    }
}

fn extract<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (regex, group) = extractor(call)?;
    let found = regex.matches(call.str(0)?, call.budget).next().transpose()?;
    let found = found.and_then(|groups| groups.get(group));
    call.optional(found.filter(|it| group == 0 || !it.is_empty()).map(Val::String))
}

fn extract_all<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (text, (regex, group)) = (call.str(0)?, extractor(call)?);
    let found = regex.matches(text, call.budget).map(|groups| {
        Ok(groups?.get(group).filter(|it| group == 0 || !it.is_empty()).map(Val::String))
    });
    call.collect(found.filter_map(Result::transpose))
}

fn replace<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (text, template) = (call.str(0)?, call.str(2)?);
    let regex = call.regex("")?;
    let mut result = String::new();
    let mut copied = 0;
    for groups in regex.matches(text, call.budget).take(call.count_limit(3)) {
        let groups = groups?;
        call.charge(template.len() / 4)?;
        result.push_str(text.get(copied..groups.range().start).unwrap_or_default());
        copied = groups.range().end;
        let mut characters = template.chars();
        while let Some(character) = characters.next() {
            if character != '\\' {
                result.push(character);
            } else if let Some(group) =
                group_reference(characters.next(), template, regex.group_count())?
            {
                result.push_str(groups.get(group).unwrap_or_default());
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
