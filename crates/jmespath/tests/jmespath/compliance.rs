//! The compliance suite of the JMESPath project, from the public corpus.

use std::collections::BTreeSet;
use std::path::Path;

use kanon_jmespath::{Error, Expression};
use kanon_value::{Value, json};

use crate::{FixedHost, search};

/// Where Kyverno's dialect differs, other than by failing on a missing key.
const DIFFERENCES: &[&str] = &[
    // A backslash before a quote always escapes it, so this string never ends.
    r"'\\'",
    // A third colon is let through.
    "[:::]",
    // Kyverno's `sum` needs an item, to know what kind of zero to start from.
    "sum(`[]`)",
];

#[test]
#[ignore = "needs the public corpus"]
fn only_the_listed_cases_differ() {
    let folder = Path::new(&std::env::var("KANON_CORPUS").unwrap()).join("jmespath");
    let (mut total, mut missing_keys, mut differing) = (0, 0, BTreeSet::new());
    for file in folder.read_dir().unwrap() {
        let suites = json::parse(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        for suite in suites.list_at(&[]) {
            for case in suite.list_at(&["cases"]) {
                let (text, data) = (case.str_at(&["expression"]), suite.at(&["given"]));
                total += 1;
                if case.get("result") == Some(&Value::Null) && misses_a_key(text, data) {
                    missing_keys += 1;
                } else if search(text, data).ok().as_ref() != case.get("result") {
                    differing.insert(text.to_owned());
                }
            }
        }
    }
    println!("{total} cases, {missing_keys} with a missing key, {} differ", differing.len());
    assert!(total > 800);
    assert_eq!(differing, DIFFERENCES.iter().map(|text| text.to_string()).collect());
}

fn misses_a_key(text: &str, data: &Value) -> bool {
    let result = Expression::parse(text).map(|expression| expression.search(data, &FixedHost));
    matches!(result, Ok(Err(Error::NotFound(_))))
}
