//! The two configurations that send resources to policies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kanon_api::Typed;
use kanon_api::admission::MatchPolicy;
use kanon_api::meta::{LabelSelector, LabelSelectorRequirement, SelectorOperator};
use kanon_client::{Catalog, WebhookKind};
use kanon_cluster::config::WebhookSettings;
use kanon_engine::admission::placement::{self, Placement, fingerprint};
use kanon_engine::admission::route::{HOOKS, Hook, Members, ResourceRoute, lower_case};
use kanon_engine::cel_policy::{CelPolicy, Spec};
use kanon_engine::{FailurePolicy, Policy, PolicyFamily, PolicySet};
use kanon_value::{Str, Value, value};
use rustc_hash::FxHashSet;

use crate::configuration::{ClientConfig, Configuration, Webhook};
use crate::namespaced::{self, Wanted};
use crate::rules::{self, EVERY_OPERATION, Rule, WRITES};
use crate::versions::{self, Versioned};
use crate::{Registration, shadow};

const MAX_NAME_LENGTH: usize = 253;
/// Beyond this a path stands for its policies instead of naming them.
const MAX_NAMES_IN_PATH: usize = 1024;
const NOT_BOOTSTRAP: &str = r#"!(request.resource.group == "" && request.resource.resource == "nodes") && !(request.resource.group == "certificates.k8s.io" && request.resource.resource == "certificatesigningrequests")"#;

/// A policy to register.
#[derive(Clone, Debug)]
pub struct Listed {
    pub policy: Arc<Policy>,
    /// Whether the API server is to evaluate its match conditions. The engine does in any case.
    pub with_conditions: bool,
}

type Placed<'a> = (&'a Listed, Placement);

pub struct Planner<'a> {
    pub registration: &'a Registration,
    pub settings: &'a WebhookSettings,
    pub catalog: &'a Catalog,
}

/// The policies of one namespace, or the cluster-wide ones.
struct Owned<'a> {
    policies: &'a [Placed<'a>],
    /// The cluster-wide policies' webhooks, if these policies are a namespace's.
    beside: Option<&'a [Webhook]>,
    versioned: &'a [Versioned],
}

/// The configuration that sends resources to `set`, as it is stored but for its CA and its paths' secret.
pub fn resource_configuration(
    kind: WebhookKind,
    registration: &Registration,
    settings: &WebhookSettings,
    catalog: &Catalog,
    set: &PolicySet,
) -> Value {
    let listed =
        set.policies().map(|policy| Listed { policy: policy.clone(), with_conditions: true });
    let configuration =
        Planner { registration, settings, catalog }.configuration(kind, &Vec::from_iter(listed));
    configuration.encode(registration, settings, ClientConfig { ca_bundle: "", secret: "" })
}

