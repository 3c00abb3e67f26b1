//! `kanon check`: what a cluster would refuse of all that a repository deploys.

mod baseline;
mod cluster;
mod finding;
mod objects;
mod print;
mod suites;
mod variants;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use kanon_advisor::lint::{LINTS, Severity};

use self::baseline::{Baseline, Reach, Sifted};
use self::cluster::Cluster;
use self::finding::{Finding, NO_POLICY, Subject, UNREADABLE, UNRENDERED};
pub(super) use self::finding::{ignorable, ignored_by};
use self::objects::{Checked, Inspection};
use crate::diagnostic::{Diagnostic, Result};
use crate::headings::{CLUSTER, INPUT};
use crate::load::repository::{Finder, Object, Problem, Reading, Repository, Unit, read_postponed};
use crate::load::settings::Settings;
use crate::load::{AdmissionOptions, Place, Unparsed};
use crate::output::ci::FindingsFormat;
use crate::output::{self, Palette, Progress, text};
use crate::parallel;

const OBJECTS_PER_BATCH: usize = 1024;

/// Checks a whole repository: its manifests, overlays, charts, policies and suites
///
/// An enforced policy's failure is an error, and an audited one's a warning. Exits with 1 if there is
/// an error that the baseline does not hold.
#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("The namespace of the objects that name none [default: default]").help_heading(INPUT)))]
#[command(mut_arg("kubeconfig", |arg| arg.requires("cluster")))]
#[command(mut_arg("context", |arg| arg.requires("cluster")))]
pub struct Args {
    /// Files or folders, or - for standard input [default: the settings' paths, or else .]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Files, folders or git URLs of policies that are not among the PATHs
    #[arg(short, long = "policy", value_name = "PATH", value_delimiter = ',', help_heading = INPUT)]
    policies: Vec<PathBuf>,
    /// Use a cluster's policies, settings and kinds too
    #[arg(short, long, help_heading = CLUSTER)]
    cluster: bool,
    /// The findings to accept [default: kanon-baseline.json beside the settings]
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Record today's findings there, so that only new ones are reported
    #[arg(long)]
    write_baseline: bool,
    /// Report the baseline's findings too
    #[arg(long, conflicts_with_all = ["baseline", "write_baseline"])]
    no_baseline: bool,
    /// Lints and checks to leave out, by code or name
    #[arg(long, value_name = "LINT", value_delimiter = ',', value_parser = |word: &str| ignorable(word, true))]
    ignore: Vec<&'static str>,
    /// Also exit with 1 if there is a warning
    #[arg(long)]
    strict: bool,
    /// Show every finding as text, however many there are
    #[arg(short, long)]
    all: bool,
    /// How to print the findings
    #[arg(short, long, alias = "output", value_name = "FORMAT", default_value = "text")]
    output_format: FindingsFormat,
    /// Print without colour
    #[arg(long)]
    remove_color: bool,
    #[command(flatten)]
    admission: AdmissionOptions,
}

impl Args {
    fn allows_network(&self) -> bool {
        self.admission.folders.allow_network || self.admission.world.registry
    }
}

/// What a run came to.
#[derive(Default)]
struct Report {
    findings: Vec<Finding>,
    objects: usize,
    policies: Vec<String>,
    linted: usize,
    /// The objects that the admission controller's settings keep from its policies.
    excluded: usize,
    baseline: Sifted,
}

