//! Deletes the synchronized downstreams of a policy or rule that was deleted.

use kanon_api::meta::ResourceSpec;
use kanon_client::{Collection, Identity, Unparsed};
use kanon_cluster::failure::Failure;
use kanon_cluster::policies::plural;
use kanon_engine::{GroupVersionKind, ObjectName};

use super::Context;
use crate::memory::{self, JobMemory};
use crate::ownership::labels;
use crate::plan::deletion::{DeletedRules, Removal};
use crate::update_request::WorkItem;

pub async fn delete_downstreams(
    context: &Context,
    WorkItem { policy, rules, .. }: &WorkItem,
    kinds: &[GroupVersionKind],
    listed: &[ResourceSpec],
) -> Result<(), Failure> {
    // Jobs that began under the old policy may still be creating downstreams.
    for task in context.locks.held_for(policy) {
        drop(context.locks.lock(&task).await);
    }
    let client = &context.cluster.client;
    let ObjectName { namespace, name } = &policy.name;
    let mut deleted = DeletedRules { policy, rules: rules.clone(), listed };
    let kind = policy.kind();
    let version = if kind.has_rules() { "v1" } else { "v1beta1" };
    let policies = Collection::new(&format!("{}/{version}", kind.group()), &plural(kind.as_str()));
    // The policy may be back. A list, unlike a get, fails if the server does not serve its kind yet.
    for stored in client.list(&policies.in_namespace(namespace).named(name)).await? {
        deleted.spare(kind, &stored);
    }
    if deleted.rules.is_empty() || !labels::is_label_value(name) {
        return Ok(());
    }
    let mut failures = Vec::new();
    for kind in kinds {
        let resource = context.resource(kind).await?;
        let generated = Collection::of(&resource).in_namespace(namespace);
        let generated = generated.labelled(&labels::generated(Some(name.as_str())));
        let mut objects = client.pager(generated.metadata_only());
        while let Some(unparsed) = objects.next_unparsed().await? {
            let object = memory::parse_if_small(&unparsed);
            let removal = context.plan(&context.cluster.snapshot(), |known| {
                deleted.removal(&resource, &object, known)
            });
            if let Some(removal) = removal {
                failures.extend(
                    remove(context, Collection::of(&resource), unparsed, removal).await.err(),
                );
            }
        }
    }
    Failure::of_all(failures)
}

async fn remove(
    context: &Context,
    collection: Collection,
    listed: Unparsed,
    removal: Removal,
) -> Result<(), Failure> {
    let Identity { namespace, name, uid, .. } = listed.identity.clone();
    let collection = collection.in_namespace(&namespace);
    let stored = match removal {
        Removal::Delete => Some(listed),
        // The list holds only metadata.
        Removal::Release => context.cluster.client.find_unparsed(&collection, &name).await?,
    };
    let Some(stored) = stored.filter(|it| it.identity.uid == uid) else { return Ok(()) };
    let memory = JobMemory::new(&context.cluster, namespace);
    context.writer(&memory, 0).remove(&collection, &stored, removal).await
}
