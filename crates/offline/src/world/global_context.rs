//! GlobalContextEntries, each loaded once.

use kanon_api::global_context::GlobalContextEntrySpec;
use kanon_engine::global_context::{self, Call, DataSource, EntryError};
use kanon_engine::{
    Environment, GroupVersionKind, KindSelector, LookupError, Method, Policy, ResourceName,
    ResourceQuery,
};
use kanon_value::{Map, Str, Value};
use rustc_hash::FxHashMap;

use super::{SystemHost, Variables, World};
use crate::{Error, Result};

const KIND: &str = "GlobalContextEntry";

pub struct GlobalEntry {
    pub data: Value,
    pub projections: Map,
}

impl GlobalEntry {
    pub fn is_defined_by(object: &Value) -> bool {
        let GroupVersionKind { group, kind, .. } = GroupVersionKind::of(object);
        kind == KIND && group == "kyverno.io"
    }

    /// Loads the entries in the cluster, or among the resources, that one of `policies` may read.
    pub fn load_used<'a>(
        world: &World,
        policies: impl Iterator<Item = &'a Policy>,
    ) -> Result<FxHashMap<Str, Self>> {
        let read = policies.map(|policy| &policy.traits().reads.global_entries);
        let read: Vec<_> = read.filter(|entries| !entries.is_empty()).collect();
        if read.is_empty() {
            return Ok(FxHashMap::default());
        }
        let no_variables = Variables::default();
        let environment = world.environment(&no_variables);
        let kind = KindSelector::parse(&format!("kyverno.io/*/{KIND}"));
        let definitions = list(&environment, ResourceName::Kind(&kind), "")
            .map_err(|cause| Error::List { plural: format!("each {KIND}").into(), cause })?;
        let named = definitions
            .iter()
            .map(|definition| (definition.str_at(&["metadata", "name"]), definition));
        let used = named.filter(|(name, _)| read.iter().any(|entries| entries.contains(name)));
        used.map(|(name, definition)| match Self::load(definition, &environment) {
            Ok(entry) => Ok((name.into(), entry)),
            Err(cause) => Err(Error::GlobalContext { name: name.into(), cause: cause.to_string() }),
        })
        .collect()
    }

    fn load(
        definition: &Value,
        environment: &dyn Environment,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let spec: GlobalContextEntrySpec =
            kanon_api::decode_spec(definition).map_err(|errors| {
                errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
            })?;
        let data = match DataSource::of(&spec)? {
            DataSource::Resource { api_version, plural, namespace } => {
                let name = ResourceName::Plural { api_version: &api_version, plural: &plural };
                list(environment, name, &namespace)?.into()
            }
            DataSource::Call(Call::ApiServer { path, body }) => {
                let method = if body.is_some() { Method::Post } else { Method::Get };
                environment.call_api(method, &path, body.as_ref())?
            }
            DataSource::Call(Call::Service(request)) => {
                global_context::read_response(&environment.call_service(&request)?)?
            }
        };
        let host = SystemHost::default();
        let projections = spec.projections.iter().map(|it| {
            Ok((it.name.clone(), global_context::project(&spec, &it.name, &data, &host)?))
        });
        Ok(Self { projections: projections.collect::<Result<_, EntryError>>()?, data })
    }

    pub(super) fn get(&self, projection: &str) -> Result<Value, LookupError> {
        let found =
            if projection.is_empty() { Some(&self.data) } else { self.projections.get(projection) };
        let missing = || EntryError::NoProjection(projection.into()).to_string();
        found.cloned().ok_or_else(|| LookupError::NotFound(missing()))
    }
}

fn list(
    environment: &dyn Environment,
    name: ResourceName<'_>,
    namespace: &str,
) -> Result<Vec<Value>, LookupError> {
    match environment.discover(name).as_deref() {
        Ok([resource, ..]) => {
            environment.list(ResourceQuery { resource, namespace, selector: None })
        }
        Ok([]) | Err(LookupError::Offline(_)) => Ok(Vec::new()),
        Err(error) => Err(error.clone()),
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;
    use crate::world::Network;

    #[test]
    fn an_entry_may_post_to_a_service() {
        let url = "https://inventory.example/teams";
        let mut world = World::new(Network::new(false, Vec::new()));
        world.http_mocks.add(Some(Method::Post), url.into(), 200, value!({"teams": ["a", "b"]}));
        let definition = value!({"spec": {
            "apiCall": {"method": "POST", "service": {"url": url}},
            "projections": [{"name": "first", "jmesPath": "teams[0]"}],
        }});
        let entry =
            GlobalEntry::load(&definition, &world.environment(&Variables::default())).unwrap();
        assert_eq!(entry.get("first"), Ok("a".into()));
    }
}
