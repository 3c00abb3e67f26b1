//! The strings at the leaves of a pattern: terms joined by `|` and `&`.

use kanon_engine::classic::Anchor;
use kanon_value::{Value, wildcard};

use super::conditions::{has_variables, is_range};
use super::constant::{self, Syntax};
use super::junction::{self, Junction, Test};
use super::{Flaws, Shape, spelling};
use crate::lint::part::Part;

pub(super) fn check(leaf: &Part<'_>, field: &Shape, flaws: &mut Flaws) {
    let (text, site) = (leaf.text(), &mut flaws.at(&leaf.path, None));
    // A regular expression may have a `|` of its own, so it is looked for in the whole.
    let whole = text.trim_start_matches('!');
    if has_variables(text) || constant::check_syntax(whole, Syntax::Term, field, site) {
        return;
    }
    for term in text.split(['|', '&']).filter_map(term) {
        term.values.iter().for_each(|value| constant::check_enum(value, true, field, site));
    }
    let alone = text.split('|').filter(|alternative| !alternative.contains('&'));
    junction::check(Junction::Or, alone.filter_map(term), "join them with `&`", site);
    // A value that equals the whole pattern passes, so `R&D` is no mistake in free text.
    if spelling::holds_name(field) || wildcard::contains_wildcard(text) && !text.contains('=') {
        for alternative in text.split('|') {
            let terms = alternative.split('&').filter_map(term);
            junction::check(Junction::And, terms, "join them with `|`", site);
        }
    }
}

/// The alternatives of an `anyPattern` are an "or" too.
pub(super) fn check_alternatives(any_pattern: &Part<'_>, flaws: &mut Flaws) {
    let tests = any_pattern.value.list_at(&[]).iter().filter_map(only_test);
    let help = "write one `pattern`, and join them with `&`";
    junction::check(Junction::Or, tests, help, &mut flaws.at(&any_pattern.path, None));
}

/// The test of a pattern that has one leaf, of one term.
fn only_test(mut pattern: &Value) -> Option<Test> {
    let mut subject = String::new();
    loop {
        pattern = match pattern {
            Value::List(items) if items.len() == 1 => items.first()?,
            Value::Map(entries) if entries.len() == 1 => {
                let (key, child) = entries.iter().next()?;
                let (None | Some(Anchor::Equality), name) = Anchor::split(key) else { return None };
                subject.extend([name, "\n"]);
                child
            }
            Value::String(text) if !text.contains(['|', '&']) && !has_variables(text) => {
                return Some(Test { subject, ..term(text)? });
            }
            _ => return None,
        };
    }
}

/// `None` for a comparison or a range.
fn term(text: &str) -> Option<Test> {
    let text = text.trim();
    let negated = text.strip_prefix('!').filter(|rest| !rest.is_empty());
    (!text.starts_with(['<', '>']) && !is_range(text)).then(|| Test {
        subject: String::new(),
        is_negated: negated.is_some(),
        values: vec![negated.unwrap_or(text).trim().into()],
        are_globs: true,
    })
}
