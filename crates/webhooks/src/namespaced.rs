//! Confines the webhooks of namespaced policies to their namespaces, and to a share of the
//! configuration, which etcd stores only up to 1.5 MiB.

use std::rc::Rc;

use kanon_api::meta::SelectorOperator;
use kanon_engine::admission::placement::namespace_selector;
use kanon_value::Str;
use rustc_hash::FxHashMap;

use crate::configuration::Webhook;
use crate::resources::both;

const CONFIGURATION_BYTES: usize = 1 << 20;
const NAMESPACE_BYTES: usize = 64 << 10;

/// The webhooks for one namespace's policies, not yet confined to it.
pub struct Wanted<F> {
    pub namespace: Str,
    /// For just what the policies match.
    pub exact: Vec<Webhook>,
    /// Makes those for everything in the namespace. These are alike for all, so they take no room.
    pub coarse: F,
    /// At least as many as that makes.
    pub coarse_count: usize,
}

/// The webhooks to add to the `cluster_wide` ones. Namespaces that want the same webhook share it.
/// Those that want least are served first, and one whose exact webhooks do not fit gets the coarse.
pub fn confine<F: FnOnce() -> Vec<Webhook>>(
    cluster_wide: &[Webhook],
    wanted: impl Iterator<Item = Wanted<F>>,
) -> Vec<Webhook> {
    // Thousands of namespaces mostly want the same few, so each is held and measured once.
    let mut sizes = FxHashMap::<Rc<Webhook>, usize>::default();
    let mut measured = |webhook| {
        let entry = sizes.entry(Rc::new(webhook));
        (entry.key().clone(), *entry.or_insert_with_key(|it| it.size()))
    };
    let mut room = CONFIGURATION_BYTES.saturating_sub(cluster_wide.iter().map(Webhook::size).sum());
    let mut namespaces = Vec::new();
    for Wanted { namespace, exact, coarse, coarse_count } in wanted {
        room = room.saturating_sub(coarse_count * (namespace.len() + 3));
        let exact = Vec::from_iter(exact.into_iter().map(&mut measured));
        namespaces.push((
            exact.iter().map(|(_, size)| size).sum::<usize>(),
            namespace,
            exact,
            coarse,
        ));
    }
    namespaces.sort_by_key(|(size, ..)| *size);
    let mut users = FxHashMap::<Rc<Webhook>, Vec<Str>>::default();
    for (size, namespace, exact, coarse) in namespaces {
        let added: usize =
            exact.iter().filter(|(it, _)| !users.contains_key(it)).map(|it| it.1).sum();
        let chosen: Vec<_> = if size <= NAMESPACE_BYTES && added <= room {
            room -= added;
            exact.into_iter().map(|(webhook, _)| webhook).collect()
        } else {
            coarse().into_iter().map(Rc::new).collect()
        };
        chosen.into_iter().for_each(|it| users.entry(it).or_default().push(namespace.clone()));
    }
    let confined = |(webhook, mut namespaces): (Rc<Webhook>, Vec<Str>)| {
        let mut webhook = Rc::unwrap_or_clone(webhook);
        namespaces.sort_unstable();
        let home = namespace_selector(SelectorOperator::In, namespaces);
        webhook.selectors[0] = both(home, &webhook.selectors[0]);
        webhook
    };
    let mut webhooks = Vec::from_iter(users.into_iter().map(confined));
    webhooks
        .sort_by(|a, b| (&a.name, &a.selectors, &a.path).cmp(&(&b.name, &b.selectors, &b.path)));
    webhooks
}
