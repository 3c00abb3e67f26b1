//! Shows that the API server reaches the admission controller, for `helm test`.

use kanon_client::{ApiError, Client, Collection};
use kanon_value::{Value, value};

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("a valid policy is not admitted: {0}")]
    Refused(ApiError),
    #[error(
        "an invalid policy is admitted, so the API server does not call the admission controller"
    )]
    NotCalled,
}

/// Sends a valid and an invalid Policy as dry runs. Only a webhook can tell them apart.
pub async fn probe(client: &Client, namespace: &str) -> Result<(), ProbeError> {
    let policies = Collection::new("kyverno.io/v1", "policies").in_namespace(namespace);
    let policy = |rules: Value| {
        value!({
            "apiVersion": "kyverno.io/v1",
            "kind": "Policy",
            "metadata": {"generateName": "helm-test-"},
            "spec": {"background": false, "rules": rules},
        })
    };
    let rule = value!({
        "name": "test",
        "match": {"any": [{"resources": {"kinds": ["ConfigMap"]}}]},
        "validate": {"pattern": {"metadata": {"name": "?*"}}},
    });
    client.create_dry_run(&policies, &policy(value!([rule]))).await.map_err(ProbeError::Refused)?;
    match client.create_dry_run(&policies, &policy(value!([rule, rule]))).await {
        Ok(_) => Err(ProbeError::NotCalled),
        Err(error) if error.to_string().contains("denied the request") => Ok(()),
        Err(error) => Err(ProbeError::Refused(error)),
    }
}
