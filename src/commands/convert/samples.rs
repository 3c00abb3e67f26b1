//! The requests on which a policy and its conversion are compared.

use std::collections::BTreeSet;
use std::sync::Arc;

use kanon_advisor::convert::{Comparison, Conversion};
use kanon_engine::{
    Catalog, ObjectName, Operation, Origin, Outcome, Payload, PolicySet, Request, User,
};
use kanon_offline::probe::{Finding, Probe};
use kanon_offline::runner::Runner;
use kanon_offline::world::{Emulation, Network, Variables, World};
use kanon_value::{Str, Value, value};

use super::{Args, Checked, Entry};
use crate::commands::test::{Fixture, Reach, Suite};
use crate::diagnostic::{Diagnostic, Result};
use crate::load::resources;

/// Resources that share a user, values and namespaces.
struct Group {
    runner: Runner,
    objects: Vec<Value>,
    operations: BTreeSet<Option<Operation>>,
    /// The names of the policies that a suite loads.
    policies: Vec<Str>,
}

pub struct Samples {
    groups: Vec<Group>,
    /// For the objects that are made. It has the resources of `--resource`, and no network.
    closed: World,
    resources: Vec<Value>,
}

/// A cluster with nothing but the objects that it is given, so that both sides find the same.
fn cluster(crds: Vec<Value>, has_network: bool) -> World {
    let mut world = World::new(Network::new(has_network, Vec::new()));
    if !has_network {
        world.network.close();
    }
    (world.emulation, world.random_seed) = (Emulation::Cluster, Some(0));
    world.add_crds(crds);
    world
}

/// What gives `user` the roles that a suite says it has.
fn bindings(user: &User) -> impl Iterator<Item = Value> {
    let local =
        user.roles.iter().filter_map(|it| it.split_once(':')).map(|it| ("RoleBinding", "Role", it));
    let global = user
        .cluster_roles
        .iter()
        .map(|it| ("ClusterRoleBinding", "ClusterRole", ("", it.as_str())));
    local.chain(global).map(|(kind, role_kind, (namespace, name))| {
        value!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": format!("user-{name}"), "namespace": namespace},
            "roleRef": {"kind": role_kind, "name": name},
            "subjects": [{"kind": "User", "name": user.username}],
        })
    })
}

impl Group {
    fn of_suite(suite: &Suite, reach: Reach, warnings: &mut Vec<Diagnostic>) -> Result<Self> {
        let Fixture { mut runner, triggers, policies, .. } = Fixture::load(suite, reach, warnings)?;
        if let Some(world) = Arc::get_mut(&mut runner.world) {
            (world.emulation, world.random_seed) = (Emulation::Cluster, Some(0));
            // CEL cannot be given the value of a variable.
            world.values.policies.values_mut().for_each(|it| it.rules.clear());
            let sources = std::mem::take(&mut world.clone_sources);
            world.surroundings.extend(
                sources.values().flat_map(|it| it.all()).cloned().chain(bindings(&world.user)),
            );
        }
        let resources =
            triggers.into_iter().filter(|subject| subject.payload == Payload::Kubernetes);
        Ok(Self {
            runner,
            objects: resources.map(|subject| subject.object).collect(),
            operations: suite
                .expectations
                .iter()
                .map(|expectation| expectation.operation)
                .collect(),
            policies: policies.accepted().map(|it| it.name().name.clone()).collect(),
        })
    }

    fn compare(&self, conversion: &Conversion, checked: &mut Vec<Checked>) -> Result<()> {
        for (policy, object) in conversion
            .before
            .policies()
            .flat_map(|it| self.objects.iter().map(move |object| (it, object)))
        {
            for operation in &self.operations {
                let request = self.runner.request_for(policy, object, *operation)?;
                let is_anonymous = request.user == User::default();
                let user = if is_anonymous {
                    User { username: "someone".into(), ..User::default() }
                } else {
                    request.user
                };
                let (request, variables) =
                    (Request { origin: Origin::Admission, user, ..request }, Variables::default());
                let mut comparisons =
                    conversion.compare(&request, &self.runner.world.environment(&variables));
                // The two kinds fail in different ways on a lookup that nothing answers.
                let has_error = |it: &Comparison| {
                    [it.classic.outcome, it.converted.outcome].contains(&Outcome::Error)
                };
                comparisons.retain(|it| !(variables.has_unanswered() && has_error(it)));
                checked.extend(comparisons.into_iter().map(|comparison| Checked {
                    resource: format!("{}/{}", object.str_at(&["kind"]), ObjectName::of(object)),
                    operation: request.operation.as_str(),
                    comparison,
                }));
            }
        }
        Ok(())
    }
}

impl Samples {
    pub fn load(
        args: &Args,
        suites: &[Suite],
        crds: Vec<Value>,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Self> {
        let (mut closed, mut groups) = (cluster(crds.clone(), false), Vec::new());
        let documents = resources::find(&args.resources, &args.folders, &mut closed)?;
        let resources = Vec::from_iter(documents.into_iter().map(|document| document.value));
        closed.surroundings.extend(resources.iter().cloned());
        if !args.resources.is_empty() {
            let mut world = cluster(crds, args.registry);
            world.catalog = closed.catalog.clone();
            world.surroundings.extend(closed.surroundings.all().cloned());
            let runner = Runner::new(PolicySet::default(), world);
            groups.push(Group {
                runner,
                objects: resources.clone(),
                operations: [None].into(),
                policies: Vec::new(),
            });
        }
        let reach = if args.registry { Reach::Registries } else { Reach::Nothing };
        for suite in suites {
            match Group::of_suite(suite, reach, warnings) {
                Ok(group) => groups.push(group),
                // One that was only found among the policies does not stop them.
                Err(failure) if args.tests.is_empty() => {
                    warnings.extend(failure.into_errors().into_iter().map(Diagnostic::into_warning))
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(Self { groups, closed, resources })
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn catalog(&self) -> &Catalog {
        &self.closed.catalog
    }

    /// On the samples, and then on `objects` that are made for each of the old and new policies.
    pub fn compare(&self, entry: &mut Entry<'_>, objects: usize) -> Result<()> {
        let Ok(conversion) = &entry.conversion else { return Ok(()) };
        let name = entry.document.value.str_at(&["metadata", "name"]);
        let is_own = |group: &Group| group.policies.iter().any(|it| it == name);
        let has_own = self.groups.iter().any(is_own);
        for group in
            self.groups.iter().filter(|it| !has_own || it.policies.is_empty() || is_own(it))
        {
            group.compare(conversion, &mut entry.checked)?;
        }
        let probe = Probe {
            world: &self.closed,
            set: &conversion.after,
            samples: &self.resources,
            seed: 0,
            objects,
        };
        for policy in conversion.before.policies().chain(conversion.after.policies()) {
            let Ok(probed) = probe.compare(policy, &conversion.before) else { continue };
            entry.made += probed.objects;
            let is_new = |it: &Finding| entry.found.iter().all(|known| known.problem != it.problem);
            let new = Vec::from_iter(probed.findings.into_iter().filter(is_new));
            entry.found.extend(new);
        }
        Ok(())
    }
}
