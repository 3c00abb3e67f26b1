//! Values with `{{ }}` variables in their strings and keys, split into text and expressions once.

use std::cell::Cell;
use std::sync::OnceLock;

use kanon_value::{Budget, FieldPath, Map, Str, Value, go, message};

use super::{Query, Scope, references};
use crate::Operation;
use crate::classic::Fault;
use crate::trace::Event;

/// A substituted value is searched for variables again, so a resource can make substitution loop.
pub(crate) const MAX_ROUNDS: usize = 16;
const MAX_NESTED_VARIABLES: usize = 10_000;
const MAX_TEXT_BYTES: usize = 8 << 20;
/// What a message shows for a variable that cannot be evaluated.
const NO_VALUE: &str = "<no value>";

#[derive(Clone, Debug)]
pub(crate) enum Template {
    Constant(Value),
    /// A string that is one variable, and takes its type.
    Variable(Box<Variable>),
    Text(Vec<Part>),
    List(Vec<Template>),
    Map(Vec<TemplateField>),
    /// A `$( )` that points nowhere, or a `{{` that starts no variable. It fails when it is rendered.
    Unresolved {
        source: Str,
        cause: String,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct TemplateField {
    source_key: Str,
    key: Template,
    value: Template,
}

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Literal(Str),
    Variable(Box<Variable>),
}

#[derive(Clone, Debug)]
pub(crate) struct Variable {
    query: Query,
    on_delete: OnceLock<Option<Query>>,
    /// `{{- }}`: the result is not searched for variables.
    shallow: bool,
    location: Str,
}

impl Default for Template {
    fn default() -> Self {
        Self::Constant(Value::Null)
    }
}

struct Builder<'a> {
    /// What references point into; substituted values have none.
    root: Option<&'a Value>,
    /// Whether the policy's author wrote the braces, so that they must make a variable.
    is_strict: bool,
    location: &'a str,
    here: Vec<String>,
    budget: &'a Budget<'a>,
}

impl Builder<'_> {
    fn value(&mut self, source: &Value) -> Template {
        let all_constant = |template: &Template| template.constant().is_some();
        let paid =
            self.budget.spend_on_whole(source).and(self.budget.hold(size_of::<TemplateField>()));
        match source {
            _ if paid.is_err() => Template::default(),
            _ if !is_marked(source, self.root.is_some()) => Template::Constant(source.clone()),
            Value::String(text) => self.string(text),
            Value::List(items) => {
                let items: Vec<_> =
                    items.iter().enumerate().map(|(index, item)| self.child(index, item)).collect();
                if items.iter().all(all_constant) {
                    return Template::Constant(
                        items.iter().filter_map(Template::constant).cloned().collect(),
                    );
                }
                Template::List(items)
            }
            Value::Map(map) => {
                let entry = |(key, value): &(Str, Value)| TemplateField {
                    source_key: key.clone(),
                    key: self.string(key),
                    value: self.child(key, value),
                };
                let entries: Vec<_> = map.iter().map(entry).collect();
                let constant = |TemplateField { key, value, .. }: &TemplateField| {
                    Some((Str::from(key.constant()?.as_str()?), value.constant()?.clone()))
                };
                match entries.iter().map(constant).collect::<Option<Map>>() {
                    Some(map) => Template::Constant(map.into()),
                    None => Template::Map(entries),
                }
            }
            _ => Template::Constant(source.clone()),
        }
    }

    fn child(&mut self, segment: impl ToString, source: &Value) -> Template {
        self.here.push(segment.to_string());
        let template = self.value(source);
        self.here.pop();
        template
    }

    fn string(&self, text: &str) -> Template {
        let resolved = match self.root.filter(|_| text.contains("$(")) {
            Some(root) => references::resolve(text, root, &self.here, self.budget),
            None => Ok(text.to_owned()),
        };
        let step = |path: String, key: &String| path + "/" + &key.replace('/', "\\/");
        match resolved {
            Ok(text)
                if self.is_strict
                    && opens_variable(&text)
                    && innermost_variables(&text).next().is_none() =>
            {
                let cause = format!(
                    "the braces of the variable in {:?} do not pair up: write \\{{{{ for the text {{{{",
                    message::abridged(&text)
                );
                Template::Unresolved { source: text.into(), cause }
            }
            Ok(text) if text.contains("{{") => {
                let path = self.location.len() + self.here.iter().map(String::len).sum::<usize>();
                match self.budget.hold(text.len() + path) {
                    Ok(()) => split(
                        &text,
                        &self.here.iter().fold(self.location.to_owned(), step).into(),
                        self.budget,
                    ),
                    Err(_) => Template::default(),
                }
            }
            Ok(text) => Template::Constant(text.into()),
            Err(cause) => Template::Unresolved { source: text.into(), cause },
        }
    }
}

