//! Whether a request took place. Anyone may send a review, and the API server may refuse a request
//! after kanon has allowed it. So the object is read before the review is answered, when it must be
//! as the review says, and again before anything is done, when it must show the request's effect.

use aws_lc_rs::digest::{SHA256, digest as sha256};
use jiff::Timestamp;
use kanon_client::{Collection, metadata};
use kanon_engine::{GroupVersionKind, Operation, Request};
use kanon_value::{Map, Str, Value, json};
use serde::{Deserialize, Serialize};

/// The annotation of an UpdateRequest that holds its [`Evidence`].
pub const ANNOTATION: &str = "kanon/evidence";
/// The API server gives a write 34 seconds, its admission included.
pub const WRITE_SECONDS: u64 = 35;
const VERSION: u32 = 1;
/// These three keep the annotation small.
const MOST_CHANGES: usize = 32;
const DEEPEST_CHANGE: usize = 8;
const LONGEST_KEY: usize = 320;

/// Every request for these subresources changes a stored object, whichever operation a review gives it.
const RECORDED_SUBRESOURCES: [&str; 8] = [
    "approval",
    "binding",
    "ephemeralcontainers",
    "eviction",
    "finalize",
    "resize",
    "scale",
    "status",
];

/// How a request shows in the stored object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WriteKind {
    Creation,
    Update,
    Deletion,
    Eviction,
    Binding,
    /// Such as an exec, or a request for a token.
    Unrecorded,
}

/// The result of the read before the review is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FirstRead {
    /// The stored object is as the review says.
    #[serde(rename = "AsReviewed")]
    Matches,
    /// Admission cannot read the object, and waits for the background controller to do it.
    #[serde(rename = "Asked")]
    Delegated,
    /// It is not as the review says. That counts only if the review was still unanswered.
    #[serde(rename = "Otherwise")]
    Differs,
    /// Nobody read it in time.
    Unread,
}

/// Whether a request took place, as far as the second read shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteStatus {
    Stored,
    /// Not so far: a later webhook may still refuse it, or has.
    Pending,
    /// The object changed or went, but nothing shows that this request did that.
    Superseded,
    /// It cannot take place any more.
    Refuted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    version: u32,
    #[serde(rename = "before")]
    pub first_read: FirstRead,
    /// When the review came, in milliseconds since 1970.
    reviewed_at: i64,
    /// That of the object which the request is about; for a subresource, the parent's.
    pub uid: Str,
    /// The digest of the review's old object.
    old: String,
    /// The fields that an update changes, each with the digest of its new value.
    changes: Vec<(Vec<Str>, String)>,
}

pub fn digest(value: &Value) -> String {
    let digest = sha256(&SHA256, json::to_string(value).as_bytes());
    digest.as_ref().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}

pub fn version(object: &Value) -> &str {
    object.str_at(&["metadata", "resourceVersion"])
}

fn without(object: &Value, fields: &[&str]) -> Value {
    let mut object = object.clone();
    for field in fields {
        object.remove_at(&["metadata", field]);
    }
    object
}

impl WriteKind {
    /// Goes into the names of UpdateRequests, which replicas of different releases must agree on.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Creation => "Creation",
            Self::Update => "Update",
            Self::Deletion => "Deletion",
            Self::Eviction => "Eviction",
            Self::Binding => "Binding",
            Self::Unrecorded => "Nothing",
        }
    }

    pub fn of(request: &Request) -> Self {
        match (request.operation, request.subresource.as_str()) {
            (Operation::Create, "") => Self::Creation,
            (Operation::Update, _) => Self::Update,
            (Operation::Delete, _) => Self::Deletion,
            (Operation::Create, "eviction") => Self::Eviction,
            (Operation::Create, "binding") => Self::Binding,
            (Operation::Create | Operation::Connect, _) => Self::Unrecorded,
        }
    }
}

