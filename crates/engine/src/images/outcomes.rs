//! What an evaluation has found out about images, and the annotations that record it.

use std::cell::RefCell;

use kanon_api::trust::Failure;
use kanon_value::{Str, Value, json};
use rustc_hash::FxHashMap;

use super::Cause;
use crate::evaluation::Run;
use crate::{ObjectName, Operation, Origin, Outcome, Policy, PolicyResult};

const ANNOTATION: &str = "kyverno.io/verify-images";
const SCOPED_ANNOTATION: &str = "kyverno.io/verify-images-scoped";

#[derive(Clone, Debug)]
pub(super) enum Status {
    Skip,
    Pass,
    Unavailable(Failure),
    Fail,
}

impl Status {
    fn severity(&self) -> u8 {
        match self {
            Self::Skip => 0,
            Self::Pass => 1,
            Self::Unavailable(_) => 2,
            Self::Fail => 3,
        }
    }

    fn as_str(&self) -> &'static str {
        match self {
            Self::Skip => "skip",
            Self::Pass => "pass",
            Self::Unavailable(_) | Self::Fail => "fail",
        }
    }
}

struct Record {
    policy: ObjectName,
    rule: Str,
    image: Str,
    status: Status,
}

#[derive(Default)]
pub(crate) struct Verified {
    /// The digest that each tag was resolved to.
    pub(super) tags: RefCell<FxHashMap<Str, Str>>,
    records: RefCell<Vec<Record>>,
    /// Whether an ImageValidatingPolicy verified an image, by the policy's namespace and the image.
    attempts: RefCell<FxHashMap<(Str, Str), bool>>,
}

fn policy_key(policy: &ObjectName) -> String {
    format!("{}/{}", policy.namespace, policy.name)
}

impl Verified {
    pub(super) fn record(&self, policy: &ObjectName, rule: &Str, image: Str, status: Status) {
        self.records.borrow_mut().push(Record {
            policy: policy.clone(),
            rule: rule.clone(),
            image,
            status,
        });
    }

    /// The worst that any of the rule's entries found.
    pub(super) fn status(&self, policy: &ObjectName, rule: &str, image: &str) -> Option<Status> {
        let records = self.records.borrow();
        let own = records.iter().filter(|record| {
            record.image == image && record.rule == rule && record.policy == *policy
        });
        own.map(|record| &record.status).max_by_key(|status| status.severity()).cloned()
    }

    pub fn note_attempt(&self, policy: &Policy, image: &Str, verified: bool) {
        *self
            .attempts
            .borrow_mut()
            .entry((policy.name().namespace.clone(), image.clone()))
            .or_default() |= verified;
    }

    /// Why `policy`'s `required` is not met so far. A namespace's policies cannot vouch for the cluster's.
    pub fn lacking(&self, policy: &Policy, images: &[Str]) -> Option<Cause> {
        let attempt = |image: &Str| {
            self.attempts.borrow().get(&(policy.name().namespace.clone(), image.clone())).copied()
        };
        let images: Vec<Str> =
            images.iter().filter(|image| attempt(image) != Some(true)).cloned().collect();
        Some(Cause::Required { first_was_tried: attempt(images.first()?).is_some(), images })
    }

    /// Lets each `required` count what later policies verified.
    pub fn settle(&self, results: &mut [PolicyResult]) {
        for PolicyResult { policy, rules, .. } in results {
            for rule in rules {
                if let crate::Cause::Image(Cause::Required { images, .. }) = &rule.cause {
                    let lacking = self.lacking(policy, images);
                    rule.outcome = if lacking.is_some() { Outcome::Fail } else { Outcome::Pass };
                    rule.cause = crate::Cause::Image(lacking.unwrap_or(Cause::RequiredByAnother));
                }
            }
        }
    }

    /// Replaces the annotations whole, so that nothing that a user wrote in them stays.
    pub fn annotate(&self, object: &mut Value) {
        let records = self.records.borrow();
        let mut worst_last: Vec<&Record> = records.iter().collect();
        worst_last.sort_by_key(|record| record.status.severity());
        let (mut images, mut policies) = (Value::Null, Value::Null);
        for Record { policy, rule, image, status } in worst_last {
            images.set_at(&[image], status.as_str());
            policies.set_at(&[&policy_key(policy), rule, image], status.as_str());
        }
        if !images.is_null() {
            object.set_at(&["metadata", "annotations", ANNOTATION], images.to_string());
            let scoped = format!(r#"{{"version":1,"policies":{policies}}}"#);
            object.set_at(&["metadata", "annotations", SCOPED_ANNOTATION], scoped);
        }
    }
}

/// The images that `rule` passed when the stored object was admitted, as a map to `"pass"`. Anyone can
/// write the annotation, so it counts only for an update that starts no container and changes no
/// policy's match, such as the removal of a finalizer.
pub(super) fn stored_outcomes(run: &Run<'_>, rule: &str) -> Value {
    fn content(object: &Value) -> impl Iterator<Item = &(Str, Value)> {
        object
            .as_map()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !matches!(key.as_str(), "metadata" | "status"))
    }
    let run = run.whole();
    let (old, labels) = (&run.request.old_object, ["metadata", "labels"]);
    let is_update =
        run.request.origin == Origin::Admission && run.request.operation == Operation::Update;
    if !is_update
        || !content(old).eq(content(run.object))
        || old.at(&labels) != run.object.at(&labels)
    {
        return Value::Null;
    }
    let stored =
        json::parse(old.str_at(&["metadata", "annotations", SCOPED_ANNOTATION]).as_bytes())
            .unwrap_or_default();
    stored.at(&["policies", &policy_key(run.policy.name()), rule]).clone()
}
