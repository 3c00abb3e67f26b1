//! `mutate`: strategic merge, JSON patch and `foreach`, on the request's object or on targets.

mod anchors;
mod draft;
mod json_patch;
mod merge;
mod targets;

use kanon_api::classic as api;
use kanon_api::schema::Schema;
use kanon_value::budget::Pins;
use kanon_value::{Budget, Exhausted, FieldPath, Str, Value};

use self::draft::Draft;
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

/// What patches may add to an object before its growth is first measured.
const UNMEASURED_BYTES: usize = 64 << 10;

/// An object, and what the patches so far have made of it.
struct Work<'a> {
    original: &'a Value,
    draft: Draft,
    /// What the last patch put in, which `pins` does not count yet.
    added: usize,
    /// At least the bytes by which the draft has grown: the intermediate objects do not count.
    pins: Pins<'a>,
    /// After this many more bytes, what has been overwritten or removed is taken off `pins`.
    until_measured: usize,
    budget: &'a Budget<'a>,
}

impl<'a> Work<'a> {
    fn new(original: &'a Value, budget: &'a Budget<'a>) -> Self {
        let (draft, pins) = (Draft::Value(original.clone()), budget.pins());
        Self { original, draft, added: 0, pins, until_measured: UNMEASURED_BYTES, budget }
    }

    /// Measuring passes over the object, so it waits for patches of a quarter of that size.
    fn hold_growth(&mut self) -> Result<(), Exhausted> {
        let mut bytes = std::mem::take(&mut self.added);
        if bytes <= self.until_measured {
            self.until_measured -= bytes;
        } else {
            let current = self.draft.to_value(self.budget);
            (bytes, self.pins) = (growth(self.original, &current), self.budget.pins());
            self.until_measured = UNMEASURED_BYTES.max(current.weight() / 4);
        }
        let held = self.budget.scope();
        self.budget.hold(bytes).map(|()| self.pins.take(held))
    }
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
        let mut work = Work::new(object, scope.run.budget);
        let patched = self.apply(&mut work, is_request_object, scope).and_then(|()| {
            let patched = work.draft.to_value(scope.run.budget);
            patch::check_size(object, &patched, scope.run.budget)
                .map(|()| patched)
                .map_err(Fault::fatal)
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
        work: &mut Work<'_>,
        is_request_object: bool,
        scope: Scope<'_>,
    ) -> Result<(), Fault> {
        let budget = scope.run.budget;
        let _working = budget.scope();
        let prepare = |work: &mut Work<'_>| {
            work.hold_growth()?;
            let header = work.draft.header(budget);
            let (api_version, kind) = scope.run.type_of(&header);
            Ok::<_, Fault>(Schema::of(api_version, kind))
        };
        let failed = |fault: Fault| fault.during("failed to patch resource");
        match self {
            Self::Merge(template) => {
                let schema = prepare(work)?;
                let patch = template
                    .render(scope)
                    .map_err(|it| it.during("variable substitution failed"))?;
                if patch.as_map().is_none() {
                    let cause =
                        format!("patchStrategicMerge must be a map, not {}", patch.type_name());
                    return Err(failed(Fault::invalid(cause)));
                }
                if let Some(plain) = anchors::resolve(&patch, &mut work.draft, budget) {
                    let object = std::mem::take(&mut work.draft);
                    work.draft =
                        merge::merge_object(object, &plain, schema, budget).map_err(failed)?;
                    work.added = plain.weight();
                }
            }
            Self::Operations(patch) => {
                let operations = patch.render(prepare(work)?.as_ref(), scope)?;
                // With the draft gone the object is not shared, and is changed in place.
                let object = std::mem::take(&mut work.draft).to_value(budget);
                let (patched, added) =
                    patch::apply_leniently(object, operations.list_at(&[]), budget)
                        .map_err(|it| failed(Fault::invalid(it)))?;
                if patched.as_map().is_none() {
                    return Err(Fault::invalid("the patched resource is not an object"));
                }
                work.draft = Draft::Value(patched);
                work.added = added;
            }
            Self::ForEach(loops) => {
                let before =
                    (is_request_object && loops.len() > 1).then(|| work.draft.to_value(budget));
                for each in loops {
                    // Each loop reads the object as the loops before it left it.
                    let updated = before.as_ref().and_then(|before| {
                        let current = work.draft.to_value(budget);
                        (current != *before).then(|| scope.with_object(&current))
                    });
                    let scope = updated.as_ref().map_or(scope, |frame| frame.scope());
                    each.apply(work, is_request_object, scope)?;
                }
            }
        }
        Ok(())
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
        work: &mut Work<'_>,
        is_request_object: bool,
        scope: Scope<'_>,
    ) -> Result<(), Fault> {
        let list = self.head.required_elements(scope)?;
        let step = |(index, element)| {
            let apply = |inner: Scope<'_>| self.mutation.apply(work, is_request_object, inner);
            match self.head.enter(scope, index, element, apply) {
                Ok(outcome) => outcome,
                Err(NotEntered::Unmet(_)) => Ok(()),
                Err(NotEntered::Fault(fault)) => {
                    Err(fault.during(format_args!("mutate.foreach[{index}]")))
                }
            }
        };
        let outcome = if self.backwards {
            present(&list).rev().try_for_each(step)
        } else {
            present(&list).try_for_each(step)
        };
        outcome.map_err(|fault| fault.during("failed to mutate elements"))
    }
}
