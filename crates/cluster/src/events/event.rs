//! An event, in Kyverno's vocabulary.

use std::hash::BuildHasher;

use jiff::Timestamp;
use kanon_engine::report::Reference;
use kanon_value::{Str, Value, value};
use rustc_hash::FxBuildHasher;

/// The API server's limits, in bytes.
const MAX_NOTE: usize = 1024;
const MAX_INSTANCE: usize = 128;
const MAX_NAME_PREFIX: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::enum_variant_names, reason = "they are the names in events and in --omitEvents")]
pub enum Reason {
    PolicyViolation,
    PolicyApplied,
    PolicyError,
    PolicySkipped,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::PolicyViolation => "PolicyViolation",
            Self::PolicyApplied => "PolicyApplied",
            Self::PolicyError => "PolicyError",
            Self::PolicySkipped => "PolicySkipped",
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
    pub regarding: Reference,
    pub related: Option<Reference>,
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

    pub(super) fn namespace(&self) -> &str {
        if self.regarding.namespace.is_empty() { "default" } else { &self.regarding.namespace }
    }

    pub(super) fn document(&self, pod: &str, now: Timestamp) -> Value {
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
            "metadata": {"name": name, "namespace": self.namespace()},
            "eventTime": format!("{now:.6}"),
            "type": if is_normal { "Normal" } else { "Warning" },
            "reason": self.reason.as_str(),
            "action": self.action.as_str(),
            "reportingController": self.source.as_str(),
            "reportingInstance": shortened(format!("{}-{pod}", self.source.as_str()).into(), MAX_INSTANCE),
            "regarding": self.regarding,
            "related": self.related,
            "note": shortened(self.note.clone(), MAX_NOTE),
        })
    }
}

/// Cuts `text` to `limit` bytes, between characters, and marks the cut.
pub fn shortened(text: Str, limit: usize) -> Str {
    if text.len() <= limit {
        return text;
    }
    format!(
        "{}...",
        text.get(..text.floor_char_boundary(limit.saturating_sub(3))).unwrap_or_default()
    )
    .into()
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
}
