//! The flags that say how a cluster is set up, and who asks it.

use std::path::PathBuf;

use clap::ArgAction;
use jiff::Timestamp;
use kanon_advisor::workload::user_named;
use kanon_engine::{ExceptionScope, User};
use kanon_offline::simulation::{AdmissionController, InstalledPolicies, Item, Simulation};
use kanon_offline::world::{Emulation, RemoteCluster, World};

use super::{FolderOptions, Kubeconfig, WorldOptions};
use crate::diagnostic::{Diagnostic, Result};
use crate::headings::{CLUSTER, INPUT, REQUEST};

/// Admission always has a user. This one has no role and is in no particular group.
const STAND_IN_USER: &str = "someone";

#[derive(clap::Args)]
pub struct ClusterOptions {
    /// The namespace to read
    #[arg(short, long, help_heading = CLUSTER)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub kubeconfig: Kubeconfig,
}

#[derive(clap::Args)]
pub struct AdmissionOptions {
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
    #[command(flatten)]
    pub folders: FolderOptions,
}

/// What is there before any file of resources is read.
pub struct Surroundings {
    pub world: World,
    pub installed: Vec<Item>,
    pub controller: Option<AdmissionController>,
}

impl AdmissionOptions {
    /// Without a cluster the files stand in for one as far as `emulation` says.
    pub fn load(&self, use_cluster: bool, emulation: Emulation) -> Result<Surroundings> {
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
        Ok(Surroundings { world, installed, controller })
    }

    /// `items` are all that any of its runners will be given.
    pub fn simulate<'a>(
        &self,
        world: World,
        controller: Option<AdmissionController>,
        items: impl Iterator<Item = &'a Item> + Clone,
    ) -> Result<Simulation> {
        let mut simulation = Simulation::new(world, controller, items)?;
        simulation.settings.exceptions = self.exception_scope(simulation.settings.exceptions);
        Ok(simulation)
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
