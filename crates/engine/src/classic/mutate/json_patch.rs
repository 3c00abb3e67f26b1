//! `patchesJson6902`. Its YAML is parsed before its variables have values, so that a value cannot
//! add an operation or a field.

use kanon_api::schema::{Schema, Type};
use kanon_value::{Budget, FieldPath, Map, Str, Value, go, json, yaml};

use crate::classic::variables::{Scope, Template, innermost_variables};
use crate::classic::{Compiler, Fault};

/// Around a variable's number while the YAML is parsed. Private-use characters are plain text to it.
const OPEN: char = '\u{f0000}';
const CLOSE: char = '\u{f0001}';
/// What a backslash turns into plain text.
const ESCAPABLE: [&str; 2] = ["{{", "$("];

#[derive(Debug)]
pub(in crate::classic) struct JsonPatch {
    operations: Node,
    /// Whether it removes something at a position that a variable gives.
    pub removes_by_variable: bool,
}

#[derive(Debug)]
enum Node {
    Fixed(Value),
    /// A quoted scalar, or one with text around its variables.
    Text(Template),
    /// A variable without quotes, which keeps its type.
    Bare(Template),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// The variables that were taken out of the text.
#[derive(Default)]
struct Variables {
    /// Each one's source, and whether it stands where YAML expects a value.
    found: Vec<(String, bool)>,
}

impl Variables {
    /// Replaces each variable with a mark, from the innermost outward.
    fn take(&mut self, source: &str, budget: &Budget<'_>) -> Result<String, Fault> {
        let mut text = source.to_owned();
        loop {
            budget.spend(text.len())?;
            let (mut marked, mut end) = (String::new(), 0);
            for (start, inner) in innermost_variables(&text) {
                marked.extend(text.get(end..start));
                end = start + inner.len() + 4;
                let before = marked.trim_end();
                let is_bare = before.is_empty()
                    || before.ends_with([':', ',', '[', '-'])
                        && !["|-", ">-"].iter().any(|header| before.ends_with(header));
                let source = format!("{{{{{}}}}}", self.restore(inner));
                budget.hold(source.len())?;
                marked.push_str(&format!("{OPEN}{}{CLOSE}", self.found.len()));
                self.found.push((source, is_bare));
            }
            if end == 0 {
                return Ok(text);
            }
            marked.extend(text.get(end..));
            text = marked;
        }
    }

    fn numbered(&self, number: &str) -> Option<&(String, bool)> {
        self.found.get(number.parse::<usize>().ok()?)
    }

    fn restore(&self, marked: &str) -> String {
        let mut pieces = marked.split(OPEN);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for (number, rest) in pieces.filter_map(|piece| piece.split_once(CLOSE)) {
            text.extend([self.numbered(number).map_or("", |(source, _)| source), rest]);
        }
        text
    }

    fn node(&self, value: &Value, compile: &mut dyn FnMut(&str) -> Template) -> Node {
        match value {
            _ if !has_marks(value) => Node::Fixed(value.clone()),
            Value::List(items) => {
                Node::List(items.iter().map(|it| self.node(it, compile)).collect())
            }
            Value::Map(map) => Node::Map(Vec::from_iter(map.iter().map(|(key, field)| {
                (Node::Text(compile(&self.restore(key))), self.node(field, compile))
            }))),
            _ => {
                let marked = value.str_at(&[]);
                let number = marked.strip_prefix(OPEN).and_then(|it| it.strip_suffix(CLOSE));
                match number.and_then(|number| self.numbered(number)) {
                    Some((source, true)) => Node::Bare(compile(source)),
                    _ => Node::Text(compile(&self.restore(marked))),
                }
            }
        }
    }
}

/// Whether `value` has a variable, or an escaped `{{` or `$(`.
fn has_marks(value: &Value) -> bool {
    let is_marked = |text: &str| text.contains(CLOSE) || text.contains("{{");
    match value {
        Value::String(text) => is_marked(text),
        Value::List(items) => items.iter().any(has_marks),
        Value::Map(map) => map.iter().any(|(key, field)| is_marked(key) || has_marks(field)),
        _ => false,
    }
}

fn parse(text: &str, budget: &Budget<'_>) -> Result<Value, Fault> {
    budget.spend(200 + 4 * text.len())?;
    budget.hold(yaml::weight(text))?;
    let parsed = yaml::parse(text)
        .map_err(|it| Fault::invalid(it).during("failed to convert patchesJSON6902 to JSON"))?;
    budget.spend_on_whole(&parsed)?;
    Ok(parsed)
}

fn not_a_list() -> Fault {
    Fault::invalid("failed to decode patches: expected a list of operations")
}

impl JsonPatch {
    /// `location` is where Kyverno's messages take the patch to be.
    pub fn compile(
        source: &Str,
        path: &FieldPath,
        location: &str,
        compiler: &mut Compiler,
    ) -> Self {
        let mut variables = Variables::default();
        let parsed = match source.contains([OPEN, CLOSE]) {
            true => Err(Fault::invalid("a patch may not hold the characters U+F0000 and U+F0001")),
            false => variables.take(source, &compiler.budget).and_then(|marked| {
                // In double quotes YAML would take these backslashes for escapes of its own.
                let hide =
                    |text: String, it| text.replace(&format!("\\{it}"), &format!("{CLOSE}{it}"));
                parse(&ESCAPABLE.into_iter().fold(marked, hide), &compiler.budget)
            }),
        };
        let parsed = parsed.and_then(|parsed| match &parsed {
            Value::Null | Value::List(_) => Ok(parsed),
            Value::String(text) if text.starts_with(OPEN) && text.ends_with(CLOSE) => Ok(parsed),
            _ => Err(not_a_list()),
        });
        let parsed = parsed.map_err(|fault| compiler.error(path, fault)).unwrap_or_default();
        let mut removes_by_variable = false;
        for operation in parsed.as_list().unwrap_or(std::slice::from_ref(&parsed)) {
            let pointer = operation.str_at(&["path"]);
            removes_by_variable |=
                operation.str_at(&["op"]) == "remove" && pointer.ends_with(CLOSE);
            for pointer in operation.at(&["from"]).as_str().into_iter().chain([pointer]) {
                let known = pointer.split('/').skip(1).take_while(|key| !key.contains(OPEN));
                let known = known.filter(|_| pointer.starts_with('/'));
                compiler.reads.note_object_field(&known.collect::<Vec<_>>());
            }
        }
        let operations = variables.node(&parsed, &mut |text| {
            let text = text.replace(CLOSE, "\\");
            compiler.template_at(&text.into(), path, location)
        });
        Self { operations, removes_by_variable }
    }

