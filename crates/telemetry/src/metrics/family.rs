//! One metric and its series. The ConfigMap changes labels and buckets while the process runs, and
//! OTLP reads the values back; Prometheus' client library allows neither.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

use kanon_value::Str;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::config::{Config, DEFAULT_BUCKETS};
use crate::shortened;

/// Label values come from requests, so each metric has at most this many series, and one more for the rest.
pub const MAX_SERIES: usize = 10_000;

/// Longer than any name that Kubernetes stores.
const MAX_VALUE_BYTES: usize = 256;
const OVERFLOW_LABEL: &str = "otel_metric_overflow";

/// Tenants choose label values, and must not be able to choose those that count as another's.
static KEYS: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Point {
    /// A counter's or gauge's value, or how many observations a histogram has.
    pub count: u64,
    pub sum: f64,
    /// Observations per bucket, not cumulative. The last has no upper bound.
    pub buckets: Vec<u64>,
}

impl Point {
    fn absorb(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.buckets.resize(self.buckets.len().max(other.buckets.len()), 0);
        self.buckets.iter_mut().zip(&other.buckets).for_each(|(total, part)| *total += part);
    }
}

#[derive(Clone)]
struct Series {
    values: Box<[Str]>,
    point: Point,
    /// Its count when it was last found to be about something that is gone.
    departed_at: Option<u64>,
}

/// The namespace that a series is charged to.
fn namespace_of<'a>(labels: &[&str], values: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut pairs = labels.iter().zip(values);
    pairs.find(|(label, value)| label.ends_with("_namespace") && !value.is_empty()).map(|it| it.1)
}

struct State {
    enabled: bool,
    /// One bit for each label that is left out.
    hidden: u32,
    bounds: Cow<'static, [f64]>,
    /// By the hash of the label values.
    series: FxHashMap<u64, Series>,
    /// How many of them each namespace has caused.
    caused: FxHashMap<Str, usize>,
    overflow: Point,
}

/// The label values that tell a series from the others.
#[derive(Clone, Copy)]
struct SeriesKey<'a> {
    values: &'a [&'a str],
    hidden: u32,
    hash: u64,
}

impl<'a> SeriesKey<'a> {
    fn new(values: &'a [&'a str], hidden: u32) -> Self {
        let (key, mut hasher) = (Self { values, hidden, hash: 0 }, KEYS.build_hasher());
        key.shown().for_each(|value| value.hash(&mut hasher));
        Self { hash: hasher.finish(), ..key }
    }

    fn shown(self) -> impl Iterator<Item = &'a str> {
        let values = self.values.iter().enumerate();
        values.map(move |(index, value)| if self.hidden >> index & 1 == 1 { "" } else { *value })
    }
}

impl State {
    fn point(&mut self, labels: &[&str], key: SeriesKey<'_>) -> &mut Point {
        if !self.series.contains_key(&key.hash)
            && !self.make_room(namespace_of(labels, key.shown()))
        {
            return &mut self.overflow;
        }
        let bounded = |value: &str| shortened(value.into(), MAX_VALUE_BYTES);
        let new = || Series {
            values: key.shown().map(bounded).collect(),
            point: Point::default(),
            departed_at: None,
        };
        &mut self.series.entry(key.hash).or_insert_with(new).point
    }

    /// Counts one event, which for a histogram took `seconds`.
    fn record(&mut self, labels: &[&str], key: SeriesKey<'_>, seconds: Option<f64>) {
        if !self.enabled {
            return;
        }
        let buckets = self.bounds.len() + 1;
        let timed = seconds.map(|it| (it, self.bounds.iter().take_while(|end| **end < it).count()));
        let point = self.point(labels, key);
        point.count += 1;
        if let Some((seconds, bucket)) = timed {
            point.sum += seconds;
            point.buckets.resize(buckets, 0);
            point.buckets.get_mut(bucket).into_iter().for_each(|count| *count += 1);
        }
    }

    /// A namespace gets a new series only while it has fewer than are free, so some always are.
    fn make_room(&mut self, namespace: Option<&str>) -> bool {
        let free = MAX_SERIES.saturating_sub(self.series.len());
        let Some(namespace) = namespace.filter(|_| free > 0) else { return free > 0 };
        let caused = self.caused.entry(shortened(namespace.into(), MAX_VALUE_BYTES)).or_default();
        let has_room = *caused < free;
        *caused += usize::from(has_room);
        has_room
    }

    fn clear(&mut self) {
        (self.series, self.caused, self.overflow) = Default::default();
    }
}

pub type Labels = Vec<(&'static str, Str)>;

/// A metric's series at one moment.
pub struct Reading {
    pub bounds: Vec<f64>,
    pub series: BTreeMap<Labels, Point>,
}

pub struct Family {
    pub kind: Kind,
    /// As Prometheus shows it.
    pub name: &'static str,
    pub help: &'static str,
    labels: &'static [&'static str],
    state: Mutex<State>,
}

