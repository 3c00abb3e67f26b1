//! Follows what a policy reads and writes through the schemas of the kinds that it matches.

mod cel;
mod classic;
mod jmespath;
mod overlay;
mod shape;

use kanon_value::{FieldPath, Str};

pub(super) use self::cel::is_expression;
use self::shape::Shape;
use super::subject::{DocumentType, LintedDocument};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FlawKind {
    UnknownPath,
    UndefinedVariable,
    InvalidQuery,
    TypeMismatch,
}

#[derive(PartialEq)]
pub(super) struct Flaw {
    pub kind: FlawKind,
    pub path: FieldPath,
    pub message: String,
    pub help: String,
    pub excerpt: Option<Str>,
    pub is_sure: bool,
}

/// A generated policy may repeat one mistake in every rule, so the flaws are capped.
const MAX_FLAWS: usize = 100;

#[derive(Default)]
struct Flaws(Vec<Flaw>);

impl Flaws {
    fn add(&mut self, flaw: Flaw) {
        if self.0.len() < MAX_FLAWS && !self.0.contains(&flaw) {
            self.0.push(flaw);
        }
    }

    /// The shape of `parent`'s field. If it has none, that is a flaw of the policy's field at `path`.
    fn field(
        &mut self,
        parent: &Shape,
        name: &str,
        path: &FieldPath,
        excerpt: Option<&str>,
    ) -> Shape {
        parent.field(name).unwrap_or_else(|| {
            if self.0.len() < MAX_FLAWS {
                let (message, advice) = parent.why_not(name);
                self.add(Flaw {
                    kind: FlawKind::UnknownPath,
                    path: path.clone(),
                    message,
                    is_sure: advice.is_some(),
                    help: advice
                        .unwrap_or_else(|| "`kubectl explain` lists the fields there are".into()),
                    excerpt: excerpt.map(Str::from),
                });
            }
            Shape::default()
        })
    }
}

pub(super) fn flaws(subject: &LintedDocument<'_>) -> Vec<Flaw> {
    let (mut flaws, known_kinds) = (Flaws::default(), &subject.linter.known_kinds);
    match subject.family {
        DocumentType::Rules => {
            subject.rules().iter().for_each(|it| classic::rule(it, known_kinds, &mut flaws))
        }
        DocumentType::Cleanup => classic::cleanup(&subject.spec(), known_kinds, &mut flaws),
        DocumentType::Cel => {
            // With targets, `object` is the trigger in some expressions and the target in others.
            let has_targets = subject.spec().at(&["targetMatchConstraints"]).is_set();
            let kinds =
                known_kinds.exactly_of_rules(&subject.resource_rules()).filter(|_| !has_targets);
            cel::check(&subject.spec(), &Shape::of(known_kinds, kinds), &mut flaws);
        }
        _ => {}
    }
    flaws.0
}
