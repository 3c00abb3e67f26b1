//! Results that wait for their write.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_api::report::ReportResult;
use kanon_value::Str;

use crate::history::ReviewedWrite;
use crate::{digest, entries};

#[derive(Debug)]
pub enum Producer {
    /// A review, whose write may not have happened.
    Admission(ReviewedWrite),
    /// The background controller, about the stored object with this UID.
    Background(Str),
}

#[derive(Debug)]
pub struct Batch {
    pub source: Producer,
    pub at: Timestamp,
    pub entries: Vec<ReportResult>,
}

impl Batch {
    pub fn write(&self) -> Option<&ReviewedWrite> {
        if let Producer::Admission(write) = &self.source { Some(write) } else { None }
    }

    /// About the bytes that it takes.
    pub fn weight(&self) -> usize {
        size_of_val(&self.entries[..])
            + entries::size(&self.entries)
            + self.write().map_or(0, ReviewedWrite::weight)
    }

    /// The same for what one rule says of one write to the object with `uid`, however often it is told.
    pub fn identity(&self, uid: &str, entry: &ReportResult) -> Option<u64> {
        let write = self.write()?;
        Some(digest(&(uid, write.replaced_version(), write.is_mutation(), entries::slot(entry))))
    }
}

/// The results of a later write replace those of an earlier one. Within a write the gravest counts:
/// a mutation that is asked for again finds nothing left to do.
pub fn combined<'a>(
    entries: impl Iterator<Item = (&'a Batch, &'a ReportResult)>,
) -> Vec<ReportResult> {
    let (mut writes, mut later) = (BTreeMap::<u64, Vec<ReportResult>>::new(), Vec::new());
    for (batch, entry) in entries {
        let all =
            batch.write().map_or(&mut later, |it| writes.entry(it.replaced_version()).or_default());
        all.push(entry.clone());
    }
    let admitted = writes.into_values().flat_map(entries::consolidated).collect();
    entries::fitted(entries::overlaid(admitted, later))
}

#[cfg(test)]
mod tests {
    use kanon_client::WebhookKind;
    use kanon_engine::Outcome::{Pass, Skip};
    use kanon_engine::{Operation, Origin, Outcome, Request};
    use kanon_telemetry::Reviewed;
    use kanon_value::{Value, value};

    use super::*;
    use crate::fixtures::entry;

    fn batch(operation: Operation, outcome: Outcome) -> Batch {
        let old_object = value!({"metadata": {"resourceVersion": "5"}});
        let at = Timestamp::UNIX_EPOCH;
        let created = Request::create(Origin::Background, Value::Null, "pods");
        let review = Reviewed {
            webhook: WebhookKind::Mutating,
            request: Request { operation, old_object, ..created },
            object: Value::Null,
            results: Vec::new(),
            allowed: true,
            elapsed: Default::default(),
        };
        let source = Producer::Admission(ReviewedWrite::of(&review, at).unwrap());
        Batch { source, at, entries: vec![entry("p", outcome, 0)] }
    }

    #[test]
    fn a_repeated_mutation_does_not_hide_the_first_but_an_update_does() {
        let of = |batches: &[Batch]| combined(batches.iter().map(|it| (it, &it.entries[0])));
        let mut batches = vec![batch(Operation::Create, Pass), batch(Operation::Create, Skip)];
        assert_eq!(of(&batches), [entry("p", Pass, 0)]);
        batches.insert(0, batch(Operation::Update, Skip));
        assert_eq!(of(&batches), [entry("p", Skip, 0)]);
    }
}
