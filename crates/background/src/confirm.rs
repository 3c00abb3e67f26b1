//! The background controller's reads of a trigger: see [`super::evidence`].

use kanon_client::metadata;
use kanon_engine::Request;
use kanon_value::Value;

use crate::evidence::{self, Before, Evidence, Fate, Trace, version};
use crate::room::Room;
use crate::{Controller, Failure, Job, announce};

impl Controller {
    /// Makes the first read for admission, which waits with its answer.
    pub(crate) async fn read_before(
        &self,
        room: &Room<'_>,
        request: &Request,
        mut evidence: Evidence,
    ) -> Evidence {
        let Some((collection, name)) = evidence::location(request) else {
            return evidence.with(Before::Otherwise);
        };
        let Ok(stored) = room.find(&collection, &name).await else {
            return evidence.with(Before::Unread);
        };
        evidence.see(request, stored.as_ref());
        evidence
    }

    /// Looks for the effect of `request`, and puts the stored object in it.
    pub(crate) async fn confirm(
        &self,
        job: &Job<'_>,
        request: &mut Request,
        evidence: Option<&Evidence>,
    ) -> Result<Fate, Failure> {
        let Some((collection, name)) = evidence::location(request) else { return Ok(Fate::Never) };
        let (trace, is_unread) =
            (Trace::of(request), evidence.is_none_or(|it| it.before != Before::AsReviewed));
        // What the first read showed is all that there is to see.
        if trace == Trace::Nothing && !(is_unread && evidence.is_some()) {
            return Ok(evidence::fate(request, evidence, None));
        }
        let unreadable = |failure: Failure| {
            let message = format!("cannot read the trigger: {failure}");
            if !failure.is_passing {
                let stage = job.task.policy.stage();
                announce::failure(&self.events, job.policy, stage, "", job.trigger, &message);
            }
            Failure { message, ..failure }
        };
        let stored = self.cluster.client.find_unparsed(&collection, &name).await;
        let stored = match stored.map_err(|error| unreadable(error.into()))? {
            // Most looks find nothing new, and the object may be large.
            Some(stored)
                if trace == Trace::Creation && is_other(&stored.identity.uid, evidence) =>
            {
                None
            }
            Some(stored)
                if stored.identity.resource_version == version(&request.old_object)
                    && !metadata::is_terminating(&request.old_object) =>
            {
                return Ok(Fate::Pending);
            }
            Some(stored) => Some(job.room.parse(&stored).await?),
            None => None,
        };
        let fate = evidence::fate(request, evidence, stored.as_ref());
        let uid = &job.trigger.uid;
        // Only the first read ties the name to the UID, by which targets are found.
        if trace == Trace::Deletion
            && is_unread
            && job.is_generating()
            && stored.as_ref().is_none_or(|it| metadata::uid(it) != uid.as_str())
            && self.name_of_uid(collection, uid).await.map_err(unreadable)?.is_some()
        {
            return Ok(Fate::Never);
        }
        if let Some(stored) = stored.filter(|_| matches!(trace, Trace::Creation | Trace::Update)) {
            job.room.keep(Some(&stored));
            request.object = stored;
        }
        Ok(fate)
    }

    /// Whether the UpdateRequest `filed_as` is the first to tell of this write. A review can be
    /// sent twice, and the API server repeats it when another write comes in between.
    pub(crate) fn is_first(
        &self,
        job: &Job<'_>,
        request: &Request,
        evidence: &Evidence,
        filed_as: &str,
    ) -> bool {
        let trace = Trace::of(request);
        let occasions = match trace {
            Trace::Update => vec![
                version(&request.old_object).to_owned(),
                format!("{:?} {}", evidence.changes, version(&request.object)),
            ],
            Trace::Nothing => vec![request.uid.to_string()],
            _ => vec![String::new()],
        };
        let keys = || occasions.iter().map(|it| (&job.task.policy, &evidence.uid, trace, it));
        let is_first = keys().all(|key| self.acted.get(key).is_none_or(|first| first == filed_as));
        if is_first {
            keys().for_each(|key| self.acted.insert(key, filed_as.into()));
        }
        is_first
    }
}

fn is_other(uid: &str, evidence: Option<&Evidence>) -> bool {
    evidence.is_some_and(|it| it.uid != uid)
}

/// Classic mutations copy the version that the update replaced, to restart a workload.
pub fn with_replaced_version(job: &Job<'_>, mut request: Request) -> Request {
    let replaced = Value::from(version(&request.old_object));
    if job.task.policy.is_classic() && Trace::of(&request) == Trace::Update {
        request.object.set_at(&["metadata", "resourceVersion"], replaced);
    }
    request
}
