//! What the TTL label asks for, and which exceptions may overrule it.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use kanon_api::meta::DeletionPropagation;
use kanon_client::metadata::is_terminating;
use kanon_cluster::config::Config;
use kanon_cluster::failure::Failure;
use kanon_cluster::policies::Snapshot;
use kanon_cluster::ttl::{TTL_LABEL, Ttl};
use kanon_engine::{Compiled, Policy, PolicySet};
use kanon_value::{Value, value};

use crate::deletion::Decision;
use crate::safeguards;

const PROPAGATION_ANNOTATION: &str = "cleanup.kyverno.io/propagation-policy";

/// A policy of each group that deletes everything. They bear the label's name, which no stored policy
/// can have, so that exceptions can name the label.
static POLICIES: LazyLock<Vec<Arc<Policy>>> = LazyLock::new(|| {
    let metadata = value!({"name": TTL_LABEL});
    let all = value!(["*"]);
    let rule = value!({"apiGroups": all, "apiVersions": all, "resources": all});
    let documents = [
        value!({"apiVersion": "kyverno.io/v2", "kind": "ClusterCleanupPolicy", "metadata": metadata, "spec": {
            "schedule": "* * * * *", "match": {"any": [{"resources": {"kinds": all}}]},
        }}),
        value!({"apiVersion": "policies.kyverno.io/v1", "kind": "DeletingPolicy", "metadata": metadata, "spec": {
            "schedule": "* * * * *", "matchConstraints": {"resourceRules": [rule]},
        }}),
    ];
    Snapshot::default().updated(documents).set.policies().cloned().collect()
});

/// When `object` is to be deleted; `None` for never, and if that has begun.
pub fn end_of(object: &Value) -> Option<Timestamp> {
    let metadata = object.at(&["metadata"]);
    let ttl: Ttl = metadata.str_at(&["labels", TTL_LABEL]).parse().ok()?;
    let end = ttl.end(metadata.str_at(&["creationTimestamp"]).parse().ok()?);
    end.filter(|_| !is_terminating(object))
}

/// What the metadata of `object` says `now`, before any exception.
pub fn decide(object: &Value, now: Timestamp) -> Decision {
    if end_of(object).is_none_or(|end| now < end) {
        return Decision::Keep;
    }
    let annotation = object.str_at(&["metadata", "annotations", PROPAGATION_ANNOTATION]);
    Decision::Delete(DeletionPropagation::parse(annotation))
}

/// The exceptions that name the label, with those of [`POLICIES`] that they apply to.
pub fn exceptions(config: &Config, snapshot: &Snapshot) -> Result<PolicySet, Failure> {
    let mut set = Vec::new();
    for policy in POLICIES.iter() {
        safeguards::check(config, snapshot, policy)?;
        let named = snapshot.set.exceptions().iter().filter(|it| it.names(policy));
        let named = Vec::from_iter(named.cloned().map(Compiled::Exception));
        if !named.is_empty() {
            set.push(Compiled::Policy(policy.clone()));
            set.extend(named);
        }
    }
    Ok(set.into_iter().collect())
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn an_object_is_deleted_from_the_end_of_its_ttl_until_it_is_terminating() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let mut object =
            value!({"metadata": {"creationTimestamp": time(100), "labels": {TTL_LABEL: "1m"}}});
        assert_eq!(decide(&object, time(159)), Decision::Keep);
        assert_eq!(decide(&object, time(160)), Decision::Delete(None));
        object.set_at(&["metadata", "annotations", PROPAGATION_ANNOTATION], "Orphan");
        assert_eq!(decide(&object, time(160)), Decision::Delete(Some(DeletionPropagation::Orphan)));
        object.set_at(&["metadata", "deletionTimestamp"], time(160).to_string());
        assert_eq!(decide(&object, time(161)), Decision::Keep);
    }
}
