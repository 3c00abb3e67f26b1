//! Evaluates stored objects, and deletes the very version that was evaluated.

use std::sync::Arc;
use std::time::Duration;

use kanon_api::meta::DeletionPropagation;
use kanon_client::{ApiError, Collection, Unparsed, metadata};
use kanon_cluster::failure::Failure;
use kanon_cluster::recording::RecordingEnvironment;
use kanon_cluster::state::Cluster;
use kanon_cluster::stored::stored_request;
use kanon_cluster::transcript::Transcript;
use kanon_engine::{ApiResource, Effect, Evaluation, Outcome, Policy, PolicySet, Request, Stage};

use crate::safeguards::is_filtered;

const EVALUATION_TIMEOUT: Duration = Duration::from_secs(120);
/// How often an object that changes just before its deletion is evaluated again.
const ATTEMPTS: usize = 5;

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Keep,
    Delete(Option<DeletionPropagation>),
}

/// For each of `objects`, whether all `policies` say to delete it. The objects are in one namespace,
/// and share the answers to their API calls.
pub async fn evaluate(
    cluster: &Arc<Cluster>,
    set: Arc<PolicySet>,
    policies: Vec<Arc<Policy>>,
    resource: &ApiResource,
    objects: Vec<Unparsed>,
) -> Result<Vec<Result<bool, Failure>>, Failure> {
    let namespace = objects.first().map(|it| it.identity.namespace.clone()).unwrap_or_default();
    let namespace_object = cluster.namespace(&namespace).await?;
    // They are parsed one at a time.
    let weight = objects.iter().map(Unparsed::weight).max().unwrap_or_default();
    let memory = cluster.objects.take(namespace.clone(), weight).await;
    let config = cluster.config();
    let resource = resource.clone();
    let protects_managed = cluster.settings.protect_managed_resources;
    let verdicts = cluster.evaluate(namespace, EVALUATION_TIMEOUT, move |environment| {
        let _memory = memory;
        let recording = RecordingEnvironment::new(environment);
        let says_delete = |request: &Request, policy| -> Result<bool, Failure> {
            let mut transcript = Transcript::default();
            let result = transcript.of(&recording, |environment| {
                Evaluation::new(&set, request, environment, &config.engine)
                    .run_policy(Stage::Delete, policy)
            });
            let lookups = recording.take_log();
            let interruption = environment.take_interruption();
            let problem = match result.rules.first() {
                Some(rule) if rule.outcome == Outcome::Error => Some(rule.message()),
                _ if interruption.is_some() => Some("the evaluation was interrupted".to_owned()),
                Some(rule) if rule.effects.contains(&Effect::Delete) => {
                    lookups.failure.map(|error| format!("a lookup failed: {error}"))
                }
                _ => return Ok(false),
            };
            problem.map_or(Ok(true), |message| {
                let failure = Failure { message, is_transient: lookups.outage };
                Err(failure.redacted(&transcript.redactor([&request.object])))
            })
        };
        let verdict = |object: Unparsed| -> Result<bool, Failure> {
            if is_filtered(&config, &resource, &object.identity) {
                return Ok(false);
            }
            let object = object.with_managed_fields(true).parse()?;
            if metadata::is_terminating(&object)
                || protects_managed && metadata::is_managed(&object)
            {
                return Ok(false);
            }
            let namespace_object = namespace_object.clone();
            let request = Request { namespace_object, ..stored_request(&resource, object) };
            policies
                .iter()
                .try_fold(true, |goes, policy| Ok(goes && says_delete(&request, policy)?))
        };
        objects.into_iter().map(verdict).collect()
    });
    Ok(verdicts.await?)
}

/// Deletes `object` if `decide` says so, and decides again if it has changed meanwhile.
/// It is `false` if the object stays, or was gone.
pub async fn delete_if<F: Future<Output = Result<Decision, Failure>>>(
    cluster: &Cluster,
    resource: &ApiResource,
    mut object: Unparsed,
    decide: impl Fn(Unparsed) -> F,
) -> Result<bool, Failure> {
    let objects = Collection::of(resource).in_namespace(&object.identity.namespace);
    for _ in 0..ATTEMPTS {
        let version = object.identity.clone();
        let Decision::Delete(propagation) = decide(object).await? else { return Ok(false) };
        match cluster.client.delete_version(&objects, &version, propagation).await {
            Err(ApiError::Conflict(_)) => {}
            outcome => return Ok(outcome?),
        }
        let Some(changed) = cluster.client.list_one(&objects, &version.name).await? else {
            return Ok(false);
        };
        object = changed;
    }
    Err(Failure::permanent(format!("it changed {ATTEMPTS} times while it was being judged")))
}