/// Whether a key or a string in `value` holds a `{{ }}` variable or a `$( )` reference.
pub fn has_markup(value: &Value) -> bool {
    is_marked(value, true)
}

pub fn has_variables(value: &Value) -> bool {
    is_marked(value, false)
}

fn is_marked(value: &Value, references: bool) -> bool {
    // Most texts are too short for a search to pay off.
    let has = |text: &str, mark: [u8; 2]| text.as_bytes().windows(2).any(|it| it == mark);
    let marked = |text: &str| has(text, *b"{{") || (references && has(text, *b"$("));
    match value {
        Value::String(text) => marked(text),
        Value::List(items) => items.iter().any(|item| is_marked(item, references)),
        Value::Map(map) => {
            map.iter().any(|(key, child)| marked(key) || is_marked(child, references))
        }
        _ => false,
    }
}

fn count_variables(value: &Value) -> usize {
    let in_text = |text: &str| if text.contains("{{") { text.matches("{{").count() } else { 0 };
    match value {
        Value::String(text) => in_text(text),
        Value::List(items) => items.iter().map(count_variables).sum(),
        Value::Map(map) => {
            map.iter().map(|(key, child)| in_text(key) + count_variables(child)).sum()
        }
        _ => 0,
    }
}

/// The length of the expression at the start of `text`, up to its `}}`. There is none if another
/// variable starts first, so of nested variables only the innermost is found.
fn expression_length(text: &[u8]) -> Option<usize> {
    // A quote that is never closed is reported best by the JMESPath parser, so quotes count second.
    [false, true].into_iter().find_map(|heeds_quotes| {
        let (mut depth, mut quote) = (0_usize, None);
        for (index, byte) in text.iter().enumerate() {
            let is_escaped = index > 0 && text.get(index - 1) == Some(&b'\\');
            let is_doubled = text.get(index + 1) == Some(byte);
            match byte {
                b'{' if is_doubled && !is_escaped => return None,
                b'\'' | b'"' | b'`' if heeds_quotes && !is_escaped => match quote {
                    None => quote = Some(byte),
                    Some(open) => quote = quote.filter(|_| open != byte),
                },
                _ if quote.is_some() => {}
                b'{' => depth += 1,
                b'}' if depth > 0 => depth -= 1,
                b'}' => return is_doubled.then_some(index),
                _ => {}
            }
        }
        None
    })
}

/// Where the variables of `text` that hold no other start, each with what is between its braces.
pub fn innermost_variables(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut end = 0;
    text.match_indices('{').filter_map(move |(open, _)| {
        let (before, rest) = text.split_at_checked(open).filter(|_| open >= end)?;
        let inner = rest.strip_prefix("{{").filter(|_| !before.ends_with('\\'))?;
        let source = inner.get(..expression_length(inner.as_bytes())?)?;
        end = open + source.len() + 4;
        Some((open, source))
    })
}

/// Whether `text` has a `{{` that is not escaped, and after it a `}`.
fn opens_variable(text: &str) -> bool {
    let Some((before_last, _)) = text.rsplit_once('}') else { return false };
    let mut opened = before_last.match_indices("{{");
    opened.any(|(open, _)| !text.get(..open).unwrap_or_default().ends_with('\\'))
}

