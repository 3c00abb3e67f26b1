//! Why an exception did not apply.

use kanon_engine::Exception;
use kanon_engine::trace::{Event, ExceptionMiss};
use kanon_value::FieldPath;

use super::field::{PolicyContext, Role};
use super::steps::Steps;
use super::{ExceptionExplanation, Step, clause};

/// `events` are those between the exception's start and its end.
pub(super) fn explain(
    scene: &PolicyContext<'_>,
    exception: &Exception,
    events: &[Event],
    misses: &[ExceptionMiss],
) -> ExceptionExplanation {
    let field = |path: &FieldPath| scene.in_document(Role::Exception, exception.document(), path);
    let at = |keys: &[&str]| [field(&FieldPath::of(keys))];
    let hinted = |step, hint: String| Step { hint: Some(hint), ..step };
    let mut conditions = Steps::new(scene, Role::Exception, exception.document(), None);
    events.iter().for_each(|event| conditions.add(event));
    let mut conditions = conditions.finish();
    conditions.retain(|step| step.decisive);
    let mut reasons = Vec::new();
    for miss in misses {
        reasons.push(match miss {
            ExceptionMiss::Disabled => hinted(
                Step::decisive("exceptions are switched off", []),
                "the admission controller needs --enablePolicyException=true".into(),
            ),
            ExceptionMiss::WrongNamespace { honoured: None } => hinted(
                Step::decisive("no namespace's kyverno.io exceptions are honoured", []),
                "the admission controller needs --exceptionNamespace".into(),
            ),
            ExceptionMiss::WrongNamespace { honoured: Some(namespace) } => Step::decisive(
                format!("only the exceptions in namespace {namespace} are honoured"),
                at(&["metadata", "namespace"]),
            ),
            ExceptionMiss::Expired(end) => {
                Step::decisive(format!("it expired at {end}"), at(&["spec", "expiresAt"]))
            }
            ExceptionMiss::NotInBackground => {
                Step::decisive("it is not for scans", at(&["spec", "background"]))
            }
            ExceptionMiss::RuleNotListed { path, rule } => Step {
                hint: rule.starts_with("autogen-").then(|| {
                    format!("a controller has its own rule: list {rule:?} or \"autogen-*\"")
                }),
                ..Step::decisive(format!("it does not list the rule {rule}"), [field(path)])
            },
            ExceptionMiss::Mismatch(unmet) => clause::unmet(scene, unmet, field(&unmet.path)),
            ExceptionMiss::ConditionError { path, error } if conditions.is_empty() => {
                Step::decisive(format!("a condition fails: {}", scene.error(error)), [field(path)])
            }
            ExceptionMiss::ConditionFalse { .. } | ExceptionMiss::ConditionError { .. } => continue,
        });
    }
    if !misses.is_empty() {
        reasons.append(&mut conditions);
    }
    ExceptionExplanation { name: exception.name().to_string(), applies: misses.is_empty(), reasons }
}
