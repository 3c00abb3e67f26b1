//! An event, in Kyverno's vocabulary.

use std::hash::BuildHasher;

use jiff::Timestamp;
use kanon_api::meta::ObjectReference;
use kanon_telemetry::shortened;
use kanon_value::{Str, Value, value};
use rustc_hash::FxBuildHasher;

/// The API server's limits, in bytes.
pub const MAX_NOTE: usize = 1024;
const MAX_INSTANCE: usize = 128;
const MAX_NAME_PREFIX: usize = 200;
/// More than a stored object's name or `apiVersion` has. A refused one's may be of any length.
const MAX_REFERENCE_PART: usize = 320;
/// The two namespaces that the API server allows for events about cluster-scoped objects.
const DEFAULT_NAMESPACE: &str = "default";
const SYSTEM_NAMESPACE: &str = "kube-system";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    PolicyViolation,
    PolicyApplied,
    PolicyError,
    PolicySkipped,
    ExceptionExpired,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::PolicyViolation => "PolicyViolation",
            Self::PolicyApplied => "PolicyApplied",
            Self::PolicyError => "PolicyError",
            Self::PolicySkipped => "PolicySkipped",
            Self::ExceptionExpired => "ExceptionExpired",
        }
    }
}

/// What happened to the resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Blocked,
    Passed,
    Generated,
    Mutated,
    CleanedUp,
    Retrying,
    None,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Blocked => "Resource Blocked",
            Self::Passed => "Resource Passed",
            Self::Generated => "Resource Generated",
            Self::Mutated => "Resource Mutated",
            Self::CleanedUp => "Resource Cleaned Up",
            Self::Retrying => "Retrying",
            Self::None => "None",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Admission,
    Scan,
    Generate,
    MutateExisting,
    Cleanup,
    GlobalContext,
}

impl Source {
    fn as_str(self) -> &'static str {
        match self {
            Self::Admission => "kyverno-admission",
            Self::Scan => "kyverno-scan",
            Self::Generate => "kyverno-generate",
            Self::MutateExisting => "kyverno-mutate",
            Self::Cleanup => "kyverno-cleanup",
            Self::GlobalContext => "globalcontext-controller",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub source: Source,
    pub reason: Reason,
    pub action: Action,
    /// The object that the event is shown with.
    pub regarding: ObjectReference,
    pub related: Option<ObjectReference>,
    pub note: Str,
}

impl Event {
    /// The same for events that say the same. The related object's UID is left out, since every
    /// refused attempt to create it has a new one.
    pub(super) fn identity(&self) -> u64 {
        let related =
            self.related.as_ref().map(|related| (&related.kind, &related.namespace, &related.name));
        FxBuildHasher.hash_one((
            self.source,
            self.reason,
            self.action,
            &self.regarding,
            related,
            &self.note,
        ))
    }

    /// The namespace whose doing this is, and whose share of the queue it takes.
    pub(super) fn cause(&self) -> Str {
        let related = self.related.as_ref().map(|it| &it.namespace).filter(|it| !it.is_empty());
        related.unwrap_or(&self.regarding.namespace).clone()
    }

    /// The events to write for this one, each with its namespace. One that tells of another namespace
    /// is reduced to a summary, and is whole only where administrators alone read it.
    pub(super) fn placed(mut self) -> impl Iterator<Item = (Str, Self)> {
        self.note = shortened(self.note, MAX_NOTE);
        for it in self.related.iter_mut().chain([&mut self.regarding]) {
            let ObjectReference {
                kind, namespace, name, uid, api_version, resource_version, ..
            } = it;
            for part in [kind, namespace, name, uid, api_version, resource_version] {
                *part = shortened(std::mem::take(part), MAX_REFERENCE_PART);
            }
        }
        let is_cluster_scoped = self.regarding.namespace.is_empty();
        let home: Str = if is_cluster_scoped {
            DEFAULT_NAMESPACE.into()
        } else {
            self.regarding.namespace.clone()
        };
        // What failed for a cluster-scoped trigger may be a write to any namespace.
        let is_about_writes = matches!(self.source, Source::Generate | Source::MutateExisting);
        let may_quote_others =
            is_cluster_scoped && is_about_writes && self.reason == Reason::PolicyError;
        let is_foreign = |it: &ObjectReference| !it.namespace.is_empty() && it.namespace != home;
        if !may_quote_others && !self.related.as_ref().is_some_and(is_foreign) {
            return [Some((home, self)), None].into_iter().flatten();
        }
        let summary = Self { related: None, note: self.summary().into(), ..self.clone() };
        let whole = is_cluster_scoped.then(|| (SYSTEM_NAMESPACE.into(), self));
        [Some((home, summary)), whole].into_iter().flatten()
    }

