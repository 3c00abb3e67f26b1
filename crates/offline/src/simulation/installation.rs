//! What a cluster has installed: policies, role bindings and an admission controller.

use std::sync::Arc;

use kanon_advisor::explain::rendered;
use kanon_api::Typed;
use kanon_client::Collection;
use kanon_cluster::config::Config;
use kanon_cluster::exception_flags::exception_scope;
use kanon_cluster::installation::{self, ADMISSION_LABEL};
use kanon_decisions::DecisionFlags;
use kanon_engine::admission::{Exclusion, WebhookMatch};
use kanon_engine::{
    ApiResource, Compiled, FieldError, GroupVersionKind, ObjectName, PolicyKind, RoleIndex,
    Settings, User,
};
use kanon_value::{Document, Str, Value, value};

use super::Item;
use crate::Result;
use crate::world::RemoteCluster;

/// The chart's default `config.resourceFilters`, but for the release's own objects.
const CHART_FILTERS: &str = "[Event,*,*] [*/*,kube-system,*] [*/*,kube-public,*] \
    [*/*,kube-node-lease,*] [Node,*,*] [Node/?*,*,*] [APIService,*,*] [APIService/?*,*,*] \
    [TokenReview,*,*] [SubjectAccessReview,*,*] [SelfSubjectAccessReview,*,*] [Binding,*,*] \
    [Pod/binding,*,*] [ReplicaSet,*,*] [ReplicaSet/?*,*,*] [EphemeralReport,*,*] \
    [ClusterEphemeralReport,*,*]";

#[derive(Default)]
pub struct InstalledPolicies {
    /// The policies, exceptions and bindings that take effect.
    pub items: Vec<Item>,
    /// Those that do not compile.
    pub broken: Vec<(Document, Vec<FieldError>)>,
}

impl InstalledPolicies {
    /// Where policies, exceptions and bindings are stored.
    pub fn collections(cluster: &RemoteCluster) -> Vec<Collection> {
        cluster.listable().iter().filter(|it| holds_policies(it)).map(Collection::of).collect()
    }

    pub fn read(cluster: &RemoteCluster) -> Result<Self> {
        let mut installed = Self::default();
        for collection in Self::collections(cluster) {
            for mut object in cluster.all(&collection)? {
                // A native policy that was generated from another is judged as that other.
                let owners = object.list_at(&["metadata", "ownerReferences"]);
                if owners.iter().any(|it| PolicyKind::of(it).is_some()) && is_native(&object) {
                    continue;
                }
                // An exception's status decides nothing, and says what it was used for.
                if object.str_at(&["kind"]) != "PolicyException" {
                    object.remove_at(&["status"]);
                }
                match kanon_engine::compile(&object).zip(rendered(&object, "in the cluster")) {
                    Some((Ok(compiled), document)) => installed.items.push((compiled, document)),
                    Some((Err(errors), document)) => installed.broken.push((document, errors)),
                    None => {}
                }
            }
        }
        let all: Vec<Compiled> = installed.items.iter().map(|(item, _)| item.clone()).collect();
        installed.items.retain(|(item, _)| match item {
            Compiled::Policy(policy) if policy.kind().is_native() => {
                all.iter().any(|it| matches!(it, Compiled::Binding(it) if it.binds(policy)))
            }
            _ => true,
        });
        Ok(installed)
    }
}

fn holds_policies(resource: &ApiResource) -> bool {
    let GroupVersionKind { group, kind, .. } = &resource.kind;
    let policy_kind = kind.strip_suffix("Binding").unwrap_or(kind);
    PolicyKind::ALL.iter().any(|known| {
        known.group() == group && (known.as_str() == policy_kind || kind == "PolicyException")
    })
}

fn is_native(object: &Value) -> bool {
    GroupVersionKind::of(object).group == PolicyKind::ValidatingAdmissionPolicy.group()
}

pub(super) fn roles(cluster: &RemoteCluster) -> Result<RoleIndex> {
    let all = |plural| cluster.all(&Collection::new("rbac.authorization.k8s.io/v1", plural));
    Ok(all("rolebindings")?.into_iter().chain(all("clusterrolebindings")?).collect())
}

