//! Where a file is: on disk, in a cloned repository, or on standard input.

use std::ffi::{OsStr, OsString};
use std::fs::FileType;
use std::io::{self, IsTerminal, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use kanon_value::{Document, FieldPath, Piece, Source};

use crate::diagnostic::{Diagnostic, Failure, Location, Result};
use crate::parallel;

pub const STDIN_NAME: &str = "<stdin>";
const LARGEST_FILE_BYTES: u64 = 1 << 30;
/// Enough to tell a device or a damaged file before the rest is read.
const FIRST_BYTES: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    path: PathBuf,
    /// The clone that `path` is relative to, and may not leave.
    checkout: Option<Arc<Path>>,
    /// Whether the user named it. Only then may it be a pipe, which can block for ever.
    is_argument: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    Flat,
    Recursive,
}

/// One document of a file, not parsed yet.
#[derive(Clone)]
pub struct Unparsed {
    source: Arc<Source>,
    piece: Piece,
}

impl Unparsed {
    pub fn all_in(source: &Arc<Source>) -> Vec<Self> {
        source.pieces().into_iter().map(|piece| Self { source: source.clone(), piece }).collect()
    }

    fn parse(&self) -> Result<Option<Document>> {
        self.piece.parse().map_err(|error| Diagnostic::syntax(&self.source, &error).into())
    }

    pub fn text(&self) -> &str {
        self.source.text().get(self.piece.range()).unwrap_or_default()
    }

    /// The document, or a `List`'s items, or nothing if it is empty.
    pub fn parse_items(&self) -> Result<Vec<Document>> {
        Ok(self.parse()?.map(|document| document.items()).unwrap_or_default())
    }
}

/// Resolves `.` and `..` without looking at the disk, as Kyverno does.
pub(super) fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if cleaned.file_name().is_some() => drop(cleaned.pop()),
            _ => cleaned.push(part),
        }
    }
    cleaned
}

