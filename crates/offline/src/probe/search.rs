//! The objects that one policy is tried on.

use std::collections::BTreeSet;

use kanon_engine::{ApiResource, GroupVersionKind, Policy};
use kanon_value::{Value, value};

use super::maker::Maker;
use super::recipe;
use super::trial::Trial;

/// For a policy on every kind.
const MOST_KINDS: usize = 8;
const MOST_PARENTS: usize = 200;

/// The smallest object of each kind that `policy` is for and that can be made, and its samples.
pub fn seeds(trial: &Trial<'_>, policy: &Policy, samples: &[Value]) -> Vec<Value> {
    let catalog = &trial.world.catalog;
    let can_be_made = |resource: &&ApiResource| {
        let schema = catalog.schema(&resource.kind);
        resource.subresource.is_empty()
            && policy.could_match(resource)
            && schema.is_some_and(|it| recipe::of(&it).is_some() || it.type_name().is_empty())
    };
    let mut kinds = Vec::from_iter(catalog.resources().filter(can_be_made).map(|it| &it.kind));
    // Autogen's kinds are tried as twins of a Pod.
    let text = policy.document().at(&["spec"]).to_string().to_lowercase();
    if kinds.iter().any(|it| it.kind == "Pod") {
        let is_named = |kind: &str| {
            text.contains(&format!("{}\"", kind.to_lowercase()))
                || text.contains(&format!("{}s\"", kind.to_lowercase()))
        };
        kinds
            .retain(|it| kanon_api::PodController::named(&it.kind).is_none() || is_named(&it.kind));
    }
    kinds.sort_by_key(|it| it.kind != "Pod");
    let made = (kinds.into_iter().take(MOST_KINDS))
        .map(|kind| value!({"apiVersion": kind.api_version(), "kind": &kind.kind, "metadata": {}}));
    let is_matched = |sample: &&Value| {
        let kind = GroupVersionKind::of(sample);
        let (plural, namespaced) = (catalog.plural(&kind), catalog.is_namespaced(&kind));
        policy.could_match(&ApiResource { kind, plural, namespaced, subresource: "".into() })
    };
    let all = made.chain(samples.iter().filter(is_matched).cloned()).filter_map(|mut object| {
        if policy.kind().is_namespaced() && !policy.name().namespace.is_empty() {
            object.set_at(&["metadata", "namespace"], policy.name().namespace.clone());
        }
        trial.completed(object)
    });
    all.collect()
}

/// Shows `visit` up to `limit` objects, and returns how many. It gives a summary of what happened to
/// each, or `None` to stop. One with a new summary is varied further, which leads the search through a policy's conditions.
pub fn explore(
    trial: &Trial<'_>,
    maker: &mut Maker,
    seeds: &[Value],
    limit: usize,
    mut visit: impl FnMut(usize, &Value) -> Option<String>,
) -> usize {
    let (mut summaries, mut parents, mut tried) = (BTreeSet::new(), Vec::new(), 0);
    for round in 0..limit {
        let object = seeds.get(round).cloned().or_else(|| {
            let is_leap = parents.is_empty() || maker.random.u8(..3) == 0;
            let parent: &Value = maker.random.choice(if is_leap { seeds } else { &parents })?;
            trial.completed(maker.vary(parent, &trial.schema(parent), is_leap))
        });
        let Some(object) = object else { continue };
        let Some(summary) = visit(round, &object) else { break };
        tried += 1;
        if summaries.insert(summary) && parents.len() < MOST_PARENTS {
            parents.push(object);
        }
    }
    tried
}
