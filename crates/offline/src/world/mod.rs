//! Everything outside the resource under evaluation: files that stand in for a cluster, or a real one.

mod api_path;
mod environment;
mod global_context;
mod host;
mod mocks;
mod received;
mod remote;
mod server_changes;
mod store;
mod values;

use jiff::Timestamp;
use kanon_api::schema::Schema;
use kanon_decisions::KeptRequest;
use kanon_engine::workload::CustomController;
use kanon_engine::{
    ApiResource, Catalog, Environment, FieldError, GroupVersionKind, GroupVersionResource,
    KindSelector, ObjectName, Request, User,
};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use self::environment::WorldEnvironment;
pub use self::global_context::GlobalEntry;
pub use self::host::SystemHost;
pub use self::mocks::HttpMocks;
pub use self::received::as_received;
use self::received::{NAME_LABEL, bare_namespace};
pub(crate) use self::received::{add_name_label, hide_name_label};
pub use self::remote::{Listing, Network, RemoteCluster};
pub(crate) use self::server_changes::{ChangeCause, Mistyped, Reception, ServerChange};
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
    /// The Namespaces among the resources, which are known even where those are not kept.
    pub namespaces: Store,
    /// Objects given only to be looked up: context, targets and parameters.
    pub surroundings: Store,
    /// Whether targets were given, for a MutatingPolicy to change.
    pub has_targets: bool,
    /// What each policy's generate rules may clone, by the policy's name.
    pub clone_sources: FxHashMap<Str, Store>,
    pub http_mocks: HttpMocks,
    pub global_context: FxHashMap<Str, GlobalEntry>,
    pub network: Network,
    /// The request that each resource is sent in, and whose lookups answer in place of all else.
    pub kept: Option<(KeptRequest, Request)>,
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
            namespaces: Store::default(),
            surroundings: Store::default(),
            has_targets: false,
            clone_sources: FxHashMap::default(),
            http_mocks: HttpMocks::default(),
            global_context: FxHashMap::default(),
            network,
            kept: None,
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

    /// The request in `document`, if that is an AdmissionReview.
    pub fn review_in(&self, document: &Value) -> Option<Result<Request>> {
        let GroupVersionKind { group, kind, .. } = GroupVersionKind::of(document);
        let is_review = group == "admission.k8s.io" && kind == "AdmissionReview";
        is_review
            .then(|| self.complete(Request::from_admission_request(document.at(&["request"]))?))
    }

    /// Adds what an AdmissionReview lacks: the Namespace, and the kind of a subresource's parent.
    pub fn complete(&self, mut request: Request) -> Result<Request> {
        request.kind = self.kind_of(&request.resource).unwrap_or(request.kind);
        Ok(Request { namespace_object: self.namespace(&request.namespace)?, ..request })
    }

    pub(crate) fn kind_of(&self, resource: &GroupVersionResource) -> Option<GroupVersionKind> {
        let served = self.cluster.as_ref().map(|it| it.connection().lookups.discovery().catalog());
        served.as_deref().unwrap_or(&self.catalog).kind_of(resource).cloned()
    }

    /// Whether the cluster or a file says what the Namespace is like.
    pub(crate) fn describes_namespace(&self, name: &str) -> bool {
        let stores = [&self.surroundings, &self.namespaces, &self.resources];
        self.values.namespaces.contains_key(name)
            || stores.iter().any(|store| store.get("", "Namespace", "", name).is_some())
            || self
                .cluster
                .as_ref()
                .is_some_and(|it| it.namespace(name).is_ok_and(|it| !it.is_null()))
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

    /// A kind that has no known schema keeps every field.
    pub(crate) fn schema_or_any(&self, kind: &GroupVersionKind) -> Schema {
        let any = || {
            Schema::from_open_api(
                &kanon_value::value!({"x-kubernetes-preserve-unknown-fields": true}),
            )
        };
        self.catalog.schema(kind).unwrap_or_else(any)
    }

    pub(crate) fn is_served(&self, kind: &GroupVersionKind) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.resource_of(kind).is_some())
    }

    /// Fails if the cluster lacks this kind. Without one, only if the files show or suggest that.
    pub fn check_controller(&self, controller: &CustomController) -> Result<(), FieldError> {
        let served = self.cluster.as_ref().map(RemoteCluster::served);
        let resources = served.iter().flatten().chain(self.catalog.resources());
        let mut known = Vec::from_iter(resources.map(|it| it.kind.clone()));
        // An object shows nothing about its kind's other versions.
        let any_version = KindSelector { version: "*".into(), ..controller.selector.clone() };
        let objects = self.resources.samples().chain(self.surroundings.samples());
        let mut seen = Vec::from_iter(objects.map(GroupVersionKind::of));
        seen.retain(|kind| !known.contains(kind));
        let is_known = known.iter().any(|it| controller.selector.matches_kind(it))
            || seen.iter().any(|it| any_version.matches_kind(it));
        known.append(&mut seen);
        let meant = controller.resembles(&known);
        let is_plausible = served.is_none() && meant.is_none() && !controller.is_bare_plural();
        if is_known || is_plausible { Ok(()) } else { Err(controller.unknown(meant)) }
    }

    /// The Namespace called `name`. One that nothing describes has only its name, and that label.
    pub fn namespace(&self, name: &str) -> Result<Value> {
        let in_files = || {
            let stores = [&self.surroundings, &self.namespaces, &self.resources];
            stores.into_iter().find_map(|store| store.get("", "Namespace", "", name)).cloned()
        };
        let described = match (self.values.namespaces.get(name), &self.cluster) {
            _ if name.is_empty() => return Ok(Value::Null),
            (Some(namespace), _) => Some(namespace.clone()),
            (None, Some(cluster)) => Some(cluster.namespace(name)?).filter(|it| !it.is_null()),
            (None, None) => None,
        };
        let Some(mut namespace) = described.or_else(in_files) else {
            return Ok(bare_namespace(name));
        };
        // A values file may leave out the kind.
        namespace.set_at(&NAME_LABEL, name);
        Ok(namespace)
    }
}
