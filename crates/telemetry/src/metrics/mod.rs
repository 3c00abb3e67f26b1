//! The process's metrics. Recording takes a hash and an uncontended lock, and allocates only for a
//! new series.

mod catalogue;
mod config;
pub(super) mod exposition;
mod family;
mod policies;

use std::time::Duration;

pub(super) use catalogue::ALL;
use config::{Config, Namespaces};
pub(super) use family::{Family, Kind, Reading};
use jiff::Timestamp;
use kanon_api::meta::DeletionPropagation;
use kanon_client::{Catalog, Client, Collection, Mirror, WebhookKind};
use kanon_engine::{
    ApiResource, GroupVersionKind, GroupVersionResource, ObjectName, Operation, Policy,
};
use parking_lot::{Mutex, RwLock};
pub use policies::{evaluation, policies_not_enforced, policy_changed, policy_rules};
use tokio::time::{Instant, sleep_until};

use super::Reviewed;

static NAMESPACES: RwLock<Namespaces> = RwLock::new(Namespaces::ALL);
static COUNTING_SINCE: Mutex<Timestamp> = Mutex::new(Timestamp::UNIX_EPOCH);

pub(super) fn enable() {
    configure(&Config::default());
    reset();
    catalogue::INFO.replace(|set| set(&[env!("CARGO_PKG_VERSION")], 1));
}

fn configure(config: &Config) {
    ALL.iter().for_each(|family| family.configure(config));
    *NAMESPACES.write() = config.namespaces.clone();
}

fn reset() {
    ALL.iter().for_each(|family| family.reset());
    *COUNTING_SINCE.lock() = Timestamp::now();
}

/// Lets go of the series about policies, exceptions and namespaces that are gone, which would
/// otherwise leave no room for new ones. Each outlasts one call.
pub fn forget_departed(is_stored: impl Fn(&str) -> bool, has_namespace: impl Fn(&str) -> bool) {
    let is_gone = |label: &str, value: &str| match label {
        "policy_name" | "exception_name" => !is_stored(value),
        _ => label.ends_with("_namespace") && value != "-" && !has_namespace(value),
    };
    ALL.iter().for_each(|family| family.forget_departed(&is_gone));
}

pub(super) fn counting_since() -> Timestamp {
    *COUNTING_SINCE.lock()
}

/// Applies the metrics ConfigMap as it changes.
pub(super) async fn follow_config(client: &Client, namespace: &str, name: &str) {
    let mirror = Mirror::start(
        client,
        Collection::new("v1", "configmaps").in_namespace(namespace).named(name),
    );
    let (mut changes, mut last_reset) = (mirror.changes(), Instant::now());
    loop {
        let config = Config::parse(mirror.get(namespace, name).unwrap_or_default().at(&["data"]));
        configure(&config);
        let next_reset =
            config.refresh_interval.and_then(|interval| last_reset.checked_add(interval));
        tokio::select! {
            _ = changes.recv() => {}
            () = sleep_until(next_reset.unwrap_or(last_reset)), if next_reset.is_some() => {
                reset();
                last_reset = Instant::now();
            }
        }
    }
}

fn is_counted(namespace: &str) -> bool {
    NAMESPACES.read().admits(namespace)
}

fn flag(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}

fn operation_label(operation: Operation) -> &'static str {
    match operation {
        Operation::Create => "create",
        Operation::Update => "update",
        Operation::Delete => "delete",
        Operation::Connect => "connect",
    }
}

pub(super) fn review(review: &Reviewed) {
    let request = &review.request;
    if is_counted(&request.namespace) {
        let webhook = match review.webhook {
            WebhookKind::Mutating => "MutatingWebhookConfiguration",
            WebhookKind::Validating => "ValidatingWebhookConfiguration",
        };
        let operation = operation_label(request.operation);
        let labels = [
            flag(review.allowed),
            webhook,
            &request.object_kind.kind,
            &request.namespace,
            operation,
        ];
        catalogue::REVIEWS.increment(&labels);
        catalogue::REVIEW_TIME.observe(&labels, review.elapsed.as_secs_f64());
    }
    evaluation(request, &review.results, review.elapsed);
}

/// `route` is one of a fixed set: it holds no policy's name.
pub fn http_request(method: &str, route: &str, elapsed: Duration) {
    catalogue::HTTP_REQUESTS.increment(&[method, route]);
    catalogue::HTTP_TIME.observe(&[method, route], elapsed.as_secs_f64());
}

pub(super) fn client_query(verb: &'static str, collection: &Collection, catalog: &Catalog) {
    if is_counted(collection.namespace()) {
        let (client, kind) = client_labels(collection, catalog);
        let verb = verb.to_ascii_lowercase();
        catalogue::QUERIES.increment(&[client, &verb, kind, collection.namespace()]);
    }
}

