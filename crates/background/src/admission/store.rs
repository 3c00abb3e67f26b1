//! Stores the UpdateRequests of one review, with the evidence from before it is answered.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kanon_client::{ApiError, metadata};
use kanon_cluster::failure::Failure;
use kanon_engine::{Policy, Request};
use kanon_runtime::backoff;
use tokio::time::{Instant, sleep, timeout_at};

use super::Submitter;
use crate::plan::admission::storable;
use crate::report;
use crate::update_request::backlog::Usage;
use crate::update_request::evidence::{self, Evidence, FirstRead, WriteKind, version};
use crate::update_request::{self, Action, WorkItem};

const ATTEMPTS: u32 = 16;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const AT_A_TIME: usize = 4;
/// A review's caller chooses its deadline, and must not get past the first read by a short one.
const TIME_TO_READ: Duration = Duration::from_millis(500);

/// A work item that is yet to be stored.
pub struct Submission {
    pub policy: Arc<Policy>,
    pub item: WorkItem,
    pub usage: Usage,
}

impl Submitter {
    /// The review is answered when this ends, or at `answered`. The caller has set `bytes` aside.
    pub(super) async fn store_all(
        &self,
        mut request: Request,
        submissions: Vec<Submission>,
        bytes: usize,
        answered: Instant,
    ) {
        let answered = answered.max(Instant::now() + TIME_TO_READ);
        let is_admitted =
            |submission: &Submission| matches!(submission.item.action, Action::Admitted(..));
        let mut evidence = None;
        if submissions.iter().any(is_admitted) {
            evidence = self.first_read(&mut request, bytes, answered).await;
        }
        let (request, evidence) = (&request, &evidence);
        let store = |mut submission: Submission| async move {
            if is_admitted(&submission) {
                let Some(evidence) = evidence else { return };
                let stored = storable(&submission.policy, &submission.item, request);
                submission.item.action =
                    Action::Admitted(stored.into(), Some(evidence.clone().into()));
            }
            if let Err(failure) = self.store_one(&submission, answered).await {
                self.give_up(&submission, &failure.message);
            }
        };
        futures::stream::iter(submissions).for_each_concurrent(AT_A_TIME, store).await;
    }

    pub(super) fn give_up(&self, Submission { policy, item, .. }: &Submission, reason: &str) {
        let message = format!("cannot create an UpdateRequest: {reason}");
        tracing::error!(policy = %policy.name(), trigger = %item.trigger.name, "{message}");
        report::failure(&self.events, policy, item.policy.stage(), "", &item.trigger, &message);
    }

    /// `None` if the API server shows that `request` is not about to take place.
    async fn first_read(
        &self,
        request: &mut Request,
        bytes: usize,
        answered: Instant,
    ) -> Option<Evidence> {
        let (collection, name) = evidence::location(request)?;
        let now = Timestamp::now();
        let client = self.cluster.lookups.client();
        let read = timeout_at(answered, client.find_unparsed(&collection, &name)).await;
        let unread = |first_read| Some(Evidence::stated_by(request, now)?.with(first_read));
        let stored = match read {
            Err(_) => return unread(FirstRead::Unread),
            Ok(Ok(None)) => None,
            Ok(Ok(Some(stored))) if WriteKind::of(request) == WriteKind::Creation => {
                Some(stored.outline())
            }
            Ok(Ok(Some(stored))) if stored.weight() > bytes => return unread(FirstRead::Delegated),
            Ok(Ok(Some(stored))) => Some(stored.parse().ok()?),
            Ok(Err(error))
                if matches!(error, ApiError::Forbidden(_))
                    || Failure::from(error.clone()).is_transient =>
            {
                return unread(FirstRead::Delegated);
            }
            // No such object can be stored.
            Ok(Err(_)) => return None,
        };
        // A read may fill in defaults, so the stored form of the same version replaces the review's.
        let old = &mut request.old_object;
        if let Some(stored) = &stored
            && (metadata::uid(stored), version(stored)) == (metadata::uid(old), version(old))
            && !old.is_null()
        {
            *old = stored.clone();
        }
        let mut evidence = Evidence::stated_by(request, now)?;
        evidence.record_first_read(request, stored.as_ref());
        (evidence.first_read == FirstRead::Matches).then_some(evidence)
    }

    async fn store_one(&self, submission: &Submission, answered: Instant) -> Result<(), Failure> {
        let Submission { item, usage, .. } = submission;
        let name = item.name();
        let is_delegated = item.evidence().is_some_and(|it| it.first_read == FirstRead::Delegated);
        let refutation = is_delegated.then(|| self.backlog.refutation(&name));
        with_retries(|| item.store(&self.cluster, usage)).await?;
        let Some(refutation) = refutation else { return Ok(()) };
        match timeout_at(answered, refutation).await {
            Ok(Ok(false)) => Ok(()),
            in_time => with_retries(|| self.cancel_delegation(&name, in_time.is_ok())).await,
        }
    }

    /// A refutation counts if it came before the answer. A later one may have seen the request's effect.
    async fn cancel_delegation(&self, name: &str, is_refuted: bool) -> Result<(), ApiError> {
        let client = self.cluster.lookups.client();
        let requests = update_request::collection(&self.cluster);
        let Some(mut document) = client.find(&requests, name).await? else { return Ok(()) };
        match Evidence::read(&document) {
            _ if is_refuted => client.delete_unchanged(&requests, &document).await.map(drop),
            Ok(Some(evidence)) if evidence.first_read != FirstRead::Matches => {
                evidence.with(FirstRead::Unread).write(&mut document);
                client.replace(&requests, &document).await.map(drop)
            }
            _ => Ok(()),
        }
    }
}

async fn with_retries<F>(write: impl Fn() -> F) -> Result<(), Failure>
where
    F: Future<Output = Result<(), ApiError>>,
{
    let mut attempt = 0;
    loop {
        attempt += 1;
        match write().await.map_err(Failure::from) {
            Err(failure) if failure.is_transient && attempt < ATTEMPTS => {
                sleep(backoff::pause(attempt, LONGEST_PAUSE)).await;
            }
            written => return written,
        }
    }
}
