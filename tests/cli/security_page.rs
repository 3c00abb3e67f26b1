//! SECURITY.md names the test that holds each rule.

use std::fs::read_to_string;
use std::path::Path;

#[test]
fn each_rule_names_a_test_that_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = read_to_string(root.join("SECURITY.md")).unwrap();
    let (_, table) = page.split_once("| Rule | Test |\n|---|---|\n").unwrap();
    for row in table.lines().take_while(|line| !line.is_empty()) {
        let (_, links) = row.split_once(" | [").unwrap();
        for link in links.trim_end_matches(") |").split("), [") {
            let (name, file) = link.split_once("](").unwrap();
            assert!(read_to_string(root.join(file)).unwrap().contains(name), "{file}: {name}");
        }
    }
}