    fn summary(&self) -> &'static str {
        match (self.reason, self.action) {
            (Reason::PolicyApplied, Action::Generated) => "resource generated",
            (Reason::PolicyApplied, Action::Mutated) => "resource mutated",
            (Reason::PolicyApplied, Action::CleanedUp) => "resource cleaned up",
            (Reason::PolicyApplied, _) => "a resource in another namespace passed",
            (Reason::PolicySkipped, _) => "a resource in another namespace was skipped",
            (Reason::PolicyViolation, _) => {
                "a resource in another namespace violates the policy; see the events in kube-system"
            }
            (Reason::ExceptionExpired, _) => "the exception has expired",
            (Reason::PolicyError, _) => {
                "the policy failed for a resource; see the events in kube-system"
            }
        }
    }

    pub(super) fn document(&self, namespace: &str, pod: &str, now: Timestamp) -> Value {
        let is_normal = matches!(self.reason, Reason::PolicyApplied | Reason::PolicySkipped);
        let name = format!(
            "{}.{:x}{:04x}",
            name_prefix(&self.regarding.name),
            now.as_microsecond(),
            fastrand::u16(..)
        );
        value!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": name, "namespace": namespace},
            "eventTime": format!("{now:.6}"),
            "type": if is_normal { "Normal" } else { "Warning" },
            "reason": self.reason.as_str(),
            "action": self.action.as_str(),
            "reportingController": self.source.as_str(),
            "reportingInstance": shortened(format!("{}-{pod}", self.source.as_str()).into(), MAX_INSTANCE),
            "regarding": self.regarding,
            "related": self.related,
            "note": self.note,
        })
    }
}

/// Objects such as roles may have names that an event may not.
fn name_prefix(name: &str) -> String {
    let letter = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    match name.chars().take(MAX_NAME_PREFIX).map(letter).collect::<String>().trim_matches('-') {
        "" => "event".to_owned(),
        prefix => prefix.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_note_is_cut_between_characters() {
        let note = shortened("가".repeat(400).into(), MAX_NOTE);
        assert_eq!(note, format!("{}...", "가".repeat(340)));
        assert_eq!(shortened("abc".into(), 3), "abc");
    }

    #[test]
    fn any_object_name_gives_a_valid_event_name() {
        assert_eq!(name_prefix("system:Node..a:"), "system-node--a");
        assert_eq!(name_prefix("가:"), "event");
        assert_eq!(name_prefix(&"a".repeat(253)).len(), MAX_NAME_PREFIX);
    }

    #[test]
    fn the_readers_of_a_namespace_learn_nothing_of_another() {
        let object = |namespace: &str| ObjectReference {
            namespace: namespace.into(),
            name: "n".into(),
            ..ObjectReference::default()
        };
        let placed = |regarding, related| {
            let event = Event {
                source: Source::Admission,
                reason: Reason::PolicyViolation,
                action: Action::Blocked,
                regarding: object(regarding),
                related: Some(object(related)),
                note: "private".into(),
            };
            let shown = event.placed().map(|(namespace, it)| {
                assert_eq!(it.related.is_some(), it.note == "private");
                format!("{namespace}:{}", if it.related.is_some() { "whole" } else { "summary" })
            });
            shown.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(placed("", "a"), "default:summary kube-system:whole");
        assert_eq!([placed("", "default"), placed("", "")], ["default:whole"; 2]);
        assert_eq!([placed("a", "a"), placed("a", "b")], ["a:whole", "a:summary"]);
    }
}
