//! The corpus's requests, kept in their stored form and replayed with nothing else at hand.

use std::sync::Arc;
use std::time::Duration;

use kanon_advisor::impact::enforced;
use kanon_advisor::workload::Submission;
use kanon_cluster::transcript::Transcript;
use kanon_decisions::{Call, Evidence, Keeper, KeptPolicies};
use kanon_engine::admission::route::{HOOKS, Members, ResourceRoute};
use kanon_engine::admission::{AdmissionChain, AdmitOptions, Part};
use kanon_engine::{Compiled, Environment, Operation, Origin, Request, admit, patch};
use kanon_offline::replay::{KeptCall, PoliciesThen};
use kanon_offline::runner::{RequestOptions, Runner};
use kanon_offline::simulation::{Item, overlay};
use kanon_offline::world::Variables;
use kanon_value::{to_value, value};
use rayon::prelude::*;

use crate::comparison::{item, world};
use crate::corpus::{Suite, random, suites};

/// Each suite borrows the policies of this many others, and as many policies with lookups.
const LENDERS: usize = 12;

struct Replayed {
    has_lookups: bool,
    is_refused: bool,
    difference: Option<String>,
}

/// Without a cluster there is no registry and no global context to record.
fn is_answerable((_, document): &Item) -> bool {
    let text = document.value.to_string();
    !["imageRegistry", "image.GetMetadata", "globalReference", "globalContext"]
        .iter()
        .any(|it| text.contains(it))
}

fn looks_up((item, _): &Item) -> bool {
    matches!(item, Compiled::Policy(it) if it.traits().reads.lookups)
}

/// The texts of the kept request and of its policies, if a policy had a result.
fn keep(
    chain: &Arc<AdmissionChain>,
    route: ResourceRoute,
    request: &Request,
    environment: &dyn Environment,
) -> Option<(String, Vec<Arc<KeptPolicies>>)> {
    let (mut transcript, keeper) = (Transcript::new(true), Keeper::new("test".into(), &[]));
    let options = AdmitOptions { part: Part::Webhook(&route), ..AdmitOptions::default() };
    let decision = transcript.of(environment, |it| admit(chain, request, it, options));
    let call = Call {
        request,
        object: &decision.object,
        refusal: decision.refusal.as_deref(),
        failure: None,
        warnings: &decision.warnings,
        patch: &if decision.is_allowed() {
            patch::diff(&request.object, &decision.object)
        } else {
            Vec::new()
        },
        results: Some(decision.results.as_slice()).filter(|it| !it.is_empty())?,
        elapsed: Duration::ZERO,
    };
    let (chain, clock) = (chain.clone(), environment.now());
    let evidence = Evidence {
        chain,
        route,
        has_roles: true,
        has_managed_fields: true,
        clock,
        is_late: false,
        transcript,
    };
    let (kept, policies) = keeper.keep(keeper.mask(call, Some(&evidence)), "1".into()).unwrap();
    Some((to_value(&kept).unwrap().to_string(), policies))
}

fn replay(suite: &Suite, items: &[Item]) -> Vec<Replayed> {
    let set = || items.iter().map(|(item, _)| item.clone()).collect();
    let chain = Arc::new(AdmissionChain::new(
        Arc::new(set()),
        Default::default(),
        Default::default(),
        Default::default(),
    ));
    // The ConfigMaps that the policies name, so that those lookups find something.
    let rules = items.iter().flat_map(|(_, document)| document.value.list_at(&["spec", "rules"]));
    let named =
        rules.flat_map(|rule| rule.list_at(&["context"])).filter_map(|it| it.get("configMap"));
    let maps = named.map(
        |it| value!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": it, "data": {"a": "b"}}),
    );
    let mut world = world(&Vec::from_iter(suite.objects.iter().cloned().chain(maps)));
    world.random_seed = None;
    let (runner, variables, mut replayed) =
        (Runner::new(set(), world), Variables::default(), Vec::new());
    let mut known = std::collections::BTreeMap::new();
    let submissions = suite.objects.iter().flat_map(Submission::all_for);
    let with_deletion = |it: Submission| [(it.operation(), it.clone()), (Operation::Delete, it)];
    for (operation, submission) in submissions.flat_map(with_deletion) {
        let (operation, user) = (Some(operation), submission.user.as_ref());
        let options = RequestOptions { operation, user, ..RequestOptions::default() };
        let request =
            runner.prepare(&submission.object, Origin::Admission, options).unwrap().request;
        let request = Request { uid: "1".into(), ..request };
        for route in HOOKS.iter().map(|hook| ResourceRoute { hook, members: Members::All }) {
            let Some((text, policies)) =
                keep(&chain, route, &request, &runner.world.environment(&variables))
            else {
                continue;
            };
            let then = known.entry(request.namespace.clone()).or_insert_with(|| {
                let stored = policies
                    .iter()
                    .map(|it| KeptPolicies::parse(&to_value(&**it).unwrap().to_string()).unwrap());
                PoliciesThen::new(&Vec::from_iter(
                    stored.map(|it| PoliciesThen::compile(it).unwrap()),
                ))
            });
            let call = KeptCall::parse("1", &text).unwrap();
            replayed.push(Replayed {
                has_lookups: !call.kept.lookups.is_empty(),
                is_refused: call.kept.answer.refusal.is_some(),
                difference: (!call.is_reproduced(then))
                    .then(|| format!("{}: {text}", suite.file.display())),
            });
        }
    }
    replayed
}

#[test]
#[ignore = "needs the public corpus"]
fn ten_thousand_kept_requests_get_their_recorded_answers() {
    let suites = suites();
    let with_lookups = suites.iter().flat_map(|it| &it.items).filter(|it| looks_up(it));
    let with_lookups =
        Vec::from_iter(with_lookups.filter_map(|(_, document)| item(&enforced(&document.value))));
    let run = |(number, suite): (usize, &Suite)| {
        let mut random = random(number);
        let others = random
            .choose_multiple(suites.iter(), LENDERS)
            .into_iter()
            .flat_map(|it| it.items.clone());
        let lent = Vec::from_iter(
            others.chain(random.choose_multiple(with_lookups.iter().cloned(), LENDERS)),
        );
        replay(
            suite,
            &Vec::from_iter(overlay(&lent, &suite.items).into_iter().filter(is_answerable)),
        )
    };
    let replayed: Vec<Replayed> = suites.par_iter().enumerate().flat_map_iter(run).collect();
    let count = |holds: fn(&Replayed) -> bool| replayed.iter().filter(|it| holds(it)).count();
    let (lookups, refused) = (count(|it| it.has_lookups), count(|it| it.is_refused));
    println!("{} kept requests: {lookups} with lookups, {refused} refused", replayed.len());
    let differences = Vec::from_iter(replayed.iter().filter_map(|it| it.difference.as_deref()));
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    assert!(replayed.len() >= 10_000 && lookups > 1000 && refused > 1000);
}
