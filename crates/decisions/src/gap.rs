//! What is missing from a period, so that nobody takes silence for an answer.

use std::fmt;

use jiff::Timestamp;
use kanon_value::{Str, Value};
use serde::{Deserialize, Serialize};

use crate::FormatError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GapCause {
    /// A replica had no room for the records.
    Dropped,
    /// It had none for the whole requests.
    NotKept,
    /// It stopped reporting to the database without having stopped in order.
    Lost,
    Expired,
    /// Deleted to stay within the size.
    Evicted,
    /// Its log does not go back that far.
    BeforeLog,
    /// Its log cannot be read, or has no records.
    NoLog,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub schema: Str,
    pub id: Str,
    pub cause: GapCause,
    #[serde(default)]
    pub cluster: Str,
    #[serde(default)]
    pub replica: Str,
    /// `None` if it concerns all of them, and empty for cluster-scoped objects.
    pub namespace: Option<Str>,
    pub from: Timestamp,
    pub to: Timestamp,
    /// Of requests, where that is known.
    pub count: Option<u64>,
}

impl Gap {
    pub const SCHEMA: &str = "kanon.gap/v1";

    pub fn new(cause: GapCause, from: Timestamp, to: Timestamp) -> Self {
        let (cluster, replica, namespace, count) = Default::default();
        let (schema, id) = (Self::SCHEMA.into(), crate::new_id());
        Self { schema, id, cause, cluster, replica, namespace, from, to, count }
    }

    pub fn decode(value: &Value) -> Result<Self, FormatError> {
        crate::decode(value, Self::SCHEMA)
    }

    pub(crate) fn include(&mut self, other: &Self) {
        (self.from, self.to) = (self.from.min(other.from), self.to.max(other.to));
        self.count = self.count.zip(other.count).map(|(own, other)| own.saturating_add(other));
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { replica, from, to, .. } = self;
        let place = match self.namespace.as_deref() {
            None => String::new(),
            Some("") => " of cluster-scoped objects".into(),
            Some(namespace) => format!(" in the namespace {namespace}"),
        };
        let count = self.count.unwrap_or_default();
        let plural = if count == 1 { "" } else { "s" };
        write!(formatter, "from {from:.0} to {to:.0}, ")?;
        match self.cause {
            GapCause::Dropped => {
                write!(formatter, "{replica} dropped {count} decision{plural}{place}")
            }
            GapCause::NotKept => {
                write!(formatter, "{replica} could not keep {count} whole request{plural}{place}")
            }
            GapCause::Lost => write!(
                formatter,
                "decisions of {replica} may be lost: it was killed, or could not reach the database"
            ),
            GapCause::Expired => write!(formatter, "decisions were deleted for their age"),
            GapCause::Evicted => write!(formatter, "decisions{place} were deleted to save space"),
            GapCause::BeforeLog => {
                write!(formatter, "the log of {replica} had not begun, and any earlier one is gone")
            }
            GapCause::NoLog => {
                write!(formatter, "{replica} has no log of decisions that can be read")
            }
        }
    }
}
