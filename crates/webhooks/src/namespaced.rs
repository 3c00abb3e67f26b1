//! Confines the webhooks of namespaced policies to their namespaces, and to a share of the
//! configuration, which etcd stores only up to 1.5 MiB.

use kanon_api::meta::SelectorOperator;
use kanon_engine::admission::placement::namespace_selector;
use kanon_value::Str;
use rustc_hash::FxHashMap;

use crate::configuration::Webhook;
use crate::resources::both;

const CONFIGURATION_BYTES: usize = 1 << 20;
const NAMESPACE_BYTES: usize = 64 << 10;

/// The webhooks for one namespace's policies, not yet confined to it.
pub struct Wanted {
    pub namespace: Str,
    /// For just what the policies match.
    pub exact: Vec<Webhook>,
    /// For everything in the namespace. These are alike for all, so they take no room.
    pub coarse: Vec<Webhook>,
}

fn size(webhooks: &[Webhook]) -> usize {
    webhooks.iter().map(Webhook::size).sum()
}

/// The webhooks to add to the `cluster_wide` ones. Namespaces that want the same webhook share it.
/// Those that want least are served first, and one whose exact webhooks do not fit gets the coarse.
pub fn confine(cluster_wide: &[Webhook], mut wanted: Vec<Wanted>) -> Vec<Webhook> {
    wanted.sort_by_cached_key(|it| size(&it.exact));
    let listing: usize = wanted.iter().map(|it| it.coarse.len() * (it.namespace.len() + 3)).sum();
    let mut room = CONFIGURATION_BYTES.saturating_sub(size(cluster_wide) + listing);
    let mut users = FxHashMap::<Webhook, Vec<Str>>::default();
    for Wanted { namespace, exact, coarse } in wanted {
        let added = exact.iter().filter(|it| !users.contains_key(it)).map(Webhook::size).sum();
        let fits = size(&exact) <= NAMESPACE_BYTES && added <= room;
        room -= if fits { added } else { 0 };
        for webhook in if fits { exact } else { coarse } {
            users.entry(webhook).or_default().push(namespace.clone());
        }
    }
    let confined = |(mut webhook, mut namespaces): (Webhook, Vec<Str>)| {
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
