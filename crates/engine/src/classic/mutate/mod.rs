//! `mutate`: strategic merge, JSON patch and `foreach`, on the request's object or on targets.

mod anchors;
mod merge;
mod targets;

use kanon_api::classic as api;
use kanon_value::{Budget, FieldPath, Str, Value, yaml};

pub(super) use self::targets::Targets;
use super::prerequisites::{Loop, NotEntered, Prerequisites, present};
use super::variables::{Scope, Template};
use super::{Cause, Compiler, Fault};
use crate::budget::growth;
use crate::trace::Event;
use crate::{ObjectName, Outcome, patch};

#[derive(Debug)]
pub(super) enum Mutation {
    Merge(Template),
    FixedOperations(Vec<Value>),
    /// The text of a JSON patch, parsed once its variables are in.
    Operations(Template),
    ForEach(Vec<ForEach>),
}

#[derive(Debug)]
pub(super) struct ForEach {
    head: Loop,
    backwards: bool,
    mutation: Mutation,
}

struct PatchFields<'a> {
    merge: Option<&'a Value>,
    operations: &'a Str,
    foreach: &'a [api::ForEachMutation],
}

fn parse_operations(patch: Value, budget: &Budget<'_>) -> Result<Vec<Value>, Fault> {
    if let Some(text) = patch.as_str() {
        budget.spend(200 + 4 * text.len())?;
        budget.hold(yaml::weight(text))?;
    }
    let parsed = match patch.as_str() {
        Some(text) => yaml::parse(text).map_err(|error| {
            Fault::invalid(error).during("failed to convert patchesJSON6902 to JSON")
        })?,
        None => patch,
    };
    budget.spend_on_whole(&parsed)?;
    match parsed {
        Value::Null => Ok(Vec::new()),
        Value::List(operations) => Ok(operations.to_vec()),
        _ => Err(Fault::invalid("failed to decode patches: expected a list of operations")),
    }
}

impl Mutation {
    pub fn compile(source: &api::Mutation, path: &FieldPath, compiler: &mut Compiler) -> Self {
        let (merge, operations) = (source.patch_strategic_merge.as_ref(), &source.patches_json6902);
        Self::compile_fields(
            &PatchFields { merge, operations, foreach: &source.foreach },
            path,
            0,
            compiler,
        )
    }

    fn compile_fields(
        fields: &PatchFields<'_>,
        path: &FieldPath,
        depth: usize,
        compiler: &mut Compiler,
    ) -> Self {
        let location = |field: &str| format!("{}/{field}", if depth == 0 { "/mutate" } else { "" });
        if !fields.foreach.is_empty() {
            let compile = |(index, entry)| {
                ForEach::compile(entry, &path.join("foreach").join(index), depth, compiler)
            };
            return Self::ForEach(fields.foreach.iter().enumerate().map(compile).collect());
        }
        if let Some(merge) = fields.merge {
            compiler.note_overlay(merge);
            return Self::Merge(compiler.template_at(
                merge,
                &path.join("patchStrategicMerge"),
                &location("patchStrategicMerge"),
            ));
        }
        if fields.operations.is_empty() {
            compiler
                .error(path, "a mutation needs patchStrategicMerge, patchesJson6902 or foreach");
        }
        let path = path.join("patchesJson6902");
        let template = compiler.template_at(
            &fields.operations.clone().into(),
            &path,
            &location("patchesJson6902"),
        );
        compiler.note_json_patch(&template);
        match template.constant().map(|text| parse_operations(text.clone(), &compiler.budget)) {
            Some(Ok(operations)) => return Self::FixedOperations(operations),
            Some(Err(fault)) => compiler.error(&path, fault),
            None => {}
        }
        Self::Operations(template)
    }

    /// The outcome for `object`, and the object if it changed. `is_request_object` is false for a target.
    pub fn run(
        &self,
        object: &Value,
        is_request_object: bool,
        scope: Scope<'_>,
    ) -> (Outcome, Cause, Option<Value>) {
        let patched = self.apply(object, is_request_object, scope).and_then(|patched| {
            patch::check_size(&patched, scope.run.budget).map(|()| patched).map_err(Fault::fatal)
        });
        match patched {
            Ok(patched) if patched != *object => {
                scope
                    .run
                    .tracer
                    .record(|| Event::Mutated { before: object.clone(), after: patched.clone() });
                let mut name = ObjectName::of(&patched);
                if is_request_object
                    && name.namespace.is_empty()
                    && !scope.run.request.is_for_namespace()
                {
                    name.namespace = scope.run.request.namespace.clone();
                }
                (
                    Outcome::Pass,
                    Cause::Mutated { kind: patched.str_at(&["kind"]).into(), name },
                    Some(patched),
                )
            }
            Ok(_) if matches!(self, Self::ForEach(_)) => {
                (Outcome::Skip, Cause::NoElementChanged, None)
            }
            Ok(_) => (Outcome::Skip, Cause::Unchanged, None),
            Err(fault) => (Outcome::Error, Cause::Fault(fault), None),
        }
    }

