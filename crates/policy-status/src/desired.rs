//! The status that a policy should have. Fields that other controllers write are kept.

use jiff::Timestamp;
use kanon_api::classic::{self as api, RuleCount};
use kanon_api::meta::{Condition, ConditionStatus};
use kanon_api::{Typed, cel};
use kanon_cluster::policies::Stored;
use kanon_engine::classic::Rule;
use kanon_engine::{FieldError, PolicyKind};
use kanon_telemetry::shortened;
use kanon_value::{Str, Value};

/// Well under the 32 KiB that a condition may hold.
const MAX_MESSAGE: usize = 8192;

pub struct Observed<'a> {
    pub kind: PolicyKind,
    pub stored: &'a Stored,
    /// Whether the webhooks send the policy every request that it needs.
    pub covered: bool,
    pub missing_permissions: Vec<String>,
}

pub fn deletes(kind: PolicyKind) -> bool {
    use PolicyKind::*;

    matches!(kind, ClusterCleanupPolicy | CleanupPolicy | DeletingPolicy | NamespacedDeletingPolicy)
}

/// Whether the reports controller must be able to read what the policy matches.
pub fn needs_permissions(kind: PolicyKind, document: &Value) -> bool {
    !kind.has_rules()
        && !deletes(kind)
        && document.at(&["spec", "evaluation", "background", "enabled"]).as_bool() != Some(false)
}

impl Observed<'_> {
    pub fn status(&self, now: Timestamp) -> Value {
        use PolicyKind::*;

        let stored = self.stored.document.at(&["status"]);
        match self.kind {
            kind if kind.has_rules() => self.of_rules(Typed::read(stored), now).encode(),
            ClusterCleanupPolicy | CleanupPolicy => {
                let mut status = api::CleanupStatus::read(stored);
                let Some(ready) = self.of_deleting(&status.conditions, now) else {
                    return stored.clone();
                };
                status.conditions = vec![ready];
                status.encode()
            }
            DeletingPolicy | NamespacedDeletingPolicy => {
                let mut status = cel::DeletingPolicyStatus::read(stored);
                let before = &status.condition_status.conditions;
                let Some(ready) = self.of_deleting(before, now) else { return stored.clone() };
                status.condition_status = summary(vec![ready], Str::default());
                status.encode()
            }
            GeneratingPolicy | NamespacedGeneratingPolicy => {
                let before = cel::GeneratingPolicyStatus::read(stored).condition_status;
                cel::GeneratingPolicyStatus { condition_status: self.of_cel(before, now) }.encode()
            }
            kind => {
                let before = cel::PolicyStatus::read(stored);
                let policy = self.stored.policy().and_then(|policy| policy.as_cel());
                let may_be_native =
                    !matches!(kind, ImageValidatingPolicy | NamespacedImageValidatingPolicy);
                let status = cel::PolicyStatus {
                    condition_status: self.of_cel(before.condition_status, now),
                    autogen: policy.map(|policy| policy.autogen()).unwrap_or_default(),
                    generated: before.generated.or(may_be_native.then_some(false)),
                };
                status.encode()
            }
        }
    }

    fn of_rules(&self, before: api::PolicyStatus, now: Timestamp) -> api::PolicyStatus {
        let state = match self.compile_errors() {
            Some(errors) => Err(format!("Not Ready: {errors}")),
            None if self.covered => Ok("Ready"),
            None => Err("Not Ready".to_owned()),
        };
        let policy = self.stored.policy().and_then(|policy| policy.as_rules());
        let (generated, written): (Vec<&Rule>, Vec<&Rule>) =
            policy.into_iter().flat_map(|it| it.rules()).partition(|rule| rule.is_autogen());
        let count = |is_counted: fn(&api::Rule) -> bool| {
            written.iter().filter(|rule| is_counted(rule.source())).count() as i64
        };
        let mut conditions = vec![self.condition("Ready", state, &before.conditions, now)];
        let broken = policy.into_iter().flat_map(|it| it.broken_expressions());
        let broken = Vec::from_iter(broken.map(ToString::to_string));
        if !broken.is_empty() {
            let state = Err(format!("These fail whatever they check: {}", broken.join("; ")));
            conditions.push(self.condition("ExpressionsCompile", state, &before.conditions, now));
        }
        api::PolicyStatus {
            conditions,
            ready: None,
            autogen: api::AutogenStatus {
                rules: generated
                    .into_iter()
                    .filter_map(Rule::autogen_status)
                    .map(with_resources)
                    .collect(),
            },
            rulecount: RuleCount {
                validate: count(|rule| rule.validate.is_some()),
                mutate: count(|rule| rule.mutate.is_some()),
                generate: count(|rule| rule.generate.is_some()),
                verifyimages: count(|rule| !rule.verify_images.is_empty()),
            },
            validatingadmissionpolicy: before.validatingadmissionpolicy,
        }
    }

    /// As in Kyverno, a policy that has always compiled has no condition.
    fn of_deleting(&self, before: &[Condition], now: Timestamp) -> Option<Condition> {
        let state =
            self.compile_errors().map_or(Ok("Ready"), |errors| Err(format!("Not Ready: {errors}")));
        (state.is_err() || !before.is_empty()).then(|| self.condition("Ready", state, before, now))
    }

    fn of_cel(&self, before: cel::ConditionStatus, now: Timestamp) -> cel::ConditionStatus {
        let policy = self.stored.policy();
        let webhook = match self.compile_errors() {
            Some(errors) => Some(Err(format!("Policy does not compile: {errors}"))),
            None if policy.is_some_and(|policy| !policy.traits().admission) => None,
            None if self.covered => Some(Ok("Webhook configured.")),
            None => Some(Err("Policy is not configured in the webhook.".to_owned())),
        };
        let reporting = match self.missing_permissions.as_slice() {
            _ if !needs_permissions(self.kind, &self.stored.document) => {
                Ok("Background scanning disabled; reporting permissions not required.")
            }
            [] => Ok("Policy is ready for reporting."),
            missing => Err(format!(
                "Policy is not ready for reporting, missing permissions: {}.",
                missing.join("; ")
            )),
        };
        let states = [("WebhookConfigured", webhook), ("RBACPermissionsGranted", Some(reporting))];
        let conditions = states.into_iter().filter_map(|(name, state)| {
            Some(self.condition(name, state?, &before.conditions, now))
        });
        summary(conditions.collect(), before.message)
    }

    fn compile_errors(&self) -> Option<String> {
        let listed = |errors: &[FieldError]| {
            errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
        };
        if let Err(errors) = &self.stored.compiled {
            return Some(listed(errors));
        }
        let policy = self.stored.policy().filter(|policy| !policy.gaps().is_empty())?;
        let rules = policy.as_rules()?.left_out().join(", ");
        Some(format!("the other rules are in force, but not {rules}: {}", listed(policy.gaps())))
    }

    /// With `observedGeneration`, `kubectl wait` waits for the latest change to be enforced.
    fn condition(
        &self,
        name: &str,
        state: Result<&str, String>,
        before: &[Condition],
        now: Timestamp,
    ) -> Condition {
        let state = state.map(Str::from).map_err(|message| shortened(message.into(), MAX_MESSAGE));
        let generation = self.stored.document.at(&["metadata", "generation"]).as_i64();
        Condition {
            observed_generation: generation.unwrap_or_default(),
            ..Condition::new(name, state, before, now)
        }
    }
}

