//! `kanon convert`: rewrites classic validate policies as ValidatingPolicies, and compares the two.

mod print;
mod samples;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use kanon_advisor::convert::{Comparison, Conversion, Remark, convert};
use kanon_advisor::workload;
use kanon_api::meta::ObjectReference;
use kanon_engine::{Compiled, Policy};
use kanon_value::{FieldPath, Value};

use self::samples::Samples;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::repository::Reading;
use crate::load::{FolderOptions, Place, Policies, resources};
use crate::output::Syntax;

/// Rewrites classic validate policies and their exceptions as ValidatingPolicies
#[derive(clap::Args)]
pub struct Args {
    /// Files or folders of policies and their exceptions
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Compare the old and the new policies on these resources
    #[arg(short, long = "resource", value_name = "PATH", value_delimiter = ',')]
    resources: Vec<PathBuf>,
    /// Compare them on the requests of these test files, or of those in these folders
    #[arg(short, long = "test", value_name = "PATH", value_delimiter = ',')]
    tests: Vec<PathBuf>,
    /// CustomResourceDefinitions, which give the plural and the field types of custom kinds
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    crd_paths: Vec<PathBuf>,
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
    policy: &'a Arc<Policy>,
    conversion: Result<Conversion, Vec<Remark>>,
    checked: Vec<Checked>,
}

impl Entry<'_> {
    fn differences(&self) -> impl Iterator<Item = &Checked> {
        self.checked.iter().filter(|checked| !checked.comparison.agrees())
    }

    fn documents(&self) -> &[Value] {
        self.conversion.as_ref().map_or(&[], |conversion| &conversion.documents)
    }

    fn notes(&self) -> &[Remark] {
        self.conversion.as_ref().map_or(&[], |conversion| &conversion.notes)
    }

    fn obstacles(&self) -> &[Remark] {
        self.conversion.as_ref().err().map_or(&[], Vec::as_slice)
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (mut policies, mut warnings) = (Policies::default(), Vec::new());
    Failure::gather(args.paths.iter().map(|path| {
        policies.find(&Place::new(path), &args.folders, Reading::AsWritten, &mut warnings)
    }))?;
    Failure::check(policies.rejected.iter().flat_map(|policy| policy.diagnostics()))?;
    let crds =
        Failure::gather(args.crd_paths.iter().map(|path| resources::crds(&Place::new(path))))?
            .concat();
    let samples = Samples::load(args, &crds, &mut warnings)?;
    warnings.iter().for_each(Diagnostic::print);

    let set = policies.set();
    let mut entries = Vec::new();
    for (item, _) in policies.items() {
        let Compiled::Policy(policy) = item else { continue };
        if policy.kind().has_rules() {
            let conversion = convert(policy, set.exceptions(), &crds).and_then(|conversion| {
                clash(policy, &conversion, &entries).map_or(Ok(conversion), |it| Err(vec![it]))
            });
            let checked =
                conversion.as_ref().map_or(Ok(Vec::new()), |it| samples.compare(policy, it))?;
            entries.push(Entry { policy, conversion, checked });
        }
    }
    if entries.is_empty() {
        return Err(Failure::new("found no ClusterPolicy or Policy to convert"));
    }
    match args.output {
        Syntax::Yaml => print::yaml(&entries, &policies, !samples.is_empty())?,
        Syntax::Json => print::json(&entries, &policies)?,
    }
    let is_clean =
        |entry: &Entry<'_>| entry.conversion.is_ok() && entry.differences().next().is_none();
    Ok(if entries.iter().all(is_clean) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Of two documents with one name, a cluster would keep only the second.
fn clash(policy: &Policy, conversion: &Conversion, earlier: &[Entry<'_>]) -> Option<Remark> {
    let label = |document: &Value| workload::label(&ObjectReference::of(document));
    let own: Vec<String> = conversion.documents.iter().map(label).collect();
    earlier.iter().find_map(|entry| {
        let taken = entry.documents().iter().map(label).find(|it| own.contains(it))?;
        Some(Remark {
            document: policy.document().clone(),
            path: FieldPath::of(&["metadata", "name"]),
            message: format!("the conversion of {} also has a {taken}", entry.policy.name()),
        })
    })
}
