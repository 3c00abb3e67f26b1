//! The cluster that a repository describes: its kinds, Namespaces, policies and exceptions.

use std::path::PathBuf;

use kanon_advisor::lint::{Linter, is_about_policy};
use kanon_client::Collection;
use kanon_engine::admission::placement::failure_actions;
use kanon_engine::{Compiled, GroupVersionKind, ObjectName, PolicyKind, checks};
use kanon_offline::runner::Runner;
use kanon_offline::simulation::{AdmissionController, Item, Simulation, overlay};
use kanon_offline::world::{Emulation, Store};
use kanon_value::Document;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Args;
use super::variants::{Variants, is_exception};
use crate::diagnostic::Result;
use crate::load::repository::{Finder, Object, Reading, Repository, Unit};
use crate::load::{Surroundings, load_policies, resources};
use crate::parallel;

pub struct Cluster {
    pub simulation: Simulation,
    pub linter: Linter,
    /// Those of the policies that count for some unit.
    pub documents: FxHashMap<(PolicyKind, ObjectName), Document>,
    runner: Runner,
    /// By the unit's position, for those that deploy Namespaces or policies of their own.
    own: FxHashMap<usize, (Store, Option<Runner>)>,
    no_namespaces: Store,
}

impl Cluster {
    /// Also makes of each of the units' objects what is sent to the API server.
    pub fn load(args: &Args, finder: &Finder, repository: &mut Repository) -> Result<Self> {
        let (options, settings) = (&args.admission, &finder.settings);
        let named = settings.policies.iter().map(|it| PathBuf::from(it.to_string()));
        let named = Vec::from_iter(named.chain(args.policies.iter().cloned()));
        let given = load_policies(&named, &options.exceptions, &options.folders)?;
        let rest = if named.is_empty() && !args.cluster {
            rest_of(finder, repository)?
        } else {
            Vec::new()
        };
        let units = &mut repository.units;
        let Surroundings { mut world, mut installed, controller } =
            options.load(args.cluster, Emulation::Cluster)?;
        if args.allows_network() {
            world.network.allow_registries();
        } else {
            world.network.close();
        }
        let mut linter = Linter::new(world.now);
        if let Some(cluster) = &world.cluster {
            let crds = cluster
                .all(&Collection::new("apiextensions.k8s.io/v1", "customresourcedefinitions"))?;
            crds.iter().for_each(|crd| world.catalog.add_crd(crd));
        }
        resources::learn(
            units.iter().chain(&rest).flat_map(|it| &it.objects).map(|it| &it.document.value),
            &mut world,
        );
        let fallback = options.cluster_options.namespace.as_deref().unwrap_or_default();
        for Unit { namespace, objects, .. } in units.iter_mut() {
            let namespace = if namespace.is_empty() { fallback } else { namespace };
            for value in objects.iter_mut().map(|it| &mut it.document.value) {
                // Kustomize gives a namespace to every custom kind, and the API server takes it away.
                if !world.catalog.is_namespaced(&GroupVersionKind::of(value)) {
                    value.remove_at(&["metadata", "namespace"]);
                }
                resources::send_to(namespace, value, &world.catalog);
            }
        }
        let of_units: Vec<Vec<Item>> =
            parallel::map(units, |it| it.objects.iter().filter_map(accepted).collect());
        let sources = FxHashSet::from_iter(units.iter().flat_map(Unit::sources));
        for unit in &rest {
            let is_rival = unit.sources().any(|it| sources.contains(it));
            installed.extend(
                unit.objects
                    .iter()
                    .filter_map(accepted)
                    .filter(|it| !(is_rival && is_exception(it))),
            );
        }
        installed.sort_by_key(refuses);
        let manifests = || units.iter().flat_map(|it| &it.objects).map(|it| &it.document.value);
        linter.learn_kinds(&world.catalog);
        let elsewhere = installed.iter().chain(&given).map(|it| &it.1.value);
        elsewhere
            .chain(manifests().filter(|it| is_about_policy(it)))
            .for_each(|it| linter.learn(it));
        // Of the repository's namesakes, one that refuses counts.
        let mut found = of_units.concat();
        found.sort_by_key(refuses);
        let all = installed.iter().chain(&found).chain(&given);
        if all.clone().any(|(it, _)| looks_up(it)) {
            world.resources.extend(manifests().cloned());
        }
        let controller = controller.or_else(|| Some(AdmissionController::of_chart()));
        let simulation = options.simulate(world, controller, all)?;
        let items = overlay(&overlay(&installed, &found), &given);
        let common = overlay(&[], &found);
        let variants = Variants::new(units, &of_units, &common);
        let own =
            units.iter().zip(&of_units).enumerate().filter_map(|(position, (unit, policies))| {
                let manifests = unit.objects.iter().map(|it| &it.document.value);
                let namespaces = Vec::from_iter(
                    manifests.filter(|it| it.str_at(&["kind"]) == "Namespace").cloned(),
                );
                let runner = variants
                    .of(unit, policies)
                    .map(|own| simulation.runner(&overlay(&overlay(&installed, &own), &given)));
                let (is_needed, mut store) =
                    (runner.is_some() || !namespaces.is_empty(), Store::default());
                store.extend(namespaces);
                is_needed.then_some((position, (store, runner)))
            });
        let (own, runner) = (own.collect(), simulation.runner(&items));
        let documents = items.into_iter().filter_map(|(item, document)| match item {
            Compiled::Policy(policy) => Some(((policy.kind(), policy.name().clone()), document)),
            _ => None,
        });
        let documents = documents.collect();
        Ok(Self { simulation, linter, documents, runner, own, no_namespaces: Store::default() })
    }

    /// An overlay's own Namespaces and policies go before their namesakes in other overlays.
    pub fn seen_by(&self, unit: usize) -> (&Runner, &Store) {
        match self.own.get(&unit) {
            Some((namespaces, runner)) => (runner.as_ref().unwrap_or(&self.runner), namespaces),
            None => (&self.runner, &self.no_namespaces),
        }
    }

    /// Their names.
    pub fn policies(&self) -> Vec<String> {
        self.runner.set.policies().map(|it| it.name().to_string()).collect()
    }
}

/// The whole repository, if only a part of it is checked, and that part holds no policy.
fn rest_of(finder: &Finder, part: &Repository) -> Result<Vec<Unit>> {
    let settings = &finder.settings;
    let mut objects = part.units.iter().flat_map(|it| &it.objects);
    let is_part = settings.is_repository
        && part.scope.iter().all(|it| it.starts_with(&settings.root) && *it != settings.root);
    if !is_part || objects.any(|it| PolicyKind::of(&it.document.value).is_some()) {
        return Ok(Vec::new());
    }
    Ok(finder.find(std::slice::from_ref(&settings.folder), Reading::Deployed)?.units)
}

fn refuses((item, _): &Item) -> bool {
    matches!(item, Compiled::Policy(policy) if failure_actions(policy).deny)
}

/// Lint says what is wrong with the others.
fn accepted(Object { document, .. }: &Object) -> Option<Item> {
    let compiled = kanon_engine::compile(&document.value)?.ok()?;
    checks::offline(&compiled).is_empty().then(|| (compiled, document.clone()))
}

fn looks_up(item: &Compiled) -> bool {
    match item {
        Compiled::Policy(policy) => policy.traits().reads.lookups,
        Compiled::Exception(exception) => exception.reads().lookups,
        // It may name parameters.
        Compiled::Binding(_) => true,
    }
}
