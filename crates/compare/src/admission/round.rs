//! Compares the answers to one round, and finds out why they differ.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::SignedDuration;
use kanon_api::meta::ObjectReference;
use kanon_cluster::transcript::{Playback, Transcript};
use kanon_decisions::Record;
use kanon_decisions::shadow::{RoundAnswer, essence};
use kanon_engine::admission::route::Round;
use kanon_engine::admission::{AdmitOptions, Decision, Part, policies_refusing, policy_warning};
use kanon_engine::trace::{Event, Trace};
use kanon_engine::{
    Environment, Outcome, Policy, PolicyFamily, PolicyResult, Request, Stage, admit, patch,
};
use kanon_offline::world::Variables;
use kanon_telemetry::shortened;
use kanon_value::{Str, Value};

use super::rounds::LoggedRound;
use crate::changes::{failed_lookup, lookups_changed_at};
use crate::differences::Symptom;
use crate::{Cause, Finding, Kyverno, Result, Said};

/// Two engines do not hear of a changed policy at the same moment.
const TIME_TO_LOAD: SignedDuration = SignedDuration::from_secs(5);
const MESSAGE_BYTES: usize = 1024;
const SECRET_IS_HIDDEN: &str = "the log hides a Secret's data and annotations";
const LOOKUP_IS_PAST: &str =
    "the policy makes a lookup, and only a shadow gets the answer of that moment";

/// One round on which the engines differ, with a replay of it.
struct Disagreement<'a> {
    kyverno: &'a Kyverno,
    logged: &'a LoggedRound,
    record: Option<&'a Record>,
    theirs: RoundAnswer,
    ours: RoundAnswer,
    request: Request,
    decision: Decision,
    transcript: Transcript,
    events: Vec<Event>,
}

pub fn compare(
    kyverno: &Kyverno,
    logged: &LoggedRound,
    record: Option<&Record>,
) -> Result<Vec<Finding>> {
    let theirs = logged.answer();
    let shadowed = record.and_then(|it| it.shadow.as_ref()?.answer.clone());
    // An answer's digest leaves out a Secret's values, so only a replay can compare those.
    let hides_values = logged.request.kind.kind == "Secret" && !theirs.changed.is_empty();
    if shadowed.as_ref() == Some(&theirs) && !hides_values {
        return Ok(Vec::new());
    }
    let request = kyverno.world.complete(logged.request.clone())?;
    let trace = Trace::default();
    let decide = |environment: &dyn Environment, trace| {
        let options =
            AdmitOptions { part: Part::Round(logged.round), trace, ..AdmitOptions::default() };
        admit(&kyverno.chain, &request, environment, options)
    };
    let (variables, mut transcript) = (Variables::default(), Transcript::new(true));
    let mut decision = transcript.of(&kyverno.world.environment(&variables), |it| decide(it, None));
    let answer = |decision: &Decision| RoundAnswer::of(logged.round, &request, decision);
    if answer(&decision) != theirs {
        let then =
            decide(&Playback::new(logged.time, transcript.lookups()).environment(), Some(&trace));
        decision = if answer(&then) == theirs { then } else { decision };
    }
    let ours = shadowed.unwrap_or_else(|| answer(&decision));
    let names = match [&theirs, &ours].map(|it| it.refused_by.is_empty()) {
        [true, true] => &theirs.warned_by ^ &ours.warned_by,
        _ => &theirs.refused_by ^ &ours.refused_by,
    };
    let is_admitted = theirs.refused_by.is_empty() && ours.refused_by.is_empty();
    let has_other_object =
        is_admitted && (&theirs.object, &theirs.changed) != (&ours.object, &ours.changed);
    let found = Disagreement {
        kyverno,
        logged,
        record,
        theirs,
        ours,
        request,
        decision,
        transcript,
        events: trace.take(),
    };
    if names.is_empty() && !has_other_object {
        return Ok(Vec::from_iter(found.of_chance_agreement(hides_values)));
    }
    let of_policies = names.iter().map(|name| found.of_policy(name));
    Ok(of_policies.chain(has_other_object.then(|| found.of_object())).collect())
}

