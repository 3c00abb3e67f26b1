//! The decisions in some logs or files, in memory.

use jiff::Timestamp;
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use super::{Filter, Period};
use crate::{FormatError, Gap, KeptPolicies, KeptRequest, Record};

/// Whatever is read twice counts once.
#[derive(Default)]
pub struct Archive {
    records: FxHashMap<Str, Record>,
    gaps: FxHashMap<Str, Gap>,
    /// The texts of kept requests and policies, which are parsed when they are needed.
    texts: FxHashMap<Str, Box<str>>,
    seen: Option<(Timestamp, Timestamp)>,
}

impl Archive {
    /// Takes a line of a store's file as it is, if it is one of the large ones.
    pub(super) fn add_text(&mut self, line: &str) -> bool {
        let id = [KeptRequest::SCHEMA, KeptPolicies::SCHEMA].iter().find_map(|schema| {
            let rest = line.strip_prefix(r#"{"schema":""#)?.strip_prefix(schema)?;
            Some(rest.strip_prefix(r#"","id":""#)?.split_once('"')?.0)
        });
        id.map(|id| self.texts.insert(id.into(), line.into())).is_some()
    }

    pub(super) fn add(&mut self, value: &Value) -> Result<(), FormatError> {
        match value.str_at(&["schema"]) {
            KeptRequest::SCHEMA | KeptPolicies::SCHEMA => {
                self.texts.insert(value.str_at(&["id"]).into(), value.to_string().into());
            }
            Gap::SCHEMA => self.add_gap(Gap::decode(value)?),
            _ => {
                let record = Record::decode(value)?;
                self.note_seen(record.time, record.last_time);
                if self.records.get(&record.id).is_none_or(|known| known.count < record.count) {
                    self.records.insert(record.id.clone(), record);
                }
            }
        }
        Ok(())
    }

    pub(super) fn add_gap(&mut self, gap: Gap) {
        self.gaps.insert(gap.id.clone(), gap);
    }

    pub(super) fn note_seen(&mut self, from: Timestamp, to: Timestamp) {
        let (earliest, latest) = self.seen.unwrap_or((from, to));
        self.seen = Some((earliest.min(from), latest.max(to)));
    }

    pub(super) fn period(&self, filter: &Filter) -> Period {
        let is_unknown = filter
            .cluster
            .as_ref()
            .is_some_and(|name| self.records.values().all(|it| it.cluster != *name));
        Period::new(self.seen.filter(|_| !is_unknown), self.gaps.values().cloned(), filter)
    }

    /// The oldest first.
    pub fn select(&self, filter: &Filter) -> Vec<&Record> {
        let mut records = Vec::from_iter(self.records.values().filter(|it| filter.selects(it)));
        records.sort_unstable_by_key(|record| (record.time, &record.id));
        records
    }

    pub(super) fn record(&self, id: &str) -> Option<&Record> {
        self.records.get(id)
    }

    pub(super) fn text(&self, id: &str) -> Option<&str> {
        self.texts.get(id).map(AsRef::as_ref)
    }
}
