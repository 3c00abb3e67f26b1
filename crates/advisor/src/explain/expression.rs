//! Picks, from all the parts of a CEL expression that were evaluated, those that tell its story.

use std::ops::Range;

use kanon_engine::trace::SubExpression;
use kanon_value::Value;

use super::Evaluated;
use super::field::PolicyContext;

const MOST_PARTS: usize = 24;
const MOST_ELEMENTS: usize = 3;

pub(super) type Outcome = Result<Value, String>;

pub(super) struct Node<'a> {
    pub span: Range<usize>,
    pub value: &'a Outcome,
    pub children: Vec<Node<'a>>,
}

/// An `all` or `exists` on a list.
pub(super) struct Quantifier<'a> {
    pub variable: &'a str,
    pub range: &'a Node<'a>,
    pub elements: &'a [Value],
    pub rounds: &'a [Node<'a>],
}

impl Node<'_> {
    pub fn quantifier<'n>(&'n self, source: &'n str) -> Option<Quantifier<'n>> {
        let (range, rounds) = self.children.split_first()?;
        let head = source.get(range.span.end..rounds.first()?.span.start)?;
        let (method, names) = head.split_once('(')?;
        let method = method.trim_matches(|letter: char| !letter.is_alphabetic());
        let variable = names.rsplit(',').nth(1)?.trim();
        let elements = range.value.as_ref().ok()?.as_list()?;
        (matches!(method, "all" | "exists") && rounds.len() <= elements.len())
            .then_some(Quantifier { variable, range, elements, rounds })
    }
}

/// Parts arrive children first. The rounds of a loop have equal spans, and so stay siblings.
pub(super) fn tree<'a>(source: &str, value: &'a Outcome, parts: &'a [SubExpression]) -> Node<'a> {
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
}

struct ExpressionExplainer<'a> {
    scene: &'a PolicyContext<'a>,
    source: &'a str,
    story: ExplainedExpression<'a>,
}

pub(super) fn tell<'a>(
    scene: &'a PolicyContext<'a>,
    source: &'a str,
    value: &Outcome,
    parts: &[SubExpression],
) -> ExplainedExpression<'a> {
    let mut teller = ExpressionExplainer { scene, source, story: ExplainedExpression::default() };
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
            self.story.culprit = text;
        }
        if let Some(Quantifier { variable, elements, rounds, .. }) = node.quantifier(self.source) {
            let telling = elements.iter().zip(rounds).filter(|(_, round)| agree(round, node));
            for (count, (element, round)) in telling.take(MOST_ELEMENTS).enumerate() {
                self.list(variable, depth + 1, &Ok(element.clone()));
                self.visit(round, depth + 1, decides && count == 0);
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
}

pub(super) fn agree(child: &Node<'_>, parent: &Node<'_>) -> bool {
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
