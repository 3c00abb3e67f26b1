//! The syntax tree as text, in the layout and with the names that Kyverno's `jp parse` prints.

use kanon_value::{Value, go};

use crate::lexer::Token;
use crate::{Node, Slice};

impl Node {
    pub fn outline(&self) -> String {
        let mut text = String::new();
        self.write_outline(0, &mut text);
        text
    }

    fn write_outline(&self, indent: usize, text: &mut String) {
        let (name, value) = self.label();
        let mut children = Vec::new();
        self.for_each_child(&mut |child| children.push(child));
        write_block(name, value, indent, text, |text| match self {
            Self::Map(entries) => entries.iter().for_each(|(key, value)| {
                write_block("KeyValPair", Some(go::quote(key)), indent + 4, text, |text| {
                    value.write_outline(indent + 8, text);
                });
            }),
            _ => children.iter().for_each(|child| child.write_outline(indent + 4, text)),
        });
    }

    fn label(&self) -> (&'static str, Option<String>) {
        match self {
            Self::Current => ("CurrentNode", None),
            Self::Identity => ("Identity", None),
            Self::Literal(value) => ("Literal", (!value.is_null()).then(|| go_syntax(value))),
            Self::Field(name) => ("Field", Some(go::quote(name))),
            Self::Index(index) => ("Index", Some(index.to_string())),
            Self::Slice(Slice { start, stop, step }) => {
                let parts = [start, stop, step].map(|part| part.map(|it| it.to_string()));
                ("Slice", Some(parts.map(Option::unwrap_or_default).join(":")))
            }
            Self::Child(_, right) if matches!(**right, Self::Index(_) | Self::Slice(_)) => {
                ("IndexExpression", None)
            }
            Self::Child(..) => ("Subexpression", None),
            Self::Pipe(..) => ("Pipe", None),
            Self::Or(..) => ("OrExpression", None),
            Self::And(..) => ("AndExpression", None),
            Self::Not(_) => ("NotExpression", None),
            Self::Compare(how, ..) => ("Comparator", Some(Token::Compare(*how).name().into())),
            Self::Flatten(_) => ("Flatten", None),
            Self::Projection { .. } => ("Projection", None),
            Self::ValueProjection { .. } => ("ValueProjection", None),
            Self::Filter { .. } => ("FilterProjection", None),
            Self::List(_) => ("MultiSelectList", None),
            Self::Map(_) => ("MultiSelectHash", None),
            Self::Call(call) => ("FunctionExpression", Some(go::quote(&call.name))),
            Self::Reference(_) => ("ExpRef", None),
        }
    }
}

fn write_block(
    name: &str,
    value: Option<String>,
    indent: usize,
    text: &mut String,
    write_children: impl FnOnce(&mut String),
) {
    let margin = " ".repeat(indent);
    let value = value.map(|value| format!("{margin}  value: {value}\n")).unwrap_or_default();
    let mut children = String::new();
    write_children(&mut children);
    if !children.is_empty() {
        children.insert_str(0, &format!("{margin}  children: {{\n"));
    }
    text.push_str(&format!("{margin}AST{name} {{\n{value}{children}{margin}}}\n"));
}

/// `%#v`.
fn go_syntax(value: &Value) -> String {
    let members: Vec<String> = match value {
        Value::Null => return "interface {}(nil)".into(),
        Value::String(text) => return go::quote(text),
        Value::List(items) => items.iter().map(go_syntax).collect(),
        Value::Map(map) => map
            .iter()
            .map(|(key, item)| format!("{}:{}", go::quote(key), go_syntax(item)))
            .collect(),
        other => return go::display(other),
    };
    format!("{}{{{}}}", go::type_name(value), members.join(", "))
}
