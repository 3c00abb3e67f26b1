//! `kanon compare`: whether anything would change if kanon took Kyverno's place.

mod html;
mod logs;
mod outline;
mod text;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgAction, ArgGroup};
use kanon_api::closest;
use kanon_cluster::installation::{ADMISSION_LABEL, SHADOW_LABEL};
use kanon_compare::{
    AdmissionComparison, ChartValues, Comparison, Generated, Kyverno, ReportComparison, Usage,
    differences,
};
use kanon_offline::world::{Network, World};
use kanon_value::{Str, Value};

use self::outline::Outline;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::headings::{CLUSTER, INPUT};
use crate::load::{self, Kubeconfig, Place};
use crate::output::{self, Palette};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

/// Says whether anything would change if kanon took the place of a running Kyverno
///
/// It installs and writes nothing, and exits with 0 for yes and 1 for no.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("compared").args(["cluster", "log"]).required(true).multiple(true)))]
pub struct Args {
    /// Compare Kyverno's policy reports, generated objects and chart values
    #[arg(short, long, help_heading = INPUT)]
    cluster: bool,
    /// Compare the answers in Kyverno's --dumpPayload log: in files, or without any, in its Pods' logs
    #[arg(long, value_name = "FILE", num_args = 0.., action = ArgAction::Append, help_heading = INPUT)]
    log: Option<Vec<PathBuf>>,
    /// Take kanon's answers from a shadow's log: in files, or without any, in its Pod's log
    #[arg(long, value_name = "FILE", num_args = 0.., action = ArgAction::Append, requires = "log", help_heading = INPUT)]
    shadow: Option<Vec<PathBuf>>,
    /// With --log alone: files or folders of the policies and exceptions, in place of a cluster
    #[arg(short, long = "policy", value_name = "PATH", value_delimiter = ',', conflicts_with = "cluster", help_heading = INPUT)]
    policies: Vec<PathBuf>,
    /// The values of Kyverno's Helm release [default: those in its Secret, if you may read that]
    #[arg(long, value_name = "FILE", help_heading = INPUT)]
    values: Option<PathBuf>,
    /// Deliberate differences that you want, and that do not make the answer no
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    accept: Vec<Str>,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// The namespace that Kyverno runs in [default: the one that its webhooks name, or else kyverno]
    #[arg(long, value_name = "NAMESPACE", help_heading = CLUSTER)]
    kyverno_namespace: Option<Str>,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

impl From<kanon_compare::Error> for Failure {
    fn from(error: kanon_compare::Error) -> Self {
        match error {
            kanon_compare::Error::Cluster(error) => error.into(),
            kanon_compare::Error::NotInstalled(_) => {
                Diagnostic::error(error).help("--kyverno-namespace names another").into()
            }
            _ => Self::new(error),
        }
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    check_names(&args.accept)?;
    let values = args.values.as_ref().map(|path| read_values(&Place::new(path))).transpose()?;
    let kyverno = read_kyverno(args)?;
    let (mut comparison, mut unreadable) = (Comparison::new(&kyverno), Vec::new());
    comparison.values = values.as_ref().map(ChartValues::new);
    if let Some(files) = &args.log {
        let log = logs::of_kyverno(files, &kyverno, &mut unreadable)?;
        let shadow =
            args.shadow.as_ref().map(|files| logs::of_shadow(files, &kyverno, &mut unreadable));
        let shadow = shadow.transpose()?.unwrap_or_default();
        let mut admission = AdmissionComparison::new(&kyverno, &log, &logs::records(&shadow))?;
        admission.usage = kyverno.cluster().filter(|_| args.shadow.is_some()).map(|cluster| {
            [ADMISSION_LABEL, SHADOW_LABEL]
                .map(|label| Usage::read(cluster, &kyverno.namespace, label))
        });
        comparison.admission = Some(admission);
    }
    if let Some(cluster) = kyverno.cluster().filter(|_| args.cluster) {
        comparison.reports = Some(ReportComparison::new(&kyverno, cluster)?);
        comparison.generated = Some(Generated::new(&kyverno, cluster));
        comparison.values.get_or_insert_with(|| ChartValues::of_release(&kyverno, cluster));
    }
    comparison.conclude(&args.accept, unreadable.len());
    let mut out = output::stdout();
    match args.output {
        Format::Text => text::write(&mut out, &Outline::of(&comparison), Palette::for_stdout())?,
        Format::Json => output::json(&mut out, &comparison)?,
        Format::Html => html::write(&mut out, &Outline::of(&comparison))?,
    }
    out.flush()?;
    Failure::check(unreadable)?;
    Ok(if comparison.conclusion.switch { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn read_kyverno(args: &Args) -> Result<Kyverno> {
    if !args.policies.is_empty() {
        let items = load::load_policies(&args.policies, &[], &Default::default())?;
        let documents = items.into_iter().map(|(_, document)| document.value).collect();
        return Ok(Kyverno::of_files(World::new(Network::new(false, Vec::new())), documents)?);
    }
    let cluster = args.kubeconfig.connect()?;
    let namespace =
        args.kyverno_namespace.clone().unwrap_or_else(|| cluster.installation_namespace());
    Ok(Kyverno::read(World::new(Network::new(true, Vec::new())), cluster, namespace)?)
}

fn read_values(place: &Place) -> Result<Value> {
    let values = place.document()?.map(|document| document.value).unwrap_or_default();
    if values.is_null() || values.as_map().is_some_and(|map| !map.contains_key("kind")) {
        return Ok(values);
    }
    let error = Diagnostic::error(format!("{place} does not hold Helm values"));
    Err(error.help("`helm get values RELEASE -o yaml` prints them").into())
}

fn check_names(accepted: &[Str]) -> Result<()> {
    let sections = differences::sections()?;
    let known = || sections.iter().flat_map(|it| &it.differences).map(|it| it.name.as_str());
    Failure::check(accepted.iter().filter(|name| known().all(|it| it != *name)).map(|name| {
        let help = closest(name, known())
            .map_or("docs/compatibility.md lists them".into(), |it| format!("did you mean {it}?"));
        Diagnostic::error(format!("no deliberate difference is called {name:?}")).help(help)
    }))
}
