//! The world as the engine's [`Environment`].

use std::net::IpAddr;

use jiff::Timestamp;
use kanon_api::builtin::possible_plurals;
use kanon_engine::images::ImageService;
use kanon_engine::{
    ApiResource, Environment, GroupVersionKind, HttpRequest, HttpResponse, LookupError, Method,
    Policy, PolicyKind, Presets, ResourceName, ResourceQuery, Stage,
};
use kanon_value::{Map, Value};
use rustc_hash::FxHashSet;

use super::api_path::ApiPath;
use super::{Emulation, Store, Variables, World, host};

const NO_CLUSTER: LookupError = LookupError::Offline("the cluster");

pub(super) struct WorldEnvironment<'a> {
    pub world: &'a World,
    pub variables: &'a Variables,
    /// The one that asks, since not all see the same objects.
    pub policy: Option<&'a Policy>,
}

impl<'a> WorldEnvironment<'a> {
    /// What `name` selects in the catalog, and among the kinds of which the files have an object.
    fn known_resources(&self, name: ResourceName<'_>) -> Vec<ApiResource> {
        let catalog = &self.world.catalog;
        // Files hold no subresources, so a selector of one finds the objects themselves.
        let selects = |resource: &ApiResource| match name {
            ResourceName::Kind(selector) => selector.matches_kind(&resource.kind),
            plural => plural.selects(resource),
        };
        let mut selected: Vec<_> = catalog.resources().filter(|it| selects(it)).cloned().collect();
        for sample in self.stores().flat_map(Store::samples) {
            let kind = GroupVersionKind::of(sample);
            let plural = match name {
                ResourceName::Plural { plural, .. }
                    if catalog.find(&kind).is_none()
                        && possible_plurals(&kind.kind).iter().any(|it| it == plural) =>
                {
                    plural.into()
                }
                _ => catalog.plural(&kind),
            };
            let seen = ApiResource {
                plural,
                kind,
                subresource: Default::default(),
                namespaced: !sample.str_at(&["metadata", "namespace"]).is_empty(),
            };
            if selects(&seen) && selected.iter().all(|resource| resource.kind != seen.kind) {
                selected.push(seen);
            }
        }
        selected
    }

    /// That the files lack something is no evidence that a cluster does.
    fn unanswered<T>(&self, guess: T) -> T {
        self.policy.inspect(|policy| self.variables.note_unanswered(policy));
        guess
    }

    fn check_network(&self) -> Result<(), LookupError> {
        self.world.network.check_open().map_err(|error| self.unanswered(error))
    }

    fn policy_name(&self) -> &str {
        self.policy.map_or("", |policy| &policy.name().name)
    }

    fn is_classic(&self) -> bool {
        self.policy.is_none_or(|policy| policy.as_cel().is_none())
    }

    /// The first store that has an object wins.
    fn stores(&self) -> impl Iterator<Item = &'a Store> {
        let world = self.world;
        let resources = (self.is_classic() || world.emulation == Emulation::Cluster)
            .then_some(&world.resources);
        [world.clone_sources.get(self.policy_name()), Some(&world.surroundings), resources]
            .into_iter()
            .flatten()
    }

    fn stored(&self, group: &str, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        let found = self.stores().find_map(|store| store.get(group, kind, namespace, name));
        found.filter(|it| !self.variables.hides(kind, it)).cloned()
    }

    /// `None` if no file has an object of that kind, which is no evidence that a cluster has none.
    fn stored_list(&self, query: ResourceQuery<'_>) -> Option<Vec<Value>> {
        let kind = &query.resource.kind;
        let mut of_kind =
            self.stores().filter_map(|store| store.of_kind(&kind.group, &kind.kind)).peekable();
        if of_kind.peek().is_none() && self.world.emulation != Emulation::Cluster {
            return self.unanswered(None);
        }
        let mut seen = FxHashSet::default();
        let selected = of_kind.flatten().filter(|(name, object)| {
            (query.namespace.is_empty() || name.namespace == query.namespace)
                && seen.insert(name)
                && !self.variables.hides(&kind.kind, object)
                && query
                    .selector
                    .is_none_or(|selector| selector.matches(object.at(&["metadata", "labels"])))
        });
        let objects = Vec::from_iter(selected.map(|(_, object)| object.clone()));
        Some(if objects.is_empty() { self.unanswered(objects) } else { objects })
    }

    fn answer_from_files(&self, method: Method, path: &str) -> Result<Value, LookupError> {
        let unanswerable = || {
            LookupError::Failed(format!(
                "there is no cluster to ask for {path}: use --cluster, or give its objects as resources, or set the variable in a values file"
            ))
        };
        let parsed =
            ApiPath::parse(path).filter(|_| method == Method::Get).ok_or_else(unanswerable)?;
        let ApiPath { api_version, namespace, plural, name, selector } = &parsed;
        let resources =
            self.discover(ResourceName::Plural { api_version, plural }).unwrap_or_default();
        let resource = resources.first().ok_or_else(unanswerable)?;
        if !name.is_empty() {
            return self.get(resource, namespace, name);
        }
        let items =
            self.stored_list(ResourceQuery { resource, namespace, selector: Some(selector) });
        let mut list = Map::from_iter([
            ("apiVersion", api_version.clone()),
            ("kind", format!("{}List", resource.kind.kind)),
        ]);
        list.insert("items", items.ok_or_else(unanswerable)?);
        list.insert("metadata", Map::new());
        Ok(list.into())
    }
}

