//! Everything outside the resource under evaluation: files that stand in for a cluster, or a real one.

mod api_path;
mod environment;
mod global_context;
mod host;
mod mocks;
mod remote;
mod store;
mod values;

use jiff::Timestamp;
use kanon_engine::{ApiResource, Catalog, Environment, GroupVersionKind, ObjectName, User};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use self::environment::WorldEnvironment;
pub use self::global_context::GlobalEntry;
pub use self::host::SystemHost;
pub use self::mocks::HttpMocks;
pub use self::remote::{Listing, Network, RemoteCluster};
pub use self::store::Store;
pub(crate) use self::values::take_operation;
pub use self::values::{
    OPERATION, PolicyValues, Subresource, Values, Variables, is_rule_or_its_autogen,
};
use crate::Result;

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
    /// Without one, each evaluation gets another.
    pub random_seed: Option<u64>,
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
    pub cluster: Option<RemoteCluster>,
}

impl World {
    pub fn new(network: Network) -> Self {
        Self {
            now: Timestamp::now(),
            random_seed: None,
            values: Values::default(),
            user: User::default(),
            catalog: Catalog::built_in(),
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

    /// What policies see of this world while one resource is evaluated.
    pub fn environment<'a>(&'a self, variables: &'a Variables) -> impl Environment + 'a {
        WorldEnvironment { world: self, variables, policy: None }
    }

    /// The cluster's version of `object`, if there is one.
    pub(crate) fn stored(&self, object: &Value) -> Result<Option<Value>> {
        let resource = self.resource_of(&GroupVersionKind::of(object));
        let Some((cluster, resource)) = self.cluster.as_ref().zip(resource) else {
            return Ok(None);
        };
        let ObjectName { namespace, name } = ObjectName::of(object);
        cluster.find_in(&resource, &namespace, &name)
    }

    pub fn add_crds(&mut self, crds: Vec<Value>) {
        for crd in &crds {
            self.catalog.add_crd(crd);
        }
        self.surroundings.extend(crds);
    }

    /// The resource whose objects have `kind`, if the cluster or the catalog knows it.
    pub fn resource_of(&self, kind: &GroupVersionKind) -> Option<ApiResource> {
        self.cluster
            .as_ref()
            .and_then(|cluster| cluster.resource_of(kind))
            .or_else(|| self.catalog.find(kind).cloned())
    }

    /// The Namespace called `name`, or null if nothing describes it.
    pub fn namespace(&self, name: &str) -> Result<Value> {
        Ok(match (self.values.namespaces.get(name), &self.cluster) {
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
