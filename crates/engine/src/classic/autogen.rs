//! Rewrites a Pod rule for the controllers that make Pods.

use kanon_api::classic as api;
use kanon_api::{PodController, Typed};
use kanon_value::{FieldPath, Map, Str, Value};

use crate::{FieldError, KindSelector};

pub const CONTROLLERS_ANNOTATION: &str = "pod-policies.kyverno.io/autogen-controllers";

const CRON_JOB: &str = "CronJob";
const MAX_RULE_NAME: usize = 63;

/// Controllers that keep their Pod template in one place.
pub(super) struct ControllerGroup {
    prefix: &'static str,
    pub template: &'static [&'static str],
    pub kinds: Vec<Str>,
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
            ("mutate", rule.mutate.as_ref().is_some_and(has_json_patch)),
            ("match", rule.r#match.filters().any(is_specific)),
            (
                "exclude",
                rule.exclude.iter().flat_map(api::MatchResources::filters).any(is_specific),
            ),
        ];
        let (field, _) = obstacles.into_iter().find(|(_, present)| *present)?;
        Some(FieldPath::of(&["spec", "rules"]).join(index).join(field))
    })
}

/// Such a rule stays with Pods, since the patch's paths cannot be moved. The checks warn of it.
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
) -> Vec<ControllerGroup> {
    // `v1/Pod` and `Pod/exec` alone do not switch autogen on.
    let is_trigger = |kind: &Str| kind == "Pod" || PodController::named(kind).is_some();
    let wanted = spec.rules.iter().any(|rule| {
        [Some(&rule.r#match), rule.exclude.as_ref()].map(kinds_of).concat().iter().any(is_trigger)
    });
    let mut kinds: Vec<Str> = match annotation {
        _ if !wanted || autogen_obstacle(spec).is_some() => Vec::new(),
        None | Some("all") => {
            PodController::ALL.iter().map(|it| Str::new_static(it.kind)).collect()
        }
        Some(list) => list
            .split(',')
            .map(str::trim)
            .filter(|kind| !matches!(*kind, "" | "none"))
            .map(Str::from)
            .collect(),
    };
    kinds.sort();
    kinds.dedup();
    let (cron_jobs, others) = kinds.into_iter().partition(|kind| kind == CRON_JOB);
    let groups = [
        ControllerGroup { prefix: "autogen", template: PodController::TEMPLATE, kinds: others },
        ControllerGroup {
            prefix: "autogen-cronjob",
            template: PodController::CRON_JOB_TEMPLATE,
            kinds: cron_jobs,
        },
    ];
    groups.into_iter().filter(|group| !group.kinds.is_empty()).collect()
}

impl ControllerGroup {
    pub fn name_for(&self, rule: &api::Rule) -> Str {
        format!("{}-{}", self.prefix, rule.name).chars().take(MAX_RULE_NAME).collect()
    }

    /// The rule for this group's controllers, if `rule`, which is at `path`, is one that has such.
    pub fn rewrite(
        &self,
        rule: &api::Rule,
        path: &FieldPath,
    ) -> Result<Option<api::Rule>, Vec<FieldError>> {
        let excluded = kinds_of(rule.exclude.as_ref());
        let about_pods =
            has_pod(&kinds_of(Some(&rule.r#match))) && (excluded.is_empty() || has_pod(&excluded));
        // A patch for targets is not about the Pod, and a signature covers only what was signed.
        let stays_with_pods = rule
            .mutate
            .as_ref()
            .is_some_and(|it| !it.targets.is_empty() || has_nested_json_patch(it))
            || rule.validate.as_ref().is_some_and(|validate| validate.manifests.is_some());
        if !about_pods || rule.name.starts_with("autogen-") || stays_with_pods {
            return Ok(None);
        }
        let mut rule = api::Rule { image_extractors: Default::default(), ..rule.clone() };
        rule.name = self.name_for(&rule);
        self.retarget(&mut rule.r#match, true);
        rule.exclude.iter_mut().for_each(|exclude| self.retarget(exclude, false));
        if let Some(mutate) = &mut rule.mutate {
            mutate.patch_strategic_merge.iter_mut().for_each(|patch| self.wrap(patch));
            mutate.foreach.iter_mut().try_for_each(|each| self.wrap_loop(each, path))?;
        }
        if let Some(validate) = &mut rule.validate {
            let alternatives =
                validate.any_pattern.iter_mut().filter_map(Value::as_list_mut).flatten();
            validate.pattern.iter_mut().chain(alternatives).for_each(|pattern| self.wrap(pattern));
        }
        let is_cel = rule.validate.as_ref().is_some_and(|validate| validate.cel.is_some());
        let roots =
            if is_cel { ["object", "oldObject"] } else { ["request.object", "request.oldObject"] };
        let template = self.template.join(".");
        let moves = ["spec", "metadata"].into_iter().flat_map(|field| {
            roots.map(|root| (format!("{root}.{field}"), format!("{root}.{template}.{field}")))
        });
        kanon_api::decode(&replace_text(&rule.encode(), &moves.collect::<Vec<_>>()), path).map(Some)
    }

    fn retarget(&self, filters: &mut api::MatchResources, is_match: bool) {
        let qualified = |kind: &Str| match PodController::named(kind) {
            Some(known) => format!("{}/{kind}", known.api_version()).into(),
            None => kind.clone(),
        };
        let kinds: Vec<Str> = self.kinds.iter().map(qualified).collect();
        let is_cron_job = self.kinds.iter().any(|kind| kind == CRON_JOB);
        let listed = if filters.any.is_empty() { &mut filters.all } else { &mut filters.any };
        if listed.is_empty() && (is_match || !filters.filter.resources.kinds.is_empty()) {
            filters.filter.resources.kinds.clone_from(&kinds);
        }
        for wanted in listed.iter_mut().map(|filter| &mut filter.resources.kinds) {
            if has_pod(wanted) || (is_cron_job && wanted.is_empty()) {
                wanted.clone_from(&kinds);
            }
        }
    }

    fn wrap(&self, pod_level: &mut Value) {
        let inner = std::mem::take(pod_level);
        pod_level.set_at(self.template, inner);
    }

    fn wrap_loop(
        &self,
        each: &mut api::ForEachMutation,
        path: &FieldPath,
    ) -> Result<(), Vec<FieldError>> {
        each.order = None;
        each.patch_strategic_merge.iter_mut().for_each(|patch| self.wrap(patch));
        if let Some(nested) = &mut each.foreach {
            let mut loops: Vec<api::ForEachMutation> = kanon_api::decode(nested, path)?;
            loops.iter_mut().try_for_each(|each| self.wrap_loop(each, path))?;
            *nested = loops.encode();
        }
        Ok(())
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
