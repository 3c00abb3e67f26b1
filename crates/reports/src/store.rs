//! Reads and writes the reports.

use std::sync::Arc;

use kanon_api::meta::ObjectReference;
use kanon_api::report::{Format, ReportResult};
use kanon_client::metadata::is_managed;
use kanon_client::{ApiError, Collection, Unparsed};
use kanon_cluster::state::Cluster;
use kanon_runtime::share::{Permit, Shares};
use kanon_value::{Str, Value};
use parking_lot::Mutex;

use crate::entries::{self, NewResults};
use crate::index::{Index, Stored};
use crate::plan::Plan;
use crate::write::{self, ReportChange, ReportWrite};
use crate::{is_closed, parse_report};

/// More than the `apiVersion`, kind and name of any stored object take together.
const MAX_SCOPE_BYTES: usize = 1024;
/// Entries are held in about this many forms while a report is written.
const COPIES: usize = 4;
const ATTEMPTS: usize = 3;

pub struct Store {
    cluster: Arc<Cluster>,
    format: Format,
    is_enabled: bool,
    pub index: Mutex<Index>,
    /// One for each namespace and UID.
    locks: Shares<(Str, Str)>,
}

/// The resource that `report` is about, if it is named as kanon names its reports.
pub fn subject_of(report: &Value) -> Option<ObjectReference> {
    let scope = ObjectReference::parse(report.at(&["scope"]))?;
    let namespace = report.str_at(&["metadata", "namespace"]).into();
    let subject = ObjectReference { namespace, resource_version: Default::default(), ..scope };
    let size = subject.api_version.len() + subject.kind.len() + subject.name.len();
    (subject.uid == report.str_at(&["metadata", "name"]) && size <= MAX_SCOPE_BYTES)
        .then_some(subject)
}

impl Store {
    pub fn new(cluster: Arc<Cluster>, settings: &super::ReportSettings) -> Self {
        let format =
            if settings.openreports_enabled { Format::OpenReports } else { Format::WgPolicy };
        Self {
            format,
            is_enabled: settings.policy_reports,
            index: Mutex::new(Index::new(cluster.settings.memory.queues)),
            locks: Shares::new(usize::MAX, 1),
            cluster,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    pub fn collection(&self, namespaced: bool) -> Collection {
        Collection::new(
            self.format.api_version(),
            &kanon_cluster::policies::plural(self.format.kind(namespaced)),
        )
    }

    fn collection_of(&self, subject: &ObjectReference) -> Collection {
        self.collection(!subject.namespace.is_empty()).in_namespace(&subject.namespace)
    }

    /// Held from reading a resource's state until its report is written. Waiters go in order.
    pub async fn lock(&self, subject: &ObjectReference) -> Permit {
        self.locks.take((subject.namespace.clone(), subject.uid.clone()), 1).await
    }

    pub fn has_report(&self, subject: &ObjectReference) -> bool {
        self.index.lock().state(subject).is_some()
    }

    /// Brings `subject`'s report up to date with at most one write, and gives the entries that it had.
    pub async fn apply(
        &self,
        plan: &Plan,
        subject: &ObjectReference,
        update: &NewResults,
    ) -> Result<Vec<ReportResult>, ApiError> {
        if !self.is_enabled() {
            return Ok(Vec::new());
        }
        let mut may_exist = self.has_report(subject);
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
        subject: &ObjectReference,
        update: &NewResults,
        may_exist: bool,
    ) -> Result<Vec<ReportResult>, ApiError> {
        let client = &self.cluster.client;
        let reports = &self.collection_of(subject);
        let found =
            if may_exist { client.find_unparsed(reports, &subject.uid).await? } else { None };
        let weight = found.as_ref().map_or(0, Unparsed::weight)
            + update
                .scanned
                .iter()
                .chain([&update.recorded])
                .map(|it| entries::size(it))
                .sum::<usize>();
        let _memory = self.cluster.objects.take(subject.namespace.clone(), COPIES * weight).await;
        let report = found.as_ref().map(parse_report).transpose()?;
        let Some(change) = write::change(plan, self.format, subject, report.as_ref(), update)
        else {
            tracing::warn!(%reports, name = %subject.uid, "leaving a report that something else manages");
            self.index.lock().forget(subject);
            return Ok(Vec::new());
        };
        let ReportChange { before, after, write } = change;
        let content = self.index.lock().expect(subject, &after);
        // The next report then gets the same memory, which the processor still has at hand.
        drop((report, after));
        let stored = if write.is_some() { Stored::Written } else { Stored::Found };
        let written = match (write, found) {
            (Some(ReportWrite::Create(new)), _) => {
                client.create_unread(reports, new).await.map(Some)
            }
            (Some(ReportWrite::Replace(new)), _) => {
                client.replace_unread(reports, new).await.map(Some)
            }
            (Some(ReportWrite::Delete), Some(old)) => {
                client.delete_version(reports, &old.identity, None).await.map(|_| None)
            }
            (_, found) => Ok(found.map(|it| it.identity)),
        };
        match written {
            Ok(Some(report)) => {
                if self.index.lock().confirm(subject, stored(&report), content) {
                    return Err(ApiError::Conflict("the report has changed again".into()));
                }
            }
            Ok(None) => _ = self.index.lock().forget(subject),
            Err(ApiError::Forbidden(_) | ApiError::NotFound(_))
                if is_closed(&self.cluster, &subject.namespace) => {}
            Err(error) => return Err(error),
        }
        Ok(before)
    }

    /// Deletes the report on a resource that is gone. Kubernetes does so too, unless it was told to orphan it.
    pub async fn remove(&self, subject: &ObjectReference) -> Result<(), ApiError> {
        if !self.has_report(subject) {
            return Ok(());
        }
        let client = &self.cluster.client;
        let reports = &self.collection_of(subject);
        if let Some(report) = client.find_unparsed(reports, &subject.uid).await?
            && is_managed(&report.outline())
        {
            client.delete_version(reports, &report.identity, None).await?;
        }
        self.index.lock().forget(subject);
        Ok(())
    }
}
