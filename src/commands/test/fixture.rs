//! Loads the files that a suite names.

use kanon_decisions::KeptRequest;
use kanon_engine::{GroupVersionKind, ObjectName, Payload, Request};
use kanon_offline::runner::Runner;
use kanon_offline::world::{Emulation, Network, Values, World};
use kanon_value::{Document, FieldPath, Value};

use super::suite::Suite;
use crate::diagnostic::{Diagnostic, Failure, Location, Result};
use crate::load::{
    self, ClusterResources, Context, Depth, Place, Policies, Written, resources, values,
};
use crate::output::text;

/// Something that a row can be about.
pub struct Subject {
    pub object: Value,
    pub payload: Payload,
    pub kind: GroupVersionKind,
    /// A payload's name is its path, as the test file has it.
    pub name: ObjectName,
    /// For the RESOURCE column.
    pub label: String,
}

impl Subject {
    fn resource(object: Value) -> Self {
        let (kind, name) = (GroupVersionKind::of(&object), ObjectName::of(&object));
        let label =
            format!("{}/{}/{}/{}", kind.api_version(), kind.kind, name.namespace, name.name);
        Self { object, payload: Payload::Kubernetes, kind, name, label }
    }

    fn payload(suite: &Suite, path: &Written, payload: Payload) -> Result<Self> {
        let object = suite.open(path, resources::payload)?.value;
        let name = path.text.trim_start_matches("./");
        let label = match payload {
            Payload::Json if name.contains('/') => name.to_owned(),
            Payload::Json => format!("/{name}"),
            _ => suite.place.sibling(name).to_string(),
        };
        let name = ObjectName { name: name.into(), ..ObjectName::default() };
        Ok(Self { object, payload, kind: GroupVersionKind::default(), name, label })
    }
}

/// What a suite's policies may call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Nothing,
    /// And registries, to verify an image.
    Services,
    Registries,
}

/// All that a suite needs to run.
pub struct Fixture {
    pub policies: Policies,
    pub runner: Runner,
    /// The resources and payloads to evaluate.
    pub triggers: Vec<Subject>,
    /// Existing objects that policies may mutate.
    pub targets: Vec<Subject>,
}

impl Fixture {
    pub fn load(suite: &Suite, reach: Reach, warnings: &mut Vec<Diagnostic>) -> Result<Self> {
        let policies = load_policies(suite, warnings)?;
        let mut world = load_world(suite, reach, warnings)?;
        let unparsed =
            suite.open_all(&suite.resources, |it| resources::unparsed(it, Depth::Flat))?;
        unparsed.iter().for_each(|documents| resources::learn_from(documents, &mut world));
        let mut triggers = Vec::new();
        for document in load_resources(suite, &suite.resources, &world)? {
            if world.resources.insert(document.value.clone()) {
                triggers.push(Subject::resource(document.value));
            } else {
                let location = Location::of(&document, &FieldPath::of(&["metadata", "name"]));
                warnings.push(Diagnostic::warning("ignoring a duplicated resource").at(location));
            }
        }
        let payloads = [
            (&suite.json_payloads, Payload::Json),
            (&suite.http_payloads, Payload::Http),
            (&suite.envoy_payloads, Payload::Envoy),
        ];
        for (paths, payload) in payloads {
            triggers.extend(Failure::gather(
                paths.iter().map(|path| Subject::payload(suite, path, payload)),
            )?);
        }
        let targets = load_resources(suite, &suite.targets, &world)?;
        let parameters = load_resources(suite, &suite.parameters, &world)?;
        world.has_targets = !targets.is_empty();
        world
            .surroundings
            .extend(targets.iter().chain(&parameters).map(|document| document.value.clone()));
        for expectation in &suite.expectations {
            let sources = load_resources(suite, expectation.clone_source.as_slice(), &world)?;
            let store = world.clone_sources.entry(expectation.policy_name().into()).or_default();
            store.extend(sources.into_iter().map(|document| document.value));
        }
        load::check_controllers(policies.items(), &world)?;
        let targets =
            targets.into_iter().map(|document| Subject::resource(document.value)).collect();
        Ok(Self { runner: Runner::new(policies.set(), world), policies, triggers, targets })
    }

    /// `1 policy to 2 resources with 0 exceptions`.
    pub fn describe(&self) -> String {
        let policies = self.runner.set.policies().len() + self.policies.rejected.len();
        let policies = text::count(policies, "policy", "policies");
        let resources = text::count(self.triggers.len(), "resource", "resources");
        let exceptions = text::count(self.runner.set.exceptions().len(), "exception", "exceptions");
        format!("{policies} to {resources} with {exceptions}")
    }
}

/// A policy that does not compile stops the suite. One that a cluster would refuse only has its rows
/// skipped, as in Kyverno.
fn load_policies(suite: &Suite, warnings: &mut Vec<Diagnostic>) -> Result<Policies> {
    let mut policies = Policies::default();
    suite.open_all(&suite.policies, |place| policies.add(place, false, warnings))?;
    suite.open_all(&suite.exceptions, |place| policies.add_exceptions(place))?;
    warnings.extend(policies.strays.drain(..).map(Diagnostic::into_warning));
    let errors =
        |compiles| policies.rejected.iter().filter(move |policy| policy.compiles == compiles);
    Failure::check(errors(false).flat_map(|policy| policy.diagnostics()))?;
    warnings
        .extend(errors(true).flat_map(|policy| policy.diagnostics()).map(Diagnostic::into_warning));
    Ok(policies)
}

fn load_world(suite: &Suite, reach: Reach, warnings: &mut Vec<Diagnostic>) -> Result<World> {
    let context =
        suite.open_all(suite.context.as_slice(), Context::load)?.pop().unwrap_or_default();
    let mut world = World::new(Network::new(reach == Reach::Registries, context.images));
    if reach == Reach::Nothing {
        world.network.close();
    }
    world.surroundings.extend(context.resources);
    world.values = match (&suite.values, &suite.values_file) {
        (Some(inline), _) => inline.clone(),
        (None, Some(path)) => suite.open(path, |place| values::load(place, warnings))?,
        (None, None) => Values::default(),
    };
    if let Some(path) = &suite.user_info {
        world.user = suite.open(path, |place| load::user_info(place, warnings))?;
    }
    for cluster in suite
        .open_all(&suite.cluster_resources, |place| ClusterResources::load(place, &suite.place))?
    {
        world.emulation = Emulation::Cluster;
        world.add_crds(cluster.crds);
        world.surroundings.extend(cluster.resources);
    }
    world.kept = suite.open_all(suite.kept_request.as_slice(), load_kept_request)?.pop();
    world.http_mocks = suite.http_mocks.clone();
    world
        .global_context
        .extend(Failure::gather(suite.global_context.iter().map(|mock| mock.resolve(suite)))?);
    Ok(world)
}

fn load_kept_request(place: &Place) -> Result<(KeptRequest, Request)> {
    let document = place.document()?.map(|it| it.value).unwrap_or_default();
    let kept = KeptRequest::decode(&document).and_then(|kept| Ok((kept.to_request()?, kept)));
    let (request, kept) =
        kept.map_err(|cause| Failure::new(format!("{place} is not a kept request: {cause}")))?;
    Ok((kept, request))
}

fn load_resources(suite: &Suite, paths: &[Written], world: &World) -> Result<Vec<Document>> {
    Ok(suite
        .open_all(paths, |place| resources::load(place, &world.catalog))?
        .into_iter()
        .flatten()
        .collect())
}
