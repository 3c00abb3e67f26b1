//! Turns a strategic merge patch with anchors into a plain one, for one object.

use kanon_value::{Budget, Map, Str, Value};

use super::draft::{Draft, Items};
use crate::classic::pattern::{Anchor, Pattern, TextPattern};

/// The condition that stopped a patch, or an element of one, from applying.
#[derive(Clone, Copy, PartialEq)]
enum Unmet {
    Local,
    Global,
}

/// The plain patch, or `None` if a condition does not hold or `budget` runs out.
pub(super) fn resolve(patch: &Value, object: &mut Draft, budget: &Budget<'_>) -> Option<Value> {
    let mut resolved = expand(patch, Some(object), budget).ok()?;
    resolved.as_map_mut()?.retain(|key, _| !is_condition(key));
    Some(without_conditions(&resolved).unwrap_or_else(Value::empty_map))
}

fn anchor_of(key: &str) -> Option<Anchor> {
    Anchor::split(key).0
}

fn is_condition(key: &str) -> bool {
    anchor_of(key).is_some_and(Anchor::is_condition)
}

fn contains(patch: &Value, wanted: fn(Anchor) -> bool) -> bool {
    match patch {
        Value::Map(map) => map
            .iter()
            .any(|(key, value)| anchor_of(key).is_some_and(wanted) || contains(value, wanted)),
        Value::List(items) => items.iter().any(|item| contains(item, wanted)),
        _ => false,
    }
}

fn is_patch_anchor(anchor: Anchor) -> bool {
    anchor.is_condition() || anchor == Anchor::Add
}

/// Checks the conditions, settles each `+(key)`, and repeats an anchored list element for each
/// element of the object that it fits.
fn expand(patch: &Value, object: Option<&mut Draft>, budget: &Budget<'_>) -> Result<Value, Unmet> {
    match patch {
        Value::Map(map) => expand_map(map, object, budget),
        Value::List(items) if items.first().is_some_and(|first| first.as_map().is_some()) => {
            expand_list(items, object, budget)
        }
        _ => Ok(patch.clone()),
    }
}

fn settle_additions(patch: &Map, object: Option<&Draft>) -> Map {
    let settled = patch.iter().filter_map(|(key, value)| match Anchor::split(key) {
        (Some(Anchor::Add), name) => {
            object.is_none_or(|object| !object.has(name)).then(|| (name.into(), value.clone()))
        }
        _ => Some((key.clone(), value.clone())),
    });
    settled.collect::<Map>()
}

fn expand_map(
    patch: &Map,
    mut object: Option<&mut Draft>,
    budget: &Budget<'_>,
) -> Result<Value, Unmet> {
    budget.spend(8 + 8 * patch.len()).map_err(|_| Unmet::Global)?;
    let mut entries: Vec<(Str, Value)> =
        settle_additions(patch, object.as_deref()).into_iter().collect();
    for (anchor, unmet) in [(Anchor::Global, Unmet::Global), (Anchor::Conditional, Unmet::Local)] {
        for (key, wanted) in entries.iter_mut().filter(|(key, _)| anchor_of(key) == Some(anchor)) {
            let found =
                object.as_ref().and_then(|it| it.get(Anchor::split(key).1, budget)).ok_or(unmet)?;
            // A condition with `+(key)` inside it only requires its own key to exist.
            match wanted
                .as_map()
                .filter(|map| map.keys().any(|key| anchor_of(key) == Some(Anchor::Add)))
            {
                Some(additions) => {
                    *wanted = settle_additions(additions, Some(&Draft::Value(found))).into()
                }
                None => {
                    let _scope = budget.scope();
                    let pattern = Pattern::compile(&as_text(wanted), budget).map_err(|_| unmet)?;
                    pattern.check(&as_text(&found), budget).map_err(|_| unmet)?
                }
            }
        }
    }
    for (key, value) in entries.iter_mut().filter(|(key, _)| !is_condition(key)) {
        if matches!(value, Value::Map(_) | Value::List(_)) {
            let fields = object.as_mut().filter(|it| it.has(key)).and_then(|it| it.fields());
            *value = expand(value, fields.and_then(|it| it.field(key).as_mut()), budget)?;
        }
    }
    Ok(Map::from_entries(entries).into())
}

