//! Values with `{{ }}` variables in them.

use kanon_api::schema::Type;
use kanon_engine::classic::{has_markup, innermost_variables};
use kanon_value::{Value, wildcard};

use super::query;
use super::scope::Scope;
use super::term::{Shape, Term};
use crate::convert::cel::{self, Cel, TRUE};
use crate::convert::{MAX_DEPTH, Unsupported};

/// With a number and [`END`], it stands for a variable. That is a word in JMESPath and in YAML.
const MARK: &str = "kanon_variable_";
const END: char = '_';
/// Starts a JMESPath string that stands for the JSON literal `` `{{ variable }}` ``.
const AS_JSON: &str = "json_of_";

/// The variables that were taken out of a text. Each may hold the marks of earlier ones.
#[derive(Default)]
pub struct Marks {
    variables: Vec<Variable>,
}

struct Variable {
    source: String,
    is_quoted: bool,
}

pub enum Piece {
    Text(String),
    Variable(Box<Term>),
}

impl Marks {
    /// Gives `text` with a mark in place of each variable.
    pub fn take(text: &str) -> Result<(Self, String), Unsupported> {
        if text.replace("\\$(", "").contains("$(") || text.contains(MARK) {
            return Err("a `$( )` reference is not converted".into());
        }
        let (mut marks, mut text) = (Self::default(), text.to_owned());
        for _ in 0..MAX_DEPTH {
            let (mut marked, mut end) = (String::new(), 0);
            for (start, source) in innermost_variables(&text) {
                marked.extend(text.get(end..start));
                end = start + source.len() + 4;
                let (is_quoted, mark) = (marked.ends_with(['"', '\'']), marks.next_mark());
                if marked.ends_with('`') && text.get(end..).is_some_and(|it| it.starts_with('`')) {
                    marked.pop();
                    marked += &format!("'{AS_JSON}{mark}'");
                    end += 1;
                } else {
                    marked += &mark;
                }
                let source = source.trim().trim_start_matches('-').into();
                marks.variables.push(Variable { source, is_quoted });
            }
            if end == 0 {
                return Ok((marks, text.replace("\\{{", "{{").replace("\\$(", "$(")));
            }
            marked.extend(text.get(end..));
            text = marked;
        }
        Err("the variables nest too deeply".into())
    }

    fn next_mark(&self) -> String {
        format!("{MARK}{}{END}", self.variables.len())
    }

    pub fn is_in(text: &str) -> bool {
        text.contains(MARK)
    }

    /// The text before each variable with that variable, and the text after the last.
    fn split<'t>(&self, marked: &'t str) -> (Vec<(&'t str, &Variable)>, &'t str) {
        let mut parts = marked.split(MARK);
        let (mut found, mut before) = (Vec::new(), parts.next().unwrap_or_default());
        for (number, after) in parts.filter_map(|part| part.split_once(END)) {
            let variable = number.parse().ok().and_then(|it: usize| self.variables.get(it));
            found.extend(variable.map(|it| (before, it)));
            before = after;
        }
        (found, before)
    }

    /// Whether `marked` is one variable that YAML would read as a value of any type.
    pub fn is_bare(&self, marked: &str) -> bool {
        let (found, after) = self.split(marked);
        after.is_empty() && matches!(found.as_slice(), [("", only)] if !only.is_quoted)
    }

    pub fn pieces(&self, marked: &str, scope: &Scope<'_>) -> Result<Vec<Piece>, Unsupported> {
        let (found, after) = self.split(marked);
        let text = |text: &str| {
            if wildcard::contains_wildcard(text) {
                scope.has_wildcards();
            }
            (!text.is_empty()).then(|| Piece::Text(text.into()))
        };
        let mut pieces = Vec::new();
        for (before, variable) in found {
            pieces.extend(text(before));
            pieces.push(Piece::Variable(Box::new(query::translate_marked(
                &variable.source,
                self,
                None,
                scope,
            )?)));
        }
        pieces.extend(text(after));
        Ok(pieces)
    }

    /// A variable that stands alone keeps its type.
    pub fn value(&self, marked: &str, scope: &Scope<'_>) -> Result<Term, Unsupported> {
        let pieces = self.pieces(marked, scope)?;
        match pieces.as_slice() {
            [Piece::Variable(only)] => Ok((**only).clone()),
            _ => Ok(joined(&pieces, scope)),
        }
    }

    pub fn text(&self, marked: &str, scope: &Scope<'_>) -> Result<Term, Unsupported> {
        Ok(joined(&self.pieces(marked, scope)?, scope))
    }

    /// A string in a JMESPath expression.
    pub fn literal(&self, marked: &str, scope: &Scope<'_>) -> Result<Term, Unsupported> {
        let Some(variable) = marked.strip_prefix(AS_JSON) else { return self.text(marked, scope) };
        let value = self.value(variable, scope)?;
        if value.present != value.not_null {
            scope.may_fail();
        }
        Ok(value.found().only_if(value.not_null))
    }
}

