//! Reads values files and `--set`.

use kanon_engine::{GroupVersionKind, Operation, Presets};
use kanon_offline::world::{OPERATION, Subresource, Values};
use kanon_value::{Map, Str, Value};

use super::{Fields, Place, old_schema_notice};
use crate::diagnostic::{Diagnostic, Failure, Result};

pub fn load(place: &Place, warnings: &mut Vec<Diagnostic>) -> Result<Values> {
    let Some(document) = place.document()? else { return Ok(Values::default()) };
    warnings.extend(old_schema_notice(&document, "Values"));
    Fields::of(&document, |file| {
        file.expect_kind("Values");
        read(file)
    })
}

pub fn read(file: &mut Fields<'_>) -> Values {
    let mut values = Values { global: file.map("globalValues"), ..Values::default() };
    if let Err(cause) = check_operation(&values.global) {
        file.refuse("globalValues", cause);
    }
    file.records("policies", |policy| {
        let entry = values.policies.entry(policy.text("name")).or_default();
        entry.rules.extend(policy.records("rules", read_rule));
        policy.records("resources", |resource| {
            let merged = entry
                .resources
                .entry(resource.text("name"))
                .or_insert_with(|| values.global.clone());
            *merged = merged.iter().cloned().chain(resource.map("values")).collect();
        });
    });
    let selected = file.records("namespaceSelector", |selector| {
        let mut namespace = kanon_value::value!({"apiVersion": "v1", "kind": "Namespace"});
        namespace.set_at(&["metadata", "name"], selector.text("name"));
        let labels = selector.labels("labels");
        if !labels.is_empty() {
            namespace.set_at(&["metadata", "labels"], labels);
        }
        namespace
    });
    for namespace in selected.into_iter().chain(file.objects("namespaces")) {
        values.namespaces.insert(namespace.str_at(&["metadata", "name"]).into(), namespace);
    }
    values.subresources = file.records("subresources", read_subresource);
    values
}

/// Adds `NAME=VALUE` assignments, which beat the file's.
pub fn assign(values: &mut Values, assignments: &[String]) -> Result<()> {
    for assignment in assignments {
        let (name, value) = assignment
            .split_once('=')
            .ok_or_else(|| Failure::new(format!("--set takes NAME=VALUE, not {assignment:?}")))?;
        values.set(name.trim(), value.trim());
    }
    check_operation(&values.global).map_err(Failure::new)
}

fn check_operation(variables: &Map) -> Result<(), String> {
    match variables.get(OPERATION).and_then(Value::as_str) {
        None | Some("") => Ok(()),
        Some(name) => {
            name.parse::<Operation>().map(drop).map_err(|error| format!("{OPERATION}: {error}"))
        }
    }
}

fn read_rule(rule: &mut Fields<'_>) -> (Str, Presets) {
    let presets = Presets { values: rule.map("values"), foreach_values: rule.map("foreachValues") };
    if let Some((name, _)) =
        presets.foreach_values.iter().find(|(_, list)| list.as_list().is_none())
    {
        rule.refuse("foreachValues", format!("{name} must be a list"));
    }
    (rule.text("name"), presets)
}

fn read_subresource(entry: &mut Fields<'_>) -> Subresource {
    let read = |resource: &mut Fields<'_>| {
        resource.ignore(&[
            "singularName",
            "namespaced",
            "verbs",
            "shortNames",
            "categories",
            "storageVersionHash",
        ]);
        let (group, version, kind) =
            (resource.text("group"), resource.text("version"), resource.text("kind"));
        (GroupVersionKind { group, version, kind }, resource.text("name"))
    };
    let (kind, path) = entry.record("subresource", read).unwrap_or_default();
    let (parent, _) = entry.record("parentResource", read).unwrap_or_default();
    let (parent_plural, name) = path.split_once('/').unwrap_or_else(|| {
        entry.refuse("subresource", "its name must be PLURAL/SUBRESOURCE, such as pods/exec");
        Default::default()
    });
    Subresource { kind, name: name.into(), parent, parent_plural: parent_plural.into() }
}
