//! `"%s".format([...])`, as version 2 of the strings extension has it, in the locale `en_US`.

use kanon_value::go;

use crate::error::{Fallible, fail};
use crate::library::standard::conversions::utf8;
use crate::library::{Call, Function, function};
use crate::limits::MAX_VALUE_DEPTH;
use crate::val::{Map, Outcome, Val, text};
use crate::{EvalError, Evaluation};

pub(crate) const FUNCTIONS: &[Function] = &[function("<string>.format(list(dyn)) string", format)];

const DEFAULT_PRECISION: usize = 6;
/// No double has more decimals.
const MAX_PRECISION: usize = 1074;

fn prefixed(prefix: &str, cause: EvalError) -> EvalError {
    if cause.is_limit() { cause } else { EvalError::new(format_args!("{prefix}: {cause}")) }
}

fn format<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (mut rest, arguments) = (call.str(0)?, call.items(1)?);
    let mut result = String::new();
    let mut index = 0;
    while let Some((plain, clause)) = rest.split_once('%') {
        result.push_str(plain);
        if let Some(after) = clause.strip_prefix('%') {
            result.push('%');
            rest = after;
            continue;
        }
        let Some(argument) = arguments.get(index) else {
            return fail!("index {index} out of range");
        };
        if clause.is_empty() {
            return fail!("unexpected end of string");
        }
        let (precision, verb, after) = read_clause(clause)
            .map_err(|cause| prefixed("could not parse formatting clause", cause))?;
        let formatted = apply(call, verb, precision, argument);
        result.push_str(&formatted.map_err(|cause| prefixed("error during formatting", cause))?);
        call.charge(8 + precision + argument.weight())?;
        call.ensure_room(result.len())?;
        (rest, index) = (after, index + 1);
    }
    call.string(&(result + rest))
}

/// The precision, the verb, and the text after them.
fn read_clause(mut clause: &str) -> Fallible<(usize, char, &str)> {
    let mut precision = DEFAULT_PRECISION;
    if let Some(number) = clause.strip_prefix('.') {
        clause = number.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = number.strip_suffix(clause).unwrap_or_default();
        precision = match digits.parse() {
            Ok(precision @ ..=MAX_PRECISION) => precision,
            _ => return fail!("error while parsing precision: {} is not one", go::quote(digits)),
        };
    }
    let mut characters = clause.chars();
    match characters.next() {
        Some(verb) if "sdfebxXo".contains(verb) => Ok((precision, verb, characters.as_str())),
        Some(other) => fail!("unrecognized formatting clause \"{other}\""),
        None => fail!("error while parsing precision: could not find end of precision specifier"),
    }
}

fn apply(
    evaluation: &Evaluation<'_>,
    verb: char,
    precision: usize,
    value: Val<'_>,
) -> Fallible<String> {
    let integer = match value {
        Val::Int(number) => Some((if number < 0 { "-" } else { "" }, number.unsigned_abs())),
        Val::Uint(number) => Some(("", number)),
        _ => None,
    };
    let double = match value {
        Val::Double(number) => Some(number),
        Val::String(word @ ("NaN" | "Infinity" | "-Infinity")) => word.parse().ok(),
        _ => None,
    };
    let refuse = |reason: &str| fail!("{reason}, was given {}", value.type_name());
    Ok(match (verb, integer, double, value) {
        ('s', ..) => return as_string(evaluation, value),
        ('X', ..) => apply(evaluation, 'x', precision, value)?.to_uppercase(),
        ('d', Some((sign, size)), ..) => format!("{sign}{size}"),
        ('b', Some((sign, size)), ..) => format!("{sign}{size:b}"),
        ('o', Some((sign, size)), ..) => format!("{sign}{size:o}"),
        ('x', Some((sign, size)), ..) => format!("{sign}{size:x}"),
        ('b', .., Val::Bool(flag)) => u8::from(flag).to_string(),
        ('x', .., Val::String(text)) => hex::encode(text),
        ('x', .., Val::Bytes(bytes)) => hex::encode(bytes),
        ('f' | 'e', _, Some(number), _) if number.is_nan() => "NaN".into(),
        ('f' | 'e', _, Some(number), _) if number.is_infinite() => {
            if number < 0.0 { "-∞" } else { "∞" }.into()
        }
        ('f', _, Some(number), _) => fixed(number, precision),
        ('e', _, Some(number), _) => scientific(number),
        ('d', ..) => return refuse("decimal clause can only be used on integers"),
        ('b', ..) => return refuse("only integers and bools can be formatted as binary"),
        ('o', ..) => return refuse("octal clause can only be used on integers"),
        ('x', ..) => {
            return refuse("only integers, byte buffers, and strings can be formatted as hex");
        }
        ('f', ..) => return refuse("fixed-point clause can only be used on doubles"),
        _ => return refuse("scientific clause can only be used on doubles"),
    })
}

