//! What an API server does with the stored webhook configurations. It knows the webhooks only by
//! those, and by the bytes that they answer.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kanon_api::Typed;
use kanon_api::meta::LabelSelector;
use kanon_client::WebhookKind;
use kanon_cluster::config::Config;
use kanon_engine::admission::AdmissionChain;
use kanon_engine::{PolicySet, Request, patch};
use kanon_offline::world::{Variables, World};
use kanon_value::{Value, json, value};
use kanon_webhooks::{Registration, resource_configuration};

/// The namespace that kanon runs in.
pub const NAMESPACE: &str = "kyverno";

#[derive(Debug, Default)]
pub struct Outcome {
    /// Validating webhooks are called at once, and the client gets any one of their refusals.
    pub refusals: Vec<String>,
    pub warnings: BTreeSet<String>,
    pub object: Value,
}

pub struct ApiServer<'a> {
    world: &'a World,
    chain: Arc<AdmissionChain>,
    mutating: Value,
    validating: Value,
}

impl<'a> ApiServer<'a> {
    pub fn new(world: &'a World, set: &Arc<PolicySet>, config: &Config) -> Self {
        let registration = Registration {
            is_shadow: false,
            namespace: NAMESPACE.into(),
            service_name: "kyverno-svc".into(),
            service_port: 443,
            address: None,
            webhook_timeout: 10,
            options: Default::default(),
            serves_admission: true,
            exclude_bootstrap_resources: false,
            admission_reports: true,
            path_lifetime: Default::default(),
            foreign_replicas: None,
            owner_role: None,
        };
        let [mutating, validating] = [WebhookKind::Mutating, WebhookKind::Validating].map(|kind| {
            resource_configuration(kind, &registration, &config.webhooks, &world.catalog, set)
        });
        let chain = kanon_admission::chain(set.clone(), config, registration.options);
        Self { world, chain: Arc::new(chain), mutating, validating }
    }

    pub fn send(&self, request: &Request) -> Outcome {
        let mut outcome = Outcome { object: request.object.clone(), ..Outcome::default() };
        let mut invoked = BTreeSet::new();
        let mut to_reinvoke = BTreeSet::new();
        for is_reinvocation in [false, true] {
            for webhook in self.mutating.list_at(&["webhooks"]) {
                let name = webhook.str_at(&["name"]);
                if is_reinvocation && !to_reinvoke.contains(name) {
                    continue;
                }
                let before = outcome.object.clone();
                if !self.call(webhook, request, &mut outcome) {
                    continue;
                }
                if !outcome.refusals.is_empty() {
                    return outcome;
                }
                if outcome.object != before {
                    to_reinvoke.append(&mut invoked);
                }
                if webhook.str_at(&["reinvocationPolicy"]) == "IfNeeded" {
                    invoked.insert(name);
                }
            }
        }
        for webhook in self.validating.list_at(&["webhooks"]) {
            self.call(webhook, request, &mut outcome);
        }
        outcome
    }

    /// `false` if the webhook is not for this request.
    fn call(&self, webhook: &Value, request: &Request, outcome: &mut Outcome) -> bool {
        if !selects(webhook, request, &outcome.object) {
            return false;
        }
        let mut sent = request.admission_request(&outcome.object);
        sent.insert("uid", "1");
        let body = value!({"request": Value::from(sent)}).to_string();
        let path = webhook.str_at(&["clientConfig", "service", "path"]);
        let variables = Variables::default();
        let environment = self.world.environment(&variables);
        let namespace = &request.namespace_object;
        let answer =
            kanon_admission::answer_review(&self.chain, path, body, namespace, &environment);
        let answer = json::parse(&answer.unwrap()).unwrap();
        let response = answer.at(&["response"]);
        if !response.at(&["allowed"]).as_bool().unwrap() {
            outcome.refusals.push(response.str_at(&["status", "message"]).into());
        }
        let warnings = response.list_at(&["warnings"]).iter();
        outcome.warnings.extend(warnings.map(|warning| warning.as_str().unwrap().to_owned()));
        if let Some(encoded) = response.at(&["patch"]).as_str() {
            let operations = json::parse(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
            outcome.object = patch::apply(&outcome.object, operations.list_at(&[])).unwrap();
        }
        true
    }
}

/// Match conditions are left out: they only save a call, since kanon evaluates them too.
fn selects(webhook: &Value, request: &Request, object: &Value) -> bool {
    let is_for_resource = |rule: &Value| {
        let lists = |field: &str, wanted: &str| {
            let mut listed = rule.list_at(&[field]).iter().filter_map(Value::as_str);
            listed.any(|it| it == wanted || it == "*" || it == "*/*")
        };
        let scope = if request.namespace.is_empty() { "Cluster" } else { "Namespaced" };
        lists("apiGroups", &request.resource.group)
            && lists("apiVersions", &request.resource.version)
            && lists("resources", &request.resource.resource)
            && lists("operations", request.operation.as_str())
            && ["*", scope].contains(&rule.str_at(&["scope"]))
    };
    let has_labels = |selector: &str, object: &Value| {
        LabelSelector::read(webhook.at(&[selector])).matches(object.at(&["metadata", "labels"]))
    };
    let namespace = if request.is_for_namespace() { object } else { &request.namespace_object };
    webhook.list_at(&["rules"]).iter().any(is_for_resource)
        && (namespace.is_null() || has_labels("namespaceSelector", namespace))
        && [object, &request.old_object]
            .iter()
            .any(|object| !object.is_null() && has_labels("objectSelector", object))
}
