//! The requests that an object meets in its life: its own, and those for the Pods that it makes.

use std::collections::BTreeMap;

use kanon_api::PodController;
use kanon_api::meta::ObjectReference;
use kanon_engine::admission::Decision;
use kanon_engine::workload::PodTemplate;
use kanon_engine::{GroupVersionKind, Operation, PolicyResult, RuleResult, User};
use kanon_value::{FieldPath, Map, Str, Value};

/// The API server cuts a `generateName` to this length.
const LONGEST_NAME_PREFIX: usize = 58;

/// Stands in for the controller of a custom kind, whose service account is not known.
const CUSTOM_CONTROLLER: &str = "system:serviceaccount:unknown:controller";

/// The requests for the objects that a controller makes next for `owner`.
pub fn next_creations(owner: &Value) -> Vec<Submission> {
    let Some(controller) = controller_of(&GroupVersionKind::of(owner)) else {
        let templates = PodTemplate::all_in(owner).unwrap_or_default().into_iter();
        let pod = |it: PodTemplate| Submission {
            template: it.path,
            ..creation(it.content, ("v1", "Pod"), owner, CUSTOM_CONTROLLER)
        };
        return templates.map(pod).collect();
    };
    let keys: &[&str] = match controller.creates.1 {
        "Job" => &["spec", "jobTemplate"],
        "Pod" => &["spec", "template"],
        _ => &[],
    };
    let object = match keys {
        [_, ..] => owner.at(keys).clone(),
        [] => {
            let (spec, template) = (owner.at(&["spec"]), owner.at(&["spec", "template"]));
            let kept =
                ["replicas", "selector", "template"].map(|key| (key, spec.at(&[key]).clone()));
            let metadata =
                Map::from_iter([("labels", template.at(&["metadata", "labels"]).clone())]);
            Map::from_iter([("metadata", metadata), ("spec", Map::from_iter(kept))]).into()
        }
    };
    let user = ["system:serviceaccount:kube-system:", controller.service_account].concat();
    let made = creation(object, controller.creates, owner, &user);
    vec![Submission { template: FieldPath::of(keys), ..made }]
}

fn creation(
    object: Value,
    (api_version, kind): (&str, &str),
    owner: &Value,
    user: &str,
) -> Submission {
    let field = |key, value: Value| (Str::new_static(key), value);
    let [name, namespace, uid] =
        ["name", "namespace", "uid"].map(|it| owner.str_at(&["metadata", it]));
    let reference = Map::from_entries(vec![
        field("apiVersion", owner.at(&["apiVersion"]).clone()),
        field("controller", true.into()),
        field("kind", owner.at(&["kind"]).clone()),
        field("name", name.into()),
        field("uid", uid.into()),
    ]);
    let prefix = name_prefix(name);
    let of_controller = [
        field("name", [&prefix, "xxxxx"].concat().into()),
        field("namespace", namespace.into()),
        field("ownerReferences", vec![Value::from(reference)].into()),
    ];
    let generated = (kind == "Pod").then(|| field("generateName", prefix.into()));
    let metadata =
        with_fields(object.at(&["metadata"]), generated.into_iter().chain(of_controller));
    let head = [
        field("apiVersion", api_version.into()),
        field("kind", kind.into()),
        field("metadata", metadata),
    ];
    let object = with_fields(&object, head);
    Submission {
        request_kind: RequestKind::CreateByController,
        object,
        user: Some(user_named(user)),
        template: FieldPath::root(),
    }
}

fn with_fields(map: &Value, fields: impl IntoIterator<Item = (Str, Value)>) -> Value {
    let own = map.as_map().map(Map::entries).unwrap_or_default();
    Map::from_entries(own.iter().cloned().chain(fields).collect()).into()
}

pub fn controller_of(kind: &GroupVersionKind) -> Option<&'static PodController> {
    PodController::of(&kind.group, &kind.kind)
}

/// What the names of the objects that a controller makes for `owner` start with.
pub(crate) fn name_prefix(owner: &str) -> String {
    owner.chars().chain(['-']).take(LONGEST_NAME_PREFIX).collect()
}

/// The user called `name`, in the groups that the API server puts it in.
pub fn user_named(name: &str) -> User {
    let mut groups = Vec::with_capacity(3);
    if let Some((namespace, _)) =
        name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'))
    {
        groups.push(Str::new_static("system:serviceaccounts"));
        groups.push(["system:serviceaccounts:", namespace].concat().into());
    }
    groups.push(Str::new_static("system:authenticated"));
    User { username: name.into(), groups, ..User::default() }
}

