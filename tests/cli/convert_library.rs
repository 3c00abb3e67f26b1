//! `kanon convert` on the public policy library.

use std::fs;
use std::path::{Path, PathBuf};

use kanon_value::{Value, yaml};
use rayon::prelude::*;

use crate::convert::policies;
use crate::sandbox::{Run, Sandbox};

/// The files outside test folders that hold a classic policy.
fn find_classic_policies(folder: &Path, found: &mut Vec<PathBuf>) {
    let kinds = ["ClusterPolicy", "Policy", "ClusterCleanupPolicy", "CleanupPolicy"];
    let is_classic = |document: &Value| kinds.contains(&document.str_at(&["kind"]));
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let path = entry.path();
        if path.is_dir() && !entry.file_name().to_string_lossy().starts_with('.') {
            find_classic_policies(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "yaml") {
            let documents = yaml::parse_all(&fs::read_to_string(&path).unwrap());
            found.extend(documents.unwrap_or_default().iter().any(is_classic).then_some(path));
        }
    }
}

/// Whether `file` is converted, and whether its suite is.
fn check(file: &Path) -> [bool; 2] {
    let (sandbox, suite) =
        (Sandbox::empty(), file.with_file_name(".kyverno-test").join("kyverno-test.yaml"));
    let mut command = sandbox.command("convert -o json -d out --objects 0");
    command.arg(file).args(
        suite.is_file().then(|| ["--test".as_ref(), suite.as_os_str()]).into_iter().flatten(),
    );
    let entries = policies(&Run::of(&mut command));
    for verdict in entries.iter().flat_map(|policy| policy.list_at(&["verdicts"])) {
        assert_eq!(verdict.at(&["same"]), &Value::Bool(true), "{}: {verdict}", file.display());
    }
    let has_suite = sandbox.path().join("out/.kyverno-test").is_dir();
    if has_suite {
        sandbox.run("test out --strict").exits(0);
    }
    [entries.iter().all(|it| it.list_at(&["obstacles"]).is_empty()), has_suite]
}

#[test]
#[ignore = "needs the public corpus"]
fn nine_tenths_convert_with_their_verdicts_and_their_suites() {
    let mut files = Vec::new();
    find_classic_policies(
        &Path::new(&std::env::var("KANON_CORPUS").unwrap()).join("policies"),
        &mut files,
    );
    let results: Vec<_> = files.par_iter().map(|file| check(file)).collect();
    let [converted, suites] = [0, 1].map(|index| results.iter().filter(|it| it[index]).count());
    println!("{converted} of {} policies convert, and {suites} suites", files.len());
    assert!(converted * 10 >= files.len() * 9 && suites * 2 > files.len());
}
