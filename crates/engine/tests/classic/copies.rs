//! Policies share what they have in common, and nothing else.

use std::sync::Arc;

use kanon_engine::{
    Compiled, Evaluation, Isolated, Origin, Outcome, Policy, PolicySet, Request, RuleResult,
    Settings, Stage, compile,
};
use kanon_value::{Value, value};

fn copy(namespace: &str, edit: impl FnOnce(&mut Value, &mut Value)) -> Arc<Policy> {
    let mut rule = value!({
        "name": "of-a-copy",
        "match": {"any": [{"resources": {"kinds": ["Pod"], "namespaces": [namespace]}}]},
        "validate": {"message": "m", "pattern": {"spec": {"replicas": 1}}},
    });
    let mut spec = value!({"rules": []});
    edit(&mut rule, &mut spec);
    spec.get_mut("rules").unwrap().as_list_mut().unwrap().push(rule);
    let document = value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": spec});
    let set = PolicySet::from_iter([compile(&document).unwrap().unwrap()]);
    set.policies().next().unwrap().clone()
}

fn result(policy: &Arc<Policy>, namespace: &str) -> Option<RuleResult> {
    let set = PolicySet::from_iter([Compiled::Policy(policy.clone())]);
    let pod = value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": namespace}, "spec": {}});
    let request = Request::create(Origin::Admission, pod, "pods");
    let (environment, settings) = (Isolated::default(), Settings::default());
    Evaluation::new(&set, &request, &environment, &settings)
        .run_policy(Stage::Validate, policy)
        .rules
        .pop()
}

#[test]
fn a_copy_for_another_namespace_shares_the_rule_and_weighs_the_same() {
    let [first, second] = ["a", "b"].map(|namespace| copy(namespace, |_, _| {}));
    let paths =
        [(&first, "a"), (&second, "b")].map(|(it, home)| result(it, home).unwrap().policy_path);
    assert!(Arc::ptr_eq(&paths[0], &paths[1]));
    assert_eq!(first.weight(), second.weight());
    assert!(result(&second, "a").is_none() && result(&first, "b").is_none());
}

#[test]
fn a_copy_keeps_its_own_action_position_and_reads() {
    let original = copy("a", |_, _| {});
    let enforced = copy("a", |_, spec| spec.set_at(&["validationFailureAction"], "Enforce"));
    let overrides = value!([{"action": "Enforce", "namespaces": ["a"]}]);
    let overridden =
        copy("a", |_, spec| spec.set_at(&["validationFailureActionOverrides"], overrides));
    let denies =
        [&original, &enforced, &overridden].map(|it| result(it, "a").unwrap().actions.deny);
    assert_eq!(denies, [false, true, true]);

    let moved = copy("a", |rule, spec| {
        let mut earlier = rule.clone();
        earlier.set_at(&["name"], "earlier");
        spec.set_at(&["rules"], vec![earlier]);
    });
    assert_eq!(
        result(&moved, "a").unwrap().policy_path.to_string(),
        "spec.rules[1].validate.pattern"
    );

    let by_role =
        copy("a", |rule, _| rule.set_at(&["exclude"], value!({"clusterRoles": ["admin"]})));
    let later = copy("a", |_, _| {});
    assert_eq!(
        [&original, &by_role, &later].map(|it| it.traits().reads.roles),
        [false, true, false]
    );
}

#[test]
fn a_rule_with_another_message_shares_the_check_and_one_with_another_pattern_does_not() {
    let original = copy("a", |_, _| {});
    let reworded = copy("a", |rule, _| rule.set_at(&["validate", "message"], "reworded"));
    let lenient =
        copy("a", |rule, _| rule.set_at(&["validate", "pattern"], value!({"kind": "Pod"})));
    let [first, second, third] =
        [&original, &reworded, &lenient].map(|it| result(it, "a").unwrap());
    assert!(Arc::ptr_eq(&first.policy_path, &second.policy_path));
    assert!(second.message().contains("reworded") && !first.message().contains("reworded"));
    assert_eq!([second.outcome, third.outcome], [Outcome::Fail, Outcome::Pass]);
}
