//! `--generate-exceptions`.

use kanon_advisor::exception::object_name;
use kanon_engine::{GroupVersionKind, ObjectName, RuleResult, Stage};
use kanon_offline::runner::Response;
use kanon_value::{Value, duration, json, value};

use super::Args;

/// An exception from `rule` for the response's resource, if the policy's kind takes exceptions.
pub fn for_failure(args: &Args, response: &Response<'_>, rule: &RuleResult) -> Option<Value> {
    let (policy, resource) = (response.policy, ObjectName::of(&response.object));
    let kind = GroupVersionKind::of(&response.object).kind;
    let mut exception = match policy.kind() {
        native if native.is_native() || response.stage == Stage::Delete => return None,
        classic if classic.has_rules() => {
            value!({"apiVersion": "kyverno.io/v2beta1", "spec": classic_spec(&policy.name().to_string(), rule, &kind, &resource)})
        }
        cel => {
            let fields = [
                ("request.kind.kind", &kind),
                ("request.namespace", &resource.namespace),
                ("request.name", &resource.name),
            ];
            let tests = fields.iter().filter(|(_, wanted)| !wanted.is_empty());
            let tests: Vec<String> = tests
                .map(|(field, wanted)| format!("{field} == {}", Value::from(wanted.as_str())))
                .collect();
            value!({"apiVersion": "policies.kyverno.io/v1", "spec": {
                "policyRefs": [{"kind": cel.as_str(), "name": policy.name().name}],
                "matchConditions": [{"name": "resource", "expression": tests.join(" && ")}],
            }})
        }
    };
    exception.set_at(&["kind"], "PolicyException");
    exception.set_at(
        &["metadata", "name"],
        object_name(&[&policy.name().name, &rule.rule, &resource.namespace, &resource.name]),
    );
    if args.generated_exception_ttl > 0 {
        exception.set_at(
            &["metadata", "labels", "cleanup.kyverno.io/ttl"],
            duration::format(args.generated_exception_ttl),
        );
    }
    Some(exception)
}

/// A controller's exception also covers the Jobs and Pods that it makes.
fn classic_spec(policy: &str, rule: &RuleResult, kind: &str, resource: &ObjectName) -> Value {
    let (mut kinds, mut names, mut rules) =
        (vec![kind], vec![resource.name.to_string()], vec![rule.rule.to_string()]);
    if let Some(mut written) = rule.rule.strip_prefix("autogen-") {
        if let Some(for_pods) = written.strip_prefix("cronjob-").filter(|_| kind == "CronJob") {
            kinds.push("Job");
            rules.push(format!("autogen-{for_pods}"));
            written = for_pods;
        }
        kinds.push("Pod");
        rules.push(written.into());
        names.push(format!("{}-*", resource.name));
    }
    let mut filter = value!({"kinds": kinds, "names": names});
    if !resource.namespace.is_empty() {
        filter.set_at(&["namespaces"], value!([resource.namespace]));
    }
    let mut spec = value!({"exceptions": [{"policyName": policy, "ruleNames": rules}], "match": {"all": [{"resources": filter}]}});
    if let Some(controls) =
        rule.property("controlsJSON").and_then(|text| json::parse(text.as_bytes()).ok())
    {
        spec.set_at(
            &["podSecurity"],
            controls.list_at(&[]).iter().map(exempt_control).collect::<Value>(),
        );
    }
    spec
}

/// `image` with a wildcard for its tag and digest. A colon before the last slash starts a port.
fn any_tag(image: &str) -> String {
    let (host_and_path, last) = image.split_at(image.rfind('/').unwrap_or_default());
    last.split_once([':', '@']).map_or(image.into(), |(name, _)| format!("{host_and_path}{name}*"))
}

fn exempt_control(control: &Value) -> Value {
    let mut exemption = value!({"controlName": control.str_at(&["Name"])});
    let images: Vec<Value> = control
        .list_at(&["Images"])
        .iter()
        .filter_map(Value::as_str)
        .map(any_tag)
        .map(Value::from)
        .collect();
    if !images.is_empty() {
        exemption.set_at(&["images"], images);
    }
    exemption
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_tag_of_an_image_becomes_a_wildcard() {
        assert_eq!(
            ["app", "app:1", "r:5000/a/app", "r:5000/a/app:1@sha256:0"].map(super::any_tag),
            ["app", "app*", "r:5000/a/app", "r:5000/a/app*"]
        );
    }
}
