//! Tells whether the write that a review describes took place. Anyone who can reach the webhook can
//! describe one, and the API server may refuse what admission allowed. So the review is compared with
//! the versions that were stored, which etcd keeps for some minutes.

use jiff::{SignedDuration, Timestamp};
use kanon_client::{ApiError, Client, Collection, Unparsed, WebhookKind, metadata};
use kanon_engine::Operation;
use kanon_runtime::share::Shares;
use kanon_telemetry::Reviewed;
use kanon_value::{Quantity, Str, Value};

use crate::digest;

/// How long after a write its results may come in: an audit's wait, and the skew between clocks.
const LATEST_REVIEW: SignedDuration = SignedDuration::from_secs(45);
/// How many later writes, as by the object's controllers, are looked past.
const MAX_STEPS: usize = 16;

/// What a review says that the object became.
#[derive(Debug)]
enum Content {
    /// Validation sees what is stored. A new object's status may yet get defaults.
    Whole {
        body: u64,
        status: Option<u64>,
    },
    /// After a mutation, other webhooks and the API server add to the object.
    Parts(Vec<u64>),
    Scale {
        replicas: i64,
    },
}

/// A write, as a review describes it.
#[derive(Debug)]
pub struct ReviewedWrite {
    /// Empty while a new object has none.
    uid: Str,
    /// The version that it replaced, and the hashes of that one's body and status if the review has them.
    replaced: Option<(u64, Option<[u64; 2]>)>,
    content: Content,
    reviewed: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteStatus {
    /// In the object with this UID.
    Stored(Str),
    /// It may still be on its way.
    Pending,
    NotStored,
}

impl ReviewedWrite {
    /// `None` if the request leaves no version to compare it with.
    pub fn of(review: &Reviewed, now: Timestamp) -> Option<Self> {
        let request = &review.request;
        let object = &review.object;
        let old = &request.old_object;
        let is_scale = request.subresource == "scale";
        let is_mutating = review.webhook == WebhookKind::Mutating;
        let (uid, replaced) = match request.operation {
            Operation::Create if !request.subresource.is_empty() => return None,
            // Until validation, the UID of a new object is whatever its author wrote.
            Operation::Create if is_mutating => ("", None),
            Operation::Create => (Some(metadata::uid(object)).filter(|it| !it.is_empty())?, None),
            Operation::Update => {
                let version = old.str_at(&["metadata", "resourceVersion"]).parse().ok()?;
                (metadata::uid(old), Some((version, (!is_scale).then(|| hashes(old)))))
            }
            _ => return None,
        };
        let content = if is_scale {
            Content::Scale { replicas: replicas(object) }
        } else if is_mutating {
            Content::Parts(parts(object, request.subresource == "status"))
        } else {
            let [body, status] = hashes(object);
            Content::Whole { body, status: replaced.map(|_| status) }
        };
        Some(Self { uid: uid.into(), replaced, content, reviewed: now })
    }

    /// The `resourceVersion` that it replaced, or 0 for a creation.
    pub fn replaced_version(&self) -> u64 {
        self.replaced.map_or(0, |(version, _)| version)
    }

    pub fn is_mutation(&self) -> bool {
        matches!(self.content, Content::Parts(_))
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + self.uid.len()
            + if let Content::Parts(parts) = &self.content { size_of_val(&parts[..]) } else { 0 }
    }

    fn gave(&self, version: &Version) -> bool {
        let [body, status] = version.hashes;
        match &self.content {
            Content::Whole { body: own, status: own_status } => {
                *own == body && own_status.is_none_or(|own| own == status)
            }
            Content::Parts(parts) => parts.iter().all(|it| version.parts.binary_search(it).is_ok()),
            Content::Scale { replicas } => *replicas == version.replicas,
        }
    }

    fn is_recent(&self, written: Option<Timestamp>) -> bool {
        written.is_some_and(|time| self.reviewed.duration_since(time) <= LATEST_REVIEW)
    }

