//! Reads and writes the reports.

use std::hash::BuildHasher;
use std::sync::Arc;

use kanon_engine::GroupVersionKind;
use kanon_engine::report::{Entry, Format, Reference, Report};
use kanon_value::{Value, value};
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use serde::Deserialize;

use super::entries::{self, Update};
use super::index::Index;
use super::plan::Plan;
use super::{is_closed, report_metadata};
use crate::api::{ApiError, Collection};
use crate::metadata::{is_managed, uid};
use crate::state::Cluster;

const LOCKS: usize = 128;
const ATTEMPTS: usize = 3;

pub struct Store {
    cluster: Arc<Cluster>,
    format: Format,
    pub index: Mutex<Index>,
    locks: [tokio::sync::Mutex<()>; LOCKS],
}

/// The resource that `report` is about, if it is named as kanon names its reports.
pub fn subject_of(report: &Value) -> Option<Reference> {
    let scope = Reference::deserialize(report.at(&["scope"])).ok()?;
    let namespace = report.str_at(&["metadata", "namespace"]).into();
    let subject = Reference { namespace, resource_version: Default::default(), ..scope };
    (subject.uid == report.str_at(&["metadata", "name"])).then_some(subject)
}

impl Store {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        let format =
            if cluster.args.openreports_enabled { Format::OpenReports } else { Format::WgPolicy };
        Self {
            cluster,
            format,
            index: Mutex::default(),
            locks: std::array::from_fn(|_| Default::default()),
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.cluster.args.policy_reports && self.cluster.args.aggregate_reports
    }

    pub fn collection(&self, namespaced: bool) -> Collection {
        Collection::new(
            self.format.api_version(),
            &crate::policies::plural(self.format.kind(namespaced)),
        )
    }

    fn collection_of(&self, subject: &Reference) -> Collection {
        self.collection(!subject.namespace.is_empty()).in_namespace(&subject.namespace)
    }

    /// Held from reading a resource's state until its report is written. Waiters go in order.
    #[expect(clippy::indexing_slicing, reason = "the index is a remainder of the length")]
    pub async fn lock(&self, uid: &str) -> tokio::sync::MutexGuard<'_, ()> {
        self.locks[FxBuildHasher.hash_one(uid) as usize % LOCKS].lock().await
    }

    /// Brings `subject`'s report up to date with at most one write, and gives the entries that it had.
    pub async fn apply(
        &self,
        plan: &Plan,
        subject: &Reference,
        update: &Update,
    ) -> Result<Vec<Entry>, ApiError> {
        if !self.is_enabled() {
            return Ok(Vec::new());
        }
        let mut may_exist = self.index.lock().state(&subject.uid).is_some();
        for _ in 1..ATTEMPTS {
            match self.try_apply(plan, subject, update, may_exist).await {
                Err(error) if error.is_race() => may_exist = true,
                other => return other,
            }
        }
        self.try_apply(plan, subject, update, may_exist).await
    }

    async fn try_apply(
        &self,
        plan: &Plan,
        subject: &Reference,
        update: &Update,
        may_exist: bool,
    ) -> Result<Vec<Entry>, ApiError> {
        let (client, reports) = (&self.cluster.client, &self.collection_of(subject));
        let report = if may_exist { client.find(reports, &subject.uid).await? } else { None };
        if report.as_ref().is_some_and(|report| !is_managed(report)) {
            tracing::warn!(%reports, name = %subject.uid, "leaving a report that something else manages");
            self.index.lock().forget(&subject.uid);
            return Ok(Vec::new());
        }
        let stored = report
            .as_ref()
            .map(|report| entries::read(report.list_at(&["results"])))
            .unwrap_or_default();
        let wanted = update.applied_to(
            &stored,
            plan,
            &GroupVersionKind::new(&subject.api_version, &subject.kind),
        );
        let document =
            |metadata| value!(Report::new(self.format, metadata, Some(subject), &wanted));
        if wanted.is_empty() {
            if let Some(report) = &report {
                self.delete(subject, report).await?;
            }
            self.index.lock().forget(&subject.uid);
            return Ok(stored);
        }
        let written = match &report {
            Some(_) if wanted == stored => Ok(()),
            Some(report) => {
                client.replace(reports, &document(report.at(&["metadata"]).clone())).await.map(drop)
            }
            None => client.create(reports, &document(report_metadata(subject))).await.map(drop),
        };
        match written {
            Ok(()) => {
                let mut index = self.index.lock();
                index.observe(subject, &wanted);
                index.settle(&subject.uid);
            }
            Err(ApiError::Forbidden(_) | ApiError::NotFound(_))
                if is_closed(&self.cluster, &subject.namespace) => {}
            Err(error) => return Err(error),
        }
        Ok(stored)
    }

    /// Deletes the report on a resource that is gone. Kubernetes does so too, unless it was told to orphan it.
    pub async fn remove(&self, subject: &Reference) -> Result<(), ApiError> {
        if self.index.lock().state(&subject.uid).is_some() {
            if let Some(report) =
                self.cluster.client.find(&self.collection_of(subject), &subject.uid).await?
            {
                self.delete(subject, &report).await?;
            }
            self.index.lock().forget(&subject.uid);
        }
        Ok(())
    }

    async fn delete(&self, subject: &Reference, report: &Value) -> Result<(), ApiError> {
        self.cluster
            .client
            .delete(&self.collection_of(subject), &subject.uid, uid(report), None)
            .await
            .map(drop)
    }
}