/// The admission controller's configuration.
pub struct AdmissionController {
    pub(super) config: Config,
    pub(super) webhook_match: Arc<WebhookMatch>,
    pub(super) config_map: ObjectName,
    pub(super) background_user: Option<String>,
    /// Its `--clusterName`.
    pub cluster_name: Option<String>,
    /// Says of each match condition that does not compile that it is ignored, and why.
    pub warnings: Vec<String>,
}

impl AdmissionController {
    /// `None` if neither kanon nor Kyverno is installed.
    pub fn read(cluster: &RemoteCluster) -> Result<Option<Self>> {
        let deployments = Collection::new("apps/v1", "deployments").labelled(ADMISSION_LABEL);
        let (mut deployments, home) =
            (cluster.all(&deployments)?, cluster.installation_namespace());
        deployments.sort_by_key(|deployment| ObjectName::of(deployment).namespace != home);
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
        let stored = cluster.find(&maps, &config_map.name)?.unwrap_or_default();
        let exceptions = exception_scope(container).unwrap_or_default();
        let settings = Settings { exceptions, ..Settings::default() };
        Ok(Some(Self {
            background_user: installation::background_user(container),
            cluster_name: DecisionFlags::of_container(container).and_then(|it| it.cluster_name),
            ..Self::new(config_map, Config::read(stored.at(&["data"]), settings))
        }))
    }

    /// As the chart installs it by default, in the namespace `kyverno`.
    pub fn of_chart() -> Self {
        let config = Config::read(&value!({"resourceFilters": CHART_FILTERS}), Settings::default());
        Self::new(ObjectName { namespace: "kyverno".into(), name: "kyverno".into() }, config)
    }

    /// One that runs in the namespace of its ConfigMap.
    pub fn new(config_map: ObjectName, config: Config) -> Self {
        let (webhook_match, ignored) = config.webhooks.webhook_match(&config_map.namespace);
        let warn = |(name, error): &(Str, FieldError)| {
            format!("{} is ignored: {}", condition_of(name, &config_map), error.cause)
        };
        let warnings = ignored.iter().map(warn).collect();
        let webhook_match = Arc::new(webhook_match);
        Self {
            config,
            webhook_match,
            config_map,
            background_user: None,
            cluster_name: None,
            warnings,
        }
    }

    /// Which of its settings keeps a request of `user` from policies.
    pub(super) fn describe(&self, exclusion: &Exclusion, user: &User) -> String {
        let of = format!("of the ConfigMap {}", self.config_map);
        match exclusion {
            Exclusion::ResourceFilter(entry) => format!("[{entry}] is in resourceFilters {of}"),
            Exclusion::User => format!("the user {} is excluded by a setting {of}", user.username),
            Exclusion::NamespaceSelector(_) if self.config.webhooks.selectors.is_none() => {
                "the webhooks leave out the admission controller's namespace".into()
            }
            Exclusion::NamespaceSelector(selector) => {
                format!("the webhooks' namespaceSelector leaves it out: {}", selector.encode())
            }
            Exclusion::ObjectSelector(selector) => {
                format!("the webhooks' objectSelector leaves it out: {}", selector.encode())
            }
            Exclusion::MatchCondition(name) => {
                format!("{} is false", condition_of(name, &self.config_map))
            }
        }
    }
}

fn condition_of(name: &str, config_map: &ObjectName) -> String {
    format!("the match condition {name} of the ConfigMap {config_map}")
}

#[test]
fn the_filters_are_those_of_the_chart() {
    let values = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/kanon/values.yaml");
    let values = kanon_value::yaml::parse(&std::fs::read_to_string(values).unwrap()).unwrap();
    let listed = values.list_at(&["config", "resourceFilters"]).iter().filter_map(Value::as_str);
    assert!(listed.filter(|it| it.starts_with('[')).eq(CHART_FILTERS.split(' ')));
}
