//! The metrics ConfigMap.

use std::collections::BTreeMap;
use std::time::Duration;

use kanon_value::{Str, Value};
use serde::Deserialize;

pub const DEFAULT_BUCKETS: &[f64] =
    &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 20.0, 25.0, 30.0];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Namespaces {
    include: Option<Vec<Str>>,
    exclude: Option<Vec<Str>>,
}

impl Namespaces {
    pub const ALL: Self = Self { include: None, exclude: None };

    /// What is in no namespace is always counted.
    pub fn admits(&self, namespace: &str) -> bool {
        let [include, exclude] =
            [&self.include, &self.exclude].map(|list| list.as_deref().unwrap_or_default());
        let is_in = |list: &[Str]| list.iter().any(|listed| listed == namespace);
        namespace.is_empty() || !is_in(exclude) && (include.is_empty() || is_in(include))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exposure {
    pub enabled: Option<bool>,
    pub disabled_label_dimensions: Option<Vec<Str>>,
    pub bucket_boundaries: Option<Vec<f64>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub namespaces: Namespaces,
    /// How often counters and histograms start again from nothing.
    pub refresh_interval: Option<Duration>,
    pub buckets: Vec<f64>,
    pub exposure: BTreeMap<Str, Exposure>,
}

impl Config {
    /// Reads a ConfigMap's `data`. A key that is wrong keeps its default, and is logged.
    pub fn parse(data: &Value) -> Self {
        Self {
            namespaces: read(data, "namespaces", |text| {
                serde_json::from_str(text).map_err(|error| error.to_string())
            }),
            refresh_interval: read(data, "metricsRefreshInterval", |text| {
                let interval =
                    kanon_value::duration::parse(text).map_err(|error| error.to_string())?;
                Ok((interval > 0).then(|| {
                    Duration::from_nanos(interval.unsigned_abs()).max(Duration::from_secs(1))
                }))
            }),
            buckets: read(data, "bucketBoundaries", |text| {
                let bounds = text.split(',').map(|bound| bound.trim().parse::<f64>());
                bounds.collect::<Result<_, _>>().map_err(|error| error.to_string())
            }),
            exposure: read(data, "metricsExposure", |text| {
                serde_json::from_str(text).map_err(|error| error.to_string())
            }),
        }
    }

    /// The upper bounds of a histogram's buckets, ascending.
    pub fn buckets_for(&self, exposure: &Exposure) -> Vec<f64> {
        let choices = [exposure.bucket_boundaries.as_deref().unwrap_or_default(), &self.buckets];
        let mut bounds = choices
            .into_iter()
            .find(|bounds| !bounds.is_empty())
            .unwrap_or(DEFAULT_BUCKETS)
            .to_vec();
        bounds.retain(|bound| bound.is_finite());
        bounds.sort_by(f64::total_cmp);
        bounds.dedup();
        bounds
    }
}

fn read<T: Default>(data: &Value, key: &str, parse: fn(&str) -> Result<T, String>) -> T {
    let text = data.str_at(&[key]).trim();
    if text.is_empty() {
        return T::default();
    }
    parse(text).unwrap_or_else(|error| {
        tracing::warn!(
            key,
            error,
            "a key of the metrics ConfigMap is not valid, and keeps its default"
        );
        T::default()
    })
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    #[test]
    fn an_exclusion_beats_an_inclusion() {
        let Config { namespaces, .. } =
            Config::parse(&value!({"namespaces": r#"{"include":["a","b"],"exclude":["b"]}"#}));
        assert_eq!(
            ["a", "b", "c", ""].map(|namespace| namespaces.admits(namespace)),
            [true, false, false, true]
        );
    }

    #[test]
    fn a_bad_key_leaves_the_others_in_force() {
        let data = value!({"namespaces": "{", "bucketBoundaries": "2, 1, 2, NaN", "metricsRefreshInterval": "1h"});
        let config = Config::parse(&data);
        assert_eq!(config.namespaces, Namespaces::ALL);
        assert_eq!(config.buckets_for(&Exposure::default()), [1.0, 2.0]);
        assert_eq!(config.refresh_interval, Some(Duration::from_secs(3600)));
    }
}
