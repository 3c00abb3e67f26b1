//! The webhooks that do not depend on the policies.

use kanon_admission::route;
use kanon_api::meta::{LabelSelector, LabelSelectorRequirement, SelectorOperator};
use kanon_api::policy_kind::CEL_GROUP;
use kanon_client::WebhookKind::{Mutating, Validating};
use kanon_cluster::config::WebhookSettings;
use kanon_engine::{FailurePolicy, PolicyFamily, PolicyKind};

use crate::Registration;
use crate::configuration::{Configuration, Webhook};
use crate::rules::{Rule, WRITES};

/// The rule for writes of policies of these kinds, which have one group and the same versions.
fn writes_of(kinds: &[PolicyKind]) -> Rule {
    let groups = Vec::from_iter(kinds.iter().map(|kind| kind.group()));
    let versions = Vec::from_iter(kinds.iter().flat_map(|kind| kind.served_versions()));
    let plurals = Vec::from_iter(kinds.iter().map(|kind| kind.plural()));
    Rule::new(&groups, &versions, &plurals, WRITES)
}

pub fn of_admission(registration: &Registration, settings: &WebhookSettings) -> Vec<Configuration> {
    let classic = writes_of(PolicyFamily::Rules.kinds());
    let cel = PolicyKind::ALL
        .iter()
        .filter(|kind| kind.group() == CEL_GROUP)
        .map(|kind| writes_of(&[*kind]));
    let policies = Webhook::new(
        "validate-policy.kyverno.svc",
        route::POLICY,
        cel.chain([classic.clone()]).collect(),
        registration,
    );
    let mutating = |name, path, rule| Webhook {
        side_effects: true,
        reinvoked: true,
        ..Webhook::new(name, path, vec![rule], registration)
    };
    let own_label = LabelSelector {
        match_labels: [("app.kubernetes.io/name".into(), "kyverno".into())].into(),
        ..Default::default()
    };
    let leases = Rule::new(&["coordination.k8s.io"], &["v1"], &["leases"], &["UPDATE"]);
    let health = Webhook {
        failure_policy: FailurePolicy::Ignore,
        selectors: [LabelSelector::default(), own_label],
        ..mutating("monitor-webhooks.kyverno.svc", route::HEALTH, leases)
    };
    let checks = |path, group, versions, resource| {
        check(path, Rule::new(&[group], versions, &[resource], WRITES), registration, settings)
    };
    let configurations = [
        (
            "policy-mutating",
            Mutating,
            mutating("mutate-policy.kyverno.svc", route::POLICY_DEFAULTS, classic),
        ),
        ("verify-mutating", Mutating, health),
        (
            "exception-validating",
            Validating,
            checks(route::EXCEPTION, "kyverno.io", &["v2", "v2beta1"], "policyexceptions"),
        ),
        (
            "cel-exception-validating",
            Validating,
            checks(
                route::CEL_EXCEPTION,
                CEL_GROUP,
                &["v1", "v1alpha1", "v1beta1"],
                "policyexceptions",
            ),
        ),
        (
            "global-context-validating",
            Validating,
            checks(
                route::GLOBAL_CONTEXT,
                "kyverno.io",
                &["v2", "v2alpha1", "v2beta1"],
                "globalcontextentries",
            ),
        ),
        ("policy-validating", Validating, policies),
    ];
    configurations
        .map(|(subject, kind, webhook)| Configuration { subject, kind, webhooks: vec![webhook] })
        .into()
}

pub fn of_cleanup(registration: &Registration, settings: &WebhookSettings) -> Vec<Configuration> {
    let policies = writes_of(PolicyFamily::Cleanup.kinds());
    let labelled = LabelSelectorRequirement {
        key: kanon_cluster::ttl::TTL_LABEL.into(),
        operator: SelectorOperator::Exists,
        values: Vec::new(),
    };
    let ttl = Webhook {
        failure_policy: FailurePolicy::Ignore,
        selectors: [
            LabelSelector::default(),
            LabelSelector { match_expressions: vec![labelled], ..Default::default() },
        ],
        ..check(route::TTL, Rule::new(&["*"], &["*"], &["*"], WRITES), registration, settings)
    };
    let policies = check(
        route::cleanup_policy(registration.serves_admission),
        policies,
        registration,
        settings,
    );
    [("cleanup-validating", policies), ("ttl-validating", ttl)]
        .map(|(subject, webhook)| Configuration {
            subject,
            kind: Validating,
            webhooks: vec![webhook],
        })
        .into()
}

fn check(
    path: &str,
    rule: Rule,
    registration: &Registration,
    settings: &WebhookSettings,
) -> Webhook {
    let name = format!("{}.{}.svc", registration.service_name, registration.namespace);
    Webhook {
        conditions: settings.match_conditions.clone(),
        ..Webhook::new(name, path, vec![rule], registration)
    }
}
