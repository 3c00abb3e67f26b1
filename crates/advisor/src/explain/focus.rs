//! Follows a trace to tell which fields of the resource each comparison is about.

use kanon_engine::trace::{Event, SubExpression};
use kanon_engine::workload::PodTemplate;
use kanon_value::{FieldPath, Str, Value};

use super::expression::{Node, Outcome, Quantifier, agree, tree};
use super::locator::Locator;

/// Variables that read each other could otherwise double them at each level.
const MOST_FIELDS: usize = 32;

/// The part of the resource that a rule is looking at.
pub(super) struct Focus<'a> {
    object: &'a Value,
    locator: Locator<'a>,
    /// The policy's or the exception's.
    document: &'a Value,
    /// Whether the patterns of the current `foreach` apply to its elements.
    is_element_scoped: bool,
    pub element: Option<(usize, Value)>,
    /// The one whose Pod is being checked, under autogen.
    template: Option<PodTemplate>,
    variables: Vec<Variable>,
}

/// One of a CEL policy's `variables`.
struct Variable {
    name: Str,
    /// The field that it holds, or starts from.
    field: Option<FieldPath>,
    /// Those that gave it its value.
    deciding: Vec<FieldPath>,
}

/// The CEL variables in scope, and for those that are parts of the resource, where.
type Bindings<'a> = Vec<(&'a str, Option<FieldPath>)>;

fn of_object() -> Bindings<'static> {
    vec![("object", Some(FieldPath::root()))]
}

impl<'a> Focus<'a> {
    pub fn new(object: &'a Value, document: &'a Value) -> Self {
        Self {
            object,
            locator: Locator::new(object),
            document,
            is_element_scoped: false,
            element: None,
            template: None,
            variables: Vec::new(),
        }
    }

    pub fn follow(&mut self, event: &Event) {
        match event {
            Event::RuleStarted { .. } => (self.template, self.element) = (None, None),
            Event::PodTemplate(it) => (self.template, self.element) = (Some(it.clone()), None),
            Event::Element { index, value } => self.element = Some((*index, value.clone())),
            Event::List { path, .. } => {
                let mut scope = path.clone();
                scope.pop();
                scope.push("elementScope");
                self.is_element_scoped =
                    self.document.resolve(&scope).and_then(Value::as_bool) != Some(false);
                self.element = None;
            }
            Event::NoResult(_) => self.element = None,
            Event::Derivation { name, source, value, parts } => {
                let root = tree(source, value, parts);
                let field = self.field_read_by(&root, source, &of_object());
                let deciding = self.of_tree(&root, source);
                self.variables.retain(|it| it.name != *name);
                self.variables.push(Variable { name: name.clone(), field, deciding });
            }
            _ => {}
        }
    }

    fn element_path(&self) -> Option<FieldPath> {
        self.locator.find(&self.element.as_ref()?.1)
    }

    /// Where a field of the object that the policy saw is in the resource.
    fn locate(&self, field: FieldPath) -> FieldPath {
        self.template.as_ref().map(|template| template.locate(&field)).unwrap_or(field)
    }

    pub fn of_mismatch(&self, path: &FieldPath) -> Option<FieldPath> {
        let is_in_element = self.is_element_scoped
            && self.element.as_ref().is_some_and(|(_, element)| element.as_map().is_some());
        match is_in_element {
            true => self.element_path().map(|element| element.concat(path)),
            false => Some(self.locate(path.clone())),
        }
    }

