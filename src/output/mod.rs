//! What commands print with: standard output, files, colours, tables and progress.

pub mod ci;
mod palette;
mod progress;
mod spool;
mod table;
pub mod text;

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

pub use palette::{Palette, Tone};
pub use progress::Progress;
pub use spool::Spool;
pub use table::{Cell, Table, result_columns};

const BUFFER_BYTES: usize = 64 << 10;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Syntax {
    Yaml,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TextOrJson {
    Text,
    Json,
}

/// Buffered standard output. Flush it, so that a full disk is noticed.
pub fn stdout() -> impl Write {
    BufWriter::with_capacity(BUFFER_BYTES, Pipe(io::stdout()))
}

/// Writes `value` as indented JSON that is safe for a terminal.
pub fn json(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(out, "{}", text::lines(&serde_json::to_string_pretty(value)?))
}

/// Buffered standard error.
pub fn stderr() -> impl Write {
    BufWriter::new(Pipe(io::stderr()))
}

/// Writes beside the file and renames, so that a failure leaves it whole. It keeps its permissions.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    // A new file gets those of any other, and not those of a temporary one.
    #[cfg(unix)]
    if !path.exists() {
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    }
    let mut draft = builder.tempfile_in(path.parent().unwrap_or(path))?;
    draft.write_all(contents)?;
    if let Ok(metadata) = path.metadata() {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    draft.persist(path)?;
    Ok(())
}

/// Whether a reader has left, so that a command which never ends by itself can.
pub fn has_lost_reader() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

/// Discards what a reader such as `head` no longer wants, so that the exit code is still the verdict.
struct Pipe<W>(W);

fn unless_closed<T>(result: io::Result<T>, closed: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            IS_CLOSED.store(true, Ordering::Relaxed);
            Ok(closed)
        }
        other => other,
    }
}

impl<W: Write> Write for Pipe<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(self.0.write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(self.0.flush(), ())
    }
}
