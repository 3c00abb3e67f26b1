//! A file of JSON lines. At half of the size it is renamed to `NAME.1`, which replaces the one before.

use std::io;
use std::path::PathBuf;

use kanon_value::Str;
use rustc_hash::FxHashSet;
use tokio::fs::{self, File, OpenOptions};
use tokio::io::AsyncWriteExt;

use super::{Batch, Store, WriteError};

pub struct Writer {
    path: PathBuf,
    max_bytes: u64,
    open: Option<OpenFile>,
}

struct OpenFile {
    file: File,
    bytes: u64,
    /// Each file has the policies that its requests need.
    policies: FxHashSet<Str>,
}

impl Writer {
    pub fn new(path: PathBuf, max_bytes: u64) -> Self {
        Self { path, max_bytes, open: None }
    }

    async fn open(&self) -> io::Result<OpenFile> {
        let mut options = OpenOptions::new();
        let mut file = options.create(true).append(true).mode(0o600).open(&self.path).await?;
        let bytes = file.metadata().await?.len();
        if bytes > 0 {
            // The process before this one may have been killed within a line.
            file.write_all(b"\n").await?;
        }
        Ok(OpenFile { file, bytes, policies: FxHashSet::default() })
    }

    async fn append(&mut self, batch: &Batch) -> io::Result<()> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.open().await?,
        };
        if open.bytes >= self.max_bytes / 2 {
            fs::rename(&self.path, self.path.with_added_extension("1")).await?;
            open = self.open().await?;
        }
        let mut text = String::new();
        let mut add = |line: &str| text.extend([line, "\n"]);
        for entry in &batch.entries {
            if let Some(request) = &entry.request {
                let unwritten =
                    request.policies.iter().filter(|it| open.policies.insert(it.id.clone()));
                unwritten.for_each(|policies| add(&crate::encode(policies)));
                add(&request.json);
            }
            add(&crate::encode(&entry.record));
        }
        batch.gaps.iter().for_each(|gap| add(&crate::encode(gap)));
        let written = async {
            open.file.write_all(text.as_bytes()).await?;
            open.file.flush().await
        };
        if let Err(error) = written.await {
            // A full disk must not leave half a line.
            open.file.set_len(open.bytes).await?;
            return Err(error);
        }
        open.bytes += text.len() as u64;
        self.open = Some(open);
        Ok(())
    }
}

impl Store for Writer {
    async fn write(&mut self, batch: &Batch) -> Result<(), WriteError> {
        let written = self.append(batch).await;
        written
            .map_err(|error| WriteError::Unavailable(format!("{}: {error}", self.path.display())))
    }
}
