//! Kyverno's labels, which say what a generated object belongs to. See also [`super::signature`].

use kanon_api::meta::ResourceSpec;
use kanon_api::update_request::RequestType;
use kanon_client::metadata::{self, MANAGED_BY};
use kanon_cluster::policies::Snapshot;
use kanon_engine::labels::{
    GENERATE_PREFIX, POLICY_NAME, POLICY_NAMESPACE, RULE_NAME, add_object, add_policy,
};
use kanon_engine::{CloneSource, GroupVersionKind, ObjectName, Stage};
use kanon_value::{Str, Value};

use super::signature;
use crate::rules::{PolicyRef, Rule, Task};

pub const CLONE_SOURCE: &str = "generate.kyverno.io/clone-source";

/// Selects what the policies named `policy` generated, or without a name every generated object.
pub fn generated(policy: Option<&str>) -> String {
    let value = policy.map(|name| format!("={name}")).unwrap_or_default();
    format!("{},{POLICY_NAME}{value}", metadata::managed_selector())
}

/// Why a generated object exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub policy: PolicyRef,
    pub rule: Str,
    /// Read from labels, its name may be empty.
    pub trigger: ResourceSpec,
}

impl Owner {
    /// `None` if `object` was not generated, or names a namespaced policy from another namespace.
    /// What a rule generated belongs to its heir once the rule is gone.
    pub fn of(object: &Value, snapshot: &Snapshot) -> Option<Self> {
        let labels = object.at(&["metadata", "labels"]);
        let name: Str = labels.get(POLICY_NAME)?.as_str()?.into();
        if !metadata::is_managed(object) {
            return None;
        }
        let is_classic = names_a_rule(object);
        let request_type =
            if is_classic { RequestType::Generate } else { RequestType::CelGenerate };
        let in_namespace = |namespace: &str| PolicyRef {
            request_type,
            name: ObjectName { namespace: namespace.into(), name: name.clone() },
        };
        let local = in_namespace(object.str_at(&["metadata", "namespace"]));
        let policy = match labels.at(&[POLICY_NAMESPACE]).as_str() {
            Some(namespace) if namespace == local.name.namespace => local,
            // Kyverno does not say which of two GeneratingPolicies of one name it was.
            None if local.stored(snapshot).is_some() => local,
            Some("") | None => in_namespace(""),
            Some(_) => return None,
        };
        let field =
            |name: &str| Str::from(labels.str_at(&[&format!("{GENERATE_PREFIX}trigger-{name}")]));
        let kind = GroupVersionKind {
            group: field("group"),
            version: field("version"),
            kind: field("kind"),
        };
        let trigger = ResourceSpec {
            api_version: kind.api_version().into(),
            kind: kind.kind,
            namespace: field("namespace"),
            name: field("name"),
            uid: field("uid"),
        };
        let rule = labels.str_at(&[RULE_NAME]);
        Some(match policy.heir(rule, snapshot) {
            Some(heir) => Self { policy: heir, rule: Str::default(), trigger },
            None => Self { policy, rule: rule.into(), trigger },
        })
    }

    pub fn task(&self) -> Task {
        Task::new(&self.policy, &self.trigger)
    }

    /// The rule, if it exists and synchronizes what it generated for the trigger.
    pub fn synchronizing_rule<'a>(&self, snapshot: &'a Snapshot) -> Option<Rule<'a>> {
        let rules = Rule::all(self.policy.find(snapshot)?, Stage::Generate);
        let is_it = |rule: &Rule<'_>| rule.name == self.rule && rule.synchronize;
        rules.into_iter().find(is_it).filter(|_| !self.trigger.uid.is_empty())
    }

    /// Marks `object` as this owner's, in place of any owner that it was copied with.
    pub fn label(&self, mut object: Value, source: Option<&CloneSource>) -> Value {
        quote_tags(&mut object);
        let mut labels = object.at(&["metadata", "labels"]).as_map().cloned().unwrap_or_default();
        labels.retain(|key, _| !key.starts_with(GENERATE_PREFIX));
        let rule = self.policy.is_classic().then_some(self.rule.as_str());
        add_policy(&mut labels, &self.policy.name, rule);
        let trigger = &self.trigger;
        let kind = GroupVersionKind::new(&trigger.api_version, &trigger.kind);
        add_object(&mut labels, "trigger", &kind, &trigger.namespace, &trigger.uid);
        if let Some(source) = source {
            add_object(&mut labels, "source", &source.kind, &source.name.namespace, &source.uid);
        }
        if self.policy.is_classic() {
            if source.is_some() {
                labels.insert(CLONE_SOURCE, "");
            }
        } else if is_label_value(&trigger.name) {
            labels.insert(format!("{GENERATE_PREFIX}trigger-name"), trigger.name.clone());
        }
        object.set_at(&["metadata", "labels"], labels);
        object
    }
}

/// Whether `object` has the labels that a classic rule gives.
pub fn names_a_rule(object: &Value) -> bool {
    object.at(&["metadata", "labels"]).get(RULE_NAME).is_some()
}

