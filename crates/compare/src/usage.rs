//! How long each engine takes to answer and how much memory it holds, from its Pods' own metrics.

use kanon_client::Collection;
use kanon_offline::world::RemoteCluster;
use kanon_value::Value;
use serde::Serialize;

const DURATION: &str = "kyverno_admission_review_duration_seconds_";
const MEMORY: &str = "process_resident_memory_bytes";

/// Since each Pod started.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub pods: usize,
    pub calls: u64,
    pub mean_ms: Option<f64>,
    /// The bound of the histogram's bucket that holds the 99th percentile.
    pub p99_under_ms: Option<f64>,
    /// Of the largest Pod.
    pub memory_bytes: Option<u64>,
    /// Why a Pod's metrics are missing.
    pub unread: Option<String>,
    #[serde(skip)]
    seconds: f64,
    #[serde(skip)]
    buckets: Vec<(f64, u64)>,
}

impl Usage {
    pub fn read(cluster: &RemoteCluster, namespace: &str, label: &str) -> Self {
        let (mut usage, connection) = (Self::default(), cluster.connection());
        let pods =
            cluster.all(&Collection::new("v1", "pods").in_namespace(namespace).labelled(label));
        let pods = pods.map_err(|error| usage.unread = Some(error.to_string())).unwrap_or_default();
        for pod in pods.iter().filter(|pod| pod.str_at(&["status", "phase"]) == "Running") {
            let mut ports =
                pod.list_at(&["spec", "containers"]).iter().flat_map(|it| it.list_at(&["ports"]));
            let port =
                ports.find(|it| it.str_at(&["name"]) == "metrics-port").unwrap_or(&Value::Null);
            let (name, port) = (pod.str_at(&["metadata", "name"]), port.at(&["containerPort"]));
            let path = format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/metrics");
            let lines = connection
                .lookups
                .client()
                .each_line(&path, |it| _ = usage.add(&String::from_utf8_lossy(it)));
            match connection.block_on(lines) {
                Ok(()) => usage.pods += 1,
                Err(error) => usage.unread = Some(error.to_string()),
            }
        }
        usage.finish()
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let (series, number) = line.trim().rsplit_once(' ')?;
        let number: f64 = number.parse().ok()?;
        if series == MEMORY {
            self.memory_bytes = self.memory_bytes.max(Some(number as u64));
        }
        match series.strip_prefix(DURATION)?.split('{').next()? {
            "count" => self.calls += number as u64,
            "sum" => self.seconds += number,
            _ => {
                let bound: f64 = series.rsplit_once("le=\"")?.1.split('"').next()?.parse().ok()?;
                match self.buckets.iter_mut().find(|(known, _)| *known == bound) {
                    Some((_, count)) => *count += number as u64,
                    None => self.buckets.push((bound, number as u64)),
                }
            }
        }
        Some(())
    }

    fn finish(self) -> Self {
        let enough = self
            .buckets
            .iter()
            .filter(|(bound, count)| bound.is_finite() && count * 100 >= self.calls * 99);
        let p99_under_ms = enough.map(|(bound, _)| bound * 1000.0).min_by(f64::total_cmp);
        let mean_ms = (self.calls > 0).then(|| self.seconds * 1000.0 / self.calls as f64);
        Self { mean_ms, p99_under_ms: mean_ms.and(p99_under_ms), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_summed_and_the_largest_memory_counts() {
        let mut usage = Usage::default();
        for (kind, quick, memory) in [("Pod", 100, "1.5e+08"), ("Job", 90, "7")] {
            let lines = [
                format!(r#"{DURATION}bucket{{resource_kind="{kind}",le="0.005"}} {quick}"#),
                format!(r#"{DURATION}bucket{{resource_kind="{kind}",le="0.25"}} 100"#),
                format!(r#"{DURATION}bucket{{resource_kind="{kind}",le="+Inf"}} 100"#),
                format!(r#"{DURATION}sum{{resource_kind="{kind}"}} 0.5"#),
                format!(r#"{DURATION}count{{resource_kind="{kind}"}} 100"#),
                format!("{MEMORY} {memory}"),
            ];
            lines.iter().for_each(|line| _ = usage.add(line));
        }
        let Usage { calls, mean_ms, p99_under_ms, memory_bytes, .. } = usage.finish();
        assert_eq!(
            (calls, mean_ms, p99_under_ms, memory_bytes),
            (200, Some(5.0), Some(250.0), Some(150_000_000))
        );
    }
}
