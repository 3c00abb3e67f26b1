//! Every metric, under Kyverno's name and with its labels.

use super::family::{Family, Kind};

const RULE_RESULT: &[&str] = &[
    "dry_run",
    "policy_background_mode",
    "policy_name",
    "policy_namespace",
    "policy_type",
    "policy_validation_mode",
    "resource_kind",
    "resource_namespace",
    "resource_request_operation",
    "rule_execution_cause",
    "rule_name",
    "rule_result",
    "rule_type",
];
const CEL_RESULT: &[&str] = &[
    "execution_cause",
    "policy_background_mode",
    "policy_name",
    "policy_namespace",
    "policy_validation_mode",
    "resource_kind",
    "resource_namespace",
    "resource_request_operation",
    "result",
];
const REVIEW: &[&str] = &[
    "request_allowed",
    "request_webhook",
    "resource_kind",
    "resource_namespace",
    "resource_request_operation",
];
const EXCEPTION_USE: &[&str] = &["exception_name", "exception_namespace", "needed", "policy_name"];
const GAP: &[&str] = &["policy_kind", "policy_name", "policy_namespace", "reason"];
const RULE: &[&str] = &[
    "policy_background_mode",
    "policy_name",
    "policy_namespace",
    "policy_type",
    "policy_validation_mode",
    "rule_name",
    "rule_type",
    "status_ready",
];
const CHANGE: &[&str] = &[
    "policy_background_mode",
    "policy_name",
    "policy_namespace",
    "policy_type",
    "policy_validation_mode",
    "policy_change_type",
];
const CLEANUP: &[&str] = &[
    "deletion_propagation",
    "policy_name",
    "policy_namespace",
    "policy_type",
    "resource_kind",
    "resource_namespace",
];
const DELETING: &[&str] = &[
    "deletion_propagation",
    "policy_name",
    "policy_namespace",
    "policy_type",
    "resource",
    "resource_namespace",
];
const TTL_RESOURCE: &[&str] = &["resource_group", "resource_resource", "resource_version"];
const TTL: &[&str] =
    &["resource_group", "resource_resource", "resource_version", "resource_namespace"];
const HTTP: &[&str] = &["http_method", "http_url"];
const QUERY: &[&str] = &["client_type", "operation", "resource_kind", "resource_namespace"];

macro_rules! catalogue {
    ($($id:ident: $kind:ident $name:literal $labels:expr, $help:literal;)+) => {
        $(pub static $id: Family = Family::new(Kind::$kind, concat!("kyverno_", $name), $help, $labels);)+
        pub static ALL: &[&Family] = &[$(&$id),+];
    };
}

catalogue! {
    INFO: Gauge "info" &["version"], "The version of kanon that is running.";
    REVIEWS: Counter "admission_requests_total" REVIEW, "Admission requests answered.";
    REVIEW_TIME: Histogram "admission_review_duration_seconds" REVIEW, "Time taken to decide an admission request.";
    HTTP_REQUESTS: Counter "http_requests_total" HTTP, "HTTP requests to the webhook server.";
    HTTP_TIME: Histogram "http_requests_duration_seconds" HTTP, "Time taken to answer an HTTP request.";

    RULE_RESULTS: Counter "policy_results_total" RULE_RESULT, "Results of ClusterPolicy and Policy rules.";
    RULE_TIME: Histogram "policy_execution_duration_seconds" RULE_RESULT, "Each rule's share of an evaluation's time.";
    VALIDATING_RESULTS: Counter "validating_policy_results_total" CEL_RESULT, "Results of ValidatingPolicies.";
    VALIDATING_TIME: Histogram "validating_policy_execution_duration_seconds" CEL_RESULT,
        "Each ValidatingPolicy's share of an evaluation's time.";
    MUTATING_RESULTS: Counter "mutating_policy_results_total" CEL_RESULT, "Results of MutatingPolicies.";
    MUTATING_TIME: Histogram "mutating_policy_execution_duration_seconds" CEL_RESULT,
        "Each MutatingPolicy's share of an evaluation's time.";
    GENERATING_RESULTS: Counter "generating_policy_results_total" CEL_RESULT, "Results of GeneratingPolicies.";
    GENERATING_TIME: Histogram "generating_policy_execution_duration_seconds" CEL_RESULT,
        "Each GeneratingPolicy's share of an evaluation's time.";
    IMAGE_RESULTS: Counter "image_validating_policy_results_total" CEL_RESULT, "Results of ImageValidatingPolicies.";
    IMAGE_TIME: Histogram "image_validating_policy_execution_duration_seconds" CEL_RESULT,
        "Each ImageValidatingPolicy's share of an evaluation's time.";
    EXCEPTION_USES: Counter "policy_exception_uses_total" EXCEPTION_USE, "Rules that an exception applied to in admitted requests.";
    DECISIONS_DROPPED: Counter "decisions_dropped_total" &["part"], "Decision records and kept requests for which there was no room.";

    RULES: Gauge "policy_rule_info_total" RULE, "1 for each rule of a ClusterPolicy or Policy.";
    NOT_ENFORCED: Gauge "policy_not_enforced" GAP, "1 for each stored policy that is not fully enforced.";
    POLICY_CHANGES: Counter "policy_changes_total" CHANGE, "ClusterPolicies and Policies created, updated or deleted.";

    CLEANUP_DELETED: Counter "cleanup_controller_deletedobjects_total" CLEANUP, "Objects deleted by cleanup policies.";
    CLEANUP_ERRORS: Counter "cleanup_controller_errors_total" CLEANUP, "Failures of cleanup policies.";
    DELETING_DELETED: Counter "deleting_controller_deletedobjects_total" DELETING, "Objects deleted by DeletingPolicies.";
    DELETING_ERRORS: Counter "deleting_controller_errors_total" DELETING, "Failures of DeletingPolicies.";
    TTL_DELETED: Counter "ttl_controller_deletedobjects_total" TTL, "Objects deleted when their TTL ended.";
    TTL_ERRORS: Counter "ttl_controller_errors_total" TTL, "Failures to delete an object whose TTL ended.";
    TTL_WATCHED: Gauge "ttl_controller_info" TTL_RESOURCE, "1 for each resource that is watched for the TTL label.";
    UPDATE_REQUESTS: Gauge "updaterequest_total" &["resource_namespace"], "UpdateRequests that exist.";

    RECONCILES: Counter "controller_reconcile_total" &["controller_name"], "Items that a controller worked on.";
    REQUEUES: Counter "controller_requeue_total" &["controller_name"], "Items that failed and will be tried again.";
    QUERIES: Counter "client_queries_total" QUERY, "Requests sent to the API server.";
    BREAKER_CALLS: Counter "breaker_total" &["circuit_name"], "Work offered to a bounded queue of report results.";
    BREAKER_DROPS: Counter "breaker_drops_total" &["circuit_name"], "Work lost because a bounded queue was full.";
    EVENTS_DROPPED: Counter "events_dropped_total" &[], "Events lost to a full queue or to failed writes.";
}