    /// What `version`, and the `next` one if that is known, show. `None` if an earlier one must tell.
    fn status_in(&self, version: &Version, next: Option<&Version>) -> Option<WriteStatus> {
        let happened = || WriteStatus::Stored(version.uid.clone());
        let is_same = self.uid == version.uid || self.uid.is_empty() && self.replaced.is_none();
        let Some((number, hashes)) = self.replaced else {
            return if !is_same || !self.is_recent(version.created) {
                Some(WriteStatus::Pending)
            } else {
                self.gave(version).then(happened)
            };
        };
        match next {
            _ if !is_same || version.number < number => Some(WriteStatus::NotStored),
            _ if version.number > number => None,
            None => Some(WriteStatus::Pending),
            Some(next) => {
                // A write that only removes fields leaves no time.
                let is_recent = next.written == version.written || self.is_recent(next.written);
                let is_true = hashes.is_none_or(|it| it == version.hashes) && self.gave(next);
                Some(if is_true && is_recent { happened() } else { WriteStatus::NotStored })
            }
        }
    }
}

/// What is compared of one stored version of an object.
struct Version {
    uid: Str,
    number: u64,
    created: Option<Timestamp>,
    /// The latest time in its `managedFields`.
    written: Option<Timestamp>,
    hashes: [u64; 2],
    parts: Vec<u64>,
    replicas: i64,
}

impl Version {
    fn of(object: &Value) -> Option<Self> {
        let managers = object.list_at(&["metadata", "managedFields"]).iter();
        Some(Self {
            uid: metadata::uid(object).into(),
            number: object.str_at(&["metadata", "resourceVersion"]).parse().ok()?,
            created: object.str_at(&["metadata", "creationTimestamp"]).parse().ok(),
            written: managers.filter_map(|it| it.str_at(&["time"]).parse().ok()).max(),
            hashes: hashes(object),
            parts: parts(object, true),
            replicas: replicas(object),
        })
    }
}

/// Whether each of `writes` to the object called `name` was stored. Parsing is charged to `memory`.
pub async fn statuses(
    client: &Client,
    memory: &Shares,
    objects: &Collection,
    name: &str,
    writes: &[&ReviewedWrite],
) -> Result<Vec<WriteStatus>, ApiError> {
    let mut statuses: Vec<Option<WriteStatus>> = vec![None; writes.len()];
    let mut objects = objects.clone().with_managed_fields();
    let mut next = None::<Version>;
    for _ in 0..MAX_STEPS {
        let found = match client.list_one(&objects, name).await {
            // The history ends here, or the server keeps none.
            Err(ApiError::Expired(_) | ApiError::Invalid(_)) => break,
            found => found?,
        };
        let Some(found) = found else {
            if next.is_none() {
                statuses.fill(Some(WriteStatus::Pending));
            }
            break;
        };
        let Some(version) = read(&found, memory).await else { break };
        for (write, status) in
            writes.iter().zip(&mut statuses).filter(|(_, status)| status.is_none())
        {
            *status = write.status_in(&version, next.as_ref());
        }
        if statuses.iter().all(Option::is_some) || version.number <= 1 {
            break;
        }
        objects = objects.as_of(version.number - 1);
        next = Some(version);
    }
    Ok(statuses.into_iter().map(|status| status.unwrap_or(WriteStatus::NotStored)).collect())
}

async fn read(object: &Unparsed, memory: &Shares) -> Option<Version> {
    let _memory = memory.take(object.identity.namespace.clone(), object.weight()).await;
    Version::of(&object.parse().ok()?)
}

fn replicas(object: &Value) -> i64 {
    object.at(&["spec", "replicas"]).as_i64().unwrap_or_default()
}

/// The fields that people write, each with a hash of its name.
fn body(object: &Value) -> impl Iterator<Item = (u64, &Value)> {
    let fields = object.as_map().into_iter().flatten();
    let fields = fields.filter(|(key, _)| !matches!(key.as_str(), "metadata" | "status"));
    let metadata = ["labels", "annotations", "finalizers", "ownerReferences"]
        .map(|key| (digest(&("metadata", key)), object.at(&["metadata", key])));
    fields.map(|(key, value)| (digest(key), value)).chain(metadata)
}

/// Gives `visit` each scalar with a hash of its path. Storing reorders keys and drops what is empty,
/// and neither changes these.
fn leaves(path: u64, value: &Value, is_ordered: bool, visit: &mut impl FnMut(u64, &Value)) {
    match value {
        Value::Null => {}
        Value::Map(map) => {
            map.iter().for_each(|(key, it)| leaves(digest(&(path, key)), it, is_ordered, visit));
        }
        Value::List(items) => {
            for (index, item) in items.iter().enumerate() {
                leaves(digest(&(path, is_ordered.then_some(index))), item, is_ordered, visit);
            }
        }
        scalar => visit(path, scalar),
    }
}

/// Of the body, and of the status.
fn hashes(object: &Value) -> [u64; 2] {
    let hash = |(path, value): (u64, &Value)| {
        let mut sum = 0u64;
        leaves(path, value, true, &mut |path, leaf| sum = sum.wrapping_add(digest(&(path, leaf))));
        sum
    };
    [body(object).map(hash).fold(0, u64::wrapping_add), hash((0, object.at(&["status"])))]
}

/// The sorted hashes of the scalars, wherever in their lists they are. The API server drops zero values
/// from a patched object, and rewrites its quantities.
fn parts(object: &Value, with_status: bool) -> Vec<u64> {
    let mut parts = Vec::new();
    let mut add = |path: u64, leaf: &Value| {
        let quantity = || Some(leaf.as_str()?.parse::<Quantity>().ok()?.as_f64());
        match leaf.as_f64().or_else(quantity) {
            Some(number) if number != 0.0 => parts.push(digest(&(path, number.to_bits()))),
            None if leaf.as_bool() != Some(false) && leaf.as_str() != Some("") => {
                parts.push(digest(&(path, leaf)));
            }
            _ => {}
        }
    };
    let status = with_status.then(|| (0, object.at(&["status"])));
    body(object).chain(status).for_each(|(path, value)| leaves(path, value, false, &mut add));
    parts.sort_unstable();
    parts.dedup();
    parts.shrink_to_fit();
    parts
}

#[cfg(test)]
mod tests {
    use WebhookKind::{Mutating, Validating};
    use kanon_engine::{Origin, Request};
    use kanon_fake_apiserver::ApiServer;
    use kanon_value::value;

