//! Strategic merge, with the order of list elements that kustomize, and so Kyverno, gives.

use kanon_api::schema::{ListType, Schema};
use kanon_value::{Budget, Map, Str, Value};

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
    object: &Value,
    patch: &Value,
    schema: Option<Schema>,
    budget: &Budget<'_>,
) -> Result<Value, Fault> {
    budget.spend_on_whole(patch)?;
    merge(object, patch, schema, budget)?
        .ok_or_else(|| Fault::invalid("the patch deletes the whole object"))
}

/// `None` removes the field.
fn merge(
    old: &Value,
    patch: &Value,
    schema: Option<Schema>,
    budget: &Budget<'_>,
) -> Result<Option<Value>, Fault> {
    let is_scalar = |value: &Value| !matches!(value, Value::Map(_) | Value::List(_));
    match (old, patch) {
        (_, Value::Null) => Ok(None),
        (Value::Null | Value::Map(_), Value::Map(fields)) => {
            merge_map(old, patch, fields, schema, budget)
        }
        (Value::Null | Value::List(_), Value::List(items)) => {
            match schema.filter(Schema::patch_merges) {
                Some(schema) => {
                    merge_list(old.as_list().unwrap_or_default(), items, &schema, budget)
                }
                None => Ok(Some(patch.clone())),
            }
        }
        _ if is_scalar(old) && is_scalar(patch) => Ok(Some(patch.clone())),
        _ => Err(Fault::invalid(format!(
            "wrong node kind: cannot merge {} into {}",
            patch.type_name(),
            old.type_name()
        ))),
    }
}

fn merge_map(
    old: &Value,
    patch: &Value,
    fields: &Map,
    schema: Option<Schema>,
    budget: &Budget<'_>,
) -> Result<Option<Value>, Fault> {
    let own_schema =
        |object: &Value| Schema::of(object.str_at(&["apiVersion"]), object.get("kind")?.as_str()?);
    let schema = schema.or_else(|| own_schema(old)).or_else(|| own_schema(patch));
    let mut merged = match Directive::of(patch)? {
        Directive::Delete => return Ok(None),
        Directive::Replace => Map::new(),
        Directive::Merge => old.as_map().cloned().unwrap_or_default(),
    };
    for (key, value) in fields.iter().filter(|(key, _)| key != DIRECTIVE) {
        // Adding or removing an entry moves those after it.
        budget.spend(8 + merged.len() / 16)?;
        let inner = schema.as_ref().and_then(|schema| schema.field(key));
        match merge(merged.get(key).unwrap_or(&Value::Null), value, inner, budget)? {
            Some(value) => merged.insert(key.clone(), value),
            None => merged.remove(key),
        };
    }
    Ok(Some(merged.into()))
}

/// The elements that the patch names come first, in its order, and then the rest.
fn merge_list(
    old: &[Value],
    patch: &[Value],
    schema: &Schema,
    budget: &Budget<'_>,
) -> Result<Option<Value>, Fault> {
    let is_directive = |item: &&Value| {
        item.as_map().is_some_and(|map| map.len() == 1 && map.contains_key(DIRECTIVE))
    };
    let mut rest =
        match patch.iter().find(is_directive).map_or(Ok(Directive::Merge), Directive::of)? {
            Directive::Delete => return Ok(None),
            Directive::Replace => Vec::new(),
            Directive::Merge => old.to_vec(),
        };
    let keys = merge_keys(schema);
    let (mut merged, mut seen) = (Vec::new(), Vec::<&Value>::new());
    for item in patch.iter().filter(|item| !is_directive(item)) {
        let compared =
            keys.iter().filter_map(|key| item.get(key)).map(Value::weight).sum::<usize>();
        let each = 4 + if keys.is_empty() { item.weight() } else { compared } / 16;
        let is_same =
            |other: &Value| budget.spend(each).is_err() || same_element(other, item, &keys);
        budget.spend(8 + rest.len() / 16)?;
        if seen.iter().any(|earlier| is_same(earlier)) {
            continue;
        }
        seen.push(item);
        let existing = rest.iter().position(is_same).map(|index| rest.remove(index));
        merged.extend(merge(&existing.unwrap_or_default(), item, schema.items(), budget)?);
    }
    merged.append(&mut rest);
    Ok(Some(merged.into()))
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
fn same_element(a: &Value, b: &Value, keys: &[Str]) -> bool {
    if keys.is_empty() {
        return a == b;
    }
    let same_text = |a: &Value, b: &Value| match (a, b) {
        (Value::String(text), other) | (other, Value::String(text)) => {
            matches!(other, Value::Null | Value::Bool(_) | Value::Int(_) | Value::Float(_))
                && *text == other.to_string()
        }
        _ => false,
    };
    let mut shared = keys.iter().filter_map(|key| a.get(key).zip(b.get(key))).peekable();
    shared.peek().is_some() && shared.all(|(a, b)| a == b || same_text(a, b))
}
