//! The plural of a kind that neither a cluster nor a CRD describes.

use kanon_api::builtin::possible_plurals;
use kanon_engine::{GroupVersionKind, PolicySet, ResourceKey};
use kanon_value::Str;
use rustc_hash::FxHashSet;

/// The resources that policies and bindings name, each with its API group or `*`.
pub(super) struct NamedPlurals(FxHashSet<(Str, Str)>);

impl NamedPlurals {
    pub fn of(set: &PolicySet) -> Self {
        let mut named = FxHashSet::default();
        for policy in set.policies() {
            let own = policy.as_cel().into_iter().flat_map(|it| it.selections());
            let bound = set.bindings_of(policy).iter().filter_map(|it| it.match_resources());
            for constraints in own.map(|it| &it.constraints).chain(bound) {
                for rule in
                    constraints.resource_rules.iter().chain(&constraints.exclude_resource_rules)
                {
                    let plurals = rule.resources.iter().filter_map(|it| it.split('/').next());
                    named.extend(plurals.flat_map(|plural| {
                        rule.api_groups.iter().map(move |group| (group.clone(), plural.into()))
                    }));
                }
            }
            for interest in policy.traits().interests.iter().filter(|_| policy.kind().has_rules()) {
                if let ResourceKey::Resource(plural) = &interest.resource {
                    named.insert(("*".into(), plural.clone()));
                }
            }
        }
        Self(named)
    }

    /// The possible plural that is named, or else the likeliest.
    pub fn for_kind(&self, kind: &GroupVersionKind) -> Str {
        let possible = possible_plurals(&kind.kind);
        let named_in = |group: &Str| {
            possible.iter().find(|plural| self.0.contains(&(group.clone(), Str::clone(plural))))
        };
        let named = named_in(&kind.group).or_else(|| named_in(&"*".into()));
        named.or(possible.first()).cloned().unwrap_or_default()
    }
}
