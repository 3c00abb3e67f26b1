//! Finds an installation from outside.

use kanon_client::{Client, WEBHOOK_MANAGED_BY, WebhookKind};
use kanon_value::{Str, Value};

/// Selects the admission controller's Deployment and Pods.
pub const ADMISSION_LABEL: &str = "app.kubernetes.io/component=admission-controller";

/// Selects the shadow's.
pub const SHADOW_LABEL: &str = "app.kubernetes.io/component=shadow";

/// The namespace that the webhooks are sent to, or else the usual one. Any tenant can put a label on
/// a Pod, so only those in this namespace are the controller's.
pub async fn namespace(client: &Client) -> Str {
    let own = WebhookKind::Validating.configurations().labelled(WEBHOOK_MANAGED_BY);
    let configurations = client.list(&own).await.unwrap_or_default();
    let mut webhooks = configurations.iter().flat_map(|it| it.list_at(&["webhooks"]));
    let named = webhooks.find_map(|it| it.at(&["clientConfig", "service", "namespace"]).as_str());
    named.unwrap_or("kyverno").into()
}

/// The user that the admission controller's `container` takes the background controller for.
pub fn background_user(container: &Value) -> Option<String> {
    #[derive(clap::Args)]
    struct Flags {
        #[arg(long)]
        background_service_account_name: Option<String>,
    }
    let arguments = container.list_at(&["args"]).iter().filter_map(Value::as_str);
    kanon_flags::parse_known::<Flags>(arguments).ok()?.background_service_account_name
}
