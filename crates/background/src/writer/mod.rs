//! Makes the writes that the planners decided on, and records them in the index.
//!
//! Each replacement and deletion names the version that was read. A conflict is a [`Failure`] that
//! has the work planned again.

mod chains;

pub use chains::{LONGEST_CHAIN, WriteChains};
use kanon_client::{ApiError, Client, Collection, Patch, Unparsed, metadata};
use kanon_cluster::failure::Failure;
use kanon_engine::{CloneSource, ObjectName};
use kanon_value::Value;
use parking_lot::Mutex;

use crate::index::{Downstream, DownstreamId, Index, content};
use crate::memory::{self, JobMemory};
use crate::ownership::labels::{self, CLONE_SOURCE, Owner};
use crate::ownership::signature::{Key, Provenance};
use crate::plan::deletion::Removal;
use crate::plan::downstream::Desired;
use crate::update_request::evidence::version;

/// Kyverno's, so that the fields which it applied stay under one manager.
const FIELD_MANAGER: &str = "kyverno-generate";

/// The writer of one job.
pub struct Writer<'a> {
    pub client: &'a Client,
    pub key: &'a Key,
    pub index: &'a Mutex<Index>,
    pub chains: &'a WriteChains,
    pub memory: &'a JobMemory<'a>,
    /// How many of kanon's own writes in a row led to the job.
    pub depth: u32,
}

impl Writer<'_> {
    /// `None` if its namespace is terminating. A request may come before the namespace exists, so
    /// only without one does a missing namespace count the same.
    pub async fn create(
        &self,
        desired: &Desired<'_>,
        is_requested: bool,
    ) -> Result<Option<Value>, Failure> {
        let object = &self.signed(desired, Provenance::Created);
        let answer = if desired.rule.server_side_apply {
            self.apply(&desired.id, &content::only_if_absent(object)).await
        } else {
            self.client.create(&desired.id.collection(), object).await
        };
        let namespace = &desired.id.name.namespace;
        if matches!(answer, Err(ApiError::Forbidden(_) | ApiError::NotFound(_)))
            && !namespace.is_empty()
        {
            let found = self.client.find(&Collection::new("v1", "namespaces"), namespace).await?;
            if found.map_or(!is_requested, |namespace| metadata::is_terminating(&namespace)) {
                return Ok(None);
            }
        }
        let created = answer?;
        self.record(desired, &created, Provenance::Created);
        Ok(Some(created))
    }

    /// `None` if the API server found nothing to change.
    pub async fn update(
        &self,
        desired: &Desired<'_>,
        stored: &Value,
        provenance: Provenance,
    ) -> Result<Option<Value>, Failure> {
        let object = &self.signed(desired, provenance);
        let answer = if desired.rule.server_side_apply {
            self.apply(&desired.id, &content::at_version_of(object, stored)).await
        } else {
            let replacement = content::replacement(object, stored);
            self.client.replace(&desired.id.collection(), &replacement).await
        };
        let updated = match answer {
            // Kubernetes added something that cannot be taken back, such as a claim's volume.
            Err(ApiError::Invalid(_)) if content::is_covered(&desired.object, stored) => {
                stored.clone()
            }
            answer => answer?,
        };
        self.record(desired, &updated, provenance);
        Ok((version(&updated) != version(stored)).then_some(updated))
    }

    fn signed(&self, desired: &Desired<'_>, provenance: Provenance) -> Value {
        self.chains.writing(&desired.object, self.depth);
        self.key.signed(&desired.id.resource, desired.object.clone(), provenance)
    }

    async fn apply(&self, id: &DownstreamId, object: &Value) -> Result<Value, ApiError> {
        let patch = Patch::Apply { object, manager: FIELD_MANAGER };
        self.client.patch(&id.collection(), &id.name.name, patch).await
    }

    /// Notes that `stored` is what the API server made of `desired`.
    pub fn record(&self, desired: &Desired<'_>, stored: &Value, provenance: Provenance) {
        if desired.rule.synchronize {
            let resource = desired.id.resource.clone();
            let id = DownstreamId { resource, name: ObjectName::of(stored) };
            self.index.lock().record_write(&id, stored, &desired.owner, provenance, desired.hash);
        }
    }

    /// kanon does not need Kyverno's label on a source, so failing to set it is no error.
    pub async fn label_source(&self, clone: &DownstreamId, source: &CloneSource) {
        let sources = clone.collection().in_namespace(&source.name.namespace);
        let labelled = async {
            let Some(mut object) = self.memory.find(&sources, &source.name.name).await? else {
                return Ok(());
            };
            object.set_at(&["metadata", "labels", CLONE_SOURCE], "");
            self.client.replace(&sources, &object).await.map(drop).map_err(Failure::from)
        };
        if let Err(error) = labelled.await {
            tracing::debug!(%error, source = %source.name, "cannot label the source of a clone");
        }
    }

    /// Replaces the version that `object` names.
    pub async fn replace(&self, collection: &Collection, object: &Value) -> Result<(), ApiError> {
        self.chains.writing(object, self.depth);
        self.client.replace(collection, object).await.map(drop)
    }

    /// Like [`Self::remove`], for a downstream that is in the index.
    pub async fn remove_indexed(
        &self,
        downstream: &Downstream,
        owner: &Owner,
        stored: &Unparsed,
        removal: Removal,
    ) -> Result<(), Failure> {
        let Downstream { id, uid, provenance, .. } = downstream;
        // The watch would otherwise take the removal for somebody else's, and have it undone.
        self.index.lock().forget(id);
        self.index.lock().forget_missing(&owner.task(), |missing| missing.uid == *uid);
        self.chains.writing(&memory::parse_if_small(stored), self.depth);
        self.remove(&id.collection(), stored, removal).await.inspect_err(|_| {
            self.index.lock().adopt(id, &memory::parse_if_small(stored), owner, *provenance);
        })
    }

    /// Fails with a conflict if `stored` is no longer the current version.
    pub async fn remove(
        &self,
        collection: &Collection,
        stored: &Unparsed,
        removal: Removal,
    ) -> Result<(), Failure> {
        match removal {
            Removal::Delete => {
                self.client.delete_version(collection, &stored.identity, None).await?;
            }
            Removal::Release => {
                let released = labels::released(self.memory.parse(stored).await?);
                self.client.replace(collection, &released).await?;
            }
        }
        Ok(())
    }
}
