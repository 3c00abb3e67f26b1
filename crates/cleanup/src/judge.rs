//! Decides whether stored objects go, and deletes the very version that it decided on.

use std::sync::Arc;
use std::time::Duration;

use kanon_client::{ApiError, Collection, Identity, Propagation, Unparsed, metadata};
use kanon_cluster::config::Config;
use kanon_cluster::failure::Failure;
use kanon_cluster::policies::Snapshot;
use kanon_cluster::state::Cluster;
use kanon_cluster::stored::stored_request;
use kanon_cluster::witness::Witness;
use kanon_engine::{
    ApiResource, Effect, Evaluation, ExceptionScope, Outcome, Policy, PolicySet, Request, Stage,
};
use kanon_telemetry::Redactor;
use kanon_value::Value;

const PATIENCE: Duration = Duration::from_secs(120);
/// How often an object that changes just before its deletion is judged again.
const ATTEMPTS: usize = 5;

/// Whether the object should go, or why that is not known.
pub type Verdict = Result<bool, Failure>;

pub enum Decision {
    Keep,
    Delete(Option<Propagation>),
}

/// Fails if something that might spare an object from `policy` cannot be read.
pub fn check_safeguards(
    config: &Config,
    snapshot: &Snapshot,
    policy: &Policy,
) -> Result<(), Failure> {
    if !config.is_complete {
        return Err(Failure::lasting(
            "the settings ConfigMap does not exist, so its resource filters are unknown; \
             create it, or say with --configMap=\"\" that there is none",
        ));
    }
    let is_honoured = |namespace: &str| match &config.engine.exceptions {
        ExceptionScope::Disabled => false,
        ExceptionScope::Unset => policy.as_cleanup().is_none(),
        ExceptionScope::Namespace(honoured) => honoured == namespace,
        ExceptionScope::Everywhere => true,
    };
    let broken = snapshot.stored.iter().find(|(key, stored)| {
        key.kind == "PolicyException"
            && key.group == policy.kind().group()
            && stored.compiled.is_err()
            && is_honoured(&key.name.namespace)
            && may_name(stored.document.at(&["spec"]), policy)
    });
    broken.map_or(Ok(()), |(key, _)| {
        Err(Failure::lasting(format!("PolicyException {} does not compile", key.name)))
    })
}

fn may_name(spec: &Value, policy: &Policy) -> bool {
    let (list, key, name) = match policy.as_cleanup() {
        Some(_) => ("exceptions", "policyName", policy.name().to_string()),
        None => ("policyRefs", "name", policy.name().name.to_string()),
    };
    spec.at(&[list]).as_list().is_none_or(|all| all.iter().any(|it| it.str_at(&[key]) == name))
}

/// Whether `resourceFilters` puts the object beyond deletion.
pub fn is_filtered(config: &Config, resource: &ApiResource, object: &Identity) -> bool {
    config.filters(&resource.kind, "", &object.namespace, &object.name)
}

/// What `policies` make of `objects`, which are in one namespace and share the answers to their API
/// calls. An object goes if they all say so.
pub async fn judge(
    cluster: &Arc<Cluster>,
    set: Arc<PolicySet>,
    policies: Vec<Arc<Policy>>,
    resource: &ApiResource,
    objects: Vec<Unparsed>,
) -> Result<Vec<Verdict>, Failure> {
    let namespace = objects.first().map(|it| it.identity.namespace.clone()).unwrap_or_default();
    let namespace_object = cluster.namespace(&namespace).await?;
    // They are parsed one at a time.
    let weight = objects.iter().map(Unparsed::weight).max().unwrap_or_default();
    let room = cluster.objects.take(namespace.clone(), weight).await;
    let (config, resource) = (cluster.config(), resource.clone());
    let protects_managed = cluster.settings.protect_managed_resources;
    let verdicts = cluster.evaluate(namespace, PATIENCE, move |environment| {
        let (_room, witness) = (room, Witness::new(environment));
        let says_delete = |request: &Request, policy| -> Verdict {
            let result = Evaluation::new(&set, request, &witness, &config.engine)
                .run_policy(Stage::Delete, policy);
            let (lookups, interruption) = (witness.take_notes(), environment.take_interruption());
            let problem = match result.rules.first() {
                Some(rule) if rule.outcome == Outcome::Error => Some(rule.message()),
                _ if interruption.is_some() => Some("the evaluation was interrupted".to_owned()),
                Some(rule) if rule.effects.contains(&Effect::Delete) => {
                    lookups.failure.map(|error| format!("a lookup failed: {error}"))
                }
                _ => return Ok(false),
            };
            problem.map_or(Ok(true), |message| {
                let failure = Failure { message, is_passing: lookups.outage };
                Err(failure.redacted(&Redactor::of([&request.object])))
            })
        };
        let verdict = |object: Unparsed| -> Verdict {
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
    Err(Failure::lasting(format!("it changed {ATTEMPTS} times while it was being judged")))
}

#[cfg(test)]
mod tests {
    use kanon_engine::Settings;
    use kanon_value::value;

    use super::*;

    #[test]
    fn missing_settings_and_a_broken_exception_stop_the_deletions() {
        let policy = |name: &str| {
            value!({"apiVersion": "kyverno.io/v2", "kind": "ClusterCleanupPolicy", "metadata": {"name": name}, "spec": {
                "schedule": "* * * * *", "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
            }})
        };
        let broken = value!({"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": {"name": "e", "namespace": "a"}, "spec": {
            "exceptions": [{"policyName": "named", "ruleNames": ["*"]}], "match": "not a map",
        }});
        let snapshot = Snapshot::default().updated([policy("named"), policy("other"), broken]);
        let may_delete = |is_complete, exceptions| {
            let mut config =
                Config::read(&Value::Null, Settings { exceptions, ..Settings::default() });
            config.is_complete = is_complete;
            let policies = snapshot.set.policies();
            Vec::from_iter(policies.map(|it| check_safeguards(&config, &snapshot, it).is_ok()))
        };
        assert_eq!(may_delete(true, ExceptionScope::Everywhere), [false, true]);
        assert_eq!(may_delete(true, ExceptionScope::Namespace("b".into())), [true, true]);
        assert_eq!(may_delete(false, ExceptionScope::Disabled), [false, false]);
    }
}
