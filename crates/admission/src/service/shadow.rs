//! A shadow's webhooks. They admit everything unchanged, and record what the policies would have said.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kanon_client::WebhookKind;
use kanon_cluster::transcript::Transcript;
use kanon_decisions::Call;
use kanon_decisions::shadow::{RoundAnswer, Shadowed, request_digest};
use kanon_engine::admission::route::Round;
use kanon_engine::admission::{AdmitOptions, Decision, Part};
use kanon_engine::{Request, admit, patch};
use kanon_runtime::tasks;
use kanon_telemetry::Reviewed;
use tokio::sync::oneshot;

use super::Service;
use super::call::{WebhookCall, dependency};
use crate::pool::Job;
use crate::resource_webhook::{Failure, Parsed, ReviewContext};
use crate::review::Answer;

/// A write waits this long for the policies, so that their lookups do not find it stored already.
const PATIENCE: Duration = Duration::from_millis(250);

type Evaluated = (Request, Decision, Transcript);

impl Service {
    /// The evaluation goes on after the answer, if it takes longer.
    pub(super) async fn shadow(self: &Arc<Self>, round: Round, parsed: Parsed) -> Vec<u8> {
        let response = Answer::default().to_review(&parsed.request.uid, None);
        let (service, (waiting, evaluated)) = (self.clone(), oneshot::channel::<()>());
        tasks::spawn_isolated(async move {
            let began = Instant::now();
            let (received, _room) = (parsed.request.clone(), parsed.room.clone());
            let outcome = service.evaluate_round(round, parsed).await;
            let is_late = waiting.send(()).is_err();
            service.record_round(round, received, outcome, began.elapsed(), is_late);
        });
        let _ = tokio::time::timeout(PATIENCE, evaluated).await;
        response
    }

    async fn evaluate_round(&self, round: Round, mut parsed: Parsed) -> Result<Evaluated, Failure> {
        let namespace = parsed.request.namespace.clone();
        let deadline = Instant::now() + self.settings.default_timeout;
        let call = WebhookCall { service: self, namespace, deadline, subject: OnceLock::new() };
        let (chain, request) = (call.chain(), &mut parsed.request);
        if !request.subresource.is_empty() {
            request.kind = call.parent_kind(request).await?;
        }
        let needs = chain.needs_of_round(round, request);
        if needs.roles {
            call.add_roles(request).await?;
        }
        if !request.is_for_namespace() {
            request.namespace_object = call.namespace(request).await?;
        }
        if needs.managed_fields {
            parsed = call.restore_managed_fields(parsed).await?;
        }
        let awaited = round.routes().map(|route| dependency(&chain, &route, &parsed.request));
        let (pool, dependency) = self.pool_for(needs.lookups.then(|| {
            awaited.into_iter().try_fold(0, |others, dependency| Some(others ^ dependency?))
        }));
        let job = Job { namespace: call.namespace, dependency, deadline };
        let (weight, request) = (parsed.weight(), parsed.request);
        let mut transcript = Transcript::new(self.decisions.wants_lookups());
        let evaluation = self.run(pool, job, weight, move |environment| {
            let is_late = || Instant::now() >= deadline;
            let part = Part::Round(round);
            let options = AdmitOptions { part, is_late: Some(&is_late), ..AdmitOptions::default() };
            let decision = transcript.of(environment, |it| admit(&chain, &request, it, options));
            (request, decision, transcript)
        });
        evaluation.await
    }

    fn record_round(
        &self,
        round: Round,
        received: Request,
        outcome: Result<Evaluated, Failure>,
        elapsed: Duration,
        late: bool,
    ) {
        let failure = outcome.as_ref().err().map(|failure| format!("no answer: {failure}"));
        let unevaluated = |_| (received.clone(), Decision::allow(&received), Transcript::default());
        let (request, decision, transcript) = outcome.unwrap_or_else(unevaluated);
        let answer = failure.is_none().then(|| RoundAnswer::of(round, &request, &decision));
        let call = Call {
            request: &request,
            object: &decision.object,
            refusal: decision.refusal.as_deref(),
            failure: failure.as_deref(),
            warnings: &decision.warnings,
            patch: &patch::diff(&request.object, &decision.object),
            results: &decision.results,
            elapsed,
        };
        let shadowed = Shadowed { round, request: request_digest(round, &request), answer, late };
        self.decisions.shadowed(call, &transcript, shadowed);
        let (webhook, allowed) = (WebhookKind::of_round(round), decision.is_allowed());
        let Decision { object, mut results, .. } = decision;
        transcript.redactor([]).redact_results(&mut results);
        kanon_telemetry::reviewed(&Reviewed {
            webhook,
            request,
            object,
            results,
            allowed,
            elapsed,
        });
    }
}
