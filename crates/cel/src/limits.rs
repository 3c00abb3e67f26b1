//! The bounds on an expression and on its evaluation.

/// Code points in an expression, as in cel-go.
pub(crate) const MAX_SOURCE_LENGTH: usize = 100_000;

/// Nesting of an expression, as in cel-go.
pub(crate) const MAX_SYNTAX_DEPTH: usize = 250;

/// Nesting of an expression together with the variables and bindings that it reads.
pub(crate) const MAX_EVALUATION_DEPTH: usize = 400;

/// Parts of a type. Bindings can double a type's size at each step.
pub(crate) const MAX_TYPE_SIZE: usize = 128;

/// Nesting of a value that is compared, flattened or written out.
pub(crate) const MAX_VALUE_DEPTH: usize = 256;

/// Bytes of a value that is turned into JSON or text, counting shared parts each time.
pub(crate) const MAX_RESULT_SIZE: usize = 16 << 20;

pub(crate) const MAX_ISSUES: usize = 100;

pub(crate) const MAX_TRACE_STEPS: usize = 1_000;

/// The steps that a compilation may spend on computing constants, for each byte of the expression.
pub(crate) const FOLDING_STEPS_PER_BYTE: usize = 8;

/// What a call to the host costs, so that a loop cannot make millions.
pub(crate) const LOOKUP_COST: usize = 1_000;
