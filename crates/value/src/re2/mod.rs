//! Regular expressions with the syntax and meaning of Go's (RE2), run by the `regex` crate.

mod random;
mod translate;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

pub use random::random_text;
pub use regex::Regex;
use regex::{Captures, RegexBuilder};

use crate::scan::take_while;

const MAX_PATTERN_LENGTH: usize = 64 << 10;
const MAX_COMPILED_SIZE: usize = 4 << 20;
const MAX_OUTPUT_LENGTH: usize = 8 << 20;
/// The compiled size that nearly every real pattern stays under.
const USUAL_COMPILED_SIZE: usize = 64 << 10;
const CACHE_SIZE: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegexError {
    #[error("error parsing regexp: {problem}: `{fragment}`")]
    Syntax { problem: &'static str, fragment: String },
    #[error("error parsing regexp: expression too large")]
    TooLarge,
    #[error("the result would be longer than {} MiB", MAX_OUTPUT_LENGTH >> 20)]
    OutputTooLong,
}

pub fn compile(pattern: &str) -> Result<Regex, RegexError> {
    compile_within(pattern, MAX_COMPILED_SIZE)
}

/// Whether the syntax is valid. Far cheaper than compiling.
pub fn check(pattern: &str) -> Result<(), RegexError> {
    translate::translate(pattern).map(drop)
}

fn compile_within(pattern: &str, size: usize) -> Result<Regex, RegexError> {
    let translated = translate::translate(pattern)?;
    let built = RegexBuilder::new(&translated).size_limit(size).dfa_size_limit(size * 4).build();
    built.map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => RegexError::TooLarge,
        _ => RegexError::Syntax { problem: "invalid syntax", fragment: pattern.into() },
    })
}

#[derive(Default)]
struct Cache {
    regexes: HashMap<Box<str>, Arc<Regex>>,
    size: usize,
}

/// As [`compile`], for a pattern that is known only at run time. The cache empties when full.
pub fn cached(pattern: &str) -> Result<Arc<Regex>, RegexError> {
    static CACHE: LazyLock<RwLock<Cache>> = LazyLock::new(RwLock::default);
    if let Some(regex) = CACHE.read().unwrap_or_else(PoisonError::into_inner).regexes.get(pattern) {
        return Ok(Arc::clone(regex));
    }
    let (regex, size) = match compile_within(pattern, USUAL_COMPILED_SIZE) {
        Err(RegexError::TooLarge) => (Arc::new(compile(pattern)?), MAX_COMPILED_SIZE),
        usual => (Arc::new(usual?), USUAL_COMPILED_SIZE),
    };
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
pub fn replace_all(regex: &Regex, text: &str, template: &str) -> Result<String, RegexError> {
    let mut output = String::new();
    let mut copied = 0;
    for groups in regex.captures_iter(text) {
        let whole = groups.get_match();
        output.push_str(text.get(copied..whole.start()).unwrap_or_default());
        expand(template, &groups, &mut output)?;
        copied = whole.end();
    }
    output.push_str(text.get(copied..).unwrap_or_default());
    Ok(output)
}

/// Replaces every match with `replacement` as it stands.
pub fn replace_all_literal(
    regex: &Regex,
    text: &str,
    replacement: &str,
) -> Result<String, RegexError> {
    replace_all(regex, text, &replacement.replace('$', "$$"))
}

fn expand(mut template: &str, groups: &Captures, output: &mut String) -> Result<(), RegexError> {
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

fn group<'t>(groups: &Captures<'t>, name: &str) -> &'t str {
    let found = match name.parse() {
        Ok(index) if name == "0" || !name.starts_with('0') => groups.get(index),
        _ => groups.name(name),
    };
    found.map_or("", |found| found.as_str())
}
