//! Prometheus' text format.

use std::fmt::{self, Write};

use super::family::{Family, Kind, Labels, Reading};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn render(families: &[&Family]) -> String {
    let mut text = String::new();
    for family in families {
        // Writing to a string cannot fail.
        let _ = write_family(&mut text, family);
    }
    text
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

fn write_family(text: &mut String, family: &Family) -> fmt::Result {
    let (name, Reading { bounds, series }) = (family.name, family.read());
    if series.is_empty() {
        return Ok(());
    }
    let kind = match family.kind {
        Kind::Counter => "counter",
        Kind::Gauge => "gauge",
        Kind::Histogram => "histogram",
    };
    writeln!(text, "# HELP {name} {}\n# TYPE {name} {kind}", family.help)?;
    for (labels, point) in &series {
        let labels = label_list(labels);
        if family.kind != Kind::Histogram {
            writeln!(text, "{name}{{{labels}}} {}", point.count)?;
            continue;
        }
        let (comma, mut below) = (if labels.is_empty() { "" } else { "," }, 0);
        for (bound, count) in bounds.iter().zip(&point.buckets) {
            below += count;
            writeln!(text, "{name}_bucket{{{labels}{comma}le=\"{bound}\"}} {below}")?;
        }
        writeln!(text, "{name}_bucket{{{labels}{comma}le=\"+Inf\"}} {}", point.count)?;
        writeln!(
            text,
            "{name}_sum{{{labels}}} {}\n{name}_count{{{labels}}} {}",
            point.sum, point.count
        )?;
    }
    Ok(())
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
        assert_eq!(render(&[&family]), expected);
    }
}
