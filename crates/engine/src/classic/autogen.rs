//! Which controllers a Pod rule covers, under which names, and how the policy's status shows that.

use kanon_api::classic as api;
use kanon_api::{PodController, Typed};
use kanon_value::{Commons, FieldPath, Map, Shared, Str, Value};

use crate::KindSelector;
use crate::workload::ControllerName;

pub const CONTROLLERS_ANNOTATION: &str = "pod-policies.kyverno.io/autogen-controllers";

const MAX_RULE_NAME: usize = 63;

static GROUPS: Commons<ControllerGroup> = Commons::new();

/// Controllers for which a rule has one name.
#[derive(Debug)]
pub(super) struct ControllerGroup {
    prefix: &'static str,
    /// Where the status shows their Pod template.
    template: &'static [&'static str],
    /// As entries of `kinds`.
    kinds: Vec<Str>,
    pub selectors: Vec<KindSelector>,
}

/// The field that turns autogen off for a whole policy, if one does.
pub fn autogen_obstacle(spec: &api::Spec) -> Option<FieldPath> {
    spec.rules.iter().enumerate().find_map(|(index, rule)| {
        let is_specific = |filter: &api::ResourceFilter| {
            let wanted = &filter.resources;
            !(wanted.name.is_empty() && wanted.names.is_empty() && wanted.annotations.is_empty())
                || wanted.selector.is_some()
                || (wanted.kinds.len() > 1 && has_pod(&wanted.kinds))
        };
        let has_json_patch = |mutate: &api::Mutation| {
            !mutate.patches_json6902.is_empty()
                || mutate.foreach.iter().any(|each| !each.patches_json6902.is_empty())
        };
        let obstacles = [
            ("generate", rule.generate.is_some()),
            ("mutate", rule.mutate.as_deref().is_some_and(has_json_patch)),
            ("match", rule.r#match.filters().any(is_specific)),
            ("exclude", rule.exclude.iter().flat_map(|it| it.filters()).any(is_specific)),
        ];
        let (field, _) = obstacles.into_iter().find(|(_, present)| *present)?;
        Some(FieldPath::of(&["spec", "rules"]).join(index).join(field))
    })
}

/// Such a rule stays with Pods: a patch that appends would run twice. The checks warn of it.
pub(crate) fn has_nested_json_patch(mutation: &api::Mutation) -> bool {
    fn has_json_patch(loops: &Value) -> bool {
        let is_patch = |each: &Value| !each.str_at(&["patchesJson6902"]).is_empty();
        loops
            .list_at(&[])
            .iter()
            .any(|each| is_patch(each) || has_json_patch(each.at(&["foreach"])))
    }
    mutation.foreach.iter().filter_map(|each| each.foreach.as_ref()).any(has_json_patch)
}

fn has_pod(kinds: &[Str]) -> bool {
    kinds.iter().any(|kind| KindSelector::parse(kind).kind == "Pod")
}

fn kinds_of(filters: Option<&api::MatchResources>) -> Vec<Str> {
    filters
        .into_iter()
        .flat_map(api::MatchResources::filters)
        .flat_map(|filter| filter.resources.kinds.clone())
        .collect()
}

pub(super) fn controller_groups(
    spec: &api::Spec,
    annotation: Option<&str>,
) -> Vec<Shared<ControllerGroup>> {
    // `v1/Pod` and `Pod/exec` alone do not switch autogen on.
    let is_trigger = |kind: &Str| kind == "Pod" || PodController::named(kind).is_some();
    let wanted = spec.rules.iter().any(|rule| {
        [Some(&rule.r#match), rule.exclude.as_deref()].map(kinds_of).concat().iter().any(is_trigger)
    });
    let mut controllers: Vec<ControllerName> = match annotation {
        _ if !wanted || autogen_obstacle(spec).is_some() => Vec::new(),
        None | Some("all") => PodController::ALL.iter().map(ControllerName::BuiltIn).collect(),
        Some(list) => list.split(',').filter_map(ControllerName::parse).collect(),
    };
    controllers.sort_by_cached_key(|it| (it.selector().kind, it.kinds_entry()));
    controllers.dedup();
    let (cron_jobs, others) = controllers.iter().partition(
        |it| matches!(it, ControllerName::BuiltIn(it) if it.template != PodController::TEMPLATE),
    );
    let group = |prefix: &'static str, template, members: Vec<&ControllerName>| {
        let kinds = Vec::from_iter(members.iter().map(|it| it.kinds_entry()));
        let inputs = Value::from_iter(kinds.iter().cloned().chain([prefix.into()]));
        GROUPS.get_or_make(&inputs, || {
            let selectors = members.iter().map(|it| it.selector()).collect();
            ControllerGroup { prefix, template, kinds, selectors }
        })
    };
    let groups = [
        group("autogen", PodController::TEMPLATE, others),
        group("autogen-cronjob", PodController::CRON_JOB_TEMPLATE, cron_jobs),
    ];
    groups.into_iter().filter(|group| !group.kinds.is_empty()).collect()
}

impl ControllerGroup {
    /// The name of `rule` in this group, if it is one that covers controllers.
    pub fn name_for(&self, rule: &api::Rule) -> Option<Str> {
        let excluded = kinds_of(rule.exclude.as_deref());
        let about_pods =
            has_pod(&kinds_of(Some(&rule.r#match))) && (excluded.is_empty() || has_pod(&excluded));
        // A patch for targets is not about the Pod, and a signature covers only what was signed.
        let stays_with_pods = rule
            .mutate
            .as_ref()
            .is_some_and(|it| !it.targets.is_empty() || has_nested_json_patch(it))
            || rule.validate.as_ref().is_some_and(|validate| validate.manifests.is_some());
        if !about_pods || rule.name.starts_with("autogen-") || stays_with_pods {
            return None;
        }
        Some(format!("{}-{}", self.prefix, rule.name).chars().take(MAX_RULE_NAME).collect())
    }

    /// `rule` under `name`, and for this group's kinds.
    pub fn derive(&self, rule: &api::Rule, name: &Str) -> api::Rule {
        let mut rule = api::Rule { name: name.clone(), ..rule.clone() };
        self.retarget(&mut rule.r#match, true);
        rule.exclude.iter_mut().for_each(|exclude| self.retarget(exclude, false));
        rule
    }

    fn retarget(&self, filters: &mut api::MatchResources, is_match: bool) {
        let is_cron_job = self.template == PodController::CRON_JOB_TEMPLATE;
        let listed = if filters.any.is_empty() { &mut filters.all } else { &mut filters.any };
        if listed.is_empty() && (is_match || !filters.filter.resources.kinds.is_empty()) {
            filters.filter.resources.kinds.clone_from(&self.kinds);
        }
        for wanted in listed.iter_mut().map(|filter| &mut filter.resources.kinds) {
            if has_pod(wanted) || (is_cron_job && wanted.is_empty()) {
                wanted.clone_from(&self.kinds);
            }
        }
    }

    /// A derived rule as Kyverno shows it, with the usual spellings of paths moved into the
    /// template. Nothing runs this text.
    pub fn for_status(&self, rule: &api::Rule) -> Value {
        let is_cel = rule.validate.as_ref().is_some_and(|validate| validate.cel.is_some());
        let mut rule = rule.encode();
        rule.remove_at(&["imageExtractors"]);
        rule.get_mut("mutate").into_iter().for_each(|mutate| self.wrap_patches(mutate));
        if let Some(validate) = rule.get_mut("validate") {
            validate.get_mut("pattern").into_iter().for_each(|pattern| self.wrap(pattern));
            let alternatives = validate.get_mut("anyPattern").and_then(Value::as_list_mut);
            alternatives.into_iter().flatten().for_each(|pattern| self.wrap(pattern));
        }
        let roots =
            if is_cel { ["object", "oldObject"] } else { ["request.object", "request.oldObject"] };
        let template = self.template.join(".");
        let moves = ["spec", "metadata"].into_iter().flat_map(|field| {
            roots.map(|root| (format!("{root}.{field}"), format!("{root}.{template}.{field}")))
        });
        replace_text(&rule, &moves.collect::<Vec<_>>())
    }

    fn wrap(&self, pod_level: &mut Value) {
        let inner = std::mem::take(pod_level);
        pod_level.set_at(self.template, inner);
    }

    fn wrap_patches(&self, holder: &mut Value) {
        holder.get_mut("patchStrategicMerge").into_iter().for_each(|patch| self.wrap(patch));
        let loops = holder.get_mut("foreach").and_then(Value::as_list_mut);
        loops.into_iter().flatten().for_each(|each| self.wrap_patches(each));
    }
}

fn replace_text(value: &Value, moves: &[(String, String)]) -> Value {
    let text = |text: &Str| match text.contains("bject.") {
        true => {
            moves.iter().fold(text.to_string(), |text, (from, to)| text.replace(from, to)).into()
        }
        false => text.clone(),
    };
    match value {
        Value::String(string) => Value::String(text(string)),
        Value::List(items) => items.iter().map(|item| replace_text(item, moves)).collect(),
        Value::Map(map) => map
            .iter()
            .map(|(key, child)| (text(key), replace_text(child, moves)))
            .collect::<Map>()
            .into(),
        _ => value.clone(),
    }
}