    /// The operations for an object that has `schema`.
    pub fn render(&self, schema: Option<&Schema>, scope: Scope<'_>) -> Result<Value, Fault> {
        let operations = match &self.operations {
            Node::List(operations) => {
                operations.iter().map(|it| it.operation(schema, scope)).collect::<Result<_, _>>()?
            }
            // The author has left the whole patch to this variable.
            Node::Bare(variable) | Node::Text(variable) => match render(variable, scope)? {
                Value::String(text) => parse(&text, scope.run.budget)?,
                other => other,
            },
            other => other.render(None, scope)?,
        };
        matches!(operations, Value::Null | Value::List(_))
            .then_some(operations)
            .ok_or_else(not_a_list)
    }
}

fn render(template: &Template, scope: Scope<'_>) -> Result<Value, Fault> {
    template.render(scope).map_err(|fault| fault.during("variable substitution failed"))
}

impl Node {
    fn operation(&self, schema: Option<&Schema>, scope: Scope<'_>) -> Result<Value, Fault> {
        let Self::Map(fields) = self else { return self.render(None, scope) };
        let (mut operation, mut value) = (Map::new(), None);
        for (key, node) in fields {
            let key = key.text(scope)?;
            match key.as_str() {
                "value" => value = Some(node),
                "path" | "from" if !matches!(node, Self::Fixed(_)) => {
                    drop(operation.insert(key, follow(&node.text(scope)?, schema).0))
                }
                _ => drop(operation.insert(key, node.render(None, scope)?)),
            }
        }
        if let Some(value) = value {
            let target = operation.get("path").and_then(|it| follow(it.as_str()?, schema).1);
            operation.insert("value", value.render(target, scope)?);
        }
        Ok(operation.into())
    }

    fn text(&self, scope: Scope<'_>) -> Result<Str, Fault> {
        let value = match self {
            Self::Text(template) | Self::Bare(template) => render(template, scope)?,
            other => other.render(None, scope)?,
        };
        match value {
            Value::String(text) => Ok(text),
            other => {
                scope.run.budget.ensure_room_for_text(&other)?;
                Ok(go::json(&other).into())
            }
        }
    }

    /// `schema` is that of the place that the value is for.
    fn render(&self, schema: Option<Schema>, scope: Scope<'_>) -> Result<Value, Fault> {
        let budget = scope.run.budget;
        budget.spend(2)?;
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Text(_) => self.text(scope).map(Value::from),
            Self::Bare(variable) => match render(variable, scope)? {
                // Functions give numbers and objects as text, and the author left out the quotes.
                Value::String(text) if schema.is_none_or(|it| it.value_type() != Type::String) => {
                    budget.hold(json::weight(text.as_bytes()))?;
                    Ok(json::parse(text.as_bytes()).unwrap_or(Value::String(text)))
                }
                value => Ok(value),
            },
            Self::List(items) => {
                budget.hold(items.len() * size_of::<Value>())?;
                let schema = schema.and_then(|it| it.items());
                items.iter().map(|item| item.render(schema.clone(), scope)).collect()
            }
            Self::Map(fields) => {
                budget.hold(2 * fields.len() * size_of::<Value>())?;
                let field = |(key, node): &(Self, Self)| {
                    let key = key.text(scope)?;
                    let value =
                        node.render(schema.as_ref().and_then(|it| it.field(&key)), scope)?;
                    Ok((key, value))
                };
                fields.iter().map(field).collect::<Result<Map, Fault>>().map(Value::from)
            }
        }
    }
}

/// `pointer`, and the schema of its place. Nothing lies below a label, so a `/` there is escaped.
fn follow(pointer: &str, schema: Option<&Schema>) -> (String, Option<Schema>) {
    let any_resource = || Schema::from_open_api(&Value::Null);
    let (mut schema, mut rest) = (Some(schema.cloned().unwrap_or_else(any_resource)), pointer);
    while let (Some(parent), Some(below)) = (&schema, rest.strip_prefix('/')) {
        if let Some(text) = parent.values().filter(|it| it.value_type() == Type::String) {
            let above = pointer.strip_suffix(below).unwrap_or_default();
            return (format!("{above}{}", below.replace('/', "~1")), Some(text));
        }
        let (key, after) = below.split_at(below.find('/').unwrap_or(below.len()));
        (schema, rest) = (parent.items().or_else(|| parent.field(key)), after);
    }
    (pointer.to_owned(), schema)
}