/// `'{{ elementIndex }}'` gives a number, and Kubernetes takes only text in labels and annotations.
fn quote_tags(object: &mut Value) {
    for field in ["labels", "annotations"] {
        let tags = object.at(&["metadata", field]).as_map().cloned().unwrap_or_default();
        for (key, tag) in tags {
            if tag.as_bool().is_some() || tag.as_f64().is_some() {
                object.set_at(&["metadata", field, &key], tag.to_string());
            }
        }
    }
}

pub fn is_label_value(text: &str) -> bool {
    let inner = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    text.len() <= 63
        && text.chars().all(inner)
        && text.trim_matches(|letter: char| !letter.is_ascii_alphanumeric()) == text
}

/// The namespace (empty if unknown) and UID of the object that `object` is a copy of.
pub fn source_of(object: &Value) -> Option<(&str, &str)> {
    let labels = object.at(&["metadata", "labels"]);
    let uid = labels.at(&["generate.kyverno.io/source-uid"]).as_str()?;
    Some((labels.str_at(&["generate.kyverno.io/source-namespace"]), uid))
}

/// The labels that say whose `object` is. Any object may be labelled as the source of a clone.
pub fn of_owner(object: &Value) -> Value {
    let mut labels = object.at(&["metadata", "labels"]).as_map().cloned().unwrap_or_default();
    labels.retain(|key, _| {
        key == MANAGED_BY || (key.starts_with(GENERATE_PREFIX) && key != CLONE_SOURCE)
    });
    labels.into()
}

/// The name, owner labels and signature of `object`. `None` if it has no signature.
pub fn proof(object: &Value) -> Option<Value> {
    let signature = object.at(&["metadata", "annotations", signature::ANNOTATION]).as_str()?;
    let mut proof = Value::Null;
    for key in ["namespace", "name", "generateName", "uid", "resourceVersion"] {
        proof.set_at(&["metadata", key], object.str_at(&["metadata", key]));
    }
    for key in ["apiVersion", "kind"] {
        proof.set_at(&[key], object.str_at(&[key]));
    }
    proof.set_at(&["metadata", "labels"], of_owner(object));
    proof.set_at(&["metadata", "annotations", signature::ANNOTATION], signature);
    Some(proof)
}

/// `object` without an owner.
pub fn released(mut object: Value) -> Value {
    for key in [POLICY_NAME, POLICY_NAMESPACE, RULE_NAME] {
        object.remove_at(&["metadata", "labels", key]);
    }
    object.remove_at(&["metadata", "annotations", signature::ANNOTATION]);
    object
}

#[cfg(test)]
pub mod tests {
    use kanon_value::value;

    use super::*;

    pub fn owner(request_type: RequestType, namespace: &str, trigger_uid: &str) -> Owner {
        let name = ObjectName { namespace: namespace.into(), name: "p".into() };
        let trigger = ResourceSpec {
            api_version: "apps/v1".into(),
            kind: "Deployment".into(),
            namespace: "a".into(),
            uid: trigger_uid.into(),
            ..ResourceSpec::default()
        };
        let rule = if request_type == RequestType::Generate { "r" } else { "" };
        Owner { policy: PolicyRef { request_type, name }, rule: rule.into(), trigger }
    }

    fn read(owner: &Owner, namespace: &str) -> Option<Owner> {
        let object =
            value!({"metadata": {"namespace": namespace, "labels": {RULE_NAME: "copied"}}});
        Owner::of(&owner.label(object, None), &Snapshot::default())
    }

    #[test]
    fn an_owner_is_read_back_from_its_labels() {
        for request_type in [RequestType::Generate, RequestType::CelGenerate] {
            for owner in [owner(request_type, "", "u"), owner(request_type, "a", "u")] {
                assert_eq!(read(&owner, "a"), Some(owner));
            }
        }
    }

    #[test]
    fn a_namespaced_policy_owns_nothing_elsewhere() {
        let owner = owner(RequestType::Generate, "a", "u");
        assert_eq!([read(&owner, "b"), read(&owner, "")], [None, None]);
    }

    #[test]
    fn a_released_object_has_no_owner() {
        let labelled = owner(RequestType::Generate, "", "u").label(Value::Null, None);
        assert_eq!(Owner::of(&released(labelled), &Snapshot::default()), None);
    }

    #[test]
    fn a_variable_that_is_no_text_becomes_text_in_labels_and_annotations() {
        let object = value!({"metadata": {"labels": {"index": 0}, "annotations": {"on": true}}});
        let labelled = owner(RequestType::Generate, "", "u").label(object, None);
        assert_eq!(labelled.str_at(&["metadata", "labels", "index"]), "0");
        assert_eq!(labelled.str_at(&["metadata", "annotations", "on"]), "true");
    }

    #[test]
    fn not_every_name_fits_in_a_label() {
        assert!(is_label_value("a-b.c") && is_label_value(""));
        assert!(!is_label_value("system:node") && !is_label_value("a-"));
        assert!(!is_label_value(&"a".repeat(64)));
    }
}