fn split(text: &str, location: &Str, budget: &Budget<'_>) -> Template {
    let (mut parts, mut literal_start) = (Vec::new(), 0);
    let literal = |range| {
        text.get(range)
            .filter(|text: &&str| !text.is_empty())
            .map(|text| Part::Literal(text.into()))
    };
    for (open, source) in innermost_variables(text) {
        if budget.hold(size_of::<Variable>() + 2 * size_of::<Part>()).is_err() {
            break;
        }
        parts.extend(literal(literal_start..open));
        literal_start = open + source.len() + 4;
        let (shallow, source) =
            source.trim().strip_prefix('-').map_or((false, source), |rest| (true, rest));
        let variable = Variable {
            query: Query::new(&source.replace("\\{{", "{{"), budget),
            on_delete: OnceLock::new(),
            shallow,
            location: location.clone(),
        };
        parts.push(Part::Variable(Box::new(variable)));
    }
    if parts.is_empty() {
        return Template::Constant(text.replace("\\{{", "{{").into());
    }
    parts.extend(literal(literal_start..text.len()));
    match <[Part; 1]>::try_from(parts) {
        Ok([Part::Variable(variable)]) => Template::Variable(variable),
        Ok(parts) => Template::Text(parts.into()),
        Err(parts) => Template::Text(parts),
    }
}

/// Whether the literal parts open a variable around the others.
fn is_inside_variable(parts: &[Part]) -> bool {
    let opens = |text: &str| text.matches("{{").count() > text.matches("\\{{").count();
    parts
        .iter()
        .any(|part| matches!(part, Part::Literal(text) if text.contains("{{") && opens(text)))
}

impl Template {
    pub fn compile(source: &Value, location: &str, budget: &Budget<'_>) -> Self {
        Builder { root: Some(source), is_strict: true, location, here: Vec::new(), budget }
            .value(source)
    }

    /// For a value that substitution gave, in which `$( )` means nothing.
    pub fn compile_substituted(source: &Value, budget: &Budget<'_>) -> Self {
        Builder { root: None, is_strict: false, location: "", here: Vec::new(), budget }
            .value(source)
    }

    pub fn constant(&self) -> Option<&Value> {
        if let Self::Constant(value) = self { Some(value) } else { None }
    }

    /// A text with its variables filled in by `fill`, which is given what comes before each.
    pub fn filled_with(&self, fill: impl Fn(&str) -> &'static str) -> Option<String> {
        let Self::Text(parts) = self else { return self.constant()?.as_str().map(String::from) };
        let mut text = String::new();
        for part in parts {
            text.push_str(if let Part::Literal(literal) = part { literal } else { fill(&text) });
        }
        Some(text)
    }

    /// Whether this is a text whose variables may be inside others.
    pub fn has_outer_variables(&self) -> bool {
        matches!(self, Self::Text(parts) if is_inside_variable(parts))
    }

    /// The expressions of a string.
    pub fn queries(&self) -> impl Iterator<Item = &Query> {
        let whole = if let Self::Variable(variable) = self { Some(variable) } else { None };
        let parts = if let Self::Text(parts) = self { parts.as_slice() } else { &[] };
        let embedded = parts.iter().filter_map(|part| match part {
            Part::Variable(variable) => Some(variable),
            Part::Literal(_) => None,
        });
        whole.into_iter().chain(embedded).map(|variable| &variable.query)
    }

    /// Visits each key and string that has variables, with the path of the field that it is in.
    pub fn for_each_text(&self, path: &mut FieldPath, visit: &mut dyn FnMut(&FieldPath, &Self)) {
        match self {
            Self::Constant(_) | Self::Unresolved { .. } => {}
            Self::Variable(_) | Self::Text(_) => visit(path, self),
            Self::List(items) => items.iter().enumerate().for_each(|(index, item)| {
                path.push(index);
                item.for_each_text(path, visit);
                path.pop();
            }),
            Self::Map(entries) => entries.iter().for_each(|entry| {
                path.push(entry.source_key.clone());
                entry.key.for_each_text(path, visit);
                entry.value.for_each_text(path, visit);
                path.pop();
            }),
        }
    }