/// The object that controls `object`, if one does.
pub fn owner_of(object: &Value) -> Option<ObjectReference> {
    let owners = object.list_at(&["metadata", "ownerReferences"]);
    let owner = owners.iter().find(|owner| owner.at(&["controller"]).as_bool() == Some(true))?;
    Some(ObjectReference {
        kind: owner.str_at(&["kind"]).into(),
        namespace: object.str_at(&["metadata", "namespace"]).into(),
        name: owner.str_at(&["name"]).into(),
        api_version: owner.str_at(&["apiVersion"]).into(),
        ..ObjectReference::default()
    })
}

/// Which object controls which.
#[derive(Debug, Default)]
pub struct Owners(BTreeMap<(Str, Str, Str), ObjectReference>);

impl Owners {
    /// Owner references may form a cycle.
    const LONGEST_CHAIN: usize = 16;

    pub fn key(object: &ObjectReference) -> (Str, Str, Str) {
        (object.namespace.clone(), object.kind.clone(), object.name.clone())
    }

    pub fn add(&mut self, object: &ObjectReference, owner: Option<ObjectReference>) {
        self.0.extend(owner.map(|owner| (Self::key(object), owner)));
    }

    /// The last of `object`'s owners, or itself if it has none.
    pub fn workload_of<'a>(&'a self, object: &'a ObjectReference) -> &'a ObjectReference {
        let chain = std::iter::successors(Some(object), |owned| self.0.get(&Self::key(owned)));
        chain.take(Self::LONGEST_CHAIN).last().unwrap_or(object)
    }
}

/// Whether one of Kubernetes' controllers made `object` from its owner's template.
pub fn is_made_by_controller(object: &Value) -> bool {
    owner_of(object).is_some_and(|owner| {
        controller_of(&GroupVersionKind::new(&owner.api_version, &owner.kind)).is_some()
    })
}

/// `Deployment shop/web`.
pub fn label(resource: &ObjectReference) -> String {
    match resource.namespace.as_str() {
        "" => format!("{} {}", resource.kind, resource.name),
        namespace => format!("{} {namespace}/{}", resource.kind, resource.name),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    /// An update that leaves the object as it is.
    Update,
    Create,
    /// A controller creates something for the object.
    CreateByController,
}

/// A request to put to admission.
#[derive(Clone, Debug)]
pub struct Submission {
    pub request_kind: RequestKind,
    pub object: Value,
    /// `None` for whoever is asking.
    pub user: Option<User>,
    /// The field of its owner that a controller makes it from.
    pub template: FieldPath,
}

impl Submission {
    /// An update and a creation of `object`, then the creations that lead from it to a Pod.
    pub fn all_for(object: &Value) -> Vec<Self> {
        let own = |request_kind| Self {
            request_kind,
            object: object.clone(),
            user: None,
            template: FieldPath::root(),
        };
        let first = if is_made_by_controller(object) { Vec::new() } else { next_creations(object) };
        let made = first.into_iter().flat_map(|first| {
            std::iter::successors(Some(first), |made| next_creations(&made.object).pop())
        });
        [own(RequestKind::Update), own(RequestKind::Create)].into_iter().chain(made).collect()
    }

    pub fn operation(&self) -> Operation {
        if self.request_kind == RequestKind::Update { Operation::Update } else { Operation::Create }
    }
}

/// What admission decides for a submission.
#[derive(Debug)]
pub struct Answer {
    pub submission: Submission,
    pub decision: Decision,
}

impl Answer {
    pub fn rules(&self) -> impl Iterator<Item = (&PolicyResult, &RuleResult)> {
        self.decision
            .results
            .iter()
            .flat_map(|result| result.rules.iter().map(move |rule| (result, rule)))
    }

    pub fn refusals(&self) -> impl Iterator<Item = (&PolicyResult, &RuleResult)> {
        self.rules().filter(|(_, rule)| rule.refuses)
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn chain(object: &Value) -> Vec<String> {
        let submissions = Submission::all_for(object).into_iter().skip(2);
        submissions.map(|made| label(&ObjectReference::of(&made.object))).collect()
    }

    #[test]
    fn a_controller_leads_to_a_pod() {
        let template = value!({"metadata": {"labels": {"app": "a"}}, "spec": {"hostPID": true}});
        let cron_job = value!({
            "apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "a", "namespace": "n"},
            "spec": {"jobTemplate": {"spec": {"template": template}}},
        });
        assert_eq!(chain(&cron_job), ["Job n/a-xxxxx", "Pod n/a-xxxxx-xxxxx"]);
        let submissions = Submission::all_for(&cron_job);
        assert_eq!(submissions[3].object.at(&["spec"]), template.at(&["spec"]));
        assert!(chain(&submissions[2].object).is_empty(), "the CronJob answers for its Job's Pods");
    }
}
