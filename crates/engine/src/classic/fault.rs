use std::fmt;

use kanon_api::Typed;
use kanon_value::{FieldPath, Value};

use crate::LookupError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// An expression read a key that is not there, which some steps treat as "nothing to do".
    MissingKey,
    /// The cluster or a service did not answer, or a limit was hit. No step may pass over this.
    Unavailable,
    Invalid,
}

/// Why a classic rule could not be evaluated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    message: String,
}

impl Fault {
    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self { kind: FaultKind::Invalid, message: message.to_string() }
    }

    pub(crate) fn unavailable(message: impl ToString) -> Self {
        Self { kind: FaultKind::Unavailable, message: message.to_string() }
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
        Self { kind: self.kind, message: format!("{step}: {}", self.message) }
    }
}

impl From<LookupError> for Fault {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::NotFound(_) => Self::invalid(error),
            _ => Self::unavailable(error),
        }
    }
}

impl From<kanon_jmespath::Error> for Fault {
    fn from(error: kanon_jmespath::Error) -> Self {
        let kind = match error {
            kanon_jmespath::Error::NotFound(_) => FaultKind::MissingKey,
            kanon_jmespath::Error::Invalid(_) => FaultKind::Invalid,
            _ => FaultKind::Unavailable,
        };
        Self { kind, message: error.to_string() }
    }
}
