use kanon_client::ApiError;
use kanon_telemetry::Redactor;
use tokio::task::JoinError;

/// With the queue's pauses, these take about a minute.
const ATTEMPTS: u32 = 10;

/// Why some work is not done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    /// Whether it will pass by itself, like an outage or a conflict. Such work is never given up.
    pub is_transient: bool,
}

impl Failure {
    pub fn permanent(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_transient: false }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_transient: true }
    }

    /// Whether the controller lacks a right. The API server answers 403 for a quota or a webhook too,
    /// so only its wording tells them apart.
    pub fn lacks_right(&self) -> bool {
        ["forbidden: User \"", "attempting to grant RBAC permissions"]
            .iter()
            .any(|wording| self.message.contains(wording))
    }

    /// Like [`Self::is_final`], for work that waits for a right however long that takes.
    pub fn should_give_up(&self, earlier: u32) -> bool {
        self.is_final(earlier) && !self.lacks_right()
    }

    /// For a message that is to be logged or shown.
    #[must_use]
    pub fn redacted(self, redactor: &Redactor) -> Self {
        Self { message: redactor.redact(self.message.into()).to_string(), ..self }
    }

    /// Whether to stop trying, when this follows `earlier` failures in a row.
    pub fn is_final(&self, earlier: u32) -> bool {
        !self.is_transient && earlier.saturating_add(1) >= ATTEMPTS
    }

    /// The first of `failures` or one for lack of a right, which is transient if any of them is.
    pub fn of_all(failures: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let join = |first: Self, next: Self| Self {
            is_transient: first.is_transient || next.is_transient,
            ..if next.lacks_right() && !first.lacks_right() { next } else { first }
        };
        failures.into_iter().reduce(join).map_or(Ok(()), Err)
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        use ApiError::*;

        let is_transient = match &error {
            AlreadyExists(_) | Conflict(_) | Expired(_) | Timeout | Transport(_) => true,
            Status { code, .. } => matches!(code, 401 | 429 | 500..),
            NotFound(_) | NotServed(_) | Forbidden(_) | Invalid(_) | TooLarge(_) | TooHeavy(_)
            | Unreadable(_) => false,
        };
        Self { message: error.to_string(), is_transient }
    }
}

impl From<JoinError> for Failure {
    fn from(error: JoinError) -> Self {
        Self::permanent(error.to_string())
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

    #[test]
    fn a_withdrawn_right_is_waited_for_but_a_quota_is_not() {
        let forbidden = |why| Failure::from(ApiError::Forbidden(format!("a is forbidden: {why}")));
        let (right, quota) = (forbidden("User \"b\" cannot get"), forbidden("exceeded quota"));
        assert!(quota.should_give_up(ATTEMPTS) && !right.should_give_up(u32::MAX));
        assert!(!Failure::of_all([quota, right]).unwrap_err().should_give_up(u32::MAX));
    }
}
