//! One call of a webhook, and what its record says.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_cluster::transcript::Transcript;
use kanon_engine::admission::route::ResourceRoute;
use kanon_engine::admission::{AdmissionChain, warns};
use kanon_engine::{Operation, Outcome, PolicyResult, Request, RuleResult};
use kanon_telemetry::{Redactor, shortened};
use kanon_value::{Str, Value};
use rustc_hash::FxBuildHasher;

use crate::record::RecordedObject;
use crate::{DecisionResult, Record, RuleRecord};

/// With these, a line stays below the 16 KiB at which container runtimes split one.
const MOST_RULES: usize = 32;
const MESSAGES_BYTES: usize = 6 << 10;
const MESSAGE_BYTES: usize = 1 << 10;
const MOST_EXCEPTIONS: usize = 8;
/// More than a stored name has. A refused one may be of any length.
const NAME_BYTES: usize = 320;
/// The calls of one write are sampled alike if they fall into one such period.
const SAMPLING_SECONDS: i64 = 10;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub request: &'a Request,
    /// After the mutations.
    pub object: &'a Value,
    pub refusal: Option<&'a str>,
    /// Why there was no answer at all.
    pub failure: Option<&'a str>,
    pub warnings: &'a [String],
    pub patch: &'a [Value],
    pub results: &'a [PolicyResult],
    pub elapsed: Duration,
}

/// What a decision of policies rested on, besides the request.
pub struct Evidence {
    pub chain: Arc<AdmissionChain>,
    pub route: ResourceRoute,
    pub has_roles: bool,
    pub has_managed_fields: bool,
    pub clock: Timestamp,
    /// Whether the deadline had passed.
    pub is_late: bool,
    pub transcript: Transcript,
}

impl<'a> Call<'a> {
    fn rules(self) -> impl Iterator<Item = (DecisionResult, &'a PolicyResult, &'a RuleResult)> {
        let all = self.results.iter().flat_map(|it| it.rules.iter().map(move |rule| (it, rule)));
        all.filter_map(move |(policy, rule)| {
            let result = match rule.outcome {
                _ if rule.refuses => DecisionResult::Refused,
                Outcome::Error => DecisionResult::Error,
                _ if !self.warnings.is_empty() && warns(policy, rule) => DecisionResult::Warned,
                _ if self.refusal.is_none() && rule.has_exceptions() => DecisionResult::Excepted,
                _ => return None,
            };
            Some((result, policy, rule))
        })
    }

    pub(crate) fn result(self) -> DecisionResult {
        let of_answer = match self {
            Self { refusal: Some(_), .. } => DecisionResult::Refused,
            Self { failure: Some(_), .. } => DecisionResult::Error,
            Self { warnings: [_, ..], .. } => DecisionResult::Warned,
            _ => DecisionResult::Admitted,
        };
        self.rules().map(|(result, ..)| result).fold(of_answer, Ord::min)
    }

    /// Whether a replay can come to the same answer: it was the policies' own.
    pub(crate) fn is_replayable(self) -> bool {
        self.refusal.is_none() || self.results.iter().any(PolicyResult::refuses)
    }

    /// From 0 to below 1, and the same in every replica.
    pub(crate) fn sample(self, now: Timestamp) -> f64 {
        let Request { user, operation, resource, namespace, .. } = self.request;
        let period = now.as_second() / SAMPLING_SECONDS;
        let write =
            (period, &user.username, operation, resource, namespace, self.request.stable_name());
        fastrand::Rng::with_seed(FxBuildHasher.hash_one(write)).f64()
    }

    /// Equal for a controller's attempts at the same write. A person's attempts each count.
    pub(crate) fn repeat_key(self, hasher: &impl BuildHasher) -> Option<u64> {
        let request = self.request;
        let Request { user, operation, resource, subresource, namespace, dry_run, .. } = request;
        if !user.username.starts_with("system:") {
            return None;
        }
        let state = &mut hasher.build_hasher();
        (&user.username, operation, resource, subresource, namespace, dry_run).hash(state);
        (request.stable_name(), self.result()).hash(state);
        if *operation == Operation::Create && request.owning_workload().is_some() {
            // They come from one template, and differ in what the API server makes up.
            request.object.at(&["metadata", "ownerReferences"]).hash(state);
        } else {
            let (subject, metadata) = (request.subject(), request.subject().at(&["metadata"]));
            let fields = subject.as_map().into_iter().flatten();
            fields.filter(|(key, _)| key != "metadata").for_each(|field| field.hash(state));
            (metadata.at(&["labels"]), metadata.at(&["annotations"])).hash(state);
        }
        for (result, policy, rule) in self.rules() {
            (result, policy.policy.id(), &rule.rule).hash(state);
            rule.all_exceptions().for_each(|exception| exception.hash(state));
        }
        Some(state.finish())
    }

    pub(crate) fn record(self, id: Str, redactor: &Redactor) -> Record {
        let mut rules = Vec::from_iter(self.rules());
        rules.sort_by_key(|(result, ..)| *result);
        let omitted_rules = rules.len().saturating_sub(MOST_RULES);
        rules.truncate(MOST_RULES);
        let longest = (MESSAGES_BYTES / rules.len().max(1)).min(MESSAGE_BYTES);
        let text = |message: &str| shortened(redactor.redact(message.trim().into()), longest);
        let result = self.result();
        let answered = self.refusal.or(self.failure).or(self.warnings.first().map(String::as_str));
        let is_explained = rules.first().is_some_and(|(first, ..)| *first == result);
        let rule_record = |(result, PolicyResult { policy, .. }, rule): (_, &_, &RuleResult)| {
            let metadata = policy.document().at(&["metadata"]);
            let exceptions = rule.all_exceptions().take(MOST_EXCEPTIONS);
            RuleRecord {
                result,
                outcome: rule.outcome.as_str().into(),
                policy_kind: policy.kind().as_str().into(),
                policy: policy.name().to_string().into(),
                policy_uid: metadata.str_at(&["uid"]).into(),
                policy_generation: metadata.at(&["generation"]).as_i64().unwrap_or_default(),
                rule: name(if policy.kind().has_rules() { &rule.rule } else { "" }),
                message: text(&rule.message()),
                exceptions: exceptions.map(|it| it.to_string().into()).collect(),
                exceptions_needed: rule.needs_exceptions,
            }
        };
        let (request, time) = (self.request, crate::now());
        let workload = request.owning_workload().map(|(kind, owner)| format!("{kind}/{owner}"));
        Record {
            schema: Record::SCHEMA.into(),
            id,
            time,
            last_time: time,
            count: 1,
            result,
            cluster: Str::default(),
            replica: Str::default(),
            user: name(&request.user.username),
            operation: request.operation.as_str().into(),
            dry_run: request.dry_run,
            object: RecordedObject {
                api_version: name(&request.kind.api_version()),
                kind: name(&request.kind.kind),
                namespace: name(&request.namespace),
                name: name(if request.name.is_empty() {
                    request.stable_name()
                } else {
                    &request.name
                }),
                subresource: name(&request.subresource),
            },
            workload: name(&workload.unwrap_or_default()),
            message: answered.filter(|_| !is_explained).map(text).unwrap_or_default(),
            rules: rules.into_iter().map(rule_record).collect(),
            omitted_rules,
            duration_ms: self.elapsed.as_micros() as f64 / 1000.0,
            kept: false,
            shadow: None,
        }
    }
}

/// PostgreSQL takes no NUL in a text.
fn name(text: &str) -> Str {
    shortened(text.replace('\0', "\u{fffd}").into(), NAME_BYTES)
}
