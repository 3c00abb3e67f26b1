//! Follows what a policy reads and writes through the schemas of the kinds that it matches.

mod cel;
mod classic;
mod comparison;
mod conditions;
mod constant;
mod jmespath;
mod junction;
mod leaf;
mod matching;
mod message;
mod overlay;
mod shape;
mod spelling;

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
    ConstantTest,
    QuantityAsString,
    MisreadPattern,
    ListAsValue,
    UnknownValue,
    BracesInMessage,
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

/// A place in the document, for checks that do not know what language is written there.
struct Site<'a> {
    flaws: &'a mut Flaws,
    path: &'a FieldPath,
    excerpt: Option<&'a str>,
}

impl Site<'_> {
    fn add(&mut self, kind: FlawKind, message: String, help: impl Into<String>, is_sure: bool) {
        // An inner and an outer junction can hold the same two tests.
        if !self.flaws.0.iter().any(|it| it.message == message && it.path == *self.path) {
            let (path, excerpt) = (self.path.clone(), self.excerpt.map(Str::from));
            self.flaws.add(Flaw { kind, path, message, help: help.into(), excerpt, is_sure });
        }
    }
}

impl Flaws {
    fn at<'a>(&'a mut self, path: &'a FieldPath, excerpt: Option<&'a str>) -> Site<'a> {
        Site { flaws: self, path, excerpt }
    }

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
            matching::constraints(&subject.spec().at(&["matchConstraints"]), &mut flaws);
            matching::images(&subject.spec(), &mut flaws);
        }
        DocumentType::RuleException => classic::exception(&subject.spec(), known_kinds, &mut flaws),
        DocumentType::CelException => cel::check(&subject.spec(), &Shape::default(), &mut flaws),
        DocumentType::Auxiliary => {
            matching::constraints(&subject.spec().at(&["matchResources"]), &mut flaws);
        }
        DocumentType::Unrecognised => {}
    }
    flaws.0
}
