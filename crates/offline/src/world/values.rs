//! What a values file supplies in place of a cluster: variables, namespaces and subresources.

use std::sync::{Mutex, PoisonError};

use kanon_engine::{GroupVersionKind, ObjectName, Operation, Policy, PolicyId, Presets};
use kanon_value::{Map, Str, Value};
use rustc_hash::FxHashMap;

/// The variable that sets a request's operation.
pub const OPERATION: &str = "request.operation";

#[derive(Clone, Default)]
pub struct PolicyValues {
    pub rules: Vec<(Str, Presets)>,
    /// By the resource's name, each with the global values beneath it.
    pub resources: FxHashMap<Str, Map>,
}

/// Says that objects of a kind, such as `Scale`, are a subresource of another.
#[derive(Clone)]
pub struct Subresource {
    pub kind: GroupVersionKind,
    pub name: Str,
    pub parent: GroupVersionKind,
    pub parent_plural: Str,
}

#[derive(Clone, Default)]
pub struct Values {
    pub global: Map,
    pub policies: FxHashMap<Str, PolicyValues>,
    pub namespaces: FxHashMap<Str, Value>,
    pub subresources: Vec<Subresource>,
}

/// The classic policies' variables for one request, and what concerns its lookups.
#[derive(Default)]
pub struct Variables {
    pub(crate) shared: Map,
    /// By the policy's name, in place of the shared ones.
    pub(crate) own: Vec<(Str, Map)>,
    /// The kind and name of an object that is being created, though the files or the cluster have it.
    pub(crate) unborn: Option<(Str, ObjectName)>,
    /// The policies that asked for something which only a cluster or the network could tell.
    pub(crate) unanswered: Mutex<Vec<PolicyId>>,
}

impl Variables {
    pub(super) fn note_unanswered(&self, policy: &Policy) {
        let mut policies = self.unanswered.lock().unwrap_or_else(PoisonError::into_inner);
        if !policies.contains(&policy.id()) {
            policies.push(policy.id());
        }
    }

    pub(crate) fn is_unanswered(&self, policy: &Policy) -> bool {
        self.unanswered.lock().is_ok_and(|policies| policies.contains(&policy.id()))
    }

    /// Whether some policy has asked for what the files cannot tell.
    pub fn has_unanswered(&self) -> bool {
        self.unanswered.lock().is_ok_and(|policies| !policies.is_empty())
    }

    pub(super) fn hides(&self, kind: &str, object: &Value) -> bool {
        self.unborn.as_ref().is_some_and(|it| it.0 == kind && it.1 == ObjectName::of(object))
    }

    pub(super) fn of(&self, policy: &str) -> &Map {
        self.own.iter().find(|(name, _)| name == policy).map_or(&self.shared, |(_, own)| own)
    }
}

impl Values {
    /// Sets a variable for every policy and resource.
    pub fn set(&mut self, name: &str, value: &str) {
        let by_resource = self.policies.values_mut().flat_map(|it| it.resources.values_mut());
        for variables in by_resource.chain([&mut self.global]) {
            variables.insert(name, value);
        }
    }

    pub(crate) fn own_variables(&self, policy: &str, resource: &str) -> Option<&Map> {
        self.policies.get(policy)?.resources.get(resource)
    }

    /// The variables of a classic policy for a resource.
    pub(crate) fn variables(&self, policy: &str, resource: &str) -> &Map {
        self.own_variables(policy, resource).unwrap_or(&self.global)
    }

    /// An autogen rule has the variables of the rule that it came from.
    pub(super) fn rule_variables(&self, policy: &str, rule: &str) -> Option<&Presets> {
        let rules = &self.policies.get(policy)?.rules;
        rules
            .iter()
            .find(|(name, _)| is_rule_or_its_autogen(rule, name))
            .map(|(_, presets)| presets)
    }

    pub(crate) fn has_variables(&self) -> bool {
        !(self.global.is_empty() && self.policies.is_empty())
    }

    /// Whether any variable is set that `policy` could read.
    pub(super) fn has_variables_for(&self, policy: &str) -> bool {
        self.policies.contains_key(policy)
            || self.global.keys().any(|name| !name.starts_with("request."))
    }

    pub(crate) fn subresource(&self, kind: &GroupVersionKind) -> Option<&Subresource> {
        self.subresources.iter().rfind(|subresource| subresource.kind == *kind)
    }
}

/// Whether `rule` is `written`, or generated from it for Pod controllers.
pub fn is_rule_or_its_autogen(rule: &str, written: &str) -> bool {
    matches!(rule.strip_suffix(written), Some("" | "autogen-" | "autogen-cronjob-"))
}

/// Takes the operation out of `variables`. CONNECT stays a mere variable, as it does in Kyverno.
pub(crate) fn take_operation(
    variables: &mut Map,
    explicit: Option<Operation>,
) -> Option<Operation> {
    let written = variables.get(OPERATION).and_then(|name| name.as_str()?.parse().ok());
    let operation = explicit.or(written.filter(|operation| *operation != Operation::Connect));
    if operation.is_some() {
        variables.remove(OPERATION);
    }
    operation
}
