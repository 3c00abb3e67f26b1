//! Writes exceptions for a refused resource, and checks them against admission.

use std::sync::Arc;

use jiff::Timestamp;
use kanon_advisor::exception::{Obstacle, Terms, draft, obstacles};
use kanon_advisor::explain::rendered;
use kanon_advisor::workload::{Answer, label};
use kanon_api::FieldError;
use kanon_api::meta::ObjectReference;
use kanon_engine::{ExceptionScope, ObjectName, Policy, checks};
use kanon_value::{Document, Str, Value};

use super::{Item, Simulation, overlay};

/// A mutation that sets a label at random makes every round's obstacles look new.
const MAX_ROUNDS: usize = 50;

#[derive(Debug, thiserror::Error)]
pub enum ExceptionError {
    #[error(transparent)]
    Simulation(#[from] crate::Error),
    #[error("a {0} has no metadata.name to select it by")]
    Nameless(Str),
    #[error("cannot write an exception for this resource")]
    Unwritable,
    #[error("the exception is not valid")]
    Invalid(Box<Document>, Vec<FieldError>),
    #[error("with an exception, {} {} still refuses {resource}: {message}", .policy.kind(), .policy.name())]
    StillRefused { policy: Arc<Policy>, resource: String, message: String },
    #[error("the exception {0} would cover other resources")]
    TooWide(ObjectName),
}

type Result<T> = std::result::Result<T, ExceptionError>;

/// Exceptions with which a resource is admitted, and a copy under another name is not.
pub struct CheckedExceptions {
    pub exceptions: Vec<Value>,
    /// Whether the resource makes Pods, which are then admitted too.
    pub makes_pods: bool,
}

pub struct ExceptionWriter<'a> {
    pub simulation: &'a Simulation,
    pub items: &'a [Item],
    pub expires_at: Timestamp,
    /// Whether failures that are only audited are waived too.
    pub audited: bool,
}

impl ExceptionWriter<'_> {
    /// `None` if `object` needs none.
    pub fn write(&self, object: &Value) -> Result<Option<CheckedExceptions>> {
        let resource = ObjectReference::of(object);
        let namespace = match &self.simulation.settings.exceptions {
            ExceptionScope::Namespace(honoured) => honoured.clone(),
            _ if resource.namespace.is_empty() => "default".into(),
            _ => resource.namespace.clone(),
        };
        let Self { expires_at, audited, .. } = *self;
        let terms = Terms { namespace, expires_at, audited, by_control: true };
        if obstacles(&self.answers(object, &[])?, &terms).is_empty() {
            return Ok(None);
        }
        if resource.name.is_empty() {
            return Err(ExceptionError::Nameless(resource.kind));
        }
        match self.waive(object, &terms) {
            // Some Pod security controls can only be waived with their whole rule.
            Err(ExceptionError::StillRefused { .. }) => {
                self.waive(object, &Terms { by_control: false, ..terms })
            }
            written => written,
        }
        .map(Some)
    }

    /// Waiving one rule can bring another into play, so this goes on while it meets new ones.
    fn waive(&self, object: &Value, terms: &Terms) -> Result<CheckedExceptions> {
        let mut rounds = vec![self.answers(object, &[])?];
        loop {
            let found = Vec::from_iter(rounds.iter().flat_map(|it| obstacles(it, terms)));
            let exceptions = draft(object, &found, terms);
            let items = exceptions.iter().map(compile).collect::<Result<Vec<_>>>()?;
            let answers = self.answers(object, &items)?;
            let remaining = obstacles(&answers, terms);
            if remaining.is_empty() {
                self.check_narrow(object, &items)?;
                let makes_pods = answers.iter().any(|answer| answer.submission.user.is_some());
                return Ok(CheckedExceptions { exceptions, makes_pods });
            }
            let is_waived = |it: &&Obstacle<'_>| found.iter().any(|known| known.is_like(it));
            let stuck = remaining.iter().find(is_waived);
            if let Some(Obstacle { submission, result, rule, .. }) =
                stuck.or(remaining.first().filter(|_| rounds.len() == MAX_ROUNDS))
            {
                return Err(ExceptionError::StillRefused {
                    policy: result.policy.clone(),
                    resource: label(&ObjectReference::of(&submission.object)),
                    message: rule.message(),
                });
            }
            rounds.push(answers);
        }
    }

    fn answers(&self, object: &Value, exceptions: &[Item]) -> Result<Vec<Answer>> {
        let runner = self.simulation.runner(&overlay(self.items, exceptions));
        Ok(self.simulation.answers(&runner, object)?)
    }

    /// A copy under another name must get nothing from the exceptions.
    fn check_narrow(&self, object: &Value, exceptions: &[Item]) -> Result<()> {
        let mut other = object.clone();
        other.set_at(&["metadata", "name"], format!("not{}", ObjectName::of(object).name));
        let names: Vec<_> = exceptions.iter().map(|(_, it)| ObjectName::of(&it.value)).collect();
        let answers = self.answers(&other, exceptions)?;
        let mut used =
            answers.iter().flat_map(Answer::rules).flat_map(|(_, rule)| &rule.exceptions);
        let too_wide = used.find(|name| names.contains(name));
        too_wide.map_or(Ok(()), |name| Err(ExceptionError::TooWide(name.clone())))
    }
}

/// Compiles and checks a draft, as a cluster would before it stores one.
fn compile(exception: &Value) -> Result<Item> {
    let (compiled, document) = kanon_engine::compile(exception)
        .zip(rendered(exception, "draft"))
        .ok_or(ExceptionError::Unwritable)?;
    let errors = compiled.as_ref().map_or_else(Clone::clone, checks::offline);
    match compiled {
        Ok(compiled) if errors.is_empty() => Ok((compiled, document)),
        _ => Err(ExceptionError::Invalid(Box::new(document), errors)),
    }
}
