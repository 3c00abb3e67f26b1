//! Compliance as one HTML page that needs no other file and no network.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::Report;
use super::tables::{RESULT_COLUMNS, cells};
use crate::output::text;

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

pub fn write(out: &mut dyn Write, Report { compliance, refusals }: &Report) -> io::Result<()> {
    // Results repeat their texts, so each is written once and a row is a list of numbers.
    let (mut texts, mut numbers) = (Vec::new(), FxHashMap::default());
    let mut number = |cell| {
        *numbers.entry(cell).or_insert_with(|| {
            texts.push(text::lines(cell));
            texts.len() - 1
        })
    };
    let rows: Vec<_> = compliance.results.iter().map(|row| cells(row).map(&mut number)).collect();
    let data = serde_json::json!({
        "time": compliance.time,
        "cluster": compliance.cluster,
        "refusals": refusals,
        "silentPolicies": compliance.silent_policies,
        "exceptions": compliance.exceptions,
        "columns": RESULT_COLUMNS,
        "texts": texts,
        "rows": rows,
    });
    // Without a `<`, nothing in the data can end its element or open a comment.
    let data = text::lines(&data.to_string()).replace('<', "\\u003c");
    let page = PAGE.replace("/* style */", STYLE).replace("/* script */", SCRIPT);
    out.write_all(page.replacen("/* data */", &data, 1).as_bytes())
}