pub(super) fn is_manifest(name: &OsStr) -> bool {
    let extension = Path::new(name).extension().unwrap_or_default();
    !is_hidden(name)
        && ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

pub(super) fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

impl Place {
    /// `-` is standard input.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), checkout: None, is_argument: true }
    }

    pub(super) fn in_checkout(checkout: PathBuf, path: &str) -> Self {
        Self { path: path.into(), checkout: Some(checkout.into()), is_argument: false }
    }

    /// What `path` means in a file that is here.
    pub fn sibling(&self, path: &str) -> Self {
        // Test files that were written on Windows separate with backslashes.
        self.join("..").join(path.replace('\\', "/"))
    }

    /// What `path` means in this folder.
    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        let path = clean(&self.path.join(path));
        Self { path, checkout: self.checkout.clone(), is_argument: false }
    }

    pub fn file_name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// The absolute path, without links.
    pub fn canonical(&self) -> Result<PathBuf> {
        self.on_disk().and_then(fs::canonicalize).map_err(|error| self.unreadable(&error))
    }

    pub fn is_stdin(&self) -> bool {
        self.is_argument && self.path.as_os_str() == "-"
    }

    pub fn is_folder(&self) -> bool {
        !self.is_stdin() && self.on_disk().is_ok_and(|path| path.is_dir())
    }

    fn on_disk(&self) -> io::Result<PathBuf> {
        let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        match &self.checkout {
            Some(checkout) if self.path.components().all(inside) => Ok(checkout.join(&self.path)),
            Some(_) => Err(io::Error::other("it is outside the repository")),
            None if self.path.as_os_str().is_empty() => Ok(".".into()),
            None => Ok(self.path.clone()),
        }
    }

    pub(super) fn unreadable(&self, error: &io::Error) -> Failure {
        let cause = error.to_string();
        Failure::new(format!(
            "cannot read {self}: {}",
            cause.split(" (os error").next().unwrap_or_default()
        ))
    }

    pub fn source(&self) -> Result<Arc<Source>> {
        let bytes = self.bytes().map_err(|error| self.unreadable(&error))?;
        Source::new(self.to_string(), bytes).map_err(Failure::new)
    }

    /// Reads this file and cuts it into documents.
    pub fn split(&self) -> Result<Vec<Unparsed>> {
        if self.is_stdin() && io::stdin().is_terminal() {
            return Err(Diagnostic::error("standard input is a terminal")
                .help("pipe the documents in")
                .into());
        }
        Ok(Unparsed::all_in(&self.source()?))
    }

    /// This file's documents that are not empty.
    pub fn documents(&self) -> Result<Vec<Document>> {
        Ok(Failure::gather(self.split()?.iter().map(Unparsed::parse))?
            .into_iter()
            .flatten()
            .collect())
    }

    /// This file's documents, with each `List` as its items.
    pub fn items(&self) -> Result<Vec<Document>> {
        let parsed = Failure::gather(parallel::map(&self.split()?, Unparsed::parse_items))?;
        Ok(parsed.into_iter().flatten().collect())
    }

    /// The document of a file that may have only one.
    pub fn document(&self) -> Result<Option<Document>> {
        let mut documents = self.documents()?.into_iter();
        let first = documents.next();
        let surplus = |second| {
            Diagnostic::error("expected only one document")
                .at(Location::of(&second, &FieldPath::root()))
        };
        Failure::check(documents.next().map(surplus)).map(|()| first)
    }

    pub(super) fn bytes(&self) -> io::Result<Vec<u8>> {
        let too_large =
            || io::Error::other(format!("it is larger than {} MiB", LARGEST_FILE_BYTES >> 20));
        let (reader, length): (Box<dyn Read>, u64) = if self.is_stdin() {
            (Box::new(io::stdin()), 0)
        } else {
            // Opening a pipe waits for its writer, so the type is looked at first.
            let path = self.on_disk()?;
            let metadata = fs::metadata(&path)?;
            if !(self.is_argument || metadata.is_file() || metadata.is_dir()) {
                return Err(io::Error::other("it is not a regular file"));
            }
            let length = metadata.len();
            // What /proc calls a regular file of no length may block, or have no end.
            let most = if self.is_argument { u64::MAX } else { length };
            (Box::new(fs::File::open(path)?.take(most)), length)
        };
        if length > LARGEST_FILE_BYTES {
            return Err(too_large());
        }
        let (mut bytes, mut reader) = (Vec::new(), reader.take(LARGEST_FILE_BYTES + 1));
        reader.by_ref().take(FIRST_BYTES).read_to_end(&mut bytes)?;
        // Not even UTF-16 text has that many in a row.
        if bytes.windows(4).any(|run| run == [0; 4]) {
            return Err(io::Error::other("it is not text: it holds NUL bytes"));
        }
        bytes.reserve_exact((length as usize).saturating_sub(bytes.len()));
        reader.read_to_end(&mut bytes)?;
        if bytes.len() as u64 > LARGEST_FILE_BYTES { Err(too_large()) } else { Ok(bytes) }
    }

    /// This file, or this folder's YAML and JSON files that are not hidden, sorted by name.
    pub fn manifests(&self, depth: Depth) -> Result<Vec<Place>> {
        self.find(&is_manifest, &|folder| depth == Depth::Recursive && !is_hidden(folder))
    }

    /// This file, or all in and under this folder that are not hidden.
    pub fn files(&self) -> Result<Vec<Place>> {
        self.find(&|name| !is_hidden(name), &|folder| !is_hidden(folder))
    }

    /// This file, or those under this folder that are called `file_name`, or the same with `.yml`.
    pub fn test_files(&self, file_name: &OsStr) -> Result<Vec<Place>> {
        let short_name = Path::new(file_name).with_extension("yml");
        self.find(&|name| name == file_name || name == short_name, &|folder| folder != ".git")
    }

    /// This file, or the `wanted` files in this folder and the subfolders that `enter` accepts.
    /// Links to folders are not followed, so the walk ends.
    fn find(
        &self,
        wanted: &dyn Fn(&OsStr) -> bool,
        enter: &dyn Fn(&OsStr) -> bool,
    ) -> Result<Vec<Place>> {
        if !self.is_folder() {
            return Ok(vec![self.clone()]);
        }
        let (mut files, mut folders) =
            (Vec::new(), vec![Self { path: clean(&self.path), ..self.clone() }]);
        while let Some(folder) = folders.pop() {
            for (name, file_type) in folder.entries()? {
                let place = || folder.join(&name);
                if file_type.is_dir() {
                    folders.extend(enter(&name).then(place));
                } else if wanted(&name) {
                    files.push(place());
                }
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// What this folder holds, sorted by name.
    pub(super) fn entries(&self) -> Result<Vec<(OsString, FileType)>> {
        let typed = |entry: io::Result<fs::DirEntry>| {
            entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)))
        };
        let entries = self.on_disk().and_then(fs::read_dir).and_then(|it| it.map(typed).collect());
        let mut entries: Vec<(OsString, FileType)> = entries.map_err(|it| self.unreadable(&it))?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_os_str() {
            _ if self.is_stdin() => formatter.write_str(STDIN_NAME),
            empty if empty.is_empty() => formatter.write_str("."),
            path => path.display().fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sibling_is_relative_to_the_file() {
        let test = Place::new("a/.test/kyverno-test.yaml");
        assert_eq!(test.sibling("./../policy.yaml").to_string(), "a/policy.yaml");
        assert_eq!(test.sibling("..\\..\\..\\b.yaml").to_string(), "../b.yaml");
        assert_eq!(test.sibling("/c.yaml").to_string(), "/c.yaml");
    }

    #[test]
    fn a_repository_cannot_name_files_outside_it() {
        let test = Place::in_checkout("/clone".into(), "a/kyverno-test.yaml");
        assert_eq!(test.sibling("../b.yaml").on_disk().unwrap(), Path::new("/clone/b.yaml"));
        assert!(test.sibling("../../b.yaml").on_disk().is_err());
        assert!(test.sibling("/b.yaml").on_disk().is_err());
    }
}
