//! `authorizer`. A check is an object that gains a field with each call.

use super::formats::{dns1123_label, dns1123_subdomain};
use crate::error::{Fallible, fail};
use crate::library::{Call, Function, function};
use crate::limits::LOOKUP_COST;
use crate::val::{Outcome, Val};
use crate::{AccessCheck, AccessDecision, Effect, EvalError};

/// The full name of one of the library's types, or a declaration with such names in it.
macro_rules! named {
    ($name:ident) => {
        concat!("kubernetes.authorization.", stringify!($name))
    };
    ($target:ident $call:literal $result:ident) => {
        concat!("<", named!($target), ">.", $call, " ", named!($result))
    };
    ($target:ident $call:literal) => {
        concat!("<", named!($target), ">.", $call)
    };
}

pub(crate) const AUTHORIZER: &str = named!(Authorizer);
pub(crate) const RESOURCE_CHECK: &str = named!(ResourceCheck);

pub(crate) const FUNCTIONS: &[Function] = &[
    function(named!(Authorizer "path(string)" PathCheck), |call| {
        require(call, "path").and_then(|()| set(call, named!(PathCheck), "path"))
    }),
    function(named!(Authorizer "group(string)" GroupCheck), |call| {
        set(call, named!(GroupCheck), "group")
    }),
    function(named!(Authorizer "serviceAccount(string, string)" Authorizer), service_account),
    function(named!(GroupCheck "resource(string)" ResourceCheck), |call| {
        require(call, "resource").and_then(|()| narrow(call, "resource"))
    }),
    function(named!(ResourceCheck "subresource(string)" ResourceCheck), |call| {
        narrow(call, "subresource")
    }),
    function(named!(ResourceCheck "namespace(string)" ResourceCheck), |call| {
        narrow(call, "namespace")
    }),
    function(named!(ResourceCheck "name(string)" ResourceCheck), |call| narrow(call, "name")),
    function(named!(ResourceCheck "fieldSelector(string)" ResourceCheck), |call| {
        narrow(call, "fieldSelector")
    }),
    function(named!(ResourceCheck "labelSelector(string)" ResourceCheck), |call| {
        narrow(call, "labelSelector")
    }),
    function(named!(PathCheck "check(string)" Decision), check).with_effect(Effect::Authorizer),
    function(named!(ResourceCheck "check(string)" Decision), check).with_effect(Effect::Authorizer),
    function(named!(Decision "allowed() bool"), |call| {
        call.field("allowed").ok_or_else(EvalError::no_overload)
    }),
    function(named!(Decision "reason() string"), |call| Ok(Val::String(text(call, "reason", "")))),
    function(named!(Decision "errored() bool"), |call| {
        Ok(Val::Bool(call.field("error").is_some()))
    }),
    function(named!(Decision "error() string"), |call| Ok(Val::String(text(call, "error", "")))),
];

fn require(call: &Call<'_, '_>, what: &str) -> Fallible<()> {
    if call.str(1)?.trim().is_empty() { fail!("{what} must not be empty") } else { Ok(()) }
}

fn set<'a>(call: &Call<'_, 'a>, type_name: &'static str, field: &'static str) -> Outcome<'a> {
    call.extend(type_name, call.value(0), &[(field, call.value(1))])
}

fn narrow<'a>(call: &Call<'_, 'a>, field: &'static str) -> Outcome<'a> {
    set(call, RESOURCE_CHECK, field)
}

fn text<'a>(call: &Call<'_, 'a>, field: &str, default: &'a str) -> &'a str {
    if let Some(Val::String(text)) = call.field(field) { text } else { default }
}

fn service_account<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    if !dns1123_subdomain(call.str(2)?).is_empty() {
        return fail!("Invalid service account name");
    }
    if !dns1123_label(call.str(1)?).is_empty() {
        return fail!("Invalid service account namespace");
    }
    call.record_of(AUTHORIZER, &[("accountNamespace", call.value(1)), ("account", call.value(2))])
}

fn check<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    call.charge(LOOKUP_COST)?;
    let is_of_request = call.field("path").or(call.field("resource")).is_none();
    let base = if is_of_request { call.host.request_resource() } else { AccessCheck::default() };
    let account = (text(call, "accountNamespace", ""), text(call, "account", ""));
    let answer = call.host.authorize(AccessCheck {
        service_account: call.field("account").map(|_| account),
        verb: call.str(1)?,
        path: text(call, "path", ""),
        group: text(call, "group", base.group),
        resource: text(call, "resource", base.resource),
        subresource: text(call, "subresource", base.subresource),
        namespace: text(call, "namespace", base.namespace),
        name: text(call, "name", base.name),
        field_selector: text(call, "fieldSelector", ""),
        label_selector: text(call, "labelSelector", ""),
    });
    let fields = match answer {
        Ok(AccessDecision { allowed, reason }) => {
            [("allowed", Val::Bool(allowed)), ("reason", call.string(&reason)?)]
        }
        Err(cause) => [("allowed", Val::Bool(false)), ("error", call.string(&cause.to_string())?)],
    };
    call.record_of(named!(Decision), &fields)
}
