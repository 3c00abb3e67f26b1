//! The files that belong to a test, and that nobody deploys.

use std::path::{Path, PathBuf};

use kanon_value::{Document, Value};
use rustc_hash::FxHashMap;

use super::{File, Reason};

/// The fields of a suite that name objects to judge or to compare with.
const SUITE_KEYS: [&str; 10] = [
    "cloneSourceResource",
    "clusterResources",
    "generatedResource",
    "generatedResources",
    "paramResources",
    "patchedResource",
    "patchedResources",
    "resourceFiles",
    "resources",
    "targetResources",
];
/// The operations of Chainsaw whose files hold only a part of an object.
const PARTIAL_KEYS: [&str; 4] = ["assert", "delete", "error", "patch"];

#[derive(Default)]
pub(super) struct Fixtures {
    /// Files, and folders whose own files are meant.
    named: FxHashMap<PathBuf, Reason>,
}

impl Fixtures {
    /// The policies that a suite names are the repository's own, and so are the exceptions that are
    /// not beside it.
    pub fn add_suite(&mut self, file: &File, suite: &Document) {
        let holders = [&suite.value].into_iter().chain(suite.value.list_at(&["results"]));
        for (position, holder) in holders.enumerate() {
            for (key, value) in holder.as_map().into_iter().flatten() {
                let is = |name: &str| name.eq_ignore_ascii_case(key);
                // Those of a result are names.
                let is_fixture =
                    SUITE_KEYS.into_iter().any(is) && !(position > 0 && is("resources"));
                let paths = texts(value).filter_map(|it| file.place.sibling(it).canonical().ok());
                for path in paths {
                    if is_fixture || is("exceptions") && path.parent() == file.path.parent() {
                        self.named.entry(path).or_insert(Reason::Fixture);
                    }
                }
            }
        }
    }

    /// Does nothing unless `test` is one of Chainsaw or kuttl.
    pub fn add_cluster_test(&mut self, file: &File, test: &Document) {
        let group = test.value.str_at(&["apiVersion"]).split('/').next();
        if matches!(group, Some("chainsaw.kyverno.io" | "kuttl.dev"))
            && matches!(test.value.str_at(&["kind"]), "Test" | "TestStep" | "TestAssert")
        {
            self.named.entry(file.folder().path).or_insert(Reason::Fixture);
            self.add_steps(file, &test.value, "");
        }
    }

    fn add_steps(&mut self, file: &File, value: &Value, operation: &str) {
        if let Ok(path) = value
            .get("file")
            .and_then(Value::as_str)
            .map_or(Err(()), |it| file.place.sibling(it).canonical().map_err(drop))
        {
            if PARTIAL_KEYS.contains(&operation) {
                self.named.insert(path, Reason::Partial);
            } else if file.path.parent().is_some_and(|it| path.starts_with(it)) {
                self.named.entry(path).or_insert(Reason::Fixture);
            }
        }
        value.list_at(&[]).iter().for_each(|item| self.add_steps(file, item, operation));
        for (key, field) in value.as_map().into_iter().flatten() {
            self.add_steps(file, field, key);
        }
    }

    pub fn role_of(&self, path: &Path) -> Option<Reason> {
        self.named.get(path).or_else(|| self.named.get(path.parent()?)).copied()
    }
}

fn texts(value: &Value) -> impl Iterator<Item = &str> {
    value.as_list().unwrap_or(std::slice::from_ref(value)).iter().filter_map(Value::as_str)
}