/// A scalar condition is compared as text, so `(key): true` also fits `"true"`.
fn as_text(value: &Value) -> Value {
    match value {
        Value::String(_) | Value::List(_) | Value::Map(_) => value.clone(),
        scalar => scalar.to_string().into(),
    }
}

fn expand_list(
    patch: &[Value],
    object: Option<&mut Draft>,
    budget: &Budget<'_>,
) -> Result<Value, Unmet> {
    patch.iter().try_for_each(|item| budget.spend_on_whole(item)).map_err(|_| Unmet::Global)?;
    let (anchored, plain): (Vec<&Value>, Vec<&Value>) =
        patch.iter().partition(|item| contains(item, is_patch_anchor));
    let mut expanded: Vec<Value> = plain.into_iter().cloned().collect();
    let (is_missing, mut none) = (object.is_none(), Items::default());
    let elements = object.and_then(|it| it.items(budget)).unwrap_or(&mut none);
    for item in anchored {
        if contains(item, |anchor| anchor == Anchor::Global) {
            check_global(item, is_missing, elements, budget)?;
            continue;
        }
        for slot in candidates(item, Anchor::Conditional, elements, budget) {
            budget.spend(1).map_err(|_| Unmet::Global)?;
            let Some(element) = elements.at(slot) else { continue };
            let Some(name) = element.get("name", budget).filter(|name| !name.is_null()) else {
                continue;
            };
            if let Some(mut fitted) =
                expand(item, Some(element), budget).ok().as_ref().and_then(without_conditions)
            {
                fitted.set_at(&["name"], name);
                budget
                    .weigh(&fitted)
                    .and_then(|bytes| budget.hold(bytes))
                    .map_err(|_| Unmet::Global)?;
                expanded.push(fitted);
            }
        }
    }
    // An empty list would replace the object's; an empty map is dropped later.
    Ok(if expanded.is_empty() { Value::empty_map() } else { expanded.into() })
}

/// The slots of `elements`, less some that fail a condition of `item` that has `anchor`.
fn candidates(
    item: &Value,
    anchor: Anchor,
    elements: &mut Items,
    budget: &Budget<'_>,
) -> Vec<usize> {
    let exact = item.as_map().into_iter().flatten().find_map(|(key, wanted)| {
        let (found, field) = Anchor::split(key);
        let text =
            wanted.as_str().filter(|it| found == Some(anchor) && TextPattern::is_exact(it))?;
        Some((field, Str::from(text)))
    });
    let (field, text) = exact.unzip();
    elements.candidates(field, text, budget)
}

/// An element with a global condition patches nothing: it needs some element of the list to fit.
fn check_global(
    item: &Value,
    is_missing: bool,
    elements: &mut Items,
    budget: &Budget<'_>,
) -> Result<(), Unmet> {
    let slots = candidates(item, Anchor::Global, elements, budget);
    let mut is_unmet = slots.len() < elements.len();
    for slot in slots.into_iter().map(Some).chain(is_missing.then_some(None)) {
        match expand(item, slot.and_then(|slot| elements.at(slot)), budget) {
            Ok(_) => return Ok(()),
            Err(unmet) => is_unmet |= unmet == Unmet::Global,
        }
    }
    if is_unmet { Err(Unmet::Global) } else { Ok(()) }
}

/// Drops the conditions, and whatever is empty without them. A condition on a map keeps its plain
/// fields as part of the patch.
fn without_conditions(patch: &Value) -> Option<Value> {
    match patch {
        Value::Map(map) => {
            let kept = map.iter().filter_map(|(key, value)| match value {
                _ if !is_condition(key) => Some((key.as_str(), without_conditions(value)?)),
                Value::Map(_) | Value::List(_) => {
                    Some((Anchor::split(key).1, without_conditions(value)?))
                }
                _ => None,
            });
            Some(kept.collect::<Map>()).filter(|kept| !kept.is_empty()).map(Value::from)
        }
        Value::List(items) if !items.is_empty() => {
            let plain = items.iter().filter(|item| !contains(item, is_patch_anchor));
            Some(plain.filter_map(without_conditions).collect::<Vec<_>>())
                .filter(|kept| !kept.is_empty())
                .map(Value::from)
        }
        _ => Some(patch.clone()),
    }
}
