//! A mutate rule as a MutatingPolicy.

mod json_patch;
mod merge;
mod operations;
mod targets;

use kanon_api::classic::{ForEachMutation, ForEachOrder, Mutation};
use kanon_api::schema::Type;
use kanon_engine::classic::{Anchor, has_markup};
use kanon_engine::{FieldError, Operation, PolicyFamily};
use kanon_value::{FieldPath, Value, value};

use self::json_patch::JsonPatch;
pub use self::merge::KEEPS_ORDER;
use self::merge::Merge;
use self::operations::{Operations, Place};
use super::cel::{self, Cel};
use super::conditions::{self, OnMissing};
use super::rule::{Drafts, Frame, SourceRule};
use super::selection::kinds::View;
use super::variables::loops::{self, Loop};
use super::variables::scope::Scope;
use super::variables::term::{Shape, is_identifier};

pub fn convert(rule: &SourceRule<'_>, mutation: &Mutation) -> Result<Drafts, FieldError> {
    if !mutation.targets.is_empty() {
        return targets::convert(rule, mutation);
    }
    let frame = |view| Frame::new(rule, view, |it| it != Operation::Delete);
    let usual = frame(rule.usual_view())?;
    let plain = as_configuration(&usual, mutation);
    // Kyverno's autogen does not move a JSON patch into the template.
    let frame = if plain.is_none() && usual.target.view == View::Autogen {
        frame(View::Workloads)?
    } else {
        usual
    };
    let base = frame.scope();
    let scope = frame.with_context(if plain.is_some() { base } else { base.with_variables() })?;
    let mutations = match plain {
        Some(object) => vec![
            value!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": object.pretty()}}),
        ],
        None => patches(mutation, &rule.path(&["mutate"]), &scope, &scope)?,
    };
    let policies = frame.policies(
        PolicyFamily::Mutating,
        value!({"mutations": mutations}),
        frame.conditions(&scope)?,
    );
    Ok(frame.finish(policies))
}

/// The patch as an apply configuration, if it only sets constants in the maps of built-in kinds.
fn as_configuration(frame: &Frame<'_>, mutation: &Mutation) -> Option<Cel> {
    fn object(patch: &Value, shape: &Shape, name: &str) -> Option<Cel> {
        let is_plain = |key: &str| Anchor::split(key).0.is_none() && !key.starts_with('$');
        let Some(fields) = patch.as_map() else {
            return (!matches!(patch, Value::Null | Value::List(_)) && shape.schema().is_some())
                .then(|| cel::literal(patch));
        };
        if fields.is_empty() || shape.schema()?.is_atomic() || !fields.keys().all(|it| is_plain(it))
        {
            return None;
        }
        let field = |(key, it): &(kanon_value::Str, Value)| {
            object(it, &shape.field(key), &format!("{name}.{key}"))
        };
        let values: Vec<Cel> = fields.iter().map(field).collect::<Option<_>>()?;
        match shape.kind() {
            Type::Map => {
                fields.values().all(|it| it.as_str().is_some()).then(|| cel::literal(patch))
            }
            Type::Object if fields.keys().all(|it| is_identifier(it)) => {
                Some(cel::record(name, fields.keys().map(|it| it.as_str()).zip(values)))
            }
            _ => None,
        }
    }
    let (target, patch) = (
        &frame.target,
        mutation.patch_strategic_merge.as_ref().filter(|_| mutation.foreach.is_empty())?,
    );
    let Shape::Schemas(schemas) = &target.shape else { return None };
    // Kyverno's autogen gives `Object.metadata` a type that does not fit.
    let is_moved = target.view == View::AsSent
        || target.view == View::Autogen && patch.get("metadata").is_none();
    let is_built_in =
        schemas.iter().all(|it| !it.type_name().is_empty()) && !target.has_subresources();
    let fits_each = schemas
        .iter()
        .all(|it| object(patch, &Shape::Schemas(vec![it.clone()]), "Object").is_some());
    object(patch, &target.shape, "Object")
        .filter(|_| is_moved && is_built_in && fits_each && !has_markup(patch))
}

/// The entries of `mutations`. `owner` is the scope whose object is patched.
fn patches(
    mutation: &Mutation,
    path: &FieldPath,
    scope: &Scope<'_>,
    owner: &Scope<'_>,
) -> Result<Vec<Value>, FieldError> {
    let mut patches = Vec::new();
    // Each loop reads the object as the loops before it left it, and so does each entry.
    for (index, each) in mutation.foreach.iter().enumerate() {
        let [scope, owner] = [scope, owner].map(|it| it.after_mutations(index));
        patches.push(for_each(each, &path.join("foreach").join(index), &scope, &owner, &[])?);
    }
    if mutation.foreach.is_empty() {
        let fields = (mutation.patch_strategic_merge.as_ref(), mutation.patches_json6902.as_str());
        patches.push(patch(fields, path, scope, owner, &[])?.0);
    }
    let entry =
        |list: Cel| value!({"patchType": "JSONPatch", "jsonPatch": {"expression": list.pretty()}});
    let entries = Vec::from_iter(patches.into_iter().filter_map(Operations::into_list).map(entry));
    if entries.is_empty() {
        Err(FieldError::new(path, "this mutation changes nothing"))
    } else {
        Ok(entries)
    }
}

/// The operations, and whether a loop around them goes backwards by default.
fn patch<'a>(
    (merge, operations): (Option<&'a Value>, &str),
    path: &FieldPath,
    scope: &'a Scope<'a>,
    owner: &'a Scope<'a>,
    heads: &'a [&'a Loop<'a>],
) -> Result<(Operations, bool), FieldError> {
    if let Some(patch) = merge {
        let (path, place, head) =
            (path.join("patchStrategicMerge"), Place::root(owner), heads.last().copied());
        return Ok((Merge { patch, path, place, scope, owner, head }.translate()?, true));
    }
    let translated = JsonPatch::parse(operations, scope, owner, heads).and_then(|patch| {
        let backwards = patch.removes_by_variable();
        Ok((patch.translate()?, backwards))
    });
    translated.map_err(|why| why.at(&path.join("patchesJson6902")))
}

fn for_each(
    each: &ForEachMutation,
    path: &FieldPath,
    scope: &Scope<'_>,
    owner: &Scope<'_>,
    outer: &[&Loop<'_>],
) -> Result<Operations, FieldError> {
    let head = Loop::enter(&each.list, &each.context, outer.len(), path, scope)?;
    let (heads, gate) = ([outer, &[&head]].concat(), path.join("preconditions"));
    let wanted =
        conditions::translate(each.preconditions.as_ref(), OnMissing::Error, &gate, &head.scope)?;
    let (changes, backwards) = match loops::nested::<ForEachMutation>(each.foreach.as_ref(), path)?
        .as_slice()
    {
        [] => patch(
            (each.patch_strategic_merge.as_ref(), &each.patches_json6902),
            path,
            &head.scope,
            owner,
            &heads,
        )?,
        [only] => {
            (for_each(only, &path.join("foreach").join(0), &head.scope, owner, &heads)?, false)
        }
        _ => {
            return Err(FieldError::new(
                &path.join("foreach"),
                "several loops inside one are not converted: each reads what the last one wrote",
            ));
        }
    };
    let backwards = each.order.map_or(backwards, |it| it == ForEachOrder::Descending);
    Ok(changes.when(&wanted).for_each(&head, &head.required_items(), backwards))
}
