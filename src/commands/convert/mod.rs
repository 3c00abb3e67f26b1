//! `kanon convert`: rewrites classic policies in the CEL kinds, and compares the two.

mod files;
mod print;
mod samples;
mod suites;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use kanon_advisor::convert::{Comparison, Conversion, Remark, Written, convert, is_classic};
use kanon_advisor::workload;
use kanon_api::meta::ObjectReference;
use kanon_engine::{Catalog, Compiled, Policy};
use kanon_offline::probe::Finding;
use kanon_value::{Document, FieldPath, Value};

use self::samples::Samples;
use crate::commands::test::{Suite, find_suites};
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::headings::CLUSTER;
use crate::load::repository::Reading;
use crate::load::{FolderOptions, Kubeconfig, Place, Policies, resources};
use crate::output::Syntax;
use crate::parallel;

/// Rewrites classic policies, their exceptions and their tests in the CEL kinds
///
/// It runs the old and the new on your resources and on objects that it makes, and says where they differ.
#[derive(clap::Args)]
#[command(mut_arg("kubeconfig", |arg| arg.requires("cluster")))]
#[command(mut_arg("context", |arg| arg.requires("cluster")))]
pub struct Args {
    /// Files or folders of policies and their exceptions
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write a file for each source file in this folder, with the test files that go with them
    #[arg(short = 'd', long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Replace the files that are in that folder already
    #[arg(long, requires = "output_dir")]
    force: bool,
    /// Compare the old and the new policies on these resources, which also answer their lookups
    #[arg(short, long = "resource", value_name = "PATH", value_delimiter = ',')]
    resources: Vec<PathBuf>,
    /// Compare them on the requests of these test files, or of those in these folders
    #[arg(short, long = "test", value_name = "PATH", value_delimiter = ',')]
    tests: Vec<PathBuf>,
    /// How many objects to make for each policy, in search of a difference; 0 makes none
    #[arg(long, value_name = "N", default_value_t = 3000, value_parser = clap::value_parser!(u32).range(..=10_000_000))]
    objects: u32,
    /// Let policies reach registries and services while they are compared on your resources
    #[arg(long)]
    registry: bool,
    /// CustomResourceDefinitions, which give the plural and the field types of custom kinds
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    crd_paths: Vec<PathBuf>,
    /// Read the CustomResourceDefinitions of a cluster
    #[arg(short, long, help_heading = CLUSTER)]
    cluster: bool,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
    /// The format of the output
    #[arg(short, long, alias = "output-format", value_name = "FORMAT", default_value = "yaml")]
    output: Syntax,
    #[command(flatten)]
    folders: FolderOptions,
}

/// One rule's two verdicts on one resource.
struct Checked {
    /// `Kind/namespace/name`.
    resource: String,
    operation: &'static str,
    comparison: Comparison,
}

/// What became of one classic policy.
struct Entry<'a> {
    document: &'a Document,
    name: String,
    conversion: Result<Conversion, Vec<Remark>>,
    checked: Vec<Checked>,
    /// How many objects were made for it, and those on which the two differ.
    made: usize,
    found: Vec<Finding>,
}

impl Entry<'_> {
    fn differences(&self) -> impl Iterator<Item = &Checked> {
        self.checked.iter().filter(|checked| !checked.comparison.agrees)
    }

    fn documents(&self) -> &[Written] {
        self.conversion.as_ref().map_or(&[], |conversion| &conversion.documents)
    }

    fn notes(&self) -> &[Remark] {
        self.conversion.as_ref().map_or(&[], |conversion| &conversion.notes)
    }

    fn obstacles(&self) -> &[Remark] {
        self.conversion.as_ref().err().map_or(&[], Vec::as_slice)
    }
}

/// The policies that were given, and what became of the classic ones.
struct Converted<'a> {
    policies: &'a Policies,
    entries: Vec<Entry<'a>>,
}

