//! The cluster that a repository describes: its kinds, Namespaces, policies and exceptions.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use kanon_advisor::lint::{Linter, is_about_policy};
use kanon_client::Collection;
use kanon_engine::admission::placement::failure_actions;
use kanon_engine::{
    Catalog, Compiled, GroupVersionKind, ObjectName, Policy, PolicyId, PolicyKind, checks,
};
use kanon_offline::runner::Runner;
use kanon_offline::simulation::{AdmissionController, Item, Simulation, overlay};
use kanon_offline::world::{Emulation, Store};
use kanon_value::{Document, FieldPath, Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Args;
use super::variants::{Variants, is_exception};
use crate::diagnostic::{Location, Result};
use crate::load::repository::{Finder, Object, Reading, Repository, Unit, read_postponed};
use crate::load::{Surroundings, load_policies, resources};
use crate::output::ci::{Check, Spot};
use crate::parallel;

/// A policy, the name of its rule, and its field that decided.
type CheckKey = (PolicyId, Str, Arc<FieldPath>);
/// With where it is in its policy.
type PlacedCheck = (Arc<Check>, Option<Spot>);

pub struct Cluster {
    pub simulation: Simulation,
    pub linter: Linter,
    /// Those of the policies that count for some unit.
    documents: FxHashMap<(PolicyKind, ObjectName), Document>,
    /// Thousands of findings may share one.
    checks: Mutex<FxHashMap<CheckKey, PlacedCheck>>,
    /// For the objects that name none, unless their unit has one.
    namespace: Str,
    runner: Runner,
    /// By the unit's position, for those that deploy Namespaces or policies of their own.
    own: FxHashMap<usize, (Store, Option<Runner>)>,
    no_namespaces: Store,
}

impl Cluster {
    pub fn load(args: &Args, finder: &Finder, repository: &Repository) -> Result<Self> {
        let (options, settings) = (&args.admission, &finder.settings);
        let named = settings.policies.iter().map(|it| PathBuf::from(it.to_string()));
        let named = Vec::from_iter(named.chain(args.policies.iter().cloned()));
        let given = load_policies(&named, &options.exceptions, &options.folders)?;
        let rest = if named.is_empty() && !args.cluster {
            rest_of(finder, repository)?
        } else {
            Vec::new()
        };
        let units = &repository.units;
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
        let defining =
            units.iter().map(|it| it.objects.iter().filter(|it| defines(&it.document.value)));
        let mut defining = Vec::from_iter(defining.map(|it| Vec::from_iter(it.cloned())));
        let known = defining.iter().flatten().chain(rest.iter().flat_map(|it| &it.objects));
        resources::learn(known.map(|it| &it.document.value), &mut world);
        let namespace = options.cluster_options.namespace.as_deref().unwrap_or_default();
        for (unit, objects) in units.iter().zip(&mut defining) {
            objects
                .iter_mut()
                .for_each(|it| it.document.value = sent(unit, it, namespace, &world.catalog));
        }
        let of_units: Vec<Vec<Item>> =
            parallel::map(&defining, |it| it.iter().filter_map(accepted).collect());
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
        linter.learn_kinds(&world.catalog);
        let elsewhere = installed.iter().chain(&given).map(|it| &it.1.value);
        let own = defining.iter().flatten().map(|it| &it.document.value);
        elsewhere.chain(own.filter(|it| is_about_policy(it))).for_each(|it| linter.learn(it));
        // Of the repository's namesakes, one that refuses counts.
        let mut found = of_units.concat();
        found.sort_by_key(refuses);
        let all = installed.iter().chain(&found).chain(&given);
        if all.clone().any(|(it, _)| looks_up(it)) {
            for unit in units {
                let parsed =
                    parallel::map(&unit.postponed, |it| read_postponed(it, &unit.file).ok());
                let objects = unit.objects.iter().chain(parsed.iter().flatten());
                world.resources.extend(objects.map(|it| sent(unit, it, namespace, &world.catalog)));
            }
        }
        let controller = controller.or_else(|| Some(AdmissionController::of_chart()));
        let simulation = options.simulate(world, controller, all)?;
        let items = overlay(&overlay(&installed, &found), &given);
        let common = overlay(&[], &found);
        let variants = Variants::new(units, &of_units, &common);
        let own = units.iter().zip(of_units.iter().zip(&defining)).enumerate().filter_map(
            |(position, (unit, (policies, defining)))| {
                let manifests = defining.iter().map(|it| &it.document.value);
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
            },
        );
        let (own, runner) = (own.collect(), simulation.runner(&items));
        let documents = items.into_iter().filter_map(|(item, document)| match item {
            Compiled::Policy(policy) => Some(((policy.kind(), policy.name().clone()), document)),
            _ => None,
        });
        let documents = documents.collect();
        let (checks, no_namespaces) = Default::default();
        let namespace = namespace.into();
        Ok(Self { simulation, linter, namespace, documents, checks, runner, own, no_namespaces })
    }

    /// An overlay's own Namespaces and policies go before their namesakes in other overlays.
    pub fn seen_by(&self, unit: usize) -> (&Runner, &Store) {
        match self.own.get(&unit) {
            Some((namespaces, runner)) => (runner.as_ref().unwrap_or(&self.runner), namespaces),
            None => (&self.runner, &self.no_namespaces),
        }
    }

    pub fn sent(&self, unit: &Unit, object: &Object) -> Value {
        sent(unit, object, &self.namespace, &self.simulation.world.catalog)
    }

    pub fn document_of(&self, policy: &Policy) -> Option<&Document> {
        self.documents.get(&(policy.kind(), policy.name().clone()))
    }

    pub fn check_of(&self, policy: &Policy, rule: &Str, field: &Arc<FieldPath>) -> PlacedCheck {
        let make = || {
            let spot = self.document_of(policy).map(|it| Location::of(it, field).spot());
            (Check::of_rule(policy, rule).into(), spot)
        };
        let mut checks = self.checks.lock().unwrap_or_else(PoisonError::into_inner);
        checks.entry((policy.id(), rule.clone(), field.clone())).or_insert_with(make).clone()
    }

    /// Their names.
    pub fn policies(&self) -> Vec<String> {
        self.runner.set.policies().map(|it| it.name().to_string()).collect()
    }
}

/// Whether `manifest` has a say in what becomes of the others.
fn defines(manifest: &Value) -> bool {
    matches!(manifest.str_at(&["kind"]), "Namespace" | resources::CRD) || is_about_policy(manifest)
}

/// `object` as the API server gets it.
fn sent(unit: &Unit, object: &Object, fallback: &str, catalog: &Catalog) -> Value {
    let mut value = object.document.value.clone();
    // Kustomize gives a namespace to every custom kind, and the API server takes it away.
    if !catalog.is_namespaced(&GroupVersionKind::of(&value)) {
        value.remove_at(&["metadata", "namespace"]);
    }
    let namespace = if unit.namespace.is_empty() { fallback } else { &unit.namespace };
    resources::send_to(namespace, &mut value, catalog);
    value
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
