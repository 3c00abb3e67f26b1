//! What admission decided, for whoever asks later.
//!
//! A [`Recorder`] makes a [`Record`] of each call that matters, and hands it to the log and to a
//! store, which may also get the [`KeptRequest`]. [`history`] reads them back from any of those.

mod call;
mod database;
mod flags;
mod folding;
mod gap;
pub mod history;
mod keeper;
mod kept;
mod mask;
mod record;
mod recorder;
pub mod shadow;
mod store;

pub use call::{Call, Evidence};
pub use database::{DatabaseError, DatabaseUrl};
pub use flags::{DecisionFlags, cluster_name};
pub use gap::{Gap, GapCause};
pub use keeper::Keeper;
pub use kept::{KeptAnswer, KeptPolicies, KeptRequest};
pub use record::{DecisionResult, Record, RuleRecord};
pub use recorder::{Recorder, Ticket};

/// Why a stored line or row cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("{0}")]
    Invalid(String),
    #[error("its schema is {0}, which a newer kanon wrote")]
    Newer(String),
}

impl FormatError {
    fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }
}

/// Reads `value`, which must be of `schema`.
fn decode<'a, T: serde::Deserialize<'a>>(
    value: &'a kanon_value::Value,
    schema: &str,
) -> Result<T, FormatError> {
    match value.str_at(&["schema"]) {
        "" => Err(FormatError::invalid("it has no schema")),
        found if found != schema => Err(FormatError::Newer(found.into())),
        _ => T::deserialize(value).map_err(FormatError::invalid),
    }
}

fn encode(data: &impl serde::Serialize) -> String {
    // These types have only strings as keys, so this cannot fail.
    serde_json::to_string(data).unwrap_or_default()
}

/// To the millisecond, which every store keeps exactly.
fn now() -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(jiff::Timestamp::now().as_millisecond()).unwrap_or_default()
}

/// Sorts by time, which keeps a database's index compact.
fn new_id() -> kanon_value::Str {
    format!("{:08x}{:012x}", now().as_second(), fastrand::u64(..1 << 48)).into()
}

fn time_of_id(id: &str) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_second(i64::from_str_radix(id.get(..8)?, 16).ok()?).ok()
}
