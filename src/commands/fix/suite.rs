//! Old syntax in test, values and user-info files.

use kanon_value::Value;

use super::Notes;

/// The fields of a result that `--compress` joins.
const JOINED: [&str; 3] = ["resources", "resourceSpecs", "generatedResources"];

pub(super) fn fix_header(document: &mut Value, kind: &str, notes: &mut Notes) {
    for (field, wanted) in [("apiVersion", "cli.kyverno.io/v1alpha1"), ("kind", kind)] {
        if document.as_map().is_some() && document.str_at(&[field]).is_empty() {
            notes.push(format!("{field} is not set, setting `{wanted}`"));
            document.set_at(&[field], wanted);
        }
    }
}

pub(super) fn fix_test(test: &mut Value, compress: bool, notes: &mut Notes) {
    fix_header(test, "Test", notes);
    move_field(test, "name", &["metadata", "name"], notes);
    let Some(results) = test.get_mut("results").and_then(Value::as_list_mut) else { return };
    results.iter_mut().for_each(|result| fix_result(result, notes));
    if compress {
        *results = compressed(results);
    }
    for result in results.iter_mut() {
        JOINED.into_iter().for_each(|field| remove_repeats(result, field, notes));
    }
}

fn move_field(parent: &mut Value, old: &str, new: &[&str], notes: &mut Notes) {
    if let Some(value) = parent.at(new).is_null().then(|| parent.remove_at(&[old])).flatten() {
        notes.push(format!("{old} is deprecated, moving it into `{}`", new.join(".")));
        parent.set_at(new, value);
    }
}

fn fix_result(result: &mut Value, notes: &mut Notes) {
    move_field(result, "status", &["result"], notes);
    move_field(result, "patchedResource", &["patchedResources"], notes);
    let (single, namespace) = (result.remove_at(&["resource"]), result.remove_at(&["namespace"]));
    if single.is_some() || namespace.is_some() {
        notes.push("resource and namespace are deprecated, moving them into `resources`".into());
        let namespace =
            namespace.as_ref().and_then(Value::as_str).filter(|namespace| !namespace.is_empty());
        let qualified = |name: &Value| match namespace.zip(name.as_str()) {
            Some((namespace, name)) if !name.contains('/') => format!("{namespace}/{name}").into(),
            _ => name.clone(),
        };
        let names: Value =
            result.list_at(&["resources"]).iter().chain(&single).map(qualified).collect();
        result.set_at(&["resources"], names);
    }
}

/// A result without resources is about all of them, so it joins no other.
fn compressed(results: &[Value]) -> Vec<Value> {
    let key = |result: &Value| {
        let mut rest = result.clone();
        JOINED.into_iter().for_each(|field| drop(rest.remove_at(&[field])));
        (rest, result.list_at(&["resources"]).is_empty())
    };
    let mut joined: Vec<Value> = Vec::new();
    for result in results {
        let Some(earlier) = joined.iter_mut().find(|earlier| key(earlier) == key(result)) else {
            joined.push(result.clone());
            continue;
        };
        for field in JOINED.into_iter().filter(|field| result.get(field).is_some()) {
            earlier
                .set_at(&[field], [earlier.list_at(&[field]), result.list_at(&[field])].concat());
        }
    }
    joined
}

fn remove_repeats(result: &mut Value, field: &str, notes: &mut Notes) {
    let Some(items) = result.get_mut(field).and_then(Value::as_list_mut) else { return };
    let (count, mut seen) = (items.len(), std::collections::HashSet::new());
    items.retain(|item| seen.insert(item.clone()));
    if items.len() < count {
        notes.push(format!("test results contain duplicate {field}"));
    }
}
