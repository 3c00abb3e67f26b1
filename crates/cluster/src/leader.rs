//! One leader for each role, chosen by a Lease as client-go does it, so that kanon and Kyverno
//! exclude each other while one replaces the other.

use std::time::Duration;

use jiff::Timestamp;
use kanon_client::{ApiError, Client, Collection};
use kanon_value::{Value, value};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::state::Cluster;

const RENEW_PERIODS: u32 = 5;
const LEASE_PERIODS: u32 = 6;

impl Cluster {
    /// Runs `work` whenever this process holds the Lease `name`, until `stop`. The future is dropped
    /// when the lease is lost, so whatever it spawns belongs in a `TaskGroup`.
    pub async fn lead<F: Future<Output = ()>>(
        &self,
        name: &str,
        stop: &CancellationToken,
        work: impl Fn() -> F,
    ) {
        let mut candidate = Candidate {
            client: self.lookups.client(),
            leases: Collection::new("coordination.k8s.io/v1", "leases")
                .in_namespace(&self.settings.namespace),
            name,
            identity: &self.identity,
            period: self
                .settings
                .leader_election_retry_period
                .clamp(Duration::from_millis(200), Duration::from_secs(3600)),
            seen: None,
            held: None,
        };
        let terms = async {
            loop {
                let acquired = candidate.acquire().await;
                tracing::info!(lease = name, "leading");
                let work = async {
                    work().await;
                    std::future::pending().await
                };
                tokio::select! {
                    () = work => {}
                    () = candidate.hold(acquired) => tracing::warn!(lease = name, "no longer leading"),
                }
            }
        };
        stop.run_until_cancelled(terms).await;
        if let Ok(Err(error)) = timeout(Duration::from_secs(2), candidate.release()).await {
            tracing::warn!(lease = name, %error, "cannot release the lease");
        }
    }
}

struct Candidate<'a> {
    client: &'a Client,
    leases: Collection,
    name: &'a str,
    identity: &'a str,
    period: Duration,
    /// The lease's spec, and since when it has been so. Other machines' clocks are never trusted.
    seen: Option<(Value, Instant)>,
    /// The lease as this process last wrote it, so that renewing takes one call.
    held: Option<Value>,
}

impl Candidate<'_> {
    /// Returns when the attempt that succeeded began.
    async fn acquire(&mut self) -> Instant {
        loop {
            let began = Instant::now();
            match timeout(self.period * RENEW_PERIODS, self.claim()).await {
                Ok(Ok(true)) => return began,
                Ok(Err(error)) if !error.is_race() => {
                    tracing::warn!(lease = self.name, %error, "cannot take the lease")
                }
                _ => {}
            }
            sleep(self.period).await;
        }
    }

    /// Returns when the lease is lost, or a period before another candidate may take it.
    async fn hold(&mut self, mut renewed: Instant) {
        let mut began = renewed;
        loop {
            let deadline = renewed + self.period * RENEW_PERIODS;
            let attempt = async {
                // A slow answer has used up some of the time for the next.
                sleep_until(began + self.period).await;
                began = Instant::now();
                self.claim().await
            };
            let outcome = timeout_at(deadline, attempt).await;
            match outcome {
                Ok(Ok(true)) => renewed = began,
                Ok(Err(error)) => {
                    tracing::warn!(lease = self.name, %error, "cannot renew the lease")
                }
                Ok(Ok(false)) | Err(_) => return,
            }
        }
    }

    /// Takes or renews the lease, unless another holds it.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        let leases = &self.leases.clone();
        let name = self.name;
        if let Some(held) = self.held.take() {
            match self.renew(&self.as_own(held)).await {
                Err(ApiError::Conflict(_) | ApiError::NotFound(_)) => {}
                written => return self.keep(written),
            }
        }
        let lease = self.hedged(|client| async move { client.find(leases, name).await }).await?;
        let Some(lease) = lease else {
            let new = self.as_own(value!({"metadata": {"name": self.name}}));
            let written = self.client.create(&self.leases, &new).await;
            return self.keep(written);
        };
        let spec = lease.at(&["spec"]).clone();
        self.seen.take_if(|(seen, _)| *seen != spec);
        let unchanged_for =
            self.seen.get_or_insert_with(|| (spec.clone(), Instant::now())).1.elapsed();
        if !is_free_for(&spec, self.identity, unchanged_for) {
            return Ok(false);
        }
        let written = self.renew(&self.as_own(lease)).await;
        self.keep(written)
    }

    /// Of two copies of this write at most one succeeds, since both name the same version.
    async fn renew(&self, lease: &Value) -> Result<Value, ApiError> {
        self.hedged(|client| async move { client.replace(&self.leases, lease).await }).await
    }

    /// Makes a call that takes longer than a period again, on a new connection, and takes the first
    /// answer. A dead connection must not cost the lease, and neither must a slow server.
    async fn hedged<F: Future>(&self, call: impl Fn(Client) -> F) -> F::Output {
        let second = async {
            sleep(self.period).await;
            call(self.client.unpooled()).await
        };
        tokio::select! {
            answer = call(self.client.clone()) => answer,
            answer = second => answer,
        }
    }

    fn as_own(&self, mut lease: Value) -> Value {
        let duration = self.period * LEASE_PERIODS;
        let spec = claimed(lease.at(&["spec"]), self.identity, duration, Timestamp::now());
        lease.set_at(&["spec"], spec);
        lease
    }

    fn keep(&mut self, written: Result<Value, ApiError>) -> Result<bool, ApiError> {
        self.held = Some(written?);
        Ok(true)
    }

    /// Lets the next leader start at once.
    async fn release(&self) -> Result<(), ApiError> {
        let lease = self.client.find(&self.leases, self.name).await?;
        if let Some(mut lease) =
            lease.filter(|lease| lease.str_at(&["spec", "holderIdentity"]) == self.identity)
        {
            lease.set_at(&["spec", "holderIdentity"], "");
            self.client.replace(&self.leases, &lease).await?;
        }
        Ok(())
    }
}

