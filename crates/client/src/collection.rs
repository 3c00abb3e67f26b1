use std::fmt;

use kanon_engine::ApiResource;
use kanon_value::Str;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The objects of one resource, in one namespace or all: what a call addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Collection {
    api_version: Str,
    plural: Str,
    namespace: Str,
    subresource: Str,
    labels: Str,
    fields: Str,
    pub(crate) revision: Option<u64>,
    pub(crate) metadata_only: bool,
    pub(crate) managed_fields: bool,
}

impl Collection {
    pub fn new(api_version: &str, plural: &str) -> Self {
        Self { api_version: api_version.into(), plural: plural.into(), ..Self::default() }
    }

    pub fn of(resource: &ApiResource) -> Self {
        Self::new(&resource.kind.api_version(), &resource.plural).subresource(&resource.subresource)
    }

    /// An empty `namespace` means all of them, or a cluster-scoped resource.
    #[must_use]
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Makes calls on one object go to its `subresource`, such as `status`.
    #[must_use]
    pub fn subresource(self, subresource: &str) -> Self {
        Self { subresource: subresource.into(), ..self }
    }

    /// Narrows lists and watches by a label selector in its text form.
    #[must_use]
    pub fn labelled(self, selector: &str) -> Self {
        Self { labels: selector.into(), ..self }
    }

    /// Narrows lists and watches to one name, which is all that a role with `resourceNames` allows.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        Self { fields: format!("metadata.name={name}").into(), ..self }
    }

    /// Lists show the objects as they were at `revision`, until etcd has compacted it.
    #[must_use]
    pub fn as_of(self, revision: u64) -> Self {
        Self { revision: Some(revision), ..self }
    }

    /// Lists and watches give only each object's `metadata`.
    #[must_use]
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Keeps `metadata.managedFields`, which is otherwise dropped from every answer.
    #[must_use]
    pub fn with_managed_fields(self) -> Self {
        Self { managed_fields: true, ..self }
    }

    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    pub fn plural(&self) -> &str {
        &self.plural
    }

    pub fn is_metadata_only(&self) -> bool {
        self.metadata_only
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(crate) fn path(&self) -> String {
        let mut path = match self.api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", encoded(group), encoded(version)),
            None => format!("/api/{}", encoded(&self.api_version)),
        };
        if !self.namespace.is_empty() {
            path = format!("{path}/namespaces/{}", encoded(&self.namespace));
        }
        format!("{path}/{}", encoded(&self.plural))
    }

    /// `None` for a name that would address something other than one object.
    pub(crate) fn object_path(&self, name: &str) -> Option<String> {
        if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
            return None;
        }
        let path = format!("{}/{}", self.path(), encoded(name));
        Some(if self.subresource.is_empty() {
            path
        } else {
            format!("{path}/{}", encoded(&self.subresource))
        })
    }

    /// The path with the selectors and the non-empty `parameters` as its query.
    pub(crate) fn query(&self, parameters: &[(&str, &str)]) -> String {
        let selectors =
            [("labelSelector", self.labels.as_str()), ("fieldSelector", self.fields.as_str())];
        let pairs = selectors.iter().chain(parameters).filter(|(_, value)| !value.is_empty());
        let pairs: Vec<String> =
            pairs.map(|(key, value)| format!("{key}={}", encoded(value))).collect();
        format!("{}?{}", self.path(), pairs.join("&"))
    }
}

pub(crate) fn encoded(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

impl fmt::Display for Collection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_follow_the_group_and_namespace() {
        let deployments =
            Collection::new("apps/v1", "deployments").in_namespace("a").subresource("status");
        assert_eq!(
            deployments.object_path("x:y").unwrap(),
            "/apis/apps/v1/namespaces/a/deployments/x%3Ay/status"
        );
        assert_eq!(
            Collection::new("v1", "pods")
                .labelled("a in (b)")
                .query(&[("limit", "5"), ("continue", "")]),
            "/api/v1/pods?labelSelector=a%20in%20%28b%29&limit=5"
        );
    }

    #[test]
    fn a_name_cannot_address_the_collection_or_another_object() {
        for name in ["", ".", "..", "a/b", "a%2Fb"] {
            assert_eq!(Collection::new("v1", "pods").object_path(name), None, "{name}");
        }
    }
}
