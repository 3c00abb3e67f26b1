//! `kanon test`: checks policies against the results that test files expect.

mod compare;
mod coverage;
mod fixture;
mod judge;
mod mocks;
mod print;
mod selector;
mod subjects;
mod suite;
mod vacuous;

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use kanon_advisor::coverage::Coverage;
use kanon_value::Value;

use self::compare::{Comparison, ExpectedObjects};
pub(super) use self::fixture::{Fixture, Reach, Subject};
pub(super) use self::judge::{Row, Verdict};
use self::print::Format;
use self::selector::Selector;
pub(super) use self::suite::{Expectation, Suite};
use crate::diagnostic::{Diagnostic, Failure, Result, WarningOptions};
use crate::load::{Checkout, GitOptions, Place, Written};
use crate::output::{self, Palette, Progress, text};
use crate::parallel;

const SUITES_PER_BATCH: usize = 64;

/// Checks policies against the results that test files expect
#[derive(clap::Args)]
pub struct Args {
    /// Folders to search for test files, test files, or git URLs
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The name of the test files
    #[arg(short, long, value_name = "NAME", default_value = "kyverno-test.yaml")]
    file_name: OsString,
    /// The branch of a git URL, which then ends in a folder
    #[arg(short = 'b', long, value_name = "BRANCH")]
    git_branch: Option<String>,
    /// Check only the results that match these wildcard patterns
    #[arg(short, long, value_name = "SELECTOR", default_value = "policy=*,rule=*,resource=*")]
    test_case_selector: String,
    /// Print one document in this format instead of tables
    #[arg(short, long, value_name = "FORMAT")]
    output_format: Option<Format>,
    /// Show each result's message
    #[arg(long)]
    detailed_results: bool,
    /// Show only the rows that failed
    #[arg(long)]
    fail_only: bool,
    /// Let policies read images from their registries, with Docker's credentials
    #[arg(long)]
    registry: bool,
    /// Print without colour
    #[arg(long)]
    remove_color: bool,
    /// Fail if there is no test file
    #[arg(long)]
    require_tests: bool,
    /// Fail a result that passes without having checked anything
    #[arg(long)]
    strict: bool,
    /// List the rules that no test has seen to pass, or to fail
    #[arg(long)]
    coverage: bool,
    #[command(flatten)]
    warnings: WarningOptions,
}

/// What one suite came to.
struct Checked {
    /// What goes above the next suite's in the default format.
    text: Vec<u8>,
    rows: Result<Vec<Row>>,
    warnings: Vec<Diagnostic>,
    coverage: Coverage,
}

#[derive(Default)]
struct Totals {
    passed: usize,
    failed: usize,
    broken_suites: usize,
    /// The rows to print at the end.
    held: Vec<Row>,
    coverage: Coverage,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.remove_color {
        Palette::remove_color();
    }
    let git = GitOptions { branch: args.git_branch.as_deref(), ..GitOptions::default() };
    let (places, _checkouts) = Checkout::resolve(&args.paths, git)?;
    let mut suites = find_suites(&places, &args.file_name)?;
    let mut out = output::stdout();
    if suites.is_empty() {
        writeln!(out, "\nNo test yamls available")?;
        if args.coverage {
            coverage::print(
                &mut out,
                &coverage::of_untested(&places, &[])?,
                Palette::for_stdout(),
            )?;
        }
        out.flush()?;
        let missing =
            Failure::new(format!("no tests found: no file is called {}", args.file_name.display()));
        return if args.require_tests { Err(missing) } else { Ok(ExitCode::SUCCESS) };
    }
    let selector = Selector::parse(&args.test_case_selector);
    suites
        .iter_mut()
        .for_each(|suite| suite.expectations.iter_mut().for_each(|result| selector.narrow(result)));
    suites.retain(|suite| suite.expectations.iter().any(|expectation| expectation.selected));

    let (mut totals, mut progress) =
        (Totals::default(), Progress::new("test files", Some(suites.len())));
    let palette = Palette::for_stdout();
    let check = |suite: &Suite| check(suite, &selector, args, palette);
    parallel::in_order(&suites, SUITES_PER_BATCH, check, |checked| {
        progress.advance();
        progress.suspend(|| totals.add(checked, args, &mut out))
    })?;
    drop(progress);
    if args.coverage {
        totals.coverage.merge(coverage::of_untested(&places, &suites)?);
    }
    let code = totals.finish(args, &mut out, palette)?;
    args.warnings.check().map(|()| code)
}

pub(super) fn find_suites(places: &[Place], file_name: &OsStr) -> Result<Vec<Suite>> {
    let files = Failure::gather(places.iter().map(|place| place.test_files(file_name)))?.concat();
    Ok(Failure::gather(parallel::map(&files, Suite::load))?.into_iter().flatten().collect())
}