fn summary(conditions: Vec<Condition>, message: Str) -> cel::ConditionStatus {
    let ready = conditions.iter().all(|it| it.status == ConditionStatus::True);
    cel::ConditionStatus { ready: Some(ready), message, conditions }
}

/// Kyverno writes `resources` even when it is empty, and people's checks of the status expect it.
fn with_resources(mut encoded: Value) -> Value {
    for clause in ["match", "exclude"] {
        if encoded.get(clause).is_some_and(|filter| filter.get("resources").is_none()) {
            encoded.set_at(&[clause, "resources"], Value::empty_map());
        }
    }
    encoded
}

#[cfg(test)]
mod tests {
    use kanon_cluster::policies::{Key, Snapshot};
    use kanon_value::value;

    use super::*;

    fn status(document: &Value, covered: bool, missing: &[&str], second: i64) -> Value {
        let snapshot = Snapshot::default().updated([document.clone()]);
        let kind = PolicyKind::of(document).unwrap();
        let stored = &snapshot.stored[&Key::of(document)];
        let missing_permissions = missing.iter().map(ToString::to_string).collect();
        Observed { kind, stored, covered, missing_permissions }
            .status(Timestamp::from_second(second).unwrap())
    }

    fn summary(conditions: &[Value]) -> Vec<String> {
        conditions
            .iter()
            .map(|it| format!("{} {}", it.str_at(&["status"]), it.str_at(&["message"])))
            .collect()
    }

