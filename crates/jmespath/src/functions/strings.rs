use std::sync::Arc;

use kanon_value::re2::{self, Regex, RegexError};
use kanon_value::{Budget, Value, wildcard};

use super::{Arguments, Effect, Function, NUMBER, Outcome, STRING, STRING_OR_NUMBER, Type};
use crate::Error;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "starts_with",
        &[STRING, STRING],
        Type::Bool,
        "whether the first string starts with the second",
        |it| Ok(it.text(0).starts_with(it.text(1)).into()),
    )
    .standard(),
    Function::new(
        "ends_with",
        &[STRING, STRING],
        Type::Bool,
        "whether the first string ends with the second",
        |it| Ok(it.text(0).ends_with(it.text(1)).into()),
    )
    .standard(),
    Function::new(
        "join",
        &[STRING, &[Type::Strings]],
        Type::String,
        "the strings with the first argument between them",
        join,
    )
    .standard(),
    Function::new(
        "compare",
        &[STRING, STRING],
        Type::Number,
        "-1, 0 or 1 as the first string sorts before, with or after the second",
        |it| Ok((it.text(0).cmp(it.text(1)) as i64).into()),
    ),
    Function::new(
        "equal_fold",
        &[STRING, STRING],
        Type::Bool,
        "whether two strings are equal if case is ignored",
        equal_fold,
    ),
    Function::new(
        "replace",
        &[STRING, STRING, STRING, NUMBER],
        Type::String,
        "replaces the first n occurrences of a text, or all if n is negative",
        |it| replace(it, usize::try_from(it.number(3) as i64).unwrap_or(usize::MAX)),
    ),
    Function::new(
        "replace_all",
        &[STRING, STRING, STRING],
        Type::String,
        "replaces every occurrence of the second string with the third",
        |it| replace(it, usize::MAX),
    ),
    Function::new("to_upper", &[STRING], Type::String, "the string in upper case", |it| {
        Ok(it.text(0).chars().map(upper).collect::<String>().into())
    }),
    Function::new("to_lower", &[STRING], Type::String, "the string in lower case", |it| {
        Ok(it.text(0).chars().map(lower).collect::<String>().into())
    }),
    Function::new(
        "trim",
        &[STRING, STRING],
        Type::String,
        "removes any of the second string's characters from both ends of the first",
        trim,
    ),
    Function::new(
        "trim_prefix",
        &[STRING, STRING],
        Type::String,
        "removes the second string from the start of the first, if it is there",
        |it| Ok(it.text(0).strip_prefix(it.text(1)).unwrap_or(it.text(0)).into()),
    ),
    Function::new(
        "split",
        &[STRING, STRING],
        Type::Strings,
        "cuts the first string at each occurrence of the second",
        split,
    ),
    Function::new("truncate", &[STRING, NUMBER], Type::String, "the first n characters", |it| {
        Ok(it.text(0).chars().take(it.number(1) as usize).collect::<String>().into())
    }),
    Function::new(
        "regex_match",
        &[STRING, STRING_OR_NUMBER],
        Type::Bool,
        "whether the regex matches anywhere in the second argument",
        |it| Ok(regex(it, Error::invalid)?.is_match(&it.spelled(1), it.budget())?.into()),
    ),
    Function::new(
        "regex_replace_all",
        &[STRING, STRING_OR_NUMBER, STRING_OR_NUMBER],
        Type::String,
        "replaces the regex's matches in the second argument with the third, in which ${1} is a group",
        |it| regex_replace(it, re2::replace_all),
    ),
    Function::new(
        "regex_replace_all_literal",
        &[STRING, STRING_OR_NUMBER, STRING_OR_NUMBER],
        Type::String,
        "as regex_replace_all, but $ has no meaning in the replacement",
        |it| regex_replace(it, re2::replace_all_literal),
    ),
    Function::new(
        "pattern_match",
        &[STRING, STRING_OR_NUMBER],
        Type::Bool,
        "whether the pattern, with the wildcards * and ?, matches all of the second argument",
        |it| Ok(wildcard::matches_within(it.text(0), &it.spelled(1), it.budget()).into()),
    ),
    Function::new(
        "path_canonicalize",
        &[STRING],
        Type::String,
        "the path without repeated slashes, . and ..",
        |it| Ok(clean_path(it.text(0)).into()),
    ),
    Function::new(
        "random",
        &[STRING],
        Type::String,
        "a random string that the regex matches",
        random,
    )
    .with_effect(Effect::Random),
];

