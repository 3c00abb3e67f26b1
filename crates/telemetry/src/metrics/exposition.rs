//! Prometheus' text format.

use std::fmt::{self, Write};

use super::family::{Family, Kind, Labels, Point, Reading};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A histogram that has all the series that it may have comes to some 50 MB.
const SERIES_PER_PIECE: usize = 16;

/// A metric's text, of which only one piece is in memory at a time.
pub fn pieces(family: &Family) -> impl Iterator<Item = String> + Send + use<> {
    let (&Family { name, kind, help, .. }, Reading { bounds, series }) = (family, family.read());
    let type_name = match kind {
        Kind::Counter => "counter",
        Kind::Gauge => "gauge",
        Kind::Histogram => "histogram",
    };
    let heading =
        (!series.is_empty()).then(|| format!("# HELP {name} {help}\n# TYPE {name} {type_name}\n"));
    let mut series = series.into_iter();
    heading.into_iter().chain(std::iter::from_fn(move || {
        let mut text = String::new();
        for (labels, point) in series.by_ref().take(SERIES_PER_PIECE) {
            let labels = label_list(&labels);
            // Writing to a string cannot fail.
            let _ = match kind {
                Kind::Histogram => write_histogram(&mut text, name, &labels, &bounds, &point),
                _ => writeln!(text, "{name}{{{labels}}} {}", point.count),
            };
        }
        (!text.is_empty()).then_some(text)
    }))
}

/// Under the name that every Prometheus client gives it. Empty on a system without `/proc`.
pub fn memory() -> String {
    const NAME: &str = "process_resident_memory_bytes";
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    let kibibytes = resident.and_then(|number| number.trim().parse::<u64>().ok());
    kibibytes.map_or_else(String::new, |it| {
        format!("# HELP {NAME} Resident memory.\n# TYPE {NAME} gauge\n{NAME} {}\n", it << 10)
    })
}

fn write_histogram(
    text: &mut String,
    name: &str,
    labels: &str,
    bounds: &[f64],
    point: &Point,
) -> fmt::Result {
    let Point { count, sum, buckets } = point;
    let (comma, mut below) = (if labels.is_empty() { "" } else { "," }, 0);
    for (bound, within) in bounds.iter().zip(buckets) {
        below += within;
        writeln!(text, "{name}_bucket{{{labels}{comma}le=\"{bound}\"}} {below}")?;
    }
    writeln!(text, "{name}_bucket{{{labels}{comma}le=\"+Inf\"}} {count}")?;
    writeln!(text, "{name}_sum{{{labels}}} {sum}\n{name}_count{{{labels}}} {count}")
}

fn label_list(labels: &Labels) -> String {
    let escaped =
        |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    labels
        .iter()
        .map(|(name, value)| format!("{name}=\"{}\"", escaped(value)))
        .collect::<Vec<_>>()
        .join(",")
}

#[cfg(test)]
mod tests {
    use super::super::config::Config;
    use super::*;

    #[test]
    fn buckets_are_cumulative_and_values_are_escaped() {
        let family = Family::new(Kind::Histogram, "wait_seconds", "Waits.", &["rule"]);
        family.configure(&Config { buckets: vec![1.0, 2.5], ..Config::default() });
        for seconds in [1.0, 2.0, 9.0] {
            family.observe(&["a\"\\\n"], seconds);
        }
        let expected = r#"# HELP wait_seconds Waits.
# TYPE wait_seconds histogram
wait_seconds_bucket{rule="a\"\\\n",le="1"} 1
wait_seconds_bucket{rule="a\"\\\n",le="2.5"} 2
wait_seconds_bucket{rule="a\"\\\n",le="+Inf"} 3
wait_seconds_sum{rule="a\"\\\n"} 12
wait_seconds_count{rule="a\"\\\n"} 3
"#;
        assert_eq!(String::from_iter(pieces(&family)), expected);
    }

    #[test]
    fn a_large_metric_comes_whole_and_in_small_pieces() {
        let family = Family::new(Kind::Histogram, "wait_seconds", "Waits.", &["rule"]);
        family.configure(&Config::default());
        (0..1000).for_each(|number| family.observe(&[&number.to_string()], 1.0));
        assert!(pieces(&family).all(|it| it.len() < 32 << 10));
        assert_eq!(String::from_iter(pieces(&family)).matches("_count{").count(), 1000);
    }
}
