//! Queries the database, for a caller with no async runtime.

use jiff::Timestamp;
use kanon_value::{Str, json};
use serde::Deserialize;
use tokio::runtime::Runtime;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::{Dimension, Facts, Filter, Found, HistoryError, Period};
use crate::database::{SILENT, Session, timely};
use crate::folding::LONGEST_FOLD;
use crate::{DatabaseError, DatabaseUrl, DecisionResult, FormatError, Gap, GapCause, Record};

pub const PAGE_ROWS: usize = 1000;

const RECORD: &str = "id, time, last_time, count, record::text";

/// `$1` lets the index on `time` find the records that began before `since` and went on.
const IN_SCOPE: &str = "time >= $1 AND last_time >= $2 AND time < $3
    AND ($4::text IS NULL OR cluster = $4) AND ($5::text IS NULL OR namespace = $5)
    AND ($6::text IS NULL OR username LIKE $6)";

const HAS_CAUSE: &str = "EXISTS (SELECT FROM unnest(causes) AS cause WHERE cause LIKE ANY ($7))";

type Parameter<'a> = &'a (dyn ToSql + Sync);

pub struct Database {
    session: Session,
    runtime: Runtime,
}

/// A wildcard pattern, for LIKE.
fn like(pattern: &str) -> String {
    let escaped = pattern.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_");
    escaped.replace('*', "%").replace('?', "_")
}

fn unreadable(id: &str, cause: impl ToString) -> HistoryError {
    HistoryError::Unreadable { id: id.into(), cause: FormatError::invalid(cause) }
}

fn record(row: &Row) -> Result<Record, HistoryError> {
    let (id, text): (&str, &str) = (row.try_get(0)?, row.try_get(4)?);
    let parsed = json::parse(text.as_bytes()).map_err(|cause| unreadable(id, cause))?;
    let record = Record::decode(&parsed).map_err(|cause| unreadable(id, cause))?;
    Ok(Record {
        last_time: row.try_get(2)?,
        count: row.try_get::<_, i64>(3)?.unsigned_abs(),
        ..record
    })
}

fn text(row: &Row, column: usize) -> Result<Str, HistoryError> {
    Ok(row.try_get::<_, &str>(column)?.into())
}

