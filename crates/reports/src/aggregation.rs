//! Moves the results of EphemeralReports into the reports.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kanon_api::meta::ObjectReference;
use kanon_api::report::ReportResult;
use kanon_client::{ApiError, Unparsed, WatchEvent, metadata};
use kanon_engine::GroupVersionKind;
use kanon_value::Str;
use tokio::time::{Instant, sleep};

use crate::controller::{Controller, Job, Shared};
use crate::entries::NewResults;
use crate::plan::{Plan, ResultSource, ResultState};
use crate::scheduling::{LONGEST_WAIT_FOR_QUIET, QUIET};
use crate::{ephemeral, parse_report};

/// How many of a namespace's EphemeralReports are taken in before other work gets its turn.
const REPORTS_PER_JOB: usize = 100;
const CONCURRENT_REPORTS: usize = 4;
/// How far this process may be behind admission in watching and compiling a policy.
const TIME_TO_SEE_A_POLICY: Duration = Duration::from_secs(1);
/// An older result is not of a policy that is still on its way.
const RECENT_SECONDS: i64 = 10;

impl Controller {
    pub async fn follow_ephemerals(&self, namespaced: bool) {
        let collection = ephemeral::collection(namespaced).metadata_only();
        let mut events = self.shared.cluster.client.watch_unparsed(collection);
        while let Some(event) = events.next().await {
            if let WatchEvent::Listed(report) | WatchEvent::Changed(report) = event {
                self.shared.jobs.add(Job::Aggregate(report.identity.namespace));
            }
        }
    }

    /// Takes in some of a namespace's EphemeralReports, and queues itself again if there may be more.
    pub async fn aggregate_namespace(&self, namespace: Str) -> Result<(), ApiError> {
        let pager = self.shared.cluster.client.pager(ephemeral::collection_in(&namespace));
        let reports = stream::unfold(Some(pager.page_size(REPORTS_PER_JOB)), |pager| async {
            let mut pager = pager?;
            let next = pager.next_unparsed().await.transpose()?;
            let rest = next.is_ok().then_some(pager);
            Some((next, rest))
        });
        let outcomes = reports.map(|report| async { self.aggregate(report?).await });
        let mut outcomes = std::pin::pin!(outcomes.buffer_unordered(CONCURRENT_REPORTS));
        let mut count = 0;
        let mut outcome = Ok(());
        while let Some(result) = outcomes.next().await {
            count += usize::from(result == Ok(true));
            outcome = outcome.and(result.map(drop));
            if count == REPORTS_PER_JOB {
                // Those that are cut short are still there, and aggregating one twice changes nothing.
                self.shared.jobs.add(Job::Aggregate(namespace));
                break;
            }
        }
        outcome
    }

    /// Moves an EphemeralReport's entries into the report, and is `true` if it then deleted it. If it
    /// changed meanwhile it stays, and the watch shows it again.
    async fn aggregate(&self, report: Unparsed) -> Result<bool, ApiError> {
        let Shared { cluster, store, .. } = &*self.shared;
        let content = {
            let _memory =
                cluster.objects.take(report.identity.namespace.clone(), report.weight()).await;
            let report = parse_report(&report).unwrap_or_default();
            if metadata::is_terminating(&report) {
                return Ok(false);
            }
            ephemeral::read(&report)
        };
        if let Some((subject, recorded)) = content {
            self.wait_for_policies(&subject, &recorded).await;
            let _lock = store.lock(&subject).await;
            store
                .apply(&self.shared.plan(), &subject, &NewResults { scanned: None, recorded })
                .await?;
        }
        let collection = ephemeral::collection_in(&report.identity.namespace);
        match cluster.client.delete_version(&collection, &report.identity, None).await {
            Err(ApiError::Conflict(_)) => Ok(false),
            outcome => outcome,
        }
    }

    /// Admission may have seen a new policy first, and its results would be dropped as stale.
    async fn wait_for_policies(&self, subject: &ObjectReference, results: &[ReportResult]) {
        let kind = GroupVersionKind::new(&subject.api_version, &subject.kind);
        let state =
            |plan: &Plan, result: &ReportResult| plan.state_of(&ResultSource::of(result), &kind);
        let recently = Timestamp::now().as_second() - RECENT_SECONDS;
        let may_be_new = |result: &ReportResult| {
            result.timestamp.seconds >= recently
                && state(&self.shared.plan(), result) == ResultState::Stale
        };
        if results.iter().any(may_be_new) {
            sleep(TIME_TO_SEE_A_POLICY).await;
        }
        let is_plan_behind = |plan: &Plan| {
            !Arc::ptr_eq(&plan.inputs.set, &self.shared.cluster.snapshot().set)
                && results.iter().any(|it| state(plan, it) != ResultState::Recorded)
        };
        let limit = Instant::now() + LONGEST_WAIT_FOR_QUIET + QUIET;
        while is_plan_behind(&self.shared.plan()) && Instant::now() < limit {
            sleep(QUIET / 4).await;
        }
    }
}