/// With commas between thousands.
fn fixed(number: f64, precision: usize) -> String {
    let mut text = format!("{number:.precision$}");
    let first_digit = usize::from(text.starts_with('-'));
    let mut at = text.find('.').unwrap_or(text.len());
    while at > first_digit + 3 {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

/// `1.052033×10⁰³`. cel-go passes the precision as a width, so it has no effect on the digits.
fn scientific(number: f64) -> String {
    let text = format!("{number:.DEFAULT_PRECISION$e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    let sign = if exponent.starts_with('-') { "⁻" } else { "" };
    let raise = |digit: char| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth(digit.to_digit(10)? as usize);
    let raised: String =
        format!("{:0>2}", exponent.trim_start_matches('-')).chars().filter_map(raise).collect();
    format!("{mantissa}×10{sign}{raised}")
}

fn as_string(evaluation: &Evaluation<'_>, value: Val<'_>) -> Fallible<String> {
    Ok(match value {
        Val::List(_) | Val::Map(_) => {
            let mut text = String::new();
            write_nested(evaluation, value, 0, &mut text).map(|()| text)?
        }
        Val::Bytes(bytes) => utf8(bytes)?.into(),
        Val::Timestamp(instant) => instant.to_string(),
        Val::Duration(nanoseconds) => text::duration(nanoseconds),
        Val::Object(_) | Val::Optional(_) | Val::Opaque(_) => {
            return fail!(
                "string clause can only be used on strings, bools, bytes, ints, doubles, maps, \
                 lists, types, durations, and timestamps, was given {}",
                value.type_name()
            );
        }
        scalar => text::plain(scalar),
    })
}

fn write_nested(
    evaluation: &Evaluation<'_>,
    value: Val<'_>,
    depth: usize,
    out: &mut String,
) -> Fallible<()> {
    if depth > MAX_VALUE_DEPTH {
        return Err(EvalError::limit("value depth"));
    }
    evaluation.charge(8 + value.weight() * 4)?;
    evaluation.ensure_room(out.len())?;
    match value {
        Val::List(list) => {
            out.push('[');
            for (index, item) in list.iter().enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_nested(evaluation, item, depth + 1, out)?;
            }
            out.push(']');
        }
        Val::Map(map) => write_map(evaluation, map, depth, out)?,
        scalar => out.push_str(&element(scalar)?),
    }
    Ok(())
}

/// Entries are in the order of their keys' text.
fn write_map(
    evaluation: &Evaluation<'_>,
    map: Map<'_>,
    depth: usize,
    out: &mut String,
) -> Fallible<()> {
    let entries = map.iter().map(|(key, value)| {
        evaluation.charge(8 + key.weight() * 4)?;
        Ok((element(key)?, value))
    });
    let mut entries = entries.collect::<Fallible<Vec<_>>>()?;
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    out.push('{');
    for (index, (key, value)) in entries.into_iter().enumerate() {
        out.extend([if index > 0 { ", " } else { "" }, &key, ":"]);
        write_nested(evaluation, value, depth + 1, out)?;
    }
    out.push('}');
    Ok(())
}

fn element(scalar: Val<'_>) -> Fallible<String> {
    Ok(match scalar {
        Val::String(text) => go::quote(text),
        Val::Bytes(bytes) => format!("b{}", go::quote(utf8(bytes)?)),
        Val::Double(number) if number.is_finite() => format!("{number:.DEFAULT_PRECISION$}"),
        Val::Double(number) => go::quote(&text::double(number)),
        Val::Object(_) | Val::Optional(_) | Val::Opaque(_) => {
            return fail!("no formatting function for {}", scalar.type_name());
        }
        other => text::plain(other),
    })
}