    fn classic(message: &str) -> Value {
        value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {"rules": [{
            "name": "r", "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
            "validate": {"message": message, "pattern": {"spec": {"hostPID": false}}},
        }]}})
    }

    fn validating(expression: &str, evaluation: &Value) -> Value {
        value!({"apiVersion": "policies.kyverno.io/v1beta1", "kind": "ValidatingPolicy", "metadata": {"name": "p"}, "spec": {
            "evaluation": evaluation,
            "matchConstraints": {"resourceRules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]},
            ]},
            "validations": [{"expression": expression}],
        }})
    }

    #[test]
    fn a_classic_policy_shows_its_counts_and_generated_rules() {
        let status = status(&classic("m"), true, &[], 0);
        assert_eq!(summary(status.list_at(&["conditions"])), ["True Ready"]);
        assert_eq!(
            *status.at(&["rulecount"]),
            value!({"validate": 1, "mutate": 0, "generate": 0, "verifyimages": 0})
        );
        let names: Vec<_> = status
            .list_at(&["autogen", "rules"])
            .iter()
            .map(|rule| rule.str_at(&["name"]))
            .collect();
        assert_eq!(names, ["autogen-r", "autogen-cronjob-r"]);
        assert_eq!(
            *status.list_at(&["autogen", "rules"])[0].at(&["match", "resources"]),
            value!({})
        );
    }

    #[test]
    fn a_status_that_is_true_does_not_change_with_time() {
        for mut document in [classic("m"), validating("true", &value!({}))] {
            let first = status(&document, true, &[], 0);
            document.set_at(&["status"], first.clone());
            assert_eq!(status(&document, true, &[], 99), first);
            assert_ne!(status(&document, false, &[], 99), first);
        }
    }

    #[test]
    fn the_fields_of_other_controllers_are_kept() {
        let mut document = validating("true", &value!({}));
        document.set_at(
            &["status"],
            value!({"generated": true, "conditionStatus": {"message": "theirs"}}),
        );
        let status = status(&document, true, &[], 0);
        assert_eq!(status.at(&["generated"]).as_bool(), Some(true));
        assert_eq!(status.str_at(&["conditionStatus", "message"]), "theirs");
    }

    #[test]
    fn a_policy_that_does_not_compile_says_why() {
        let status = status(&validating("1 +", &value!({})), true, &[], 0);
        assert_eq!(status.at(&["conditionStatus", "ready"]).as_bool(), Some(false));
        let conditions = summary(status.list_at(&["conditionStatus", "conditions"]));
        assert!(
            conditions[0].starts_with("False Policy does not compile: spec.validations[0]"),
            "{conditions:?}"
        );
    }

    #[test]
    fn a_policy_with_a_broken_rule_is_not_ready_and_keeps_its_other_rules() {
        let mut document = classic("m");
        let mut rules = document.list_at(&["spec", "rules"]).to_vec();
        rules.push(value!({"name": "broken", "match": {"resources": {"kinds": ["Pod"]}}, "validate": {"pattern": {"a": "{{a b}}"}}}));
        document.set_at(&["spec", "rules"], rules);
        let status = status(&document, true, &[], 0);
        let conditions = summary(status.list_at(&["conditions"]));
        assert!(
            conditions[0].starts_with(
                "False Not Ready: the other rules are in force, but not broken: spec.rules[1]"
            ),
            "{conditions:?}"
        );
        assert_eq!(status.list_at(&["autogen", "rules"]).len(), 2);
    }

    #[test]
    fn a_deleting_policy_says_when_it_does_not_compile_and_when_it_does_again() {
        let deleting = |expression: &str| {
            value!({"apiVersion": "policies.kyverno.io/v1beta1", "kind": "DeletingPolicy", "metadata": {"name": "p"},
            "spec": {"schedule": "* * * * *", "conditions": [{"name": "c", "expression": expression}]}})
        };
        let mut sound = deleting("true");
        let broken = status(&deleting("1 +"), true, &[], 0);
        assert!(status(&sound, true, &[], 0).is_null());
        assert_eq!(broken.at(&["conditionStatus", "ready"]).as_bool(), Some(false));
        sound.set_at(&["status"], broken);
        assert_eq!(
            summary(status(&sound, true, &[], 0).list_at(&["conditionStatus", "conditions"])),
            ["True Ready"]
        );
    }

    #[test]
    fn a_policy_for_scans_alone_depends_on_permissions_alone() {
        let status = status(
            &validating("true", &value!({"admission": {"enabled": false}})),
            true,
            &["a", "b"],
            0,
        );
        assert_eq!(
            summary(status.list_at(&["conditionStatus", "conditions"])),
            ["False Policy is not ready for reporting, missing permissions: a; b."]
        );
    }
}
