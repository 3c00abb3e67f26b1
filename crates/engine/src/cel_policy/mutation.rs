//! One entry of `mutations`: an apply configuration or a JSON patch.

use kanon_api::admission::{self, MatchResources, PatchType};
use kanon_cel::Type;
use kanon_value::{Budget, Value};

use super::cause::Fault;
use super::compiler::{Compiler, spec_field};
use super::expression::{Expression, Scope};
use super::merge::{self, Atomics};
use crate::budget::growth;
use crate::patch::{self, PatchError};

#[derive(Debug)]
pub(super) struct Mutation {
    patch_type: PatchType,
    expression: Expression,
}

impl Mutation {
    /// `constraints` select the objects that will be mutated.
    pub fn compile_all(
        compiler: &mut Compiler,
        mutations: &[admission::Mutation],
        constraints: Option<&MatchResources>,
    ) -> Vec<Self> {
        let mut compiled = Vec::new();
        for (index, mutation) in mutations.iter().enumerate() {
            let patch_type = mutation.patch_type;
            let (field, patch, result) = match patch_type {
                PatchType::JsonPatch => {
                    ("jsonPatch", &mutation.json_patch, Type::list(Type::json_patch()))
                }
                PatchType::ApplyConfiguration => {
                    compiler.reads.lookups |= constraints.is_none_or(merge::may_need_definitions);
                    (
                        "applyConfiguration",
                        &mutation.apply_configuration,
                        Type::apply_configuration(),
                    )
                }
            };
            let path = spec_field("mutations").join(index).join(field);
            match patch {
                Some(patch) => {
                    let expression =
                        compiler.expression(&patch.expression, path.join("expression"), &[result]);
                    expression.program.iter().for_each(|it| compiler.reads.note_patch(it));
                    compiled.push(Self { patch_type, expression });
                }
                None => compiler.error(&path, format!("required when patchType is {patch_type}")),
            }
        }
        compiled
    }

    /// What `object`, which `scope` must be showing, becomes.
    pub fn apply<'a>(
        &'a self,
        scope: &Scope<'a>,
        object: &Value,
        atomics: Atomics,
    ) -> Result<Value, Fault> {
        let (run, path) = (scope.frame.run, &self.expression.path);
        let output = scope.run(&self.expression)?;
        let patch = scope.to_json(output).map_err(|error| Fault::new(path, error));
        run.budget.check().map_err(|error| Fault::new(path, error))?;
        output
            .check_object_names()
            .map_err(|error| Fault::new(path, error).within("type mismatch"))?;
        let mut patch = patch?;
        let has_autogen = run.policy.as_cel().is_some_and(|it| it.selections().len() > 1);
        if let Some(operations) = patch.as_list_mut().filter(|_| has_autogen) {
            operations.retain(|operation| !is_already_added(object, operation, run.budget));
        }
        let mutated = match self.patch_type {
            PatchType::JsonPatch => json_patch(object, patch, run.budget)
                .map_err(|error| Fault::new(path, error).within("JSON Patch"))?,
            PatchType::ApplyConfiguration => merge::apply(&run, object, &patch, atomics)
                .map_err(|error| Fault::new(path, error).within("error applying patch"))?,
        };
        patch::check_size(object, &mutated, run.budget).map_err(|error| Fault::new(path, error))?;
        scope.pay_for_copy(&self.expression, growth(object, &mutated))?;
        if mutated.as_map().is_none() {
            return Err(Fault::new(
                path,
                format_args!("the patch turns the object into a {}", mutated.type_name()),
            ));
        }
        if run.tracer.is_on() && !scope.frame.has_seen_secret() {
            run.trace_mutation(object, &mutated);
        }
        Ok(mutated)
    }
}

/// Whether `operation` adds a named item that its list has. A Pod gets what was added to its
/// template, and would be invalid with a second container or volume of that name.
fn is_already_added(object: &Value, operation: &Value, budget: &Budget<'_>) -> bool {
    fn includes(whole: &Value, part: &Value) -> bool {
        match (whole, part) {
            (Value::Map(_), Value::Map(part)) => {
                part.iter().all(|(key, field)| includes(whole.at(&[key]), field))
            }
            (Value::List(whole), Value::List(part)) => {
                whole.len() >= part.len()
                    && whole.iter().zip(part.iter()).all(|it| includes(it.0, it.1))
            }
            _ => whole == part,
        }
    }
    let added = operation.at(&["value"]);
    let Some(name) = added.get("name").filter(|_| operation.str_at(&["op"]) == "add") else {
        return false;
    };
    let (list, _) = operation.str_at(&["path"]).rsplit_once('/').unwrap_or_default();
    let items = list.split('/').skip(1).try_fold(object, |parent, key| match parent.as_list() {
        Some(items) => items.get(key.parse::<usize>().ok()?),
        None => parent.get(key),
    });
    let items = items.and_then(Value::as_list).filter(|it| budget.spend(it.len()).is_ok());
    // Of two variables with one name, the last counts.
    let namesake = items.and_then(|items| items.iter().rfind(|it| it.get("name") == Some(name)));
    namesake.is_some_and(|it| includes(it, added))
}

/// As Kubernetes patches: a `test` that fails leaves the object as it is, and `replace` may name a key
/// that is not there yet.
fn json_patch(object: &Value, mut patch: Value, budget: &Budget<'_>) -> Result<Value, PatchError> {
    for operation in patch.as_list_mut().into_iter().flatten() {
        let key = operation.str_at(&["path"]).rsplit_once('/').map(|(_, key)| key);
        if operation.str_at(&["op"]) == "replace"
            && key.is_some_and(|key| key != "-" && key.parse::<i64>().is_err())
        {
            operation.set_at(&["op"], "add");
        }
    }
    match patch::apply_within(object, patch.as_list().unwrap_or_default(), budget) {
        Err(PatchError::TestFailed(_)) => Ok(object.clone()),
        patched => patched,
    }
}