impl Planner<'_> {
    pub fn configuration(&self, kind: WebhookKind, policies: &[Listed]) -> Configuration {
        let options = self.registration.options.clone();
        let mut by_namespace = BTreeMap::<&Str, Vec<Placed<'_>>>::new();
        for listed in policies {
            let placed =
                Placement::of(&listed.policy, &options).map(|placement| (listed, placement));
            by_namespace.entry(&listed.policy.name().namespace).or_default().extend(placed);
        }
        let mut webhooks = if options.fixed_webhooks {
            self.for_everything(kind)
        } else {
            let versioned = &Versioned::all_in(self.catalog);
            let policies = &by_namespace.remove(&Str::default()).unwrap_or_default();
            let mut webhooks = self.exact(kind, &Owned { policies, beside: None, versioned });
            let wanted = by_namespace.iter().map(|(namespace, policies)| Wanted {
                namespace: Str::clone(namespace),
                exact: self.exact(kind, &Owned { policies, beside: Some(&webhooks), versioned }),
                coarse: move || self.coarse(kind, policies),
                coarse_count: by_hook(kind, policies).count(),
            });
            let mut confined = namespaced::confine(&webhooks, wanted);
            webhooks.append(&mut confined);
            webhooks
        };
        make_names_valid(&mut webhooks);
        webhooks.sort_by(|a, b| a.name.cmp(&b.name));
        if self.registration.exclude_bootstrap_resources {
            for webhook in
                webhooks.iter_mut().filter(|webhook| webhook.failure_policy == FailurePolicy::Fail)
            {
                webhook.conditions.push(value!({"name": "kyverno-exclude-bootstrap-resources", "expression": NOT_BOOTSTRAP}));
            }
        }
        let subject =
            if kind == WebhookKind::Mutating { "resource-mutating" } else { "resource-validating" };
        let real = Configuration { subject, kind, webhooks };
        if self.registration.is_shadow { shadow::configuration(real, self) } else { real }
    }

    /// The webhooks for just what the policies match.
    fn exact(&self, kind: WebhookKind, owned: &Owned<'_>) -> Vec<Webhook> {
        let mut webhooks = Vec::new();
        for (hook, members) in by_hook(kind, owned.policies) {
            webhooks.extend(match hook.family {
                PolicyFamily::Rules => self.classic(hook, members, owned),
                _ => self.cel(hook, members, owned),
            });
        }
        // A namespace selector exempts no cluster-scoped resource.
        for webhook in webhooks.iter_mut().filter(|_| owned.beside.is_some()) {
            webhook.rules = webhook.rules.drain(..).filter_map(Rule::namespaced).collect();
        }
        webhooks.retain(|webhook| !webhook.rules.is_empty());
        webhooks
    }

    /// For each type of a namespace's policies, one webhook for everything in that namespace.
    fn coarse(&self, kind: WebhookKind, policies: &[Placed<'_>]) -> Vec<Webhook> {
        let stage_operations = |hook: &Hook| match WebhookKind::of(hook) {
            WebhookKind::Mutating if hook.family != PolicyFamily::Mutating => WRITES,
            _ => EVERY_OPERATION,
        };
        let for_hook = |(hook, mut members): (&'static Hook, Vec<&Placed<'_>>)| {
            let is_classic = hook.family == PolicyFamily::Rules;
            members
                .retain(|(it, _)| !is_classic || !self.classic_rules(&it.policy, hook).is_empty());
            let strictest = members.iter().map(|(_, placement)| placement.failure_policy).min()?;
            let members = if is_classic { Members::Namespaced } else { Members::All };
            let rules = Rule::new(&["*"], &["*"], &["*/*"], stage_operations(hook)).namespaced();
            Some(self.webhook(
                ResourceRoute { hook, members },
                strictest,
                "-everything",
                Vec::from_iter(rules),
            ))
        };
        by_hook(kind, policies).filter_map(for_hook).collect()
    }

    fn webhook(
        &self,
        route: ResourceRoute,
        failure_policy: FailurePolicy,
        suffix: &str,
        rules: Vec<Rule>,
    ) -> Webhook {
        let hook = route.hook;
        let is_classic = hook.family == PolicyFamily::Rules;
        // Without the ConfigMap's word on it, a dead kanon must not keep its own Pods from starting.
        // The policy's mutating webhook fails for it, and a replica of an older release lacks this path.
        let only_triggers = hook.family == PolicyFamily::Mutating && !hook.is_mutating;
        Webhook {
            failure_policy: if only_triggers { FailurePolicy::Ignore } else { failure_policy },
            side_effects: !is_classic || hook.is_mutating || self.registration.admission_reports,
            reinvoked: is_classic,
            selectors: self.settings.global_selectors(&self.registration.namespace),
            conditions: if is_classic {
                self.settings.match_conditions.clone()
            } else {
                Vec::new()
            },
            ..Webhook::new(
                format!("{}-{}{suffix}", hook.name, lower_case(failure_policy)),
                route,
                rules,
                self.registration,
            )
        }
    }

    /// The webhooks of `--autoUpdateWebhooks=false`.
    pub fn for_everything(&self, kind: WebhookKind) -> Vec<Webhook> {
        let operations = if kind == WebhookKind::Mutating { WRITES } else { EVERY_OPERATION };
        let hooks = HOOKS
            .iter()
            .filter(|hook| WebhookKind::of(hook) == kind && hook.family == PolicyFamily::Rules);
        let both = |hook| {
            [FailurePolicy::Fail, FailurePolicy::Ignore].map(|failure_policy| {
                let rules = vec![Rule::new(&["*"], &["*"], &["*/*"], operations)];
                self.webhook(
                    ResourceRoute { hook, members: Members::Shared(failure_policy) },
                    failure_policy,
                    "",
                    rules,
                )
            })
        };
        hooks.flat_map(both).collect()
    }

    fn classic_rules(&self, policy: &Policy, hook: &Hook) -> Vec<Rule> {
        rules::of_classic([policy], WebhookKind::of(hook), self.catalog, &[])
    }

    /// A shared webhook runs the Policies of the request's namespace too. So a namespace's own is only
    /// for what the cluster-wide one leaves out, and each request is sent once.
    fn classic(
        &self,
        hook: &'static Hook,
        members: Vec<&Placed<'_>>,
        owned: &Owned<'_>,
    ) -> Vec<Webhook> {
        let (alone, shared): (Vec<&Placed<'_>>, Vec<_>) =
            members.into_iter().partition(|(_, placement)| placement.fine_grained);
        let build = |members, failure_policy, suffix: &str, policies: &[&Policy], rules| {
            let webhook =
                self.webhook(ResourceRoute { hook, members }, failure_policy, suffix, rules);
            let asked = policies.iter().filter_map(|policy| {
                policy
                    .traits()
                    .timeout_seconds
                    .filter(|_| !self.classic_rules(policy, hook).is_empty())
            });
            Webhook { timeout_seconds: asked.fold(webhook.timeout_seconds, i32::max), ..webhook }
        };
        let one = |policy: &Policy, failure_policy, suffix: &str, rules| {
            let members = Members::One(failure_policy, policy.name().clone());
            build(members, failure_policy, suffix, &[policy], rules)
        };
        let mut webhooks = Vec::new();
        for failure_policy in [FailurePolicy::Fail, FailurePolicy::Ignore] {
            let policies = shared.iter().filter(|(_, it)| it.failure_policy == failure_policy);
            let policies = Vec::from_iter(policies.map(|(it, _)| &*it.policy));
            let path = ResourceRoute { hook, members: Members::Shared(failure_policy) }.to_string();
            let cluster_wide = owned.beside.into_iter().flatten().find(|it| it.path == path);
            let covered = cluster_wide.map_or(&[][..], |it| &it.rules);
            let rules = rules::of_classic(
                policies.iter().copied(),
                WebhookKind::of(hook),
                self.catalog,
                covered,
            );
            let together = [covered, &rules].concat();
            webhooks.push(build(
                Members::Shared(failure_policy),
                failure_policy,
                "",
                &policies,
                rules,
            ));
            let rules_of = |policy: &Policy| self.classic_rules(policy, hook);
            for (policy, rules, condition) in owned.conversions(&policies, &together, rules_of) {
                let mut webhook = one(policy, failure_policy, &conversion_suffix(policy), rules);
                webhook.conditions.push(condition);
                webhooks.push(webhook);
            }
        }
        for (listed @ Listed { policy, .. }, placement) in alone {
            let rules = self.classic_rules(policy, hook);
            let mut webhook = one(policy, placement.failure_policy, &own_suffix(policy), rules);
            let written = policy.as_rules().and_then(|it| it.spec().webhook_configuration.as_ref());
            if let Some(written) = written.filter(|_| listed.registers_conditions()) {
                webhook.conditions = written.match_conditions.iter().map(Typed::encode).collect();
            }
            webhooks.push(webhook);
        }
        webhooks
    }

    fn cel(
        &self,
        hook: &'static Hook,
        members: Vec<&Placed<'_>>,
        owned: &Owned<'_>,
    ) -> Vec<Webhook> {
        let build = |members, (first, placement): &Placed<'_>, suffix: &str, rules| {
            let mut webhook = self.webhook(
                ResourceRoute { hook, members },
                placement.failure_policy,
                suffix,
                rules,
            );
            // A namespace's webhooks are confined to it later, when it is known which are alike.
            let selectors = webhook.selectors.iter_mut().zip(placement::selectors(&first.policy));
            for (selector, own) in selectors.skip(owned.beside.is_some().into()) {
                *selector = both(own, selector);
            }
            Webhook { reinvoked: placement.reinvoked, ..webhook }
        };
        let named = |policy: &Policy| Members::Named(policy.name().name.clone());
        let (mut webhooks, mut groups) = (Vec::new(), BTreeMap::<u64, Vec<&Placed<'_>>>::new());
        for member @ (listed @ Listed { policy, .. }, placement) in members {
            let Some(cel) = policy.as_cel().filter(|_| placement.fine_grained) else {
                groups.entry(placement.group).or_default().push(member);
                continue;
            };
            let webhook = build(named(policy), member, &own_suffix(policy), cel_rules(policy));
            webhooks.push(Webhook {
                conditions: if listed.registers_conditions() {
                    cel_conditions(cel)
                } else {
                    Vec::new()
                },
                match_policy: cel
                    .selections()
                    .next()
                    .and_then(|it| it.constraints.match_policy)
                    .unwrap_or(MatchPolicy::Equivalent),
                timeout_seconds: policy.traits().timeout_seconds.unwrap_or(webhook.timeout_seconds),
                ..webhook
            });
        }
        let firsts = groups.values().filter_map(|group| group.first());
        let selectors_differ =
            BTreeSet::from_iter(firsts.map(|(first, _)| placement::selectors(&first.policy))).len()
                > 1;
        for (number, group) in groups {
            let Some(first) = group.first() else { continue };
            let policies = Vec::from_iter(group.iter().map(|(listed, _)| &*listed.policy));
            let names = Vec::from_iter(policies.iter().map(|it| it.name().name.as_str())).join("/");
            let members = if names.len() > MAX_NAMES_IN_PATH {
                Members::Group(number)
            } else {
                Members::Named(names.into())
            };
            let suffix =
                if selectors_differ { format!("-{:08x}", number >> 32) } else { String::new() };
            let (rules, mut seen) =
                (policies.iter().copied().flat_map(cel_rules), FxHashSet::default());
            let rules = Vec::from_iter(rules.filter(|it| seen.insert(it.clone())));
            for (policy, rules, condition) in owned.conversions(&policies, &rules, cel_rules) {
                let webhook = build(named(policy), first, &conversion_suffix(policy), rules);
                webhooks.push(Webhook { conditions: vec![condition], ..webhook });
            }
            webhooks.push(build(members, first, &suffix, rules));
        }
        webhooks
    }
}

impl Listed {
    /// The API server would pay for a tenant's conditions, and each takes room.
    fn registers_conditions(&self) -> bool {
        self.with_conditions && !self.policy.kind().is_namespaced()
    }
}

impl Owned<'_> {
    /// Those of the `policies` in a webhook with the `shared` rules that need a second one, with
    /// its rules and condition.
    fn conversions<'a>(
        &self,
        policies: &[&'a Policy],
        shared: &[Rule],
        rules_of: impl Fn(&Policy) -> Vec<Rule>,
    ) -> Vec<(&'a Policy, Vec<Rule>, Value)> {
        let contested = Vec::from_iter(self.versioned.iter().filter(|it| it.is_contested(shared)));
        let needs = |policy: &&'a Policy| {
            let (rules, condition) = versions::conversions(&contested, &rules_of(policy), shared)?;
            Some((*policy, rules, condition))
        };
        policies.iter().filter(|_| !contested.is_empty()).filter_map(needs).collect()
    }
}

