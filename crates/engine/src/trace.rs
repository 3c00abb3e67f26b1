//! The steps of an evaluation, recorded by the code that takes them.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use kanon_value::{FieldPath, Str, Value};

use crate::workload::PodTemplate;
use crate::{Exception, Policy, RuleResult, Stage};

/// A clause that did not select the request, or an exclusion that did.
#[derive(Clone, Debug, PartialEq)]
pub struct Clause {
    /// In the policy or exception.
    pub path: FieldPath,
    /// What was compared, in words: `kind`, `namespace`, `labels`, `operation`.
    pub subject: &'static str,
    pub wanted: Value,
    pub found: Value,
}

/// Why an exception that names a policy did not apply.
#[derive(Clone, Debug, PartialEq)]
pub enum ExceptionMiss {
    Disabled,
    /// Exceptions count only in `honoured`, or if that is `None`, nowhere.
    WrongNamespace {
        honoured: Option<Str>,
    },
    Expired(Timestamp),
    /// It has `background: false`, and this is a scan.
    NotInBackground,
    RuleNotListed {
        path: FieldPath,
        rule: Str,
    },
    Mismatch(Clause),
    ConditionFalse {
        path: FieldPath,
    },
    ConditionError {
        path: FieldPath,
        error: String,
    },
}

/// A part of a CEL expression and what it came to.
#[derive(Clone, Debug, PartialEq)]
pub struct SubExpression {
    /// Bytes of the expression's source.
    pub span: Range<usize>,
    pub value: Result<Value, String>,
}

/// One step. Paths are in the policy's document, except between `ExceptionStarted` and
/// `ExceptionEnded`, where they are in the exception's.
#[derive(Clone, Debug)]
pub enum Event {
    PolicyStarted {
        policy: Arc<Policy>,
        stage: Stage,
    },
    /// The policies that start from here on mutate for the second time, until validation begins.
    Reinvocation,
    /// A CEL policy is one rule with an empty name; a native one has a rule per binding.
    RuleStarted {
        rule: Str,
        path: FieldPath,
    },
    /// Every clause that stands between the request and the rule, or before any rule, the policy.
    NotMatched(Vec<Clause>),
    Excluded(Vec<Clause>),
    /// Until the next of these or the end of the rule, the object is the Pod of this template.
    PodTemplate(PodTemplate),
    /// A context entry was loaded, or a `{{ }}` variable or CEL variable evaluated.
    Variable {
        expression: Str,
        value: Result<Value, String>,
    },
    /// A classic precondition or deny condition, after substitution.
    Condition {
        path: FieldPath,
        key: Value,
        operator: &'static str,
        value: Value,
        holds: bool,
    },
    /// A CEL match condition, validation or other expression.
    Expression {
        path: FieldPath,
        source: Str,
        value: Result<Value, String>,
        parts: Vec<SubExpression>,
    },
    /// The parts of a CEL variable, before the first expression that reads it.
    Derivation {
        name: Str,
        source: Str,
        value: Result<Value, String>,
        parts: Vec<SubExpression>,
    },
    /// A `foreach` list was evaluated.
    List {
        path: FieldPath,
        length: usize,
    },
    Element {
        index: usize,
        value: Value,
    },
    /// A pattern did not hold at a field; `found` is `None` if the field is absent.
    PatternMismatch {
        path: FieldPath,
        resource_path: FieldPath,
        wanted: Value,
        found: Option<Value>,
    },
    ExceptionStarted(Arc<Exception>),
    /// With every reason that it did not apply; it applied if there is none.
    ExceptionEnded(Vec<ExceptionMiss>),
    Mutated {
        before: Value,
        after: Value,
    },
    /// The rule matched, and still has no result.
    NoResult(&'static str),
    Result(Box<RuleResult>),
}

/// The events of one evaluation, in order.
#[derive(Debug, Default)]
pub struct Trace {
    events: RefCell<Vec<Event>>,
    is_unprinted: bool,
}

impl Trace {
    /// For a caller that prints none of the values, so that their size need not be known.
    pub fn unprinted() -> Self {
        Self { events: Vec::with_capacity(16).into(), is_unprinted: true }
    }

    pub fn take(&self) -> Vec<Event> {
        self.events.take()
    }
}

/// Where evaluation reports its steps. Without a trace, a step costs one branch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tracer<'a>(pub Option<&'a Trace>);

impl Tracer<'_> {
    #[inline]
    pub fn is_on(self) -> bool {
        self.0.is_some()
    }

    pub fn is_printed(self) -> bool {
        self.0.is_some_and(|trace| !trace.is_unprinted)
    }

    #[inline]
    pub fn record(self, event: impl FnOnce() -> Event) {
        if let Some(trace) = self.0 {
            let event = event();
            trace.events.borrow_mut().push(event);
        }
    }
}
