//! What an evaluation found. Results are data; `Display` on a [`Cause`] gives Kyverno's wording.

use std::fmt;
use std::sync::Arc;

use kanon_value::{FieldPath, Str, Value, message};

use crate::{
    ApiResource, FailurePolicy, GroupVersionKind, Interruption, ObjectName, Outcome, Policy,
    PolicyFamily, Stage, Stop, cel_policy, classic, images,
};

/// What a failure does at admission. A classic `Enforce` is `deny`, and its `Audit` is `audit`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Actions {
    pub deny: bool,
    pub audit: bool,
    pub warn: bool,
}

impl Actions {
    pub const DENY: Self = Self { deny: true, audit: false, warn: false };
    pub const AUDIT: Self = Self { deny: false, audit: true, warn: false };
}

/// Why a rule came to its outcome.
#[derive(Clone, Debug)]
pub enum Cause {
    Classic(classic::Cause),
    Cel(cel_policy::Cause),
    Image(images::Cause),
    /// The outcome is an error, and says nothing about the object.
    Stopped(Stop),
    /// For a result that a caller adds to the engine's.
    Worded(Str),
}

impl Cause {
    /// The field of the resource that decided, where one did.
    pub fn resource_path(&self) -> Option<FieldPath> {
        match self {
            Self::Classic(cause) => cause.resource_path(),
            Self::Cel(_) | Self::Image(_) | Self::Stopped(_) | Self::Worded(_) => None,
        }
    }

    fn message(&self) -> String {
        message::abridged(match self {
            Self::Classic(cause) => cause as &dyn fmt::Display,
            Self::Cel(cause) => cause,
            Self::Image(cause) => cause,
            Self::Stopped(stop) => stop,
            Self::Worded(text) => text,
        })
    }
}

/// At most [`message::MAX_BYTES`] long.
impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message())
    }
}

/// What the API server sets on an object, and a copy must not carry.
pub(crate) const SERVER_FIELDS: [&str; 7] = [
    "uid",
    "selfLink",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "resourceVersion",
];

/// The object that a generated one is a copy of.
#[derive(Clone, Debug, PartialEq)]
pub struct CloneSource {
    pub kind: GroupVersionKind,
    pub name: ObjectName,
    pub uid: Str,
}

/// A write that a rule wants. The engine never makes one.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// `object` should exist. It has no `generate.kyverno.io` labels yet.
    Generate { object: Value, source: Option<CloneSource> },
    /// The stored `original` should become `patched`, which is equal to it if the rule changed nothing.
    MutateTarget { resource: ApiResource, original: Value, patched: Value },
    /// The request's object should be deleted.
    Delete,
}

impl Effect {
    /// The object that is created, changed or deleted, if there is one. `subject` is the request's.
    pub fn written<'a>(&'a self, subject: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Generate { object, .. } => Some(object),
            Self::MutateTarget { original, patched, .. } => {
                (original != patched).then_some(patched)
            }
            Self::Delete => Some(subject),
        }
    }
}

#[derive(Clone, Debug)]
pub struct RuleResult {
    /// Empty for a CEL policy, unless Kyverno names the result.
    pub rule: Str,
    pub outcome: Outcome,
    pub cause: Cause,
    pub actions: Actions,
    /// The field of the policy that decided.
    pub policy_path: Arc<FieldPath>,
    /// The exceptions that took the rule's place.
    pub exceptions: Vec<ObjectName>,
    /// Those that applied and let it run: they allow some images, values or Pod security controls.
    pub partial_exceptions: Vec<ObjectName>,
    /// Whether the rule would object without them. Only [`crate::assess_exceptions`] sets it.
    pub needs_exceptions: Option<bool>,
    /// For the report: `reportProperties`, audit annotations, the binding, Pod security controls.
    pub properties: Vec<(Str, Str)>,
    pub effects: Vec<Effect>,
    /// The stage of the classic `mutate` or `generate` body that gave this. It is `None` for a rule
    /// that got no further than its context or its preconditions.
    pub body: Option<Stage>,
    /// Whether the request is refused because of this. Only [`crate::admit`] sets it.
    pub refuses: bool,
}

