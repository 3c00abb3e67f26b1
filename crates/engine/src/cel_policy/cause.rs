//! Why a CEL policy came to its outcome, and Kyverno's wording for it.

use std::fmt;
use std::sync::{Arc, LazyLock};

use kanon_value::{FieldPath, Str, message};

use crate::{Actions, ObjectName, Outcome, RuleResult};

/// Where a result points when no single field decided it.
pub(super) static SPEC: LazyLock<Arc<FieldPath>> =
    LazyLock::new(|| FieldPath::of(&["spec"]).into());

/// Something that stopped an evaluation, and the field of the policy that it came from.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub path: Arc<FieldPath>,
    pub text: Str,
}

impl Fault {
    pub fn new(path: &Arc<FieldPath>, cause: impl fmt::Display) -> Self {
        Self { path: path.clone(), text: message::abridged(cause).into() }
    }

    /// Says what was being done, in front of the cause.
    #[must_use]
    pub fn within(self, activity: impl fmt::Display) -> Self {
        Self::new(&self.path, format_args!("{activity}: {}", self.text))
    }

    pub fn result(self, outcome: Outcome, rule: impl Into<Str>) -> RuleResult {
        Reason::Stated(self.text).result(outcome, rule, &self.path)
    }
}

#[derive(Clone, Debug)]
pub struct Cause(Reason);

impl Cause {
    pub(crate) fn weight(&self) -> usize {
        match &self.0 {
            Reason::Stated(text) | Reason::DeniedBecause(text) => text.len(),
            _ => 0,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Reason {
    /// The policy's own message, or an error's.
    Stated(Str),
    Succeeded,
    ConditionsNotMet,
    /// The validation at this index is false, and has no message.
    ValidationFalse(usize),
    Exempt {
        passed: bool,
        by: Vec<ObjectName>,
    },
    MutationNotApplied,
    Generated,
    Deletable,
    NotDeletable,
    RequestAllowed,
    RequestUndecided,
    DeniedWithStatus(i64),
    DeniedBecause(Str),
    /// The source of a native validation that is false, and has no message.
    NativeExpressionFalse(Str),
    NativeConditionsNotMet,
    NativeAdmitted,
    NativeMutated,
    RulePassed(Str),
    RulePreconditionsNotMet,
}

impl Reason {
    /// The result has no actions yet.
    pub fn result(
        self,
        outcome: Outcome,
        rule: impl Into<Str>,
        path: &Arc<FieldPath>,
    ) -> RuleResult {
        RuleResult::new(
            rule.into(),
            outcome,
            crate::Cause::Cel(Cause(self)),
            Actions::default(),
            path.clone(),
        )
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Reason::Stated(text) => formatter.write_str(text),
            Reason::Succeeded => formatter.write_str("success"),
            Reason::ConditionsNotMet => formatter.write_str("skip"),
            Reason::ValidationFalse(index) => {
                write!(formatter, "CEL expression validation failed at index {index}")
            }
            Reason::Exempt { passed, by } => {
                let verb = if *passed { "passed" } else { "skipped" };
                let names: Vec<String> = by.iter().map(ObjectName::to_string).collect();
                write!(formatter, "rule is {verb} due to policy exception: {}", names.join(", "))
            }
            Reason::MutationNotApplied => formatter.write_str("mutation is not applied"),
            Reason::Generated => formatter.write_str("policy evaluated successfully"),
            Reason::Deletable => formatter.write_str("resource matched"),
            Reason::NotDeletable => formatter.write_str("resource did not match"),
            Reason::RequestAllowed => formatter.write_str("request allowed"),
            Reason::RequestUndecided => formatter.write_str("request does not match"),
            Reason::DeniedWithStatus(code) => {
                write!(formatter, "request denied with status code {code}")
            }
            Reason::DeniedBecause(reason) => {
                write!(formatter, "request denied, reason: {reason}")
            }
            Reason::NativeExpressionFalse(source) => {
                write!(formatter, "failed expression: {}", source.trim())
            }
            Reason::NativeConditionsNotMet => formatter.write_str("match conditions aren't met"),
            Reason::NativeAdmitted => Ok(()),
            Reason::NativeMutated => formatter.write_str("mutation is successfully applied"),
            Reason::RulePassed(rule) => write!(formatter, "Validation rule '{rule}' passed."),
            Reason::RulePreconditionsNotMet => formatter.write_str("cel preconditions not met"),
        }
    }
}
