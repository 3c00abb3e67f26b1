//! Everything outside the resource under evaluation: files that stand in for a cluster, or a real one.

mod api_path;
mod catalog;
mod global_context;
mod host;
mod mocks;
mod options;
mod remote;
mod store;
mod view;

use jiff::Timestamp;
use kanon_engine::{ApiResource, GroupVersionKind, User};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

pub use catalog::Catalog;
pub use global_context::{GlobalEntry, project};
pub use host::SystemHost;
pub use mocks::HttpMocks;
pub use options::{Kubeconfig, WorldOptions};
pub use remote::{Cluster, Network};
pub use store::Store;
pub use view::View;

use crate::diagnostic::Result;
use crate::load::Values;

/// How far the files stand in for an API server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Emulation {
    /// A classic rule's context entries are left to the values file.
    #[default]
    None,
    /// `apiCall` entries are answered from the resources.
    ApiCalls,
    /// Every policy sees every object, as in a test with `clusterResources`.
    Cluster,
}

pub struct World {
    pub now: Timestamp,
    pub values: Values,
    pub user: User,
    pub catalog: Catalog,
    pub emulation: Emulation,
    /// The resources under evaluation, which CEL policies do not find by themselves.
    pub resources: Store,
    /// Objects given only to be looked up: context, targets and parameters.
    pub surroundings: Store,
    /// Whether targets were given, for a MutatingPolicy to change.
    pub has_targets: bool,
    /// What each policy's generate rules may clone, by the policy's name.
    pub clone_sources: FxHashMap<Str, Store>,
    pub http_mocks: HttpMocks,
    pub global_context: FxHashMap<Str, GlobalEntry>,
    pub network: Network,
    /// Answers in place of the stores, if there is one.
    pub cluster: Option<Cluster>,
}

impl World {
    pub fn new(network: Network) -> Self {
        Self {
            now: Timestamp::now(),
            values: Values::default(),
            user: User::default(),
            catalog: Catalog::default(),
            emulation: Emulation::default(),
            resources: Store::default(),
            surroundings: Store::default(),
            has_targets: false,
            clone_sources: FxHashMap::default(),
            http_mocks: HttpMocks::default(),
            global_context: FxHashMap::default(),
            network,
            cluster: None,
        }
    }

    pub fn add_crds(&mut self, crds: Vec<Value>) {
        crds.iter().for_each(|crd| self.catalog.add_crd(crd));
        self.surroundings.extend(crds);
    }

    /// The resource whose objects have `kind`, if the cluster or the catalog knows it.
    pub fn resource_of(&self, kind: &GroupVersionKind) -> Option<ApiResource> {
        self.cluster
            .as_ref()
            .and_then(|cluster| cluster.resource_of(kind))
            .or_else(|| self.catalog.find(kind))
    }

    /// The Namespace called `name`, or null if nothing describes it.
    pub fn namespace(&self, name: &str) -> Result<Value> {
        Ok(match (self.values.namespace(name), &self.cluster) {
            _ if name.is_empty() => Value::Null,
            (Some(namespace), _) => namespace.clone(),
            (None, Some(cluster)) => cluster.namespace(name)?,
            (None, None) if self.emulation == Emulation::Cluster => {
                let stored = [&self.surroundings, &self.resources]
                    .map(|store| store.get("", "Namespace", "", name));
                stored.into_iter().flatten().next().cloned().unwrap_or_default()
            }
            (None, None) => Value::Null,
        })
    }
}
