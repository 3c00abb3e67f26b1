//! Stores the UpdateRequests of one review, with the evidence from before it is answered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::Timestamp;
use kanon_client::{ApiError, metadata};
use kanon_engine::{Policy, Request};
use kanon_runtime::backoff;
use tokio::time::{sleep, timeout_at};

use crate::backlog::Charge;
use crate::evidence::{self, Before, Evidence, Trace, version};
use crate::handover::{Handover, storable};
use crate::order::{self, Action, Order};
use crate::{Failure, announce};

const ATTEMPTS: u32 = 16;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const AT_A_TIME: usize = 4;
/// A review's caller chooses its deadline, and must not get past the first read by a short one.
const TIME_TO_READ: Duration = Duration::from_millis(500);

/// An order that still lacks its evidence.
pub struct Filing {
    pub policy: Arc<Policy>,
    pub order: Order,
    pub charge: Charge,
}

impl Handover {
    /// The review is answered when this ends, or at `answered`. The caller has set `room` aside.
    pub(crate) async fn file_all(
        &self,
        mut request: Request,
        filings: Vec<Filing>,
        room: usize,
        answered: Instant,
    ) {
        let answered = answered.max(Instant::now() + TIME_TO_READ);
        let is_admitted = |filing: &Filing| matches!(filing.order.action, Action::Admitted(..));
        let mut evidence = None;
        if filings.iter().any(is_admitted) {
            evidence = self.read_before(&mut request, room, answered).await;
        }
        let (request, evidence) = (&request, &evidence);
        let file = |mut filing: Filing| async move {
            if is_admitted(&filing) {
                let Some(evidence) = evidence else { return };
                let stored = storable(&filing.policy, &filing.order, request);
                filing.order.action =
                    Action::Admitted(stored.into(), Some(evidence.clone().into()));
            }
            if let Err(failure) = self.file(&filing, answered).await {
                self.give_up(&filing, &failure.message);
            }
        };
        futures::stream::iter(filings).for_each_concurrent(AT_A_TIME, file).await;
    }

    pub(crate) fn give_up(&self, Filing { policy, order, .. }: &Filing, reason: &str) {
        let message = format!("cannot create an UpdateRequest: {reason}");
        tracing::error!(policy = %policy.name(), trigger = %order.trigger.name, "{message}");
        announce::failure(&self.events, policy, order.policy.stage(), "", &order.trigger, &message);
    }

    /// `None` if the API server shows that `request` is not about to take place.
    async fn read_before(
        &self,
        request: &mut Request,
        room: usize,
        answered: Instant,
    ) -> Option<Evidence> {
        let ((collection, name), now) = (evidence::location(request)?, Timestamp::now());
        let client = self.cluster.lookups.client();
        let read = timeout_at(answered.into(), client.find_unparsed(&collection, &name)).await;
        let unread = |before| Some(Evidence::claimed_by(request, now)?.with(before));
        let stored = match read {
            Err(_) => return unread(Before::Unread),
            Ok(Ok(None)) => None,
            Ok(Ok(Some(stored))) if Trace::of(request) == Trace::Creation => Some(stored.outline()),
            Ok(Ok(Some(stored))) if stored.weight() > room => return unread(Before::Asked),
            Ok(Ok(Some(stored))) => Some(stored.parse().ok()?),
            Ok(Err(error))
                if matches!(error, ApiError::Forbidden(_))
                    || Failure::from(error.clone()).is_passing =>
            {
                return unread(Before::Asked);
            }
            // No such object can be stored.
            Ok(Err(_)) => return None,
        };
        // A read may fill in defaults, so of one version it is the stored form that counts.
        let old = &mut request.old_object;
        if let Some(stored) = &stored
            && (metadata::uid(stored), version(stored)) == (metadata::uid(old), version(old))
            && !old.is_null()
        {
            *old = stored.clone();
        }
        let mut evidence = Evidence::claimed_by(request, now)?;
        evidence.see(request, stored.as_ref());
        (evidence.before == Before::AsReviewed).then_some(evidence)
    }

    async fn file(&self, filing: &Filing, answered: Instant) -> Result<(), Failure> {
        let Filing { order, charge, .. } = filing;
        let name = order.name();
        let is_asked = order.evidence().is_some_and(|it| it.before == Before::Asked);
        let refutation = is_asked.then(|| self.backlog.refutation(&name));
        patiently(|| order.file(&self.cluster, charge)).await?;
        let Some(refutation) = refutation else { return Ok(()) };
        match timeout_at(answered.into(), refutation).await {
            Ok(Ok(false)) => Ok(()),
            in_time => patiently(|| self.withdraw_question(&name, in_time.is_ok())).await,
        }
    }

    /// A refutation counts if it came before the answer. A later one may have seen the request's effect.
    async fn withdraw_question(&self, name: &str, is_refuted: bool) -> Result<(), ApiError> {
        let (client, requests) = (self.cluster.lookups.client(), order::collection(&self.cluster));
        let Some(mut document) = client.find(&requests, name).await? else { return Ok(()) };
        match Evidence::read(&document) {
            _ if is_refuted => client.delete_unchanged(&requests, &document).await.map(drop),
            Ok(Some(evidence)) if evidence.before != Before::AsReviewed => {
                evidence.with(Before::Unread).write(&mut document);
                client.replace(&requests, &document).await.map(drop)
            }
            _ => Ok(()),
        }
    }
}

async fn patiently<F>(write: impl Fn() -> F) -> Result<(), Failure>
where
    F: Future<Output = Result<(), ApiError>>,
{
    let mut attempt = 0;
    loop {
        attempt += 1;
        match write().await.map_err(Failure::from) {
            Err(failure) if failure.is_passing && attempt < ATTEMPTS => {
                sleep(backoff::pause(attempt, LONGEST_PAUSE)).await;
            }
            written => return written,
        }
    }
}
