//! The formats that CI systems read, from `check`, `lint` and `apply`.

use kanon_value::Value;

use crate::sandbox::{ADD_TEAM, NO_HOST, PODS, REQUIRE_TEAM, Run, Sandbox, deployment};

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
fn a_piped_resource_is_reported_at_the_policy() {
    let sandbox = wrong_team();
    let mut command = sandbox.command("apply policy.yaml -r - --output-format sarif");
    let results = sarif(Run::of(command.write_stdin(PODS)).exits(1));
    assert!(
        results.len() == 2 && results.iter().all(|it| it.contains(" error policy.yaml:")),
        "{results:?}"
    );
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

/// One error, with markup in its file's name, its object's name and its message, and one warning.
fn marked_up() -> Sandbox {
    let message = r#""@team | `a` <img> [x](y)\n::error::\e""#;
    let annotations = "name: no-host\n  annotations: {policies.kyverno.io/severity: high, policies.kyverno.io/description: Why not}";
    let policy =
        NO_HOST.replace("The host is shared", message).replace("name: no-host", annotations);
    let sandbox = Sandbox::empty().with("policy.yaml", policy).with("team.yaml", REQUIRE_TEAM);
    sandbox.with("a,b #1.yaml", deployment("\"<b>|\\n::warning::\"", "hostPID: true"))
}

#[test]
fn check_keeps_names_and_messages_text_in_every_format() {
    let check = |format: &str| {
        let run = marked_up().run(&format!("check -o {format}"));
        assert!(!run.exits(1).stdout.contains('\u{1b}'), "{format}");
        run
    };
    for format in ["text", "json", "gitlab"] {
        assert!(
            check(format).stdout.lines().all(|it| !it.trim_start().starts_with("::")),
            "{format}"
        );
    }
    assert_eq!(check("github").prints("file=a%2Cb #1.yaml,line=9,").stdout.lines().count(), 2);
    check("junit").prints("&lt;b&gt;|").prints("&lt;img&gt;").prints(r#"tests="2" failures="1""#);
    check("sarif").prints(r"\\[x\\](y)").prints("a%2Cb%20%231.yaml");
    let markdown = check("markdown");
    markdown
        .prints("### kanon check: 1 error, 1 warning")
        .prints(r"`` @team \| `a` <img> [x](y) ::error::\u001b ``");
    assert_eq!(markdown.stdout.lines().count(), 6);
}

#[test]
fn fingerprints_stay_when_lines_move_and_differ_between_findings() {
    let fingerprints = |sandbox: &Sandbox| {
        let issues = sandbox.run("check -o gitlab").documents().remove(0);
        let of = |it: &Value| [it.str_at(&["severity"]), it.str_at(&["fingerprint"])].join(" ");
        Vec::from_iter(issues.list_at(&[]).iter().map(of))
    };
    let sandbox = marked_up();
    let (before, text) = (fingerprints(&sandbox), sandbox.read("a,b #1.yaml"));
    assert!(before[0].starts_with("critical ") && before[1].starts_with("minor "), "{before:?}");
    let sandbox = sandbox.with("a,b #1.yaml", format!("\n\n{text}"));
    assert_eq!(fingerprints(&sandbox), before);
    let sarif = sandbox.run("check -o sarif");
    sarif
        .prints(before[0].split_once(' ').unwrap().1)
        .prints(r#""security-severity":"8.0""#)
        .prints("Why not");
    let twice = fingerprints(&sandbox.with("copy.yaml", text));
    assert_eq!(std::collections::BTreeSet::from_iter(twice).len(), 4);
}
