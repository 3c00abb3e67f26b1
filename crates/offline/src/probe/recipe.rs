//! What the API server demands of an object beyond its schema.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use kanon_api::PodController;
use kanon_api::schema::Schema;
use kanon_value::{Map, Quantity, Str, Value, value, yaml};
use serde::Deserialize;

use super::format::Format;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Recipe {
    needs: BTreeMap<Str, Value>,
    pub one_of: BTreeMap<Str, Value>,
    pub fields: BTreeMap<Str, Ingredient>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Ingredient {
    Format(Format),
    Choices(Vec<Value>),
}

static RECIPES: LazyLock<BTreeMap<Str, Recipe>> = LazyLock::new(|| {
    let table = yaml::parse(include_str!("recipes.yaml")).ok();
    table.and_then(|table| BTreeMap::deserialize(&table).ok()).unwrap_or_default()
});

pub fn of(schema: &Schema) -> Option<&'static Recipe> {
    RECIPES.get(schema.type_name())
}

/// Whether the field's value is one of several choices, none of which is valid in part.
pub fn is_indivisible(field: &str) -> bool {
    static FIELDS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
        let has_maps = |it: &Ingredient| matches!(it, Ingredient::Choices(all) if all.iter().any(|one| one.as_map().is_some()));
        let fields = RECIPES.values().flat_map(|recipe| &recipe.fields);
        // A claim's `requests` are such, but not a container's.
        fields.filter(|it| has_maps(it.1) && it.0 != "requests").map(|it| it.0.as_str()).collect()
    });
    FIELDS.contains(field)
}

/// Adds what `object` needs. `None` if its fields contradict each other.
pub fn completed(mut object: Value, schema: &Schema) -> Option<Value> {
    if object.str_at(&["metadata", "name"]).is_empty() {
        object.set_at(&["metadata", "name"], "probe");
    }
    complete(&mut object, schema)?;
    let kind = Str::from(object.str_at(&["kind"]));
    let group = kanon_api::builtin::group_and_version(object.str_at(&["apiVersion"])).0;
    if let Some(controller) = PodController::of(group, &kind) {
        complete_workload(&mut object, controller)?;
    }
    Some(object)
}

fn complete(value: &mut Value, schema: &Schema) -> Option<()> {
    if let Some(items) = schema.items() {
        let list = value.as_list_mut()?;
        list.iter_mut().try_for_each(|item| complete(item, &items))?;
        return separate(list, items.type_name());
    }
    let (Some(recipe), Some(_)) = (of(schema), value.as_map()) else { return Some(()) };
    let fields = value.as_map_mut()?;
    for (name, default) in &recipe.needs {
        if fields.get(name).is_none_or(is_empty) {
            fields.insert(name.clone(), default.clone());
        }
    }
    match recipe.one_of.keys().filter(|name| fields.contains_key(name)).count() {
        0 => (recipe.one_of.iter().filter(|it| !it.1.is_null()))
            .for_each(|(name, default)| drop(fields.insert(name.clone(), default.clone()))),
        1 => {}
        _ => return None,
    }
    for name in Vec::from_iter(fields.keys().cloned()) {
        if let Some(schema) = schema.field(&name) {
            complete(fields.get_mut(&name)?, &schema)?;
        }
    }
    match schema.type_name() {
        "core.v1.PodSpec" => complete_pod(value),
        "core.v1.PersistentVolumeClaimSpec" => {
            let modes = value.list_at(&["accessModes"]);
            (modes.len() == 1 || !modes.contains(&"ReadWriteOncePod".into())).then_some(())
        }
        "core.v1.ServiceSpec" => {
            let is_alias = value.str_at(&["type"]) == "ExternalName";
            (is_alias == value.get("externalName").is_some()).then_some(())
        }
        "core.v1.SecurityContext" => {
            let forbids = value.at(&["allowPrivilegeEscalation"]).as_bool() == Some(false);
            let escalates = value.at(&["privileged"]).as_bool() == Some(true)
                || value.list_at(&["capabilities", "add"]).contains(&"CAP_SYS_ADMIN".into());
            (!forbids || !escalates).then_some(())
        }
        "core.v1.ResourceRequirements" => {
            let amount = |it: &Value| it.as_str()?.parse::<Quantity>().ok();
            let mut requests = value.at(&["requests"]).as_map().into_iter().flatten();
            let fits = requests.all(|(name, request)| {
                amount(value.at(&["limits", name]))
                    .is_none_or(|limit| amount(request) <= Some(limit))
            });
            fits.then_some(())
        }
        _ => Some(()),
    }
}

fn is_empty(value: &Value) -> bool {
    value.as_list().is_some_and(<[_]>::is_empty) || value.as_map().is_some_and(Map::is_empty)
}