/// Where the effect of `request` shows. `None` if the review contradicts itself, or names no object.
pub fn location(request: &Request) -> Option<(Collection, Str)> {
    let Request { resource, subresource, object, old_object, .. } = request;
    let subject = request.subject();
    let write_kind = WriteKind::of(request);
    let field = |object: &Value, key| Str::from(object.str_at(&["metadata", key]));
    let name = if request.name.is_empty() { field(subject, "name") } else { request.name.clone() };
    let namespace = if request.is_for_namespace() { "" } else { request.namespace.as_str() };
    // Only a subresource's own object may leave out what the request says.
    let is_whole = request.object_kind == request.kind;
    let agrees = |key, wanted: &str| {
        field(subject, key) == wanted || (!is_whole && field(subject, key).is_empty())
    };
    let is_coherent = !name.is_empty()
        && agrees("name", &name)
        && agrees("namespace", namespace)
        && (!request.is_for_namespace() || ["", &name].contains(&request.namespace.as_str()))
        && if is_whole {
            GroupVersionKind::of(subject) == request.kind
        } else {
            !subresource.is_empty()
        }
        && match write_kind {
            WriteKind::Creation => old_object.is_null(),
            WriteKind::Update => !object.is_null() && agrees("uid", metadata::uid(old_object)),
            WriteKind::Deletion => object.is_null() && subresource.is_empty(),
            WriteKind::Unrecorded if RECORDED_SUBRESOURCES.contains(&subresource.as_str()) => false,
            WriteKind::Eviction | WriteKind::Binding | WriteKind::Unrecorded => {
                !is_whole && old_object.is_null()
            }
        };
    let api_version = format!("{}/{}", resource.group, resource.version);
    let collection = Collection::new(api_version.trim_start_matches('/'), &resource.resource)
        .in_namespace(namespace)
        .subresource(if write_kind == WriteKind::Update && !is_whole { subresource } else { "" });
    // A proxy's target is `NAME`, `NAME:PORT` or `SCHEME:NAME:PORT`.
    let parent = name.rsplit(':').nth(1).filter(|_| subresource == "proxy").map(Str::from);
    is_coherent.then(|| (collection, parent.unwrap_or(name)))
}

fn is_of_kind(request: &Request, stored: &Value) -> bool {
    let is_own_object = WriteKind::of(request) == WriteKind::Update;
    GroupVersionKind::of(stored)
        == *if is_own_object { &request.object_kind } else { &request.kind }
}

impl Evidence {
    /// What `request` says of itself. `None` if nothing could show it, as for an update that changes nothing.
    pub fn stated_by(request: &Request, now: Timestamp) -> Option<Self> {
        let write_kind = WriteKind::of(request);
        let mut changes = Vec::new();
        let [old, new] = [&request.old_object, &request.object]
            .map(|it| without(it, &["managedFields", "resourceVersion", "generation"]));
        match write_kind {
            WriteKind::Update if request.object_kind == request.kind => {
                note_changes(&old, &new, &mut Vec::new(), &mut changes);
            }
            // The rest of a Scale is not stored.
            WriteKind::Update => {
                let path = &mut vec!["spec".into()];
                note_changes(old.at(&["spec"]), new.at(&["spec"]), path, &mut changes);
            }
            _ => {}
        }
        let uid = metadata::uid(if old.is_null() { &new } else { &old });
        let can_show = match write_kind {
            WriteKind::Creation | WriteKind::Deletion => !uid.is_empty(),
            WriteKind::Update => !uid.is_empty() && !changes.is_empty(),
            WriteKind::Eviction | WriteKind::Binding | WriteKind::Unrecorded => true,
        };
        can_show.then(|| Self {
            version: VERSION,
            first_read: FirstRead::Unread,
            reviewed_at: now.as_millisecond(),
            uid: uid.into(),
            old: digest(&without(&request.old_object, &["managedFields"])),
            changes,
        })
    }

    /// That of an UpdateRequest. Those of Kyverno and of kanon 0.1 have none.
    pub fn read(document: &Value) -> Result<Option<Self>, UnreadableEvidence> {
        let Some(text) = document.at(&["metadata", "annotations", ANNOTATION]).as_str() else {
            return Ok(None);
        };
        let evidence = serde_json::from_str(text).ok().filter(|it: &Self| it.version == VERSION);
        evidence.map(Some).ok_or(UnreadableEvidence)
    }

