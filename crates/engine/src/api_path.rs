//! What a path of the API server is about.

use kanon_value::{Budget, Str};

use crate::classic::Template;

/// A path within one namespace. In an intended one, `*` is a part that has a variable.
#[derive(Debug, PartialEq)]
pub(crate) struct ApiPath {
    pub namespace: Str,
    pub group: Str,
    pub resource: Str,
    pub name: Str,
    pub subresource: Str,
}

impl ApiPath {
    /// `None` for a path outside namespaces, and for one that a server or proxy could normalise
    /// into another.
    pub fn parse(path: &str) -> Option<Self> {
        let path = percent_encoding::percent_decode_str(path.split(['?', '#']).next()?);
        let path = path.decode_utf8().ok()?;
        if path.contains(['%', '\\', '?', '#']) || path.contains(char::is_control) {
            return None;
        }
        let segments = path.strip_prefix('/').unwrap_or(&path).trim_end_matches('/').split('/');
        if segments.clone().any(|segment| matches!(segment, "" | "." | "..")) {
            return None;
        }
        let segments: Vec<&str> = segments.take(8).collect();
        let (group, namespace, rest) = match *segments.as_slice() {
            ["api", _, "namespaces", namespace, ref rest @ ..] => ("", namespace, rest),
            ["apis", group, _, "namespaces", namespace, ref rest @ ..] => (group, namespace, rest),
            _ => return None,
        };
        let own = ["namespaces", namespace];
        let part = |index: usize| {
            (if rest.is_empty() { &own } else { rest })
                .get(index)
                .copied()
                .unwrap_or_default()
                .into()
        };
        Some(Self {
            namespace: namespace.into(),
            group: group.into(),
            resource: part(0),
            name: part(1),
            subresource: part(2),
        })
    }

    /// What an `apiCall`'s `urlPath` is about, if each of its variables stays within its segment.
    pub fn intended(url_path: &str, budget: &Budget<'_>) -> Option<Self> {
        let outline = Template::compile(&url_path.into(), "", budget).filled_with(|_| "*")?;
        let Self { namespace, group, resource, name, subresource } = Self::parse(&outline)?;
        let [namespace, group, resource, name, subresource] =
            [namespace, group, resource, name, subresource]
                .map(|part| if part.contains(['*', '{', '}']) { "*".into() } else { part });
        Some(Self { namespace, group, resource, name, subresource })
    }

    /// Whether `actual` needs no other rights than this intended path does.
    pub fn covers(&self, actual: &Self) -> bool {
        let fits = |intended: &Str, actual: &Str| intended == "*" || intended == actual;
        fits(&self.group, &actual.group)
            && (self.resource == "*"
                || self.resource == actual.resource
                    && (self.name.is_empty() || fits(&self.name, &actual.name))
                    && fits(&self.subresource, &actual.subresource))
    }
}

#[cfg(test)]
mod tests {
    use super::ApiPath;

    fn namespace_of_path(path: &str) -> Option<String> {
        ApiPath::parse(path).map(|path| path.namespace.into())
    }

    #[test]
    fn a_variable_cannot_lead_to_another_resource() {
        let intended =
            ApiPath::intended("/api/v1/namespaces/{{a}}/pods/{{b}}?x={{c}}", &Default::default())
                .unwrap();
        let covers = |path| intended.covers(&ApiPath::parse(path).unwrap());
        assert!(covers("/api/v1/namespaces/a/pods/b?x=c"));
        assert!(!covers("/api/v1/namespaces/a/secrets/s?/pods/b"));
        assert!(!covers("/api/v1/namespaces/a/pods/b/log"));
    }

    #[test]
    fn a_path_names_its_namespace() {
        assert_eq!(namespace_of_path("/api/v1/namespaces/a/pods?limit=1").as_deref(), Some("a"));
        assert_eq!(
            namespace_of_path("/apis/apps/v1/namespaces/%61/deployments/").as_deref(),
            Some("a")
        );
    }

    #[test]
    fn a_path_that_could_leave_has_none() {
        for path in [
            "/api/v1/secrets",
            "/api/v1/secrets?x=/namespaces/a/",
            "/api/v1/nodes/n/proxy/namespaces/a/pods",
            "/api/v1/namespaces/a/../b/secrets",
            "/api/v1/namespaces/a/%2e%2e/b/secrets",
            "/api/v1/namespaces/a/%252e%252e/b/secrets",
            "/api/v1/namespaces/a%2F..%2Fb/secrets",
            "/api/v1/namespaces//secrets",
            "https://elsewhere/api/v1/namespaces/a/pods",
        ] {
            assert_eq!(namespace_of_path(path), None, "{path}");
        }
    }
}
