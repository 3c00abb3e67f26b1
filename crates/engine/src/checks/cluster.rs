use super::Right;
use crate::{ApiResource, KindSelector, LookupError};

/// One of the roles that `kanon serve` can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Controller {
    Admission,
    Reports,
    Background,
    Cleanup,
}

impl Controller {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Admission => "admission",
            Self::Reports => "reports",
            Self::Background => "background",
            Self::Cleanup => "cleanup",
        }
    }
}

/// The question of a SubjectAccessReview. An empty namespace or name means all.
#[derive(Clone, Copy, Debug)]
pub struct Permission<'a> {
    pub user: &'a str,
    pub verb: &'a str,
    pub resource: &'a ApiResource,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// The cluster that a document is being written to. Calls may block.
pub trait Cluster {
    /// The served resources that `kind` selects. None, or `NotFound`, if it is unknown.
    fn discover(&self, kind: &KindSelector) -> Result<Vec<ApiResource>, LookupError>;

    /// The user that `controller` acts as, or `None` if its rights need no checking.
    fn user(&self, controller: Controller) -> Option<String>;

    fn allows(&self, permission: Permission<'_>) -> Result<bool, LookupError>;

    /// Whether whoever is writing the document has `right` in `namespace`.
    fn author_may(&self, right: &Right, namespace: &str) -> Result<bool, LookupError>;
}
