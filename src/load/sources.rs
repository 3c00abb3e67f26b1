//! What `explain`, `impact`, `exception` and `bench` work on: their flags, and what those name.

use std::path::PathBuf;

use jiff::SignedDuration;
use kanon_advisor::explain::rendered;
use kanon_cluster::ttl::Ttl;
use kanon_offline::simulation::{Item, Simulation, overlay};
use kanon_offline::world::{Emulation, GlobalEntry};
use kanon_value::Document;

use super::repository::Reading;
use super::{
    AdmissionOptions, Checkout, ClusterOptions, FolderOptions, GitOptions, Place, Policies,
    Surroundings, resources,
};
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::headings::{CLUSTER, INPUT};

/// Reads `30d`, `2w` or `12h`.
pub fn duration(text: &str) -> Result<SignedDuration, String> {
    match text.parse() {
        Ok(Ttl::AfterCreation(duration)) if duration.is_positive() => Ok(duration),
        _ => Err("expected a positive duration such as 30d or 12h".into()),
    }
}

#[derive(clap::Args)]
pub struct ClusterFlag {
    /// Use a cluster's policies and settings, and with KIND/NAME, one of its objects
    #[arg(short, long, value_name = "KIND/NAME", help_heading = CLUSTER)]
    cluster: Option<Option<String>>,
}

impl ClusterFlag {
    pub fn is_given(&self) -> bool {
        self.cluster.is_some()
    }

    pub fn object(&self) -> Option<&str> {
        self.cluster.as_ref()?.as_deref()
    }
}

#[derive(clap::Args)]
pub struct Sources {
    /// Files or folders of policies and exceptions. With --cluster they are added to the installed
    /// ones, and replace those of the same name
    #[arg(value_name = "POLICY", required_unless_present = "cluster")]
    pub policies: Vec<PathBuf>,
    /// Files or folders of resources, or - for standard input
    #[arg(short, long = "resource", value_name = "PATH", value_delimiter = ',',
        required_unless_present = "cluster", help_heading = INPUT)]
    pub resources: Vec<PathBuf>,
    #[command(flatten)]
    pub admission: AdmissionOptions,
}

impl Sources {
    /// Without a cluster the files stand in for one as far as `emulation` says. `baseline` holds
    /// policies that will run besides the given and the installed ones.
    pub fn load(
        &self,
        use_cluster: bool,
        emulation: Emulation,
        baseline: &[Item],
    ) -> Result<Loaded> {
        let AdmissionOptions { exceptions, folders, .. } = &self.admission;
        let given = load_policies(&self.policies, exceptions, folders)?;
        let Surroundings { mut world, installed, controller } =
            self.admission.load(use_cluster, emulation)?;
        let resources = resources::find(&self.resources, folders, &mut world)?;
        world.resources.extend(resources.iter().map(|document| document.value.clone()));
        super::check_controllers(&given, &world)?;
        let items = given.iter().chain(&installed).chain(baseline);
        let simulation = self.admission.simulate(world, controller, items)?;
        Ok(Loaded { simulation, given, installed, resources })
    }
}

pub struct Loaded {
    pub simulation: Simulation,
    /// From files.
    pub given: Vec<Item>,
    pub installed: Vec<Item>,
    /// From files.
    resources: Vec<Document>,
}

impl Loaded {
    /// The installed policies with the given ones.
    pub fn items(&self) -> Vec<Item> {
        overlay(&self.installed, &self.given)
    }

    /// The resources from files, and the cluster's `KIND/NAME` if one is named.
    pub fn subjects(&self, named: Option<&str>, options: &ClusterOptions) -> Result<Vec<Document>> {
        let mut subjects = self.resources.clone();
        subjects.retain(|document| !GlobalEntry::is_defined_by(&document.value));
        if let Some((cluster, named)) = self.simulation.world.cluster.as_ref().zip(named) {
            let (kind, name) =
                named.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or_else(|| {
                    Diagnostic::error(format!(
                        "expected KIND/NAME after --cluster, found {named:?}"
                    ))
                    .help("for example --cluster deployment/web; policies go before the flag")
                })?;
            let object = cluster.fetch(kind, options.namespace.as_deref(), name)?;
            subjects.extend(rendered(&object, "in the cluster"));
        }
        if subjects.is_empty() {
            let help = "give --resource a file that holds a Kubernetes object, or use --cluster";
            return Err(Diagnostic::error("found no resource").help(help).into());
        }
        Ok(subjects)
    }
}

/// A policy that a cluster would refuse is an error: advice without it would mislead.
pub fn load_policies(
    paths: &[PathBuf],
    exceptions: &[PathBuf],
    folders: &FolderOptions,
) -> Result<Vec<Item>> {
    let (places, _checkouts) = Checkout::resolve(paths, GitOptions::default())?;
    let (mut policies, mut warnings) = (Policies::default(), Vec::new());
    let added = Failure::gather(
        places.iter().map(|place| policies.find(place, folders, Reading::Deployed, &mut warnings)),
    );
    warnings.iter().for_each(Diagnostic::print);
    added?;
    Failure::check(policies.rejected.iter().flat_map(|policy| policy.diagnostics()))?;
    if !paths.is_empty() && policies.items().is_empty() {
        let places: Vec<String> = places.iter().map(Place::to_string).collect();
        return Err(Failure::new(format!("found no policy in {}", places.join(", "))));
    }
    Failure::check(std::mem::take(&mut policies.strays))?;
    Failure::gather(exceptions.iter().map(|path| policies.add_exceptions(&Place::new(path))))?;
    Ok(policies.items().to_vec())
}
