//! When something that a result rests on last changed, and whether it could be read.

use jiff::Timestamp;
use kanon_cluster::transcript::{LookupFailure, Transcript};
use kanon_value::Value;

use crate::Cause;

/// Kubernetes notes the time of each manager's last write, but not of one that only removes a field.
pub fn changed_at(object: &Value, counts_status: bool) -> Option<Timestamp> {
    let metadata = object.at(&["metadata"]);
    let writes = metadata.list_at(&["managedFields"]).iter();
    let writes = writes.filter(|it| counts_status || it.str_at(&["subresource"]) != "status");
    let times =
        writes.map(|it| it.str_at(&["time"])).chain([metadata.str_at(&["creationTimestamp"])]);
    times.filter_map(|time| time.parse().ok()).max()
}

/// Of the objects that were looked up.
pub fn lookups_changed_at(transcript: &Transcript) -> Option<Timestamp> {
    let objects = transcript.lookups().iter().flat_map(|lookup| {
        let answer = &lookup.answer;
        answer.as_list().unwrap_or(answer.list_at(&["items"])).iter().chain([answer])
    });
    objects.filter_map(|object| changed_at(object, true)).max()
}

/// "Not found" is an answer.
pub fn failed_lookup(transcript: &Transcript) -> Option<Cause> {
    transcript.lookups().iter().find_map(|lookup| match lookup.failure? {
        LookupFailure::NotFound | LookupFailure::NotServed => None,
        LookupFailure::Forbidden => {
            Some(Cause::Unchecked("you may not make a lookup of the policy".into()))
        }
        LookupFailure::Failed => {
            Some(Cause::Unchecked("a lookup of the policy fails from here".into()))
        }
    })
}
