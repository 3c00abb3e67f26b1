//! Which decisions are wanted, and their sums. Every source of records goes by these.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_value::{Str, wildcard};
use serde::Serialize;

use crate::record::Cause;
use crate::{DecisionResult, Gap, Record};

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub cluster: Option<Str>,
    pub namespace: Option<Str>,
    /// This and `policy` are wildcard patterns.
    pub user: Option<Str>,
    pub policy: Option<Str>,
    /// If empty, all but the requests that were simply admitted.
    pub results: Vec<DecisionResult>,
}

impl Filter {
    pub fn results(&self) -> &[DecisionResult] {
        use DecisionResult::{Error, Excepted, Refused, Warned};
        if self.results.is_empty() { &[Refused, Error, Warned, Excepted] } else { &self.results }
    }

    /// A namespaced policy may be named without its namespace.
    pub(super) fn policies(&self) -> [Str; 2] {
        let pattern = self.policy.as_deref().unwrap_or("*");
        [pattern.into(), format!("*/{pattern}").into()]
    }

    pub fn selects_rule(&self, result: DecisionResult, policy: &str) -> bool {
        self.results().contains(&result)
            && (self.policy.is_none() || wildcard::matches_any(&self.policies(), policy))
    }

    pub fn overlaps(&self, from: Timestamp, to: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= to) && self.until.is_none_or(|until| from < until)
    }

    pub(super) fn selects(&self, record: &Record) -> bool {
        self.overlaps(record.time, record.last_time)
            && self.cluster.as_ref().is_none_or(|it| *it == record.cluster)
            && self.namespace.as_ref().is_none_or(|it| *it == record.object.namespace)
            && self.user.as_ref().is_none_or(|it| wildcard::matches(it, &record.user))
            && record.causes().iter().any(|(result, policy)| self.selects_rule(*result, policy))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
pub enum Dimension {
    Policy,
    User,
    Namespace,
    Workload,
    Cluster,
    Day,
    Hour,
}

impl Dimension {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Policy => "policy",
            Self::User => "user",
            Self::Namespace => "namespace",
            Self::Workload => "workload",
            Self::Cluster => "cluster",
            Self::Day => "day",
            Self::Hour => "hour",
        }
    }
}

/// What is known of one record, or of several that are alike in what is summed.
pub(super) struct Facts {
    pub time: Timestamp,
    pub cluster: Str,
    pub user: Str,
    pub namespace: Str,
    pub workload: Str,
    pub causes: Vec<Cause>,
    pub count: u64,
}

impl Facts {
    pub fn of(record: &Record) -> Self {
        Self {
            time: record.time,
            cluster: record.cluster.clone(),
            user: record.user.clone(),
            namespace: record.object.namespace.clone(),
            workload: record.workload_name(),
            causes: record.causes(),
            count: record.count,
        }
    }
}

/// Requests by result.
pub type Counts = BTreeMap<DecisionResult, u64>;

#[derive(Debug, Default)]
pub struct Sums {
    /// Each request counts once, under the gravest of its results that the filter selects.
    pub total: Counts,
    /// By the values of the dimensions. A request counts for each of its policies.
    pub groups: BTreeMap<Vec<Str>, Counts>,
}

impl Sums {
    pub(super) fn add(&mut self, mut facts: Facts, filter: &Filter, by: &[Dimension]) {
        let count = |counts: &mut Counts, result| {
            let known: &mut u64 = counts.entry(result).or_default();
            *known = known.saturating_add(facts.count);
        };
        facts.causes.retain(|(result, policy)| filter.selects_rule(*result, policy));
        let Some((gravest, _)) = facts.causes.first() else { return };
        count(&mut self.total, *gravest);
        let mut counted = Vec::new();
        for (result, policy) in &facts.causes {
            let value = |dimension: &Dimension| match dimension {
                Dimension::Policy => policy.clone(),
                Dimension::User => facts.user.clone(),
                Dimension::Namespace => facts.namespace.clone(),
                Dimension::Workload if facts.namespace.is_empty() => facts.workload.clone(),
                Dimension::Workload => format!("{}/{}", facts.namespace, facts.workload).into(),
                Dimension::Cluster => facts.cluster.clone(),
                Dimension::Day => facts.time.strftime("%F").to_string().into(),
                Dimension::Hour => facts.time.strftime("%FT%H:00Z").to_string().into(),
            };
            let key = Vec::from_iter(by.iter().map(value));
            if !counted.contains(&key) {
                count(self.groups.entry(key.clone()).or_default(), *result);
                counted.push(key);
            }
        }
    }
}

/// The part of the wanted period that a source could see.
#[derive(Clone, Debug, Serialize)]
pub struct Period {
    /// Both are `None` if it saw none of it.
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub gaps: Vec<Gap>,
}

impl Period {
    /// Gaps that are alike become one.
    pub(super) fn new(
        seen: Option<(Timestamp, Timestamp)>,
        gaps: impl IntoIterator<Item = Gap>,
        filter: &Filter,
    ) -> Self {
        let is_relevant = |gap: &Gap| {
            filter.overlaps(gap.from, gap.to)
                && filter
                    .cluster
                    .as_ref()
                    .is_none_or(|it| gap.cluster.is_empty() || *it == gap.cluster)
                && filter.namespace.as_ref().zip(gap.namespace.as_ref()).is_none_or(|(a, b)| a == b)
        };
        let mut merged = BTreeMap::<_, Gap>::new();
        for gap in gaps.into_iter().filter(is_relevant) {
            let key = (gap.cause, gap.cluster.clone(), gap.replica.clone(), gap.namespace.clone());
            merged.entry(key).and_modify(|known| known.include(&gap)).or_insert(gap);
        }
        let seen = seen.filter(|(from, to)| filter.overlaps(*from, *to));
        Self {
            from: seen.map(|(from, _)| filter.since.map_or(from, |since| since.max(from))),
            to: seen.map(|(_, to)| filter.until.map_or(to, |until| until.min(to))),
            gaps: merged.into_values().collect(),
        }
    }
}
