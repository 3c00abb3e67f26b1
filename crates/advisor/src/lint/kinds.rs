//! The kinds that a policy can match, and their schemas.

use kanon_api::schema::Schema;
use kanon_engine::{ApiResource, Catalog, GroupVersionKind, KindSelector};
use kanon_value::wildcard;

use super::part::Part;

/// The catalog, as a policy's fields select from it.
pub(super) struct Kinds {
    pub catalog: Catalog,
    /// Whether a kind that is not in the catalog does not exist.
    pub is_complete: bool,
}

impl Kinds {
    pub fn new(catalog: Catalog, is_complete: bool) -> Self {
        Self { catalog, is_complete }
    }

    pub fn schema(&self, kind: &GroupVersionKind) -> Option<Schema> {
        self.catalog.schema(kind)
    }

    /// What a classic `kinds` entry selects, whatever its subresource.
    pub fn select(&self, selector: &KindSelector) -> Vec<&ApiResource> {
        self.catalog.resources().filter(|known| selector.matches_kind(&known.kind)).collect()
    }

    /// What an entry of the `resources` of a CEL policy's `rule` selects, whatever its subresource.
    pub fn select_plural(&self, rule: &Part<'_>, entry: &str) -> Vec<&ApiResource> {
        let plural = entry.split('/').next().unwrap_or_default();
        let lists = |key, own: &str| rule.texts(key).iter().any(|it| *it == own || *it == "*");
        let is_selected = |known: &&ApiResource| {
            known.plural == plural
                && lists("apiGroups", &known.kind.group)
                && lists("apiVersions", &known.kind.version)
        };
        self.catalog.resources().filter(is_selected).collect()
    }

    /// All that classic `kinds` entries can match. `None` if an object of another kind could.
    pub fn exactly(&self, kinds: &[Part<'_>]) -> Option<Vec<&ApiResource>> {
        all_found(kinds.iter().map(|kind| {
            let selector = KindSelector::parse(kind.text());
            let is_plain =
                selector.subresource.is_empty() && !wildcard::contains_wildcard(&selector.kind);
            if is_plain { self.select(&selector) } else { Vec::new() }
        }))
    }

    /// As [`exactly`](Self::exactly), for a CEL policy's `resourceRules`.
    pub fn exactly_of_rules(&self, rules: &[Part<'_>]) -> Option<Vec<&ApiResource>> {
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

fn all_found<'k>(
    selections: impl Iterator<Item = Vec<&'k ApiResource>>,
) -> Option<Vec<&'k ApiResource>> {
    let found: Option<Vec<_>> = selections.map(|one| (!one.is_empty()).then_some(one)).collect();
    found.map(|found| found.concat()).filter(|found| !found.is_empty())
}