impl Database {
    pub fn open(url: &DatabaseUrl) -> Result<Self, HistoryError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(DatabaseError::Runtime)?;
        let session = runtime.block_on(async { timely(Session::for_reading(url)).await })?;
        Ok(Self { session, runtime })
    }

    fn query(
        &self,
        statement: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, HistoryError> {
        Ok(self.runtime.block_on(self.session.client.query(statement, parameters))?)
    }

    /// `statement` takes the parameters of [`IN_SCOPE`] and [`HAS_CAUSE`], and then `more`.
    fn select(
        &self,
        statement: &str,
        filter: &Filter,
        more: &[Parameter<'_>],
    ) -> Result<Vec<Row>, HistoryError> {
        let since = filter.since.unwrap_or(Timestamp::UNIX_EPOCH).max(Timestamp::UNIX_EPOCH);
        let earliest = since.checked_sub(2 * LONGEST_FOLD).unwrap_or(since);
        let until = filter.until.unwrap_or(Timestamp::constant(1 << 36, 0));
        let (cluster, namespace) = (filter.cluster.as_deref(), filter.namespace.as_deref());
        let (user, policies) = (filter.user.as_deref().map(like), filter.policies());
        let causes = filter.results().iter().flat_map(|result| {
            policies.iter().map(|policy| format!("{} {}", result.as_str(), like(policy)))
        });
        let causes = Vec::from_iter(causes);
        let own: [Parameter<'_>; 7] =
            [&earliest, &since, &until, &cluster, &namespace, &user, &causes];
        self.query(statement, &[&own, more].concat())
    }

    pub(super) fn period(&self, filter: &Filter) -> Result<Period, HistoryError> {
        let cluster = filter.cluster.as_deref();
        let of_cluster = "($1::text IS NULL OR cluster = $1)";
        let gaps = format!(
            "SELECT id, cluster, replica, namespace, cause, began, ended, count FROM kanon_gaps WHERE {of_cluster}
            UNION ALL SELECT id, cluster, name, NULL, 'lost', complete_until, coalesce(gone, now()), NULL
            FROM kanon_replicas WHERE {of_cluster} AND {SILENT}"
        );
        let gap = |row: &Row| {
            let (id, cause) = (text(row, 0)?, kanon_value::Value::from(text(row, 4)?));
            let cause = GapCause::deserialize(&cause).map_err(|cause| unreadable(&id, cause))?;
            Ok(Gap {
                id,
                cluster: text(row, 1)?,
                replica: text(row, 2)?,
                namespace: row.try_get::<_, Option<&str>>(3)?.map(Into::into),
                count: row.try_get::<_, Option<i64>>(7)?.map(i64::unsigned_abs),
                ..Gap::new(cause, row.try_get(5)?, row.try_get(6)?)
            })
        };
        let gaps: Result<Vec<Gap>, HistoryError> =
            self.query(&gaps, &[&cluster])?.iter().map(gap).collect();
        let seen = format!(
            "SELECT min(started), max(CASE WHEN stopped OR {SILENT} THEN reported ELSE now() END)
            FROM kanon_replicas WHERE {of_cluster} HAVING count(*) > 0"
        );
        let seen = match self.query(&seen, &[&cluster])?.first() {
            Some(row) => Some((row.try_get(0)?, row.try_get(1)?)),
            None => None,
        };
        Ok(Period::new(seen, gaps?, filter))
    }

    /// The database sums the rows that are alike. Testing the causes once for each group is quicker.
    pub(super) fn each_group(
        &self,
        filter: &Filter,
        by: &[Dimension],
        consume: &mut dyn FnMut(Facts),
    ) -> Result<(), HistoryError> {
        let column = |dimensions: &[Dimension], column: &'static str, otherwise: &'static str| {
            if dimensions.iter().any(|it| by.contains(it)) { column } else { otherwise }
        };
        let day =
            column(&[Dimension::Day], "date_trunc('day', time, 'UTC')", "timestamptz 'epoch'");
        let columns = [
            column(&[Dimension::Hour], "date_trunc('hour', time, 'UTC')", day),
            column(&[Dimension::Cluster], "cluster", "text ''"),
            column(&[Dimension::User], "username", "text ''"),
            column(&[Dimension::Namespace, Dimension::Workload], "namespace", "text ''"),
            column(&[Dimension::Workload], "workload", "text ''"),
        ];
        let statement = format!(
            "SELECT {}, causes, sum(count)::bigint FROM kanon_decisions WHERE {IN_SCOPE}
            GROUP BY 1, 2, 3, 4, 5, 6 HAVING (SELECT {HAS_CAUSE})",
            columns.join(", ")
        );
        for row in self.select(&statement, filter, &[])? {
            let cause = |cause: &str| {
                let (result, policy) = cause.split_once(' ')?;
                Some((
                    DecisionResult::ALL.into_iter().find(|it| it.as_str() == result)?,
                    policy.into(),
                ))
            };
            consume(Facts {
                time: row.try_get(0)?,
                cluster: text(&row, 1)?,
                user: text(&row, 2)?,
                namespace: text(&row, 3)?,
                workload: text(&row, 4)?,
                causes: row.try_get::<_, Vec<&str>>(5)?.into_iter().filter_map(cause).collect(),
                count: row.try_get::<_, i64>(6)?.unsigned_abs(),
            });
        }
        Ok(())
    }

    pub(super) fn latest(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<Record>, HistoryError> {
        let statement = format!(
            "SELECT {RECORD} FROM kanon_decisions WHERE {IN_SCOPE} AND {HAS_CAUSE}
            ORDER BY time DESC, id DESC LIMIT $8"
        );
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        self.select(&statement, filter, &[&limit])?.iter().rev().map(record).collect()
    }

    /// `columns` start with the id and the time, from which the next page goes on.
    fn each_page<E: From<HistoryError>>(
        &self,
        (columns, condition): (&str, &str),
        filter: &Filter,
        consume: &mut dyn FnMut(&[Row]) -> Result<(), E>,
    ) -> Result<(), E> {
        let statement = format!(
            "SELECT {columns} FROM kanon_decisions WHERE {IN_SCOPE} AND {HAS_CAUSE} AND {condition}
            AND time >= $8 AND (time, id) > ($8, $9) ORDER BY time, id LIMIT {PAGE_ROWS}"
        );
        let (mut time, mut id) = (Timestamp::UNIX_EPOCH, String::new());
        loop {
            let page = self.select(&statement, filter, &[&time, &id])?;
            let Some(last) = page.last() else { return Ok(()) };
            let position = last.try_get(1).and_then(|time| Ok((time, last.try_get(0)?)));
            (time, id) = position.map_err(HistoryError::from)?;
            consume(&page)?;
        }
    }

    pub(super) fn each<E: From<HistoryError>>(
        &self,
        filter: &Filter,
        consume: &mut dyn FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each_page((RECORD, "true"), filter, &mut |page| {
            page.iter().try_for_each(|row| consume(record(row)?))
        })
    }

    pub(super) fn each_kept<E: From<HistoryError>>(
        &self,
        filter: &Filter,
        consume: &mut impl FnMut(&[(&str, &str)]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each_page(("id, time, request", "request IS NOT NULL"), filter, &mut |page| {
            let texts = page.iter().map(|row| Ok((row.try_get(0)?, row.try_get(2)?)));
            consume(&texts.collect::<Result<Vec<_>, HistoryError>>()?)
        })
    }

    /// The database's time, for [`Self::written_since`].
    pub fn now(&self) -> Result<Timestamp, HistoryError> {
        let rows = self.query("SELECT now()", &[])?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?.unwrap_or_default())
    }

    /// Also those that waited through an outage, and those whose count has grown.
    pub fn written_since(
        &self,
        filter: &Filter,
        time: Timestamp,
    ) -> Result<Vec<Record>, HistoryError> {
        let statement = format!(
            "SELECT {RECORD} FROM kanon_decisions WHERE {IN_SCOPE} AND {HAS_CAUSE} AND written >= $8
            ORDER BY time, id"
        );
        self.select(&statement, filter, &[&time])?.iter().map(record).collect()
    }

    pub(super) fn find(&self, id: &str) -> Result<Option<Found>, HistoryError> {
        let statement = format!("SELECT {RECORD}, request FROM kanon_decisions WHERE id = $1");
        let rows = self.query(&statement, &[&id])?;
        rows.first().map(|row| Ok((record(row)?, row.try_get(5)?))).transpose()
    }

    pub(super) fn policies(&self, id: &str) -> Result<Option<String>, HistoryError> {
        let rows = self.query("SELECT policies FROM kanon_policies WHERE id = $1", &[&id])?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
    }
}
