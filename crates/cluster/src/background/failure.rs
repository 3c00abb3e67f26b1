use tokio::task::JoinError;

use crate::api::ApiError;
use crate::telemetry::Redactor;

/// With the queue's pauses, these take about a minute.
const ATTEMPTS: u32 = 10;

/// Why some work is not done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    /// Whether time alone will mend it, like an outage or a lost race. Such work is never given up.
    pub is_passing: bool,
}

impl Failure {
    pub fn lasting(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_passing: false }
    }

    /// For a message that is to be logged or shown.
    #[must_use]
    pub fn redacted(self, redactor: &Redactor) -> Self {
        Self { message: redactor.redact(self.message.into()).to_string(), ..self }
    }

    /// Whether to stop trying, when this follows `earlier` failures in a row.
    pub fn is_final(&self, earlier: u32) -> bool {
        !self.is_passing && earlier.saturating_add(1) >= ATTEMPTS
    }

    /// The first of `failures`, which is passing if any of them is.
    pub fn of_all(failures: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let join = |first: Self, next: Self| Self {
            is_passing: first.is_passing || next.is_passing,
            ..first
        };
        failures.into_iter().reduce(join).map_or(Ok(()), Err)
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        use ApiError::*;
        let is_passing = match &error {
            AlreadyExists(_) | Conflict(_) | Expired(_) | Timeout | Transport(_) => true,
            Status { code, .. } => matches!(code, 401 | 429 | 500..),
            NotFound(_) | NotServed(_) | Forbidden(_) | Invalid(_) | TooLarge(_) | TooHeavy(_)
            | Unreadable(_) => false,
        };
        Self { message: error.to_string(), is_passing }
    }
}

impl From<JoinError> for Failure {
    fn from(error: JoinError) -> Self {
        Self::lasting(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_given_up_but_an_outage_is_not() {
        let (refusal, outage) =
            (Failure::from(ApiError::Forbidden("no".into())), Failure::from(ApiError::Timeout));
        assert!(!refusal.is_final(0) && refusal.is_final(ATTEMPTS));
        assert!(!outage.is_final(u32::MAX));
        let both = Failure::of_all([refusal, outage]).unwrap_err();
        assert_eq!((both.message.as_str(), both.is_final(u32::MAX)), ("no", false));
    }
}
