//! What the `policies.kyverno.io` kinds need beyond compiling.

use kanon_value::{FieldPath, Value};

use super::review::Review;
use super::{schedule, spec};
use crate::{FieldError, Policy, PolicyFamily, PolicyKind};

pub(super) fn check(kind: PolicyKind, policy: Option<&Policy>, review: &mut Review<'_>) {
    let (source, path) = (review.document.at(&["spec"]), FieldPath::of(&["spec"]));
    let family = kind.family();
    let is_for_kubernetes = matches!(source.str_at(&["evaluation", "mode"]), "" | "Kubernetes");
    // A DeletingPolicy has no mode, and the command line can run it on JSON payloads.
    let may_be_for_json = family == PolicyFamily::Deleting && review.context.cluster.is_none();
    if is_for_kubernetes
        && !may_be_for_json
        && family != PolicyFamily::ImageValidating
        && source.list_at(&["matchConstraints", "resourceRules"]).is_empty()
    {
        let detail = "a matchConstraints with at least one resource rule is required";
        review.require(&path.join("matchConstraints"), detail);
    }
    spec::check_timeout(&["spec", "webhookConfiguration", "timeoutSeconds"], review);
    let switch = |name| source.at(&["evaluation", name, "enabled"]);
    if family == PolicyFamily::Deleting {
        schedule::check("deletingPolicy", review);
    } else if family == PolicyFamily::Mutating
        && is_for_kubernetes
        && *switch("admission") == Value::Bool(false)
        && *switch("mutateExisting") != Value::Bool(true)
    {
        let detail = "disabling both admission and mutateExisting evaluation modes is not allowed";
        review.forbid(&path.join("evaluation"), detail);
    }
    if kind.is_namespaced()
        && review.context.settings.is_some_and(|settings| !settings.http_in_namespaced_policies)
        && policy.is_some_and(|policy| policy.traits().reads.http)
    {
        let detail = "http.* is not allowed in namespaced policies; set --allowHTTPInNamespacedPolicies to enable";
        review.forbid(&path, detail);
    }
    // Kyverno's webhook sends each error of these kinds as a warning too.
    if review.context.cluster.is_some() {
        let findings = &mut review.findings;
        findings.warnings.extend(findings.errors.iter().map(FieldError::to_string));
    }
}
