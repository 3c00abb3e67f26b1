//! Kyverno's public policy library.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use kanon_value::yaml;

use super::{describe, now};
use crate::lint::Linter;

fn manifests(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if path.is_dir() {
            manifests(&path, found);
        } else if path.extension().is_some_and(|it| it == "yaml" || it == "yml") {
            found.push(path);
        }
    }
}

/// Every finding was read when its count was set here. If one changes, read the new ones.
#[test]
#[ignore = "needs the public corpus"]
fn the_library_has_the_findings_that_were_read() {
    let library = Path::new(&std::env::var("KANON_CORPUS").unwrap()).join("policies");
    let (linter, mut files, mut counts) = (Linter::new(now()), Vec::new(), BTreeMap::new());
    manifests(&library, &mut files);
    files.sort();
    for file in files {
        let documents = yaml::parse_all(&fs::read_to_string(&file).unwrap()).unwrap_or_default();
        for findings in documents.iter().filter_map(|document| linter.check(document)) {
            *counts.entry("documents").or_insert(0) += 1;
            for (finding, line) in findings.iter().zip(describe(&findings)) {
                *counts.entry(finding.lint.code).or_insert(0) += 1;
                println!("{line} @ {}", file.strip_prefix(&library).unwrap().display());
            }
        }
    }
    assert_eq!(
        counts.into_iter().collect::<Vec<_>>(),
        [
            ("K001", 9),
            ("K103", 5),
            ("K105", 3),
            ("K203", 3),
            ("K204", 1),
            ("K207", 1),
            ("K209", 2),
            ("documents", 638)
        ]
    );
}
