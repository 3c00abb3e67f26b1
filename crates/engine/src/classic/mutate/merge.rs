//! Strategic merge, with the order of list elements that kustomize, and so Kyverno, gives.

use kanon_api::schema::{ListType, Schema};
use kanon_value::{Budget, Map, Str, Value};

use super::draft::{Draft, Items, text_of};
use crate::classic::Fault;

const DIRECTIVE: &str = "$patch";

#[derive(PartialEq)]
enum Directive {
    Merge,
    Replace,
    Delete,
}

impl Directive {
    fn of(patch: &Value) -> Result<Self, Fault> {
        match patch.get(DIRECTIVE).map(|directive| directive.as_str().unwrap_or_default()) {
            None | Some("merge") => Ok(Self::Merge),
            Some("replace") => Ok(Self::Replace),
            Some("delete") => Ok(Self::Delete),
            Some(other) => Err(Fault::invalid(format!("unknown patch strategy '{other}'"))),
        }
    }
}

pub(super) fn merge_object(
    object: Draft,
    patch: &Value,
    schema: Option<Schema>,
    budget: &Budget<'_>,
) -> Result<Draft, Fault> {
    budget.spend_on_whole(patch)?;
    merge(object, patch, schema, budget)?
        .ok_or_else(|| Fault::invalid("the patch deletes the whole object"))
}

/// `None` removes the field.
fn merge(
    old: Draft,
    patch: &Value,
    schema: Option<Schema>,
    budget: &Budget<'_>,
) -> Result<Option<Draft>, Fault> {
    match (&old, patch) {
        (_, Value::Null) => Ok(None),
        (Draft::Value(Value::Null | Value::Map(_)) | Draft::Map(_), Value::Map(fields)) => {
            merge_map(old, patch, fields, schema, budget)
        }
        (Draft::Value(Value::Null | Value::List(_)) | Draft::List(_), Value::List(items)) => {
            match schema.filter(Schema::patch_merges) {
                Some(schema) => merge_list(old, items, &schema, budget),
                None => Ok(Some(Draft::Value(patch.clone()))),
            }
        }
        (Draft::Value(old), _) if old.is_scalar() && patch.is_scalar() => {
            Ok(Some(Draft::Value(patch.clone())))
        }
        _ => Err(Fault::invalid(format!(
            "wrong node kind: cannot merge {} into {}",
            patch.type_name(),
            old.to_value(budget).type_name()
        ))),
    }
}

fn merge_map(
    mut old: Draft,
    patch: &Value,
    fields: &Map,
    schema: Option<Schema>,
    budget: &Budget<'_>,
) -> Result<Option<Draft>, Fault> {
    let own_schema =
        |object: &Value| Schema::of(object.str_at(&["apiVersion"]), object.get("kind")?.as_str()?);
    let schema = schema.or_else(|| own_schema(&old.header(budget))).or_else(|| own_schema(patch));
    match Directive::of(patch)? {
        Directive::Delete => return Ok(None),
        Directive::Merge if old.fields().is_some() => {}
        Directive::Merge | Directive::Replace => old = Draft::Value(Value::empty_map()),
    }
    let Some(merged) = old.fields() else { return Ok(None) };
    for (key, value) in fields.iter().filter(|(key, _)| key != DIRECTIVE) {
        budget.spend(8)?;
        let inner = schema.as_ref().and_then(|schema| schema.field(key));
        let field = merged.field(key);
        *field = merge(field.take().unwrap_or_default(), value, inner, budget)?;
    }
    Ok(Some(old))
}

/// The elements that the patch names come first, in its order, and then the rest.
fn merge_list(
    mut old: Draft,
    patch: &[Value],
    schema: &Schema,
    budget: &Budget<'_>,
) -> Result<Option<Draft>, Fault> {
    let is_directive = |item: &&Value| {
        item.as_map().is_some_and(|map| map.len() == 1 && map.contains_key(DIRECTIVE))
    };
    match patch.iter().find(is_directive).map_or(Ok(Directive::Merge), Directive::of)? {
        Directive::Delete => return Ok(None),
        Directive::Merge if old.items(budget).is_some() => {}
        Directive::Merge | Directive::Replace => old = Draft::List(Box::default()),
    }
    let Some(rest) = old.items(budget) else { return Ok(None) };
    let keys = merge_keys(schema);
    let (mut merged, mut seen) = (Vec::new(), Items::default());
    for item in patch.iter().filter(|item| !is_directive(item)) {
        budget.spend(8)?;
        if find(&mut seen, item, &keys, budget).is_some() {
            continue;
        }
        seen.push_front(Draft::Value(item.clone()), budget);
        let existing = find(rest, item, &keys, budget).and_then(|slot| rest.take(slot));
        merged.extend(merge(existing.unwrap_or_default(), item, schema.items(), budget)?);
    }
    merged.into_iter().rev().for_each(|item| rest.push_front(item, budget));
    Ok(Some(old))
}

/// The slot of the first element that `item` names.
fn find(list: &mut Items, item: &Value, keys: &[Str], budget: &Budget<'_>) -> Option<usize> {
    let compared = keys.iter().filter_map(|key| item.get(key)).map(Value::weight).sum::<usize>();
    let each = 4 + if keys.is_empty() { item.weight() } else { compared } / 16;
    let field = keys.first().map(Str::as_str);
    let text = field.map_or(Some(item), |field| item.get(field)).and_then(text_of);
    list.candidates(field, text, budget).into_iter().find(|slot| {
        budget.spend(each).is_err()
            || list.at(*slot).is_some_and(|other| same_element(other, item, keys, budget))
    })
}

fn merge_keys(schema: &Schema) -> Vec<Str> {
    match schema.list_type() {
        ListType::Map(keys) => keys.into_iter().map(|key| key.name).collect(),
        ListType::Atomic | ListType::Set => {
            schema.patch_merge_key().map(Str::from).into_iter().collect()
        }
    }
}

/// A key that one side leaves out, such as a port's protocol, does not tell two elements apart.
fn same_element(a: &Draft, b: &Value, keys: &[Str], budget: &Budget<'_>) -> bool {
    if keys.is_empty() {
        return a.to_value(budget) == *b;
    }
    let same_text = |a: &Value, b: &Value| match (a, b) {
        (Value::String(text), other) | (other, Value::String(text)) => {
            matches!(other, Value::Null | Value::Bool(_) | Value::Int(_) | Value::Float(_))
                && *text == other.to_string()
        }
        _ => false,
    };
    let mut shared = keys.iter().filter_map(|key| a.get(key, budget).zip(b.get(key))).peekable();
    shared.peek().is_some() && shared.all(|(a, b)| a == *b || same_text(&a, b))
}
