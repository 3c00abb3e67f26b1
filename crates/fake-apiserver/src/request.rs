//! Requests as the log shows them, and how a test selects them.

use std::fmt;

use kanon_value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

impl Verb {
    /// Selects the requests with this verb to `resource`: `pods`, `pods/status` or `*`.
    pub const fn of(self, resource: &'static str) -> Matcher {
        Matcher { verb: Some(self), ..Matcher::any(resource) }
    }

    /// As RBAC spells it.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub user: &'static str,
    pub verb: Verb,
    /// The plural, followed by `/subresource` if there is one.
    pub resource: String,
    pub namespace: String,
    /// For a create, the name in the body.
    pub name: String,
    pub body: Value,
    /// The answer's status code.
    pub code: u16,
}

impl Request {
    pub(crate) fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch) && !self.is_access_review()
    }

    pub(crate) fn is_access_review(&self) -> bool {
        self.resource.ends_with("subjectaccessreviews")
    }
}

/// For example `delete pods a/b: 409`.
impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, resource, namespace, name, code, .. } = self;
        let slash = if namespace.is_empty() { "" } else { "/" };
        write!(formatter, "{} {resource} {namespace}{slash}{name}: {code}", verb.as_str())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Matcher {
    verb: Option<Verb>,
    resource: &'static str,
    name: Option<&'static str>,
    user: Option<&'static str>,
}

impl Matcher {
    /// Like [`Verb::of`], for every verb.
    pub const fn any(resource: &'static str) -> Self {
        Self { verb: None, resource, name: None, user: None }
    }

    /// `name` is without the namespace.
    #[must_use]
    pub const fn named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    #[must_use]
    pub const fn by(self, user: &'static str) -> Self {
        Self { user: Some(user), ..self }
    }

    pub(crate) fn matches(&self, request: &Request) -> bool {
        self.covers(request.user, request.verb.as_str(), &request.resource, &request.name)
    }

    pub(crate) fn covers(&self, user: &str, verb: &str, resource: &str, name: &str) -> bool {
        self.verb.is_none_or(|own| own.as_str() == verb)
            && (self.resource == "*" || self.resource == resource)
            && self.name.is_none_or(|own| own == name)
            && self.user.is_none_or(|own| own == user)
    }
}
