//! Bounds the memory that one namespace's policies and exceptions take in each role.
//!
//! The policy webhook refuses what would pass the share. Twice as much is loaded, for what was
//! stored before or got past by a race.

use std::sync::Arc;

use kanon_engine::{Compiled, ExceptionScope, ObjectName, Request};
use kanon_value::{Map, Value};

use crate::api::Quota;
use crate::metadata::without_last_applied;
use crate::policies::{Key, Snapshot};
use crate::serve::Args;
use crate::share::Shares;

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
    pub fn of(args: &Args) -> Self {
        Self { share: args.max_namespace_policy_bytes, exceptions: args.exception_scope() }
    }

    pub fn counts(&self, document: &Value) -> bool {
        let namespace = document.str_at(&["metadata", "namespace"]);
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
fn stand_in(mut document: Value) -> Option<Value> {
    document.remove_at(&["status", "autogen"]);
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

pub fn is_stand_in(document: &Value) -> bool {
    document.get(NOT_LOADED).is_some()
}

fn weight(document: &Value, compiled: Option<&Compiled>) -> usize {
    let written = [&["metadata", "annotations"] as &[&str], &["metadata", "labels"], &["spec"]];
    let _ = compiled;
    written.iter().map(|path| document.at(path).weight()).sum::<usize>()
}

/// Whether the write in `request` must be refused. One that takes no more than before never is.
pub fn excess(args: &Args, snapshot: &Snapshot, request: &Request) -> Option<Excess> {
    let tenancy = Tenancy::of(args);
    let document = without_last_applied(request.object.clone());
    if !tenancy.counts(&document) {
        return None;
    }
    let (key, ObjectName { namespace, .. }) = (Key::of(&document), ObjectName::of(&document));
    let (mut before, mut others) = (0, 0);
    for (other, stored) in snapshot.stored.iter().filter(|(it, _)| it.name.namespace == namespace) {
        match weight(&stored.document, stored.compiled.as_ref().ok()) {
            _ if is_stand_in(&stored.document) => {}
            own if *other == key => before = own,
            weight if tenancy.counts(&stored.document) => others += weight,
            _ => {}
        }
    }
    let is_unchanged = weight(&document, None)
        <= weight(&without_last_applied(request.old_object.clone()), None)
        && document.at(&["spec"]) == request.old_object.at(&["spec"]);
    let is_too_much = |after| !is_unchanged && after > before && others + after > tenancy.share;
    // What is too large as it stands is not compiled.
    let is_refused = is_too_much(weight(&document, None))
        || is_too_much(weight(
            &document,
            kanon_engine::compile(&document).and_then(Result::ok).as_ref(),
        ));
    is_refused.then_some(Excess(tenancy.share))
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
        let args = Args::parse(["--maxNamespacePolicyBytes=100000"]).unwrap();
        let snapshot =
            Snapshot::default().updated([policy("a", "1", 60_000), policy("full", "1", 150_000)]);
        let is_refused =
            |object| excess(&args, &snapshot, &Request { object, ..Request::default() }).is_some();
        assert!(is_refused(policy("a", "2", 60_000)));
        assert!(!is_refused(policy("a", "2", 10_000)));
        assert!(!is_refused(policy("a", "1", 80_000)));
        assert!(!is_refused(policy("b", "1", 60_000)));
        assert!(!is_refused(policy("", "1", 500_000)));
        assert!(!is_refused(policy("full", "1", 140_000)));
    }

    #[test]
    fn a_stand_in_is_never_taken_for_a_policy_without_rules() {
        let snapshot = Snapshot::default().updated(stand_in(policy("a", "1", 60_000)));
        assert_eq!((snapshot.stored.len(), snapshot.set.policies().len()), (1, 0));
    }
}
