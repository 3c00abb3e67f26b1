//! Follows a JMESPath expression from a rule's variables.

use kanon_api::closest;
use kanon_api::schema::Type;
use kanon_jmespath::{Expression, Node};
use kanon_value::FieldPath;

use super::{Flaw, FlawKind, Flaws, Shape};
use crate::lint::finding::suggest;

const REQUEST: &[&str] = &[
    "clusterRoles",
    "dryRun",
    "kind",
    "name",
    "namespace",
    "object",
    "oldObject",
    "operation",
    "options",
    "requestKind",
    "requestResource",
    "requestSubResource",
    "resource",
    "roles",
    "subResource",
    "uid",
    "userInfo",
];
const USER_INFO: &[&str] = &["extra", "groups", "uid", "username"];
const BUILT_IN: &[&str] =
    &["request", "images", "image", "serviceAccountName", "serviceAccountNamespace"];

/// The variables at one place in a rule.
#[derive(Clone, Default)]
pub(super) struct Scope<'a> {
    pub object: Shape,
    /// `None` where there is no such variable.
    pub target: Option<Shape>,
    pub element: Option<Shape>,
    /// Context entries and attestations.
    pub defined: &'a [&'a str],
}

#[derive(Clone)]
enum Place {
    Variables,
    Request,
    UserInfo,
    Data(Shape),
}

impl Place {
    fn shape(self) -> Shape {
        if let Self::Data(shape) = self { shape } else { Shape::default() }
    }
}

/// The shape of what `query`, written at `path`, gives.
pub(super) fn check(query: &str, path: &FieldPath, scope: &Scope<'_>, flaws: &mut Flaws) -> Shape {
    match Expression::parse(query).and_then(|parsed| parsed.check().map(|()| parsed)) {
        Ok(parsed) => Reader { scope, path, flaws }.read(parsed.ast(), &Place::Variables).shape(),
        Err(error) => {
            flaws.add(Flaw {
                kind: FlawKind::InvalidQuery,
                path: path.clone(),
                message: format!("`{query}` is not valid JMESPath: {}", error.message),
                help:
                    "try it with `kanon jp query`; a key with `-`, `.` or `/` needs double quotes"
                        .into(),
                excerpt: Some(query.into()),
                is_sure: true,
            });
            Shape::default()
        }
    }
}

struct Reader<'a> {
    scope: &'a Scope<'a>,
    path: &'a FieldPath,
    flaws: &'a mut Flaws,
}

impl Reader<'_> {
    fn read(&mut self, node: &Node, from: &Place) -> Place {
        match node {
            Node::Identity => from.clone(),
            // At the top, `@` is the field of the resource that the variable stands at.
            Node::Current if !matches!(from, Place::Variables) => from.clone(),
            Node::Field(name) => self.field(from, name),
            Node::Child(left, right) | Node::Pipe(left, right) => {
                let left = self.read(left, from);
                self.read(right, &left)
            }
            _ => Place::Data(self.compute(node, from)),
        }
    }

    fn shape(&mut self, node: &Node, from: &Place) -> Shape {
        self.read(node, from).shape()
    }

    fn compute(&mut self, node: &Node, from: &Place) -> Shape {
        let operands: Vec<&Node> = match node {
            Node::Index(_) => return from.clone().shape().items(),
            Node::Slice(_) => return from.clone().shape(),
            Node::Flatten(source) => {
                let source = self.shape(source, from);
                let items = source.items();
                return match items.value_type() {
                    Some(Type::List) => items,
                    Some(_) => source,
                    None => Shape::default(),
                };
            }
            Node::Projection { source, body } => {
                let item = Place::Data(self.shape(source, from).items());
                return self.shape(body, &item).listed();
            }
            Node::Filter { source, body, condition } => {
                let item = Place::Data(self.shape(source, from).items());
                self.read(condition, &item);
                return self.shape(body, &item).listed();
            }
            Node::Or(left, right) => {
                let left = self.shape(left, from);
                let is_default = matches!(**right, Node::Literal(_));
                return if is_default { left } else { left.or(&self.shape(right, from)) };
            }
            Node::List(items) => {
                let shapes = items.iter().map(|item| self.shape(item, from));
                return shapes.reduce(|all, next| all.or(&next)).unwrap_or_default().listed();
            }
            Node::ValueProjection { source: only, .. } | Node::Not(only) => vec![only],
            Node::And(left, right) | Node::Compare(_, left, right) => vec![left, right],
            Node::Map(entries) => entries.iter().map(|(_, value)| value).collect(),
            Node::Call(call) => call.arguments.iter().collect(),
            _ => Vec::new(),
        };
        for operand in operands {
            self.read(operand, from);
        }
        Shape::default()
    }

    fn field(&mut self, from: &Place, name: &str) -> Place {
        let Scope { object, target, element, defined } = self.scope;
        let numbered = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let (prefix, names): (_, Vec<&str>) = match (from, name) {
            (Place::Data(shape), _) => {
                return Place::Data(self.flaws.field(shape, name, self.path, Some(name)));
            }
            (Place::Request, "object" | "oldObject") => return Place::Data(object.clone()),
            (Place::Request, "userInfo") => return Place::UserInfo,
            (Place::Request, _) => ("request.", REQUEST.into()),
            (Place::UserInfo, _) => ("request.userInfo.", USER_INFO.into()),
            (Place::Variables, _) if defined.contains(&name) => {
                return Place::Data(Shape::default());
            }
            (Place::Variables, "request") => return Place::Request,
            // `|| ""` and `== null` name no variable, and so mean what they seem to.
            (Place::Variables, "" | "null") => return Place::Data(Shape::default()),
            (Place::Variables, _) => match (name, numbered, target, element) {
                ("target", _, Some(shape), _) | ("element", _, _, Some(shape)) => {
                    return Place::Data(shape.clone());
                }
                (_, "element" | "elementIndex", _, Some(_)) => ("", vec![name]),
                _ => {
                    let own =
                        [target.as_ref().map(|_| "target"), element.as_ref().map(|_| "element")];
                    (
                        "",
                        BUILT_IN
                            .iter()
                            .chain(*defined)
                            .copied()
                            .chain(own.into_iter().flatten())
                            .collect(),
                    )
                }
            },
        };
        if !names.contains(&name) {
            let meant = closest(name, names).map(|meant| format!("{prefix}{meant}"));
            let fallback = match name {
                "true" | "false" => "a literal needs backticks, as in `true`",
                _ if prefix.is_empty() => "add it to `context`, or put a string in single quotes",
                _ => "the resource is `request.object`, and the user `request.userInfo.username`",
            };
            self.flaws.add(Flaw {
                kind: FlawKind::UndefinedVariable,
                path: self.path.clone(),
                message: format!("there is no variable `{prefix}{name}`"),
                is_sure: meant.is_some(),
                help: suggest(meant, fallback),
                excerpt: Some(format!("{prefix}{name}").into()),
            });
        }
        Place::Data(Shape::default())
    }
}
