//! Writes each batch in one transaction.

use std::collections::BTreeMap;

use tokio_postgres::Transaction;

use super::{Batch, Replica, Store, WriteError};
use crate::database::{Session, timely};
use crate::{DatabaseError, DatabaseUrl, Record};

/// The 400 bytes are about what a row takes beyond these texts, with the indexes.
const INSERT: &str = "
    WITH added AS (
        INSERT INTO kanon_decisions
            (cluster, id, time, last_time, count, username, namespace, workload, causes, record, request)
        SELECT $1, id, time, time, 1, username, namespace, workload, string_to_array(causes, E'\\n'),
            record::json, request
        FROM unnest($2::text[], $3::timestamptz[], $4::text[], $5::text[], $6::text[], $7::text[],
            $8::text[], $9::text[]) AS given (id, time, username, namespace, workload, causes, record, request)
        ON CONFLICT (id) DO NOTHING
        RETURNING namespace, time, 400 + octet_length(record::text) + coalesce(octet_length(request), 0) AS bytes
    )
    INSERT INTO kanon_usage AS used (cluster, namespace, hour, bytes)
    SELECT $1, namespace, date_trunc('hour', time, 'UTC'), sum(bytes) FROM added GROUP BY 2, 3 ORDER BY 2, 3
    ON CONFLICT (cluster, namespace, hour) DO UPDATE SET bytes = used.bytes + excluded.bytes";

const COUNT_REPEATS: &str = "
    UPDATE kanon_decisions AS stored SET count = given.count, last_time = given.last_time, written = now()
    FROM unnest($1::text[], $2::bigint[], $3::timestamptz[]) AS given (id, count, last_time)
    WHERE stored.id = given.id AND stored.count < given.count";

const INSERT_POLICIES: &str = "
    WITH added AS (
        INSERT INTO kanon_policies (id, cluster, namespace, last_used, policies)
        VALUES ($1, $2, $3, now(), $4) ON CONFLICT (id) DO NOTHING RETURNING id
    )
    INSERT INTO kanon_usage AS used (cluster, namespace, hour, bytes)
    SELECT $2, $3, date_trunc('hour', now(), 'UTC'), octet_length($4::text) FROM added
    ON CONFLICT (cluster, namespace, hour) DO UPDATE SET bytes = used.bytes + excluded.bytes";

const REPORT: &str = "
    INSERT INTO kanon_replicas (id, cluster, name, started, complete_until, reported, stopped)
    VALUES ($1, $2, $3, $4, $5, now(), $6)
    ON CONFLICT (id) DO UPDATE
    SET complete_until = excluded.complete_until, reported = now(), stopped = excluded.stopped, gone = NULL";

pub struct Writer<'a> {
    url: &'a DatabaseUrl,
    replica: &'a Replica,
    session: Option<Session>,
}

impl<'a> Writer<'a> {
    pub fn new(url: &'a DatabaseUrl, replica: &'a Replica) -> Self {
        Self { url, replica, session: None }
    }

    async fn commit(&mut self, batch: &Batch) -> Result<(), DatabaseError> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Session::for_writing(self.url).await?,
        };
        let transaction = session.client.transaction().await?;
        let Replica { id, cluster, name, started } = self.replica;
        write_policies(&transaction, cluster, batch).await?;
        write_records(&transaction, cluster, batch).await?;
        for gap in &batch.gaps {
            super::retention::write_gap(&transaction, gap).await?;
        }
        if let Some(until) = batch.complete_until.map(|until| until.max(*started)) {
            let [id, cluster, name] = [id, cluster, name].map(|it| it.as_str());
            transaction
                .execute(REPORT, &[&id, &cluster, &name, started, &until, &batch.is_last])
                .await?;
        }
        transaction.commit().await?;
        self.session = Some(session);
        Ok(())
    }
}

impl Store for Writer<'_> {
    async fn write(&mut self, batch: &Batch) -> Result<(), WriteError> {
        timely(self.commit(batch)).await.map_err(|error| match error.is_about_data() {
            true => WriteError::Rejected(error.to_string()),
            false => WriteError::Unavailable(error.to_string()),
        })
    }
}

async fn write_policies(
    transaction: &Transaction<'_>,
    cluster: &str,
    batch: &Batch,
) -> Result<(), DatabaseError> {
    let requests = batch.entries.iter().flat_map(|entry| &entry.request);
    let used = requests.flat_map(|request| &request.policies);
    let used = BTreeMap::from_iter(used.map(|policies| (policies.id.as_str(), policies)));
    for (id, policies) in used {
        let touch = "UPDATE kanon_policies SET last_used = now() WHERE id = $1";
        if transaction.execute(touch, &[&id]).await? == 0 {
            let (namespace, json) = (policies.namespace.as_str(), crate::encode(policies));
            transaction.execute(INSERT_POLICIES, &[&id, &cluster, &namespace, &json]).await?;
        }
    }
    Ok(())
}

async fn write_records(
    transaction: &Transaction<'_>,
    cluster: &str,
    batch: &Batch,
) -> Result<(), DatabaseError> {
    fn column<'a, T>(records: &[&'a Record], of: impl Fn(&'a Record) -> T) -> Vec<T> {
        records.iter().copied().map(of).collect()
    }
    let records = Vec::from_iter(batch.entries.iter().map(|entry| &*entry.record));
    if records.is_empty() {
        return Ok(());
    }
    let causes = |record: &Record| {
        let causes = record.causes().into_iter();
        Vec::from_iter(causes.map(|(result, policy)| format!("{} {policy}", result.as_str())))
            .join("\n")
    };
    let requests = batch.entries.iter().map(|it| Some(it.request.as_ref()?.json.as_str()));
    let (ids, times) = (column(&records, |it| it.id.as_str()), column(&records, |it| it.time));
    let users = column(&records, |it| it.user.as_str());
    let namespaces = column(&records, |it| it.object.namespace.as_str());
    let workloads = column(&records, |it| it.workload_name().to_string());
    let (causes, json) = (column(&records, causes), column(&records, crate::encode));
    let requests = Vec::from_iter(requests);
    transaction
        .execute(
            INSERT,
            &[&cluster, &ids, &times, &users, &namespaces, &workloads, &causes, &json, &requests],
        )
        .await?;
    let mut repeated = Vec::from_iter(records.into_iter().filter(|it| it.count > 1));
    repeated.sort_by_key(|it| (&it.id, std::cmp::Reverse(it.count)));
    repeated.dedup_by_key(|it| &it.id);
    if !repeated.is_empty() {
        let (ids, times) =
            (column(&repeated, |it| it.id.as_str()), column(&repeated, |it| it.last_time));
        let counts = column(&repeated, |it| it.count.cast_signed());
        transaction.execute(COUNT_REPEATS, &[&ids, &counts, &times]).await?;
    }
    Ok(())
}
