//! A request that may block must be known to beforehand.

use kanon_engine::Stage;
use kanon_value::value;

use crate::harness::{policy_set, request};

#[test]
fn resolving_a_host_name_counts_as_a_lookup_wherever_it_is_written() {
    let conditions = |key| value!({"all": [{"key": key, "operator": "Equals", "value": true}]});
    let deny = |key| value!([{"validate": {"deny": {"conditions": conditions(key)}}}]);
    let exception = value!({
        "exceptions": [{"policyName": "p", "ruleNames": ["r"]}],
        "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
        "conditions": conditions("{{is_external_url(request.name)}}"),
    });
    for (case, wanted) in [
        (value!({"rules": deny("{{request.name}}")}), false),
        (value!({"rules": deny("{{is_external_url(request.name)}}")}), true),
        (value!({"rules": deny("{{is_external_url('https://{{request.name}}')}}")}), true),
        (value!({"rules": deny("{{request.name}}"), "exceptions": [exception]}), true),
    ] {
        let set = policy_set(&case).unwrap();
        assert_eq!(set.needs_lookups(Stage::Validate, &request(&case), |_| true), wanted, "{case}");
    }
}
