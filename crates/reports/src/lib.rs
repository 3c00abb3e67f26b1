//! Policy reports: one for each resource, named after its UID.
//!
//! A result is either *scanned* or *recorded*. Whatever a scan can recompute, the reports leader does,
//! as the resource or anything else that the result depends on changes ([`controller`], [`scan`]).
//! The rest, such as a mutation at admission or a generated object, is handed to a [`Recorder`],
//! crosses to the leader in an EphemeralReport ([`ephemeral`]), and then lives in the report itself.
//! [`coverage`] draws the line between the two.

mod admission_flags;
mod aggregation;
mod batch;
mod controller;
mod coverage;
mod entries;
mod ephemeral;
#[cfg(test)]
mod fixtures;
mod history;
mod index;
mod plan;
pub mod preview;
mod recorder;
mod repair;
mod scan;
mod scheduling;
mod settings;
mod store;
mod uid;
mod watcher;
mod write;

use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroU64;
use std::sync::LazyLock;

pub use controller::run;
use kanon_api::meta::ObjectReference;
use kanon_client::metadata::{MANAGED_BY, MANAGER, is_terminating};
use kanon_client::{ApiError, Unparsed};
use kanon_cluster::state::Cluster;
use kanon_value::{Value, value};
pub use recorder::Recorder;
pub use settings::ReportSettings;

/// Equal hashes stand for equal inputs here, so the hash is a strong one, with keys that whoever
/// writes an object cannot know.
fn digest(input: &impl Hash) -> u64 {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEYS.hash_one(input)
}

/// A [`digest`] that is kept for every object: an `Option` of it takes no more room.
type Digest = NonZeroU64;

fn kept_digest(input: &impl Hash) -> Digest {
    Digest::MIN | digest(input)
}

/// A hash of what people write in an object. It stays the same when only the status changes.
fn content_digest(object: &Value) -> u64 {
    let is_content = |key: &str| !matches!(key, "metadata" | "status");
    let body: Vec<_> =
        object.as_map().into_iter().flatten().filter(|(key, _)| is_content(key)).collect();
    let metadata = ["labels", "annotations", "finalizers", "ownerReferences"]
        .map(|key| object.at(&["metadata", key]));
    digest(&(body, metadata))
}

/// The metadata of a report on `subject`, which Kubernetes then deletes with it.
fn report_metadata(subject: &ObjectReference) -> Value {
    let mut metadata = value!({
        "name": subject.uid,
        "labels": {MANAGED_BY: MANAGER},
        "ownerReferences": [{"apiVersion": subject.api_version, "kind": subject.kind, "name": subject.name, "uid": subject.uid}],
    });
    if !subject.namespace.is_empty() {
        metadata.set_at(&["namespace"], subject.namespace.clone());
    }
    metadata
}

/// Several times what the largest report that kanon or Kyverno writes weighs.
const MAX_REPORT_WEIGHT: usize = 8 << 20;

/// Parses a report or an EphemeralReport. Tenants may write those, so one that is too heavy to be
/// kanon's is taken to have no results.
fn parse_report(report: &Unparsed) -> Result<Value, ApiError> {
    if report.weight() <= MAX_REPORT_WEIGHT {
        return report.parse();
    }
    report.parse_without(&[&["results"], &["scopeSelector"], &["spec"]])
}

/// Whether nothing more can be created in `namespace`, so that a refusal is final.
fn is_closed(cluster: &Cluster, namespace: &str) -> bool {
    !namespace.is_empty()
        && cluster.namespaces.get("", namespace).is_none_or(|it| is_terminating(&it))
}
