//! `mutate`: strategic merge, JSON patch and `foreach`, on the request's object or on targets.

mod anchors;
mod json_patch;
mod merge;
mod targets;

use kanon_api::classic as api;
use kanon_api::schema::Schema;
use kanon_value::{FieldPath, Str, Value};

use self::json_patch::JsonPatch;
pub(super) use self::targets::Targets;
use super::prerequisites::{Loop, NotEntered, Prerequisites, present};
use super::variables::{Scope, Template};
use super::{Cause, Compiler, Fault};
use crate::budget::growth;
use crate::{ObjectName, Outcome, patch};

#[derive(Debug)]
pub(super) enum Mutation {
    Merge(Template),
    Operations(JsonPatch),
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
        let (path, location) = (path.join("patchesJson6902"), location("patchesJson6902"));
        Self::Operations(JsonPatch::compile(fields.operations, &path, &location, compiler))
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
                scope.run.trace_mutation(object, &patched);
                let mut name = ObjectName::of(scope.run.owner.map_or(&patched, |it| it.run.object));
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
        let (api_version, kind) = scope.run.type_of(object);
        let schema = || Schema::of(api_version, kind);
        let patched = match self {
            Self::Merge(template) => {
                match template
                    .render(scope)
                    .map_err(|it| it.during("variable substitution failed"))?
                {
                    patch @ Value::Map(_) => anchors::resolve(&patch, object, budget).map_or_else(
                        || Ok(object.clone()),
                        |plain| merge::merge_object(object, &plain, schema(), budget),
                    ),
                    other => Err(Fault::invalid(format!(
                        "patchStrategicMerge must be a map, not {}",
                        other.type_name()
                    ))),
                }
            }
            Self::Operations(patch) => {
                let operations = patch.render(schema().as_ref(), scope)?;
                patch::apply_leniently(object, operations.list_at(&[]), budget)
                    .map_err(Fault::invalid)
            }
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
        let head = Loop::compile(&source.list, prerequisites, depth, path, compiler);
        let fields = PatchFields { merge, operations, foreach: &nested };
        let mutation = Mutation::compile_fields(&fields, path, depth + 1, compiler);
        // A merge moves its element to the front, and a removal moves up those after it. Going
        // backwards keeps the order, and the indexes.
        let moves_elements = merge.is_some()
            || matches!(&mutation, Mutation::Operations(it) if it.removes_by_variable);
        let backwards =
            source.order.map_or(moves_elements, |it| it == api::ForEachOrder::Descending);
        Self { head, backwards, mutation }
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
