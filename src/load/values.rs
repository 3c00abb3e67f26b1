//! Values files and `--set`: variables, namespaces and subresources that a cluster would supply.

use kanon_engine::{GroupVersionKind, Operation, Presets};
use kanon_value::{Map, Str, Value};
use rustc_hash::FxHashMap;

use super::{Fields, Place, old_schema_notice};
use crate::diagnostic::{Diagnostic, Failure, Result};

const OPERATION: &str = "request.operation";

#[derive(Clone, Default)]
struct PolicyValues {
    rules: Vec<(Str, Presets)>,
    /// Each with the global values beneath it.
    resources: FxHashMap<Str, Map>,
}

/// Says that objects of a kind, such as `Scale`, are a subresource of another.
#[derive(Clone)]
pub struct Subresource {
    kind: GroupVersionKind,
    pub name: Str,
    pub parent: GroupVersionKind,
    pub parent_plural: Str,
}

#[derive(Clone, Default)]
pub struct Values {
    global: Map,
    policies: FxHashMap<Str, PolicyValues>,
    namespaces: FxHashMap<Str, Value>,
    subresources: Vec<Subresource>,
}

impl Values {
    pub fn load(place: &Place, warnings: &mut Vec<Diagnostic>) -> Result<Self> {
        let Some(document) = place.document()? else { return Ok(Self::default()) };
        warnings.extend(old_schema_notice(&document, "Values"));
        Fields::of(&document, |file| {
            file.expect_kind("Values");
            Self::read(file)
        })
    }

    pub fn read(file: &mut Fields<'_>) -> Self {
        let mut values = Self { global: file.map("globalValues"), ..Self::default() };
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
    pub fn assign(&mut self, assignments: &[String]) -> Result<()> {
        for assignment in assignments {
            let (name, value) = assignment.split_once('=').ok_or_else(|| {
                Failure::new(format!("--set takes NAME=VALUE, not {assignment:?}"))
            })?;
            let by_resource =
                self.policies.values_mut().flat_map(|policy| policy.resources.values_mut());
            for variables in by_resource.chain([&mut self.global]) {
                variables.insert(name.trim(), value.trim());
            }
        }
        check_operation(&self.global).map_err(Failure::new)
    }

    /// The variables of a classic policy for a resource, or without a policy the global ones.
    pub fn variables(&self, policy: Option<&str>, resource: &str) -> &Map {
        policy
            .and_then(|policy| self.policies.get(policy)?.resources.get(resource))
            .unwrap_or(&self.global)
    }

    /// An autogen rule has the variables of the rule that it came from.
    pub fn rule_variables(&self, policy: &str, rule: &str) -> Option<&Presets> {
        let rules = &self.policies.get(policy)?.rules;
        rules
            .iter()
            .find(|(name, _)| is_rule_or_its_autogen(rule, name))
            .map(|(_, presets)| presets)
    }

    /// Whether any variable is set that `policy` could read.
    pub fn has_variables_for(&self, policy: &str) -> bool {
        self.policies.contains_key(policy)
            || self.global.keys().any(|name| !name.starts_with("request."))
    }

    pub fn namespace(&self, name: &str) -> Option<&Value> {
        self.namespaces.get(name)
    }

    pub fn subresource(&self, kind: &GroupVersionKind) -> Option<&Subresource> {
        self.subresources.iter().rfind(|subresource| subresource.kind == *kind)
    }
}

/// Whether `rule` is `written`, or generated from it for Pod controllers.
pub fn is_rule_or_its_autogen(rule: &str, written: &str) -> bool {
    matches!(rule.strip_suffix(written), Some("" | "autogen-" | "autogen-cronjob-"))
}

/// Takes the operation out of `variables`. CONNECT stays a mere variable, as it does in Kyverno.
pub fn take_operation(variables: &mut Map, explicit: Option<Operation>) -> Operation {
    let written = variables.get(OPERATION).and_then(|name| name.as_str()?.parse().ok());
    let operation = explicit.or(written.filter(|operation| *operation != Operation::Connect));
    if operation.is_some() {
        variables.remove(OPERATION);
    }
    operation.unwrap_or_default()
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