impl Environment for WorldEnvironment<'_> {
    fn now(&self) -> Timestamp {
        self.world.now
    }

    fn random_seed(&self) -> u64 {
        self.world.random_seed.unwrap_or_else(host::random_seed)
    }

    fn for_policy<'a>(&'a self, policy: &'a Policy) -> Option<Box<dyn Environment + 'a>> {
        let Self { world, variables, .. } = *self;
        Some(Box::new(WorldEnvironment { world, variables, policy: Some(policy) }))
    }

    fn discover(&self, name: ResourceName<'_>) -> Result<Vec<ApiResource>, LookupError> {
        match &self.world.cluster {
            Some(cluster) => cluster.environment().discover(name),
            None => {
                let known = self.known_resources(name);
                if known.is_empty() { self.unanswered(Err(NO_CLUSTER)) } else { Ok(known) }
            }
        }
    }

    fn get(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Value, LookupError> {
        match (
            self.stored(&resource.kind.group, &resource.kind.kind, namespace, name),
            &self.world.cluster,
        ) {
            (Some(object), _) => Ok(object),
            (None, Some(cluster)) => cluster.environment().get(resource, namespace, name),
            (None, None) => {
                let cause = format!("{} {name:?} not found", qualified(resource));
                self.unanswered(Err(LookupError::NotFound(cause)))
            }
        }
    }

    fn config_map(&self, namespace: &str, name: &str) -> Result<Value, LookupError> {
        let world = self.world;
        match (world.surroundings.get("", "ConfigMap", namespace, name), &world.cluster) {
            (_, Some(cluster)) => cluster.environment().config_map(namespace, name),
            (Some(given), None) => Ok(given.clone()),
            (None, None) if world.emulation == Emulation::Cluster => {
                (self.stored("", "ConfigMap", namespace, name).or_else(|| self.unanswered(None)))
                    .ok_or_else(|| LookupError::NotFound(format!("configmaps {name:?} not found")))
            }
            (None, None) => Err(NO_CLUSTER),
        }
    }

    fn list(&self, query: ResourceQuery<'_>) -> Result<Vec<Value>, LookupError> {
        if let Some(cluster) = &self.world.cluster {
            let mut objects = cluster.environment().list(query)?;
            objects.retain(|it| !self.variables.hides(&query.resource.kind.kind, it));
            return Ok(objects);
        }
        match self.stored_list(query) {
            Some(objects) => Ok(objects),
            None if self.is_classic()
                || self.policy.is_some_and(|policy| policy.kind().is_native()) =>
            {
                Ok(Vec::new())
            }
            None => Err(LookupError::Failed(format!(
                "{} resource not found",
                qualified(query.resource)
            ))),
        }
    }

    fn call_api(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, LookupError> {
        match (self.world.http_mocks.answer(method, path), &self.world.cluster) {
            (Some((200..300, body)), _) => Ok(body.clone()),
            (Some((status, _)), _) => {
                Err(LookupError::Failed(format!("HTTP {status} from the mock of {path}")))
            }
            (None, Some(cluster)) => {
                let mut answer =
                    cluster.environment().call_api(method, &harmless(method, path), body)?;
                let kind = answer.str_at(&["kind"]).trim_end_matches("List").to_owned();
                if let Some(items) = answer.get_mut("items").and_then(Value::as_list_mut) {
                    items.retain(|it| !self.variables.hides(&kind, it));
                }
                Ok(answer)
            }
            (None, None) if self.world.emulation == Emulation::None => Err(NO_CLUSTER),
            (None, None) => self.answer_from_files(method, path).map_err(|error| {
                let left_to_values =
                    self.is_classic() && self.world.values.has_variables_for(self.policy_name());
                self.unanswered(if left_to_values { NO_CLUSTER } else { error })
            }),
        }
    }

    fn call_service(&self, request: &HttpRequest) -> Result<HttpResponse, LookupError> {
        match self.world.http_mocks.answer(request.method, &request.url) {
            Some((status, body)) => {
                let mut answer = body.clone();
                // Unlike a real answer, Kyverno's mock gives CEL its fields under `body`.
                if !self.is_classic() {
                    answer.set_at(&["body"], body.clone());
                }
                Ok(HttpResponse { status, body: answer.to_string().into_bytes() })
            }
            None if self.is_classic() && self.world.emulation == Emulation::None => {
                Err(LookupError::Offline("the network"))
            }
            None => self.check_network().and_then(|()| self.world.network.call(request)),
        }
    }

    fn resolve_host(&self, name: &str) -> Result<Vec<IpAddr>, LookupError> {
        self.check_network()?;
        host::resolve(name).map_err(LookupError::Failed)
    }

    fn global_context(&self, name: &str, projection: &str) -> Result<Value, LookupError> {
        match self.world.global_context.get(name) {
            Some(entry) => entry.get(projection).map_err(|error| self.unanswered(error)),
            None => self.unanswered(Err(LookupError::Offline("the global context"))),
        }
    }

    fn images(&self) -> Result<&dyn ImageService, LookupError> {
        let verifies = self.policy.is_some_and(|policy| {
            policy.has_stage(Stage::VerifyImages)
                || matches!(
                    policy.kind(),
                    PolicyKind::ImageValidatingPolicy | PolicyKind::NamespacedImageValidatingPolicy
                )
        });
        let verifies = self.check_network().is_ok() && verifies;
        Ok(self.world.network.registries(verifies, self.world.cluster.as_ref()))
    }

    fn policy_presets(&self, policy: &Policy) -> Option<&Map> {
        Some(self.variables.of(&policy.name().name)).filter(|variables| !variables.is_empty())
    }

    fn rule_presets(&self, policy: &Policy, rule: &str) -> Option<&Presets> {
        self.world.values.rule_variables(&policy.name().name, rule)
    }
}

/// No command lets a policy write to a cluster. A review, such as SubjectAccessReview, still answers.
fn harmless(method: Method, path: &str) -> String {
    match (method, path.split_once('?')) {
        (Method::Get, _) | (Method::Post, Some((_, "dryRun=All"))) => path.into(),
        (Method::Post, Some((path, query))) => format!("{path}?dryRun=All&{query}"),
        (Method::Post, None) => format!("{path}?dryRun=All"),
    }
}

/// `pods`, or `deployments.apps`.
fn qualified(resource: &ApiResource) -> String {
    match resource.kind.group.as_str() {
        "" => resource.plural.to_string(),
        group => format!("{}.{group}", resource.plural),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_post_to_a_cluster_is_a_dry_run() {
        assert_eq!(harmless(Method::Get, "/a?b=c"), "/a?b=c");
        assert_eq!(
            ["/a", "/a?dryRun=All", "/a?b=c"].map(|path| harmless(Method::Post, path)),
            ["/a?dryRun=All", "/a?dryRun=All", "/a?dryRun=All&b=c"]
        );
    }
}
