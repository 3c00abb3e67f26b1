//! The reads that show whether the request in an UpdateRequest took place: see [`evidence`].

use kanon_client::metadata;
use kanon_cluster::failure::Failure;
use kanon_cluster::recent::Recent;
use kanon_engine::{GroupVersionKind, ObjectName, Request};
use kanon_value::{Str, Value};

use crate::index::DownstreamId;
use crate::memory::{self, JobMemory};
use crate::ownership::labels::Owner;
use crate::reconcile::Job;
use crate::rules::Task;
use crate::update_request::evidence::{self, Evidence, FirstRead, WriteKind, WriteStatus, version};

/// Makes the first read for admission, which waits with its answer.
pub async fn first_read(
    memory: &JobMemory<'_>,
    request: &Request,
    mut evidence: Evidence,
) -> Evidence {
    let Some((collection, name)) = evidence::location(request) else {
        return evidence.with(FirstRead::Differs);
    };
    let Ok(stored) = memory.find(&collection, &name).await else {
        return evidence.with(FirstRead::Unread);
    };
    evidence.record_first_read(request, stored.as_ref());
    evidence
}

/// Looks for the effect of `request`, and puts the stored object in it.
pub async fn second_read(
    job: &Job<'_>,
    request: &mut Request,
    evidence: Option<&Evidence>,
) -> Result<WriteStatus, Failure> {
    let Some((collection, name)) = evidence::location(request) else {
        return Ok(WriteStatus::Refuted);
    };
    let write_kind = WriteKind::of(request);
    let is_unread = evidence.is_none_or(|it| it.first_read != FirstRead::Matches);
    // A second read would show no more than the first did.
    if write_kind == WriteKind::Unrecorded && !(is_unread && evidence.is_some()) {
        return Ok(evidence::write_status(request, evidence, None));
    }
    let unreadable = |failure: Failure| {
        let message = format!("cannot read the trigger: {failure}");
        if !failure.is_transient {
            job.reporter().failure("", &message);
        }
        Failure { message, ..failure }
    };
    let stored = job.context.cluster.client.find_unparsed(&collection, &name).await;
    // Most reads find nothing new and the object may be large, so it is parsed last.
    let stored = match stored.map_err(|error| unreadable(error.into()))? {
        Some(stored)
            if write_kind == WriteKind::Creation
                && evidence.is_some_and(|it| it.uid != stored.identity.uid) =>
        {
            None
        }
        Some(stored)
            if stored.identity.resource_version == version(&request.old_object)
                && !metadata::is_terminating(&request.old_object) =>
        {
            return Ok(WriteStatus::Pending);
        }
        Some(stored) => Some(job.memory.parse(&stored).await?),
        None => None,
    };
    let status = evidence::write_status(request, evidence, stored.as_ref());
    let uid = &job.trigger.uid;
    // Downstreams are found by UID. With no first read, the review may give that of a live object.
    if write_kind == WriteKind::Deletion
        && is_unread
        && job.is_generating()
        && stored.as_ref().is_none_or(|it| metadata::uid(it) != uid.as_str())
        && job.context.name_of_uid(collection, uid).await.map_err(unreadable)?.is_some()
    {
        return Ok(WriteStatus::Refuted);
    }
    if let (Some(stored), WriteKind::Creation | WriteKind::Update) = (stored, write_kind) {
        job.memory.keep(Some(&stored));
        request.object = stored;
    }
    Ok(status)
}

/// Whether the downstream with `proof`, which a review gave, was this job's and is now deleted or relabelled.
pub async fn downstream_loss(job: &Job<'_>, proof: &Value) -> Result<WriteStatus, Failure> {
    let resource = job.context.resource(&GroupVersionKind::of(proof)).await?;
    let is_owned = |object: &Value| {
        Owner::of(object, job.snapshot).is_some_and(|it| it.task() == *job.task)
            && job.context.key.verify(&resource, object).is_some()
    };
    if !is_owned(proof) {
        return Ok(WriteStatus::Refuted);
    }
    let id = DownstreamId { resource: resource.clone().into(), name: ObjectName::of(proof) };
    let stored = job.context.cluster.client.find_unparsed(&id.collection(), &id.name.name).await?;
    Ok(match stored.as_ref().map(memory::parse_if_small) {
        Some(stored) if version(&stored) == version(proof) => WriteStatus::Pending,
        Some(stored) if is_owned(&stored) && !metadata::is_terminating(&stored) => {
            WriteStatus::Refuted
        }
        _ => WriteStatus::Stored,
    })
}

/// Whether the UpdateRequest with `uid` is the first for this write. A review can be sent twice,
/// and the API server repeats it when another write comes in between.
pub fn is_first(
    processed: &mut Recent<Str>,
    task: &Task,
    request: &Request,
    evidence: &Evidence,
    uid: &str,
) -> bool {
    let write_kind = WriteKind::of(request);
    let identities = match write_kind {
        WriteKind::Update => vec![
            version(&request.old_object).to_owned(),
            format!("{} {}", evidence.changes_text(), version(&request.object)),
        ],
        WriteKind::Unrecorded => vec![request.uid.to_string()],
        _ => vec![String::new()],
    };
    let keys = || identities.iter().map(|it| (&task.policy, &evidence.uid, write_kind, it));
    let is_first = keys().all(|key| processed.get(key).is_none_or(|first| first == uid));
    if is_first {
        keys().for_each(|key| processed.insert(key, uid.into()));
    }
    is_first
}
