//! Other projects' test vectors, with the results that their own tests expect. They sign files, not
//! images, so they are checked below the level of a registry.

mod envelopes;
mod sigstore;
mod timestamps;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use kanon_api::trust::Failure;

use crate::Result;

const NOT_VECTORS: [&str; 2] = [
    "sigstore-go/examples/signing_config.v0.2.json",
    "sigstore-go/examples/statement-provenance-sigstorejs1.3.0.json",
];

#[derive(Clone, Copy, Debug)]
enum Expected {
    Valid,
    /// With these words.
    Refused(&'static str),
}

/// The results that were not as expected, so that one run shows them all.
#[derive(Default)]
struct Surprises(Vec<String>);

impl Surprises {
    fn compare<T>(&mut self, name: &str, result: Result<T>, expected: Expected) {
        match (result.map(drop), expected) {
            (Ok(()), Expected::Valid) => {}
            (Err(Failure::Refused(cause)), Expected::Refused(words)) if cause.contains(words) => {}
            (result, expected) => self.0.push(format!("{name}: {result:?}, not {expected:?}")),
        }
    }

    #[track_caller]
    fn assert_none(self) {
        assert!(self.0.is_empty(), "{}", self.0.join("\n"));
    }
}

fn corpus(folder: &str) -> PathBuf {
    Path::new(&std::env::var_os("KANON_CORPUS").expect("KANON_CORPUS names the public corpus"))
        .join(folder)
}

fn read(vector: &str) -> Vec<u8> {
    fs::read(corpus("image-vectors").join(vector)).expect(vector)
}

fn read_text(vector: &str) -> String {
    String::from_utf8(read(vector)).expect(vector)
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

#[test]
#[ignore = "needs the public corpus"]
fn every_file_is_checked_or_is_no_vector() {
    let folder = corpus("image-vectors");
    let known = (sigstore::files().chain(envelopes::files()).chain(timestamps::files()))
        .chain(NOT_VECTORS.map(String::from));
    let known = BTreeSet::from_iter(known.map(|name| folder.join(name)));
    let found = BTreeSet::from_iter(files_under(folder));
    assert_eq!(Vec::from_iter(found.symmetric_difference(&known)), [] as [&PathBuf; 0]);
}