    /// `queries` are the JMESPath expressions that the condition evaluated.
    pub fn of_condition<'q>(
        &self,
        mut queries: impl Iterator<Item = &'q str>,
    ) -> Option<FieldPath> {
        let read = queries.find_map(|query| {
            let path = match query.split_once("request.object") {
                Some((_, rest)) => self.locate(follow(FieldPath::root(), rest)),
                None => follow(self.element_path()?, query.split_once("element")?.1),
            };
            Some(path).filter(|path| !path.is_root())
        });
        read.or_else(|| self.element_path())
    }

    /// The fields that gave a CEL expression its value, in the order in which it read them.
    pub fn of_expression(
        &self,
        source: &str,
        value: &Outcome,
        parts: &[SubExpression],
    ) -> Vec<FieldPath> {
        self.of_tree(&tree(source, value, parts), source)
    }

    fn of_tree(&self, root: &Node<'_>, source: &str) -> Vec<FieldPath> {
        let mut fields = Vec::new();
        self.collect(root, source, &mut of_object(), &mut fields);
        fields.retain(|it| !it.is_root());
        fields.split_off(fields.len().saturating_sub(MOST_FIELDS))
    }

    /// The variable that `text` starts with, and the rest.
    fn variable<'t>(&self, text: &'t str) -> Option<(&Variable, &'t str)> {
        let (name, rest) = split_word(text.strip_prefix("variables.")?);
        Some((self.variables.iter().find(|it| it.name == name)?, rest))
    }

    fn collect<'n>(
        &self,
        node: &'n Node<'n>,
        source: &'n str,
        bindings: &mut Bindings<'n>,
        fields: &mut Vec<FieldPath>,
    ) {
        let text = source.get(node.span.clone()).unwrap_or_default().trim_start_matches(['(', ' ']);
        if let Some((variable, "")) = self.variable(text.trim_end_matches([')', ' '])) {
            return fields.extend_from_slice(&variable.deciding);
        }
        if let ([operand], Ok(Value::Bool(own))) = (node.children.as_slice(), node.value)
            && text.starts_with('!')
            && *operand.value == Ok((!own).into())
        {
            return self.collect(operand, source, bindings, fields);
        }
        if let Some(Quantifier { variable, range, elements, rounds }) = node.quantifier(source) {
            let list = self.field_read_by(range, source, bindings);
            let mut telling = elements.iter().zip(rounds).enumerate();
            let telling = telling.find(|(_, (_, round))| agree(round, node));
            // An `exists` that is false wants another item, and none of these is at fault.
            let head = source.get(range.span.end..).unwrap_or_default();
            let lacks_item = *node.value == Ok(false.into())
                && head.trim_start_matches(|it: char| !it.is_alphabetic()).starts_with("exists");
            let (Some((index, (element, round))), false) = (telling, lacks_item && list.is_some())
            else {
                return fields.extend(list);
            };
            let in_list = list.map(|it| it.join(index));
            let in_list = in_list.filter(|it| self.object.resolve(it) == Some(element));
            bindings.push((variable, in_list.or_else(|| self.locator.find(element))));
            self.collect(round, source, bindings, fields);
            bindings.pop();
            return;
        }
        let is_operand = |child: &&Node<'_>| {
            let is_round = node.children.iter().filter(|it| it.span == child.span).nth(1).is_some();
            agree(child, node) && !is_round
        };
        // The rounds of a loop follow its range, which is no condition.
        let is_loop =
            node.children.first().is_some_and(|it| matches!(it.value, Ok(Value::List(_))));
        let mut operands = node.children.iter().filter(is_operand).peekable();
        if is_loop || operands.peek().is_none() {
            let element = || bindings.iter().skip(1).rev().find_map(|(_, path)| path.clone());
            return fields.extend(self.field_read_by(node, source, bindings).or_else(element));
        }
        operands.for_each(|operand| self.collect(operand, source, bindings, fields));
    }

    fn field_read_by(
        &self,
        node: &Node<'_>,
        source: &str,
        bindings: &Bindings<'_>,
    ) -> Option<FieldPath> {
        let text = source.get(node.span.clone())?.trim_start_matches(['!', '(', ' ']);
        let text = text.strip_prefix("has(").unwrap_or(text);
        if let Some((Variable { field: Some(field), .. }, rest)) = self.variable(text) {
            return Some(follow(field.clone(), rest));
        }
        let (root, rest) = split_word(text);
        match bindings.iter().rfind(|(name, _)| *name == root).and_then(|it| it.1.clone()) {
            Some(base) if base.is_root() => Some(self.locate(follow(base, rest))),
            Some(base) => Some(follow(base, rest)),
            None => node.children.iter().find_map(|it| self.field_read_by(it, source, bindings)),
        }
    }
}

fn split_word(text: &str) -> (&str, &str) {
    let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    text.split_at(end.unwrap_or(text.len()))
}

/// Adds the selections and constant indexes that `text` starts with.
fn follow(mut path: FieldPath, mut text: &str) -> FieldPath {
    loop {
        if let Some(rest) = text.strip_prefix('.') {
            let (name, rest) = split_word(rest.trim_start_matches('?'));
            if name.is_empty() || rest.starts_with('(') {
                return path;
            }
            path.push(name);
            text = rest;
        } else if let Some((key, rest)) = text.strip_prefix('[').and_then(|it| it.split_once(']')) {
            let key = key.trim_start_matches('?');
            match key.parse::<usize>() {
                Ok(index) => path.push(index),
                Err(_) if key.starts_with(['\'', '"']) => path.push(key.trim_matches(['\'', '"'])),
                Err(_) => return path,
            }
            text = rest;
        } else {
            return path;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_ends_where_the_expression_starts_to_compute() {
        let path = |text| follow(FieldPath::root(), text).pointer();
        assert_eq!(path(".spec.containers[0].image.endsWith(':1')"), "/spec/containers/0/image");
        assert_eq!(path(".metadata.?labels[?'a.b/c'].orValue('')"), "/metadata/labels/a.b~1c");
        assert_eq!(path(".data[key].size()"), "/data");
    }
}
