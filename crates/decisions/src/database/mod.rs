//! The connection to PostgreSQL, for writers and readers alike.

mod migrations;
mod url;

use std::time::Duration;

use kanon_runtime::{tasks, with_causes};
use tokio::task::AbortHandle;
use tokio_postgres::Client;

pub use self::url::DatabaseUrl;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Selects the replicas that have missed several reports without having stopped in order.
pub const SILENT: &str = "NOT stopped AND reported < now() - interval '20 seconds'";

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("{}", describe(.0))]
    Postgres(#[from] tokio_postgres::Error),
    #[error("the database did not answer within {} seconds", TIMEOUT.as_secs())]
    Timeout,
    #[error("cannot set up TLS for the database: {0}")]
    Tls(String),
    #[error("cannot start: {0}")]
    Runtime(std::io::Error),
    #[error("the database has no decisions yet: no replica has connected to it")]
    Empty,
    #[error("the database's tables are of version {0}, which needs a newer kanon")]
    Newer(i32),
}

/// The server's details may quote a row.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), with_causes(error)) {
        (Some(refusal), _) => format!("the database says: {}", refusal.message()),
        (None, cause) if cause.contains("TLS") => format!(
            "the database: {cause}. Name its CA with sslrootcert=FILE in the URL, or do without TLS with sslmode=disable"
        ),
        (None, cause) => format!("the database: {cause}"),
    }
}

impl DatabaseError {
    /// Whether the same rows would be refused again: the classes "data exception" and "limit exceeded".
    pub(crate) fn is_about_data(&self) -> bool {
        let Self::Postgres(error) = self else { return false };
        error.code().is_some_and(|code| ["22", "54"].iter().any(|it| code.code().starts_with(it)))
    }
}

pub async fn timely<T, E: Into<DatabaseError>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, DatabaseError> {
    let done = tokio::time::timeout(TIMEOUT, work).await;
    done.map_err(|_| DatabaseError::Timeout)?.map_err(Into::into)
}

/// Dropping it closes the connection, also one that hangs.
pub struct Session {
    pub client: Client,
    connection: AbortHandle,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

impl Session {
    pub async fn connect(url: &DatabaseUrl) -> Result<Self, DatabaseError> {
        let (client, connection) = url.config().connect(url.tls()?).await?;
        // The client's next call gets the error.
        let connection = tasks::spawn("database connection", async { _ = connection.await });
        Ok(Self { client, connection })
    }

    /// Creates or updates the tables.
    pub async fn for_writing(url: &DatabaseUrl) -> Result<Self, DatabaseError> {
        let mut session = Self::connect(url).await?;
        migrations::migrate(&mut session.client, migrations::ALL).await?;
        Ok(session)
    }

    /// Needs no right but SELECT.
    pub async fn for_reading(url: &DatabaseUrl) -> Result<Self, DatabaseError> {
        let session = Self::connect(url).await?;
        match migrations::version(&session.client, migrations::ALL).await? {
            0 => Err(DatabaseError::Empty),
            _ => Ok(session),
        }
    }
}

#[cfg(test)]
pub mod tests;
