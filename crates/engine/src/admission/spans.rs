//! Where in a set the policies of one webhook stand. There may be a webhook for each policy or each
//! team, so a call must not look through them all.

use kanon_value::Str;
use rustc_hash::FxHashMap;

use super::placement::Placement;
use super::route::{Members, ResourceRoute};
use crate::set::Span;
use crate::{Policy, PolicyFamily, PolicySet};

#[derive(Clone, Default)]
pub(super) struct Spans {
    families: FxHashMap<PolicyFamily, Span>,
    /// Those that a path may name, and whether they are namespaced. The set's index tells the
    /// namespaces apart.
    names: FxHashMap<(PolicyFamily, bool, Str), Span>,
    groups: FxHashMap<(PolicyFamily, u64), Vec<Span>>,
}

impl Spans {
    pub fn of<'a>(set: &PolicySet, placement: impl Fn(&Policy) -> Option<&'a Placement>) -> Self {
        let mut spans = Self::default();
        for (position, policy) in set.policies().enumerate() {
            let Some(placement) = placement(policy) else { continue };
            let (family, own) = (placement.family, position..position + 1);
            spans.families.entry(family).or_insert(own.clone()).end = own.end;
            let name = (family, policy.kind().is_namespaced(), policy.name().name.clone());
            spans.names.entry(name).or_insert(own.clone()).end = own.end;
            if family != PolicyFamily::Rules && !placement.fine_grained {
                push(spans.groups.entry((family, placement.group)).or_default(), own);
            }
        }
        spans
    }

    /// In order. They hold every policy that `route` runs, and perhaps others.
    pub fn around(&self, ResourceRoute { hook, members }: &ResourceRoute) -> Vec<Span> {
        let named = |is_namespaced, name: Str| self.names.get(&(hook.family, is_namespaced, name));
        match (members, hook.namespaced) {
            (Members::One(_, policy), _) if hook.namespaced.is_none() => {
                Vec::from_iter(named(!policy.namespace.is_empty(), policy.name.clone()).cloned())
            }
            (Members::Named(names), Some(is_namespaced)) => {
                let found = names.split('/').filter_map(|it| named(is_namespaced, it.into()));
                let (mut found, mut spans) = (Vec::from_iter(found), Vec::new());
                found.sort_unstable_by_key(|span| span.start);
                found.into_iter().for_each(|span| push(&mut spans, span.clone()));
                spans
            }
            (Members::Group(group), _) if hook.family != PolicyFamily::Rules => {
                self.groups.get(&(hook.family, *group)).cloned().unwrap_or_default()
            }
            _ => Vec::from_iter(self.families.get(&hook.family).cloned()),
        }
    }
}

/// Joins `next` to the last of `spans` if they touch.
fn push(spans: &mut Vec<Span>, next: Span) {
    match spans.last_mut() {
        Some(last) if next.start <= last.end => last.end = last.end.max(next.end),
        _ => spans.push(next),
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::{Value, value};

    use super::super::AdmissionChain;
    use super::super::route::HOOKS;
    use super::*;
    use crate::{FailurePolicy, Origin, Request, compile};

    const KINDS: [&str; 5] = [
        "ClusterPolicy",
        "Policy",
        "ValidatingPolicy",
        "NamespacedValidatingPolicy",
        "MutatingPolicy",
    ];

    fn any_policy(random: &mut fastrand::Rng) -> Value {
        let (kind, name) = (random.choice(KINDS).unwrap(), random.char('a'..'f').to_string());
        let conditions = vec![value!({"name": "c", "expression": "true"}); random.usize(..2)];
        let rule = value!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["*"]});
        let constraints = value!({"resourceRules": [rule], "objectSelector": {"matchLabels": {"a": random.u8(..3).to_string()}}});
        let mut spec = match kind {
            "ClusterPolicy" | "Policy" => {
                value!({"webhookConfiguration": {"matchConditions": conditions},
                "rules": [{"name": "r", "match": {"resources": {"kinds": ["Pod"]}}, "validate": {"deny": {}}}]})
            }
            "MutatingPolicy" => {
                value!({"matchConstraints": constraints, "matchConditions": conditions,
                "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": "[JSONPatch{op: 'remove', path: '/a'}]"}}]})
            }
            _ => value!({"matchConstraints": constraints, "matchConditions": conditions,
                "validations": [{"expression": "false"}]}),
        };
        spec.set_at(&["failurePolicy"], random.choice(["Fail", "Ignore"]).unwrap());
        let group = if spec.get("rules").is_some() { "kyverno.io" } else { "policies.kyverno.io" };
        value!({"apiVersion": format!("{group}/v1"), "kind": kind, "spec": spec,
            "metadata": {"name": name, "namespace": random.choice(["x", "y"])}})
    }

    #[test]
    fn no_route_loses_a_policy_in_any_order_or_under_a_repeated_name() {
        let request = Request::create(Origin::Admission, value!({"kind": "Pod"}), "pods");
        let (mut random, mut found) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20 {
            let policies = (0..30).map(|_| compile(&any_policy(&mut random)).unwrap().unwrap());
            let set = PolicySet::from_iter(policies).into();
            let chain = AdmissionChain::new(
                set,
                Default::default(),
                Default::default(),
                Default::default(),
            );
            let policies = || chain.set().policies();
            let own = policies().flat_map(|it| {
                let one = Members::One(FailurePolicy::Fail, it.name().clone());
                let named = Members::Named(it.name().name.clone());
                [chain.placement(it).unwrap().members(it), one, named]
            });
            let several = ["e/a/c", "a/a", "z/b"].map(|it| Members::Named(it.into()));
            for members in own.chain(several).chain([Members::All, Members::Namespaced]) {
                for hook in HOOKS.iter() {
                    let route = ResourceRoute { hook, members: members.clone() };
                    let asked = policies().filter(|it| chain.runs(it, &route, &request));
                    let asked = Vec::from_iter(asked.map(|it| it.id()));
                    assert_eq!(chain.run_by(&route, &request), asked, "{route}");
                    found += asked.len();
                }
            }
        }
        assert!(found > 2000, "{found}");
    }
}