impl Family {
    /// It records nothing until it is configured.
    pub const fn new(
        kind: Kind,
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
    ) -> Self {
        let state = State {
            enabled: false,
            hidden: 0,
            bounds: Cow::Borrowed(DEFAULT_BUCKETS),
            series: FxHashMap::with_hasher(FxBuildHasher),
            caused: FxHashMap::with_hasher(FxBuildHasher),
            overflow: Point { count: 0, sum: 0.0, buckets: Vec::new() },
        };
        Self { kind, name, help, labels, state: Mutex::new(state) }
    }

    /// The name in OTLP, where a counter has no suffix.
    pub fn instrument(&self) -> &'static str {
        let has_suffix = self.kind == Kind::Counter && self.name != "kyverno_breaker_total";
        self.name.strip_suffix("_total").filter(|_| has_suffix).unwrap_or(self.name)
    }

    pub fn configure(&self, config: &Config) {
        let exposure =
            [self.name, self.instrument()].into_iter().find_map(|name| config.exposure.get(name));
        let exposure = exposure.cloned().unwrap_or_default();
        let is_hidden = |label: &str| {
            exposure.disabled_label_dimensions.iter().flatten().any(|name| name == label)
        };
        let bounds = config.buckets_for(&exposure);
        let mut state = self.state.lock();
        state.enabled = exposure.enabled != Some(false);
        state.hidden =
            self.labels.iter().rev().fold(0, |bits, label| bits << 1 | u32::from(is_hidden(label)));
        if self.kind == Kind::Histogram && *state.bounds != *bounds {
            state.clear();
            state.bounds = bounds.into();
        }
    }

    /// `values` are in the order of the labels. An empty one leaves its label out.
    pub fn increment(&self, values: &[&str]) {
        self.record(values, None);
    }

    pub fn observe(&self, values: &[&str], seconds: f64) {
        self.record(values, Some(seconds));
    }

    fn record(&self, values: &[&str], seconds: Option<f64>) {
        let state = &mut *self.state.lock();
        state.record(self.labels, SeriesKey::new(values, state.hidden), seconds);
    }

    /// For many events in a row, which this counts and `histogram` times under the same labels.
    pub fn timed_by(&self, histogram: &Self) -> impl FnMut(&[&str], f64) {
        let (mut counts, mut times) = (self.state.lock(), histogram.state.lock());
        move |values, seconds| {
            let mut key = SeriesKey::new(values, counts.hidden);
            counts.record(self.labels, key, None);
            if times.hidden != key.hidden {
                key = SeriesKey::new(values, times.hidden);
            }
            times.record(histogram.labels, key, Some(seconds));
        }
    }

    /// Replaces a gauge's series with those that `fill` sets. They keep every label, because they
    /// are not set again when the ConfigMap changes.
    pub fn replace(&self, fill: impl FnOnce(&mut dyn FnMut(&[&str], u64))) {
        let mut state = self.state.lock();
        state.clear();
        fill(&mut |values, count| {
            state.point(self.labels, SeriesKey::new(values, 0)).count += count
        });
    }

    pub fn reset(&self) {
        if self.kind != Kind::Gauge {
            self.state.lock().clear();
        }
    }

    /// Drops the series that had a label's value for which `is_gone` holds at the last call too, and
    /// have not changed since. A scrape between two calls therefore sees their last counts.
    pub fn forget_departed(&self, is_gone: &dyn Fn(&str, &str) -> bool) {
        if self.kind == Kind::Gauge {
            return;
        }
        let State { series, caused, .. } = &mut *self.state.lock();
        series.retain(|_, Series { values, point, departed_at }| {
            let mut pairs = self.labels.iter().zip(&*values);
            let has_departed =
                pairs.any(|(label, value)| !value.is_empty() && is_gone(label, value));
            let before = std::mem::replace(departed_at, has_departed.then_some(point.count));
            let stays = before.is_none() || before != *departed_at;
            let namespace = namespace_of(self.labels, values.iter().map(Str::as_str));
            if let Some(count) = namespace.filter(|_| !stays).and_then(|it| caused.get_mut(it)) {
                *count = count.saturating_sub(1);
            }
            stays
        });
        caused.retain(|_, count| *count > 0);
    }

    pub fn read(&self) -> Reading {
        // Requests wait for this lock, so sorting happens outside it.
        let state = self.state.lock();
        let (hidden, bounds, overflow) =
            (state.hidden, state.bounds.to_vec(), state.overflow.clone());
        let Some(copied) =
            state.enabled.then(|| state.series.values().cloned().collect::<Vec<_>>())
        else {
            return Reading { bounds, series: BTreeMap::new() };
        };
        drop(state);
        let mut series = BTreeMap::<Labels, Point>::new();
        for Series { values, point, .. } in copied {
            let pairs = self.labels.iter().copied().zip(values).enumerate();
            let shown =
                pairs.filter(|(index, (_, value))| hidden >> index & 1 == 0 && !value.is_empty());
            series.entry(shown.map(|(_, pair)| pair).collect()).or_default().absorb(&point);
        }
        if overflow.count > 0 {
            series.insert(vec![(OVERFLOW_LABEL, "true".into())], overflow);
        }
        Reading { bounds, series }
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn counter() -> Family {
        let family = Family::new(Kind::Counter, "requests_total", "", &["kind", "namespace"]);
        family.configure(&Config::default());
        family
    }

    #[test]
    fn series_beyond_the_limit_are_counted_together() {
        let family = counter();
        (0..MAX_SERIES + 5).for_each(|number| family.increment(&["Pod", &number.to_string()]));
        family.increment(&["Pod", "0"]);
        let series = family.read().series;
        assert_eq!(series.len(), MAX_SERIES + 1);
        assert_eq!(series[&vec![(OVERFLOW_LABEL, "true".into())]].count, 5);
        assert_eq!(series[&vec![("kind", "Pod".into()), ("namespace", "0".into())]].count, 2);
    }

    #[test]
    fn hiding_a_label_merges_its_series_and_loses_no_count() {
        for name in ["requests", "requests_total"] {
            let family = counter();
            family.increment(&["Pod", "a"]);
            let exposure = format!(r#"{{"{name}":{{"disabledLabelDimensions":["namespace"]}}}}"#);
            family.configure(&Config::parse(&value!({"metricsExposure": exposure})));
            family.increment(&["Pod", "b"]);
            let counts: Vec<_> = family
                .read()
                .series
                .into_iter()
                .map(|(labels, point)| (labels, point.count))
                .collect();
            assert_eq!(counts, [(vec![("kind", "Pod".into())], 2)]);
        }
    }

    #[test]
    fn a_counter_and_its_histogram_each_hide_their_own_labels() {
        let (counts, labels) = (counter(), &["kind", "namespace"]);
        let times = Family::new(Kind::Histogram, "times", "", labels);
        let exposure = r#"{"times":{"disabledLabelDimensions":["kind"],"bucketBoundaries":[1,2]}}"#;
        times.configure(&Config::parse(&value!({"metricsExposure": exposure})));
        for (kind, seconds) in [("Pod", 1.0), ("Job", 2.5)] {
            counts.timed_by(&times)(&[kind, "a"], seconds);
        }
        assert_eq!(counts.read().series.len(), 2);
        let point = Point { count: 2, sum: 3.5, buckets: vec![1, 0, 1] };
        assert_eq!(times.read().series, [(vec![("namespace", "a".into())], point)].into());
    }

    #[test]
    fn the_series_of_what_is_gone_make_room_once_they_rest() {
        let family = Family::new(Kind::Counter, "results_total", "", &["rule", "policy_namespace"]);
        family.configure(&Config::default());
        let fill = |prefix: &str| {
            (0..MAX_SERIES / 2).for_each(|it| family.increment(&[&format!("{prefix}{it}"), "a"]))
        };
        let forget = || family.forget_departed(&|_, value| value.starts_with("gone"));
        fill("gone");
        forget();
        assert_eq!(family.read().series.len(), MAX_SERIES / 2);
        family.increment(&["gone0", "a"]);
        forget();
        assert_eq!(Vec::from_iter(family.read().series.into_values().map(|it| it.count)), [2]);
        forget();
        fill("new");
        forget();
        forget();
        assert!(family.read().series.values().map(|it| it.count).eq([1; MAX_SERIES / 2]));
    }

    #[test]
    fn a_disabled_metric_shows_nothing() {
        let family = counter();
        family.increment(&["Pod", "a"]);
        family.configure(&Config::parse(
            &value!({"metricsExposure": r#"{"requests":{"enabled":false}}"#}),
        ));
        assert!(family.read().series.is_empty());
    }

    #[test]
    fn one_namespace_leaves_series_for_the_others() {
        let family = Family::new(Kind::Counter, "results_total", "", &["rule", "policy_namespace"]);
        family.configure(&Config::default());
        (0..MAX_SERIES).for_each(|number| family.increment(&[&number.to_string(), "a"]));
        family.increment(&["r", "b"]);
        let series = family.read().series;
        assert_eq!(series[&vec![(OVERFLOW_LABEL, "true".into())]].count, MAX_SERIES as u64 / 2);
        assert_eq!(series[&vec![("rule", "r".into()), ("policy_namespace", "b".into())]].count, 1);
    }
}
