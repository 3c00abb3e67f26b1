//! GlobalContextEntries, each resolved once.

use kanon_api::global_context::GlobalContextEntrySpec;
use kanon_engine::{
    Environment, GroupVersionKind, KindSelector, LookupError, Method, Policy, ResourceName,
    ResourceQuery,
};
use kanon_value::{Map, Str, Value};
use rustc_hash::FxHashMap;

use super::{SystemHost, View, World};
use crate::diagnostic::{Failure, Result};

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

    /// Resolves the entries in the cluster, or among the resources, whose name one of `policies` mentions.
    pub fn load_used<'a>(
        world: &World,
        policies: impl Iterator<Item = &'a Policy>,
    ) -> Result<FxHashMap<Str, Self>> {
        let texts = policies.map(|policy| policy.document().to_string());
        let texts: Vec<String> = texts
            .filter(|text| text.contains("globalReference") || text.contains("globalContext"))
            .collect();
        if texts.is_empty() {
            return Ok(FxHashMap::default());
        }
        let no_variables = Map::new();
        let view = View::new(world, &no_variables);
        let definitions = list(
            &view,
            ResourceName::Kind(&KindSelector::parse(&format!("kyverno.io/*/{KIND}"))),
            "",
        );
        let definitions = definitions
            .map_err(|cause| Failure::new(format!("cannot list each {KIND}: {cause}")))?;
        let named = definitions
            .iter()
            .map(|definition| (definition.str_at(&["metadata", "name"]), definition));
        let used = named.filter(|(name, _)| texts.iter().any(|text| text.contains(name)));
        used.map(|(name, definition)| match Self::resolve(definition, &view) {
            Ok(entry) => Ok((name.into(), entry)),
            Err(cause) => Err(Failure::new(format!("cannot load the {KIND} {name}: {cause}"))),
        })
        .collect()
    }

    fn resolve(definition: &Value, view: &View<'_>) -> Result<Self, String> {
        let spec: GlobalContextEntrySpec =
            kanon_api::decode_spec(definition).map_err(|errors| {
                errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
            })?;
        let data = match (&spec.kubernetes_resource, &spec.api_call) {
            (Some(wanted), _) => {
                let kind = GroupVersionKind {
                    group: wanted.group.clone(),
                    version: wanted.version.clone(),
                    ..Default::default()
                };
                let name = ResourceName::Plural {
                    api_version: &kind.api_version(),
                    plural: &wanted.resource,
                };
                list(view, name, &wanted.namespace).map(Value::from)
            }
            (None, Some(api)) if !api.call.url_path.is_empty() && api.call.data.is_empty() => {
                view.call_api(Method::Get, &api.call.url_path, None)
            }
            _ => {
                return Err(
                    "only a kubernetesResource or a GET of the API server can be loaded here"
                        .into(),
                );
            }
        };
        let data = data.map_err(|error| error.to_string())?;
        let projections = spec
            .projections
            .iter()
            .map(|part| Ok((part.name.clone(), project(&part.jmes_path, &data)?)));
        Ok(Self { projections: projections.collect::<Result<_, String>>()?, data })
    }

    pub(super) fn get(&self, projection: &str) -> Result<Value, LookupError> {
        let found =
            if projection.is_empty() { Some(&self.data) } else { self.projections.get(projection) };
        found
            .cloned()
            .ok_or_else(|| LookupError::NotFound(format!("projection {projection:?} not found")))
    }
}

fn list(
    view: &View<'_>,
    name: ResourceName<'_>,
    namespace: &str,
) -> Result<Vec<Value>, LookupError> {
    match view.discover(name).as_deref() {
        Ok([resource, ..]) => view.list(ResourceQuery { resource, namespace, selector: None }),
        Ok([]) | Err(LookupError::Offline(_)) => Ok(Vec::new()),
        Err(error) => Err(error.clone()),
    }
}

/// Evaluates a JMESPath expression on `data`.
pub fn project(expression: &str, data: &Value) -> Result<Value, String> {
    let expression =
        kanon_jmespath::Expression::parse(expression).map_err(|error| error.to_string())?;
    expression.search(data, &SystemHost::default()).map_err(|error| error.to_string())
}
