//! A GeneratingPolicy's YAML template, with `(( expression ))` placeholders in its values.

use std::sync::Arc;

use kanon_api::cel::{self, Interpolation};
use kanon_value::{FieldPath, Map, Str, Value, go, yaml};

use super::cause::Fault;
use super::compiler::Compiler;
use super::expression::{Expression, Scope};

#[derive(Debug)]
pub(super) struct Template {
    pub path: Arc<FieldPath>,
    documents: Vec<Node>,
}

#[derive(Debug)]
enum Node {
    Literal(Value),
    Map(Vec<(Str, Node)>),
    List(Vec<Node>),
    /// As a whole value it keeps its type.
    Placeholder(Expression),
    /// Literals and placeholders that make up a string.
    Text(Vec<Node>),
}

#[derive(Debug, PartialEq, Eq)]
enum Piece<'t> {
    Literal(&'t str),
    Placeholder(&'t str),
}

impl Template {
    /// `entry` is the item of `generate` that holds the template.
    pub fn compile(compiler: &mut Compiler, template: &cel::Template, entry: &FieldPath) -> Self {
        let path = entry.join("template").join("value");
        if !compiler.hold(yaml::weight(&template.value)) {
            return Self { path: path.into(), documents: Vec::new() };
        }
        let values = match yaml::parse_all(&template.value) {
            Ok(values) if values.is_empty() => {
                Err("template must contain at least one YAML document".to_owned())
            }
            parsed => parsed.map_err(|error| format!("failed to parse YAML: {error}")),
        };
        let mut documents = Vec::new();
        for value in values.map_err(|cause| compiler.error(&path, cause)).unwrap_or_default() {
            if !compiler.hold(4 * value.weight()) {
                break;
            }
            let is_map = value.as_map().is_some();
            let node = match template.interpolate {
                Interpolation::None => Node::Literal(value),
                Interpolation::Cel => Node::compile(compiler, &value, &path),
            };
            if !is_map && !matches!(node, Node::Placeholder(_)) {
                compiler.error(&path, "document must be a mapping describing a resource");
            }
            documents.push(node);
        }
        Self { path: path.into(), documents }
    }

    pub fn render<'a>(&'a self, scope: &Scope<'a>) -> Result<Vec<Value>, Fault> {
        let render = |(index, document): (usize, &'a Node)| {
            let object = document.render(scope).and_then(|value| match value {
                Value::Map(_) => Ok(value),
                other => Err(Fault::new(
                    &self.path,
                    format_args!("expected a mapping, got a {}", other.type_name()),
                )),
            });
            object.map_err(|fault| fault.within(format_args!("document {}", index + 1)))
        };
        self.documents.iter().enumerate().map(render).collect()
    }
}

impl Node {
    fn compile(compiler: &mut Compiler, value: &Value, path: &FieldPath) -> Self {
        match value {
            Value::Map(map) => {
                let is_placeholder = |key: &&Str| key.replace(r"\((", "").contains("((");
                if let Some(key) = map.keys().find(is_placeholder) {
                    compiler.error(
                        path,
                        format!("placeholders are not supported in mapping keys: {key}"),
                    );
                }
                Self::Map(
                    map.iter()
                        .map(|(key, value)| (key.clone(), Self::compile(compiler, value, path)))
                        .collect(),
                )
            }
            Value::List(items) => {
                Self::List(items.iter().map(|item| Self::compile(compiler, item, path)).collect())
            }
            Value::String(text) if text.contains("((") => {
                let pieces = scan(text)
                    .map_err(|cause| compiler.error(path, format!("{cause} in {text:?}")));
                let nodes = pieces.unwrap_or_default().into_iter().map(|piece| match piece {
                    Piece::Literal(text) => Self::Literal(text.into()),
                    Piece::Placeholder(source) => {
                        Self::Placeholder(compiler.expression(&source.into(), path.clone(), &[]))
                    }
                });
                <[Self; 1]>::try_from(nodes.collect::<Vec<_>>())
                    .map_or_else(Self::Text, |[only]| only)
            }
            scalar => Self::Literal(scalar.clone()),
        }
    }

    fn render<'a>(&'a self, scope: &Scope<'a>) -> Result<Value, Fault> {
        match self {
            Self::Literal(value) => Ok(value.clone()),
            Self::Map(fields) => {
                let render = |(key, node): &'a (Str, Self)| match node.render(scope) {
                    Ok(value) => Ok((key.clone(), value)),
                    Err(fault) => Err(fault.within(format_args!("field {key:?}"))),
                };
                fields.iter().map(render).collect::<Result<Map, _>>().map(Value::from)
            }
            Self::List(items) => items.iter().map(|item| item.render(scope)).collect(),
            Self::Placeholder(expression) => scope.json(expression).map_err(|fault| {
                fault.within(format_args!("failed to evaluate placeholder {:?}", expression.source))
            }),
            Self::Text(pieces) => {
                let render = |piece: &'a Self| match (piece.render(scope)?, piece) {
                    (
                        value @ (Value::Null | Value::List(_) | Value::Map(_)),
                        Self::Placeholder(expression),
                    ) => {
                        let (source, found) = (&expression.source, value.type_name());
                        let cause = format!(
                            "placeholder {source:?} embedded in a string must be a scalar, got {found}"
                        );
                        Err(Fault::new(&expression.path, cause))
                    }
                    (scalar, _) => Ok(go::display(&scalar)),
                };
                pieces.iter().map(render).collect::<Result<String, _>>().map(Value::from)
            }
        }
    }
}

/// Splits a string at its placeholders. `\((` stands for a literal `((`.
fn scan(mut text: &str) -> Result<Vec<Piece<'_>>, &'static str> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once("((") {
        if let Some(before) = before.strip_suffix('\\') {
            pieces.extend([Piece::Literal(before), Piece::Literal("((")]);
            text = after;
        } else {
            let (source, rest) = split_placeholder(after)?;
            pieces.extend([Piece::Literal(before), Piece::Placeholder(source)]);
            text = rest;
        }
    }
    pieces.push(Piece::Literal(text));
    pieces.retain(|piece| *piece != Piece::Literal(""));
    Ok(pieces)
}

/// The expression that `text` starts with, and what follows its closing `))`.
fn split_placeholder(text: &str) -> Result<(&str, &str), &'static str> {
    let (mut depth, mut quote) = (0_usize, None);
    let mut letters = text.char_indices();
    while let Some((position, letter)) = letters.next() {
        match (quote, letter) {
            (Some(_), '\\') => drop(letters.next()),
            (Some(opening), _) if opening == letter => quote = None,
            (None, '"' | '\'') => quote = Some(letter),
            (None, '(') => depth += 1,
            (None, ')') if depth > 0 => depth -= 1,
            (None, ')') => {
                let (source, rest) = text.split_at_checked(position).unwrap_or_default();
                let rest =
                    rest.strip_prefix("))").ok_or("unbalanced parenthesis in placeholder")?;
                return if source.trim().is_empty() {
                    Err("empty placeholder")
                } else {
                    Ok((source.trim(), rest))
                };
            }
            _ => {}
        }
    }
    Err("unterminated placeholder: missing closing '))'")
}
