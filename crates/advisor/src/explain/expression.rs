//! Picks, from all the parts of a CEL expression that were evaluated, those that tell its story.

use std::ops::Range;

use kanon_engine::trace::SubExpression;
use kanon_engine::workload::PodTemplate;
use kanon_value::{FieldPath, Value};

use super::Evaluated;
use super::field::{PolicyContext, path_within};

const MOST_PARTS: usize = 24;
const MOST_ELEMENTS: usize = 3;

type Outcome = Result<Value, String>;

struct Node<'a> {
    span: Range<usize>,
    value: &'a Outcome,
    children: Vec<Node<'a>>,
}

/// Parts arrive children first. The rounds of a loop have equal spans, and so stay siblings.
fn tree<'a>(source: &str, value: &'a Outcome, parts: &'a [SubExpression]) -> Node<'a> {
    let mut stack: Vec<Node<'a>> = Vec::new();
    for SubExpression { span, value } in parts {
        let is_inside = |node: &&Node<'_>| {
            node.span != *span && span.start <= node.span.start && node.span.end <= span.end
        };
        let children =
            stack.split_off(stack.len() - stack.iter().rev().take_while(is_inside).count());
        stack.push(Node { span: span.clone(), value, children });
    }
    match <[Node<'a>; 1]>::try_from(stack) {
        Ok([root]) if root.value == value => root,
        Ok(only) => Node { span: 0..source.len(), value, children: only.into() },
        Err(children) => Node { span: 0..source.len(), value, children },
    }
}

#[derive(Default)]
pub(super) struct ExplainedExpression<'a> {
    pub values: Vec<Evaluated>,
    /// The smallest part that gave the whole its value.
    pub culprit: &'a str,
    /// The field of the resource that this part read.
    pub field: Option<FieldPath>,
}

struct ExpressionExplainer<'a> {
    scene: &'a PolicyContext<'a>,
    template: Option<&'a PodTemplate>,
    source: &'a str,
    /// The variables in scope, and for those that are parts of the resource, where.
    bindings: Vec<(&'a str, Option<FieldPath>)>,
    story: ExplainedExpression<'a>,
}

pub(super) fn tell<'a>(
    scene: &'a PolicyContext<'a>,
    template: Option<&'a PodTemplate>,
    source: &'a str,
    value: &Outcome,
    parts: &[SubExpression],
) -> ExplainedExpression<'a> {
    let bindings = vec![("object", Some(FieldPath::root()))];
    let mut teller = ExpressionExplainer {
        scene,
        template,
        source,
        bindings,
        story: ExplainedExpression::default(),
    };
    teller.visit(&tree(source, value, parts), 0, true);
    teller.story
}

impl<'a> ExpressionExplainer<'a> {
    fn text(&self, span: &Range<usize>) -> &'a str {
        self.source.get(span.clone()).unwrap_or_default()
    }

    fn list(&mut self, expression: &str, depth: usize, value: &Outcome) {
        let expression = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        self.story.values.push(Evaluated {
            expression,
            depth,
            outcome: self.scene.computed(value),
        });
    }

    fn visit(&mut self, node: &Node<'_>, depth: usize, decides: bool) {
        let text = self.text(&node.span);
        if self.story.values.len() >= MOST_PARTS || depth > 0 && is_literal(text, node) {
            return;
        }
        self.list(text, depth, node.value);
        if decides {
            let element = self.bindings.iter().skip(1).rev().find_map(|(_, path)| path.clone());
            (self.story.culprit, self.story.field) = (text, self.field_read_by(node).or(element));
        }
        if let Some((name, elements, rounds)) = self.quantifier(node) {
            let telling = elements.iter().zip(rounds).filter(|(_, round)| agree(round, node));
            for (count, (element, round)) in telling.take(MOST_ELEMENTS).enumerate() {
                self.list(name, depth + 1, &Ok(element.clone()));
                self.bindings.push((name, path_within(self.scene.object, element)));
                self.visit(round, depth + 1, decides && count == 0);
                self.bindings.pop();
            }
            return;
        }
        let deciding = node.children.iter().rposition(|child| agree(child, node));
        for (position, child) in node.children.iter().enumerate() {
            let is_round = node.children.iter().filter(|it| it.span == child.span).nth(1).is_some();
            let is_deciding = Some(position) == deciding;
            // Beside the operand that decided, one that came out the other way says nothing.
            let is_outvoted = deciding.is_some()
                && matches!((child.value, node.value), (Ok(Value::Bool(own)), Ok(Value::Bool(whole))) if own != whole);
            if is_deciding || !is_round && !is_outvoted {
                self.visit(child, depth + 1, decides && is_deciding);
            }
        }
    }

    /// For `all` or `exists` on a list: the variable, the elements, and the body's rounds.
    fn quantifier<'n>(&self, node: &'n Node<'n>) -> Option<(&'a str, &'n [Value], &'n [Node<'n>])> {
        let (range, rounds) = node.children.split_first()?;
        let head = self.text(&(range.span.end..rounds.first()?.span.start));
        let (method, names) = head.split_once('(')?;
        let method = method.trim_matches(|letter: char| !letter.is_alphabetic());
        let name = names.rsplit(',').nth(1)?.trim();
        let elements = range.value.as_ref().ok()?.as_list()?;
        (matches!(method, "all" | "exists") && rounds.len() <= elements.len())
            .then_some((name, elements, rounds))
    }

    fn field_read_by(&self, node: &Node<'_>) -> Option<FieldPath> {
        let text = self.text(&node.span).trim_start_matches(['!', '(', ' ']);
        let (root, rest) = split_word(text.strip_prefix("has(").unwrap_or(text));
        match self.bindings.iter().rfind(|(name, _)| *name == root) {
            Some((_, base)) => base.clone().map(|base| match self.template {
                Some(template) if base.is_root() => template.locate(&follow(base, rest)),
                _ => follow(base, rest),
            }),
            None => node.children.iter().find_map(|child| self.field_read_by(child)),
        }
    }
}

fn agree(child: &Node<'_>, parent: &Node<'_>) -> bool {
    match (child.value, parent.value) {
        (Ok(Value::Bool(own)), Ok(Value::Bool(whole))) => own == whole,
        (own, whole) => own.is_err() && whole.is_err(),
    }
}

fn is_literal(text: &str, node: &Node<'_>) -> bool {
    let is_spelt_out =
        text.starts_with(|first: char| "'\"[{-".contains(first) || first.is_ascii_digit());
    matches!(text, "true" | "false" | "null") || is_spelt_out && node.children.is_empty()
}

fn split_word(text: &str) -> (&str, &str) {
    let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    text.split_at(end.unwrap_or(text.len()))
}

/// Adds the selections and constant indexes that `text` starts with.
pub(super) fn follow(mut path: FieldPath, mut text: &str) -> FieldPath {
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
