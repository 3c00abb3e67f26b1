//! What has become of a generate rule's work in a real cluster, or would.

use kanon_api::meta::ObjectReference;
use kanon_client::{Access, Collection};
use kanon_engine::{
    Effect, GroupVersionKind, ObjectName, Policy, PolicyResult, RuleResult, labels,
};
use kanon_value::{Str, Value};
use serde::Serialize;

use super::Simulation;
use crate::world::RemoteCluster;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GeneratedState {
    pub policy: String,
    pub rule: Str,
    pub resource: ObjectReference,
    /// `None` if it cannot be read.
    pub exists: Option<bool>,
    /// What keeps the rule from its work, or this from being known.
    pub problems: Vec<String>,
}

impl Simulation {
    /// Nothing without a cluster.
    pub(super) fn generated(
        &self,
        trigger: &Value,
        results: &[PolicyResult],
    ) -> Vec<GeneratedState> {
        let Some(cluster) = &self.world.cluster else { return Vec::new() };
        let mut states = Vec::new();
        for PolicyResult { policy, rules, .. } in results {
            for (rule, effect) in
                rules.iter().flat_map(|it| it.effects.iter().map(move |e| (it, e)))
            {
                let Effect::Generate { object, .. } = effect else { continue };
                let (stored, mut problems) = (self.world.stored(object), Vec::new());
                match &stored {
                    Ok(Some(stored)) if !labels::is_managed(stored) => {
                        problems.push("it lacks the labels of a generated object".into());
                    }
                    Err(error) => problems.push(error.to_string()),
                    Ok(_) => {}
                }
                problems.extend(self.missing_rights(cluster, object, synchronizes(policy, rule)));
                problems.extend(self.last_failure(cluster, policy, trigger));
                states.push(GeneratedState {
                    policy: policy.name().to_string(),
                    rule: if policy.kind().has_rules() {
                        rule.rule.clone()
                    } else {
                        Str::default()
                    },
                    resource: ObjectReference::of(object),
                    exists: stored.ok().map(|it| it.is_some()),
                    problems,
                });
            }
        }
        states
    }

    fn missing_rights(
        &self,
        cluster: &RemoteCluster,
        object: &Value,
        synchronizes: bool,
    ) -> Option<String> {
        let Some(user) = self.controller.as_ref().and_then(|it| it.background_user.as_deref())
        else {
            return Some("no background controller is installed".into());
        };
        let Some(resource) = self.world.resource_of(&GroupVersionKind::of(object)) else {
            return Some("the cluster does not serve this kind".into());
        };
        let ObjectName { namespace, name } = ObjectName::of(object);
        let (connection, mut missing) = (cluster.connection(), Vec::new());
        for verb in
            ["get", "create", "update", "delete"].into_iter().take(if synchronizes { 4 } else { 2 })
        {
            let access = Access {
                user: Some(user),
                verb,
                group: &resource.kind.group,
                resource: &resource.plural,
                namespace: if resource.namespaced { &namespace } else { "" },
                name: if verb == "create" { "" } else { &name },
                ..Access::default()
            };
            match connection.block_on(connection.lookups.client().refusal_of(access)) {
                Ok(refusal) => missing.extend(refusal.map(|_| verb)),
                Err(error) => {
                    return Some(format!("cannot ask for the controller's rights: {error}"));
                }
            }
        }
        (!missing.is_empty())
            .then(|| format!("{user} may not {} {}", missing.join(", "), resource.plural))
    }

    /// What the background controller last said of this trigger. Few may read that.
    fn last_failure(
        &self,
        cluster: &RemoteCluster,
        policy: &Policy,
        trigger: &Value,
    ) -> Option<String> {
        let home = &self.controller.as_ref()?.config_map.namespace;
        let requests =
            cluster.all(&Collection::new("kyverno.io/v2", "updaterequests").in_namespace(home));
        let uid = trigger.at(&["metadata", "uid"]).as_str()?;
        let is_for_trigger = |spec: &Value| {
            let mut triggers = spec.list_at(&["ruleContext"]).iter().map(|it| it.at(&["trigger"]));
            spec.str_at(&["policy"]) == policy.name().to_string()
                && (spec.str_at(&["resource", "uid"]) == uid
                    || triggers.any(|it| it.str_at(&["uid"]) == uid))
        };
        let own = requests.ok()?.into_iter().find(|it| is_for_trigger(it.at(&["spec"])))?;
        Some(match own.str_at(&["status", "message"]) {
            "" => "its UpdateRequest waits for the background controller".into(),
            message => format!("the last attempt failed: {message}"),
        })
    }
}

fn synchronizes(policy: &Policy, rule: &RuleResult) -> bool {
    let written = policy.document().resolve(&rule.policy_path).map(|it| it.at(&["synchronize"]));
    policy
        .as_cel()
        .map_or(written.and_then(Value::as_bool) == Some(true), |it| it.switches().synchronize)
}
