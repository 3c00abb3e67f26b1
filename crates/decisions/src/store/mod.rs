//! Writes what waits in a buffer to the log, a file or a database, however long that takes.

mod buffer;
mod file;
mod postgres;
mod retention;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_cluster::state::Cluster;
use kanon_runtime::{backoff, tasks};
use kanon_value::Str;

use self::buffer::Batch;
pub use self::buffer::{Buffer, WaitingRequest};
use crate::{DecisionFlags, GapCause};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Each line of decisions in the log starts with this, so that it has the fields of the others.
pub const LOG_PREFIX: &str = r#"{"level":"info","logger":"decisions","#;

/// One process.
#[derive(Clone)]
pub struct Replica {
    pub id: Str,
    pub cluster: Str,
    /// Its Pod's.
    pub name: Str,
    pub started: Timestamp,
}

impl Replica {
    pub fn new(cluster: Str, name: Str) -> Self {
        Self { id: crate::new_id(), cluster, name, started: crate::now() }
    }
}

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error("{0}")]
    Unavailable(String),
    /// Trying again would hold up all that comes after it.
    #[error("{0}")]
    Rejected(String),
}

trait Store {
    /// Writing a batch a second time must do no harm.
    async fn write(&mut self, batch: &Batch) -> Result<(), WriteError>;
}

async fn drain(buffer: &Buffer, mut store: impl Store) {
    loop {
        let (mut batch, mut failures) = (buffer.next_batch().await, 0u32);
        while let Err(error) = store.write(&batch).await {
            failures = failures.saturating_add(1);
            if failures.is_power_of_two() {
                tracing::warn!(%error, "cannot store decisions");
            }
            if let WriteError::Rejected(_) = error {
                for entry in batch.entries.drain(..) {
                    buffer.note_gap(GapCause::Dropped, &entry.record, entry.added);
                }
                // The next one says so.
                batch.is_last = false;
            }
            tokio::time::sleep(backoff::pause(failures, LONGEST_PAUSE)).await;
        }
        if failures > 0 {
            tracing::info!("decisions are stored again");
        }
        if batch.is_last {
            return;
        }
    }
}

pub async fn write(buffer: Arc<Buffer>, flags: DecisionFlags, cluster: Arc<Cluster>) {
    let (replica, max_bytes) = (&buffer.replica, flags.decision_max_size);
    if let Some(url) = &flags.decision_database {
        let limits = retention::Limits { age: flags.decision_max_age, bytes: max_bytes };
        tokio::select! {
            () = drain(&buffer, postgres::Writer::new(url, replica)) => {}
            never = retention::run(url, &replica.cluster, limits, &cluster) => match never {},
        }
    } else if let Some(path) = flags.decision_file {
        drain(&buffer, file::Writer::new(path, max_bytes)).await;
    }
}

pub async fn write_log(buffer: Arc<Buffer>) {
    drain(&buffer, Log).await;
}

struct Log;

impl Store for Log {
    async fn write(&mut self, batch: &Batch) -> Result<(), WriteError> {
        let records = batch.entries.iter().map(|entry| crate::encode(&entry.record));
        let lines = records.chain(batch.gaps.iter().map(crate::encode));
        let text = String::from_iter(lines.map(|json| json.replacen('{', LOG_PREFIX, 1) + "\n"));
        if !text.is_empty() {
            // A log that nobody reads blocks, and one that is closed must not stop admission.
            let _ = tasks::blocking(move || std::io::stderr().write_all(text.as_bytes())).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
