use kanon_engine::LookupError;
use kanon_value::Value;

/// Why a call to the API server failed. The strings are the server's own messages.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// The resource is served, and has no such object.
    #[error("{0}")]
    NotFound(String),
    /// The group, version or resource is not served, which says nothing about its objects.
    #[error("{0}")]
    NotServed(String),
    #[error("{0}")]
    AlreadyExists(String),
    /// The object changed since it was read, or a precondition does not hold.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Forbidden(String),
    /// The resource version or the list's continuation is too old.
    #[error("{0}")]
    Expired(String),
    /// The object failed validation, or an admission webhook refused it.
    #[error("{0}")]
    Invalid(String),
    #[error("{message}")]
    Status { code: u16, message: String },
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("cannot reach the API server: {0}")]
    Transport(String),
    #[error("the API server's answer is larger than {0} bytes")]
    TooLarge(usize),
    #[error("the answer needs more than the limit of {0} bytes of memory")]
    TooHeavy(usize),
    #[error("cannot read the API server's answer: {0}")]
    Unreadable(String),
}

impl ApiError {
    /// Reads a `Status` object, which is null if the server sent none.
    pub(crate) fn from_status(code: u16, status: &Value) -> Self {
        let message = match status.str_at(&["message"]) {
            "" if code == 404 => "the server could not find the requested resource".to_owned(),
            "" => format!("the API server answered with status {code}"),
            message => message.to_owned(),
        };
        match code {
            400 | 422 => Self::Invalid(message),
            403 => Self::Forbidden(message),
            404 if status.str_at(&["details", "name"]).is_empty() => Self::NotServed(message),
            404 => Self::NotFound(message),
            409 if status.str_at(&["reason"]) == "AlreadyExists" => Self::AlreadyExists(message),
            409 => Self::Conflict(message),
            410 => Self::Expired(message),
            _ => Self::Status { code, message },
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::NotFound(_))
    }

    pub fn is_not_served(&self) -> bool {
        matches!(self, Self::NotServed(_))
    }

    pub(crate) fn is_throttled(&self) -> bool {
        matches!(self, Self::Status { code: 429, .. })
    }

    /// Whether another writer got there first, so that reading again may help.
    pub fn is_race(&self) -> bool {
        matches!(self, Self::AlreadyExists(_) | Self::Conflict(_))
    }
}

impl From<ApiError> for LookupError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::NotFound(message) => Self::NotFound(message),
            ApiError::NotServed(message) => Self::NotServed(message),
            ApiError::Forbidden(message) => Self::Forbidden(message),
            other => Self::Failed(other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    #[test]
    fn a_status_becomes_a_typed_error() {
        let status = |reason| value!({"reason": reason, "message": "m"});
        assert_eq!(
            ApiError::from_status(409, &status("AlreadyExists")),
            ApiError::AlreadyExists("m".into())
        );
        assert_eq!(ApiError::from_status(409, &status("Conflict")), ApiError::Conflict("m".into()));
        assert!(ApiError::from_status(404, &value!({"details": {"name": "a"}})).is_not_found());
        for status in [Value::Null, value!({"reason": "NotFound", "details": {}})] {
            assert!(ApiError::from_status(404, &status).is_not_served());
        }
        assert_eq!(
            ApiError::from_status(502, &Value::Null).to_string(),
            "the API server answered with status 502"
        );
    }
}
