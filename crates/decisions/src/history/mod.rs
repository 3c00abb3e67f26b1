//! Reads decisions back: from Pods' logs, from files, or from the database.

mod archive;
mod database;
mod exports;
mod pods;
mod query;

use kanon_value::Str;

pub use self::archive::Archive;
pub use self::database::Database;
pub use self::exports::LineError;
pub use self::pods::{PodLogs, PodLogsError};
use self::query::Facts;
pub use self::query::{Counts, Dimension, Filter, Period, Sums};
use crate::{DatabaseError, FormatError, KeptPolicies, Record};

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error("cannot read the decision {id}: {cause}")]
    Unreadable { id: Str, cause: FormatError },
    #[error("the policies {0}, under which a request was kept, are not stored")]
    NoPolicies(Str),
}

impl From<tokio_postgres::Error> for HistoryError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(error.into())
    }
}

/// A record, with the text of its [`crate::KeptRequest`] if that was asked for and is there.
pub type Found = (Record, Option<String>);

pub enum History {
    Archive(Archive),
    Database(Database),
}

impl History {
    pub fn period(&self, filter: &Filter) -> Result<Period, HistoryError> {
        match self {
            Self::Archive(archive) => Ok(archive.period(filter)),
            Self::Database(database) => database.period(filter),
        }
    }

    pub fn sums(&self, filter: &Filter, by: &[Dimension]) -> Result<Sums, HistoryError> {
        let mut sums = Sums::default();
        let mut add = |facts| sums.add(facts, filter, by);
        match self {
            Self::Archive(archive) => {
                archive.select(filter).into_iter().map(Facts::of).for_each(add)
            }
            Self::Database(database) => database.each_group(filter, by, &mut add)?,
        }
        Ok(sums)
    }

    /// The latest `limit` records or else all of them, the oldest first.
    pub fn each<E: From<HistoryError>>(
        &self,
        filter: &Filter,
        limit: Option<usize>,
        mut consume: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        match (self, limit) {
            (Self::Archive(archive), _) => {
                let records = archive.select(filter);
                let skipped = limit.map_or(0, |limit| records.len().saturating_sub(limit));
                records.into_iter().skip(skipped).cloned().try_for_each(consume)
            }
            (Self::Database(database), Some(limit)) => {
                database.latest(filter, limit)?.into_iter().try_for_each(consume)
            }
            (Self::Database(database), None) => database.each(filter, &mut consume),
        }
    }

    /// The ids and texts of the kept requests, the oldest first and a page at a time.
    pub fn each_kept<E: From<HistoryError>>(
        &self,
        filter: &Filter,
        mut consume: impl FnMut(&[(&str, &str)]) -> Result<(), E>,
    ) -> Result<(), E> {
        match self {
            Self::Archive(archive) => {
                let records = archive.select(filter).into_iter();
                let kept = records.filter_map(|it| Some((it.id.as_str(), archive.text(&it.id)?)));
                Vec::from_iter(kept).chunks(database::PAGE_ROWS).try_for_each(consume)
            }
            Self::Database(database) => database.each_kept(filter, &mut consume),
        }
    }

    pub fn find(&self, id: &str) -> Result<Option<Found>, HistoryError> {
        match self {
            Self::Archive(archive) => {
                Ok(archive.record(id).map(|it| (it.clone(), archive.text(id).map(Into::into))))
            }
            Self::Database(database) => database.find(id),
        }
    }

    pub fn policies(&self, id: &Str) -> Result<KeptPolicies, HistoryError> {
        let text = match self {
            Self::Archive(archive) => archive.text(id).map(Into::into),
            Self::Database(database) => database.policies(id)?,
        };
        let text = text.ok_or_else(|| HistoryError::NoPolicies(id.clone()))?;
        KeptPolicies::parse(&text)
            .map_err(|cause| HistoryError::Unreadable { id: id.clone(), cause })
    }
}
