//! Regular expressions with the syntax and meaning of Go's (RE2), run by the `regex` crate's engines.

mod random;
mod search;
mod size;
mod translate;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

pub use random::random_text;
use regex_automata::meta;
pub use search::{Groups, Regex};

use crate::scan::take_while;
use crate::{Budget, Exhausted};

const MAX_PATTERN_LENGTH: usize = 64 << 10;
const MAX_COMPILED_SIZE: usize = 4 << 20;
const MAX_OUTPUT_LENGTH: usize = 8 << 20;
/// More than fit in that size. Refusing them early spares parsing, which takes kilobytes for each class.
const MAX_STATES: usize = 200_000;
/// What one search may use for the states that it works out as it goes.
const MAX_LAZY_STATES_SIZE: usize = 256 << 10;
const CACHE_SIZE: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegexError {
    #[error("error parsing regexp: {problem}: `{fragment}`")]
    Syntax { problem: &'static str, fragment: String },
    #[error("error parsing regexp: expression too large")]
    TooLarge,
    #[error("the result would be longer than {} MiB", MAX_OUTPUT_LENGTH >> 20)]
    OutputTooLong,
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
}

fn size_of_pattern(pattern: &str) -> Result<usize, RegexError> {
    let size = size::states(pattern).saturating_add(size::folding(pattern));
    if size > MAX_STATES { Err(RegexError::TooLarge) } else { Ok(size) }
}

fn building_cost(states: usize) -> usize {
    2_000 + 40 * states.min(MAX_STATES)
}

pub fn compile(pattern: &str) -> Result<Regex, RegexError> {
    let translated = translate::translate(pattern)?;
    size_of_pattern(pattern)?;
    let config = meta::Config::new()
        .nfa_size_limit(Some(MAX_COMPILED_SIZE))
        .hybrid_cache_capacity(MAX_LAZY_STATES_SIZE);
    let fast = meta::Builder::new().configure(config).build(&translated).map_err(|error| {
        match error.size_limit() {
            Some(_) => RegexError::TooLarge,
            None => RegexError::Syntax { problem: "invalid syntax", fragment: pattern.into() },
        }
    })?;
    Ok(Regex { fast, scratch: None.into(), translated, states: 1 + size::states(pattern) })
}

/// Whether the syntax is valid. Far cheaper than compiling.
pub fn check(pattern: &str) -> Result<(), RegexError> {
    translate::translate(pattern).map(drop)
}

#[derive(Default)]
struct Cache {
    regexes: HashMap<Box<str>, Arc<Regex>>,
    size: usize,
}

/// As [`compile`], paid for unless it was done before. Compiled patterns are kept only here, so
/// that they are bounded together. The cache empties when full.
pub fn cached(pattern: &str, budget: &Budget<'_>) -> Result<Arc<Regex>, RegexError> {
    static CACHE: LazyLock<RwLock<Cache>> = LazyLock::new(RwLock::default);
    budget.spend(4 + pattern.len() / 8)?;
    if let Some(regex) = CACHE.read().unwrap_or_else(PoisonError::into_inner).regexes.get(pattern) {
        return Ok(Arc::clone(regex));
    }
    budget.spend(pattern.len())?;
    check(pattern)?;
    let states = size_of_pattern(pattern)?;
    budget.spend(building_cost(states))?;
    budget.ensure_room((states * 128).min(2 * MAX_COMPILED_SIZE))?;
    let regex = Arc::new(compile(pattern)?);
    let texts = pattern.len() + regex.translated.len();
    let size = regex.fast.memory_usage() + texts + search::MAX_KEPT_SCRATCH;
    let mut cache = CACHE.write().unwrap_or_else(PoisonError::into_inner);
    if cache.size + size > CACHE_SIZE {
        *cache = Cache::default();
    }
    cache.size += size;
    cache.regexes.insert(pattern.into(), Arc::clone(&regex));
    Ok(regex)
}

/// Replaces every match with `template`, in which `$1`, `${1}`, `$name` and `${name}` stand for
/// groups and `$$` for a dollar sign.
pub fn replace_all(
    regex: &Regex,
    text: &str,
    template: &str,
    budget: &Budget<'_>,
) -> Result<String, RegexError> {
    let mut output = String::new();
    let mut copied = 0;
    for groups in regex.matches(text, budget) {
        let groups = groups?;
        output.push_str(text.get(copied..groups.range().start).unwrap_or_default());
        budget.spend(template.len() / 4)?;
        expand(template, &groups, &mut output)?;
        budget.ensure_room(output.len())?;
        copied = groups.range().end;
    }
    output.push_str(text.get(copied..).unwrap_or_default());
    Ok(output)
}

/// Replaces every match with `replacement` as it stands.
pub fn replace_all_literal(
    regex: &Regex,
    text: &str,
    replacement: &str,
    budget: &Budget<'_>,
) -> Result<String, RegexError> {
    replace_all(regex, text, &replacement.replace('$', "$$"), budget)
}

fn expand(
    mut template: &str,
    groups: &Groups<'_, '_>,
    output: &mut String,
) -> Result<(), RegexError> {
    while !template.is_empty() {
        output.push_str(take_while(&mut template, |c| c != '$'));
        if let Some(rest) = template.strip_prefix('$') {
            let (inserted, rest) = match group_reference(rest) {
                Some((name, rest)) => (group(groups, name), rest),
                None => ("$", rest.strip_prefix('$').unwrap_or(rest)),
            };
            output.push_str(inserted);
            template = rest;
        }
        if output.len() > MAX_OUTPUT_LENGTH {
            return Err(RegexError::OutputTooLong);
        }
    }
    Ok(())
}

/// Splits `name` or `{name}` from what follows it.
fn group_reference(text: &str) -> Option<(&str, &str)> {
    let mut rest = text.strip_prefix('{').unwrap_or(text);
    let name = take_while(&mut rest, |c| c.is_alphanumeric() || c == '_');
    let rest = if text.starts_with('{') { rest.strip_prefix('}')? } else { rest };
    (!name.is_empty()).then_some((name, rest))
}

fn group<'t>(groups: &Groups<'_, 't>, name: &str) -> &'t str {
    let found = match name.parse() {
        Ok(index) if name == "0" || !name.starts_with('0') => groups.get(index),
        _ => groups.name(name),
    };
    found.unwrap_or_default()
}
