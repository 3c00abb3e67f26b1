//! Watches the reports, and puts right those that someone else changed or that outlived their resource.

use futures::StreamExt;
use kanon_api::meta::ObjectReference;
use kanon_client::{ApiError, Collection, Served, WatchEvent, metadata};
use kanon_engine::GroupVersionKind;
use tokio::sync::SetOnce;

use crate::controller::{Controller, ScanError, Shared};
use crate::plan::{GroupKind, group_kind};
use crate::store::subject_of;
use crate::watcher::CheckReason;
use crate::{entries, is_closed, parse_report};

fn kind_of(subject: &ObjectReference) -> GroupKind {
    group_kind(&GroupVersionKind::new(&subject.api_version, &subject.kind))
}

impl Controller {
    pub async fn follow_reports(&self, namespaced: bool, listed: &SetOnce<()>) {
        let Shared { cluster, store, .. } = &*self.shared;
        if !store.is_enabled() {
            return drop(listed.set(()));
        }
        let collection = store.collection(namespaced).labelled(&metadata::managed_selector());
        let mut events = cluster.client.watch_unparsed(collection.clone());
        let mut is_missing = false;
        while let Some(event) = events.next().await {
            let unsettled = match event {
                WatchEvent::ListStarted => {
                    store.index.lock().start_list(namespaced);
                    Vec::new()
                }
                WatchEvent::ListEnded => {
                    let _ = listed.set(());
                    store.index.lock().end_list(namespaced)
                }
                WatchEvent::Changed(it) if store.index.lock().is_own(&it.identity) => Vec::new(),
                WatchEvent::Listed(shown) | WatchEvent::Changed(shown) => {
                    let report = parse_report(&shown).unwrap_or_default();
                    Vec::from_iter(subject_of(&report).filter(|it| {
                        let entries = entries::read(report.list_at(&["results"]));
                        store.index.lock().observe(it, &shown.identity, &entries)
                            || report.list_at(&["metadata", "ownerReferences"]).is_empty()
                    }))
                }
                WatchEvent::Deleted(report) => Vec::from_iter(
                    subject_of(&parse_report(&report).unwrap_or_default())
                        .filter(|subject| store.index.lock().forget(subject)),
                ),
                WatchEvent::Resumed => Vec::new(),
                WatchEvent::Failed(error) => {
                    if error.is_not_served() && !std::mem::replace(&mut is_missing, true) {
                        tracing::error!(resource = %collection, "no report can be written until its CRD is installed");
                    }
                    Vec::new()
                }
            };
            for subject in unsettled {
                match self.watcher(&kind_of(&subject)) {
                    Some(watcher) => watcher.repair_soon(subject),
                    None => self.shared.repair_soon(subject),
                }
            }
        }
    }

    pub async fn is_gone(&self, subject: &ObjectReference) -> Result<bool, ApiError> {
        let cluster = &self.shared.cluster;
        let catalog = cluster.discovery.catalog();
        let kind = kind_of(subject);
        let is_kind = |it: &&Served| {
            it.resource.subresource.is_empty() && group_kind(&it.resource.kind) == kind
        };
        let Some(Served { resource, .. }) = catalog.all().iter().find(is_kind) else {
            return Ok(true);
        };
        let objects = Collection::of(resource).in_namespace(&subject.namespace);
        match cluster.client.find_unparsed(&objects, &subject.name).await {
            Ok(object) => Ok(object.is_none_or(|it| it.identity.uid != subject.uid)),
            // The kind is served again, so Kubernetes can collect the report.
            Err(ApiError::Forbidden(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub async fn repair(&self, subject: &ObjectReference) -> Result<(), ScanError> {
        let Shared { cluster, store, .. } = &*self.shared;
        let Some(watcher) = self
            .watcher(&kind_of(subject))
            .filter(|watcher| watcher.has_listed() || watcher.knows(&subject.uid))
        else {
            return Ok(());
        };
        if is_closed(cluster, &subject.namespace) {
            return Ok(());
        }
        let objects = watcher.collection().in_namespace(&subject.namespace);
        let has_report = store.has_report(subject);
        // A tenant's report may claim to be about a kind that has no namespaces.
        let may_exist = watcher.resource.can_be_in(&subject.namespace);
        let object = if may_exist && (has_report || watcher.knows(&subject.uid)) {
            cluster.client.find_unparsed(&objects, &subject.name).await?
        } else {
            None
        };
        match object.filter(|object| object.identity.uid == subject.uid) {
            // Kubernetes is deleting its dependents, and would delete the report again.
            Some(object) if !has_report && metadata::is_terminating(&object.outline()) => Ok(()),
            Some(object) => watcher.check(object, CheckReason::Repair).await,
            None => Ok(store.remove(subject).await?),
        }
    }
}
