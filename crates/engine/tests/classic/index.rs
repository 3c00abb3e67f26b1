//! A request meets every policy that could match it, and few others.

use kanon_engine::Stage;
use kanon_value::{Value, value};

use crate::harness::{policy_set, request};

fn is_candidate(selection: Value, object: &Value) -> bool {
    let case =
        value!({"rules": [{"match": selection, "validate": {"deny": {}}}], "object": object});
    policy_set(&case).unwrap().candidates(Stage::Validate, &request(&case)).count() == 1
}

fn filter(kind: &str, namespace: &str) -> Value {
    value!({"resources": {"kinds": [kind], "namespaces": ["first", namespace]}})
}

#[test]
fn a_cluster_policy_for_other_namespaces_is_not_met() {
    let pod = &value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "shop"}});
    let met = |namespace| is_candidate(value!({"any": [filter("Pod", namespace)]}), pod);
    assert_eq!(["shop", "sh?p", "*", "bank"].map(met), [true, true, true, false]);
    let both = [filter("Pod", "bank"), filter("Pod", "shop")];
    assert!(is_candidate(value!({"any": both}), pod));
    assert!(!is_candidate(value!({"all": both}), pod));
}

#[test]
fn a_namespace_is_met_by_its_name() {
    let namespace =
        &value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "bank"}});
    for kind in ["Namespace", "*"] {
        assert!(is_candidate(value!({"any": [filter(kind, "bank")]}), namespace), "{kind}");
    }
}
