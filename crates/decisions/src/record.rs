//! The record of one decision. It is stored, so a field may be added, but none may change.

use jiff::Timestamp;
use kanon_value::{Str, Value};
use serde::{Deserialize, Serialize};

use crate::FormatError;
use crate::shadow::Shadowed;

/// The gravest first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "camelCase")]
pub enum DecisionResult {
    #[value(alias = "denied", alias = "blocked")]
    Refused,
    Error,
    Warned,
    Excepted,
    // Such a request has a record only if it is kept.
    Admitted,
}

impl DecisionResult {
    pub const ALL: [Self; 5] =
        [Self::Refused, Self::Error, Self::Warned, Self::Excepted, Self::Admitted];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::Error => "error",
            Self::Warned => "warned",
            Self::Excepted => "excepted",
            Self::Admitted => "admitted",
        }
    }
}

/// Log systems drop fields that are empty, so every such field has a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub schema: Str,
    pub id: Str,
    pub time: Timestamp,
    /// Of the last of `count` like requests.
    pub last_time: Timestamp,
    pub count: u64,
    pub result: DecisionResult,
    #[serde(default)]
    pub cluster: Str,
    #[serde(default)]
    pub replica: Str,
    #[serde(default)]
    pub user: Str,
    pub operation: Str,
    #[serde(default)]
    pub dry_run: bool,
    pub object: RecordedObject,
    /// The controller that the object belongs to, as `Kind/name`.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub workload: Str,
    /// What was answered, if no rule says so.
    #[serde(default)]
    pub message: Str,
    #[serde(default)]
    pub rules: Vec<RuleRecord>,
    /// How many more there were.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted_rules: usize,
    #[serde(default)]
    pub duration_ms: f64,
    /// Whether the whole request is stored beside this.
    #[serde(default)]
    pub kept: bool,
    /// Set if kanon was a shadow. The request was then admitted, whatever the result says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shadow: Option<Box<Shadowed>>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RecordedObject {
    pub api_version: Str,
    pub kind: Str,
    pub namespace: Str,
    pub name: Str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub subresource: Str,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleRecord {
    /// What it did to the request.
    pub result: DecisionResult,
    /// As in a report.
    pub outcome: Str,
    pub policy_kind: Str,
    /// `name`, or `namespace/name`.
    pub policy: Str,
    #[serde(default)]
    pub policy_uid: Str,
    #[serde(default)]
    pub policy_generation: i64,
    #[serde(default)]
    pub rule: Str,
    #[serde(default)]
    pub message: Str,
    /// Each as `namespace/name`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exceptions: Vec<Str>,
    /// Whether the rule would have objected without them, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exceptions_needed: Option<bool>,
}

/// A result, and the policy that caused it if one did.
pub(crate) type Cause = (DecisionResult, Str);

fn restore_integers(value: &mut Value) {
    if let Value::Float(number) = value
        && let Ok(whole) = number.to_string().parse::<i64>()
    {
        *value = whole.into();
    }
    value.as_map_mut().into_iter().flat_map(|it| it.values_mut()).for_each(restore_integers);
    value.as_list_mut().into_iter().flatten().for_each(restore_integers);
}

impl Record {
    pub const SCHEMA: &str = "kanon.decision/v1";

    pub fn decode(value: &Value) -> Result<Self, FormatError> {
        // Log systems take `time` for their own, and know only floats.
        let mut value = value.clone();
        if value.get("time").is_none()
            && let Some(time) = crate::time_of_id(value.str_at(&["id"]))
        {
            value.set_at(&["time"], time.to_string());
        }
        restore_integers(&mut value);
        crate::decode(&value, Self::SCHEMA)
    }

    /// The workload, or else the object itself.
    pub fn workload_name(&self) -> Str {
        let RecordedObject { kind, name, .. } = &self.object;
        if self.workload.is_empty() {
            format!("{kind}/{name}").into()
        } else {
            self.workload.clone()
        }
    }

    /// The gravest first. An error that refuses is both.
    pub(crate) fn causes(&self) -> Vec<Cause> {
        let mut causes = Vec::new();
        for rule in &self.rules {
            let error = (rule.outcome == "error").then_some(DecisionResult::Error);
            let results = [rule.result].into_iter().chain(error);
            causes.extend(results.map(|result| (result, rule.policy.clone())));
        }
        if causes.iter().all(|(result, _)| *result != self.result) {
            causes.push((self.result, Str::default()));
        }
        causes.sort();
        causes.dedup();
        causes
    }

    /// About the bytes that this holds.
    pub(crate) fn weight(&self) -> usize {
        let rule =
            |it: &RuleRecord| 256 + it.policy.len() + it.message.len() + 64 * it.exceptions.len();
        let texts =
            self.user.len() + self.object.name.len() + self.workload.len() + self.message.len();
        let answer = self.shadow.as_ref().and_then(|it| it.answer.as_ref());
        let names =
            answer.map_or(0, |it| it.refused_by.len() + it.warned_by.len() + it.changed.len());
        2 * size_of::<Self>() + texts + 128 * names + self.rules.iter().map(rule).sum::<usize>()
    }
}
