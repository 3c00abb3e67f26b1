//! SARIF, JUnit and GitHub annotations, from `apply` and `lint`.

use kanon_value::Value;

use crate::sandbox::{ADD_TEAM, PODS, REQUIRE_TEAM, Run, Sandbox};

/// Each result's rule, level and places.
fn sarif(run: &Run) -> Vec<String> {
    let log: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    let log = Value::from(log);
    assert_eq!(log.str_at(&["version"]), "2.1.0");
    let run = &log.list_at(&["runs"])[0];
    let describe = |result: &Value| {
        let rule = result.str_at(&["ruleId"]);
        assert!(
            run.list_at(&["tool", "driver", "rules"]).iter().any(|it| it.str_at(&["id"]) == rule)
        );
        let places =
            [result.list_at(&["locations"]), result.list_at(&["relatedLocations"])].concat();
        let places = places.iter().map(|it| it.at(&["physicalLocation"])).map(|it| {
            format!(
                " {}:{}",
                it.str_at(&["artifactLocation", "uri"]),
                it.at(&["region", "startLine"])
            )
        });
        format!("{rule} {}{}", result.str_at(&["level"]), places.collect::<String>())
    };
    run.list_at(&["results"]).iter().map(describe).collect()
}

fn wrong_team() -> Sandbox {
    Sandbox::new(&REQUIRE_TEAM.replace("'?*'", "search"))
}

#[test]
fn apply_points_at_the_resource_and_the_policy() {
    let results = sarif(wrong_team().apply("--output-format sarif").exits(1));
    assert_eq!(results.len(), 2);
    assert!(
        results[0].starts_with("require-team/has-team error pods.yaml:6 policy.yaml:"),
        "{results:?}"
    );
    let warned = wrong_team().apply("--output-format github --audit-warn");
    warned.exits(0).prints(
        "::warning file=pods.yaml,line=6,col=5,title=require-team/has-team::default/Pod/good: ",
    );
}

#[test]
fn junit_counts_passes_too() {
    let run = Sandbox::new(REQUIRE_TEAM).apply("--output-format junit");
    run.exits(1)
        .prints(r#"<testsuite name="kanon apply" tests="2" failures="1" errors="0" skipped="0">"#);
    run.prints(
        r#"name="default/Pod/bad" file="pods.yaml" line="14"><failure message="validation error"#,
    );
}

#[test]
fn nothing_else_reaches_standard_output() {
    assert_eq!(sarif(Sandbox::new(ADD_TEAM).apply("--output-format sarif").exits(0)), [""; 0]);
    Sandbox::new(ADD_TEAM)
        .apply("--output-format sarif -p")
        .exits(1)
        .complains("cannot be used with");
}

#[test]
fn an_invalid_policy_is_a_result() {
    let invalid = REQUIRE_TEAM.replace("message:", "mesage:");
    let run = Sandbox::new(&format!("{invalid}---\n{ADD_TEAM}")).apply("--output-format sarif");
    assert_eq!(sarif(run.exits(1)), ["require-team error policy.yaml:14"]);
}

#[test]
fn users_text_stays_text() {
    let message = r#""100% <b>\n::error::팀\e""#;
    let sandbox = Sandbox::new(&REQUIRE_TEAM.replace("A team label is required", message));
    let sandbox = sandbox.with("in/a,b #1.yaml", PODS);
    let apply = |format| sandbox.run(&format!("apply policy.yaml -r in --output-format {format}"));
    let github = apply("github");
    github.prints("file=in/a%2Cb #1.yaml,").prints("100%25 <b>%0A::error::팀\\u001b");
    assert_eq!(github.stdout.lines().count(), 1);
    apply("junit").prints("100% &lt;b&gt;\n::error::팀\\u001b");
    assert!(sarif(&apply("sarif"))[0].contains(" in/a%2Cb%20%231.yaml:14"));
}

#[test]
fn lint_has_the_same_formats() {
    let sandbox =
        Sandbox::new(&format!("{}---\n{ADD_TEAM}", REQUIRE_TEAM.replace("[Pod]", "[Pods]")));
    assert_eq!(sarif(sandbox.run("lint . -o sarif").exits(0)), ["K101 warning policy.yaml:11"]);
    sandbox
        .run("lint . -o github")
        .prints("::warning file=policy.yaml,line=11,col=19,title=K101::");
    sandbox.run("lint . -o junit").prints(r#"tests="2" failures="0""#);
    sandbox.run("lint . -o junit --strict").exits(1).prints(r#"tests="2" failures="1""#);
}
