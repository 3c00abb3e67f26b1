use std::fmt;

use kanon_api::Typed;
use kanon_value::{Exhausted, FieldPath, Value, message};

use crate::LookupError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// An expression read a key that is not there, which some steps treat as "nothing to do".
    MissingKey,
    /// The cluster or a service did not answer. Only a context entry's `default` can replace this
    /// error.
    Unavailable,
    /// No default replaces this error. It is for what a resource's author can cause, such as reaching a
    /// limit.
    Fatal,
    Invalid,
}

/// Why a classic rule could not be evaluated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub(crate) kind: FaultKind,
    message: String,
}

impl Fault {
    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self { kind: FaultKind::Invalid, message: message::abridged(message) }
    }

    pub(crate) fn fatal(message: impl fmt::Display) -> Self {
        Self { kind: FaultKind::Fatal, message: message::abridged(message) }
    }

    pub(crate) fn weight(&self) -> usize {
        self.message.len()
    }

    /// Whether the policy or the resource caused this, so that a `foreach` may skip the element.
    pub(crate) fn is_ordinary(&self) -> bool {
        matches!(self.kind, FaultKind::MissingKey | FaultKind::Invalid)
    }

    /// Reads a part of a policy whose variables were substituted, which may have changed its types.
    pub(crate) fn decode<T: Typed>(value: &Value) -> Result<T, Self> {
        kanon_api::decode(value, &FieldPath::root()).map_err(|errors| {
            Self::invalid(errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
        })
    }

    /// Puts the step that failed in front.
    #[must_use]
    pub(crate) fn during(self, step: impl fmt::Display) -> Self {
        Self {
            kind: self.kind,
            message: message::abridged(format_args!("{step}: {}", self.message)),
        }
    }
}

impl From<Exhausted> for Fault {
    fn from(exhausted: Exhausted) -> Self {
        Self::fatal(exhausted)
    }
}

impl From<LookupError> for Fault {
    fn from(error: LookupError) -> Self {
        let kind = match error {
            LookupError::NotFound(_) | LookupError::NotServed(_) => FaultKind::Invalid,
            _ => FaultKind::Unavailable,
        };
        Self { kind, message: message::abridged(error) }
    }
}

impl From<kanon_jmespath::Error> for Fault {
    fn from(error: kanon_jmespath::Error) -> Self {
        let kind = match error {
            kanon_jmespath::Error::NotFound(_) => FaultKind::MissingKey,
            kanon_jmespath::Error::Invalid(_) => FaultKind::Invalid,
            kanon_jmespath::Error::Limit(_) | kanon_jmespath::Error::Exhausted(_) => {
                FaultKind::Fatal
            }
            kanon_jmespath::Error::External(_) => FaultKind::Unavailable,
        };
        Self { kind, message: message::abridged(error) }
    }
}
