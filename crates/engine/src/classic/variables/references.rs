//! `$(./../path)`: a value copied from elsewhere in the same pattern or patch. It depends on no
//! request, so it is resolved when the policy compiles.

use kanon_value::{Budget, Value};

use crate::classic::pattern::{Anchor, Comparison};

/// Replaces the references in `text`, which stands at `here` in `root`, and unescapes `\$(`.
pub(crate) fn resolve(
    text: &str,
    root: &Value,
    here: &[String],
    budget: &Budget<'_>,
) -> Result<String, String> {
    let (mut resolved, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("$(") {
        let word = after.split(' ').next().unwrap_or_default();
        budget.spend_on_text(word.len()).map_err(|exhausted| exhausted.to_string())?;
        match (
            word.rsplit_once(')').filter(|(inner, _)| !inner.is_empty()),
            before.strip_suffix('\\'),
        ) {
            (Some((inner, _)), None) => {
                let found = referenced(inner, root, here, budget)?;
                budget.hold(found.len()).map_err(|exhausted| exhausted.to_string())?;
                resolved.extend([before, &found]);
                rest = after.get(inner.len() + 1..).unwrap_or_default();
            }
            (closed, escaped) => {
                resolved.extend([escaped.filter(|_| closed.is_some()).unwrap_or(before), "$("]);
                rest = after;
            }
        }
    }
    Ok(resolved + rest)
}

fn referenced(
    reference: &str,
    root: &Value,
    here: &[String],
    budget: &Budget<'_>,
) -> Result<String, String> {
    let (comparison, path) = Comparison::split(reference);
    let operator = reference.strip_suffix(path).unwrap_or_default();
    let mut keys: Vec<&str> =
        if path.starts_with('/') { Vec::new() } else { here.iter().map(String::as_str).collect() };
    for step in path.split('/') {
        match step {
            "" | "." => {}
            ".." => drop(keys.pop()),
            key => keys.push(key),
        }
    }
    let found = keys.iter().try_fold(root, |value, key| match value {
        Value::List(items) => items.get(key.parse::<usize>().ok()?),
        _ => {
            budget.spend_on_surface(value).ok()?;
            let wanted = Anchor::split(key).1;
            value
                .as_map()?
                .iter()
                .find(|(other, _)| Anchor::split(other).1 == wanted)
                .map(|(_, child)| child)
        }
    });
    match found {
        Some(Value::String(text)) => Ok(format!("{operator}{text}")),
        Some(number @ (Value::Int(_) | Value::Float(_))) if comparison != Comparison::Equal => {
            Ok(format!("{operator}{number}"))
        }
        _ => Err(format!("reference $({reference}) not resolved at path /{}", here.join("/"))),
    }
}
