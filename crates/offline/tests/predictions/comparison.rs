//! Sends objects to the webhooks, and to the code of `explain` and `impact`.

use std::collections::BTreeSet;

use kanon_advisor::explain::rendered;
use kanon_advisor::workload::user_named;
use kanon_cluster::config::Config;
use kanon_engine::admission::Decision;
use kanon_engine::{ObjectName, Origin, Settings};
use kanon_offline::runner::RequestOptions;
use kanon_offline::simulation::{AdmissionController, ExplainOptions, Item, Simulation, overlay};
use kanon_offline::world::{Emulation, Network, World};
use kanon_value::{Document, Value, value};

use crate::api_server::{ApiServer, NAMESPACE, Outcome};

pub fn item(document: &Value) -> Option<Item> {
    Some((kanon_engine::compile(document)?.ok()?, rendered(document, "test")?))
}

/// What the webhooks made of one request.
pub struct Compared {
    pub sent: Value,
    pub outcome: Outcome,
    /// How a prediction differs.
    pub differences: Vec<String>,
}

/// For each object: its update, its creation, and the creations that lead from it to a Pod.
pub fn compare(items: &[Item], config_map: &Value, objects: &[Value]) -> Vec<Compared> {
    let config = Config::read(config_map, Settings::default());
    let name = ObjectName { namespace: NAMESPACE.into(), name: "kyverno".into() };
    let controller = AdmissionController::new(name, config.clone());
    let items = overlay(items, &[]);
    let simulation = Simulation::new(world(objects), Some(controller), items.iter()).unwrap();
    let runner = simulation.runner(&items);
    let documents: Vec<Document> = items.into_iter().map(|(_, document)| document).collect();
    let server = ApiServer::new(&simulation.world, &runner.set, &config);
    let mut compared = Vec::new();
    for answer in objects.iter().flat_map(|object| simulation.answers(&runner, object).unwrap()) {
        let sent = answer.submission.object.clone();
        let operation = Some(answer.submission.operation());
        let user = answer.submission.user.as_ref();
        let options = RequestOptions { operation, user, ..RequestOptions::default() };
        let outcome =
            server.send(&runner.prepare(&sent, Origin::Admission, options).unwrap().request);
        let is_refused = answer.refusals().next().is_some();
        let mut differences =
            Vec::from_iter(difference("impact", &answer.decision, is_refused, &outcome));
        // `explain` has no controller's user to ask as.
        if user.is_none() {
            let resource = rendered(&sent, "test").unwrap();
            let options = ExplainOptions { operation, ..ExplainOptions::default() };
            let explained = simulation.explain(&runner, &documents, &resource, options).unwrap();
            differences.extend(difference(
                "explain",
                &explained.decision,
                explained.refused,
                &outcome,
            ));
            let rules = explained.policies.iter().flat_map(|policy| &policy.rules);
            let has_cause = rules.flat_map(|rule| &rule.results).any(|result| result.refuses);
            if explained.hidden_by.is_empty() && has_cause != explained.refused {
                differences.push(format!("explain says that a rule refuses: {has_cause}"));
            }
        }
        compared.push(Compared { sent, outcome, differences });
    }
    compared
}

/// A cluster that holds the `objects` and their Namespaces.
pub fn world(objects: &[Value]) -> World {
    let mut world = World::new(Network::new(false, Vec::new()));
    world.emulation = Emulation::Cluster;
    world.random_seed = Some(1);
    world.user = user_named("ann");
    world.resources.extend(objects.iter().cloned());
    for name in objects.iter().map(|object| ObjectName::of(object).namespace) {
        let metadata = value!({"name": name, "labels": {"kubernetes.io/metadata.name": name}});
        world
            .resources
            .insert(value!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
    }
    world
}

fn difference(
    command: &str,
    decision: &Decision,
    is_refused: bool,
    outcome: &Outcome,
) -> Option<String> {
    // A warning goes into a header, so it has no line breaks.
    let on_one_line = |warning: &String| warning.trim_end().replace(char::is_control, " ");
    let warnings: BTreeSet<String> = decision.warnings.iter().map(on_one_line).collect();
    let is_same = warnings == outcome.warnings
        && match &decision.refusal {
            Some(refusal) => is_refused && outcome.refusals.contains(refusal),
            None => !is_refused && outcome.refusals.is_empty() && decision.object == outcome.object,
        };
    (!is_same).then(|| {
        let Decision { refusal, object, .. } = decision;
        format!(
            "{command} says {refusal:?}, {warnings:?}, {object}\n  but the webhooks {outcome:?}"
        )
    })
}
