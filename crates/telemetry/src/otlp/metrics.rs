//! Metrics as OTLP's `Metric` messages.

use jiff::Timestamp;

use super::{Message, unix_nanos};
use crate::metrics::{Family, Kind, Reading};

const CUMULATIVE: u64 = 2;

/// Keeps a request well under the 4 MiB that collectors accept by default.
const SERIES_PER_MESSAGE: usize = 1000;

/// The series that were counted from `start`, in as many messages as they need.
pub fn encode(family: &Family, start: Timestamp, now: Timestamp) -> Vec<Message> {
    let Reading { bounds, series } = family.read();
    let points: Vec<Message> = (series.into_iter())
        .map(|(labels, point)| {
            let attributes =
                labels.iter().map(|(name, value)| Message::attribute(name, &value.as_str().into()));
            let times =
                Message::default().fixed64(2, unix_nanos(start)).fixed64(3, unix_nanos(now));
            match family.kind {
                Kind::Counter | Kind::Gauge => {
                    times.fixed64(6, point.count).repeated(7, attributes)
                }
                Kind::Histogram => times
                    .fixed64(4, point.count)
                    .fixed64(5, point.sum.to_bits())
                    .packed_fixed64(6, point.buckets.into_iter())
                    .packed_fixed64(7, bounds.iter().map(|bound| bound.to_bits()))
                    .repeated(9, attributes),
            }
        })
        .collect();
    let metric = |points: &[Message]| {
        let data = Message::default().repeated(1, points.iter().cloned());
        let metric = Message::default().bytes(1, family.instrument()).bytes(2, family.help);
        match family.kind {
            Kind::Gauge => metric.bytes(5, data),
            Kind::Counter => metric.bytes(7, data.integer(2, CUMULATIVE).integer(3, 1)),
            Kind::Histogram => metric.bytes(9, data.integer(2, CUMULATIVE)),
        }
    };
    points.chunks(SERIES_PER_MESSAGE).map(metric).collect()
}
