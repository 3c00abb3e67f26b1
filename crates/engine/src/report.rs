//! Results as policy reports show them. The command line and the cluster share these shapes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_value::{Str, Value};
use serde::{Deserialize, Serialize};

use crate::{Effect, GroupVersionKind, Outcome, Policy, PolicyKind, RuleResult};

/// The gravest first.
pub const SEVERITIES: [&str; 5] = ["critical", "high", "medium", "low", "info"];

/// The API group that a report is written in. Both have the same entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    WgPolicy,
    OpenReports,
}

impl Format {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::WgPolicy => "wgpolicyk8s.io/v1alpha2",
            Self::OpenReports => "openreports.io/v1alpha1",
        }
    }

    pub fn kind(self, namespaced: bool) -> &'static str {
        match (self, namespaced) {
            (Self::WgPolicy, true) => "PolicyReport",
            (Self::WgPolicy, false) => "ClusterPolicyReport",
            (Self::OpenReports, true) => "Report",
            (Self::OpenReports, false) => "ClusterReport",
        }
    }
}

/// The resource that a report or an entry is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    #[serde(skip_serializing_if = "Str::is_empty")]
    pub kind: Str,
    #[serde(skip_serializing_if = "Str::is_empty")]
    pub namespace: Str,
    #[serde(skip_serializing_if = "Str::is_empty")]
    pub name: Str,
    #[serde(skip_serializing_if = "Str::is_empty")]
    pub uid: Str,
    #[serde(skip_serializing_if = "Str::is_empty")]
    pub api_version: Str,
    #[serde(skip_serializing_if = "Str::is_empty")]
    pub resource_version: Str,
}

impl Reference {
    /// Names `object` at any of its versions: `resource_version` is left empty.
    pub fn of(object: &Value) -> Self {
        let metadata = |key| object.str_at(&["metadata", key]).into();
        Self {
            kind: object.str_at(&["kind"]).into(),
            namespace: metadata("namespace"),
            name: metadata("name"),
            uid: metadata("uid"),
            api_version: object.str_at(&["apiVersion"]).into(),
            resource_version: Str::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Time {
    pub seconds: i64,
    pub nanos: i32,
}

/// One item of a report's `results`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    #[serde(default)]
    pub source: Str,
    /// `name`, or `namespace/name`.
    pub policy: Str,
    #[serde(default, skip_serializing_if = "Str::is_empty")]
    pub rule: Str,
    #[serde(default, skip_serializing_if = "Str::is_empty")]
    pub category: Str,
    #[serde(default, skip_serializing_if = "Str::is_empty")]
    pub severity: Str,
    #[serde(default)]
    pub timestamp: Time,
    #[serde(with = "outcome_name")]
    pub result: Outcome,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub scored: bool,
    /// Empty in a report that has a `scope`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Reference>,
    #[serde(default, skip_serializing_if = "Str::is_empty")]
    pub message: Str,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<Str, Str>,
}

impl Entry {
    pub fn new(policy: &Policy, rule: &RuleResult, now: Timestamp) -> Self {
        let mut properties: BTreeMap<Str, Str> = rule.properties.iter().cloned().collect();
        properties.insert("process".into(), process(policy).into());
        if !rule.exceptions.is_empty() {
            let names: Vec<&str> =
                rule.exceptions.iter().map(|exception| exception.name.as_str()).collect();
            properties.insert("exceptions".into(), names.join(",").into());
        }
        let severity = policy
            .annotation("policies.kyverno.io/severity")
            .filter(|name| SEVERITIES.contains(name));
        let scored = policy.is_scored();
        Self {
            source: source(policy.kind()).into(),
            policy: policy.name().to_string().into(),
            rule: if policy.kind().is_native() {
                policy.name().name.clone()
            } else {
                rule.rule.clone()
            },
            category: policy.annotation("policies.kyverno.io/category").unwrap_or_default().into(),
            severity: severity.unwrap_or_default().into(),
            timestamp: Time { seconds: now.as_second(), nanos: 0 },
            result: if rule.outcome == Outcome::Fail && !scored {
                Outcome::Warn
            } else {
                rule.outcome
            },
            scored,
            resources: Vec::new(),
            message: message_override(&properties, rule.outcome)
                .unwrap_or_else(|| rule.message().into()),
            properties,
        }
    }

    /// Names the objects that the rule generated or patched.
    #[must_use]
    pub fn with_effects(mut self, effects: &[Effect]) -> Self {
        let mut generated = Vec::new();
        for effect in effects {
            match effect {
                Effect::Generate { object, .. } => generated.push(describe(object)),
                Effect::MutateTarget { patched, .. } => {
                    self.properties.insert("patched-target".into(), describe(patched).into());
                }
                Effect::Delete => {}
            }
        }
        if !generated.is_empty() {
            self.properties.insert("generated-resources".into(), generated.join("; ").into());
        }
        self
    }
}

/// The `source` of the entries of a kind of policy.
pub fn source(kind: PolicyKind) -> &'static str {
    use PolicyKind::*;
    match kind {
        ValidatingPolicy | NamespacedValidatingPolicy => "KyvernoValidatingPolicy",
        MutatingPolicy | NamespacedMutatingPolicy => "KyvernoMutatingPolicy",
        GeneratingPolicy | NamespacedGeneratingPolicy => "KyvernoGeneratingPolicy",
        ImageValidatingPolicy | NamespacedImageValidatingPolicy => "KyvernoImageValidatingPolicy",
        ValidatingAdmissionPolicy | MutatingAdmissionPolicy => kind.as_str(),
        ClusterPolicy
        | Policy
        | ClusterCleanupPolicy
        | CleanupPolicy
        | DeletingPolicy
        | NamespacedDeletingPolicy => "kyverno",
    }
}

/// The `process` property. Kyverno labels a result by what its policy allows, not by what produced it.
pub fn process(policy: &Policy) -> &'static str {
    let traits = policy.traits();
    match policy.kind() {
        PolicyKind::GeneratingPolicy | PolicyKind::NamespacedGeneratingPolicy => "admission review",
        kind if kind.is_native() || traits.background => "background scan",
        _ if traits.admission => "admission review",
        _ => "",
    }
}

