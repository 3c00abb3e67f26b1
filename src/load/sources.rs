//! What `explain`, `impact`, `exception` and `bench` work on: their flags, and what those name.

use std::path::PathBuf;

use clap::ArgAction;
use jiff::{SignedDuration, Timestamp};
use kanon_advisor::explain::rendered;
use kanon_advisor::workload::user_named;
use kanon_cluster::ttl::Ttl;
use kanon_engine::{ExceptionScope, User};
use kanon_offline::simulation::{
    AdmissionController, InstalledPolicies, Item, Simulation, overlay,
};
use kanon_offline::world::{Emulation, GlobalEntry, RemoteCluster, World};
use kanon_value::Document;

use super::{Checkout, Depth, GitOptions, Kubeconfig, Place, Policies, WorldOptions, resources};
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::headings::{CLUSTER, INPUT, REQUEST};
use crate::parallel;

/// Admission always has a user. This one has no role and is in no particular group.
const STAND_IN_USER: &str = "someone";

/// Reads `30d`, `2w` or `12h`.
pub fn duration(text: &str) -> Result<SignedDuration, String> {
    match text.parse() {
        Ok(Ttl::AfterCreation(duration)) if duration.is_positive() => Ok(duration),
        _ => Err("expected a positive duration such as 30d or 12h".into()),
    }
}

#[derive(clap::Args)]
pub struct ClusterOptions {
    /// The namespace to read
    #[arg(short, long, help_heading = CLUSTER)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub kubeconfig: Kubeconfig,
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
    /// Files or folders of PolicyExceptions
    #[arg(short, long = "exception", value_name = "PATH", value_delimiter = ',', help_heading = INPUT)]
    pub exceptions: Vec<PathBuf>,
    /// Whether exceptions count [default: as the cluster's admission controller says, or else true]
    #[arg(long, value_name = "BOOL", default_missing_value = "true", num_args = 0..=1,
        require_equals = true, action = ArgAction::Set, help_heading = INPUT)]
    enable_policy_exception: Option<bool>,
    /// The namespace whose exceptions count [default: as the cluster's admission controller says, or else *]
    #[arg(long, value_name = "NAMESPACE", help_heading = INPUT)]
    exception_namespace: Option<String>,

    /// The user who makes the request
    #[arg(long = "as", value_name = "USER", help_heading = REQUEST)]
    pub user: Option<String>,
    /// A group of that user
    #[arg(long = "as-group", value_name = "GROUP", requires = "user", help_heading = REQUEST)]
    pub groups: Vec<String>,
    /// The time of the request, such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", help_heading = REQUEST)]
    pub now: Option<Timestamp>,

    #[command(flatten)]
    pub world: WorldOptions,
    #[command(flatten)]
    pub cluster_options: ClusterOptions,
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
        let given = load_policies(&self.policies, &self.exceptions)?;
        let mut warnings = Vec::new();
        let world = self.world.load(&mut warnings);
        warnings.iter().for_each(Diagnostic::print);
        let mut world = world?;
        world.now = self.now.unwrap_or(world.now);
        if let Some(name) = &self.user {
            world.user = user_named(name);
            world.user.groups.extend(self.groups.iter().map(Into::into));
        } else if (use_cluster || emulation == Emulation::Cluster) && world.user == User::default()
        {
            world.user = user_named(STAND_IN_USER);
        }
        let mut installed = Vec::new();
        let mut controller = None;
        if use_cluster {
            let cluster = world.cluster.insert(self.cluster_options.kubeconfig.connect()?);
            installed = installed_policies(cluster)?;
            controller = AdmissionController::read(cluster)?;
            controller
                .iter()
                .flat_map(|it| &it.warnings)
                .for_each(|it| Diagnostic::warning(it).print());
            world.has_targets = true;
        } else {
            world.emulation = emulation;
        }
        let resources = self.load_resources(&mut world)?;
        world.resources.extend(resources.iter().map(|document| document.value.clone()));
        super::check_controllers(&given, &world)?;
        let mut simulation =
            Simulation::new(world, controller, given.iter().chain(&installed).chain(baseline))?;
        simulation.settings.exceptions = self.exception_scope(simulation.settings.exceptions);
        Ok(Loaded { simulation, given, installed, resources })
    }

    fn load_resources(&self, world: &mut World) -> Result<Vec<Document>> {
        let split = |path: &PathBuf| {
            let place = Place::new(path);
            resources::unparsed(&place, Depth::Recursive).inspect(|documents| {
                if documents.is_empty() {
                    Diagnostic::warning(format!("found no resource in {place}")).print();
                }
            })
        };
        let unparsed: Vec<_> =
            Failure::gather(self.resources.iter().map(split))?.into_iter().flatten().collect();
        resources::learn_from(&unparsed, world);
        let parsed =
            parallel::map(&unparsed, |document| resources::parse(document, &world.catalog));
        Ok(Failure::gather(parsed)?.into_iter().flatten().collect())
    }

    /// What the flags make of the `installed` setting.
    fn exception_scope(&self, installed: ExceptionScope) -> ExceptionScope {
        match (self.enable_policy_exception, self.exception_namespace.as_deref()) {
            (Some(false), _) => ExceptionScope::Disabled,
            (_, Some(namespace)) => ExceptionScope::of_namespace(namespace),
            (Some(true), None) if installed == ExceptionScope::Disabled => ExceptionScope::Unset,
            (_, None) => installed,
        }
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

/// Warns of those that do not compile.
pub fn installed_policies(cluster: &RemoteCluster) -> Result<Vec<Item>> {
    let InstalledPolicies { items, broken } = InstalledPolicies::read(cluster)?;
    for (document, errors) in &broken {
        for error in errors {
            let warning = Diagnostic::field(document, error).into_warning();
            warning.help("it does not compile, so it has no effect").print();
        }
    }
    Ok(items)
}

/// A policy that a cluster would refuse is an error: advice without it would mislead.
pub fn load_policies(paths: &[PathBuf], exceptions: &[PathBuf]) -> Result<Vec<Item>> {
    let (places, _checkouts) = Checkout::resolve(paths, GitOptions::default())?;
    let (mut policies, mut warnings) = (Policies::default(), Vec::new());
    let added =
        Failure::gather(places.iter().map(|place| policies.add(place, true, &mut warnings)));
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
