//! The two configurations that send resources to policies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kanon_api::Typed;
use kanon_api::admission::MatchPolicy;
use kanon_api::meta::{LabelSelector, LabelSelectorRequirement, SelectorOperator};
use kanon_engine::cel_policy::{CelPolicy, Spec};
use kanon_engine::{FailurePolicy, Policy, Stage};
use kanon_value::{Value, value};

use super::configuration::{Configuration, Webhook};
use super::rules::{self, EVERY_OPERATION, Rule, WRITES};
use crate::admission::Options;
use crate::admission::placement::{self, Placement, fingerprint};
use crate::admission::route::{Family, HOOKS, Hook, Members, ResourceRoute, lower_case};
use crate::api::Catalog;
use crate::config::WebhookSettings;
use crate::observer::WebhookKind;
use crate::serve::Args;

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
    pub args: &'a Args,
    pub settings: &'a WebhookSettings,
    pub catalog: &'a Catalog,
}

impl Planner<'_> {
    pub fn configuration(&self, kind: WebhookKind, policies: &[Listed]) -> Configuration {
        let options = Options::of(self.args);
        let placed: Vec<Placed<'_>> = policies
            .iter()
            .filter_map(|it| Some((it, Placement::of(&it.policy, &options)?)))
            .collect();
        let mut webhooks = Vec::new();
        for hook in HOOKS.iter().filter(|hook| hook.kind == kind) {
            let members = placed
                .iter()
                .filter(|(listed, placement)| placement.belongs_to(&listed.policy, hook));
            match (hook.family, options.fixed_webhooks) {
                (Family::Classic, true) => webhooks.extend(self.for_everything(kind)),
                (Family::Classic, false) => webhooks.extend(self.classic(hook, members.collect())),
                (_, true) => {}
                (_, false) => webhooks.extend(
                    self.cel(hook, members.filter(|(it, _)| has_work(&it.policy, hook)).collect()),
                ),
            }
        }
        webhooks.retain(|webhook| !webhook.rules.is_empty());
        make_names_valid(&mut webhooks);
        webhooks.sort_by(|a, b| a.name.cmp(&b.name));
        if self.args.exclude_bootstrap_resources {
            for webhook in
                webhooks.iter_mut().filter(|webhook| webhook.failure_policy == FailurePolicy::Fail)
            {
                webhook.conditions.push(value!({"name": "kyverno-exclude-bootstrap-resources", "expression": NOT_BOOTSTRAP}));
            }
        }
        let subject =
            if kind == WebhookKind::Mutating { "resource-mutating" } else { "resource-validating" };
        Configuration { subject, kind, webhooks }
    }

    fn webhook(
        &self,
        route: ResourceRoute,
        failure_policy: FailurePolicy,
        suffix: &str,
        rules: Vec<Rule>,
    ) -> Webhook {
        let hook = route.hook;
        let is_classic = hook.family == Family::Classic;
        // Without the ConfigMap's word on it, a dead kanon must not keep its own Pods from starting.
        let own_namespace = || {
            [
                placement::namespace_selector(SelectorOperator::NotIn, &self.args.namespace),
                LabelSelector::default(),
            ]
        };
        // The policy's mutating webhook fails for it, and a replica of an older release lacks this path.
        let only_triggers = hook.family == Family::Mutating && hook.kind == WebhookKind::Validating;
        Webhook {
            failure_policy: if only_triggers { FailurePolicy::Ignore } else { failure_policy },
            side_effects: !is_classic
                || hook.kind == WebhookKind::Mutating
                || self.args.admission_reports,
            reinvoked: is_classic,
            selectors: self.settings.selectors.clone().unwrap_or_else(own_namespace),
            conditions: if is_classic {
                self.settings.match_conditions.clone()
            } else {
                Vec::new()
            },
            ..Webhook::new(
                format!("{}-{}{suffix}", hook.name, lower_case(failure_policy)),
                route,
                rules,
                self.args,
            )
        }
    }

    /// The webhooks of `--autoUpdateWebhooks=false`.
    pub fn for_everything(&self, kind: WebhookKind) -> Vec<Webhook> {
        let operations = if kind == WebhookKind::Mutating { WRITES } else { EVERY_OPERATION };
        let hooks = HOOKS.iter().filter(|hook| hook.kind == kind && hook.family == Family::Classic);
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

    fn classic(&self, hook: &'static Hook, members: Vec<&Placed<'_>>) -> Vec<Webhook> {
        let (alone, shared): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|(_, placement)| placement.fine_grained);
        let build = |members, failure_policy, suffix: &str, policies: Vec<&Policy>| {
            let rules = rules::of_classic(policies.iter().copied(), hook.kind, self.catalog);
            let webhook =
                self.webhook(ResourceRoute { hook, members }, failure_policy, suffix, rules);
            let is_called = |policy: &&&Policy| {
                !rules::of_classic([**policy], hook.kind, self.catalog).is_empty()
            };
            let patient = policies
                .iter()
                .filter(|policy| policy.traits().timeout_seconds.is_some())
                .filter(is_called);
            let asked = patient.filter_map(|policy| policy.traits().timeout_seconds);
            Webhook { timeout_seconds: asked.fold(webhook.timeout_seconds, i32::max), ..webhook }
        };
        let shared = [FailurePolicy::Fail, FailurePolicy::Ignore].map(|failure_policy| {
            let policies =
                shared.iter().filter(|(_, placement)| placement.failure_policy == failure_policy);
            build(
                Members::Shared(failure_policy),
                failure_policy,
                "",
                policies.map(|(it, _)| &*it.policy).collect(),
            )
        });
        let alone = alone.into_iter().map(
            |(Listed { policy, with_conditions }, Placement { failure_policy, .. })| {
                let members = Members::One(*failure_policy, policy.name().clone());
                let webhook = build(members, *failure_policy, &own_suffix(policy), vec![policy]);
                let written =
                    policy.as_rules().and_then(|rules| rules.spec().webhook_configuration.as_ref());
                let conditions = written
                    .filter(|_| *with_conditions)
                    .into_iter()
                    .flat_map(|it| &it.match_conditions);
                Webhook { conditions: conditions.map(Typed::encode).collect(), ..webhook }
            },
        );
        shared.into_iter().chain(alone).collect()
    }

    fn cel(&self, hook: &'static Hook, members: Vec<&Placed<'_>>) -> Vec<Webhook> {
        let build = |members, (first, placement): &Placed<'_>, suffix: &str, rules| {
            let mut webhook = self.webhook(
                ResourceRoute { hook, members },
                placement.failure_policy,
                suffix,
                rules,
            );
            for (selector, own) in
                webhook.selectors.iter_mut().zip(placement::selectors(&first.policy))
            {
                *selector = both(own, selector);
            }
            webhook
        };
        let (mut webhooks, mut groups) = (Vec::new(), BTreeMap::<u64, Vec<&Placed<'_>>>::new());
        for member @ (Listed { policy, with_conditions }, placement) in members {
            let Some(cel) = policy.as_cel().filter(|_| placement.fine_grained) else {
                groups.entry(placement.group).or_default().push(member);
                continue;
            };
            let webhook = build(
                Members::Named(policy.name().name.clone()),
                member,
                &own_suffix(policy),
                cel_rules(policy),
            );
            webhooks.push(Webhook {
                conditions: if *with_conditions { cel_conditions(cel) } else { Vec::new() },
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
            let names =
                Vec::from_iter(group.iter().map(|(listed, _)| listed.policy.name().name.as_str()))
                    .join("/");
            let members = if names.len() > MAX_NAMES_IN_PATH {
                Members::Group(number)
            } else {
                Members::Named(names.into())
            };
            let suffix =
                if selectors_differ { format!("-{:08x}", number >> 32) } else { String::new() };
            let rules = group.iter().flat_map(|(listed, _)| cel_rules(&listed.policy)).collect();
            webhooks.extend(group.first().map(|first| build(members, first, &suffix, rules)));
        }
        webhooks
    }
}

/// An ImageValidatingPolicy mutates only to pin digests, and a MutatingPolicy validates nothing.
fn has_work(policy: &Policy, hook: &Hook) -> bool {
    match policy.as_cel().map(CelPolicy::spec) {
        Some(Spec::ImageValidating(spec)) if hook.kind == WebhookKind::Mutating => {
            spec.validation_configurations.mutate_digest
        }
        Some(Spec::Mutating(_)) if hook.kind == WebhookKind::Validating => {
            policy.has_stage(Stage::MutateExisting)
        }
        _ => true,
    }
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
        // The API server compiles `namespaceObject` in a webhook's condition, but leaves it null.
        for condition in
            selection.conditions.iter().filter(|it| !it.expression.contains("namespaceObject"))
        {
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
fn both(mut first: LabelSelector, second: &LabelSelector) -> LabelSelector {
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
