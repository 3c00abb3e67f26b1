//! The other places where a refused violation could be put.

use kanon_api::PodController;
use kanon_value::{FieldPath, Segment, Value, value};

use super::Problem;
use super::recipe::LONG_RUNNING;
use super::shrink::difference;
use super::trial::{Case, Trial};

/// Kinds whose every field that can be made may also be changed.
const MUTABLE_KINDS: [&str; 9] = [
    "Deployment",
    "DaemonSet",
    "CronJob",
    "Ingress",
    "NetworkPolicy",
    "Role",
    "ClusterRole",
    "ServiceAccount",
    "Service",
];

/// `good` and `bad` differ in one place. Each twin has `bad`'s value, and is otherwise like `good`.
pub fn of(trial: &Trial<'_>, good: &Value, bad: &Value) -> Vec<(Problem, Case)> {
    let field = difference(good, bad);
    let mut twins = Vec::new();
    let mut created = |problem, object: Option<Value>| {
        twins.extend(
            object.and_then(|it| trial.completed(it)).map(|it| (problem, Case::create(&it))),
        );
    };
    let container = container_at(&field, bad);
    if let Some((spec, container)) = &container {
        let can_start =
            LONG_RUNNING.iter().all(|it| container.get(it).is_none() && !names(&field, it));
        let with = |list| appended(good, &spec.join(list), container);
        created(Problem::InitContainer, with("initContainers").filter(|_| can_start));
    }
    for (list, item) in items_along(&field, bad) {
        // A rule that refuses the list's absence may well ask for one good item only.
        let is_containers = list.segments().last() == Some(&"containers".into());
        if is_containers || !matches!(item, Value::String(_)) {
            created(Problem::SecondItem, appended(good, &list, item));
        }
    }
    let is_pod = bad.str_at(&["kind"]) == "Pod";
    let is_in_template =
        !["metadata.name", "metadata.namespace"].contains(&field.to_string().as_str());
    if is_pod && is_in_template && !field.is_root() {
        ["Deployment", "CronJob"]
            .into_iter()
            .for_each(|kind| created(Problem::Controller, controller(kind, bad)));
    }
    let is_for_debugging = |container: &Value| {
        let lacking = ["ports", "resources", "volumeMounts"].iter().chain(&LONG_RUNNING);
        lacking.into_iter().all(|it| container.get(it).is_none() && !names(&field, it))
    };
    if let Some((spec, container)) = container.filter(|it| is_pod && is_for_debugging(&it.1)) {
        let debugged = appended(good, &spec.join("ephemeralContainers"), &container)
            .and_then(|it| trial.completed(it));
        let case =
            |object| Case { subresource: "ephemeralcontainers", ..Case::update(good, &object) };
        twins.extend(debugged.map(|object| (Problem::EphemeralContainer, case(object))));
    }
    let text = field.to_string();
    let is_mutable = text.starts_with("metadata.labels")
        || text.starts_with("metadata.annotations")
        || (is_pod && names(&field, "image"))
        || (MUTABLE_KINDS.contains(&bad.str_at(&["kind"]))
            && !text.starts_with("metadata")
            && good.at(&["spec", "selector"]) == bad.at(&["spec", "selector"]));
    if is_mutable && !field.is_root() {
        twins.push((Problem::Update, Case::update(good, bad)));
    }
    twins
}

fn names(path: &FieldPath, key: &str) -> bool {
    path.segments().iter().any(|it| matches!(it, Segment::Key(own) if own == key))
}

/// Each list that `field` is in, with its item on the way to it.
fn items_along<'a>(field: &FieldPath, object: &'a Value) -> Vec<(FieldPath, &'a Value)> {
    let (mut path, mut items) = (FieldPath::root(), Vec::new());
    for segment in field.segments() {
        let list = path.clone();
        path.push(segment.clone());
        if let (Segment::Index(_), Some(item)) = (segment, object.resolve(&path)) {
            items.push((list, item));
        }
    }
    items
}

/// The Pod's spec and the container that `field` is in.
fn container_at(field: &FieldPath, object: &Value) -> Option<(FieldPath, Value)> {
    let (mut list, item) = items_along(field, object).into_iter().next()?;
    (list.pop()? == "containers".into()).then(|| (list, item.clone()))
}

fn appended(object: &Value, list: &FieldPath, item: &Value) -> Option<Value> {
    let (mut object, mut parent) = (object.clone(), list.clone());
    let Segment::Key(key) = parent.pop()? else { return None };
    let parent = object.resolve_mut(&parent)?;
    let items = Vec::from_iter(parent.list_at(&[&key]).iter().chain([item]).cloned());
    parent.set_at(&[&key], items);
    Some(object)
}

fn controller(kind: &str, pod: &Value) -> Option<Value> {
    let controller = PodController::named(kind)?;
    let mut template = value!({"metadata": pod.at(&["metadata"]), "spec": pod.at(&["spec"])});
    let [name, namespace] = ["name", "namespace"].map(|it| template.remove_at(&["metadata", it]));
    let metadata = value!({"name": name?, "namespace": namespace?});
    let mut workload =
        value!({"apiVersion": controller.api_version(), "kind": kind, "metadata": metadata});
    workload.set_at(controller.template, template);
    Some(workload)
}
