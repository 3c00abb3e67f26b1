//! `resource`: reads and creates objects in the cluster.

use kanon_value::{Map, Value};

use super::failed_to;
use crate::error::{Fallible, fail};
use crate::library::{Call, Function, function};
use crate::limits::LOOKUP_COST;
use crate::val::{Outcome, Val};
use crate::{Effect, HostError, ResourceRef};

/// Declares members of `resource` that give an object.
macro_rules! members {
    ($($call:literal => $run:expr,)+) => {&[
        $(function(concat!("<resource.Context>.", $call, " map(string, any)"), $run)
            .with_effect(Effect::Resource),)+
        function("<resource.Context>.ToGVR|toGVR(string, string) schema.GroupVersionResource", to_gvr)
            .with_effect(Effect::Resource),
    ]};
}

pub(crate) const FUNCTIONS: &[Function] = members! {
    "Get|get(string, string, string, string)" => |call| get(call, true),
    "Get|get(schema.GroupVersionResource, string, string)" => |call| get(call, true),
    "List|list(string, string, string)" => |call| list(call, true),
    "List|list(string, string, string, map(string, string))" => |call| list(call, true),
    "List|list(schema.GroupVersionResource, string)" => |call| list(call, true),
    "List|list(schema.GroupVersionResource, string, map(string, string))" => |call| list(call, true),
    "Post|post(string, string, string, map(string, any))" => |call| post(call, true),
    "Post|post(string, string, map(string, any))" => |call| post(call, false),
};

pub(crate) const NAMESPACED_FUNCTIONS: &[Function] = members! {
    "Get|get(string, string, string)" => |call| get(call, false),
    "Get|get(schema.GroupVersionResource, string)" => |call| get(call, false),
    "List|list(string, string)" => |call| list(call, false),
    "List|list(string, string, map(string, string))" => |call| list(call, false),
    "List|list(schema.GroupVersionResource)" => |call| list(call, false),
    "List|list(schema.GroupVersionResource, map(string, string))" => |call| list(call, false),
    "Post|post(string, string, map(string, any))" => |call| post(call, false),
};

/// What the leading arguments name, and the index of the argument after them.
fn target<'a>(call: &Call<'_, 'a>, has_namespace: bool) -> Fallible<(ResourceRef<'a>, usize)> {
    call.charge(LOOKUP_COST)?;
    let part =
        |name| if let Val::Object(gvr) = call.value(1) { gvr.fields.field(name) } else { None };
    let (api_version, resource, next) = match (part("apiVersion"), part("resource")) {
        (Some(Val::String(api_version)), Some(Val::String(resource))) => (api_version, resource, 2),
        _ => (call.str(1)?, call.str(2)?, 3),
    };
    let namespace = if has_namespace { call.str(next)? } else { "" };
    Ok((ResourceRef { api_version, resource, namespace }, next + usize::from(has_namespace)))
}

fn get<'a>(call: &Call<'_, 'a>, has_namespace: bool) -> Outcome<'a> {
    let (target, name) = target(call, has_namespace)?;
    match call.host.get_resource(target, call.str(name)?) {
        Ok(object) => call.keep(object),
        Err(HostError::NotFound(_)) => Ok(Val::Null),
        Err(cause) => Err(failed_to("get resource", &cause)),
    }
}

fn list<'a>(call: &Call<'_, 'a>, has_namespace: bool) -> Outcome<'a> {
    let (target, labels) = target(call, has_namespace)?;
    let items = call.host.list_resources(target, &call.string_pairs(labels)?);
    let items = items.map_err(|cause| failed_to("list resource", &cause))?;
    call.reserve(size_of_val(items.as_slice()))?;
    call.keep(Map::from_iter([("items", Value::from(items))]).into())
}

fn post<'a>(call: &Call<'_, 'a>, has_namespace: bool) -> Outcome<'a> {
    let (target, body) = target(call, has_namespace)?;
    let created = call.host.post_resource(target, call.json(call.value(body))?);
    call.keep(created.map_err(|cause| failed_to("create resource", &cause))?)
}

fn to_gvr<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    call.charge(LOOKUP_COST)?;
    let resource = match call.host.resource_of_kind(call.str(1)?, call.str(2)?) {
        Ok(resource) => call.string(&resource)?,
        Err(cause) => return fail!("failed to map kind to resource: {cause}"),
    };
    call.record_of(
        "schema.GroupVersionResource",
        &[("apiVersion", call.value(1)), ("resource", resource)],
    )
}
