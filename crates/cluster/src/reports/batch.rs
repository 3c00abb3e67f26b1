//! Results that wait for their write, and how to tell that it happened.

use jiff::{SignedDuration, Timestamp};
use kanon_engine::report::Entry;
use kanon_engine::{Operation, Request};
use kanon_value::{Str, Value};

use super::{content_digest, entries};
use crate::metadata;

/// How far this process's clock may be ahead of the API server's.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(10);

/// The write that some results are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Create,
    /// With the content's hash before and after.
    Update(u64, u64),
    /// The background controller's, on an object that it has read.
    Done,
}

impl Write {
    pub fn of(request: &Request, object: &Value) -> Option<Self> {
        match request.operation {
            Operation::Create if request.subresource.is_empty() => Some(Self::Create),
            Operation::Update => {
                Some(Self::Update(content_digest(&request.old_object), content_digest(object)))
            }
            _ => None,
        }
    }

    /// Whether both could be one request, as two webhooks saw it.
    pub fn is_like(self, other: Self) -> bool {
        matches!((self, other), (Self::Create, Self::Create))
            || matches!((self, other), (Self::Update(a, _), Self::Update(b, _)) if a == b)
    }
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub write: Write,
    /// Empty if it was not known yet.
    pub uid: Str,
    pub at: Timestamp,
    pub entries: Vec<Entry>,
}

impl Batch {
    pub fn has_happened_to(&self, stored: &Value) -> bool {
        let created = stored.str_at(&["metadata", "creationTimestamp"]).parse::<Timestamp>();
        let is_same = self.uid == metadata::uid(stored);
        match self.write {
            Write::Create if self.uid.is_empty() => {
                created.is_ok_and(|time| self.at.duration_since(time) <= CLOCK_SKEW)
            }
            Write::Update(before, after) => {
                is_same && (before == after || content_digest(stored) != before)
            }
            Write::Create | Write::Done => is_same,
        }
    }
}

/// Later results replace earlier ones, except within a creation: a mutation that is asked for again
/// finds nothing left to do.
pub fn combined<'a>(batches: impl Iterator<Item = &'a Batch>) -> Vec<Entry> {
    let (creation, later): (Vec<&Batch>, Vec<&Batch>) =
        batches.partition(|batch| batch.write == Write::Create);
    let created = entries::consolidated(
        creation.into_iter().flat_map(|batch| batch.entries.clone()).collect(),
    );
    entries::overlaid(created, later.into_iter().flat_map(|batch| batch.entries.clone()))
}

#[cfg(test)]
mod tests {
    use kanon_engine::Outcome::{Fail, Pass, Skip};
    use kanon_value::value;

    use super::super::fixtures::entry;
    use super::*;

    fn batch(write: Write, uid: &str, second: i64, entries: Vec<Entry>) -> Batch {
        Batch { write, uid: uid.into(), at: Timestamp::from_second(second).unwrap(), entries }
    }

    fn stored(replicas: i64) -> Value {
        value!({"metadata": {"uid": "1", "creationTimestamp": "1970-01-01T00:01:40Z"}, "spec": {"replicas": replicas}})
    }

    #[test]
    fn a_creation_is_not_confirmed_by_an_older_object_of_that_name() {
        let confirmed = [("1", 100), ("2", 100), ("", 100), ("", 500)].map(|(uid, second)| {
            batch(Write::Create, uid, second, Vec::new()).has_happened_to(&stored(1))
        });
        assert_eq!(confirmed, [true, false, true, false]);
    }

    #[test]
    fn an_update_is_confirmed_once_the_object_has_moved_on() {
        let update = batch(
            Write::Update(content_digest(&stored(1)), content_digest(&stored(2))),
            "1",
            0,
            Vec::new(),
        );
        let mut with_status = stored(1);
        with_status.set_at(&["status", "ready"], true);
        assert_eq!(
            [stored(1), with_status, stored(2)].map(|object| update.has_happened_to(&object)),
            [false, false, true]
        );
    }

    #[test]
    fn a_repeated_mutation_does_not_hide_the_first_but_an_update_does() {
        let mut batches = vec![
            batch(Write::Create, "", 0, vec![entry("p", Pass, 0)]),
            batch(Write::Create, "", 0, vec![entry("p", Skip, 0)]),
        ];
        assert_eq!(combined(batches.iter()), [entry("p", Pass, 0)]);
        batches.push(batch(Write::Update(1, 2), "1", 0, vec![entry("p", Fail, 0)]));
        assert_eq!(combined(batches.iter()), [entry("p", Fail, 0)]);
    }
}
