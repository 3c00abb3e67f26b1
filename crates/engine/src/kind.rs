//! How Kubernetes and classic policies name kinds of resources.

use std::fmt;

use kanon_api::admission::NamedRuleWithOperations;
use kanon_api::builtin;
use kanon_value::{Str, Value, wildcard};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupVersionKind {
    pub group: Str,
    pub version: Str,
    pub kind: Str,
}

impl GroupVersionKind {
    pub fn new(api_version: &str, kind: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self { group: group.into(), version: version.into(), kind: kind.into() }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(object.str_at(&["apiVersion"]), object.str_at(&["kind"]))
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.to_string()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    /// Other groups have kinds of this name too, and those live in a namespace like any object.
    pub fn is_namespace(&self) -> bool {
        self.kind == "Namespace" && self.group.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupVersionResource {
    pub group: Str,
    pub version: Str,
    /// The plural, in lower case.
    pub resource: Str,
}

/// One resource or subresource that an API server serves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ApiResource {
    /// For a subresource, its parent's kind.
    pub kind: GroupVersionKind,
    pub plural: Str,
    /// Empty for the resource itself.
    pub subresource: Str,
    pub namespaced: bool,
}

impl ApiResource {
    /// Whether `rule` lists this resource in this version, for whichever operations and objects.
    pub fn is_listed_in(&self, rule: &NamedRuleWithOperations) -> bool {
        rule.has_group(&self.kind.group)
            && rule.has_version(&self.kind.version)
            && rule.has_resource(&self.plural, &self.subresource)
    }

    /// Whether one of its objects can be in `namespace`, which is empty for none.
    pub fn can_be_in(&self, namespace: &str) -> bool {
        self.namespaced != namespace.is_empty()
    }

    pub fn group_version_resource(&self) -> GroupVersionResource {
        let GroupVersionKind { group, version, .. } = self.kind.clone();
        GroupVersionResource { group, version, resource: self.plural.clone() }
    }
}

/// An entry of a classic `kinds` list, such as `Pod`, `apps/v1/Deployment` or `Pod/exec`. Each part
/// may hold wildcards.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KindSelector {
    pub group: Str,
    pub version: Str,
    pub kind: Str,
    pub subresource: Str,
    /// Whether `kind` is a resource's plural, as in `rollouts.v1alpha1.argoproj.io`.
    pub is_plural: bool,
}

impl KindSelector {
    pub fn parse(text: &str) -> Self {
        if let [plural, version, group] = *text.splitn(3, '.').collect::<Vec<_>>().as_slice()
            && is_version(version)
            && !text.contains(|letter: char| letter.is_uppercase() || letter == '/')
            && !wildcard::contains_wildcard(plural)
        {
            let [group, version, kind] = [group, version, plural].map(Str::from);
            return Self { group, version, kind, subresource: Str::default(), is_plural: true };
        }
        let (parent, last) =
            text.rsplit_once('/').map_or((None, text), |(parent, last)| (Some(parent), last));
        let parts: Vec<&str> = parent
            .into_iter()
            .flat_map(|parent| parent.split('/'))
            .chain(last.split('.'))
            .collect();
        let [group, version, kind, subresource] = match *parts.as_slice() {
            [kind] => ["*", "*", kind, ""],
            ["*", "*"] => ["*", "*", "*", "*"],
            ["*", subresource] if !subresource.contains(char::is_uppercase) => {
                ["*", "*", "*", subresource]
            }
            [version, kind] if is_version(version) => ["*", version, kind, ""],
            [kind, subresource] => ["*", "*", kind, subresource],
            [version, kind, subresource] if is_version(version) => {
                ["*", version, kind, subresource]
            }
            [group, version, kind] => [group, version, kind, ""],
            [group, version, kind, subresource] => [group, version, kind, subresource],
            _ => [""; 4],
        };
        Self {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            subresource: subresource.into(),
            is_plural: false,
        }
    }

    /// Selects `kind` in `api_version`, or in any group and version if that is empty.
    pub fn in_api_version(api_version: &str, kind: &str) -> Self {
        let mut selector = Self::parse(kind);
        if !api_version.is_empty() {
            let GroupVersionKind { group, version, .. } = GroupVersionKind::new(api_version, "");
            (selector.group, selector.version) = (group, version);
        }
        selector
    }

    /// Whether this selects `kind`, whatever the subresource.
    pub fn matches_kind(&self, kind: &GroupVersionKind) -> bool {
        let is_named = match self.is_plural {
            true => builtin::possible_plurals(&kind.kind).contains(&self.kind),
            false => wildcard::matches(&self.kind, &kind.kind),
        };
        is_named
            && wildcard::matches(&self.group, &kind.group)
            && wildcard::matches(&self.version, &kind.version)
    }

    pub fn matches(&self, kind: &GroupVersionKind, subresource: &str) -> bool {
        self.matches_kind(kind) && wildcard::matches(&self.subresource, subresource)
    }
}

/// `v1`, `v2beta1`, or a wildcard.
pub(crate) fn is_version(text: &str) -> bool {
    let Some(rest) = text.strip_prefix('v') else { return text == "*" };
    rest.starts_with(|first: char| first.is_ascii_digit())
}

impl fmt::Display for KindSelector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_plural {
            return write!(formatter, "{}.{}.{}", self.kind, self.version, self.group);
        }
        let qualifiers = [&self.group, &self.version]
            .into_iter()
            .skip_while(|part| part.is_empty() || *part == "*");
        let parts = qualifiers
            .chain([&self.kind])
            .chain(Some(&self.subresource).filter(|part| !part.is_empty()));
        formatter.write_str(&parts.map(Str::as_str).collect::<Vec<_>>().join("/"))
    }
}
