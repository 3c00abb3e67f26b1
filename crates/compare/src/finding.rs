//! A result on which the two engines do not agree, and why.

use jiff::Timestamp;
use kanon_api::meta::ObjectReference;
use kanon_value::Str;
use serde::Serialize;

/// The hint for a fault in an object that has no report. No policy may match it there, or it waits its turn.
pub const NOT_SCANNED: &str = "Kyverno has no report on the object, and may still be at work";

/// What one engine said.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Said {
    /// As in a report, or `none`. For a request: `refused`, `warned`, `mutated` or `admitted`.
    pub result: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub message: Str,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase", tag = "cause", content = "reason")]
pub enum Cause {
    /// With a hint, which may be empty.
    Unexplained(Str),
    /// With its name.
    Deliberate(Str),
    /// It cannot be told from here whether the two would agree.
    Unchecked(Str),
    /// Kyverno's answer is to another question than today's.
    Stale(Str),
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    #[serde(flatten)]
    pub cause: Cause,
    /// Empty if several policies made the object, or the answer names none.
    pub policy: Str,
    pub rule: Str,
    pub resource: ObjectReference,
    /// As `CREATE by USER`; empty for a report's result.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub request: Str,
    /// Of Kyverno's answer.
    pub time: Option<Timestamp>,
    pub kyverno: Said,
    pub kanon: Said,
}

/// Results of reports, or requests. Each counts once, for its gravest cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub same: usize,
    pub deliberate: usize,
    pub unexplained: usize,
    pub stale: usize,
    pub unchecked: usize,
}

impl Tally {
    pub(crate) fn count(&mut self, cause: Option<&Cause>) {
        *match cause {
            None => &mut self.same,
            Some(Cause::Deliberate(_)) => &mut self.deliberate,
            Some(Cause::Unexplained(_)) => &mut self.unexplained,
            Some(Cause::Stale(_)) => &mut self.stale,
            Some(Cause::Unchecked(_)) => &mut self.unchecked,
        } += 1;
    }

    pub fn compared(self) -> usize {
        self.same + self.deliberate + self.unexplained
    }

    pub fn total(self) -> usize {
        self.compared() + self.stale + self.unchecked
    }
}

/// By cause, the gravest first, and then so that like findings stand together.
pub fn sort(findings: &mut [Finding]) {
    fn key(it: &Finding) -> impl Ord {
        let ObjectReference { namespace, kind, name, .. } = &it.resource;
        let results = (it.kyverno.result, it.kanon.result);
        (&it.cause, &it.policy, &it.rule, results, namespace, kind, name, it.time)
    }
    findings.sort_by(|a, b| key(a).cmp(&key(b)));
}