impl<'a> Converted<'a> {
    fn sources(&self) -> impl Iterator<Item = &'a Document> {
        let rejected = self.policies.rejected.iter().map(|it| &it.document);
        self.policies.items().iter().map(|(_, document)| document).chain(rejected)
    }

    /// The conversion of the policy `document`.
    fn of(&self, document: &Value) -> Option<&Conversion> {
        self.entries.iter().find(|it| it.document.value == *document)?.conversion.as_ref().ok()
    }

    /// What takes the place of a policy or an exception.
    fn successors(&self, document: &Value) -> Vec<&Written> {
        let mut all = Vec::from_iter(
            self.entries.iter().flat_map(Entry::documents).filter(|it| it.original == *document),
        );
        all.dedup_by(|a, b| a.value == b.value);
        all
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (mut policies, mut warnings) = (Policies::default(), Vec::new());
    Failure::gather(args.paths.iter().map(|path| {
        policies.find(&Place::new(path), &args.folders, Reading::AsWritten, &mut warnings)
    }))?;
    let mut crds = if args.cluster { args.kubeconfig.connect()?.crds()? } else { Vec::new() };
    crds.extend(
        Failure::gather(args.crd_paths.iter().map(|path| resources::crds(&Place::new(path))))?
            .concat(),
    );
    let suites = load_suites(args)?;
    let samples = Samples::load(args, &suites, crds, &mut warnings)?;
    warnings.iter().for_each(Diagnostic::print);

    let mut entries = convert_all(&policies, samples.catalog());
    if entries.is_empty() {
        Failure::check(policies.rejected.iter().flat_map(|policy| policy.diagnostics()))?;
        return Err(Failure::new("found no classic policy to convert"));
    }
    let compare = |entry: &mut Entry<'_>| samples.compare(entry, args.objects as usize);
    Failure::gather(parallel::each(entries.iter_mut().collect(), compare))?;
    let converted = Converted { policies: &policies, entries };
    let written =
        args.output_dir.as_ref().map(|folder| files::write(folder, args, &converted, &suites));
    match args.output {
        Syntax::Yaml => print::yaml(&converted, written.transpose()?, !samples.is_empty())?,
        Syntax::Json => written.transpose().and_then(|_| print::json(&converted))?,
    }
    let is_clean = |it: &Entry<'_>| it.conversion.is_ok() && it.differences().next().is_none();
    Ok(if converted.entries.iter().all(is_clean) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Those of `--test`, and if files are written also those among the policies.
fn load_suites(args: &Args) -> Result<Vec<Suite>> {
    let find = |place: Place| find_suites(&[place], "kyverno-test.yaml".as_ref());
    let mut suites = Vec::new();
    for place in args.tests.iter().map(Place::new) {
        let found = find(place.clone())?;
        if found.is_empty() {
            return Err(Failure::new(format!("{place} holds no test file")));
        }
        suites.extend(found);
    }
    let folders =
        args.paths.iter().map(Place::new).filter(|it| it.is_folder() && args.output_dir.is_some());
    // What an earlier run wrote is no source, unless it was written in place.
    let is_source = |folder: &PathBuf| {
        args.paths.iter().any(|it| it.canonicalize().is_ok_and(|it| it.starts_with(folder)))
    };
    let output = args.output_dir.iter().flat_map(|it| it.canonicalize()).find(|it| !is_source(it));
    for suite in Failure::gather(folders.map(find))?.into_iter().flatten() {
        let path = suite.place.canonical()?;
        let is_written = output.as_ref().is_some_and(|it| path.starts_with(it));
        let is_known = suites.iter().any(|it: &Suite| {
            it.name == suite.name && it.place.canonical().is_ok_and(|it| it == path)
        });
        suites.extend((!is_written && !is_known).then_some(suite));
    }
    Ok(suites)
}

fn convert_all<'a>(policies: &'a Policies, catalog: &Catalog) -> Vec<Entry<'a>> {
    let (set, mut entries) = (policies.set(), Vec::new());
    let mut add = |document: &'a Document, policy: Option<&Arc<Policy>>, flaws: Vec<Remark>| {
        let conversion = match policy {
            Some(policy) => {
                convert(policy, set.exceptions(), catalog).and_then(|mut conversion| {
                    conversion.notes.extend(flaws);
                    clash(policy, &conversion, &entries).map_or(Ok(conversion), |it| Err(vec![it]))
                })
            }
            None => Err(flaws),
        };
        let name = policy.map_or_else(
            || document.value.str_at(&["metadata", "name"]).into(),
            |it| it.name().to_string(),
        );
        entries.push(Entry {
            document,
            name,
            conversion,
            checked: Vec::new(),
            made: 0,
            found: Vec::new(),
        });
    };
    for (item, document) in policies.items() {
        if let Compiled::Policy(policy) = item
            && is_classic(policy)
        {
            add(document, Some(policy), Vec::new());
        }
    }
    for rejected in &policies.rejected {
        let document = &rejected.document;
        let flaws = rejected.errors.iter().map(|error| Remark {
            document: document.value.clone(),
            path: error.path.clone(),
            message: format!("a cluster would refuse this policy: {}", error.cause),
        });
        match kanon_engine::compile(&document.value) {
            Some(Ok(Compiled::Policy(policy))) if is_classic(&policy) => {
                add(document, Some(&policy), flaws.collect())
            }
            _ if document.value.str_at(&["apiVersion"]).starts_with("kyverno.io/") => {
                add(document, None, flaws.collect())
            }
            _ => rejected.diagnostics().for_each(|it| it.into_warning().print()),
        }
    }
    entries
}

/// Of two documents with one name, a cluster would keep only the second. So it would of two namesakes
/// among the sources, which must be meant for different clusters.
fn clash(policy: &Policy, conversion: &Conversion, earlier: &[Entry<'_>]) -> Option<Remark> {
    let label = |document: &Written| workload::label(&ObjectReference::of(&document.value));
    let own: Vec<String> = conversion.documents.iter().map(label).collect();
    earlier.iter().filter(|it| it.name != policy.name().to_string()).find_map(|entry| {
        let taken = entry.documents().iter().map(label).find(|it| own.contains(it))?;
        Some(Remark {
            document: policy.document().clone(),
            path: FieldPath::of(&["metadata", "name"]),
            message: format!("the conversion of {} also has a {taken}", entry.name),
        })
    })
}
