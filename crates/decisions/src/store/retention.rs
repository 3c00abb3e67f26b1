//! Deletes a cluster's oldest decisions. Every step may be repeated, so all replicas take part.
//!
//! A table does not shrink when rows are deleted, so the size is taken from `kanon_usage`, in which
//! the writers add up the bytes of each namespace and hour.

use std::convert::Infallible;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kanon_client::Collection;
use kanon_cluster::state::Cluster;
use tokio_postgres::{Client, GenericClient};

use crate::database::{SILENT, Session, timely};
use crate::{DatabaseError, DatabaseUrl, Gap, GapCause};

const INTERVAL: Duration = Duration::from_secs(30);

/// A few thousand at a time, so that no statement runs for long.
const DELETE_DECISIONS: &str = "
    DELETE FROM kanon_decisions WHERE id = ANY (ARRAY(
        SELECT id FROM kanon_decisions
        WHERE time >= $3 AND time < $4 AND cluster = $1 AND ($2::text IS NULL OR namespace = $2) LIMIT 5000))";

/// The hour to delete next for its size: the oldest of the namespace that takes the most.
const LARGEST: &str = "
    SELECT namespace, hour FROM (
        SELECT namespace, min(hour) AS hour, sum(bytes) AS bytes, sum(sum(bytes)) OVER () AS total
        FROM kanon_usage WHERE cluster = $1 GROUP BY namespace) AS used
    WHERE total > $2::bigint ORDER BY bytes DESC LIMIT 1";

/// A request in any namespace may use the cluster-wide policies.
const DELETE_POLICIES: &str = "
    DELETE FROM kanon_policies AS kept WHERE cluster = $1 AND last_used < (
        SELECT coalesce(min(hour), now()) FROM kanon_usage
        WHERE cluster = $1 AND kept.namespace IN ('', namespace))";

#[derive(Clone, Copy)]
pub struct Limits {
    pub age: Duration,
    pub bytes: u64,
}

pub async fn run(url: &DatabaseUrl, name: &str, limits: Limits, cluster: &Cluster) -> Infallible {
    loop {
        let pruned = async {
            let session = timely(Session::for_writing(url)).await?;
            timely(note_gone_replicas(&session.client, name, cluster)).await?;
            prune(&session.client, name, limits).await
        };
        if let Err(error) = pruned.await {
            tracing::warn!(%error, "cannot delete old decisions");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

pub async fn prune(client: &Client, cluster: &str, limits: Limits) -> Result<(), DatabaseError> {
    let hour = SignedDuration::from_hours(1);
    let horizon = crate::now().checked_sub(limits.age).unwrap_or(Timestamp::UNIX_EPOCH);
    let bytes = i64::try_from(limits.bytes).unwrap_or(i64::MAX);
    loop {
        let oldest = "SELECT min(hour) FROM kanon_usage WHERE cluster = $1";
        let oldest: Option<Timestamp> =
            timely(client.query_one(oldest, &[&cluster])).await?.try_get(0)?;
        let (cause, namespace, from) = match oldest.filter(|it| horizon.duration_since(*it) >= hour)
        {
            Some(from) => (GapCause::Expired, None, from),
            None => match timely(client.query_opt(LARGEST, &[&cluster, &bytes])).await? {
                Some(row) => {
                    (GapCause::Evicted, Some(row.try_get::<_, String>(0)?), row.try_get(1)?)
                }
                None => break,
            },
        };
        let to = from.checked_add(hour).unwrap_or(from);
        let gap = Gap {
            id: format!("{cluster} {}", namespace.as_deref().unwrap_or("*")).into(),
            cluster: cluster.into(),
            namespace: namespace.as_deref().map(Into::into),
            ..Gap::new(cause, from, to.min(crate::now()))
        };
        timely(write_gap(client, &gap)).await?;
        while timely(client.execute(DELETE_DECISIONS, &[&cluster, &namespace, &from, &to])).await?
            > 0
        {}
        let forget = "DELETE FROM kanon_usage
            WHERE cluster = $1 AND ($2::text IS NULL OR namespace = $2) AND hour = $3";
        timely(client.execute(forget, &[&cluster, &namespace, &from])).await?;
    }
    timely(client.execute(DELETE_POLICIES, &[&cluster])).await?;
    let gaps = "DELETE FROM kanon_gaps WHERE cluster = $1 AND ended < $2 AND cause <> 'expired'";
    let replicas =
        "DELETE FROM kanon_replicas WHERE cluster = $1 AND coalesce(gone, reported) < $2";
    for statement in [gaps, replicas] {
        timely(client.execute(statement, &[&cluster, &horizon])).await?;
    }
    Ok(())
}

/// A gap with a known id is extended.
pub async fn write_gap(client: &impl GenericClient, gap: &Gap) -> Result<(), DatabaseError> {
    let statement = "
        INSERT INTO kanon_gaps AS known (id, cluster, replica, namespace, cause, began, ended, count)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
        ON CONFLICT (id) DO UPDATE
        SET began = least(known.began, excluded.began), ended = greatest(known.ended, excluded.ended)";
    let Gap { id, cluster, replica, namespace, from, to, .. } = gap;
    let [id, cluster, replica] = [id, cluster, replica].map(|it| it.as_str());
    let (cause, count) = (crate::encode(&gap.cause), gap.count.map(u64::cast_signed));
    let (namespace, cause) = (namespace.as_deref(), cause.trim_matches('"'));
    client
        .execute(statement, &[&id, &cluster, &replica, &namespace, &cause, from, to, &count])
        .await?;
    Ok(())
}

/// A replica that has fallen silent may still be deciding, until its Pod is gone or has restarted.
async fn note_gone_replicas(
    client: &Client,
    name: &str,
    cluster: &Cluster,
) -> Result<(), DatabaseError> {
    let silent = format!(
        "SELECT id, name, (SELECT min(started) FROM kanon_replicas AS next
            WHERE (next.cluster, next.name) = (own.cluster, own.name) AND next.started > own.started)
        FROM kanon_replicas AS own WHERE cluster = $1 AND gone IS NULL AND {SILENT}"
    );
    for row in client.query(&silent, &[&name]).await? {
        let (id, pod, restarted): (&str, &str, Option<Timestamp>) =
            (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        let pods = Collection::new("v1", "pods").in_namespace(&cluster.settings.namespace);
        let is_deleted = cluster.client.list(&pods.named(pod)).await.is_ok_and(|it| it.is_empty());
        if let Some(gone) = restarted.or(is_deleted.then(crate::now)) {
            client
                .execute("UPDATE kanon_replicas SET gone = $2 WHERE id = $1", &[&id, &gone])
                .await?;
        }
    }
    Ok(())
}