#[derive(Clone, Copy)]
enum Manifest<'a> {
    Parsed(&'a Object),
    Postponed(&'a Unparsed),
}

impl Report {
    fn add(&mut self, mut checked: Checked) {
        self.objects += 1;
        self.linted += usize::from(checked.is_linted);
        self.excluded += usize::from(checked.is_excluded);
        self.findings.append(&mut checked.findings);
    }

    fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|it| it.severity == severity).count()
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.remove_color {
        Palette::remove_color();
    }
    let mut places = Vec::from_iter(args.paths.iter().map(Place::new));
    let finder = Finder::new(&args.admission.folders, places.first().unwrap_or(&Place::new(".")))?;
    let finder = Finder { may_postpone: true, ..finder };
    let settings = &finder.settings;
    if places.is_empty() {
        places =
            if settings.paths.is_empty() { vec![Place::new(".")] } else { settings.paths.clone() };
    }
    let ignored = [ignored_by(settings)?, args.ignore.clone()].concat();
    let path = args
        .baseline
        .clone()
        .unwrap_or_else(|| settings.folder.join(baseline::FILE_NAME).to_string().into());
    let baseline = (!args.no_baseline)
        .then(|| Baseline::read(path, args.baseline.is_some() && !args.write_baseline));
    let baseline = baseline.transpose()?;

    let mut repository = finder.find(&places, Reading::Deployed)?;
    // Which finding an entry of the baseline takes depends on the order of all.
    let is_sifted = args.write_baseline || baseline.as_ref().is_some_and(|it| it.len() > 0);
    let most_placed = print::most_shown(args).filter(|_| !is_sifted);
    let mut report = inspect(args, &finder, &mut repository, most_placed.is_none())?;
    if report.objects == 0 && repository.suites.is_empty() && report.findings.is_empty() {
        let names = Vec::from_iter(places.iter().map(Place::to_string));
        let error = Diagnostic::error(format!("found nothing to check in {}", names.join(", ")));
        let notes = repository.passed_over_lines().take(if args.admission.folders.verbose {
            usize::MAX
        } else {
            5
        });
        return Err(notes.fold(error, Diagnostic::note).into());
    }
    // A cluster refuses a policy for some of a lint's findings, which stay.
    let is_refusal = |it: &Finding| {
        it.severity == Severity::Error && LINTS.iter().any(|lint| lint.code == it.check.id)
    };
    report.findings.retain(|it| is_refusal(it) || !ignored.contains(&it.check.id.as_str()));
    report.findings = match most_placed {
        Some(most) => finding::merge_sorting_first(report.findings, most),
        None => finding::merge(report.findings),
    };
    if let Some(mut baseline) = baseline {
        let reach = Reach::new(args, settings, &repository, &report.policies);
        if args.write_baseline {
            baseline.rewrite(&report.findings, &reach)?;
            let entries = text::count(baseline.len(), "entry", "entries");
            writeln!(
                output::stderr(),
                "Wrote {entries} to {}",
                text::line(&baseline.path.to_string_lossy())
            )?;
        }
        report.baseline = baseline.sift(&mut report.findings, &reach);
    }
    let mut out = output::stdout();
    print::write(args, &report, &repository, &mut out)?;
    out.flush()?;
    let fails = report.findings.iter().any(|it| args.strict || it.severity == Severity::Error);
    // The process ends here, and freeing every object would only delay that.
    std::mem::forget((report, repository));
    Ok(if fails { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn inspect(
    args: &Args,
    finder: &Finder,
    repository: &mut Repository,
    places_all: bool,
) -> Result<Report> {
    let (cluster, settings) = (Cluster::load(args, finder, repository)?, &finder.settings);
    let turns = Vec::from_iter(repository.units.iter().enumerate().flat_map(|unit| {
        let parsed = unit.1.objects.iter().map(Manifest::Parsed);
        parsed.chain(unit.1.postponed.iter().map(Manifest::Postponed)).map(move |it| (unit, it))
    }));
    let take_turn = |&(unit, manifest): &((usize, &Unit), Manifest<'_>)| {
        let check = |object: &Object| {
            Inspection { cluster: &cluster, settings, unit, object, places_all }.run()
        };
        match manifest {
            Manifest::Parsed(object) => Ok(check(object)),
            Manifest::Postponed(text) => read_postponed(text, &unit.1.file).map(|it| check(&it)),
        }
    };
    let mut report = Report { policies: cluster.policies(), ..Report::default() };
    let mut progress = Progress::new("objects", Some(turns.len()));
    parallel::in_order(&turns, OBJECTS_PER_BATCH, take_turn, |checked| {
        progress.advance();
        match checked {
            Ok(checked) => report.add(checked?),
            Err(mut problems) => repository.problems.append(&mut problems),
        }
        Ok(())
    })?;
    drop(progress);
    report.findings.extend(repository.problems.iter().map(|it| of_problem(it, settings)));
    let is_open = args.allows_network();
    report.findings.extend(
        parallel::map(&repository.suites, |it| suites::run(it, is_open, settings)).concat(),
    );
    if report.policies.is_empty() && report.objects > report.linted {
        let subject = Subject { label: ".".into(), ..Subject::default() };
        let message = "found no policy, so only the kinds and fields are checked";
        let finding = Finding::new(NO_POLICY.check(), Severity::Warning, message, subject);
        report.findings.push(Finding {
            help: Some("give --policy or --cluster, or `policies` in kanon.yaml".into()),
            ..finding
        });
    }
    Ok(report)
}

fn of_problem(problem: &Problem, settings: &Settings) -> Finding {
    let check = if problem.is_in_rendering { &UNRENDERED } else { &UNREADABLE };
    Finding::of_error(check, &problem.error, &problem.file, settings)
}
