//! The policies and role bindings that a cluster has installed.

use kanon_admission::RoleIndex;
use kanon_advisor::explain::rendered;
use kanon_client::Collection;
use kanon_engine::{ApiResource, Compiled, GroupVersionKind, PolicyKind};
use kanon_value::Value;

use super::Item;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::world::Cluster;

fn holds_policies(resource: &ApiResource) -> bool {
    let GroupVersionKind { group, kind, .. } = &resource.kind;
    let policy_kind = kind.strip_suffix("Binding").unwrap_or(kind);
    PolicyKind::ALL.iter().any(|known| {
        known.group() == group && (known.as_str() == policy_kind || kind == "PolicyException")
    })
}

/// The policies, exceptions and bindings that take effect.
pub fn policies(cluster: &Cluster) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for resource in cluster.listable().iter().filter(|resource| holds_policies(resource)) {
        for mut object in cluster.all(&Collection::of(resource))? {
            // A native policy that was generated from another is judged as that other.
            let owners = object.list_at(&["metadata", "ownerReferences"]);
            if owners.iter().any(|owner| PolicyKind::of(owner).is_some()) && is_native(&object) {
                continue;
            }
            object.remove_at(&["status"]);
            let Some((compiled, document)) =
                kanon_engine::compile(&object).zip(rendered(&object, "in the cluster"))
            else {
                continue;
            };
            match compiled {
                Ok(compiled) => items.push((compiled, document)),
                Err(errors) => errors.iter().for_each(|error| {
                    let warning = Diagnostic::field(&document, error).into_warning();
                    warning.help("it does not compile, so it has no effect").print();
                }),
            }
        }
    }
    let bindings: Vec<Compiled> = items.iter().map(|(item, _)| item.clone()).collect();
    items.retain(|(item, _)| match item {
        Compiled::Policy(policy) if policy.kind().is_native() => {
            bindings.iter().any(|it| matches!(it, Compiled::Binding(it) if it.binds(policy)))
        }
        _ => true,
    });
    Ok(items)
}

fn is_native(object: &Value) -> bool {
    GroupVersionKind::of(object).group == PolicyKind::ValidatingAdmissionPolicy.group()
}

pub fn roles(cluster: &Cluster) -> Result<RoleIndex> {
    let bindings = ["rolebindings", "clusterrolebindings"]
        .map(|plural| cluster.all(&Collection::new("rbac.authorization.k8s.io/v1", plural)));
    Ok(Failure::gather(bindings)?.into_iter().flatten().collect())
}
