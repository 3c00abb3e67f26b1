//! What keeps an object from being deleted, whatever a policy says.

use kanon_client::Identity;
use kanon_cluster::config::Config;
use kanon_cluster::failure::Failure;
use kanon_cluster::policies::Snapshot;
use kanon_engine::{ApiResource, ExceptionScope, Policy};
use kanon_value::Value;

/// Fails if something that might spare an object from `policy` cannot be read.
pub fn check(config: &Config, snapshot: &Snapshot, policy: &Policy) -> Result<(), Failure> {
    if !config.is_complete {
        return Err(Failure::permanent(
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
        Err(Failure::permanent(format!("PolicyException {} does not compile", key.name)))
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
    config.exclusions.filters(&resource.kind, "", &object.namespace, &object.name)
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
            Vec::from_iter(policies.map(|it| check(&config, &snapshot, it).is_ok()))
        };
        assert_eq!(may_delete(true, ExceptionScope::Everywhere), [false, true]);
        assert_eq!(may_delete(true, ExceptionScope::Namespace("b".into())), [true, true]);
        assert_eq!(may_delete(false, ExceptionScope::Disabled), [false, false]);
    }
}
