//! The AdmissionReview on the wire.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kanon_engine::{GroupVersionKind, GroupVersionResource, Origin, Request, Requested, User};
use kanon_value::{Map, Str, Value, json, message};

const MANAGED_FIELDS: &[&[&str]] = &[
    &["request", "object", "metadata", "managedFields"],
    &["request", "oldObject", "metadata", "managedFields"],
];

/// The review and its request take two levels.
const MAX_OBJECT_DEPTH: usize = kanon_value::MAX_DEPTH - 2;

/// Why a body is not an AdmissionReview. No variant quotes the body, which may hold a Secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReviewError {
    #[error("no resource webhook has this path")]
    UnknownPath,
    #[error("the body is not valid JSON: {0}")]
    Syntax(String),
    #[error(
        "the object nests lists and maps more than {MAX_OBJECT_DEPTH} levels deep, so no policy can check it"
    )]
    TooDeep { uid: Str },
    #[error("the AdmissionReview's {field} must be {wanted}")]
    Field { field: &'static str, wanted: &'static str },
}

/// Reads the request. Its objects lack `managedFields`, which are often half of the bytes.
pub fn read(body: &[u8]) -> Result<Request, ReviewError> {
    read_without(body, MANAGED_FIELDS)
}

pub fn restore_managed_fields(request: &mut Request, body: &[u8]) -> Result<(), ReviewError> {
    // Two copies of large objects would not fit in their budget.
    (request.object, request.old_object) = Default::default();
    Request { object: request.object, old_object: request.old_object, .. } =
        read_without(body, &[])?;
    Ok(())
}

/// The error for a review whose new object is what nests too deep. A stored one can still be deleted
/// or repaired where the failure policy allows that.
fn too_deep(body: &[u8]) -> Option<ReviewError> {
    #[derive(serde::Deserialize)]
    struct Review<'a> {
        #[serde(borrow)]
        request: Envelope<'a>,
    }
    #[derive(serde::Deserialize)]
    struct Envelope<'a> {
        uid: Str,
        #[serde(borrow)]
        object: &'a serde_json::value::RawValue,
    }
    let Envelope { uid, object } = serde_json::from_slice::<Review<'_>>(body).ok()?.request;
    let alone = format!(r#"{{"request":{{"object":{object}}}}}"#);
    let error = json::parse_skipping(alone.as_bytes(), &[&["request"]]).err()?;
    error.is_limit.then_some(ReviewError::TooDeep { uid })
}

fn read_without(body: &[u8], skipped: &[&[&str]]) -> Result<Request, ReviewError> {
    let review = json::parse_skipping(body, skipped).map_err(|error| {
        too_deep(body)
            .filter(|_| error.is_limit)
            .unwrap_or_else(|| ReviewError::Syntax(error.to_string()))
    })?;
    let request = review.at(&["request"]);
    let require = |holds: bool, field, wanted| {
        holds.then_some(()).ok_or(ReviewError::Field { field, wanted })
    };
    let text = |keys: &[&str]| {
        if let Value::String(text) = request.at(keys) { text.clone() } else { Str::default() }
    };
    require(request.as_map().is_some(), "request", "an object")?;
    let operation = request.str_at(&["operation"]).parse();
    let wanted = "CREATE, UPDATE, DELETE or CONNECT";
    let kind = GroupVersionKind {
        group: text(&["kind", "group"]),
        version: text(&["kind", "version"]),
        kind: text(&["kind", "kind"]),
    };
    let request = Request {
        origin: Origin::Admission,
        uid: text(&["uid"]),
        operation: operation
            .map_err(|_| ReviewError::Field { field: "request.operation", wanted })?,
        object_kind: kind.clone(),
        kind,
        resource: GroupVersionResource {
            group: text(&["resource", "group"]),
            version: text(&["resource", "version"]),
            resource: text(&["resource", "resource"]),
        },
        subresource: text(&["subResource"]),
        requested: Requested::of(request),
        name: text(&["name"]),
        namespace: text(&["namespace"]),
        object: request.at(&["object"]).clone(),
        old_object: request.at(&["oldObject"]).clone(),
        user: User::from_user_info(request.at(&["userInfo"])),
        dry_run: request.at(&["dryRun"]).as_bool().unwrap_or_default(),
        options: request.at(&["options"]).clone(),
        ..Request::default()
    };
    let is_object = |value: &Value| matches!(value, Value::Null | Value::Map(_));
    require(!request.uid.is_empty(), "request.uid", "a string that is not empty")?;
    require(!request.kind.kind.is_empty(), "request.kind.kind", "a string that is not empty")?;
    require(
        !request.resource.resource.is_empty(),
        "request.resource.resource",
        "a string that is not empty",
    )?;
    require(is_object(&request.object), "request.object", "an object or null")?;
    require(is_object(&request.old_object), "request.oldObject", "an object or null")?;
    Ok(request)
}

/// A refusal holds the message of every rule that failed.
const MAX_REFUSAL_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
    pub patch: Vec<Value>,
}

impl Answer {
    pub fn refuse(message: impl Into<String>) -> Self {
        Self { refusal: Some(message.into()), ..Self::default() }
    }

    pub fn is_allowed(&self) -> bool {
        self.refusal.is_none()
    }

    pub fn to_review(&self, uid: &Str) -> Vec<u8> {
        let mut body = Vec::with_capacity(192);
        body.extend_from_slice(br#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"allowed":"#);
        body.extend_from_slice(if self.is_allowed() { b"true" } else { b"false" });
        let mut field = |name: &str, value: Value| {
            [",\"", name, "\":"].iter().for_each(|part| body.extend_from_slice(part.as_bytes()));
            json::write(&value, &mut body);
        };
        field("uid", uid.clone().into());
        if let Some(refusal) = &self.refusal {
            let message = message::cut(refusal, MAX_REFUSAL_BYTES);
            field(
                "status",
                Map::from_iter([("message", message.as_str()), ("status", "Failure")]).into(),
            );
        } else if !self.patch.is_empty() {
            field("patchType", "JSONPatch".into());
            field(
                "patch",
                BASE64_STANDARD.encode(json::to_string(&self.patch.clone().into())).into(),
            );
        }
        if !self.warnings.is_empty() {
            // The API server drops a warning that has a control character in it.
            field(
                "warnings",
                self.warnings
                    .iter()
                    .map(|warning| warning.trim_end().replace(char::is_control, " "))
                    .collect(),
            );
        }
        body.extend_from_slice(b"}}");
        body
    }
}
