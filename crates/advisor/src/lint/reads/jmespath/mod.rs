//! Follows a JMESPath expression from a rule's variables.

mod joined;

use kanon_api::closest;
use kanon_api::schema::Type;
use kanon_jmespath::{Call, Comparison, Expression, Node};
use kanon_value::{FieldPath, Value};

use self::joined::joined;
use super::constant::{Syntax, text_of};
use super::junction::{self, Junction};
use super::{Flaw, FlawKind, Flaws, Shape, comparison};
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
    /// Those of them whose shape is known.
    pub computed: &'a [(&'a str, Shape)],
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

fn literal(value: &Value) -> Shape {
    match value.as_list() {
        Some(items) => Shape::of_constants(items.iter().filter_map(text_of)).listed(),
        None => Shape::of_constants(text_of(value)),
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
            Node::Literal(value) => return literal(value),
            Node::Index(_) => return from.clone().shape().items(),
            Node::Slice(_) => return from.clone().shape(),
            Node::Flatten(source) => {
                let source = self.shape(source, from);
                let items = source.items();
                return match items.value_type() {
                    Some(Type::List) => items,
                    Some(_) => source,
                    None => Shape::named(items.label()).listed(),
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
                self.junction(node, Junction::Or, "join them with `&&`");
                let is_default = matches!(**right, Node::Literal(_));
                let (left, right) = (self.shape(left, from), self.shape(right, from));
                return if is_default { left.or_default(&right) } else { left.or(&right) };
            }
            Node::List(items) => {
                let constant =
                    |it: &Node| if let Node::Literal(it) = it { text_of(it) } else { None };
                if let Some(texts) = items.iter().map(constant).collect::<Option<Vec<_>>>() {
                    return Shape::of_constants(texts).listed();
                }
                let shapes = items.iter().map(|item| self.shape(item, from));
                return shapes.reduce(|all, next| all.or(&next)).unwrap_or_default().listed();
            }
            Node::ValueProjection { source, .. } => {
                self.read(source, from);
                return Shape::default().listed();
            }
            Node::Not(only) => vec![only],
            Node::And(left, right) => {
                self.junction(node, Junction::And, "join them with `||`");
                vec![left, right]
            }
            Node::Compare(sign, left, right) => {
                self.compare(*sign, left, right, from);
                Vec::new()
            }
            Node::Map(entries) => entries.iter().map(|(_, value)| value).collect(),
            Node::Call(call) => return self.call(call, from),
            _ => Vec::new(),
        };
        for operand in operands {
            self.read(operand, from);
        }
        Shape::default()
    }

    fn junction(&mut self, node: &Node, kind: Junction, help: &str) {
        junction::check(kind, joined(node, kind), help, &mut self.flaws.at(self.path, None));
    }

    fn compare(&mut self, sign: Comparison, left: &Node, right: &Node, from: &Place) {
        let (left, right) = (self.shape(left, from), self.shape(right, from));
        let site = &mut self.flaws.at(self.path, None);
        if comparison::check_list(&left, &right, "use `contains`, or a filter", site) {
            return;
        }
        if matches!(sign, Comparison::Equal | Comparison::NotEqual) {
            comparison::check_equality(&left, &right, site);
        } else {
            let help = "use a condition's `GreaterThan` or `LessThan`, which know quantities";
            comparison::check_order(&left, &right, help, site);
        }
    }

    fn call(&mut self, call: &Call, from: &Place) -> Shape {
        let arguments: Vec<Shape> = call.arguments.iter().map(|it| self.shape(it, from)).collect();
        let site = &mut self.flaws.at(self.path, None);
        match (call.name.as_str(), arguments.as_slice()) {
            ("contains", [list, item]) if list.is_list() => {
                comparison::check_equality(&list.items(), item, site);
            }
            ("contains" | "starts_with" | "ends_with", [field, piece]) => {
                comparison::check_constants(field, piece, Syntax::Piece, site);
            }
            ("regex_match", [regex, field]) => {
                comparison::check_constants(field, regex, Syntax::Regex, site);
            }
            ("pattern_match", [glob, field]) => {
                comparison::check_constants(field, glob, Syntax::Glob, site);
            }
            ("keys" | "values" | "split" | "sort", _) => return Shape::default().listed(),
            _ => {}
        }
        Shape::default()
    }

    fn field(&mut self, from: &Place, name: &str) -> Place {
        let Scope { object, target, element, defined, computed } = self.scope;
        let numbered = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let (prefix, names): (_, Vec<&str>) = match (from, name) {
            (Place::Data(shape), _) => {
                return Place::Data(self.flaws.field(shape, name, self.path, Some(name)));
            }
            (Place::Request, "object" | "oldObject") => return Place::Data(object.clone()),
            (Place::Request, "userInfo") => return Place::UserInfo,
            (Place::Request, _) if REQUEST.contains(&name) => {
                return Place::Data(Shape::of_request(name));
            }
            (Place::UserInfo, "username") => {
                return Place::Data(Shape::string("request.userInfo.username", &[]));
            }
            (Place::UserInfo, "groups") => {
                return Place::Data(Shape::string("request.userInfo.groups", &[]).listed());
            }
            (Place::Request, _) => ("request.", REQUEST.into()),
            (Place::UserInfo, _) => ("request.userInfo.", USER_INFO.into()),
            (Place::Variables, _) if defined.contains(&name) => {
                let known = computed.iter().find(|(own, _)| *own == name);
                return Place::Data(known.map(|(_, shape)| shape.clone()).unwrap_or_default());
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
