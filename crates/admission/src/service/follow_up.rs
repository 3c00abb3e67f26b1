//! What happens once the answer has left: the audit, the record, the log and the observers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kanon_client::WebhookKind;
use kanon_cluster::transcript::Transcript;
use kanon_decisions::{Call, Ticket};
use kanon_engine::admission::{AdmitOptions, merge_audited};
use kanon_engine::{PolicyResult, Request, assess_exceptions};
use kanon_runtime::tasks;
use kanon_telemetry::{Reviewed, metrics};
use kanon_value::Value;

use super::Service;
use crate::pool::{Dependency, Job};
use crate::resource_webhook::{Answered, Failure, PendingAudit};

const AUDIT_TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps the audits to a part of the backlog, so that they leave room for requests.
const AUDITS: Dependency = Dependency::MAX;

impl Service {
    pub(super) async fn follow_up(
        self: Arc<Self>,
        mut answered: Answered,
        mut ticket: Option<Ticket>,
        webhook: WebhookKind,
        elapsed: Duration,
    ) {
        let is_large = answered.room.is_some();
        if let Some(audit) = answered.audit.take() {
            // The backlog counts it from here on, so that a slow audit delays no large review.
            answered.room.take();
            if let Err(error) = self.audit(audit, &mut answered).await {
                tracing::warn!(%error, "a request was not audited; the next scan covers it");
            }
            let open = || self.decisions.open(answered.call(elapsed), answered.evidence.as_ref());
            ticket = ticket.or_else(open);
        }
        let has_secrets = answered.evidence.as_ref().is_some_and(|it| it.transcript.has_secrets());
        let is_slow = has_secrets || is_large && ticket.is_some();
        let finish = move || {
            if let Some(ticket) = ticket {
                self.decisions.close(ticket, answered.call(elapsed), answered.evidence.as_ref());
            }
            let Answered { request, answer, object, mut results, evidence, room: _room, .. } =
                answered;
            evidence.iter().for_each(|it| it.transcript.redactor([]).redact_results(&mut results));
            let allowed = answer.is_allowed();
            let reviewed =
                Arc::new(Reviewed { webhook, request, object, results, allowed, elapsed });
            kanon_telemetry::reviewed(&reviewed);
            self.cluster.observers.reviewed(&reviewed);
        };
        if is_slow {
            let span = tracing::Span::current();
            tasks::blocking_isolated(move || span.in_scope(finish));
        } else {
            finish();
        }
    }

    async fn audit(
        &self,
        PendingAudit { chain, route }: PendingAudit,
        answered: &mut Answered,
    ) -> Result<(), Failure> {
        let (request, object) = (answered.request.clone(), answered.object.clone());
        let deadline = Instant::now() + AUDIT_TIMEOUT;
        let mut job =
            Job { namespace: request.namespace.clone(), dependency: Some(AUDITS), deadline };
        metrics::offered(self.audits.name);
        let counted = self.waiting_audits.try_take(job.namespace.clone(), 1);
        let weight = object.weight() + request.old_object.weight();
        let waiting = counted.zip(self.backlog.enter(&job, weight));
        let _waiting = waiting.ok_or_else(|| self.shed(self.audits.name))?;
        job.dependency = None;
        let mut results: Vec<PolicyResult> = answered.results.clone();
        let known = answered.evidence.as_ref().map(|it| it.transcript.clone());
        let mut transcript = known.unwrap_or_default();
        let audited = self.on_thread(&self.audits, job, move |environment| {
            transcript.of(environment, |environment| {
                let options = AdmitOptions::default();
                merge_audited(
                    &mut results,
                    chain.audit(&route, &request, &object, environment, options),
                );
                for result in &mut results {
                    assess_exceptions(result, chain.set(), &request, environment, chain.settings());
                }
            });
            (results, transcript)
        });
        let transcript: Transcript;
        (answered.results, transcript) = audited.await?;
        match &mut answered.evidence {
            Some(evidence) => evidence.transcript = transcript,
            None => transcript.redactor([]).redact_results(&mut answered.results),
        }
        Ok(())
    }

    /// The API server then applies the webhook's failure policy.
    pub(super) fn record_failure(&self, request: &Request, failure: &Failure, elapsed: Duration) {
        let call = Call {
            request,
            object: &request.object,
            refusal: None,
            failure: Some(&format!("no answer: {failure}")),
            warnings: &[],
            patch: &[],
            results: &[],
            elapsed,
        };
        if let Some(ticket) = self.decisions.open(call, None) {
            self.decisions.close(ticket, call, None);
        }
    }

    pub(super) fn log(&self, path: &str, Answered { request, answer, evidence, .. }: &Answered) {
        let settings = &self.settings;
        let allowed = answer.is_allowed();
        let Request { uid, kind, namespace, name, operation, .. } = request;
        tracing::debug!(path, %uid, kind = %kind.kind, %namespace, %name, %operation, allowed, "answered");
        // A message or a patch may quote a Secret, so nothing but the object's identity is safe to log.
        if kind.kind == "Secret" || evidence.as_ref().is_some_and(|it| it.transcript.has_secrets())
        {
            if settings.dump_payload {
                tracing::info!(path, %uid, kind = %kind.kind, %namespace, %name, %operation, allowed, "admission request dump");
            }
            return;
        }
        if settings.dump_payload {
            let request = Value::from(request.admission_request(&request.object));
            tracing::info!(path, %request, allowed, refusal = answer.refusal, warnings = ?answer.warnings, "admission request dump");
        }
        if settings.dump_patches && !answer.patch.is_empty() {
            tracing::info!(path, %uid, patch = ?answer.patch, "generated patches");
        }
    }
}
