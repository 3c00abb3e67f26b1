//! How a policy names a kind of workload for autogen.

use kanon_api::schema::Schema;
use kanon_api::{PodController, builtin};
use kanon_value::{FieldPath, Str, Value};

use crate::classic::CONTROLLERS_ANNOTATION;
use crate::kind::is_version;
use crate::{FieldError, GroupVersionKind, KindSelector, PolicyKind};

/// `deployments`, `Deployment`, `Rollout`, `rollouts`, `rollouts.argoproj.io` or
/// `rollouts.v1alpha1.argoproj.io`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControllerName {
    BuiltIn(&'static PodController),
    Custom(KindSelector),
}

impl ControllerName {
    /// `None` for `none` and for nothing.
    pub fn parse(text: &str) -> Option<Self> {
        let text = Some(text.trim()).filter(|text| !matches!(*text, "" | "none"))?;
        if text.contains(char::is_uppercase) {
            let custom = || Self::Custom(KindSelector::parse(text));
            return Some(PodController::named(text).map_or_else(custom, Self::BuiltIn));
        }
        let (plural, rest) = text.split_once('.').unwrap_or((text, "*"));
        let (version, group) = match rest.split_once('.') {
            Some((version, group)) if is_version(version) => (version, group),
            _ => ("*", rest),
        };
        let is_meant = |it: &&PodController| {
            it.plural == plural
                && [it.group, "*"].contains(&group)
                && ["v1", "*"].contains(&version)
        };
        let [group, version, kind] = [group, version, plural].map(Str::from);
        let custom = KindSelector { group, version, kind, subresource: "".into(), is_plural: true };
        Some(PodController::ALL.iter().find(is_meant).map_or(Self::Custom(custom), Self::BuiltIn))
    }

    /// As an entry of a classic rule's `kinds`.
    pub fn kinds_entry(&self) -> Str {
        match self {
            Self::BuiltIn(known) => format!("{}/{}", known.api_version(), known.kind).into(),
            Self::Custom(selector) => selector.to_string().into(),
        }
    }

    pub fn selector(&self) -> KindSelector {
        KindSelector::parse(&self.kinds_entry())
    }
}

/// A custom kind of workload that a policy names.
pub struct CustomController {
    /// The field that names it.
    pub path: FieldPath,
    pub name: Str,
    pub selector: KindSelector,
}

impl CustomController {
    pub fn all_in(document: &Value) -> Vec<Self> {
        let annotation = ["metadata", "annotations", CONTROLLERS_ANNOTATION];
        let list = ["spec", "autogen", "podControllers", "controllers"];
        let names: Vec<(FieldPath, &str)> = match PolicyKind::of(document) {
            Some(kind) if kind.has_rules() => {
                let names = document.str_at(&annotation).split(',').map(str::trim);
                names.filter(|it| *it != "all").map(|it| (FieldPath::of(&annotation), it)).collect()
            }
            _ => (document.list_at(&list).iter().enumerate())
                .map(|(index, name)| (FieldPath::of(&list).join(index), name.str_at(&[])))
                .collect(),
        };
        let custom = |(path, name): (FieldPath, &str)| match ControllerName::parse(name)? {
            ControllerName::BuiltIn(_) => None,
            ControllerName::Custom(selector) => Some(Self { path, name: name.into(), selector }),
        };
        names.into_iter().filter_map(custom).collect()
    }

    /// The name of a built-in controller, or of one of `known`, of which this may be a misspelling.
    pub fn resembles<'a>(
        &self,
        known: impl IntoIterator<Item = &'a GroupVersionKind>,
    ) -> Option<String> {
        let KindSelector { group, version, kind: name, is_plural, .. } = &self.selector;
        let is_near = |written: &str, meant: &str| kanon_api::closest(written, [meant]).is_some();
        let meant = |it: &GroupVersionKind| {
            let own = if *is_plural { builtin::guess_plural(&it.kind) } else { it.kind.clone() };
            let parts = [(group, it.group.as_str()), (version, it.version.as_str())];
            let given = parts.into_iter().rev().filter(|(written, _)| *written != "*");
            let given = Vec::from_iter(given.map(|(_, part)| part));
            (is_near(name, &own) && (group == "*" || is_near(group, &it.group))).then(|| {
                if *is_plural { [vec![own.as_str()], given].concat().join(".") } else { own.into() }
            })
        };
        let mut built_in =
            PodController::ALL.iter().map(|it| GroupVersionKind::new(&it.api_version(), it.kind));
        let is_custom = |it: &&GroupVersionKind| Schema::of(&it.api_version(), &it.kind).is_none();
        built_in
            .find_map(|it| meant(&it))
            .or_else(|| known.into_iter().filter(is_custom).find_map(meant))
    }

    /// Whether only a CRD or an object can show that this is no mistake.
    pub fn is_bare_plural(&self) -> bool {
        self.selector.is_plural && self.selector.group == "*"
    }

    /// The error for when no kind has this name.
    pub fn unknown(&self, meant: Option<String>) -> FieldError {
        let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
        FieldError::new(&self.path, format!("no kind of workload is called {:?}{hint}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_selects_its_kind_and_no_other() {
        let selects = |name, api_version, kind| {
            let selector = ControllerName::parse(name).unwrap().selector();
            selector.matches(&GroupVersionKind::new(api_version, kind), "")
        };
        for name in
            ["Rollout", "rollouts", " rollouts.argoproj.io", "rollouts.v1alpha1.argoproj.io"]
        {
            assert!(selects(name, "argoproj.io/v1alpha1", "Rollout"), "{name}");
            assert!(!selects(name, "argoproj.io/v1alpha1", "Workflow"), "{name}");
        }
        assert!(!selects("rollouts.v1.argoproj.io", "argoproj.io/v1alpha1", "Rollout"));
        for name in ["Job", "jobs", "jobs.batch", "jobs.v1.batch"] {
            assert!(selects(name, "batch/v1", "Job"), "{name}");
            assert!(!selects(name, "batch.volcano.sh/v1alpha1", "Job"), "{name}");
        }
        assert!(selects("jobs.batch.volcano.sh", "batch.volcano.sh/v1alpha1", "Job"));
        assert_eq!(ControllerName::parse("none"), None);
    }
}