impl RuleResult {
    pub fn new(
        rule: Str,
        outcome: Outcome,
        cause: Cause,
        actions: Actions,
        policy_path: Arc<FieldPath>,
    ) -> Self {
        Self {
            rule,
            outcome,
            cause,
            actions,
            policy_path,
            exceptions: Vec::new(),
            partial_exceptions: Vec::new(),
            needs_exceptions: None,
            properties: Vec::new(),
            effects: Vec::new(),
            body: None,
            refuses: false,
        }
    }

    /// Whether this result of a policy of `family` refuses a request. `is_late` says that the deadline
    /// of the lookups has passed.
    pub fn blocks(
        &self,
        family: PolicyFamily,
        stage: Stage,
        failure_policy: FailurePolicy,
        is_late: bool,
    ) -> bool {
        // The stages after validation run once the request is admitted.
        if !self.actions.deny || stage > Stage::Validate {
            return false;
        }
        match self.outcome {
            Outcome::Fail => true,
            Outcome::Error if failure_policy == FailurePolicy::Fail => true,
            // The failure policy of these kinds covers only a webhook or registry that does not answer.
            Outcome::Error => {
                let is_validating =
                    matches!(family, PolicyFamily::Validating | PolicyFamily::ImageValidating);
                is_validating && !(is_late || self.is_outage() || self.interruption().is_some())
            }
            Outcome::Pass | Outcome::Warn | Outcome::Skip => false,
        }
    }

    pub fn has_exceptions(&self) -> bool {
        self.all_exceptions().next().is_some()
    }

    pub fn all_exceptions(&self) -> impl Iterator<Item = &ObjectName> {
        self.exceptions.iter().chain(&self.partial_exceptions)
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.iter().find(|(other, _)| other == key).map(|(_, value)| value.as_str())
    }

    /// Whether an ImageValidatingPolicy got no answer from a registry or a signing service.
    pub fn is_outage(&self) -> bool {
        matches!(self.cause, Cause::Image(images::Cause::Outage(_)))
    }

    /// Kyverno's message for this result.
    pub fn message(&self) -> String {
        self.cause.message()
    }

    /// Why the rule has no verdict, if it ran out of its budget or was interrupted.
    pub fn stop(&self) -> Option<Stop> {
        if let Cause::Stopped(stop) = self.cause { Some(stop) } else { None }
    }

    /// What [`crate::Environment::proceed`] answered, if that ended the rule.
    pub fn interruption(&self) -> Option<Interruption> {
        if let Stop::Interrupted(interruption) = self.stop()? { Some(interruption) } else { None }
    }

    /// About the bytes that this holds.
    pub fn weight(&self) -> usize {
        let properties = self.properties.iter().map(|(key, text)| 48 + key.len() + text.len());
        let cause = match &self.cause {
            Cause::Classic(cause) => cause.weight(),
            Cause::Cel(cause) => cause.weight(),
            Cause::Image(_) | Cause::Worded(_) => self.message().len(),
            Cause::Stopped(_) => 0,
        };
        size_of::<Self>()
            + cause
            + 2 * size_of::<ObjectName>() * self.all_exceptions().count()
            + properties.sum::<usize>()
            + self.effects.iter().map(Effect::weight).sum::<usize>()
    }
}

/// One policy's results in one stage. A rule that does not match has none.
#[derive(Clone, Debug)]
pub struct PolicyResult {
    pub policy: Arc<Policy>,
    pub stage: Stage,
    pub rules: Vec<RuleResult>,
    /// The request's object after this policy, if the policy changed it.
    pub patched: Option<Value>,
}

impl PolicyResult {
    pub fn has(&self, outcome: Outcome) -> bool {
        self.rules.iter().any(|rule| rule.outcome == outcome)
    }

    /// Why some rule has no verdict, if one ran out of its budget or was interrupted.
    pub fn stop(&self) -> Option<Stop> {
        self.rules.iter().find_map(RuleResult::stop)
    }

    pub fn has_exceptions(&self) -> bool {
        self.rules.iter().any(RuleResult::has_exceptions)
    }

    pub fn refuses(&self) -> bool {
        self.rules.iter().any(|rule| rule.refuses)
    }

    pub fn is_of(&self, policy: &Policy, stage: Stage) -> bool {
        self.stage == stage && self.policy.id() == policy.id()
    }
}
