//! Patterns in which `*` stands for any run of characters and `?` for exactly one.

use crate::{Budget, is_same_name};

pub fn contains_wildcard(pattern: &str) -> bool {
    pattern.bytes().any(|byte| matches!(byte, b'*' | b'?'))
}

/// Whether `pattern` matches all of `text`. It never backtracks past a `*`.
pub fn matches(pattern: &str, text: &str) -> bool {
    matches_paying(pattern, text, &|_| true)
}

/// As [`matches`], but false once `budget` has run out.
pub fn matches_within(pattern: &str, text: &str, budget: &Budget<'_>) -> bool {
    let pay = |bytes: usize| budget.spend(1 + bytes / 8).is_ok();
    pay(pattern.len()) && matches_paying(pattern, text, &pay)
}

pub fn matches_any_within(patterns: &[impl AsRef<str>], text: &str, budget: &Budget<'_>) -> bool {
    patterns.iter().any(|pattern| matches_within(pattern.as_ref(), text, budget))
}

/// `pay` is told of the bytes that a search reads, and ends it by saying no.
fn matches_paying(pattern: &str, text: &str, pay: &impl Fn(usize) -> bool) -> bool {
    if pattern == "*" || pattern.is_empty() {
        return text.is_empty() || !pattern.is_empty();
    }
    let Some(star) = pattern.bytes().position(|byte| byte == b'*') else {
        return is_same_name(pattern, text) || strip_start(pattern, text) == Some("");
    };
    let (head, starred) = pattern.split_at(star);
    let (middle, tail) = starred.rsplit_once('*').unwrap_or_default();
    strip_start(head, text)
        .and_then(|text| strip_end(tail, text))
        .and_then(|text| {
            middle.split('*').try_fold(text, |text, part| strip_through(part, text, pay))
        })
        .is_some()
}

pub fn matches_any(patterns: &[impl AsRef<str>], text: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern.as_ref(), text))
}

fn strip_start<'t>(part: &str, text: &'t str) -> Option<&'t str> {
    let mut rest = text.chars();
    let matched = part.chars().all(|wanted| fits(wanted, rest.next()));
    matched.then_some(rest.as_str())
}

fn strip_end<'t>(part: &str, text: &'t str) -> Option<&'t str> {
    let mut rest = text.chars();
    let matched = part.chars().rev().all(|wanted| fits(wanted, rest.next_back()));
    matched.then_some(rest.as_str())
}

fn fits(wanted: char, found: Option<char>) -> bool {
    found.is_some_and(|found| wanted == found || wanted == '?')
}

/// What follows the first occurrence of `part`.
fn strip_through<'t>(part: &str, text: &'t str, pay: &impl Fn(usize) -> bool) -> Option<&'t str> {
    if part.is_empty() {
        Some(text)
    } else if part.contains('?') {
        let mut starts = text.char_indices().take_while(|_| pay(part.len()));
        starts.find_map(|(start, _)| strip_start(part, text.get(start..)?))
    } else {
        let rest = text.split_once(part).map(|(_, rest)| rest);
        pay(text.len() - rest.map_or(0, str::len)).then_some(rest)?
    }
}
