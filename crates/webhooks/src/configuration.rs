//! Webhook configurations as the API server stores them, with every default spelt out so that an
//! unchanged one compares equal.

use kanon_api::Typed;
use kanon_api::admission::MatchPolicy;
use kanon_api::meta::LabelSelector;
use kanon_client::{WebhookKind, webhook_label};
use kanon_cluster::config::WebhookSettings;
use kanon_engine::FailurePolicy;
use kanon_value::{Value, value};

use crate::Registration;
use crate::rules::{self, Rule};

/// The parts of every webhook's `clientConfig` that change while kanon runs.
#[derive(Clone, Copy)]
pub struct ClientConfig<'a> {
    pub ca_bundle: &'a str,
    /// What each path starts with.
    pub secret: &'a str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Webhook {
    pub name: String,
    pub path: String,
    pub rules: Vec<Rule>,
    pub failure_policy: FailurePolicy,
    pub timeout_seconds: i32,
    /// Whether a request that is not a dry run leads to writes.
    pub side_effects: bool,
    /// For a mutating webhook: whether it runs again after a later one changed the object.
    pub reinvoked: bool,
    pub match_policy: MatchPolicy,
    /// Of namespaces, and of objects.
    pub selectors: [LabelSelector; 2],
    pub conditions: Vec<Value>,
}

impl Webhook {
    pub fn new(
        name: impl Into<String>,
        path: impl ToString,
        rules: Vec<Rule>,
        registration: &Registration,
    ) -> Self {
        Self {
            name: name.into(),
            path: path.to_string(),
            rules,
            failure_policy: FailurePolicy::Fail,
            timeout_seconds: registration.webhook_timeout,
            side_effects: false,
            reinvoked: false,
            match_policy: MatchPolicy::Equivalent,
            selectors: Default::default(),
            conditions: Vec::new(),
        }
    }

    /// About the bytes that it takes in etcd, while its bundle holds two CAs.
    pub fn size(&self) -> usize {
        const BUNDLE_AND_FIELDS: usize = 4 << 10;
        let [namespaces, objects] = self.selectors.each_ref().map(Typed::encode);
        let parts =
            value!([rules::encode(self.rules.clone()), namespaces, objects, self.conditions]);
        BUNDLE_AND_FIELDS + 2 * self.name.len() + self.path.len() + parts.to_string().len()
    }

    fn encode(
        &self,
        kind: WebhookKind,
        registration: &Registration,
        client_config: ClientConfig<'_>,
    ) -> Value {
        let path = format!("{}{}", client_config.secret, self.path);
        let mut client = match &registration.address {
            Some(address) => value!({"url": format!("https://{address}{path}")}),
            None => value!({"service": {
                "namespace": registration.namespace, "name": registration.service_name, "port": registration.service_port, "path": path,
            }}),
        };
        client.set_at(&["caBundle"], client_config.ca_bundle);
        let [namespaces, objects] = &self.selectors;
        let mut webhook = value!({
            "name": self.name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": client,
            "failurePolicy": self.failure_policy.as_str(),
            "matchPolicy": self.match_policy.as_str(),
            "namespaceSelector": namespaces.encode(),
            "objectSelector": objects.encode(),
            "sideEffects": if self.side_effects { "NoneOnDryRun" } else { "None" },
            "timeoutSeconds": self.timeout_seconds.clamp(1, 30),
        });
        webhook.set_at(&["rules"], rules::encode(self.rules.clone()));
        if !self.conditions.is_empty() {
            webhook.set_at(&["matchConditions"], self.conditions.clone());
        }
        if kind == WebhookKind::Mutating {
            webhook
                .set_at(&["reinvocationPolicy"], if self.reinvoked { "IfNeeded" } else { "Never" });
        }
        webhook
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Configuration {
    /// The `X` of `kyverno-X-webhook-cfg`.
    pub subject: &'static str,
    pub kind: WebhookKind,
    pub webhooks: Vec<Webhook>,
}

impl Configuration {
    pub fn name(&self) -> String {
        format!("kyverno-{}-webhook-cfg", self.subject)
    }

    pub fn encode(
        &self,
        registration: &Registration,
        settings: &WebhookSettings,
        client_config: ClientConfig<'_>,
    ) -> Value {
        let mut object = value!({"metadata": {"name": self.name(), "labels": settings.labels}});
        object.set_at(&["metadata", "labels", webhook_label(registration.is_shadow)], "kyverno");
        if !settings.annotations.is_empty() {
            object.set_at(&["metadata", "annotations"], settings.annotations.clone());
        }
        if !self.webhooks.is_empty() {
            let webhooks = self
                .webhooks
                .iter()
                .map(|webhook| webhook.encode(self.kind, registration, client_config));
            object.set_at(&["webhooks"], Value::from_iter(webhooks));
        }
        object
    }
}