/// The hooks of this `kind` that have work for some of the `policies`, with those.
fn by_hook<'a>(
    kind: WebhookKind,
    policies: &'a [Placed<'a>],
) -> impl Iterator<Item = (&'static Hook, Vec<&'a Placed<'a>>)> {
    let members = move |hook| {
        let is_member = |(it, placement): &&Placed<'_>| placement.belongs_to(&it.policy, hook);
        (hook, Vec::from_iter(policies.iter().filter(is_member)))
    };
    HOOKS
        .iter()
        .filter(move |hook| WebhookKind::of(hook) == kind)
        .map(members)
        .filter(|(_, it)| !it.is_empty())
}

fn conversion_suffix(policy: &Policy) -> String {
    format!("{}-converted", own_suffix(policy))
}

fn own_suffix(policy: &Policy) -> String {
    format!("-finegrained-{}", policy.name().to_string().replace('/', "-"))
}

/// A GeneratingPolicy hears of every operation, to undo its work when a trigger changes or goes.
fn cel_rules(policy: &Policy) -> Vec<Rule> {
    let Some(cel) = policy.as_cel() else { return Vec::new() };
    let written = cel.selections().flat_map(|selection| &selection.constraints.resource_rules);
    written.map(|rule| Rule::of_cel(rule, matches!(cel.spec(), Spec::Generating(_)))).collect()
}