/// Gives a list's items different names, and refuses items that are alike where they may not be.
fn separate(list: &mut [Value], item_type: &str) -> Option<()> {
    let key = match item_type {
        "core.v1.Container" | "core.v1.Volume" => return rename(list, &mut BTreeSet::new()),
        "core.v1.ServicePort" => rename(list, &mut BTreeSet::new()).map(|()| "port")?,
        "core.v1.VolumeMount" => "mountPath",
        "core.v1.TopologySpreadConstraint" => "topologyKey",
        "core.v1.Sysctl" | "core.v1.ContainerPort" => "name",
        _ => return Some(()),
    };
    are_distinct(list.iter().filter_map(|item| item.get(key))).then_some(())
}

fn are_distinct<'a>(mut values: impl Iterator<Item = &'a Value>) -> bool {
    let mut seen = BTreeSet::new();
    values.all(|value| seen.insert(value.to_string()))
}

fn rename(items: &mut [Value], taken: &mut BTreeSet<String>) -> Option<()> {
    for item in items {
        let mut name = item.str_at(&["name"]).to_owned();
        while !taken.insert(name.clone()) {
            name.push('2');
        }
        if name != item.str_at(&["name"]) {
            item.set_at(&["name"], name);
        }
    }
    Some(())
}

/// What only a container that keeps running may have.
pub const LONG_RUNNING: [&str; 4] =
    ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle"];

fn complete_pod(spec: &mut Value) -> Option<()> {
    let (mut names, mut all) = (BTreeSet::new(), Vec::new());
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        let Some(containers) = spec.get_mut(list).and_then(Value::as_list_mut) else { continue };
        rename(containers, &mut names)?;
        for container in containers.iter_mut().filter(|_| list != "containers") {
            if container.get("restartPolicy").is_none() {
                LONG_RUNNING.iter().for_each(|field| drop(container.remove_at(&[field])));
            }
        }
        all.extend(containers.iter().cloned());
    }
    let mut volumes = spec.list_at(&["volumes"]).to_vec();
    for mount in all.iter().flat_map(|container| container.list_at(&["volumeMounts"])) {
        if !volumes.iter().any(|volume| volume.get("name") == mount.get("name")) {
            volumes.push(value!({"name": mount.at(&["name"]), "emptyDir": {}}));
            spec.set_at(&["volumes"], volumes.clone());
        }
    }
    if all.iter().any(|it| it.str_at(&["securityContext", "procMount"]) == "Unmasked") {
        spec.set_at(&["hostUsers"], false);
    }
    let is = |field| spec.at(&[field]).as_bool() == Some(true);
    let ports = || all.iter().flat_map(|container| container.list_at(&["ports"]));
    let is_mapped =
        |port: &Value| port.get("hostPort").is_some_and(|it| it != port.at(&["containerPort"]));
    let host_port = if is("hostNetwork") { "containerPort" } else { "hostPort" };
    let uses_host = is("hostNetwork") || is("hostPID") || is("hostIPC");
    let has_sysctls = !spec.list_at(&["securityContext", "sysctls"]).is_empty();
    let conflicts = [
        is("hostNetwork") && ports().any(is_mapped),
        !are_distinct(ports().filter_map(|port| port.get(host_port))),
        is("hostPID") && is("shareProcessNamespace"),
        uses_host && (has_sysctls || spec.at(&["hostUsers"]).as_bool() == Some(false)),
    ];
    (!conflicts.contains(&true)).then_some(())
}

fn complete_workload(object: &mut Value, controller: &PodController) -> Option<()> {
    let at = |keys: &[&'static str]| [controller.template, keys].concat();
    if controller.group == "batch" {
        if object.at(&at(&["spec", "restartPolicy"])).is_null() {
            object.set_at(&at(&["spec", "restartPolicy"]), "Never");
        }
        return Some(());
    }
    object.remove_at(&at(&["spec", "activeDeadlineSeconds"]));
    if controller.group == "apps" {
        if object.at(&at(&["metadata", "labels"])).as_map().is_none_or(Map::is_empty) {
            object.set_at(&at(&["metadata", "labels"]), value!({"probe": "probe"}));
        }
        let labels = object.at(&at(&["metadata", "labels"])).clone();
        object.set_at(&["spec", "selector"], value!({"matchLabels": labels}));
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_recipe_is_of_a_real_type_and_its_fields() {
        let table = yaml::parse(include_str!("recipes.yaml")).unwrap();
        for (name, recipe) in BTreeMap::<Str, Recipe>::deserialize(&table).unwrap() {
            let schema = Schema::of_type(&name).unwrap_or_else(|| panic!("{name}"));
            for field in recipe.needs.keys().chain(recipe.one_of.keys()).chain(recipe.fields.keys())
            {
                assert!(schema.field(field).is_some(), "{name}.{field}");
            }
        }
    }
}
