//! Results for CI systems, which show each at the line that it is about.

use kanon_engine::{Outcome, RuleResult};
use kanon_offline::runner::Response;
use kanon_value::Document;

use crate::diagnostic::Location;
use crate::load::Policies;
use crate::output::ci::{Check, Record};

/// Points at the resource's field and then at the policy's. A cluster's resource has no `document`.
pub fn of_rule(
    (response, rule, outcome): (&Response<'_>, &RuleResult, Outcome),
    label: &str,
    document: Option<&Document>,
    policies: &Policies,
) -> Record {
    let policy = response.policy;
    let field = rule.cause.resource_path().unwrap_or_default();
    // Finding a line means scanning the document again, which a pass is not worth.
    let spots = if matches!(outcome, Outcome::Pass | Outcome::Skip) {
        Vec::new()
    } else {
        let in_resource = document.map(|document| Location::of(document, &field));
        in_resource
            .into_iter()
            .chain(policies.locate(policy, &rule.policy_path))
            .map(|it| it.spot())
            .collect()
    };
    Record {
        check: Check::of_rule(policy, &rule.rule),
        detail: String::new(),
        subject: label.trim_start_matches('/').into(),
        outcome,
        message: rule.message(),
        spots,
    }
}

pub fn of_rejected(policies: &Policies) -> impl Iterator<Item = Record> {
    policies.rejected.iter().flat_map(|policy| {
        policy.diagnostics().map(|error| Record {
            check: Check::new(policy.name.as_str(), "The policy is invalid"),
            detail: String::new(),
            subject: format!("policy {}", policy.name),
            outcome: Outcome::Error,
            message: error.message().into(),
            spots: error.location().map(Location::spot).into_iter().collect(),
        })
    })
}