fn message_override(properties: &BTreeMap<Str, Str>, outcome: Outcome) -> Option<Str> {
    let for_outcome = match outcome {
        Outcome::Pass => "passMessage",
        Outcome::Fail => "failMessage",
        Outcome::Warn => "warnMessage",
        Outcome::Error => "errorMessage",
        Outcome::Skip => "skipMessage",
    };
    ["message", for_outcome]
        .into_iter()
        .filter_map(|key| properties.get(key))
        .find(|text| !text.is_empty())
        .cloned()
}

fn describe(object: &Value) -> String {
    let GroupVersionKind { group, version, kind } = GroupVersionKind::of(object);
    let name = object.str_at(&["metadata", "name"]);
    match object.str_at(&["metadata", "namespace"]) {
        "" => format!("{group}/{version}, Kind={kind} Name={name}"),
        namespace => format!("{group}/{version}, Kind={kind} Name={name} Namespace={namespace}"),
    }
}

/// Orders by policy, rule and source. Entries that tie keep their order.
pub fn sort(entries: &mut [Entry]) {
    entries.sort_by(|a, b| (&a.policy, &a.rule, &a.source).cmp(&(&b.policy, &b.rule, &b.source)));
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub pass: usize,
    pub fail: usize,
    pub warn: usize,
    pub error: usize,
    pub skip: usize,
}

impl Summary {
    pub fn of(entries: &[Entry]) -> Self {
        let mut summary = Self::default();
        entries.iter().for_each(|entry| summary.count(entry.result));
        summary
    }

    pub fn count(&mut self, outcome: Outcome) {
        *match outcome {
            Outcome::Pass => &mut self.pass,
            Outcome::Fail => &mut self.fail,
            Outcome::Warn => &mut self.warn,
            Outcome::Error => &mut self.error,
            Outcome::Skip => &mut self.skip,
        } += 1;
    }
}

/// A whole report, to serialize.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub kind: &'static str,
    pub api_version: &'static str,
    pub metadata: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<&'a Reference>,
    pub summary: Summary,
    #[serde(skip_serializing_if = "<[Entry]>::is_empty")]
    pub results: &'a [Entry],
}

impl<'a> Report<'a> {
    /// The report is of the namespaced kind if `metadata` has a namespace.
    pub fn new(
        format: Format,
        metadata: Value,
        scope: Option<&'a Reference>,
        results: &'a [Entry],
    ) -> Self {
        Self {
            kind: format.kind(!metadata.str_at(&["namespace"]).is_empty()),
            api_version: format.api_version(),
            metadata,
            source: (format == Format::OpenReports).then_some(""),
            scope,
            summary: Summary::of(results),
            results,
        }
    }
}

mod outcome_name {
    use kanon_value::Str;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::Outcome;

    pub fn serialize<S: Serializer>(outcome: &Outcome, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(outcome.as_str())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Outcome, D::Error> {
        let name = Str::deserialize(deserializer)?;
        [Outcome::Pass, Outcome::Fail, Outcome::Warn, Outcome::Error, Outcome::Skip]
            .into_iter()
            .find(|outcome| name == outcome.as_str())
            .ok_or_else(|| D::Error::custom(format_args!("unknown result {name:?}")))
    }
}
