//! What admission refused, over time.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kanon_decisions::DecisionResult;
use kanon_decisions::history::{Dimension, Filter, History, Period};
use kanon_value::Str;
use serde::Serialize;

use crate::diagnostic::Result;
use crate::load::describe_period;

const DEFAULT_PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);
/// A longer period is counted by the day.
const LONGEST_BY_HOUR: SignedDuration = SignedDuration::from_hours(72);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusals {
    period: Period,
    /// The period in words.
    pub notes: Vec<String>,
    interval: Dimension,
    pub all: Series,
    /// The most refusals first. A request counts for each policy that refused it.
    pub policies: Vec<Series>,
    pub users: Vec<Series>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Series {
    pub name: Str,
    pub total: u64,
    /// By the day or the hour.
    over_time: BTreeMap<Str, u64>,
}

impl Refusals {
    pub fn new(history: &History, filter: Filter) -> Result<Self> {
        let end = filter.until.unwrap_or_else(Timestamp::now);
        let since = filter.since.or(end.checked_sub(DEFAULT_PERIOD).ok());
        let filter = Filter { since, results: vec![DecisionResult::Refused], ..filter };
        let period = history.period(&filter)?;
        let is_short = period
            .from
            .zip(period.to)
            .is_some_and(|(from, to)| to.duration_since(from) <= LONGEST_BY_HOUR);
        let interval = if is_short { Dimension::Hour } else { Dimension::Day };
        let series = |by: &[Dimension]| -> Result<Vec<Series>> {
            let mut all = BTreeMap::<Str, Series>::new();
            for (key, counts) in history.sums(&filter, &[&[interval], by].concat())?.groups {
                let [time, name] = [0, 1].map(|index| key.get(index).cloned().unwrap_or_default());
                let (series, count) = (all.entry(name.clone()).or_default(), counts.values().sum());
                (series.name, series.total) = (name, series.total.saturating_add(count));
                series.over_time.insert(time, count);
            }
            let mut all = Vec::from_iter(all.into_values());
            all.sort_by_key(|series| std::cmp::Reverse(series.total));
            Ok(all)
        };
        Ok(Self {
            all: series(&[])?.pop().unwrap_or_default(),
            policies: series(&[Dimension::Policy])?,
            users: series(&[Dimension::User])?,
            notes: describe_period(&period, &filter),
            period,
            interval,
        })
    }
}