pub fn result_of(answer: &RoundAnswer, policy: &str) -> &'static str {
    match answer {
        _ if answer.refused_by.contains(policy) => "refused",
        _ if answer.warned_by.contains(policy) => "warned",
        _ if policy.is_empty() && !answer.changed.is_empty() => "mutated",
        _ => "admitted",
    }
}

/// The rule of `policy` that the shadow's record has first, with its message, and whether it is an error.
pub fn recorded(record: &Record, policy: &str) -> (Str, Str, bool) {
    let rule = record.rules.iter().find(|it| it.policy.rsplit('/').next() == Some(policy));
    rule.map(|it| (it.rule.clone(), it.message.clone(), it.outcome == "error")).unwrap_or_default()
}

/// Whether it names a field of a Secret that the log hides. The annotations that a mutation sets are compared.
fn may_read_hidden(policy: &Policy, round: Round) -> bool {
    let text = policy.document().at(&["spec"]).to_string().replace("metadata", "");
    text.contains("data") || round == Round::Validating && text.contains("annotations")
}

impl Disagreement<'_> {
    /// About whether the policies called `name` refuse or warn.
    fn of_policy(&self, name: &Str) -> Finding {
        let Self { logged, request, .. } = self;
        let refusals = logged
            .refusals
            .iter()
            .filter(|it| name.is_empty() || policies_refusing(it).contains(&name.as_str()));
        let warnings =
            logged.warnings.iter().filter(|it| policy_warning(it).unwrap_or_default() == name);
        let message = refusals.chain(warnings).next().map_or("", |it| part_about(it, name));
        let kyverno = Said { result: result_of(&self.theirs, name), message: self.safe(message) };
        let (rule, message, is_error) =
            self.record.map_or_else(|| self.replayed(name), |it| recorded(it, name));
        let kanon = Said { result: result_of(&self.ours, name), message: self.safe(&message) };
        let policies = self.kyverno.snapshot.set.policies().filter(|policy| {
            let own = policy.name();
            own.name == *name && (own.namespace.is_empty() || own.namespace == request.namespace)
        });
        let policies = Vec::from_iter(policies);
        let cause = match policies.as_slice() {
            [] if name.is_empty() => Cause::Unexplained(Str::default()),
            [] if self.kyverno.snapshot.stored.keys().any(|key| key.name.name == *name) => {
                Cause::Unchecked("kanon does not accept the policy".into())
            }
            [] => Cause::Stale("the policy is gone".into()),
            _ if self.record.is_some() && is_error && message.contains("forbidden") => {
                Cause::Unchecked("the shadow may not make a lookup of the policy".into())
            }
            _ => {
                let outcome = |said: &Said| if said.result == "admitted" { "pass" } else { "fail" };
                let ours = if is_error { "error" } else { outcome(&kanon) };
                self.cause(
                    &policies,
                    &rule,
                    (outcome(&kyverno), &kyverno.message),
                    (ours, &kanon.message),
                )
            }
        };
        self.finding(cause, name.clone(), rule, kyverno, kanon)
    }

    /// About what the mutations made of the object.
    fn of_object(&self) -> Finding {
        let Self { kyverno, logged, request, decision, .. } = self;
        let patched =
            decision.results.iter().filter(|it| it.patched.is_some()).map(|it| &it.policy);
        let candidates = [Stage::Mutate, Stage::VerifyImages]
            .map(|it| kyverno.snapshot.set.candidates(it, request));
        let mut seen = BTreeSet::new();
        let policies =
            patched.chain(candidates.into_iter().flatten()).filter(|it| seen.insert(it.id()));
        let policies = Vec::from_iter(policies.filter(|it| !it.kind().is_native()));
        let is_replayed = RoundAnswer::of(logged.round, request, decision) == self.ours;
        // A policy may copy a Secret's value from a lookup into any field.
        let shows_values = is_replayed
            && !self.is_secret()
            && policies.iter().all(|it| !it.traits().reads.lookups);
        let [theirs, ours] = [&logged.object, &decision.object].map(essence);
        let said = |answer: &RoundAnswer, own: &Value, other: &Value| {
            let message = match shows_values {
                true => Vec::from_iter(patch::diff(other, own).iter().map(describe)).join("; "),
                false => Vec::from_iter(answer.changed.iter().map(Str::as_str)).join(", "),
            };
            Said {
                result: result_of(answer, ""),
                message: shortened(message.into(), MESSAGE_BYTES),
            }
        };
        let (kyverno, kanon) =
            (said(&self.theirs, &theirs, &ours), said(&self.ours, &ours, &theirs));
        let varies = |policy: &&Arc<Policy>| {
            policy.traits().reads.random
                || policy.traits().reads.clock
                || policy.traits().reads.request_uid
        };
        let cause = match self.theirs.changed == self.ours.changed && policies.iter().any(varies) {
            true => Cause::Unchecked(
                "both set the same fields, and a policy uses the time or a random value".into(),
            ),
            false => self.cause(&policies, "", ("pass", ""), ("pass", "")),
        };
        let policy = if let [only] = policies.as_slice() {
            only.name().name.clone()
        } else {
            Str::default()
        };
        self.finding(cause, policy, Str::default(), kyverno, kanon)
    }

    /// If equal answers do not show that the engines agree.
    fn of_chance_agreement(&self, hides_values: bool) -> Option<Finding> {
        let Self { logged, decision, .. } = self;
        let unchecked = |policy: Str, reason: &str| {
            let said = Said { result: result_of(&self.theirs, &policy), message: Str::default() };
            self.finding(
                Cause::Unchecked(reason.into()),
                policy,
                Str::default(),
                said.clone(),
                said,
            )
        };
        if hides_values && essence(&logged.object) != essence(&decision.object) {
            return Some(unchecked(Str::default(), SECRET_IS_HIDDEN));
        }
        let mut replayed = decision.results.iter().filter(|_| self.record.is_none());
        replayed.find_map(|PolicyResult { policy, rules, .. }| {
            let has_failed = || {
                self.kyverno.cluster().is_none()
                    || failed_lookup(&self.transcript).is_some()
                    || rules.iter().any(|it| it.outcome == Outcome::Error)
            };
            let reason = match () {
                () if rules.is_empty() => return None,
                () if self.is_secret() && may_read_hidden(policy, logged.round) => SECRET_IS_HIDDEN,
                () if policy.traits().reads.lookups && has_failed() => LOOKUP_IS_PAST,
                () => return None,
            };
            Some(unchecked(policy.name().name.clone(), reason))
        })
    }

    fn replayed(&self, policy: &str) -> (Str, Str, bool) {
        let results = self.decision.results.iter().filter(|it| it.policy.name().name == policy);
        let mut objecting = results
            .flat_map(|it| &it.rules)
            .filter(|it| !matches!(it.outcome, Outcome::Pass | Outcome::Skip));
        objecting
            .next()
            .map(|it| (it.rule.clone(), it.message().into(), it.outcome == Outcome::Error))
            .unwrap_or_default()
    }

    fn is_secret(&self) -> bool {
        self.request.kind.kind == "Secret"
    }

    /// The log hides a Secret's data, but not in messages, where nothing then tells it apart.
    fn safe(&self, message: &str) -> Str {
        match self.is_secret() {
            true => Str::default(),
            false => {
                shortened(self.transcript.redactor([]).redact(message.trim().into()), MESSAGE_BYTES)
            }
        }
    }

    fn cause(
        &self,
        policies: &[&Arc<Policy>],
        rule: &str,
        kyverno: (&str, &str),
        kanon: (&str, &str),
    ) -> Cause {
        let Self { request, decision, .. } = self;
        if let Some(doubt) = policies.iter().find_map(|policy| self.doubt(policy)) {
            return doubt;
        }
        let patched = decision.results.iter().filter(|it| it.patched.is_some());
        let mutating =
            patched.filter(|it| it.policy.kind().family() == PolicyFamily::Mutating).count();
        let symptom = Symptom {
            rule,
            object: request.subject(),
            operation: Some(request.operation),
            mutation: (self.logged.round == Round::Mutating).then_some(mutating),
            kyverno,
            kanon,
            events: &self.events,
            is_stopped: decision.results.iter().any(|it| it.stop().is_some()),
        };
        match policies.iter().find_map(|policy| self.kyverno.explain(policy, &symptom)) {
            Some(name) => Cause::Deliberate(name),
            None if self.record.is_none()
                && policies.iter().any(|it| it.traits().reads.lookups) =>
            {
                Cause::Unchecked(LOOKUP_IS_PAST.into())
            }
            None => Cause::Unexplained(Str::default()),
        }
    }

    /// Why the two answers say nothing about the engines.
    fn doubt(&self, policy: &Policy) -> Option<Cause> {
        let Self { kyverno, logged, request, transcript, .. } = self;
        let reads = kyverno.snapshot.set.reads_of(policy);
        let age =
            kyverno.policy_changed_at(policy).map(|changed| logged.time.duration_since(changed));
        if let Some(shadowed) = self.record.and_then(|it| it.shadow.as_ref()) {
            return match age {
                Some(age) if age.abs() < TIME_TO_LOAD => {
                    Some(Cause::Stale("the policy was being changed".into()))
                }
                _ => (shadowed.late && reads.lookups)
                    .then(|| Cause::Unchecked("the shadow's lookup came after the write".into())),
            };
        }
        let is_newer = |changed: Option<_>| changed.is_some_and(|it| it > logged.time);
        let reads_namespace = reads.namespace_labels || reads.namespace_object;
        match () {
            () if age.is_some_and(|age| age < TIME_TO_LOAD) => {
                Some(Cause::Stale("the policy or an exception has changed since".into()))
            }
            () if is_newer(kyverno.namespace_changed_at(policy, &request.namespace)) => {
                Some(Cause::Stale("the Namespace has changed since".into()))
            }
            () if reads.lookups && is_newer(lookups_changed_at(transcript)) => {
                Some(Cause::Stale("an object that the policy looks up has changed since".into()))
            }
            () if self.is_secret() => Some(Cause::Unchecked(SECRET_IS_HIDDEN.into())),
            () if kyverno.cluster().is_none() && (reads.lookups || reads_namespace) => {
                Some(Cause::Unchecked("the policy reads the cluster, and there is none".into()))
            }
            () => failed_lookup(transcript).filter(|_| reads.lookups),
        }
    }

    fn finding(&self, cause: Cause, policy: Str, rule: Str, kyverno: Said, kanon: Said) -> Finding {
        let Request { kind, namespace, name, operation, user, .. } = &self.request;
        let resource = ObjectReference {
            api_version: kind.api_version().into(),
            kind: kind.kind.clone(),
            namespace: if kind.is_namespace() { Str::default() } else { namespace.clone() },
            name: if name.is_empty() { self.request.stable_name().into() } else { name.clone() },
            ..ObjectReference::default()
        };
        let request = format!("{operation} by {}", user.username).into();
        Finding {
            cause,
            policy,
            rule,
            resource,
            request,
            time: Some(self.logged.time),
            kyverno,
            kanon,
        }
    }
}

/// One operation of a JSON patch, as what its result has.
fn describe(operation: &Value) -> String {
    match (operation.str_at(&["path"]), operation.get("value")) {
        (path, Some(value)) => format!("{path} is {value}"),
        (path, None) => format!("there is no {path}"),
    }
}

/// What a refusal by several policies says of one.
fn part_about<'a>(refusal: &'a str, policy: &str) -> &'a str {
    if let Some((_, rules)) = refusal.split_once(&format!("\n{policy}:\n")) {
        let end = rules
            .match_indices('\n')
            .find(|(at, _)| !rules.get(at + 1..).is_some_and(|it| it.starts_with(' ')));
        return end.and_then(|(at, _)| rules.get(..at)).unwrap_or(rules);
    }
    let own = refusal.find(&format!("Policy {policy} ")).and_then(|at| refusal.get(at..));
    own.and_then(|it| it.split("; Policy ").next()).unwrap_or(refusal)
}
