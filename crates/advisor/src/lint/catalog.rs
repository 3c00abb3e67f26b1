//! The kinds that a policy can match, and their schemas.

use kanon_api::builtin;
use kanon_api::schema::Schema;
use kanon_engine::{ApiResource, GroupVersionKind, KindSelector};
use kanon_value::{Str, Value, wildcard};

use super::part::Part;

/// One version of one kind.
pub(super) struct Known {
    pub kind: GroupVersionKind,
    pub plural: Str,
    pub namespaced: bool,
    custom_schema: Option<Schema>,
}

impl Known {
    pub fn schema(&self) -> Option<Schema> {
        self.custom_schema.clone().or_else(|| Schema::of(&self.kind.api_version(), &self.kind.kind))
    }

    /// Whether the `apiGroups` and `apiVersions` of a CEL policy's `rule` take this in.
    pub fn is_in_api_of(&self, rule: &Part<'_>) -> bool {
        let lists = |key, own: &str| rule.texts(key).iter().any(|it| *it == own || *it == "*");
        lists("apiGroups", &self.kind.group) && lists("apiVersions", &self.kind.version)
    }
}

pub(super) struct Catalog {
    pub known: Vec<Known>,
    /// Whether a kind that is not known does not exist.
    pub is_complete: bool,
}

impl Catalog {
    pub fn built_in() -> Self {
        let known = builtin::resources().iter().map(|resource| Known {
            kind: GroupVersionKind::new(&resource.api_version(), resource.kind),
            plural: resource.plural.into(),
            namespaced: resource.namespaced,
            custom_schema: None,
        });
        Self { known: known.collect(), is_complete: false }
    }

    pub fn served(resources: impl IntoIterator<Item = ApiResource>) -> Self {
        let resources = resources.into_iter().filter(|resource| resource.subresource.is_empty());
        let known = resources.map(|ApiResource { kind, plural, namespaced, .. }| Known {
            kind,
            plural,
            namespaced,
            custom_schema: None,
        });
        Self { known: known.collect(), is_complete: true }
    }

    pub fn add_crd(&mut self, crd: &Value) {
        let spec = crd.at(&["spec"]);
        for version in spec.list_at(&["versions"]).iter().map(|it| it.str_at(&["name"])) {
            let api_version = format!("{}/{version}", spec.str_at(&["group"]));
            let kind = GroupVersionKind::new(&api_version, spec.str_at(&["names", "kind"]));
            self.known.retain(|known| known.kind != kind);
            self.known.push(Known {
                kind,
                plural: spec.str_at(&["names", "plural"]).into(),
                namespaced: spec.str_at(&["scope"]) != "Cluster",
                custom_schema: Schema::from_crd(crd, version),
            });
        }
    }

    /// What a classic `kinds` entry selects, whatever its subresource.
    pub fn select(&self, selector: &KindSelector) -> Vec<&Known> {
        self.known.iter().filter(|known| selector.matches_kind(&known.kind)).collect()
    }

    /// What an entry of the `resources` of a CEL policy's `rule` selects, whatever its subresource.
    pub fn select_plural(&self, rule: &Part<'_>, entry: &str) -> Vec<&Known> {
        let plural = entry.split('/').next().unwrap_or_default();
        self.known
            .iter()
            .filter(|known| known.plural == plural && known.is_in_api_of(rule))
            .collect()
    }

    /// All that classic `kinds` entries can match. `None` if an object of another kind could.
    pub fn exactly(&self, kinds: &[Part<'_>]) -> Option<Vec<&Known>> {
        all_found(kinds.iter().map(|kind| {
            let selector = KindSelector::parse(kind.text());
            let is_plain =
                selector.subresource.is_empty() && !wildcard::contains_wildcard(&selector.kind);
            if is_plain { self.select(&selector) } else { Vec::new() }
        }))
    }

    /// As [`exactly`](Self::exactly), for a CEL policy's `resourceRules`.
    pub fn exactly_of_rules(&self, rules: &[Part<'_>]) -> Option<Vec<&Known>> {
        all_found(rules.iter().flat_map(|rule| {
            rule.texts("resources").into_iter().map(move |entry| match entry.split_once('/') {
                None | Some((_, "ephemeralcontainers" | "status")) => {
                    self.select_plural(rule, entry)
                }
                Some(_) => Vec::new(),
            })
        }))
    }
}

fn all_found<'k>(selections: impl Iterator<Item = Vec<&'k Known>>) -> Option<Vec<&'k Known>> {
    let found: Option<Vec<_>> = selections.map(|one| (!one.is_empty()).then_some(one)).collect();
    found.map(|found| found.concat()).filter(|found| !found.is_empty())
}
