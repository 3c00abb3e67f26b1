//! One run of one policy.

use std::sync::Arc;

use kanon_api::meta::ObjectReference;
use kanon_client::{Collection, Identity, Unparsed};
use kanon_cluster::events::{Action, Event, Events, Reason, Source};
use kanon_cluster::failure::Failure;
use kanon_cluster::policies::Stored;
use kanon_cluster::state::Cluster;
use kanon_engine::{ApiResource, Policy};
use kanon_telemetry::metrics;

use crate::deletion::{self, Decision};
use crate::safeguards;
use crate::scope::{self, DeletionSpec};

/// How many objects are evaluated together, sharing the answers to their API calls.
const BATCH: usize = 100;
const BATCH_BYTES: usize = 1 << 20;

pub struct Run<'a> {
    pub cluster: &'a Arc<Cluster>,
    pub events: &'a Events,
    pub policy: &'a Arc<Policy>,
    pub spec: DeletionSpec<'a>,
}

impl Run<'_> {
    /// Fails with the first outage, so that the run is repeated. Any other failure gets an event, and
    /// waits for the next run.
    pub async fn execute(&self) -> Result<(), Failure> {
        let cluster = self.cluster;
        if let Err(failure) = safeguards::check(&cluster.config(), &cluster.snapshot(), self.policy)
        {
            self.announce(None, Some(&failure.message));
            return Ok(());
        }
        let catalog = cluster.discovery.catalog();
        let lists = scope::lists(self.policy, &self.spec, &catalog, &cluster.namespaces.all());
        let mut outage = None;
        for (resource, objects) in lists {
            if let Err(failure) = self.clean(&resource, objects, &mut outage).await {
                self.account(&resource, None, Err(failure), &mut outage);
            }
        }
        outage.map_or(Ok(()), Err)
    }

    /// A long run must not outlive the policy that it was started for.
    fn is_current(&self) -> bool {
        let snapshot = self.cluster.snapshot();
        let stored = snapshot.get(self.policy).and_then(Stored::policy);
        stored.is_some_and(|it| it.id() == self.policy.id())
    }

    /// Fails if the list does.
    async fn clean(
        &self,
        resource: &ApiResource,
        objects: Collection,
        outage: &mut Option<Failure>,
    ) -> Result<(), Failure> {
        let mut objects = self.cluster.client.pager(objects).outlasting_compaction();
        let mut next = objects.next_unparsed().await?;
        while let Some(first) = next.take().filter(|_| self.is_current()) {
            let namespace = first.identity.namespace.clone();
            let mut bytes = first.size();
            let mut batch = vec![first];
            next = objects.next_unparsed().await?;
            while batch.len() < BATCH
                && bytes < BATCH_BYTES
                && let Some(object) = next.take_if(|it| it.identity.namespace == namespace)
            {
                bytes += object.size();
                batch.push(object);
                next = objects.next_unparsed().await?;
            }
            // This only finds the candidates. Each is evaluated again, with fresh lookups.
            let verdicts = self.evaluate(resource, batch.clone()).await?;
            for (object, _) in batch.into_iter().zip(verdicts).filter(|(_, it)| *it != Ok(false)) {
                let identity = object.identity.clone();
                match self.delete(resource, object).await {
                    Ok(false) => {}
                    outcome => self.account(resource, Some(identity), outcome.map(drop), outage),
                }
            }
        }
        Ok(())
    }

    /// By the exceptions and settings of this moment.
    async fn evaluate(
        &self,
        resource: &ApiResource,
        objects: Vec<Unparsed>,
    ) -> Result<Vec<Result<bool, Failure>>, Failure> {
        let snapshot = self.cluster.snapshot();
        if !self.is_current() {
            return Ok(Vec::new());
        }
        safeguards::check(&self.cluster.config(), &snapshot, self.policy)?;
        let policies = vec![self.policy.clone()];
        deletion::evaluate(self.cluster, snapshot.set.clone(), policies, resource, objects).await
    }

    async fn delete(&self, resource: &ApiResource, object: Unparsed) -> Result<bool, Failure> {
        let decide = |object| async {
            let goes = self.evaluate(resource, vec![object]).await?.pop().unwrap_or(Ok(false))?;
            Ok(if goes && self.is_current() {
                Decision::Delete(self.spec.propagation)
            } else {
                Decision::Keep
            })
        };
        deletion::delete_if(self.cluster, resource, object, decide).await
    }

    /// Counts and announces a deletion or a failure, and keeps the first `outage`.
    fn account(
        &self,
        resource: &ApiResource,
        object: Option<Identity>,
        outcome: Result<(), Failure>,
        outage: &mut Option<Failure>,
    ) {
        let namespace = object.as_ref().map_or(&self.policy.name().namespace, |it| &it.namespace);
        metrics::deletion(self.policy, resource, namespace, self.spec.propagation, outcome.is_ok());
        let related = object.map(|Identity { namespace, name, uid, .. }| ObjectReference {
            api_version: resource.kind.api_version().into(),
            kind: resource.kind.kind.clone(),
            namespace,
            name,
            uid,
            ..ObjectReference::default()
        });
        let failure = outcome.err();
        self.announce(related, failure.as_ref().map(|it| &*it.message));
        *outage = outage.take().or(failure.filter(|it| it.is_transient));
    }

    /// Says that `related` was deleted, or why that or the whole run failed.
    pub fn announce(&self, related: Option<ObjectReference>, error: Option<&str>) {
        let policy = self.policy;
        let (verb, done) = if policy.as_cleanup().is_some() {
            ("clean up", "cleaned up")
        } else {
            ("delete", "deleted")
        };
        let target = related.as_ref().map_or("resources".to_owned(), |it| {
            format!("resource {}/{}/{}", it.kind, it.namespace, it.name)
        });
        let (reason, action, note) = match error {
            None => (
                Reason::PolicyApplied,
                Action::CleanedUp,
                format!("successfully {done} the target {target}"),
            ),
            Some(error) => (
                Reason::PolicyError,
                Action::None,
                format!("failed to {verb} the target {target}: {error}"),
            ),
        };
        match error {
            None => tracing::info!(policy = %policy.name(), "{note}"),
            Some(_) => tracing::warn!(policy = %policy.name(), "{note}"),
        }
        self.events.emit(Event {
            source: Source::Cleanup,
            reason,
            action,
            regarding: ObjectReference::of(policy.document()),
            related,
            note: note.into(),
        });
    }
}
