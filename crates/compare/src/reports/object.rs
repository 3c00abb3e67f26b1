//! Compares the results for one object, and finds out why any differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kanon_api::meta::ObjectReference;
use kanon_api::report::ReportResult;
use kanon_client::Collection;
use kanon_cluster::transcript::{Playback, Transcript};
use kanon_engine::trace::{Event, Trace};
use kanon_engine::{ApiResource, ObjectName, Outcome, Policy, PolicyKind};
use kanon_offline::world::{RemoteCluster, Variables};
use kanon_reports::preview::{Preview, View, slot};
use kanon_value::{Str, Value};

use super::stored::StoredReport;
use crate::changes::{changed_at, failed_lookup, lookups_changed_at};
use crate::differences::Symptom;
use crate::{Cause, Finding, Kyverno, NOT_SCANNED, Result, Said};

/// Kyverno takes a while to report a new object or policy.
const TIME_TO_REPORT: SignedDuration = SignedDuration::from_mins(5);

pub struct Judge<'a> {
    pub kyverno: &'a Kyverno,
    pub cluster: &'a RemoteCluster,
    pub preview: &'a Preview,
    pub resource: &'a ApiResource,
    /// Whether Kyverno has a report on any object of this kind.
    pub is_reported: bool,
}

#[derive(Default)]
pub struct Judged {
    pub same: usize,
    pub reworded: usize,
    pub from_admission: usize,
    pub findings: Vec<Finding>,
}

/// What the two engines have in one place of a report.
#[derive(Default)]
struct Pair<'a> {
    kyverno: Option<(&'a ReportResult, Timestamp)>,
    kanon: Option<ReportResult>,
}

/// An object in each version that a policy sees, and its Namespace.
struct Subject<'a> {
    object: &'a Value,
    views: Vec<(&'a View, Value)>,
    namespace: Value,
    /// When Kyverno last scanned it.
    reported: Option<Timestamp>,
}

/// One policy's evaluation, with what it looked up.
#[derive(Default)]
struct Rescan {
    transcript: Transcript,
    events: Vec<Event>,
    is_stopped: bool,
    /// Whether it gives Kyverno's result when the clock is set back to then.
    agreed_then: bool,
}

pub fn said(entry: Option<&ReportResult>) -> Said {
    let said =
        |it: &ReportResult| Said { result: it.result.as_str(), message: it.message.trim().into() };
    entry.map_or(Said { result: "none", message: Str::default() }, said)
}

