//! The settings of a cluster's admission controller, and the requests that they keep from policies.

use kanon_api::Typed;
use kanon_api::meta::LabelSelector;
use kanon_client::Collection;
use kanon_cluster::config::Config;
use kanon_engine::{
    FieldError, GroupVersionKind, ObjectName, Policy, PolicyResult, PolicySet, Settings, Stage,
    User,
};
use kanon_value::{Str, Value, value};

use crate::diagnostic::{Diagnostic, Result};
use crate::world::Cluster;

const ADMISSION_LABEL: &str = "app.kubernetes.io/component=admission-controller";

/// Why a request does not reach policies.
#[derive(Default)]
pub struct Hidden {
    pub from_all: Vec<String>,
    /// The ConfigMap's match conditions are only on the webhooks that classic policies share.
    pub from_classic: Vec<String>,
}

impl Hidden {
    pub fn covers(&self, PolicyResult { policy, stage, .. }: &PolicyResult) -> bool {
        // The API server runs the native policies, and a controller those that delete.
        let needs_webhook = !policy.kind().is_native() && *stage != Stage::Delete;
        needs_webhook && !self.from_all.is_empty()
            || shares_classic_webhook(policy) && !self.from_classic.is_empty()
    }
}

fn shares_classic_webhook(policy: &Policy) -> bool {
    policy.as_rules().is_some_and(|rules| {
        rules.spec().webhook_configuration.as_ref().is_none_or(|it| it.match_conditions.is_empty())
    })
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
        let deployments = cluster.all(&deployments)?;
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
        let exceptions =
            kanon_cluster::exception_flags::exception_scope(container).unwrap_or_default();
        let config =
            Config::read(stored.at(&["data"]), Settings { exceptions, ..Settings::default() });
        let filters = stored.str_at(&["data", "resourceFilters"]).into();
        Ok(Some(Self { config, config_map, filters }))
    }

    /// The ConfigMap's match conditions, each as a native policy that fails where it is false.
    pub fn match_conditions(&self) -> PolicySet {
        let compile = |condition: &Value| {
            let (name, expression) =
                (condition.str_at(&["name"]), condition.str_at(&["expression"]));
            let subject =
                format!("the match condition {name} of the ConfigMap {}", self.config_map);
            let compiled = kanon_engine::compile(&value!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "ValidatingAdmissionPolicy",
                "metadata": {"name": name},
                "spec": {
                    "matchConstraints": {"resourceRules": [
                        {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]},
                    ]},
                    "validations": [{"expression": expression, "message": format!("{subject} is false")}],
                },
            }))?;
            for FieldError { cause, .. } in compiled.as_ref().err().into_iter().flatten() {
                Diagnostic::warning(format!("{subject} is ignored: {cause}")).print();
            }
            compiled.ok()
        };
        self.config.webhooks.match_conditions.iter().filter_map(compile).collect()
    }

    /// Each other setting that keeps this request from the policies. `namespace` is the object's Namespace.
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
        let namespace = if kind.is_namespace() { object } else { namespace };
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
