//! Version ranges in the syntax of the Go library that Kyverno uses, which is not Cargo's.

use kanon_value::go::quote;
use semver::Version;

use super::{Arguments, Function, Outcome, STRING, Type};
use crate::Error;

pub(super) const FUNCTIONS: &[Function] = &[Function::new(
    "semver_compare",
    &[STRING, STRING],
    Type::Bool,
    "whether the version is in a range such as >=1.2.0 <2.0.0 || 3.x",
    semver_compare,
)];

fn semver_compare(arguments: &Arguments<'_>) -> Outcome {
    let text = arguments.text(0);
    let version = parse_version(text)
        .map_err(|_| arguments.error(format_args!("{} is not a version", quote(text))))?;
    let terms = terms(arguments.text(1));
    let mut any = false;
    for (index, alternative) in terms.split(|term| term == "||").enumerate() {
        if alternative.is_empty() {
            let which = if index == 0 && !terms.is_empty() { "First" } else { "Last" };
            return Err(Error::Invalid(format!("{which} element in range is '||'")));
        }
        let holds = |all, term: &String| satisfies(&version, term).map(|holds| all && holds);
        any |= alternative.iter().try_fold(true, holds).map_err(Error::Invalid)?;
    }
    Ok(any.into())
}

/// Also takes a leading `v`, zeros in front of a number, and a version that ends early, as in `v3.01`.
fn parse_version(text: &str) -> Result<Version, semver::Error> {
    let text = text.strip_prefix(['v', 'V']).unwrap_or(text);
    let (core, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let plain = |part: &str| part.parse::<u64>().map_or_else(|_| part.into(), |it| it.to_string());
    let mut parts: Vec<String> = core.split('.').map(plain).collect();
    parts.resize(parts.len().max(3), "0".into());
    Version::parse(&(parts.join(".") + suffix))
}

/// Splits at spaces, except those after an operator.
fn terms(range: &str) -> Vec<String> {
    let mut terms = Vec::<String>::new();
    for word in range.split(' ').filter(|word| !word.is_empty()) {
        match terms.last_mut() {
            Some(last) if last.ends_with(['<', '>', '=']) => last.push_str(word),
            _ => terms.push(word.into()),
        }
    }
    terms
}

fn satisfies(version: &Version, term: &str) -> Result<bool, String> {
    let start = term.find(|c: char| c.is_ascii_digit());
    let start =
        start.ok_or_else(|| format!("Could not get version from string: {}", quote(term)))?;
    let (operator, bound) = term.split_at(start);
    let operator = operator.strip_suffix(['v', 'V']).unwrap_or(operator);
    let unparsable = |what: &str, text: &str, cause: &str| {
        let (term, text) = (quote(term), quote(text));
        format!("Could not parse Range {term}: Could not parse {what} {text} in {term}{cause}")
    };
    let parse = |text: &str| {
        parse_version(text).map_err(|error| unparsable("version", bound, &format!(": {error}")))
    };
    let is_wildcard = bound.ends_with(".x") && !bound.contains(['-', '+']);
    let (below, above) = if is_wildcard {
        let fixed = bound.trim_end_matches(".x");
        let low = parse(fixed)?;
        let high = match fixed.contains('.') {
            false => Version::new(low.major.saturating_add(1), 0, 0),
            true => Version::new(low.major, low.minor.saturating_add(1), 0),
        };
        (version.cmp_precedence(&low).is_lt(), version.cmp_precedence(&high).is_ge())
    } else {
        let order = version.cmp_precedence(&parse(bound)?);
        (order.is_lt(), order.is_gt())
    };
    match operator {
        "" | "=" | "==" => Ok(!below && !above),
        "!" | "!=" => Ok(below || above),
        "<" => Ok(below),
        "<=" => Ok(!above),
        ">" => Ok(above),
        ">=" => Ok(!below),
        _ => Err(unparsable("comparator", operator, "")),
    }
}