    use super::*;

    /// A Pod that was created at second 100, and last written at `second`.
    fn pod(second: i64, spec: Value) -> Value {
        let time = |second| Timestamp::from_second(second).unwrap();
        value!({"apiVersion": "v1", "kind": "Pod", "spec": spec, "metadata": {
            "namespace": "a", "name": "p", "creationTimestamp": time(100), "managedFields": [{"time": time(second)}],
        }})
    }

    fn write(
        webhook: WebhookKind,
        old: Option<&Value>,
        object: &Value,
        second: i64,
    ) -> ReviewedWrite {
        let mut request = Request::create(Origin::Background, object.clone(), "pods");
        if let Some(old) = old {
            (request.operation, request.old_object) = (Operation::Update, old.clone());
        }
        let object = object.clone();
        let results = Vec::new();
        let elapsed = Default::default();
        let review = Reviewed { webhook, request, object, results, allowed: true, elapsed };
        ReviewedWrite::of(&review, Timestamp::from_second(second).unwrap()).unwrap()
    }

    #[tokio::test]
    async fn only_the_writes_that_the_stored_versions_show_have_happened() {
        let server = ApiServer::default();
        let first = server.put(pod(100, value!({"cpu": "500m", "list": ["sidecar", "a"]})));
        let [second, third] = [110, 120].map(|it| server.put(pod(it, value!({"n": it}))));
        let made_up = |version: &Value| {
            let mut object = version.clone();
            object.set_at(&["spec"], value!({"n": "made up"}));
            object
        };
        let yes = || WriteStatus::Stored(metadata::uid(&first).into());
        let never = || WriteStatus::NotStored;
        let cases = [
            (write(Validating, None, &first, 100), yes()),
            (
                write(Mutating, None, &pod(0, value!({"list": ["a"], "cpu": 0.5, "b": false})), 99),
                yes(),
            ),
            (write(Validating, Some(&first), &second, 110), yes()),
            (write(Validating, Some(&second), &third, 120), yes()),
            // With a real UID, but another object or another past.
            (write(Validating, None, &made_up(&first), 100), never()),
            (write(Mutating, None, &made_up(&first), 100), never()),
            (write(Validating, Some(&second), &made_up(&third), 120), never()),
            (write(Validating, Some(&made_up(&second)), &third, 120), never()),
            (write(Validating, Some(&first), &third, 120), never()),
            // Replayed.
            (write(Validating, None, &first, 200), WriteStatus::Pending),
            (write(Validating, Some(&second), &third, 200), never()),
            // Refused, or still on its way.
            (write(Validating, Some(&third), &made_up(&third), 130), WriteStatus::Pending),
        ];
        let (writes, expected): (Vec<_>, Vec<_>) =
            cases.iter().map(|(a, b)| (a, b.clone())).unzip();
        let client = server.client("test").into();
        let pods = Collection::new("v1", "pods").in_namespace("a");
        assert_eq!(statuses(&client, &Shares::new(1, 1), &pods, "p", &writes).await, Ok(expected));
    }
}
