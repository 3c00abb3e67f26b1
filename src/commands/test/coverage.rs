//! `--coverage`.

use std::io::{self, Write};

use kanon_advisor::coverage::Coverage;
use kanon_engine::Compiled;
use rustc_hash::FxHashSet;

use super::fixture::Fixture;
use super::judge::{Row, Verdict};
use super::suite::Suite;
use crate::diagnostic::{Failure, Result};
use crate::load::{Depth, Place, Unparsed};
use crate::output::{Cell, Palette, Table, Tone, text};
use crate::parallel;

/// Only a result that a row expected counts: a rule that merely ran was not tested.
pub fn of_suite(fixture: &Fixture, rows: &[Row]) -> Coverage {
    let mut coverage = Coverage::default();
    for (item, document) in fixture.policies.items() {
        let Compiled::Policy(policy) = item else { continue };
        let confirmed = rows.iter().filter(|row| row.verdict == Verdict::Pass);
        let checked = confirmed.filter_map(|row| row.checked.as_ref());
        let own = checked.filter(|(of, _)| of.id() == policy.id()).map(|(_, result)| result);
        coverage.add(policy, document, &own.collect::<Vec<_>>());
    }
    coverage
}

/// The policies under `places`, with no result seen. What the `suites` use as resources is no policy.
pub fn of_untested(places: &[Place], suites: &[Suite]) -> Result<Coverage> {
    let inputs = suites.iter().flat_map(|suite| {
        suite.resources.iter().chain(&suite.targets).map(|it| suite.place.sibling(&it.text))
    });
    let inputs: FxHashSet<Place> = inputs.collect();
    let folders = places.iter().filter(|place| place.is_folder());
    let mut files = Failure::gather(folders.map(|it| it.manifests(Depth::Recursive)))?.concat();
    files.retain(|file| !inputs.contains(file));
    let of_file = |file: &Place| {
        let mut coverage = Coverage::default();
        // A repository also holds templates and other text that is not YAML.
        for document in file.split().iter().flatten().flat_map(Unparsed::parse_items).flatten() {
            if let Some(Ok(Compiled::Policy(policy))) = kanon_engine::compile(&document.value) {
                coverage.add(&policy, &document, &[]);
            }
        }
        coverage
    };
    let mut coverage = Coverage::default();
    parallel::map(&files, of_file).into_iter().for_each(|it| coverage.merge(it));
    Ok(coverage)
}

pub fn print(out: &mut dyn Write, coverage: &Coverage, palette: Palette) -> io::Result<()> {
    let gaps: Vec<_> = coverage.rules().filter(|rule| !rule.is_complete()).collect();
    let total = coverage.rules().len();
    let rules = text::count(total, "rule", "rules");
    writeln!(out, "Coverage: {} of {rules} fully tested", total - gaps.len())?;
    if gaps.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(["POLICY", "RULE", "NEVER SEEN TO", "WHERE"]);
    for rule in gaps {
        let unseen = match (rule.passed, rule.failed) {
            (false, Some(false)) => "pass or fail",
            (false, _) => "pass",
            (true, _) => "fail",
        };
        table.push([
            Cell::new(&rule.policy, Tone::Name),
            Cell::new(&rule.rule, Tone::Name),
            Cell::new(unseen, Tone::Doubtful),
            Cell::new(&format!("{}:{}", rule.file, rule.line), Tone::Plain),
        ]);
    }
    table.write(out, palette)
}