/// The conditions with which the API server can spare a call.
fn cel_conditions(cel: &CelPolicy) -> Vec<Value> {
    let mut conditions = Vec::new();
    for (position, selection) in cel.selections().enumerate() {
        for condition in &selection.webhook_conditions {
            let (mut name, mut expression) =
                (condition.name.to_string(), condition.expression.to_string());
            if cel.switches().synchronize {
                expression = format!("request.operation != 'CREATE' || ({expression}\n)");
            }
            if cel.selections().len() > 1 {
                let resources =
                    selection.constraints.resource_rules.iter().flat_map(|rule| &rule.resources);
                expression = format!(
                    "!(request.resource.resource in {}) || ({expression}\n)",
                    Value::from_iter(resources.cloned())
                );
                name = format!("autogen-{position}-{}", conditions.len());
            }
            conditions.push(value!({"name": name, "expression": expression}));
        }
    }
    conditions
}

/// What both selectors select.
pub fn both(mut first: LabelSelector, second: &LabelSelector) -> LabelSelector {
    for (key, wanted) in &second.match_labels {
        if first.match_labels.entry(key.clone()).or_insert_with(|| wanted.clone()) != wanted {
            let also = LabelSelectorRequirement {
                key: key.clone(),
                operator: SelectorOperator::In,
                values: vec![wanted.clone()],
            };
            first.match_expressions.push(also);
        }
    }
    first.match_expressions.extend(second.match_expressions.iter().cloned());
    first
}

/// A name that is too long, or that `a-b/c` and `a/b-c` share, would make the whole configuration invalid.
fn make_names_valid(webhooks: &mut [Webhook]) {
    let mut taken = BTreeSet::new();
    for webhook in webhooks {
        if webhook.name.len() > MAX_NAME_LENGTH || !taken.insert(webhook.name.clone()) {
            let identity = format!("{}{}", webhook.path, webhook.selectors[0].encode());
            let start: String = webhook.name.chars().take(MAX_NAME_LENGTH - 17).collect();
            webhook.name =
                format!("{}-{:016x}", start.trim_end_matches('.'), fingerprint(&identity));
        }
    }
}
