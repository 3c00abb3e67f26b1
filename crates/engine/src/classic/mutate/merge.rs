//! Strategic merge, with the order of list elements that kustomize, and so Kyverno, gives.

use kanon_api::schema::{ListType, Schema};
use kanon_value::{Map, Str, Value};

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

pub(super) fn merge_object(object: &Value, patch: &Value) -> Result<Value, Fault> {
    merge(object, patch, None)?.ok_or_else(|| Fault::invalid("the patch deletes the whole object"))
}

/// `None` removes the field.
fn merge(old: &Value, patch: &Value, schema: Option<Schema>) -> Result<Option<Value>, Fault> {
    let is_scalar = |value: &Value| !matches!(value, Value::Map(_) | Value::List(_));
    match (old, patch) {
        (_, Value::Null) => Ok(None),
        (Value::Null | Value::Map(_), Value::Map(fields)) => merge_map(old, patch, fields, schema),
        (Value::Null | Value::List(_), Value::List(items)) => {
            match schema.filter(Schema::patch_merges) {
                Some(schema) => merge_list(old.as_list().unwrap_or_default(), items, &schema),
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
        let inner = schema.as_ref().and_then(|schema| schema.field(key));
        match merge(merged.get(key).unwrap_or(&Value::Null), value, inner)? {
            Some(value) => merged.insert(key.clone(), value),
            None => merged.remove(key),
        };
    }
    Ok(Some(merged.into()))
}

/// The elements that the patch names come first, in its order, and then the rest.
fn merge_list(old: &[Value], patch: &[Value], schema: &Schema) -> Result<Option<Value>, Fault> {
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
        if seen.iter().any(|earlier| same_element(earlier, item, &keys)) {
            continue;
        }
        seen.push(item);
        let existing = rest
            .iter()
            .position(|element| same_element(element, item, &keys))
            .map(|index| rest.remove(index));
        merged.extend(merge(&existing.unwrap_or_default(), item, schema.items())?);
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
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut shared = keys.iter().filter_map(|key| a.get(key).zip(b.get(key))).peekable();
    shared.peek().is_some() && shared.all(|(a, b)| a == b || text(a) == text(b))
}