fn is_free_for(spec: &Value, identity: &str, unchanged_for: Duration) -> bool {
    let seconds = spec.at(&["leaseDurationSeconds"]).as_i64().unwrap_or_default().unsigned_abs();
    let holder = spec.str_at(&["holderIdentity"]);
    holder.is_empty() || holder == identity || unchanged_for >= Duration::from_secs(seconds)
}

fn claimed(spec: &Value, identity: &str, duration: Duration, now: Timestamp) -> Value {
    let now = format!("{now:.6}");
    let transitions = spec.at(&["leaseTransitions"]).as_i64();
    let (acquired, transitions) = if spec.str_at(&["holderIdentity"]) == identity {
        (spec.at(&["acquireTime"]).as_str().unwrap_or(&now), transitions.unwrap_or_default())
    } else {
        (now.as_str(), transitions.map_or(0, |count| count.saturating_add(1)))
    };
    value!({
        "holderIdentity": identity,
        "leaseDurationSeconds": duration.as_millis().div_ceil(1000) as u64,
        "acquireTime": acquired,
        "renewTime": now,
        "leaseTransitions": transitions,
    })
}

#[cfg(test)]
mod tests {
    use kanon_fake_apiserver::{ApiServer, Matcher};

    use super::*;

    const TWELVE: Duration = Duration::from_secs(12);

    #[test]
    fn another_holder_keeps_the_lease_until_it_stops_renewing() {
        let spec = claimed(&Value::Null, "a", TWELVE, Timestamp::UNIX_EPOCH);
        assert!(is_free_for(&spec, "a", Duration::ZERO));
        assert!(!is_free_for(&spec, "b", Duration::from_secs(11)));
        assert!(is_free_for(&spec, "b", TWELVE));
    }

    #[test]
    fn only_a_new_holder_counts_as_a_transition() {
        let later = Timestamp::from_second(60).unwrap();
        let first = claimed(&Value::Null, "a", TWELVE, Timestamp::UNIX_EPOCH);
        let summary = |spec: Value| {
            (spec.at(&["leaseTransitions"]).as_i64(), spec.str_at(&["acquireTime"]).to_owned())
        };
        assert_eq!(
            summary(claimed(&first, "a", TWELVE, later)),
            (Some(0), "1970-01-01T00:00:00.000000Z".into())
        );
        assert_eq!(
            summary(claimed(&first, "b", TWELVE, later)),
            (Some(1), "1970-01-01T00:01:00.000000Z".into())
        );
    }

    #[tokio::test]
    async fn renewing_takes_one_call_until_another_has_written_the_lease() {
        let server = ApiServer::default();
        server.put(value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "n"}}));
        let mut candidate = Candidate {
            client: &server.client("a").into(),
            leases: Collection::new("coordination.k8s.io/v1", "leases").in_namespace("n"),
            name: "l",
            identity: "a",
            period: TWELVE,
            seen: None,
            held: None,
        };
        assert_eq!([candidate.claim().await, candidate.claim().await], [Ok(true), Ok(true)]);
        server.edit("leases", "n/l", |it| it.set_at(&["spec", "holderIdentity"], "b"));
        assert_eq!([candidate.claim().await, candidate.claim().await], [Ok(false), Ok(false)]);
        assert_eq!(server.codes(Matcher::any("leases")), [404, 201, 200, 409, 200, 200]);
    }
}