    /// Visits each expression with the path of the field that it is in.
    pub fn for_each_query(&self, path: &mut FieldPath, visit: &mut dyn FnMut(&FieldPath, &Query)) {
        self.for_each_text(path, &mut |path, text| text.queries().for_each(|it| visit(path, it)));
    }

    pub fn render(&self, scope: Scope<'_>) -> Result<Value, Fault> {
        self.render_as(false, scope)
    }

    /// A variable that has no value leaves a mark, and the rest of the message stays.
    pub fn render_message(&self, scope: Scope<'_>) -> Value {
        self.render_as(true, scope).unwrap_or_else(|fault| fault.to_string().into())
    }

    fn render_as(&self, is_message: bool, scope: Scope<'_>) -> Result<Value, Fault> {
        let budget = scope.run.budget;
        let working = budget.scope();
        let renderer = Renderer { scope, is_message, round: 0, nested: &Cell::new(0), budget };
        let value = renderer.render(self)?;
        working.keep(&value)?;
        Ok(value)
    }

    /// Renders a field that must stay a string.
    pub fn render_text(&self, scope: Scope<'_>) -> Result<Str, Fault> {
        match self.render(scope)? {
            Value::String(text) => Ok(text),
            other => Err(Fault::invalid(format!("expected string, got {}", go::type_name(&other)))),
        }
    }
}

#[derive(Clone, Copy)]
struct Renderer<'a> {
    scope: Scope<'a>,
    is_message: bool,
    round: usize,
    nested: &'a Cell<usize>,
    budget: &'a Budget<'a>,
}