impl Judge<'_> {
    pub fn compare(&self, object: &Value, report: Option<&StoredReport>) -> Result<Judged> {
        let entries = report.map_or(&[][..], |it| &it.entries);
        let scanned =
            entries.iter().filter(|(it, _)| !self.preview.is_recorded(it, &self.resource.kind));
        let subject = self.subject(object, scanned.map(|(_, time)| *time).max())?;
        let (variables, mut pairs) = (Variables::default(), BTreeMap::<_, Pair<'_>>::new());
        let environment = self.kyverno.world.environment(&variables);
        for (view, object) in &subject.views {
            for entry in self.preview.scan(view, object, &subject.namespace, &environment, None).0 {
                pairs.insert(slot(&entry), Pair { kyverno: None, kanon: Some(entry) });
            }
        }
        for (entry, time) in entries {
            pairs.entry(slot(entry)).or_default().kyverno = Some((entry, *time));
        }
        let mut judged = Judged::default();
        for pair in pairs.values() {
            match (pair.kyverno, &pair.kanon) {
                (Some((theirs, _)), Some(ours)) if theirs.result == ours.result => {
                    judged.same += 1;
                    let objects = !matches!(ours.result, Outcome::Pass | Outcome::Skip);
                    judged.reworded +=
                        usize::from(objects && theirs.message.trim() != ours.message.trim());
                }
                (Some((theirs, _)), None)
                    if self.preview.is_recorded(theirs, &self.resource.kind) =>
                {
                    judged.from_admission += 1;
                }
                _ => judged.findings.extend(self.finding(&subject, pair)),
            }
        }
        Ok(judged)
    }

    fn subject<'a>(
        &'a self,
        object: &'a Value,
        reported: Option<Timestamp>,
    ) -> Result<Subject<'a>> {
        let (ObjectName { namespace, name }, mut views) = (ObjectName::of(object), Vec::new());
        for view in self.preview.views(&self.resource.kind, &namespace) {
            let converted = match view.resource == *self.resource {
                true => Some(object.clone()),
                false => {
                    let objects = Collection::of(&view.resource).in_namespace(&namespace);
                    self.cluster.find(&objects.with_managed_fields(), &name)?
                }
            };
            views.extend(converted.map(|object| (view, object)));
        }
        Ok(Subject {
            object,
            views,
            namespace: self.kyverno.world.namespace(&namespace)?,
            reported,
        })
    }

    fn finding(&self, subject: &Subject<'_>, pair: &Pair<'_>) -> Option<Finding> {
        let theirs = pair.kyverno.map(|(entry, _)| entry);
        let entry = theirs.or(pair.kanon.as_ref())?;
        let (mut kyverno, kanon) = (said(theirs), said(pair.kanon.as_ref()));
        let policy = self.preview.policy_of(entry);
        let is_harmless = subject.reported.is_none() && matches!(kanon.result, "pass" | "skip");
        let rescan = policy
            .filter(|_| !is_harmless)
            .map(|it| self.rescan(subject, it, pair))
            .unwrap_or_default();
        kyverno.message = rescan.transcript.redactor([subject.object]).redact(kyverno.message);
        let cause = match policy {
            None => self.without_policy(entry),
            Some(_) if is_harmless => self.unreported(),
            Some(policy) => self.doubt(subject, policy, pair, &rescan).unwrap_or_else(|| {
                let symptom = Symptom {
                    rule: &entry.rule,
                    object: subject.object,
                    operation: None,
                    mutation: None,
                    kyverno: (kyverno.result, &kyverno.message),
                    kanon: (kanon.result, &kanon.message),
                    events: &rescan.events,
                    is_stopped: rescan.is_stopped,
                };
                let hint =
                    match (self.kyverno.explain(policy, &symptom), rescan.transcript.lookups()) {
                        (Some(name), _) => return Cause::Deliberate(name),
                        _ if !self.is_reported => return self.unreported(),
                        _ if subject.reported.is_none() => NOT_SCANNED,
                        (_, [_, ..]) => {
                            "the policy makes a lookup, whose answer may have changed since"
                        }
                        (_, []) => "",
                    };
                Cause::Unexplained(hint.into())
            }),
        };
        Some(Finding {
            cause,
            policy: entry.policy.clone(),
            rule: slot(entry).1,
            resource: ObjectReference::of(subject.object),
            request: Str::default(),
            time: pair.kyverno.map(|(_, time)| time),
            kyverno,
            kanon,
        })
    }

    fn unreported(&self) -> Cause {
        Cause::Unchecked(match self.is_reported {
            true => "Kyverno has not scanned the object, and kanon finds no fault here".into(),
            false => "Kyverno has no report on any object of this kind, and may lack the right to read it".into(),
        })
    }

    fn without_policy(&self, entry: &ReportResult) -> Cause {
        let is_broken = self.kyverno.snapshot.stored.iter().any(|(key, stored)| {
            let source = PolicyKind::named(&key.kind).map(|kind| kind.family().report_source());
            stored.compiled.is_err()
                && source == Some(&entry.source)
                && key.name.to_string() == entry.policy
        });
        match is_broken {
            true => Cause::Unchecked("kanon does not accept the policy".into()),
            false => Cause::Stale("the policy is gone, or no longer reported".into()),
        }
    }

    fn rescan(&self, subject: &Subject<'_>, policy: &Arc<Policy>, pair: &Pair<'_>) -> Rescan {
        let runs = |(view, _): &&(&View, _)| view.policies.contains(&policy.id());
        let Some((view, object)) = subject.views.iter().find(runs) else {
            return Rescan::default();
        };
        let view = View {
            resource: view.resource.clone(),
            policies: FromIterator::from_iter([policy.id()]),
            reads_managed_fields: view.reads_managed_fields,
            ..View::default()
        };
        let (variables, mut transcript) = (Variables::default(), Transcript::new(true));
        let trace = Trace::default();
        let (_, results) =
            transcript.of(&self.kyverno.world.environment(&variables), |environment| {
                self.preview.scan(&view, object, &subject.namespace, environment, Some(&trace))
            });
        let agreed_then = pair.kyverno.is_some_and(|(theirs, time)| {
            let then = Playback::new(time, transcript.lookups());
            let (entries, _) =
                self.preview.scan(&view, object, &subject.namespace, &then.environment(), None);
            entries.iter().any(|it| slot(it) == slot(theirs) && it.result == theirs.result)
        });
        let is_stopped = results.iter().any(|it| it.stop().is_some());
        Rescan { transcript, events: trace.take(), is_stopped, agreed_then }
    }

    /// Why the two results say nothing about the engines.
    fn doubt(
        &self,
        subject: &Subject<'_>,
        policy: &Policy,
        pair: &Pair<'_>,
        rescan: &Rescan,
    ) -> Option<Cause> {
        let Self { kyverno, .. } = self;
        let namespace = subject.object.str_at(&["metadata", "namespace"]);
        let changes = [
            ("the object", changed_at(subject.object, policy.traits().reads.status)),
            ("the policy or an exception", kyverno.policy_changed_at(policy)),
            ("the Namespace", kyverno.namespace_changed_at(policy, namespace)),
            ("an object that the policy looks up", lookups_changed_at(&rescan.transcript)),
        ];
        let is_after = |changed: Timestamp| match pair.kyverno {
            Some((_, time)) => changed > time,
            None => {
                kyverno.world.now.duration_since(changed) < TIME_TO_REPORT
                    && subject.reported.is_none_or(|time| changed >= time)
                    || subject.reported.is_some_and(|time| changed > time)
            }
        };
        if let Some((what, _)) = changes.iter().find(|(_, changed)| changed.is_some_and(is_after)) {
            return Some(Cause::Stale(
                format!("{what} has changed since Kyverno's last scan").into(),
            ));
        }
        if rescan.agreed_then {
            return Some(Cause::Stale(
                "the result depends on the time, and was the same then".into(),
            ));
        }
        if let Some(failure) = failed_lookup(&rescan.transcript) {
            return Some(failure);
        }
        let was_forbidden = pair
            .kyverno
            .is_some_and(|(it, _)| it.result == Outcome::Error && it.message.contains("forbidden"));
        was_forbidden.then(|| Cause::Unchecked("you may make a lookup that Kyverno may not".into()))
    }
}
