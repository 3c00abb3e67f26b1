//! Which objects a policy's run looks at.

use std::collections::BTreeSet;

use kanon_api::meta::DeletionPropagation;
use kanon_api::meta::LabelSelector;
use kanon_client::{Catalog, Collection};
use kanon_cluster::stored::matched_resources;
use kanon_engine::cel_policy::Spec;
use kanon_engine::{ApiResource, Policy};
use kanon_value::{Str, Value};

/// Beyond this many namespaces, one list of all is cheaper than one of each.
const MAX_LISTS: usize = 100;

/// What a cleanup policy or a DeletingPolicy says about its runs.
pub struct DeletionSpec<'a> {
    pub schedule: &'a str,
    pub propagation: Option<DeletionPropagation>,
    label_selector: String,
    namespace_selector: Option<&'a LabelSelector>,
}

impl<'a> DeletionSpec<'a> {
    pub fn of(policy: &'a Policy) -> Option<Self> {
        if let Some(spec) = policy.as_cleanup().map(|cleanup| cleanup.spec()) {
            let propagation = spec.deletion_propagation_policy;
            return Some(Self {
                schedule: &spec.schedule,
                propagation,
                label_selector: String::new(),
                namespace_selector: None,
            });
        }
        let Spec::Deleting(spec) = policy.as_cel()?.spec() else { return None };
        let constraints = spec.match_constraints.as_ref();
        let selector = constraints.and_then(|it| it.object_selector.as_ref());
        Some(Self {
            schedule: &spec.schedule,
            propagation: spec.deletion_propagation_policy,
            label_selector: selector.map(|selector| selector.to_query()).unwrap_or_default(),
            namespace_selector: constraints.and_then(|it| it.namespace_selector.as_ref()),
        })
    }
}

/// What one run of `policy` lists: each resource that it may delete from, in the fewest `namespaces`
/// that hold all that it selects.
pub fn lists(
    policy: &Policy,
    spec: &DeletionSpec<'_>,
    catalog: &Catalog,
    namespaces: &[Value],
) -> Vec<(ApiResource, Collection)> {
    let home = &policy.name().namespace;
    let selected = || {
        let selector = spec.namespace_selector.filter(|it| !it.is_empty())?;
        let selected =
            namespaces.iter().filter(|it| selector.matches(it.at(&["metadata", "labels"])));
        Some(selected.map(|it| it.str_at(&["metadata", "name"]).into()).collect())
    };
    let mut lists = Vec::new();
    for resource in matched_resources(policy, catalog) {
        if !catalog.of_kind(&resource.kind).is_some_and(|it| it.supports("delete")) {
            continue;
        }
        // An empty name stands for every namespace.
        let listed = (home.is_empty() && resource.namespaced)
            .then(|| named_namespaces(policy, &resource).or_else(selected))
            .flatten()
            .filter(|listed| listed.len() <= MAX_LISTS)
            .unwrap_or_else(|| [home.clone()].into());
        let objects = Collection::of(&resource).labelled(&spec.label_selector);
        lists.extend(listed.iter().map(|it| (resource.clone(), objects.clone().in_namespace(it))));
    }
    lists
}

/// The only namespaces in which `policy` names objects of `resource`, if it lists them.
fn named_namespaces(policy: &Policy, resource: &ApiResource) -> Option<BTreeSet<Str>> {
    let mut interests = policy.traits().interests.iter().filter(|it| it.covers(resource));
    interests.try_fold(BTreeSet::new(), |mut all, interest| {
        all.extend(interest.namespaces.as_deref()?.iter().cloned());
        Some(all)
    })
}

#[cfg(test)]
mod tests {
    use kanon_client::Served;
    use kanon_cluster::policies::Snapshot;
    use kanon_engine::GroupVersionKind;
    use kanon_value::value;

    use super::*;

    fn listed(document: Value) -> Vec<String> {
        let served = |(kind, plural, verb): (&str, &str, &str)| {
            let kind = GroupVersionKind::new("v1", kind);
            let resource =
                ApiResource { kind, plural: plural.into(), namespaced: true, ..Default::default() };
            Served::new(resource, ["list", verb])
        };
        let resources = [
            ("Pod", "pods", "delete"),
            ("Secret", "secrets", "delete"),
            ("Binding", "bindings", "get"),
        ];
        let catalog = resources.into_iter().map(served).collect();
        let namespaces =
            ["a", "b"].map(|name| value!({"metadata": {"name": name, "labels": {"team": name}}}));
        let set = Snapshot::default().updated([document]).set;
        let policy = set.policies().next().unwrap();
        let lists = lists(policy, &DeletionSpec::of(policy).unwrap(), &catalog, &namespaces);
        lists.iter().map(|(_, objects)| objects.to_string()).collect()
    }

    #[test]
    fn only_the_namespaces_that_a_policy_names_are_listed() {
        let policy = value!({"apiVersion": "kyverno.io/v2", "kind": "ClusterCleanupPolicy", "metadata": {"name": "p"}, "spec": {
            "schedule": "* * * * *",
            "match": {"any": [
                {"resources": {"kinds": ["Pod", "Secret", "Binding"], "namespaces": ["a"]}},
                {"resources": {"kinds": ["Pod"], "namespaces": ["b"]}},
                {"resources": {"kinds": ["Secret"], "namespaces": ["team-*"]}},
            ]},
        }});
        assert_eq!(
            listed(policy),
            ["/api/v1/namespaces/a/pods", "/api/v1/namespaces/b/pods", "/api/v1/secrets"]
        );
    }

    #[test]
    fn a_namespace_selector_narrows_the_lists_and_a_namespaced_policy_stays_at_home() {
        let mut policy = value!({"apiVersion": "policies.kyverno.io/v1", "kind": "DeletingPolicy", "metadata": {"name": "p"}, "spec": {
            "schedule": "* * * * *",
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"team": "b"}},
                "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
            },
        }});
        assert_eq!(listed(policy.clone()), ["/api/v1/namespaces/b/pods"]);
        policy.set_at(&["kind"], "NamespacedDeletingPolicy");
        policy.set_at(&["metadata", "namespace"], "a");
        assert_eq!(listed(policy), ["/api/v1/namespaces/a/pods"]);
    }
}