/// Go maps case one character to one, so `ß` stays as it is.
fn upper(character: char) -> char {
    let mut mapped = character.to_uppercase();
    mapped.next().filter(|_| mapped.len() == 0).unwrap_or(character)
}

fn lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

fn equal_fold(arguments: &Arguments<'_>) -> Outcome {
    let fold = |c| if matches!(c, 'ı' | 'İ') { c } else { lower(upper(c)) };
    Ok(arguments.text(0).chars().map(fold).eq(arguments.text(1).chars().map(fold)).into())
}

fn join(arguments: &Arguments<'_>) -> Outcome {
    let parts: Vec<&str> = arguments.list(1).iter().filter_map(Value::as_str).collect();
    let separator = arguments.text(0);
    arguments.budget().ensure_room(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    Ok(parts.join(separator).into())
}

fn replace(arguments: &Arguments<'_>, most: usize) -> Outcome {
    let [text, old, new] = [0, 1, 2].map(|index| arguments.text(index));
    let count = text.matches(old).take(most).count();
    arguments.budget().spend(count)?;
    arguments.budget().ensure_room(text.len() + new.len().saturating_mul(count))?;
    Ok(text.replacen(old, new, count).into())
}

fn trim(arguments: &Arguments<'_>) -> Outcome {
    arguments.budget().spend(arguments.text(0).len() / 4 + 2 * arguments.text(1).len())?;
    arguments.budget().ensure_room(arguments.text(1).len() * size_of::<char>())?;
    let mut unwanted: Vec<char> = arguments.text(1).chars().collect();
    unwanted.sort_unstable();
    Ok(arguments.text(0).trim_matches(|c| unwanted.binary_search(&c).is_ok()).into())
}

fn split(arguments: &Arguments<'_>) -> Outcome {
    let (text, separator) = (arguments.text(0), arguments.text(1));
    let parts = || text.split(separator).filter(|part| !(separator.is_empty() && part.is_empty()));
    let count = parts().count();
    arguments.budget().spend(2 * count)?;
    arguments.budget().hold(text.len())?;
    arguments.budget().ensure_room(count * size_of::<Value>())?;
    Ok(parts().collect())
}

/// The first argument, compiled. `invalid` words the error for one that is not a regex.
fn regex(
    arguments: &Arguments<'_>,
    invalid: impl FnOnce(RegexError) -> Error,
) -> Result<Arc<Regex>, Error> {
    re2::cached(arguments.text(0), arguments.budget()).map_err(|error| match error {
        RegexError::TooLarge => Error::Limit("a regex is too large"),
        RegexError::Exhausted(exhausted) => exhausted.into(),
        _ => invalid(error),
    })
}

fn regex_replace(
    arguments: &Arguments<'_>,
    replace_all: fn(&Regex, &str, &str, &Budget<'_>) -> Result<String, RegexError>,
) -> Outcome {
    let regex = regex(arguments, |error| arguments.error(error))?;
    let replaced =
        replace_all(&regex, &arguments.spelled(1), &arguments.spelled(2), arguments.budget());
    replaced.map(Value::from).map_err(|_| Error::Limit("a replacement is longer than 8 MiB"))
}

fn random(arguments: &Arguments<'_>) -> Outcome {
    if arguments.text(0).is_empty() {
        return Err(Error::invalid("no pattern provided"));
    }
    let seed = arguments.evaluator.host.random_seed();
    match re2::random_text(arguments.text(0), seed, arguments.budget()) {
        Err(RegexError::OutputTooLong) => Err(Error::Limit("a random text is too long")),
        other => other.map(Value::from).map_err(Error::invalid),
    }
}

fn clean_path(path: &str) -> String {
    let is_absolute = path.starts_with('/');
    let mut kept = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if is_absolute || kept.last().is_some_and(|last| *last != "..") => {
                kept.pop();
            }
            _ => kept.push(part),
        }
    }
    match kept.join("/") {
        joined if is_absolute => format!("/{joined}"),
        joined if joined.is_empty() && !path.is_empty() => ".".into(),
        joined => joined,
    }
}