/// Kyverno has typed clients, which give the kind, for what it needs itself. For the resources that
/// policies name it has untyped ones, which give the plural.
fn client_labels<'a>(collection: &'a Collection, catalog: &'a Catalog) -> (&'static str, &'a str) {
    let GroupVersionKind { group, version, .. } =
        GroupVersionKind::new(collection.api_version(), "");
    let typed = match (group.as_str(), collection.plural()) {
        ("kyverno.io" | "policies.kyverno.io" | "reports.kyverno.io" | "wgpolicyk8s.io", _) => {
            Some("kyverno")
        }
        ("admissionregistration.k8s.io" | "authorization.k8s.io", _)
        | ("coordination.k8s.io" | "events.k8s.io", _)
        | ("", "configmaps" | "namespaces" | "secrets") => Some("kubeclient"),
        _ => None,
    };
    let resource = GroupVersionResource { group, version, resource: collection.plural().into() };
    match typed.zip(catalog.kind_of(&resource)) {
        _ if collection.is_metadata_only() => ("metadata", collection.plural()),
        Some((client, kind)) => (client, &kind.kind),
        None => ("dynamic", collection.plural()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reconciled {
    Done,
    Requeued,
}

pub fn reconciled(controller: &'static str, outcome: Reconciled) {
    catalogue::RECONCILES.increment(&[controller]);
    if outcome == Reconciled::Requeued {
        catalogue::REQUEUES.increment(&[controller]);
    }
}

/// Work was offered to the bounded queue named `circuit`.
pub fn offered(circuit: &'static str) {
    catalogue::BREAKER_CALLS.increment(&[circuit]);
}

/// Work was dropped because the queue named `circuit` is full.
pub fn shed(circuit: &'static str) {
    catalogue::BREAKER_DROPS.increment(&[circuit]);
}

pub fn exception_used(exception: &ObjectName, policy: &Policy, is_needed: bool) {
    let labels = [&*exception.name, &exception.namespace, flag(is_needed), &policy.name().name];
    catalogue::EXCEPTION_USES.increment(&labels);
}

/// There was no room for a decision's record, or for its whole request.
pub fn decision_dropped(is_request: bool) {
    catalogue::DECISIONS_DROPPED.increment(&[if is_request { "request" } else { "record" }]);
}

pub fn event_dropped() {
    catalogue::EVENTS_DROPPED.increment(&[]);
}

/// A cleanup policy or DeletingPolicy deleted an object, or failed to.
pub fn deletion(
    policy: &Policy,
    resource: &ApiResource,
    namespace: &str,
    propagation: Option<DeletionPropagation>,
    succeeded: bool,
) {
    let (deleted, errors, resource) = match policy.as_cleanup() {
        Some(_) => (&catalogue::CLEANUP_DELETED, &catalogue::CLEANUP_ERRORS, &resource.kind.kind),
        None => (&catalogue::DELETING_DELETED, &catalogue::DELETING_ERRORS, &resource.plural),
    };
    let propagation = propagation.map_or("", DeletionPropagation::as_str);
    let (name, kind) = (policy.name(), policy.kind().as_str());
    let family = if succeeded { deleted } else { errors };
    family.increment(&[propagation, &name.name, &name.namespace, kind, resource, namespace]);
}

/// An object was deleted because its TTL ended, or could not be.
pub fn ttl_deletion(resource: &GroupVersionResource, namespace: &str, succeeded: bool) {
    let family = if succeeded { &catalogue::TTL_DELETED } else { &catalogue::TTL_ERRORS };
    family.increment(&[&resource.group, &resource.resource, &resource.version, namespace]);
}

/// All the resources that are watched for the TTL label.
pub fn ttl_watched(resources: &[GroupVersionResource]) {
    catalogue::TTL_WATCHED.replace(|set| {
        resources
            .iter()
            .for_each(|resource| set(&[&resource.group, &resource.resource, &resource.version], 1));
    });
}

/// How many UpdateRequests there are; all are in kanon's `namespace`.
pub fn update_requests(namespace: &str, count: usize) {
    catalogue::UPDATE_REQUESTS.replace(|set| set(&[namespace], count as u64));
}

#[cfg(test)]
mod tests {
    use kanon_client::Served;

    use super::*;

    #[test]
    fn a_query_is_labelled_as_kyvernos_client_for_it_would() {
        let served = [
            ("v1", "Secret", "secrets"),
            ("v1", "Pod", "pods"),
            ("kyverno.io/v1", "Policy", "policies"),
        ];
        let resources = served.map(|(api_version, kind, plural)| ApiResource {
            kind: GroupVersionKind::new(api_version, kind),
            plural: plural.into(),
            ..ApiResource::default()
        });
        let catalog = resources.iter().map(|it| Served::new(it.clone(), [])).collect();
        let collections = resources.each_ref().map(Collection::of);
        assert_eq!(
            collections.each_ref().map(|it| client_labels(it, &catalog)),
            [("kubeclient", "Secret"), ("dynamic", "pods"), ("kyverno", "Policy")]
        );
    }
}
