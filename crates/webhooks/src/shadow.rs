//! A shadow's configurations: one webhook for each round, so that it delays a write at most twice.

use kanon_admission::route;
use kanon_client::WebhookKind;
use kanon_engine::FailurePolicy;
use kanon_engine::admission::route::Round;

use crate::configuration::{Configuration, Webhook};
use crate::resources::Planner;

/// The shortest that Kubernetes allows.
const TIMEOUT_SECONDS: i32 = 1;

/// Gets every request that a webhook of `real` would. The API server calls configurations in the order
/// of their names, so this one gets an object just before `kyverno-resource-mutating-webhook-cfg` does.
pub fn configuration(real: Configuration, planner: &Planner<'_>) -> Configuration {
    let Planner { registration, settings, .. } = planner;
    let (round, subject, name) = match real.kind {
        WebhookKind::Mutating => {
            (Round::Mutating, "kanon-shadow-mutating", "mutate.kanon-shadow.svc")
        }
        WebhookKind::Validating => {
            (Round::Validating, "kanon-shadow-validating", "validate.kanon-shadow.svc")
        }
    };
    let rules = Vec::from_iter(real.webhooks.into_iter().flat_map(|webhook| webhook.rules));
    let webhook = (!rules.is_empty()).then(|| Webhook {
        failure_policy: FailurePolicy::Ignore,
        timeout_seconds: TIMEOUT_SECONDS,
        selectors: settings.global_selectors(&registration.namespace),
        ..Webhook::new(name, route::shadow(round), rules, registration)
    });
    Configuration { subject, kind: real.kind, webhooks: webhook.into_iter().collect() }
}
