//! Bounds the memory that one namespace's policies and exceptions take in each role.
//!
//! The policy webhook refuses what would pass the share. Twice as much is loaded, for what was
//! stored before or got past by a race.

use std::sync::Arc;

use kanon_client::Quota;
use kanon_client::metadata::without_last_applied;
use kanon_engine::{Compiled, ExceptionScope, Request};
use kanon_runtime::share::Shares;
use kanon_value::{Map, Str, Value};
use rustc_hash::FxHashMap;

use crate::policies::{Key, Snapshot};
use crate::settings::ClusterSettings;

/// A field that marks a stand-in. No stored document has it: the CRDs would prune it.
const NOT_LOADED: &str = "notLoaded";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the namespace's policies and exceptions would take more than {0} bytes of memory (--maxNamespacePolicyBytes): delete or shorten some, and apply this again"
)]
pub struct Excess(pub usize);

/// Whether a document counts against a share. Administrators write the others.
#[derive(Clone)]
pub struct Tenancy {
    pub share: usize,
    exceptions: ExceptionScope,
}

impl Tenancy {
    pub fn of(settings: &ClusterSettings) -> Self {
        Self {
            share: settings.max_namespace_policy_bytes,
            exceptions: settings.engine.exceptions.clone(),
        }
    }

    pub fn counts(&self, document: &Value) -> bool {
        let namespace = namespace(document);
        let is_trusted = match &self.exceptions {
            ExceptionScope::Disabled => false,
            ExceptionScope::Namespace(honoured) => honoured == namespace,
            ExceptionScope::Unset | ExceptionScope::Everywhere => true,
        };
        !(namespace.is_empty() || is_trusted && document.str_at(&["kind"]) == "PolicyException")
    }

    pub fn most_loaded(&self) -> usize {
        self.share.saturating_mul(2)
    }

    /// For the mirrors of all kinds together.
    pub fn quota(&self) -> Arc<Quota> {
        let tenancy = self.clone();
        Arc::new(Quota {
            bytes: Shares::new(usize::MAX, self.most_loaded()),
            is_exempt: Box::new(move |document| !tenancy.counts(document)),
            stand_in,
        })
    }
}

/// Enough of a document to write its status.
fn stand_in(document: Value) -> Option<Value> {
    let document = crate::policies::without_autogen_status(document);
    let only = |value: &Value, keys: &[&str]| {
        Value::from(Map::from_iter(
            keys.iter().filter_map(|key| Some((*key, value.get(key)?.clone()))),
        ))
    };
    let mut kept = only(&document, &["apiVersion", "kind", "status"]);
    let identity = ["namespace", "name", "uid", "resourceVersion", "generation"];
    kept.set_at(&["metadata"], only(document.at(&["metadata"]), &identity));
    kept.set_at(&[NOT_LOADED], true);
    Some(kept)
}

/// The bytes of each namespace's compiled policies, while a snapshot is built.
#[derive(Default)]
pub struct Loaded {
    tenancy: Option<Tenancy>,
    bytes: FxHashMap<Str, usize>,
}

impl Loaded {
    pub fn within(tenancy: Tenancy) -> Self {
        Self { tenancy: Some(tenancy), ..Self::default() }
    }

    pub fn has_room_for(&self, document: &Value) -> bool {
        let used = self.bytes.get(namespace(document)).copied().unwrap_or_default();
        document.get(NOT_LOADED).is_none()
            && self
                .tenancy
                .as_ref()
                .is_none_or(|it| !it.counts(document) || used < it.most_loaded())
    }

    pub fn add(&mut self, document: &Value, compiled: &Compiled) {
        if self.tenancy.as_ref().is_some_and(|it| it.counts(document)) {
            *self.bytes.entry(namespace(document).into()).or_default() += compiled.weight();
        }
    }
}

fn namespace(document: &Value) -> &str {
    document.str_at(&["metadata", "namespace"])
}

/// Whether the write in `request` must be refused. One that takes no more than before never is.
pub fn excess(tenancy: Tenancy, snapshot: &Snapshot, request: &Request) -> Option<Excess> {
    // Whoever wrote the status, it is not the author's to answer for.
    let [new, old] = [&request.object, &request.old_object].map(|document| {
        let mut document = without_last_applied(document.clone());
        document.remove_at(&["status"]);
        document
    });
    if !tenancy.counts(&new) {
        return None;
    }
    let weight = |document: &Value| match kanon_engine::compile_partly(document) {
        Some(Ok(compiled)) => compiled.weight(),
        _ => document.weight(),
    };
    let key = Key::of(&new);
    let others = snapshot.stored.iter().filter(|(other, stored)| {
        other.name.namespace == key.name.namespace
            && **other != key
            && tenancy.counts(&stored.document)
    });
    let others = others.map(|(_, it)| {
        it.compiled.as_ref().map_or_else(|_| it.document.weight(), Compiled::weight)
    });
    let after = weight(&new);
    (others.sum::<usize>() + after > tenancy.share && after > weight(&old))
        .then_some(Excess(tenancy.share))
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn policy(namespace: &str, name: &str, size: usize) -> Value {
        let kind = if namespace.is_empty() { "ClusterPolicy" } else { "Policy" };
        let metadata =
            value!({"namespace": namespace, "name": name, "annotations": {"a": "x".repeat(size)}});
        value!({"apiVersion": "kyverno.io/v1", "kind": kind, "metadata": metadata, "spec": {}})
    }

    #[test]
    fn only_a_write_that_takes_a_namespace_past_its_share_is_refused() {
        let tenancy = Tenancy { share: 100_000, exceptions: ExceptionScope::Disabled };
        let snapshot =
            Snapshot::default().updated([policy("a", "1", 60_000), policy("full", "1", 150_000)]);
        let is_refused = |object: Value| {
            let old_object =
                snapshot.stored.get(&Key::of(&object)).map(|it| it.document.clone()).into();
            excess(
                tenancy.clone(),
                &snapshot,
                &Request { object, old_object, ..Request::default() },
            )
            .is_some()
        };
        assert!(is_refused(policy("a", "2", 60_000)));
        assert!(!is_refused(policy("a", "2", 10_000)));
        assert!(!is_refused(policy("a", "1", 80_000)));
        assert!(!is_refused(policy("b", "1", 60_000)));
        assert!(!is_refused(policy("", "1", 500_000)));
        assert!(!is_refused(policy("full", "1", 140_000)));
    }

    #[test]
    fn what_is_in_force_stays_and_what_is_left_out_is_loaded_once_there_is_room() {
        let tenancy = Tenancy { share: 50_000, exceptions: ExceptionScope::Disabled };
        let mut snapshot = Snapshot::default();
        let mut in_force = |names: &[(&str, &str)]| {
            let documents = names.iter().map(|(namespace, name)| policy(namespace, name, 60_000));
            snapshot = snapshot.updated_within(documents, Loaded::within(tenancy.clone()));
            Vec::from_iter(snapshot.set.policies().map(|it| it.name().to_string())).join(" ")
        };
        assert_eq!(in_force(&[("a", "2"), ("a", "3")]), "a/2 a/3");
        assert_eq!(in_force(&[("a", "1"), ("a", "2"), ("a", "3"), ("b", "1")]), "a/2 a/3 b/1");
        assert_eq!(in_force(&[("a", "1"), ("a", "3")]), "a/1 a/3");
    }

    #[test]
    fn a_stand_in_is_never_taken_for_a_policy_without_rules() {
        let snapshot = Snapshot::default().updated(stand_in(policy("a", "1", 60_000)));
        assert_eq!((snapshot.stored.len(), snapshot.set.policies().len()), (1, 0));
    }
}
