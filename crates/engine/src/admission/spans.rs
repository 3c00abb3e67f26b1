//! Where in a set the policies of one webhook stand. A write may call a webhook for each policy, so
//! a call must not look through them all.

use std::ops::Range;

use kanon_value::Str;
use rustc_hash::FxHashMap;

use super::route::{Members, ResourceRoute};
use crate::{Policy, PolicyFamily, PolicySet};

/// The positions from the first to the last policy of each family, and of each name that has a
/// webhook to itself.
#[derive(Clone)]
pub(super) struct Spans(FxHashMap<(PolicyFamily, Option<Str>), Range<usize>>);

impl Spans {
    pub fn of(set: &PolicySet, has_own_webhook: impl Fn(&Policy) -> bool) -> Self {
        let named = |policy: &Policy| (policy.kind().family(), Some(policy.name().name.clone()));
        let alone = set.policies().filter(|policy| has_own_webhook(policy));
        let mut spans = FxHashMap::from_iter(alone.map(|policy| (named(policy), 0..0)));
        // Another policy may have the same name, and then the same path.
        for (position, policy) in set.policies().enumerate() {
            let extend = |span: &mut Range<usize>| {
                *span = if span.end == 0 { position } else { span.start }..position + 1;
            };
            extend(spans.entry((policy.kind().family(), None)).or_default());
            spans.get_mut(&named(policy)).into_iter().for_each(extend);
        }
        Self(spans)
    }

    /// Holds every policy that `route` runs, and perhaps others.
    pub fn around(&self, route: &ResourceRoute) -> Range<usize> {
        let name = match &route.members {
            Members::One(_, policy) => Some(&policy.name),
            Members::Named(names) => Some(names),
            _ => None,
        };
        let span = |name: Option<&Str>| self.0.get(&(route.hook.family, name.cloned()));
        span(name).or_else(|| span(None)).cloned().unwrap_or_default()
    }
}