fn joined(pieces: &[Piece], scope: &Scope<'_>) -> Term {
    let fixed = |piece: &Piece| match piece {
        Piece::Text(text) => Some(text.clone()),
        Piece::Variable(term) => term.as_literal()?.as_str().map(String::from),
    };
    if let Some(text) = pieces.iter().map(fixed).collect::<Option<String>>() {
        return Term::literal(&text.into());
    }
    let printed = pieces.iter().map(|piece| match piece {
        Piece::Text(text) => cel::string(text),
        Piece::Variable(term) => {
            if term.present != term.not_null {
                scope.may_fail();
            }
            term.printed()
        }
    });
    Term::new(cel::sum(printed), Shape::TEXT)
}

/// What `text` has around its variables.
pub fn literal_text(text: &str) -> String {
    Marks::take(text).map(|(_, marked)| marked).unwrap_or_default()
}

pub fn value(source: &Value, scope: &Scope<'_>) -> Result<Term, Unsupported> {
    nested(source, &|text| {
        let (marks, marked) = Marks::take(text)?;
        marks.value(&marked, scope)
    })
}

pub fn text(source: &str, scope: &Scope<'_>) -> Result<Term, Unsupported> {
    let (marks, marked) = Marks::take(source)?;
    marks.text(&marked, scope)
}

/// `source`, with what `read` makes of each of its strings and keys.
pub fn nested(
    source: &Value,
    read: &dyn Fn(&str) -> Result<Term, Unsupported>,
) -> Result<Term, Unsupported> {
    let inner = |value: &Value| nested(value, read);
    match source {
        _ if !has_markup(source) && !Marks::is_in(&source.to_string()) => Ok(Term::literal(source)),
        Value::List(items) => items.iter().map(inner).collect::<Result<_, _>>().map(Term::list),
        Value::Map(fields) => {
            let entries = fields.iter().map(|(key, it)| Ok((read(key)?, inner(it)?)));
            let entries: Vec<(Term, Term)> = entries.collect::<Result<_, Unsupported>>()?;
            let fixed =
                |(key, it): &(Term, Term)| Some((key.as_literal()?.as_str()?.into(), it.clone()));
            Ok(entries.iter().map(fixed).collect::<Option<_>>().map_or_else(
                || {
                    let key = |it: &Term| cel::call("string", &it.printed());
                    let entries = entries.iter().map(|(name, it)| (key(name), it.or_null()));
                    Term::of(cel::map(entries, false), Type::Map)
                },
                Term::map,
            ))
        }
        _ => read(source.str_at(&[])),
    }
}

/// A message, in which a value that is missing is left blank.
pub fn message(text: &str, scope: &Scope<'_>) -> Result<Cel, Unsupported> {
    let (marks, marked) = Marks::take(text)?;
    let print = |piece: &Piece| match piece {
        Piece::Text(text) => cel::string(text),
        Piece::Variable(term) => match term.kind() {
            Type::List | Type::Map | Type::Object => {
                cel::choice(term.present.clone(), term.text(), cel::string(""))
            }
            _ if term.present == TRUE && term.as_literal().is_some() => term.text(),
            _ => cel::call("string", &term.or_other(cel::string(""))),
        },
    };
    Ok(cel::sum(marks.pieces(&marked, scope)?.iter().map(print)))
}