    fn apply(
        &self,
        object: &Value,
        is_request_object: bool,
        scope: Scope<'_>,
    ) -> Result<Value, Fault> {
        let budget = scope.run.budget;
        let _working = budget.scope();
        let render = |template: &Template| {
            template.render(scope).map_err(|fault| fault.during("variable substitution failed"))
        };
        let operate = |operations: &[Value]| {
            patch::apply_leniently(object, operations, budget).map_err(Fault::invalid)
        };
        let patched = match self {
            Self::Merge(template) => match render(template)? {
                patch @ Value::Map(_) => anchors::resolve(&patch, object, budget).map_or_else(
                    || Ok(object.clone()),
                    |plain| merge::merge_object(object, &plain, budget),
                ),
                other => Err(Fault::invalid(format!(
                    "patchStrategicMerge must be a map, not {}",
                    other.type_name()
                ))),
            },
            Self::FixedOperations(operations) => operate(operations),
            Self::Operations(template) => parse_operations(render(template)?, budget)
                .and_then(|operations| operate(&operations)),
            Self::ForEach(loops) => {
                return loops.iter().try_fold(object.clone(), |current, each| {
                    // Each loop reads the object as the loops before it left it.
                    let updated = (is_request_object && current != *object)
                        .then(|| scope.with_object(&current));
                    each.apply(
                        current,
                        is_request_object,
                        updated.as_ref().map_or(scope, |frame| frame.scope()),
                    )
                });
            }
        };
        let patched = patched.map_err(|fault| fault.during("failed to patch resource"))?;

        if patched.as_map().is_some() {
            Ok(patched)
        } else {
            Err(Fault::invalid("the patched resource is not an object"))
        }
    }
}

impl ForEach {
    fn compile(
        source: &api::ForEachMutation,
        path: &FieldPath,
        depth: usize,
        compiler: &mut Compiler,
    ) -> Self {
        let prerequisites =
            Prerequisites::compile(&source.context, source.preconditions.as_ref(), path, compiler);
        let nested: Vec<_> = compiler.nested(source.foreach.as_ref(), &path.join("foreach"));
        let (merge, operations) = (source.patch_strategic_merge.as_ref(), &source.patches_json6902);
        Self {
            head: Loop::compile(&source.list, prerequisites, depth, path, compiler),
            // A merge moves its element to the front, so going backwards keeps the order.
            backwards: source
                .order
                .map_or(merge.is_some(), |order| order == api::ForEachOrder::Descending),
            mutation: Mutation::compile_fields(
                &PatchFields { merge, operations, foreach: &nested },
                path,
                depth + 1,
                compiler,
            ),
        }
    }

    fn apply(
        &self,
        object: Value,
        is_request_object: bool,
        scope: Scope<'_>,
    ) -> Result<Value, Fault> {
        let list = self.head.required_elements(scope)?;
        let original = object.clone();
        let apply = |current: &Value, inner: Scope<'_>| {
            // The budget counts the growth so far, and not the intermediate objects.
            let _scope = scope.run.budget.scope();
            scope.run.budget.hold(growth(&original, current))?;
            self.mutation.apply(current, is_request_object, inner)
        };
        let step = |current: Value, (index, element)| match self.head.enter(
            scope,
            index,
            element,
            |scope| apply(&current, scope),
        ) {
            Ok(patched) => patched,
            Err(NotEntered::Unmet(_)) => Ok(current),
            Err(NotEntered::Fault(fault)) => {
                Err(fault.during(format_args!("mutate.foreach[{index}]")))
            }
        };
        let patched = if self.backwards {
            present(&list).rev().try_fold(object, step)
        } else {
            present(&list).try_fold(object, step)
        };
        patched.map_err(|fault| fault.during("failed to mutate elements"))
    }
}
