//! What a cluster has installed: policies, and the admission controller's settings.

use kanon_advisor::explain::rendered;
use kanon_api::Typed;
use kanon_api::meta::LabelSelector;
use kanon_cluster::admission::RoleIndex;
use kanon_cluster::api::Collection;
use kanon_cluster::config::Config;
use kanon_engine::{
    ApiResource, Compiled, GroupVersionKind, ObjectName, PolicyKind, Settings, User,
};
use kanon_value::{Str, Value, value};

use super::Item;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::world::Cluster;

const ADMISSION_LABEL: &str = "app.kubernetes.io/component=admission-controller";

fn list(cluster: &Cluster, collection: &Collection) -> Result<Vec<Value>> {
    let connection = cluster.connection();
    let listed = connection.block_on(connection.lookups.client().list(collection));
    listed.map_err(|cause| Failure::new(format!("cannot list {}: {cause}", collection.plural())))
}

/// The object called `name`, or `None` if there is none.
pub fn find(cluster: &Cluster, collection: &Collection, name: &str) -> Result<Option<Value>> {
    let connection = cluster.connection();
    let found = connection.block_on(connection.lookups.client().find(collection, name));
    let plural = collection.plural();
    found.map_err(|cause| Failure::new(format!("cannot read {plural} {name:?}: {cause}")))
}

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
        for mut object in list(cluster, &Collection::of(resource))? {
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
        .map(|plural| list(cluster, &Collection::new("rbac.authorization.k8s.io/v1", plural)));
    Ok(Failure::gather(bindings)?.into_iter().flatten().collect())
}

/// The admission controller's configuration.
pub struct Admission {
    pub config: Config,
    config_map: ObjectName,
    filters: Str,
}

impl Admission {
    /// `None` if neither kanon nor Kyverno is installed.
    pub fn read(cluster: &Cluster) -> Result<Option<Self>> {
        let deployments = Collection::new("apps/v1", "deployments").labelled(ADMISSION_LABEL);
        let deployments = list(cluster, &deployments)?;
        let found = deployments.iter().find_map(|deployment| {
            let container =
                deployment.list_at(&["spec", "template", "spec", "containers"]).first()?;
            let variables = container.list_at(&["env"]);
            let name = variables.iter().find(|it| it.str_at(&["name"]) == "INIT_CONFIG")?;
            let namespace = ObjectName::of(deployment).namespace;
            Some((container, ObjectName { namespace, name: name.str_at(&["value"]).into() }))
        });
        let Some((container, config_map)) = found else { return Ok(None) };
        let maps = Collection::new("v1", "configmaps").in_namespace(&config_map.namespace);
        let stored = find(cluster, &maps, &config_map.name)?.unwrap_or_default();
        let exceptions = kanon_cluster::exception_scope(container).unwrap_or_default();
        let config =
            Config::read(stored.at(&["data"]), Settings { exceptions, ..Settings::default() });
        let filters = stored.str_at(&["data", "resourceFilters"]).into();
        Ok(Some(Self { config, config_map, filters }))
    }

    /// Each setting that keeps this request from the policies. `namespace` is the object's Namespace.
    pub fn hides(&self, object: &Value, namespace: &Value, user: &User) -> Vec<String> {
        let (kind, name) = (GroupVersionKind::of(object), ObjectName::of(object));
        let of = format!("of the ConfigMap {}", self.config_map);
        let is_filtered = |config: &Config| config.filters(&kind, "", &name.namespace, &name.name);
        let mut reasons = Vec::new();
        if is_filtered(&self.config) {
            let entries = self.filters.split_inclusive(']').map(str::trim).filter(|entry| {
                is_filtered(&Config::read(&value!({"resourceFilters": entry}), Settings::default()))
            });
            reasons.extend(entries.map(|entry| format!("{entry} is in resourceFilters {of}")));
        }
        if self.config.excludes(user) {
            reasons.push(format!("the user {} is excluded by a setting {of}", user.username));
        }
        let namespace = if kind.kind == "Namespace" { object } else { namespace };
        let misses = |selector: &LabelSelector, object: &Value| {
            !object.is_null() && !selector.matches(object.at(&["metadata", "labels"]))
        };
        match &self.config.webhooks.selectors {
            Some([of_namespaces, of_objects]) => {
                let selectors = [
                    ("namespaceSelector", of_namespaces, namespace),
                    ("objectSelector", of_objects, object),
                ];
                let unmet = selectors.into_iter().filter(|(_, selector, it)| misses(selector, it));
                reasons.extend(unmet.map(|(field, selector, _)| {
                    format!("the webhooks' {field} leaves it out: {}", selector.encode())
                }));
            }
            None if ObjectName::of(namespace).name == self.config_map.namespace => {
                reasons.push("the webhooks leave out the admission controller's namespace".into());
            }
            None => {}
        }
        reasons
    }
}
