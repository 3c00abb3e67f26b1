//! Puts a made object to the engine, as the API server would hand it over.

use std::sync::Arc;

use kanon_api::schema::Schema;
use kanon_engine::{
    Evaluation, GroupVersionKind, Isolated, Operation, Origin, Outcome, Policy, PolicyResult,
    PolicySet, Request, RuleResult, Settings, Stage, User,
};
use kanon_value::{Str, Value, value};

use super::recipe;
use super::shrink::shrink;
use crate::world::{Reception, World, add_name_label};

/// One request.
#[derive(Clone, Debug)]
pub struct Case {
    pub operation: Operation,
    pub subresource: &'static str,
    pub object: Value,
    /// What an update replaces.
    pub stored: Option<Value>,
}

impl Case {
    pub(super) fn create(object: &Value) -> Self {
        Self { operation: Operation::Create, subresource: "", object: object.clone(), stored: None }
    }

    pub(super) fn update(stored: &Value, object: &Value) -> Self {
        Self { operation: Operation::Update, stored: Some(stored.clone()), ..Self::create(object) }
    }

    pub(super) fn delete(object: &Value) -> Self {
        Self { operation: Operation::Delete, ..Self::create(object) }
    }
}

pub struct Trial<'a> {
    pub world: &'a World,
    pub set: &'a PolicySet,
    pub settings: &'a Settings,
}

/// A rule as it is written, also for the results that autogen makes of it.
pub fn rule_of(policy: &Policy, result: &RuleResult) -> Str {
    let name =
        ["autogen-cronjob-", "autogen-", ""].iter().find_map(|it| result.rule.strip_prefix(it));
    name.filter(|_| policy.kind().has_rules()).unwrap_or_default().into()
}

pub fn objects(result: &RuleResult) -> bool {
    matches!(result.outcome, Outcome::Fail | Outcome::Error)
}

impl Trial<'_> {
    pub fn schema(&self, object: &Value) -> Schema {
        self.world.schema_or_any(&GroupVersionKind::of(object))
    }

    pub fn completed(&self, mut object: Value) -> Option<Value> {
        let is_namespaced = self.world.catalog.is_namespaced(&GroupVersionKind::of(&object));
        if is_namespaced && object.str_at(&["metadata", "namespace"]).is_empty() {
            object.set_at(&["metadata", "namespace"], "default");
        }
        let schema = self.schema(&object);
        recipe::completed(object, &schema)
    }

    /// The smallest object like `object` of which `holds` is true.
    pub fn smallest(&self, object: &Value, holds: impl Fn(&Value) -> bool) -> Value {
        let keeps = |[it]: [Value; 1]| self.completed(it).filter(&holds).map(|it| [it]);
        let [object] = shrink([object.clone()], keeps);
        object
    }

    fn received(&self, object: &Value) -> Value {
        let mut received = object.clone();
        Reception::new(&mut |_| true).receive(&mut received, &self.schema(object));
        add_name_label(&mut received);
        received.set_at(&["metadata", "uid"], "00000000-0000-4000-8000-000000000000");
        received.set_at(&["metadata", "creationTimestamp"], "2025-01-01T00:00:00Z");
        received
    }

    pub fn request(&self, case: &Case) -> Request {
        let plural = self.world.catalog.plural(&GroupVersionKind::of(&case.object));
        let request = Request::create(Origin::Admission, self.received(&case.object), &plural);
        let mut request = request.with_operation(case.operation);
        if let Some(stored) = &case.stored {
            request.old_object = self.received(stored);
        }
        if !request.namespace.is_empty() {
            let name = &request.namespace;
            request.namespace_object =
                value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            add_name_label(&mut request.namespace_object);
        }
        let user = User {
            username: "probe".into(),
            groups: vec!["system:authenticated".into()],
            ..User::default()
        };
        Request { subresource: case.subresource.into(), user, ..request }
    }

    pub fn run(&self, policy: &Arc<Policy>, stage: Stage, request: &Request) -> PolicyResult {
        let environment = Isolated { now: self.world.now, random_seed: 0 };
        Evaluation::new(self.set, request, &environment, self.settings).run_policy(stage, policy)
    }

    pub fn validate(&self, policy: &Arc<Policy>, case: &Case) -> Vec<RuleResult> {
        self.run(policy, Stage::Validate, &self.request(case)).rules
    }

    /// What `policy` makes of an object that is already received, if it changes it.
    pub fn mutate(&self, policy: &Arc<Policy>, request: &Request) -> Option<Request> {
        let object = self.run(policy, Stage::Mutate, request).patched?;
        (object != request.object).then(|| Request { object, ..request.clone() })
    }
}
