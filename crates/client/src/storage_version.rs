//! Moves a CRD's objects to its storage version.

use kanon_value::{Value, value};

use crate::{ApiError, Client, Collection, Patch};

/// How many objects were rewritten, or `None` if none can be in another version. The older versions
/// are struck from the CRD's status only once every object has been written.
pub async fn migrate(client: &Client, name: &str) -> Result<Option<usize>, ApiError> {
    let definitions = Collection::new("apiextensions.k8s.io/v1", "customresourcedefinitions");
    let definition = client.get(&definitions, name).await?;
    let is_storage = |version: &&Value| version.at(&["storage"]).as_bool() == Some(true);
    let storage = definition.list_at(&["spec", "versions"]).iter().find(is_storage);
    let storage = storage
        .ok_or_else(|| ApiError::NotFound("the CRD has no storage version".into()))?
        .str_at(&["name"]);
    let only_storage = value!([storage]);
    if *definition.at(&["status", "storedVersions"]) == only_storage {
        return Ok(None);
    }
    let api_version = format!("{}/{storage}", definition.str_at(&["spec", "group"]));
    let objects = Collection::new(&api_version, definition.str_at(&["spec", "names", "plural"]));
    let listed = client.list(&objects.clone().metadata_only()).await?;
    for object in &listed {
        let [namespace, name] = ["namespace", "name"].map(|key| object.str_at(&["metadata", key]));
        // An empty patch makes the server store the object anew, and cannot undo another's write.
        match client
            .patch(
                &objects.clone().in_namespace(namespace),
                name,
                Patch::Merge(&Value::empty_map()),
            )
            .await
        {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
    }
    let status = value!({ "status": { "storedVersions": only_storage } });
    client.patch(&definitions.subresource("status"), name, Patch::Merge(&status)).await?;
    Ok(Some(listed.len()))
}