pub(super) fn rows(suite: &Suite, fixture: &Fixture) -> Result<Vec<Row>> {
    let (all, is_strict) = (Selector::parse(""), suite.kept_request.is_some());
    judge::rows(suite, fixture, &all, is_strict, &mut Vec::new())
}

/// Whether `file`, of expected objects, has `object` as it is.
pub(super) fn has_object(suite: &Suite, fixture: &Fixture, file: &Written, object: &Value) -> bool {
    let compared =
        ExpectedObjects::default().compare(suite, &fixture.runner.world.catalog, file, object);
    matches!(compared, Ok(Comparison::Equal))
}

/// `None` if a row fails for want of the network.
pub(super) fn failed_rows(suite: &Suite, reach: Reach) -> Result<Option<Vec<Row>>> {
    let fixture = Fixture::load(suite, reach, &mut Vec::new())?;
    let mut rows = rows(suite, &fixture)?;
    rows.retain(|row| row.verdict == Verdict::Fail);
    Ok(Some(rows).filter(|rows| rows.is_empty() || !fixture.runner.world.network.was_missed()))
}

fn check(suite: &Suite, selector: &Selector, args: &Args, palette: Palette) -> Checked {
    let (mut text, mut warnings) = (Vec::new(), Vec::from_iter(suite.old_schema_notice()));
    let mut coverage = Coverage::default();
    let reach = if args.registry { Reach::Registries } else { Reach::Services };
    let rows = Fixture::load(suite, reach, &mut warnings).and_then(|fixture| {
        // Kyverno's CLI cannot run such a suite, so its leniency is not owed.
        let is_strict = args.strict || suite.kept_request.is_some();
        let rows = judge::rows(suite, &fixture, selector, is_strict, &mut warnings)?;
        if args.coverage {
            coverage = coverage::of_suite(&fixture, &rows);
        }
        if args.output_format.is_none() {
            writeln!(
                text,
                "Loading test {} ( {} ) ...",
                text::line(&suite.name),
                text::line(&suite.place.to_string())
            )?;
            writeln!(text, "  Applying {} ...\n  Checking results ...", fixture.describe())?;
            if !args.fail_only {
                writeln!(text)?;
                print::table(&mut text, &rows, args.detailed_results, palette)?;
                writeln!(text)?;
            }
        }
        Ok(rows)
    });
    Checked { text, rows, warnings, coverage }
}

impl Totals {
    fn add(&mut self, checked: Checked, args: &Args, out: &mut dyn Write) -> Result<()> {
        out.write_all(&checked.text)?;
        out.flush()?;
        checked.warnings.iter().for_each(Diagnostic::print);
        self.coverage.merge(checked.coverage);
        let rows = checked.rows.unwrap_or_else(|failure| {
            failure.print();
            self.broken_suites += 1;
            Vec::new()
        });
        for row in rows {
            let failed = row.verdict == Verdict::Fail;
            *if failed { &mut self.failed } else { &mut self.passed } += 1;
            if if args.fail_only { failed } else { args.output_format.is_some() } {
                self.held.push(row);
            }
        }
        Ok(())
    }

    fn finish(self, args: &Args, out: &mut dyn Write, palette: Palette) -> Result<ExitCode> {
        let Self { passed, failed, broken_suites, held, coverage } = self;
        let coverage = args.coverage.then_some(&coverage);
        let summary = if args.fail_only {
            format!("\nTest Summary: {failed} out of {} tests failed\n", passed + failed)
        } else {
            format!("\nTest Summary: {passed} tests passed and {failed} tests failed\n")
        };
        if let Some(format) = args.output_format {
            print::document(out, format, &held, args.detailed_results, coverage)?;
            out.flush()?;
        }
        match args.output_format {
            None | Some(Format::Markdown) => writeln!(out, "{summary}")?,
            Some(Format::Json | Format::Yaml | Format::Junit) => {
                writeln!(output::stderr(), "{summary}")?
            }
        }
        if args.output_format.is_none() && !held.is_empty() {
            writeln!(out, "Aggregated Failed Test Cases : ")?;
            print::table(out, &held, args.detailed_results, palette)?;
        }
        match (coverage, args.output_format) {
            (Some(coverage), None) => coverage::print(out, coverage, palette)?,
            (Some(coverage), Some(Format::Markdown | Format::Junit)) => {
                coverage::print(&mut output::stderr(), coverage, Palette::for_stderr())?;
            }
            (None, _) | (_, Some(Format::Json | Format::Yaml)) => {}
        }
        out.flush()?;
        if passed + failed + broken_suites == 0 {
            Diagnostic::warning("nothing was checked: no result is expected, or none is selected")
                .print();
        }
        let errors = [
            (failed > 0).then(|| format!("{failed} tests failed")),
            (broken_suites > 0).then(|| {
                format!(
                    "{} could not be run",
                    text::count(broken_suites, "test file", "test files")
                )
            }),
        ];
        Failure::check(errors.into_iter().flatten().map(Diagnostic::error))
            .map(|()| ExitCode::SUCCESS)
    }
}
