//! GeneratingPolicy: the objects that should exist because of a trigger.

use kanon_api::cel::{GeneratingPolicySpec, Generation};
use kanon_cel::{Libraries, Type};
use kanon_value::{FieldPath, Value};

use super::cause::{Fault, Reason, SPEC};
use super::compiler::{Compiler, kyverno_libraries, spec_field};
use super::exception;
use super::expression::{Conditions, Expression, Scope};
use super::frame::{Dialect, Frame};
use super::template::Template;
use super::validating::Annotations;
use crate::evaluation::Run;
use crate::result::SERVER_FIELDS;
use crate::trace::Event;
use crate::{
    CloneSource, Effect, FailurePolicy, GroupVersionKind, KindSelector, LookupError, ObjectName,
    Outcome, ResourceName, RuleResult,
};

#[derive(Debug)]
enum Step {
    /// Calls `generator.Apply`.
    Expression(Expression),
    Template(Template),
}

#[derive(Debug)]
pub(super) struct Generating {
    conditions: Conditions,
    steps: Vec<Step>,
    annotations: Annotations,
}

impl Generating {
    pub fn compile(spec: &GeneratingPolicySpec, namespaced: bool) -> (Self, Compiler) {
        let generator =
            if namespaced { Libraries::NAMESPACED_GENERATOR } else { Libraries::GENERATOR };
        let mut compiler = Compiler::kyverno(
            kyverno_libraries(namespaced).without(Libraries::STRICT_LITERALS) | generator,
        );
        let conditions =
            compiler.conditions(&spec.match_conditions, &spec_field("matchConditions"));
        compiler.variables(&spec.variables, &spec_field("variables"));
        let entries = spec.generate.iter().enumerate();
        let steps = entries.filter_map(|(index, entry)| {
            Step::compile(&mut compiler, entry, &spec_field("generate").join(index))
        });
        let steps = steps.collect();
        (
            Self {
                conditions,
                steps,
                annotations: Annotations::compile(&mut compiler, &spec.audit_annotations),
            },
            compiler,
        )
    }

    pub fn run(&self, run: Run<'_>) -> Option<RuleResult> {
        let frame = Frame::new(run, Dialect::Kyverno);
        self.decide(&Scope::new(&frame)).unwrap_or_else(|fault| {
            Some(
                fault
                    .within("failed to evaluate policy")
                    .result(Outcome::Error, run.policy.name().name.clone()),
            )
        })
    }

    fn decide<'a>(&'a self, scope: &Scope<'a>) -> Result<Option<RuleResult>, Fault> {
        let run = scope.frame.run;
        if let Some(exempt) = exception::exemption(scope, FailurePolicy::Fail)? {
            return Ok(Some(exempt));
        }
        if self.conditions.first_false(scope)?.is_some() {
            run.tracer.record(|| Event::NoResult("the trigger does not meet the match conditions"));
            return Ok(None);
        }
        self.steps.iter().try_for_each(|step| step.run(scope))?;
        let properties = self.annotations.evaluate(scope)?;
        let result = Reason::Generated.result(Outcome::Pass, run.policy.name().name.clone(), &SPEC);
        Ok(Some(RuleResult { properties, effects: scope.frame.generated.take(), ..result }))
    }
}

impl Step {
    fn compile(compiler: &mut Compiler, entry: &Generation, path: &FieldPath) -> Option<Self> {
        match (entry.expression.is_empty(), &entry.template) {
            (false, None) => Some(Self::Expression(compiler.expression(
                &entry.expression,
                path.join("expression"),
                &[Type::Bool],
            ))),
            (true, Some(template)) => {
                Some(Self::Template(Template::compile(compiler, template, path)))
            }
            (false, Some(_)) => {
                compiler.error(path, "only one of expression or template may be set");
                None
            }
            (true, None) => {
                compiler.error(path, "one of expression or template must be set");
                None
            }
        }
    }

    fn run<'a>(&'a self, scope: &Scope<'a>) -> Result<(), Fault> {
        let template = match self {
            Self::Expression(expression) => return scope.run(expression).map(drop),
            Self::Template(template) => template,
        };
        let objects = template
            .render(scope)
            .map_err(|fault| fault.within("failed to render generation template"))?;
        (objects.iter().try_for_each(|object| {
            emit(scope.frame, object.str_at(&["metadata", "namespace"]), object)
        }))
        .map_err(|error| Fault::new(&template.path, error).within("failed to generate resources"))
    }
}

/// Notes that `object`, or each item if it is a list, should exist in `namespace`.
pub(super) fn emit(frame: &Frame<'_>, namespace: &str, object: &Value) -> Result<(), LookupError> {
    // A stored object with a field of that name is no list, and must not stand for other kinds.
    let is_list = object.str_at(&["metadata", "name"]).is_empty();
    let items = object.get("items").and_then(Value::as_list).filter(|_| is_list);
    for item in items.unwrap_or(std::slice::from_ref(object)) {
        let effect = generation(frame.run, namespace, item.clone())?;
        frame.run.budget.hold(effect.weight())?;
        frame.generated.borrow_mut().push(effect);
    }
    Ok(())
}

fn generation(run: Run<'_>, namespace: &str, mut object: Value) -> Result<Effect, LookupError> {
    let (kind, origin) = (GroupVersionKind::of(&object), ObjectName::of(&object));
    let selector = KindSelector::in_api_version(object.str_at(&["apiVersion"]), &kind.kind);
    // A kind that is not served yet is taken to be namespaced, as most are.
    let resource = run.access.resource(ResourceName::Kind(&selector));
    let resource =
        resource.unwrap_or_else(|_| crate::ApiResource { namespaced: true, ..Default::default() });
    let namespace = run.access.namespace_for(&resource, namespace)?;
    let is_stored = !object.str_at(&["metadata", "resourceVersion"]).is_empty();
    let uid = object.str_at(&["metadata", "uid"]).into();
    for field in SERVER_FIELDS {
        object.remove_at(&["metadata", field]);
    }
    // The garbage collector would delete a copy whose owners are in another namespace.
    if !origin.namespace.is_empty() && origin.namespace != namespace {
        object.remove_at(&["metadata", "ownerReferences"]);
    }
    match namespace {
        "" => drop(object.remove_at(&["metadata", "namespace"])),
        namespace => object.set_at(&["metadata", "namespace"], namespace),
    }
    Ok(Effect::Generate {
        object,
        source: is_stored.then_some(CloneSource { kind, name: origin, uid }),
    })
}