impl Renderer<'_> {
    fn render(self, template: &Template) -> Result<Value, Fault> {
        self.budget.spend(2)?;
        match template {
            Template::Constant(value) => Ok(value.clone()),
            Template::Unresolved { source, .. } if self.is_message => Ok(source.clone().into()),
            Template::Unresolved { cause, .. } => Err(Fault::invalid(cause)),
            Template::Variable(variable) => match self.evaluate(variable)? {
                value @ (Value::List(_) | Value::Map(_)) if !variable.shallow => {
                    self.again(value, &variable.location, false)
                }
                value => Ok(value),
            },
            Template::Text(parts) => self.text(parts),
            Template::List(items) => {
                let inner = Self { scope: self.scope.deeper()?, ..self };
                self.budget.hold(items.len() * size_of::<Value>())?;
                items.iter().map(|item| inner.render(item)).collect()
            }
            Template::Map(entries) => {
                let inner = Self { scope: self.scope.deeper()?, ..self };
                self.budget.hold((1 + entries.len()) * 2 * size_of::<Value>())?;
                entries
                    .iter()
                    .map(|entry| inner.entry(entry))
                    .collect::<Result<Map, _>>()
                    .map(Value::from)
            }
        }
    }

    fn entry(
        self,
        TemplateField { source_key, key, value }: &TemplateField,
    ) -> Result<(Str, Value), Fault> {
        let key = match self.render(key)? {
            Value::String(key) => key,
            Value::Null => source_key.clone(),
            _ => {
                return Err(Fault::invalid(format!(
                    "expected string after substituting variables in key {source_key:?}"
                )));
            }
        };
        Ok((key, self.render(value)?))
    }

    fn text(self, parts: &[Part]) -> Result<Value, Fault> {
        let (mut text, mut last) = (String::new(), None);
        for part in parts {
            let working = self.budget.scope();
            let length = text.len();
            match part {
                Part::Literal(literal) => text.push_str(literal),
                Part::Variable(variable) => {
                    last = Some(variable);
                    let value = self.evaluate(variable)?;
                    match &value {
                        Value::String(value) => self.budget.ensure_room(value.len())?,
                        other => self.budget.ensure_room_for_text(other)?,
                    }
                    match value {
                        Value::String(value) if !variable.shallow => text.push_str(&value),
                        Value::String(value) => text.push_str(&value.replace("{{", "\\{{")),
                        value if variable.shallow => {
                            text.push_str(&go::json(&value).replace("{{", "\\{{"))
                        }
                        value => text.push_str(&go::json(&value)),
                    }
                }
            }
            drop(working);
            self.budget.hold(text.len() - length)?;
            self.budget.spend_on_text(text.len() - length)?;
            if text.len() > MAX_TEXT_BYTES {
                return Err(Fault::fatal(format!(
                    "substitution gives more than {MAX_TEXT_BYTES} bytes of text"
                )));
            }
        }
        let is_open = is_inside_variable(parts);
        match last {
            Some(variable) if is_open || !variable.shallow => {
                self.again(text.into(), &variable.location, is_open)
            }
            _ => Ok(text.replace("\\{{", "{{").into()),
        }
    }

    /// Substitutes the variables that substitution brought in or completed.
    fn again(self, value: Value, location: &str, is_strict: bool) -> Result<Value, Fault> {
        let variables = count_variables(&value);
        if variables == 0 {
            return Ok(value);
        }
        if self.round == MAX_ROUNDS {
            return Err(Fault::fatal(format!(
                "variables nest more than {MAX_ROUNDS} deep at path {location}"
            )));
        }
        self.nested.update(|count| count + variables);
        if self.nested.get() > MAX_NESTED_VARIABLES {
            return Err(Fault::fatal(format!(
                "substitution meets more than {MAX_NESTED_VARIABLES} nested variables"
            )));
        }

        let (here, budget) = (Vec::new(), self.budget);
        let template = Builder { root: None, is_strict, location, here, budget }.value(&value);
        Self { round: self.round + 1, ..self }.render(&template)
    }

    fn evaluate(self, variable: &Variable) -> Result<Value, Fault> {
        let (run, source) = (self.scope.run, variable.query.source());
        let deleting = run.request.operation == Operation::Delete;
        let own_field;
        let query = if source == "@" {
            own_field = self.own_field(&variable.location, deleting);
            &own_field
        } else if deleting {
            let rewritten = || {
                source.contains("request.object").then(|| {
                    Query::new(
                        &source.replace("request.object", "request.oldObject"),
                        &Budget::default(),
                    )
                })
            };
            variable.on_delete.get_or_init(rewritten).as_ref().unwrap_or(&variable.query)
        } else {
            &variable.query
        };
        let value = query.run(self.scope).and_then(|value| {
            self.budget.spend_on_whole(&value)?;
            Ok(value)
        });
        run.tracer.record(|| Event::Variable {
            expression: query.source().clone(),
            value: value.clone().map_err(|fault| fault.to_string()),
        });
        if self.is_message && value.is_err() && self.budget.check().is_ok() {
            return Ok(NO_VALUE.into());
        }
        value.map_err(|fault| {
            fault.during(format_args!(
                "failed to resolve {} at path {}",
                query.source(),
                variable.location
            ))
        })
    }

    /// `{{@}}` is the field of the object, or the target, at the patch's own position.
    fn own_field(self, location: &str, deleting: bool) -> Query {
        let object = match self.scope.variable("target") {
            Ok(Some(_)) => "target",
            _ if deleting => "request.oldObject",
            _ => "request.object",
        };
        let location = location.replace("\\/", "\0");
        let steps = location.split('/').skip(3).map(|key| match key.parse::<usize>() {
            Ok(index) => format!("[{index}]"),
            Err(_) => format!(".{}", Value::from(key.replace('\0', "/"))),
        });
        Query::new(&steps.fold(object.to_owned(), |path, step| path + &step), self.budget)
    }
}
