//! Removes the webhook configurations, for an uninstall or an emergency.

use std::time::Duration;

use kanon_client::{ApiError, Client, Collection, Patch, WEBHOOK_MANAGED_BY, WebhookKind};
use kanon_value::value;

const SETTLING: Duration = Duration::from_secs(2);
const ATTEMPTS: usize = 30;

#[derive(Debug, thiserror::Error)]
pub enum RemovalError {
    #[error("cannot remove the webhook configurations: {0}")]
    Api(#[from] ApiError),
    #[error(
        "a running controller keeps restoring the webhook configurations: stop it, or give --stopDeployments"
    )]
    Restored,
}

/// Succeeds only once they stay away.
pub async fn remove(
    client: &Client,
    namespace: &str,
    stop_deployments: Option<&str>,
) -> Result<(), RemovalError> {
    if let Some(selector) = stop_deployments.filter(|selector| !selector.trim().is_empty()) {
        let deployments = Collection::new("apps/v1", "deployments").in_namespace(namespace);
        for deployment in client.list(&deployments.clone().labelled(selector)).await? {
            let name = deployment.str_at(&["metadata", "name"]);
            let none = value!({"spec": {"replicas": 0}});
            client
                .patch(&deployments.clone().subresource("scale"), name, Patch::Merge(&none))
                .await?;
            tracing::info!(name, "scaled a Deployment to zero");
        }
    }
    let attempts = if stop_deployments.is_some() { ATTEMPTS } else { 2 };
    for _ in 0..attempts {
        if delete_all(client).await? == 0 {
            return Ok(());
        }
        tokio::time::sleep(SETTLING).await;
    }
    Err(RemovalError::Restored)
}

async fn delete_all(client: &Client) -> Result<usize, ApiError> {
    let mut found = 0;
    for kind in [WebhookKind::Mutating, WebhookKind::Validating] {
        for configuration in
            client.list(&kind.configurations().labelled(WEBHOOK_MANAGED_BY).metadata_only()).await?
        {
            let [name, uid] = ["name", "uid"].map(|key| configuration.str_at(&["metadata", key]));
            client.delete(&kind.configurations(), name, uid, None).await?;
            tracing::info!(name, "deleted a webhook configuration");
            found += 1;
        }
    }
    Ok(found)
}
