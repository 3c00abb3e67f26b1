use kanon_api::meta::LabelSelector;

/// What a GET of the Kubernetes API asks for.
#[derive(Debug, PartialEq)]
pub struct ApiPath<'a> {
    pub api_version: String,
    pub namespace: &'a str,
    pub plural: &'a str,
    /// Empty for a list.
    pub name: &'a str,
    pub selector: LabelSelector,
}

impl<'a> ApiPath<'a> {
    /// `None` for anything that files cannot answer truthfully, such as a subresource or a field selector.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (api_version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (namespace, plural, name) = match *rest {
            [plural] => ("", plural, ""),
            [plural, name] => ("", plural, name),
            ["namespaces", namespace, plural] => (namespace, plural, ""),
            ["namespaces", namespace, plural, name] => (namespace, plural, name),
            _ => return None,
        };
        let mut selector = LabelSelector::default();
        if !query.is_empty() {
            for term in query.strip_prefix("labelSelector=")?.split(',') {
                let (key, value) =
                    term.split_once('=').filter(|_| !term.contains(['!', '&', '%']))?;
                selector.match_labels.insert(key.into(), value.trim_start_matches('=').into());
            }
        }
        Some(Self { api_version, namespace, plural, name, selector })
    }
}

#[cfg(test)]
mod tests {
    use super::ApiPath;

    #[test]
    fn objects_and_lists_are_understood() {
        let path = ApiPath::parse("/api/v1/namespaces/a").unwrap();
        assert_eq!(
            (path.api_version.as_str(), path.namespace, path.plural, path.name),
            ("v1", "", "namespaces", "a")
        );
        let path = ApiPath::parse("/apis/apps/v1/namespaces/a/deployments/?labelSelector=x=1,y==2")
            .unwrap();
        assert_eq!(
            (path.api_version.as_str(), path.namespace, path.plural, path.name),
            ("apps/v1", "a", "deployments", "")
        );
        assert_eq!(path.selector.to_query(), "x=1,y=2");
    }

    #[test]
    fn what_files_cannot_answer_is_not() {
        for path in [
            "/version",
            "/api/v1/nodes/n/proxy",
            "/api/v1/pods?fieldSelector=a=b",
            "/api/v1/pods?labelSelector=a!=b",
        ] {
            assert_eq!(ApiPath::parse(path), None, "{path}");
        }
    }
}
