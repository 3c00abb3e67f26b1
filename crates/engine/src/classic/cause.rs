//! Why a classic rule came to its outcome, and Kyverno's words for it.

use std::fmt;

use kanon_value::{FieldPath, Str};

use super::Fault;
use super::pattern::Mismatch;
use crate::{ObjectName, pod_security};

/// A pattern that did not hold.
#[derive(Clone, Debug)]
pub struct PatternFailure {
    pub rule: Str,
    /// The rule's message after substitution.
    pub message: Str,
    /// Each with whether it is named without a path, and for `anyPattern` its index.
    pub mismatches: Vec<(Option<usize>, Mismatch, bool)>,
}

/// Kyverno words an exemption differently for each type of rule.
#[derive(Clone, Copy, Debug)]
pub enum Exemption {
    Rule,
    WholeRuleOfPodSecurityOrGenerate,
    PodSecurityControls,
}

#[derive(Clone, Debug)]
pub enum Cause {
    Passed {
        rule: Str,
    },
    AlternativePassed {
        rule: Str,
        index: usize,
    },
    ElementsPassed,
    PatternFailed(Box<PatternFailure>),
    PatternSkipped(Box<Mismatch>),
    AlternativesSkipped {
        rule: Str,
        skipped: Vec<(usize, Mismatch)>,
    },
    Denied {
        rule: Str,
        message: Str,
    },
    /// The cause for one element of a `foreach`.
    InElement(Box<Cause>),
    PodSecurity {
        rule: Str,
        report: Box<pod_security::PodSecurityReport>,
    },
    PreconditionsNotMet {
        message: String,
    },
    ExistingViolation,
    Excepted {
        exceptions: Vec<ObjectName>,
        exemption: Exemption,
    },
    Mutated {
        kind: Str,
        name: ObjectName,
    },
    Unchanged,
    NoElementChanged,
    /// Generate and cleanup results have no message.
    Selected,
    NotSelected,
    Fault(Fault),
}

impl Cause {
    /// About the bytes that this holds apart from itself.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::PatternFailed(failure) => {
                let mismatches = failure.mismatches.iter().map(|(_, it, _)| it.weight());
                failure.message.len() + mismatches.sum::<usize>()
            }
            Self::PatternSkipped(mismatch) => mismatch.weight(),
            Self::AlternativesSkipped { skipped, .. } => {
                skipped.iter().map(|(_, it)| it.weight()).sum()
            }
            Self::Denied { message, .. } => message.len(),
            Self::InElement(cause) => size_of::<Self>() + cause.weight(),
            Self::PodSecurity { report, .. } => report.weight(),
            Self::PreconditionsNotMet { message } => message.len(),
            Self::Mutated { kind, name } => kind.len() + name.namespace.len() + name.name.len(),
            Self::Fault(fault) => fault.weight(),
            _ => 0,
        }
    }

    pub(crate) fn resource_path(&self) -> Option<FieldPath> {
        match self {
            Self::PatternFailed(failure) => {
                failure.mismatches.first().map(|(_, mismatch, _)| mismatch.field())
            }
            Self::PatternSkipped(mismatch) => Some(mismatch.field()),
            Self::AlternativesSkipped { skipped, .. } => {
                skipped.first().map(|(_, mismatch)| mismatch.field())
            }
            _ => None,
        }
    }
}

impl fmt::Display for PatternFailure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = &self.rule;
        out.write_str("validation error:")?;
        if !self.message.is_empty() {
            write!(out, " {}{}", self.message, if self.message.ends_with('.') { "" } else { "." })?;
        }
        self.mismatches.iter().try_for_each(|(index, mismatch, pathless)| match (index, pathless) {
            (None, true) => write!(out, " rule {rule} execution error: {mismatch}"),
            (None, false) => write!(out, " rule {rule} failed at path {}", mismatch.slashed_path()),
            (Some(index), true) => write!(out, " rule {rule}[{index}] failed: {mismatch}"),
            (Some(index), false) => {
                write!(out, " rule {rule}[{index}] failed at path {}", mismatch.slashed_path())
            }
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed { rule } => write!(out, "validation rule '{rule}' passed."),
            Self::AlternativePassed { rule, index } => {
                write!(out, "validation rule '{rule}' anyPattern[{index}] passed.")
            }
            Self::ElementsPassed => out.write_str("rule passed"),
            Self::PatternFailed(failure) => failure.fmt(out),
            Self::PatternSkipped(mismatch) => mismatch.fmt(out),
            Self::AlternativesSkipped { rule, skipped } => {
                let lines = skipped
                    .iter()
                    .map(|(index, mismatch)| format!("rule {rule}[{index}] skipped: {mismatch}"));
                out.write_str(&lines.collect::<Vec<_>>().join(" "))
            }
            Self::Denied { rule, message } if message.is_empty() => {
                write!(out, "validation error: rule {rule} failed")
            }
            Self::Denied { message, .. } => out.write_str(message),
            Self::InElement(cause) => write!(out, "validation failure: {cause}"),
            Self::PodSecurity { rule, report } => report.write_message(rule, out),
            Self::PreconditionsNotMet { message } if message.is_empty() => {
                out.write_str("preconditions not met")
            }
            Self::PreconditionsNotMet { message } => {
                write!(out, "preconditions not met; {message}")
            }
            Self::ExistingViolation => {
                out.write_str("skipping the rule evaluation as pre-existing violations are allowed")
            }
            Self::Excepted { exceptions, exemption } => {
                let ending = match exemption {
                    Exemption::Rule => "s",
                    Exemption::WholeRuleOfPodSecurityOrGenerate => " ",
                    Exemption::PodSecurityControls => "s ",
                };
                let names: Vec<String> = exceptions.iter().map(ObjectName::to_string).collect();
                write!(out, "rule is skipped due to policy exception{ending}{}", names.join(", "))
            }
            Self::Mutated { kind, name } if name.namespace.is_empty() => {
                write!(out, "mutated {kind}/{}", name.name)
            }
            Self::Mutated { kind, name } => {
                write!(out, "mutated {kind}/{} in namespace {}", name.name, name.namespace)
            }
            Self::Unchanged => out.write_str("no patches applied"),
            Self::NoElementChanged => out.write_str("0 elements processed"),
            Self::Selected | Self::NotSelected => Ok(()),
            Self::Fault(fault) => fault.fmt(out),
        }
    }
}