    pub fn write(&self, document: &mut Value) {
        document.set_at(&["metadata", "annotations", ANNOTATION], self.to_json());
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// As `[(["data", "key"], "DIGEST"), ...]`, which goes into the names of UpdateRequests.
    pub fn changes_text(&self) -> String {
        let change = |(path, digest): &(Vec<Str>, String)| {
            let keys: Vec<_> = path.iter().map(|it| json::to_string(&it.clone().into())).collect();
            format!("([{}], \"{digest}\")", keys.join(", "))
        };
        format!("[{}]", self.changes.iter().map(change).collect::<Vec<_>>().join(", "))
    }

    #[must_use]
    pub fn with(self, first_read: FirstRead) -> Self {
        Self { first_read, ..self }
    }

    /// Records the first read. For a creation, the object's `metadata` is enough.
    pub fn record_first_read(&mut self, request: &Request, stored: Option<&Value>) {
        let is_as_reviewed = match (WriteKind::of(request), stored) {
            (WriteKind::Creation, stored) => stored.is_none_or(|it| metadata::uid(it) != self.uid),
            (_, None) => false,
            (_, Some(stored)) if !is_of_kind(request, stored) => false,
            (WriteKind::Update | WriteKind::Deletion, Some(stored)) => digest(stored) == self.old,
            (write_kind, Some(stored)) => {
                let claimed = std::mem::replace(&mut self.uid, metadata::uid(stored).into());
                (claimed.is_empty() || claimed == self.uid)
                    && (write_kind != WriteKind::Eviction || !metadata::is_terminating(stored))
                    && (write_kind != WriteKind::Binding
                        || stored.str_at(&["spec", "nodeName"]).is_empty())
            }
        };
        self.first_read = if is_as_reviewed { FirstRead::Matches } else { FirstRead::Differs };
    }

    /// Whether `stored` was made just before the review came, as a new object is.
    fn is_new(&self, stored: &Value) -> bool {
        let created = stored.str_at(&["metadata", "creationTimestamp"]).parse::<Timestamp>();
        let earliest = (self.reviewed_at / 1000).saturating_sub_unsigned(WRITE_SECONDS);
        created.is_ok_and(|created| created.as_second() >= earliest)
    }

    fn is_shown_by(&self, stored: &Value) -> bool {
        self.changes.iter().all(|(path, wanted)| {
            digest(stored.at(&path.iter().map(Str::as_str).collect::<Vec<_>>())) == *wanted
        })
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the annotation {ANNOTATION} is not of version {VERSION}")]
pub struct UnreadableEvidence;

/// Judges `request` by the second read.
pub fn write_status(
    request: &Request,
    evidence: Option<&Evidence>,
    stored: Option<&Value>,
) -> WriteStatus {
    let unread = evidence.filter(|it| it.first_read != FirstRead::Matches);
    let uid = evidence.map_or(metadata::uid(request.subject()), |it| &it.uid);
    let stored = stored.filter(|it| uid.is_empty() || metadata::uid(it) == uid);
    let stays = stored.is_some_and(|it| !metadata::is_terminating(it));
    // A deletion counts once, however many requests it takes.
    let was_terminating = evidence.is_some() && metadata::is_terminating(&request.old_object);
    match (WriteKind::of(request), stored) {
        (_, Some(stored)) if !is_of_kind(request, stored) => WriteStatus::Refuted,
        (WriteKind::Creation, None) => WriteStatus::Pending,
        (WriteKind::Creation, Some(it)) if unread.is_some_and(|unread| !unread.is_new(it)) => {
            WriteStatus::Refuted
        }
        (WriteKind::Update, Some(it)) if version(it) == version(&request.old_object) => {
            WriteStatus::Pending
        }
        // The API server has an update reviewed again if another write comes first.
        (WriteKind::Update, Some(it))
            if evidence.is_some_and(|evidence| !evidence.is_shown_by(it)) =>
        {
            WriteStatus::Superseded
        }
        (WriteKind::Deletion | WriteKind::Eviction, _) if stays => WriteStatus::Pending,
        (WriteKind::Deletion | WriteKind::Eviction, _) if unread.is_some() || was_terminating => {
            WriteStatus::Superseded
        }
        (WriteKind::Deletion | WriteKind::Eviction, _) => WriteStatus::Stored,
        (WriteKind::Binding, Some(pod)) => match pod.str_at(&["spec", "nodeName"]) {
            "" => WriteStatus::Pending,
            node if node == request.object.str_at(&["target", "name"]) => WriteStatus::Stored,
            _ => WriteStatus::Refuted,
        },
        (WriteKind::Unrecorded, None) if unread.is_none() => WriteStatus::Stored,
        (_, None) => WriteStatus::Refuted,
        (_, Some(_)) => WriteStatus::Stored,
    }
}

/// Others may change what lies beside a field, so each is noted as deep down as it can be.
fn note_changes(
    old: &Value,
    new: &Value,
    path: &mut Vec<Str>,
    notes: &mut Vec<(Vec<Str>, String)>,
) {
    if notes.len() >= MOST_CHANGES || old == new {
        return;
    }
    let noted = notes.len();
    let are_maps = [old, new].iter().all(|it| matches!(it, Value::Map(_) | Value::Null));
    if are_maps && path.len() < DEEPEST_CHANGE {
        let added =
            new.as_map().into_iter().flat_map(Map::keys).filter(|key| old.get(key).is_none());
        let kept = old.as_map().into_iter().flat_map(Map::keys);
        for key in kept.chain(added).filter(|key| key.len() <= LONGEST_KEY) {
            path.push(key.clone());
            note_changes(old.at(&[key]), new.at(&[key]), path, notes);
            path.pop();
        }
    }
    if notes.len() == noted && !path.is_empty() {
        notes.push((path.clone(), digest(new)));
    }
}

#[cfg(test)]
mod tests;
