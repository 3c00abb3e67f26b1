//! Create, update, patch and delete.

use kanon_value::Value;

use crate::handler::Route;
use crate::status::Status;
use crate::store::{CREATED, Key, Store, copy, is_terminating};
use crate::{patch, read};

pub fn create(store: &mut Store, route: &Route, object: Value) -> Result<Value, Status> {
    let mut object = addressed(route, object)?;
    let name = match ["name", "generateName"].map(|key| object.str_at(&["metadata", key])) {
        ["", ""] => return Err(Status::new(422, "name or generateName is required")),
        ["", prefix] => format!("{prefix}{:05}", store.revision()),
        [name, _] => name.to_owned(),
    };
    if !object.str_at(&["metadata", "resourceVersion"]).is_empty() {
        return Err(Status::new(500, "resourceVersion should not be set on objects to be created"));
    }
    if route.resource.namespaced {
        check_namespace(store, &route.key.namespace)?;
    }
    object.set_at(&["metadata", "name"], name.as_str());
    let key = Key { name, ..route.key.clone() };
    if store.get(&key).is_some() {
        return Err(Status::already_exists(key.plural, &key.name));
    }

    object.remove_at(&["metadata", "deletionTimestamp"]);
    if has_status(route) {
        object.remove_at(&["status"]);
    }
    validate(&object)?;
    if route.parameter("dryRun") == "All" {
        return Ok(object);
    }
    Ok(store.save(route.resource, key, object))
}

pub fn update(store: &mut Store, route: &Route, object: Value) -> Result<Value, Status> {
    let old = read::get(store, route)?;
    let mut object = addressed(route, object)?;
    check_preconditions(object.at(&["metadata"]), &old)?;
    let is_custom =
        route.resource.group.contains('.') && !route.resource.group.ends_with(".k8s.io");
    if is_custom && object.str_at(&["metadata", "resourceVersion"]).is_empty() {
        return Err(Status::new(422, "metadata.resourceVersion must be specified for an update"));
    }
    let object = match route.subresource.as_str() {
        "" => {
            if has_status(route) {
                copy(&old, &mut object, &["status"]);
            }
            validate(&object)?;
            object
        }
        "status" => with_field_of(&object, old, &["status"]),
        "scale" => with_field_of(&object, old, &["spec", "replicas"]),
        _ => return Err(Status::not_served()),
    };
    Ok(store.save(route.resource, route.key.clone(), object))
}

pub fn patch(store: &mut Store, route: &Route, body: Value) -> Result<Value, Status> {
    match route.content_type.as_str() {
        "application/merge-patch+json" => {
            let mut object = route.in_version(read::get(store, route)?);
            patch::merge(&mut object, &body);
            update(store, route, object)
        }
        "application/apply-patch+yaml" => apply(store, route, body),
        other => Err(Status::new(415, format!("{other} is not supported"))),
    }
}

/// Server-side apply with `force`, for which every list is atomic.
fn apply(store: &mut Store, route: &Route, body: Value) -> Result<Value, Status> {
    let manager = (route.key.clone(), route.parameter("fieldManager").to_owned());
    let mut fields = body.clone();
    fields.remove_at(&["metadata", "uid"]);
    fields.remove_at(&["metadata", "resourceVersion"]);
    let written = match store.get(&route.key).cloned() {
        None if !body.str_at(&["metadata", "uid"]).is_empty() => {
            Err(Status::new(409, "uid mismatch: the object does not exist"))
        }
        None => create(store, route, fields.clone()),
        Some(mut object) => {
            if let Some(previous) = store.applied.get(&manager) {
                patch::remove_dropped(&mut object, previous, &body);
            }
            patch::merge(&mut object, &body);
            update(store, route, object)
        }
    }?;
    store.applied.insert(manager, fields);
    Ok(written)
}

pub fn delete(store: &mut Store, route: &Route, options: &Value) -> Result<Value, Status> {
    check_preconditions(options.at(&["preconditions"]), &read::get(store, route)?)?;
    Ok(store.delete(&route.key).unwrap_or_default())
}

fn check_preconditions(expected: &Value, stored: &Value) -> Result<(), Status> {
    for field in ["uid", "resourceVersion"] {
        let found = stored.str_at(&["metadata", field]);
        if expected.at(&[field]).as_str().is_some_and(|expected| expected != found) {
            return Err(Status::new(
                409,
                format!("the object has been modified: its {field} is {found}"),
            ));
        }
    }
    Ok(())
}

fn check_namespace(store: &Store, name: &str) -> Result<(), Status> {
    let key = Key { group: "", plural: "namespaces", namespace: String::new(), name: name.into() };
    match store.get(&key) {
        None => Err(Status::not_found("namespaces", name)),
        Some(namespace) if is_terminating(namespace) => Err(Status::new(
            403,
            format!(
                "unable to create new content in namespace {name} because it is being terminated"
            ),
        )),
        Some(_) => Ok(()),
    }
}

/// `object` with the kind and namespace of the path, which it may leave out but not contradict.
fn addressed(route: &Route, mut object: Value) -> Result<Value, Status> {
    object.remove_at(CREATED);
    let namespace = route.key.namespace.as_str();
    if !route.resource.namespaced {
        object.remove_at(&["metadata", "namespace"]);
    } else if ["", namespace].contains(&object.str_at(&["metadata", "namespace"])) {
        object.set_at(&["metadata", "namespace"], namespace);
    } else {
        return Err(Status::new(400, "the namespace of the object does not match the request"));
    }
    Ok(route.in_version(object))
}

/// Checks kanon's own kinds against their CRDs.
fn validate(object: &Value) -> Result<(), Status> {
    kanon_api::crd::validate(object).map_err(|errors| {
        Status::new(422, Vec::from_iter(errors.iter().map(ToString::to_string)).join("; "))
    })
}

fn has_status(route: &Route) -> bool {
    route.resource.subresources.iter().any(|it| it.name == "status")
}

fn with_field_of(from: &Value, mut to: Value, path: &[&str]) -> Value {
    copy(from, &mut to, path);
    to
}
