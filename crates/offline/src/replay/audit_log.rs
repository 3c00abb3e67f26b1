//! Makes a request of an event in the API server's audit log.

use jiff::Timestamp;
use kanon_engine::{GroupVersionResource, Operation, Origin, Request, User};
use kanon_value::{Str, Value, value};
use serde::Serialize;

use super::Write;
use super::writes::Unrecorded;
use crate::Result;
use crate::simulation::Simulation;

/// Why a write in the log is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Unreplayable {
    /// The audit policy's level for it is too low, or a deletion was answered with a Status.
    NoBody,
    /// It failed for a reason other than admission.
    Failed,
    /// Admission refused it, and there are no policies to say whether they did.
    RefusedAlready,
}

pub enum AuditEvent {
    /// A read, or an earlier stage of a write.
    Other,
    /// With the verb and the resource.
    Unreplayable(Unreplayable, String),
    Write(Box<Write>),
}

/// The object of a CONNECT, which the log has as the query.
fn connect_options(subresource: &str, uri: &str) -> Option<Value> {
    let kind = match subresource {
        "exec" => "PodExecOptions",
        "attach" => "PodAttachOptions",
        "portforward" => "PodPortForwardOptions",
        _ => return None,
    };
    let (mut options, mut command) = (value!({"apiVersion": "v1", "kind": kind}), Vec::new());
    for (key, text) in
        url::form_urlencoded::parse(uri.split_once('?').unwrap_or_default().1.as_bytes())
    {
        match key.as_ref() {
            "command" => command.push(Value::from(text.as_ref())),
            "container" => options.set_at(&["container"], text.as_ref()),
            "stdin" | "stdout" | "stderr" | "tty" if ["true", "1"].contains(&text.as_ref()) => {
                options.set_at(&[&key], true);
            }
            _ => {}
        }
    }
    if !command.is_empty() {
        options.set_at(&["command"], command);
    }
    Some(options)
}

impl Simulation {
    /// `has_baseline` says whether there are policies to compare with.
    pub fn audit_event(
        &self,
        event: &Value,
        time: Timestamp,
        has_baseline: bool,
    ) -> Result<AuditEvent> {
        let text = |key| Str::from(event.str_at(&["objectRef", key]));
        let (verb, uri) = (event.str_at(&["verb"]), event.str_at(&["requestURI"]));
        let options =
            connect_options(&text("subresource"), uri).filter(|_| text("resource") == "pods");
        let operation = match verb {
            _ if event.str_at(&["stage"]) != "ResponseComplete" || text("resource").is_empty() => {
                None
            }
            _ if options.is_some() => Some(Operation::Connect),
            "create" => Some(Operation::Create),
            // Server-side apply creates with a patch.
            "patch" if event.at(&["responseStatus", "code"]).as_i64() == Some(201) => {
                Some(Operation::Create)
            }
            "update" | "patch" => Some(Operation::Update),
            "delete" | "deletecollection" => Some(Operation::Delete),
            _ => None,
        };
        let Some(operation) = operation else { return Ok(AuditEvent::Other) };
        let message = event.str_at(&["responseStatus", "message"]);
        let was_refused =
            message.contains("denied the request") || message.contains("denied request");
        let body = |key| {
            Some(event.at(&[key]))
                .filter(|it| !matches!(it.str_at(&["kind"]), "" | "Status"))
                .cloned()
        };
        let sent = body("requestObject").filter(|_| matches!(verb, "create" | "update"));
        let stored = body("responseObject").filter(|_| verb != "deletecollection");
        let is_mutated = stored.is_some();
        let object = match options.or(stored).or(sent.clone()) {
            _ if was_refused && !has_baseline => Err(Unreplayable::RefusedAlready),
            _ if !was_refused && event.at(&["responseStatus", "code"]).as_i64() >= Some(400) => {
                Err(Unreplayable::Failed)
            }
            object => object.ok_or(Unreplayable::NoBody),
        };
        let object = match object {
            Ok(object) => object,
            Err(cause) => {
                return Ok(AuditEvent::Unreplayable(cause, format!("{verb} {}", text("resource"))));
            }
        };
        let resource = GroupVersionResource {
            group: text("apiGroup"),
            version: text("apiVersion"),
            resource: text("resource"),
        };
        let created = Request::create(Origin::Admission, object, "");
        let kind = self.world.kind_of(&resource).unwrap_or(created.kind.clone());
        let name = Some(text("name")).filter(|it| !it.is_empty()).unwrap_or(created.name.clone());
        let namespace = text("namespace");
        let user =
            User::from_user_info(event.get("impersonatedUser").unwrap_or(event.at(&["user"])));
        let mut request = Request {
            uid: event.str_at(&["auditID"]).into(),
            subresource: text("subresource"),
            user: self.user_in(&namespace, Some(&user)),
            dry_run: uri.contains("dryRun=All"),
            namespace_object: self.world.namespace(&namespace)?,
            kind,
            resource,
            name,
            namespace,
            ..created.with_operation(operation)
        };
        if operation == Operation::Delete {
            // The answer shows the object once the deletion has begun.
            request.old_object.remove_at(&["metadata", "deletionTimestamp"]);
            request.old_object.remove_at(&["metadata", "deletionGracePeriodSeconds"]);
        }
        let knows_namespace = request.namespace.is_empty()
            || request.is_for_namespace()
            || self.world.describes_namespace(&request.namespace);
        let sent = sent.filter(|_| is_mutated).map(|mut sent| {
            if !request.object.str_at(&["metadata", "namespace"]).is_empty() {
                sent.set_at(&["metadata", "namespace"], request.namespace.clone());
            }
            sent
        });
        Ok(AuditEvent::Write(Box::new(Write {
            id: request.uid.clone(),
            time,
            is_mutated,
            sent,
            lookups: Vec::new(),
            unrecorded: Unrecorded {
                roles: self.world.cluster.is_none(),
                managed_fields: true,
                old_object: operation == Operation::Update,
                namespace: !knows_namespace,
                masked_data: false,
            },
            was_refused,
            is_masked: false,
            share: None,
            policies: Vec::new(),
            request,
        })))
    }
}
