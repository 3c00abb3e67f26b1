//! `kanon bench`. Nothing here depends on how long a rule takes.

use kanon_value::Value;

use crate::explain::DEPLOYMENT;
use crate::sandbox::*;

fn ranking(sandbox: &Sandbox, arguments: &str) -> Value {
    let run = sandbox.run(&format!("bench policy.yaml {arguments} -o json"));
    run.exits(0).is_quiet().documents().remove(0)
}

/// `POLICY/RULE RESULTS ERRORS` for each rule, sorted.
fn counts(ranking: &Value) -> Vec<String> {
    let describe = |it: &Value| {
        let (policy, rule) = (it.str_at(&["policy"]), it.str_at(&["rule"]));
        format!("{policy}/{rule} {} {}", it.at(&["results"]), it.at(&["errors"]))
    };
    let mut counts: Vec<String> = ranking.list_at(&["rules"]).iter().map(describe).collect();
    counts.sort();
    counts
}

fn total(of: &Value) -> i64 {
    of.at(&["totalNanoseconds"]).as_i64().unwrap()
}

#[test]
fn every_rule_is_listed_once_and_the_costliest_first() {
    let policies = format!("{REQUIRE_TEAM}---\n{ADD_TEAM}---\n{}", cel_policy("true"));
    let sandbox = Sandbox::new(&policies).with("web.yaml", DEPLOYMENT);
    let ranking = ranking(&sandbox, "-r pods.yaml,web.yaml --rounds 3");
    assert_eq!(
        counts(&ranking),
        [
            "add-team/autogen-cronjob-default-team 0 0",
            "add-team/autogen-default-team 1 0",
            "add-team/default-team 2 0",
            "require-team/autogen-cronjob-has-team 0 0",
            "require-team/autogen-has-team 1 0",
            "require-team/has-team 2 0",
            "v/ 3 0",
        ]
    );
    let totals: Vec<i64> = ranking.list_at(&["rules"]).iter().map(total).collect();
    assert!(totals.is_sorted_by(|left, right| left >= right), "{totals:?}");
    assert!(total(&ranking) > 0);
    assert_eq!(total(&ranking), totals.iter().sum::<i64>());
    assert_eq!(ranking.at(&["resources"]).as_i64(), Some(3));
}

#[test]
fn what_was_not_really_measured_is_said() {
    let unused = rule_policy("Service", "validate: {deny: {}}");
    let sandbox = Sandbox::new(&format!("{unused}---\n{}", cel_policy("object.spec.absent == 1")));
    assert_eq!(counts(&ranking(&sandbox, "-r pods.yaml")), ["v/ 2 2"]);
    let run = sandbox.run("bench policy.yaml -r pods.yaml");
    run.exits(0).prints("│ (ValidatingPolicy) │ 100.0% │").prints("2 (2 errors)");
    run.prints("for 2 resources").prints("No result for any resource: ClusterPolicy p\n");
}

#[test]
fn match_conditions_have_a_row_of_their_own() {
    let conditions =
        "spec:\n  webhookConfiguration:\n    matchConditions: [{name: never, expression: 'false'}]";
    let sandbox = Sandbox::new(&REQUIRE_TEAM.replace("spec:", conditions));
    assert_eq!(counts(&ranking(&sandbox, "-r pods.yaml")), ["require-team/(matchConditions) 0 0"]);
}

#[test]
fn top_shortens_the_list_and_not_the_total() {
    let sandbox = Sandbox::new(REQUIRE_TEAM);
    sandbox.run("bench policy.yaml -r pods.yaml --top 1").prints("2 cheaper rules not shown");
    let ranking = ranking(&sandbox, "-r pods.yaml --top 1");
    let [listed] = ranking.list_at(&["rules"]) else { panic!("{ranking}") };
    assert!(total(listed) < total(&ranking), "{ranking}");
}

#[test]
fn bad_input_is_an_error() {
    let sandbox = Sandbox::new(REQUIRE_TEAM).with("bad.yaml", REQUIRE_TEAM.replace("pattern", "x"));
    sandbox.run("bench bad.yaml -r pods.yaml").exits(1).complains("bad.yaml:15");
    sandbox.run("bench policy.yaml -r absent.yaml").exits(1).complains("absent.yaml");
    sandbox.run("bench policy.yaml -r pods.yaml --rounds 0").exits(1).complains("--rounds");
}
