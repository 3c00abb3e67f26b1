//! Values with `{{ }}` variables in them.

use kanon_engine::classic::has_markup;
use kanon_value::Value;

use super::cel::{self, Cel, raw};
use super::functions::AS_TEXT;
use super::scope::Scope;
use super::term::{Shape, Term};
use super::{Unsupported, query};

pub fn value(source: &Value, scope: &Scope<'_>) -> Result<Term, Unsupported> {
    match source {
        _ if !has_markup(source) => Ok(Term::literal(source)),
        Value::String(text) => Ok(match <[Term; 1]>::try_from(pieces(text, scope)?) {
            Ok([only]) => only,
            Err(pieces) => {
                Term::new(Cel::Sum(pieces.iter().map(Term::text).collect()), Shape::TEXT)
            }
        }),
        Value::List(items) if items.iter().all(|item| item.as_str().is_some()) => {
            let texts = items.iter().map(|item| Ok(value(item, scope)?.text().to_string()));
            let texts = texts.collect::<Result<Vec<_>, Unsupported>>()?;
            Ok(Term::new(raw(format!("[{}]", texts.join(", "))), Shape::list_of(Shape::TEXT)))
        }
        _ => Err("variables inside a map are not converted".into()),
    }
}

/// A message, in which a value that is missing is left blank.
pub fn message(text: &str, scope: &Scope<'_>) -> Result<Cel, Unsupported> {
    use kanon_api::schema::Type::{List, Map, Object};
    let print = |piece: &Term| match piece.kind() {
        List | Map | Object => Err("a list or a map cannot be printed".into()),
        _ if piece.as_literal().is_some() => Ok(piece.text()),
        _ => Ok(cel::call("string", &piece.or_value(cel::string("")))),
    };
    pieces(text, scope)?.iter().map(print).collect::<Result<_, _>>().map(Cel::Sum)
}

fn pieces(text: &str, scope: &Scope<'_>) -> Result<Vec<Term>, Unsupported> {
    if text.contains("$(") || text.contains("\\{{") {
        return Err("references and escaped variables are not converted".into());
    }
    let plain = |text: &str| (!text.is_empty()).then(|| Term::literal(&text.into()));
    let text = inline_nested(text);
    let (mut pieces, mut rest) = (Vec::new(), text.as_str());
    while let Some((before, opened)) = rest.split_once("{{") {
        let (source, after) = opened.split_once("}}").ok_or("`{{` is not closed")?;
        pieces.extend(plain(before));
        pieces.push(query::translate(source.trim().trim_start_matches('-'), None, scope)?);
        rest = after;
    }
    pieces.extend(plain(rest));
    Ok(pieces)
}

/// Rewrites `{{ f('{{ x }}') }}`, where a variable is a whole string of another, as one expression.
fn inline_nested(text: &str) -> String {
    let (mut done, mut rest, mut is_open) = (String::new(), text, false);
    while let Some((before, opened)) = rest.split_once("{{") {
        is_open &= !before.contains("}}");
        let nested = opened
            .split_once("}}'")
            .filter(|(inner, _)| is_open && !inner.contains("{{") && !inner.contains("}}"));
        match before.strip_suffix('\'').zip(nested) {
            Some((before, (inner, after))) => {
                done.extend([before, AS_TEXT, "(", inner, ")"]);
                rest = after;
            }
            None => {
                done.extend([before, "{{"]);
                (rest, is_open) = (opened, true);
            }
        }
    }
    done + rest
}
