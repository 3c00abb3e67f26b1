//! Policies for different versions of one resource.
//!
//! The API server converts a request for a webhook only if none of that webhook's rules names the
//! version that was written. So in a shared webhook one policy's version would hide the writes that
//! another needs converted. Such a policy gets a second webhook, for just those.

use std::collections::BTreeMap;

use kanon_client::Catalog;
use kanon_value::{Str, Value, value};

use crate::rules::Rule;

/// A resource, or a subresource, that is served in several versions.
pub struct Versioned {
    group: Str,
    resource: Str,
    versions: Vec<Str>,
}

impl Versioned {
    pub fn all_in(catalog: &Catalog) -> Vec<Self> {
        let mut versions = BTreeMap::<_, Vec<Str>>::new();
        for resource in catalog.all().iter().map(|served| &served.resource) {
            let path = Str::from(
                format!("{}/{}", resource.plural, resource.subresource).trim_end_matches('/'),
            );
            versions
                .entry((resource.kind.group.clone(), path))
                .or_default()
                .push(resource.kind.version.clone());
        }
        let several = versions.into_iter().filter(|(_, versions)| versions.len() > 1);
        several.map(|((group, resource), versions)| Self { group, resource, versions }).collect()
    }

    fn named_in(&self, rules: &[Rule]) -> Vec<&Str> {
        let is_named =
            |version: &&Str| rules.iter().any(|it| it.covers(&self.group, version, &self.resource));
        self.versions.iter().filter(is_named).collect()
    }

    /// Whether `rules` name more than one of its versions.
    pub fn is_contested(&self, rules: &[Rule]) -> bool {
        self.named_in(rules).len() > 1
    }
}

/// The rules and the match condition of the second webhook for a policy with the `own` rules, if
/// the `shared` webhook would hide writes from it.
pub fn conversions(
    contested: &[&Versioned],
    own: &[Rule],
    shared: &[Rule],
) -> Option<(Vec<Rule>, Value)> {
    let mut rules = Vec::new();
    let mut exact = Vec::new();
    for versioned @ Versioned { group, resource, .. } in contested {
        let versions = versioned.named_in(own);
        if versions.len() < versioned.named_in(shared).len() {
            for version in versions {
                rules.extend(own.iter().filter_map(|it| it.narrowed_to(group, version, resource)));
                exact.push(format!("{group}/{version}/{}", resource.split('/').next()?));
            }
        }
    }
    let written = "request.requestResource.group + '/' + request.requestResource.version + '/' + request.requestResource.resource";
    let expression = format!("!({written} in {})", Value::from_iter(exact));
    (!rules.is_empty())
        .then(|| (rules, value!({"name": "kyverno-other-versions", "expression": expression})))
}
