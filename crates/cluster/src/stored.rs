//! Policies applied to stored objects, with no admission request.

use kanon_api::admission::NamedRuleWithOperations;
use kanon_client::{Catalog, Served};
use kanon_engine::{ApiResource, KindSelector, Origin, Policy, Request, ResourceName};
use kanon_value::Value;

pub fn resource_rules(policy: &Policy) -> impl Iterator<Item = &NamedRuleWithOperations> {
    let constraints = policy.as_cel().and_then(|cel| cel.spec().constraints());
    constraints.into_iter().flat_map(|constraints| &constraints.resource_rules)
}

/// The resources whose stored objects a cleanup policy or a CEL policy may match.
pub fn matched_resources(policy: &Policy, catalog: &Catalog) -> Vec<ApiResource> {
    if let Some(cleanup) = policy.as_cleanup() {
        return listable(policy, of_kinds(cleanup.kinds(), catalog));
    }
    // `pods/*` selects a request for a Pod, but as in Kyverno, only `pods` has Pods listed and deleted.
    let is_named = |served: &&Served| {
        let ApiResource { kind, plural, .. } = &served.resource;
        resource_rules(policy).any(|rule| {
            rule.has_group(&kind.group)
                && rule.has_version(&kind.version)
                && rule.subresources_of(plural).any(str::is_empty)
        })
    };
    listable(policy, catalog.all().iter().filter(is_named).collect())
}

pub fn of_kinds<'a, 'c>(
    kinds: impl Iterator<Item = &'a KindSelector>,
    catalog: &'c Catalog,
) -> Vec<&'c Served> {
    kinds.flat_map(|kind| catalog.select(ResourceName::Kind(kind))).collect()
}

/// One version of each resource that `policy` may list.
pub fn listable(policy: &Policy, mut served: Vec<&Served>) -> Vec<ApiResource> {
    served.retain(|served| {
        served.supports("list")
            && served.resource.subresource.is_empty()
            && (served.resource.namespaced || !policy.kind().is_namespaced())
    });
    served.sort_by_key(|it| (&it.resource.kind.group, &it.resource.plural, !it.preferred));
    served.dedup_by_key(|it| (&it.resource.kind.group, &it.resource.plural));
    served.into_iter().map(|served| served.resource.clone()).collect()
}

/// Presents a stored object as a CREATE by nobody.
pub fn stored_request(resource: &ApiResource, mut object: Value) -> Request {
    // A list of metadata gives its items a kind of its own.
    object.set_at(&["apiVersion"], resource.kind.api_version());
    object.set_at(&["kind"], resource.kind.kind.clone());
    Request::create(Origin::Background, object, &resource.plural)
}
