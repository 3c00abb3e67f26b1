use std::fmt;

use kanon_value::{FieldPath, Str, Value, go};

use crate::workload::PodTemplate;

/// Where and why a value does not fit a pattern.
#[derive(Clone, Debug)]
pub struct Mismatch {
    /// In the value that was checked.
    pub path: FieldPath,
    pub(super) reason: Reason,
}

#[derive(Clone, Debug)]
pub(super) enum Reason {
    Value {
        found: Value,
        wanted: Value,
    },
    /// With the Go type that was found.
    NotAMap(&'static str),
    NotAList,
    /// `key: "*"`, with the path of the map that lacks it.
    Absent(Str),
    EmptyPatternList,
    TooShort {
        found: usize,
        wanted: usize,
    },
    Forbidden,
    NoElementFits,
    ExistenceNeedsLists,
    /// A `(key)` did not hold, or with `None`, is absent.
    Condition(Option<Box<Mismatch>>),
    GlobalCondition(Box<Mismatch>),
    /// Everything in a map or list was passed over because of its conditions.
    AllSkipped(Vec<Mismatch>),
}

impl Mismatch {
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>()
            + size_of_val(self.path.segments())
            + match &self.reason {
                Reason::Value { found, wanted } => found.weight() + wanted.weight(),
                Reason::Condition(Some(inner)) | Reason::GlobalCondition(inner) => inner.weight(),
                Reason::AllSkipped(skipped) => skipped.iter().map(Self::weight).sum(),
                _ => 0,
            }
    }

    /// Turns the paths in a Pod into paths in the workload that has `template`.
    pub(crate) fn relocate(&mut self, template: &PodTemplate) {
        self.path = template.locate(&self.path);
        match &mut self.reason {
            Reason::Condition(Some(inner)) | Reason::GlobalCondition(inner) => {
                inner.relocate(template)
            }
            Reason::AllSkipped(skipped) => skipped.iter_mut().for_each(|it| it.relocate(template)),
            _ => {}
        }
    }

    /// Whether the pattern does not apply, as opposed to being violated.
    pub fn is_skip(&self) -> bool {
        self.is_own_condition() || matches!(self.reason, Reason::AllSkipped(_))
    }

    pub(super) fn is_own_condition(&self) -> bool {
        matches!(self.reason, Reason::Condition(_) | Reason::GlobalCondition(_))
    }

    /// The field that decided, below any conditions around it.
    pub fn field(&self) -> FieldPath {
        match &self.reason {
            Reason::Absent(key) => self.path.join(key.clone()),
            Reason::Condition(Some(inner)) | Reason::GlobalCondition(inner) => inner.field(),
            Reason::AllSkipped(skipped) => {
                skipped.first().map_or_else(|| self.path.clone(), Self::field)
            }
            _ => self.path.clone(),
        }
    }

    /// The path as Kyverno prints it: `/spec/containers/0/image/`.
    pub fn slashed_path(&self) -> impl fmt::Display {
        fmt::from_fn(|formatter| {
            self.path.segments().iter().try_for_each(|segment| write!(formatter, "/{segment}"))?;
            formatter.write_str("/")
        })
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.slashed_path();
        match &self.reason {
            Reason::Value { found, wanted } => {
                write!(
                    out,
                    "resource value '{}' does not match '{}' at path {path}",
                    go::display(found),
                    go::display(wanted)
                )
            }
            Reason::NotAMap(found) => write!(
                out,
                "pattern and resource have different structures. Path: {path}. Expected map[string]interface {{}}, found {found}"
            ),
            Reason::NotAList => {
                write!(
                    out,
                    "validation rule failed at path {path}, resource does not satisfy the expected overlay pattern"
                )
            }
            Reason::Absent(key) => write!(out, "{path}/{key} not found"),
            Reason::EmptyPatternList => out.write_str("pattern Array empty"),
            Reason::TooShort { found, wanted } => write!(
                out,
                "validate Array failed, array length mismatch, resource Array len is {found} and pattern Array len is {wanted}"
            ),
            Reason::Forbidden => {
                write!(out, "negation anchor matched in resource: {path} is not allowed")
            }
            Reason::NoElementFits => {
                write!(out, "existence anchor validation failed at path {path}")
            }
            Reason::ExistenceNeedsLists => {
                write!(out, "the existence anchor at path {path} needs a list of maps")
            }
            Reason::Condition(Some(inner)) => write!(out, "conditional anchor mismatch: {inner}"),
            Reason::Condition(None) => out.write_str(
                "conditional anchor mismatch: conditional anchor key doesn't exist in the resource",
            ),
            Reason::GlobalCondition(inner) => write!(out, "global anchor mismatch: {inner}"),
            Reason::AllSkipped(skipped) => {
                skipped.iter().enumerate().try_for_each(|(index, inner)| {
                    write!(out, "{}{inner}", if index == 0 { "" } else { "; " })
                })
            }
        }
    }
}
