//! The pages under `docs/lints`.

use std::fs;

use super::{describe, in_repository, lint, read};
use crate::lint::LINTS;

#[test]
fn each_lint_has_a_page_whose_examples_hold() {
    for lint_under_test in LINTS {
        let (code, name) = (lint_under_test.code, lint_under_test.name);
        let page = read(&format!("docs/lints/{code}.md"));
        assert!(page.starts_with(&format!("# {code} {name}\n")), "the title of {code}");
        let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        let [before, after] = blocks.collect::<Vec<_>>()[..] else {
            panic!("{code} needs two examples")
        };
        let found = describe(&lint(before));
        assert!(
            !found.is_empty() && found.iter().all(|it| it.starts_with(code)),
            "{code}: {found:#?}"
        );
        assert_eq!(describe(&lint(after)), [""; 0], "{code}");
    }
    assert_eq!(fs::read_dir(in_repository("docs/lints")).unwrap().count(), LINTS.len());
}

#[test]
fn the_index_lists_each_lint_in_order() {
    let rows = LINTS.iter().map(|lint| {
        let (code, webhook) = (lint.code, if lint.warns_on_admission { "yes" } else { "no" });
        let (name, severity, summary) = (lint.name, lint.severity.as_str(), lint.summary);
        format!("| [{code}](lints/{code}.md) | {name} | {severity} | {webhook} | {summary} |\n")
    });
    let table: String = rows.collect();
    assert!(read("docs/lint.md").contains(&table), "docs/lint.md lacks\n{table}");
    assert!(LINTS.is_sorted_by(|a, b| a.code < b.code));
}
