//! The AdmissionReview on the wire.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kanon_engine::{InvalidRequest, Request};
use kanon_value::{Map, Str, Value, json, message};

const MANAGED_FIELDS: &[&[&str]] = &[
    &["request", "object", "metadata", "managedFields"],
    &["request", "oldObject", "metadata", "managedFields"],
];

/// The review and its request take two levels.
const MAX_OBJECT_DEPTH: usize = kanon_value::MAX_DEPTH - 2;

/// Why a body is not an AdmissionReview. No variant quotes the body, which may hold a Secret.
#[derive(Debug, thiserror::Error)]
pub enum ReviewError {
    #[error("no resource webhook has this path")]
    UnknownPath,
    #[error("the body is not valid JSON: {0}")]
    Syntax(String),
    #[error(
        "the object nests lists and maps more than {MAX_OBJECT_DEPTH} levels deep, so no policy can check it"
    )]
    TooDeep(Box<Request>),
    #[error(transparent)]
    Field(#[from] InvalidRequest),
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

/// The request without its objects, if its new object is what nests too deep. A stored one can still
/// be deleted or repaired where the failure policy allows that.
fn too_deep(body: &[u8]) -> Option<Request> {
    #[derive(serde::Deserialize)]
    struct Review<'a> {
        #[serde(borrow)]
        request: BTreeMap<&'a str, &'a serde_json::value::RawValue>,
    }
    let mut fields = serde_json::from_slice::<Review<'_>>(body).ok()?.request;
    let alone = format!(r#"{{"request":{{"object":{}}}}}"#, fields.remove("object")?);
    json::parse_skipping(alone.as_bytes(), &[&["request"]]).err().filter(|error| error.is_limit)?;
    fields.remove("oldObject");
    Request::from_admission_request(&json::parse(&serde_json::to_vec(&fields).ok()?).ok()?).ok()
}

fn read_without(body: &[u8], skipped: &[&[&str]]) -> Result<Request, ReviewError> {
    let review = json::parse_skipping(body, skipped).map_err(|error| {
        match error.is_limit.then(|| too_deep(body)).flatten() {
            Some(request) => ReviewError::TooDeep(request.into()),
            None => ReviewError::Syntax(error.to_string()),
        }
    })?;
    Ok(Request::from_admission_request(review.at(&["request"]))?)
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

    /// The API server puts the id of the `decision` in its audit log.
    pub fn to_review(&self, uid: &Str, decision: Option<&Str>) -> Vec<u8> {
        let mut body = Vec::with_capacity(192);
        body.extend_from_slice(br#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"allowed":"#);
        body.extend_from_slice(if self.is_allowed() { b"true" } else { b"false" });
        let mut field = |name: &str, value: Value| {
            [",\"", name, "\":"].iter().for_each(|part| body.extend_from_slice(part.as_bytes()));
            json::write(&value, &mut body);
        };
        field("uid", uid.clone().into());
        if let Some(id) = decision {
            field("auditAnnotations", Map::from_iter([("decision", id.clone())]).into());
        }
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
