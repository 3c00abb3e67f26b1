//! Brings the tables up to date. A released migration is never edited: add another.

use tokio_postgres::{Client, GenericClient};

use crate::DatabaseError;

/// Any number that no other program is likely to lock.
const LOCK: i64 = 0x6b61_6e6f_6e00;

#[derive(Clone, Copy)]
pub struct Migration {
    pub sql: &'static str,
    /// A kanon that knows this many migrations can still use the tables afterwards. Clusters that
    /// share a database are not upgraded at once, so this should rarely change.
    pub needs: i32,
}

pub const ALL: &[Migration] = &[Migration { sql: include_str!("1.sql"), needs: 1 }];

/// How many migrations have been made. It is an error if the `known` ones are too few to go on.
pub async fn version(
    client: &impl GenericClient,
    known: &[Migration],
) -> Result<usize, DatabaseError> {
    let exists = client.query_one("SELECT to_regclass('kanon_schema') IS NOT NULL", &[]).await?;
    if !exists.try_get(0)? {
        return Ok(0);
    }
    let latest = "SELECT coalesce(max(version), 0), coalesce(max(needs), 0) FROM kanon_schema";
    let row = client.query_one(latest, &[]).await?;
    let (version, needs): (i32, i32) = (row.try_get(0)?, row.try_get(1)?);
    match needs as usize <= known.len() {
        true => Ok(version as usize),
        false => Err(DatabaseError::Newer(version)),
    }
}

/// Replicas that start together take turns, and a migration that fails leaves nothing behind.
pub async fn migrate(client: &mut Client, known: &[Migration]) -> Result<(), DatabaseError> {
    if version(client, known).await? >= known.len() {
        return Ok(());
    }
    let transaction = client.transaction().await?;
    transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&LOCK]).await?;
    let schema = "CREATE TABLE IF NOT EXISTS kanon_schema (version integer PRIMARY KEY, needs integer NOT NULL)";
    transaction.batch_execute(schema).await?;
    let made = version(&transaction, known).await?;
    for (number, Migration { sql, needs }) in (1_i32..).zip(known).skip(made) {
        transaction.batch_execute(sql).await?;
        transaction.execute("INSERT INTO kanon_schema VALUES ($1, $2)", &[&number, needs]).await?;
    }
    Ok(transaction.commit().await?)
}
