//! The flags that say what policies find around a resource.

use std::path::PathBuf;

use kanon_offline::world::{Emulation, Network, RemoteCluster, World};
use kanon_value::Value;

use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::headings::CLUSTER;
use crate::load::{self, Context, Place, resources, values};

const VARIABLES: &str = "Variables and context";

#[derive(clap::Args)]
pub struct Kubeconfig {
    /// The kubeconfig file [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME", help_heading = CLUSTER)]
    context: Option<String>,
}

impl Kubeconfig {
    pub fn connect(&self) -> Result<RemoteCluster> {
        Ok(RemoteCluster::connect(self.kubeconfig.as_deref(), self.context.as_deref())?)
    }
}

#[derive(clap::Args)]
pub struct WorldOptions {
    /// A Values file: variables, namespace labels and subresources
    #[arg(short = 'f', long, value_name = "FILE", help_heading = VARIABLES)]
    values_file: Option<PathBuf>,
    /// Variables for every policy and resource
    #[arg(short, long, value_name = "NAME=VALUE", value_delimiter = ',', help_heading = VARIABLES)]
    set: Vec<String>,
    /// A UserInfo file: who makes the request
    #[arg(short, long, value_name = "FILE", help_heading = VARIABLES)]
    userinfo: Option<PathBuf>,
    /// A Context file: resources and images that policies look up
    #[arg(long, value_name = "FILE", help_heading = VARIABLES)]
    context_file: Option<PathBuf>,
    /// Existing resources for policies to mutate
    #[arg(long = "target-resource", alias = "target-resources", value_name = "PATH", value_delimiter = ',', help_heading = VARIABLES)]
    targets: Vec<PathBuf>,
    /// The parameters of admission policies
    #[arg(long = "parameter-resource", value_name = "PATH", value_delimiter = ',', help_heading = VARIABLES)]
    parameters: Vec<PathBuf>,
    /// CustomResourceDefinitions, which give the plural and scope of custom kinds
    #[arg(long, alias = "crd-path", value_name = "PATH", value_delimiter = ',', help_heading = VARIABLES)]
    crd_paths: Vec<String>,
    /// Let policies read images from their registries, with Docker's credentials
    #[arg(long, help_heading = VARIABLES)]
    pub registry: bool,
}

impl WorldOptions {
    pub fn load(&self, warnings: &mut Vec<Diagnostic>) -> Result<World> {
        let context = self
            .context_file
            .as_ref()
            .map(|path| Context::load(&Place::new(path)))
            .transpose()?
            .unwrap_or_default();
        let mut world = World::new(Network::new(self.registry, context.images));
        world.emulation = Emulation::ApiCalls;
        if let Some(path) = &self.values_file {
            world.values = values::load(&Place::new(path), warnings)?;
        }
        values::assign(&mut world.values, &self.set)?;
        if let Some(path) = &self.userinfo {
            world.user = load::user_info(&Place::new(path), warnings)?;
        }
        for path in self.crd_paths.iter().filter(|path| !path.trim().is_empty()) {
            world.add_crds(resources::crds(&Place::new(path))?);
        }
        let is_crd = |it: &&Value| it.str_at(&["kind"]) == "CustomResourceDefinition";
        context.resources.iter().filter(is_crd).for_each(|crd| world.catalog.add_crd(crd));
        let load = |path: &PathBuf| resources::load(&Place::new(path), &world.catalog);
        let given = Failure::gather(self.targets.iter().chain(&self.parameters).map(load))?;
        world.surroundings.extend(
            given.into_iter().flatten().map(|document| document.value).chain(context.resources),
        );
        world.has_targets = !self.targets.is_empty();
        Ok(world)
    }
}
