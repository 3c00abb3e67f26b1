//! The server's errors.

use kanon_value::{Value, value};

use crate::Request;

/// A `Status` object that tells of a failure.
pub struct Status(pub Value);

impl Status {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        let reason = match code {
            400 => "BadRequest",
            403 => "Forbidden",
            404 => "NotFound",
            409 => "Conflict",
            410 => "Expired",
            422 => "Invalid",
            429 => "TooManyRequests",
            _ => "InternalError",
        };
        Self(value!({"kind": "Status", "code": code, "reason": reason, "message": message.into()}))
    }

    pub fn not_served() -> Self {
        Self::new(404, "the server could not find the requested resource")
    }

    pub fn not_found(plural: &str, name: &str) -> Self {
        Self::new(404, format!("{plural} {name:?} not found"))
            .with(&["details"], value!({"kind": plural, "name": name}))
    }

    pub fn already_exists(plural: &str, name: &str) -> Self {
        Self::new(409, format!("{plural} {name:?} already exists"))
            .with(&["reason"], "AlreadyExists")
    }

    pub fn forbidden(request: &Request) -> Self {
        let Request { user, verb, resource, .. } = request;
        let verb = verb.as_str();
        Self::new(
            403,
            format!("{resource} is forbidden: User {user:?} cannot {verb} resource {resource:?}"),
        )
    }

    pub fn expired() -> Self {
        Self::new(410, "too old resource version")
    }

    #[must_use]
    pub fn with(mut self, path: &[&str], value: impl Into<Value>) -> Self {
        self.0.set_at(path, value);
        self
    }

    pub fn code(&self) -> u16 {
        self.0.at(&["code"]).as_i64().and_then(|code| code.try_into().ok()).unwrap_or(500)
    }
}
