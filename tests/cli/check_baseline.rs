//! Accepting today's findings: the baseline, and `exception --all`.

use crate::sandbox::{NO_HOST, Sandbox, deployment};

fn accepted() -> Sandbox {
    let sandbox = Sandbox::empty().with("policy.yaml", NO_HOST);
    let sandbox = sandbox
        .with("a/web.yaml", deployment("web", "hostPID: true"))
        .with("b/db.yaml", deployment("db", "hostPID: true"));
    sandbox
        .run("check --write-baseline")
        .exits(0)
        .complains("Wrote 2 entries to kanon-baseline.json");
    sandbox
}

/// Every later release must read this.
const VERSION_1: &str = r#"{"version": 1, "findings": [
  {"file":"a/web.yaml","check":"no-host/namespaces","subject":"Deployment default/web","field":"spec.template.spec.hostPID"},
  {"file":"b/db.yaml","check":"no-host/namespaces","subject":"Deployment default/db","field":"spec.template.spec.hostPID"}
]}
"#;

#[test]
fn a_finding_stays_accepted_when_its_line_or_file_moves() {
    let sandbox = accepted();
    assert_eq!(sandbox.read("kanon-baseline.json"), VERSION_1);
    let sandbox = sandbox
        .with("a/web.yaml", "")
        .with("c.yaml", format!("# moved\n\n{}", deployment("web", "hostPID: true")));
    sandbox.run("check").exits(0).prints("0 errors, 0 warnings, and 2 in the baseline");
    assert_eq!(sandbox.findings("--no-baseline").len(), 2);
}

#[test]
fn another_field_object_or_copy_is_new() {
    let second_field = deployment("web", "hostPID: true\n      hostNetwork: true");
    assert_eq!(
        accepted().with("a/web.yaml", second_field).findings(""),
        ["a/web.yaml:10 error no-host/namespaces"]
    );
    for name in ["web", "other"] {
        let sandbox = accepted().with("a/copy.yaml", deployment(name, "hostPID: true"));
        for paths in ["", "a/copy.yaml -p policy.yaml"] {
            assert_eq!(sandbox.findings(paths), ["a/copy.yaml:9 error no-host/namespaces"]);
        }
    }
}

#[test]
fn an_entry_can_go_only_if_its_file_was_read() {
    let sandbox = accepted().with("a/web.yaml", deployment("web", ""));
    sandbox
        .run("check")
        .exits(0)
        .prints("1 entry of the baseline can go")
        .prints("a/web.yaml: no-host/namespaces for Deployment default/web");
    assert!(sandbox.check("b -p policy.yaml").list_at(&["baseline", "obsolete"]).is_empty());
    sandbox.run("check b -p policy.yaml --write-baseline").complains("Wrote 2 entries");
    let sandbox = sandbox.with("b/db.yaml", deployment("db", "a: [ oops"));
    assert_eq!(sandbox.check("").list_at(&["baseline", "obsolete"]).len(), 1);
}

#[test]
fn a_baseline_that_cannot_be_read_is_kept() {
    for (text, says) in [
        (VERSION_1.replace("1,", "2,"), "reads version 1"),
        (VERSION_1.replace("]}", "<<<<<<< HEAD"), "kanon-baseline.json:"),
    ] {
        let sandbox = accepted().with("kanon-baseline.json", &text);
        sandbox.run("check --write-baseline").exits(1).complains(says);
        assert_eq!(sandbox.read("kanon-baseline.json"), text);
    }
    accepted().run("check --baseline gone.json").exits(1).complains("cannot read gone.json");
}

#[test]
fn exceptions_for_all_cover_todays_violators_and_no_other() {
    let sandbox = accepted()
        .with("policy.yaml", NO_HOST.replace("Enforce", "Audit"))
        .with("good.yaml", deployment("good", ""));
    let run = sandbox.run("exception policy.yaml -r . --all");
    run.exits(0).complains("Wrote exceptions for 2 of 4 objects").prints("cleanup.kyverno.io/ttl");
    let sandbox = sandbox.with("exceptions.yaml", run.stdout).with("policy.yaml", NO_HOST);
    let sandbox = sandbox.with("good.yaml", deployment("good", "hostPID: true"));
    assert_eq!(sandbox.findings("--no-baseline"), ["good.yaml:9 error no-host/namespaces"]);
}

#[test]
fn exceptions_whose_names_would_clash_are_told_apart() {
    let named = |name: &str| deployment(name, "hostPID: true");
    let sandbox = Sandbox::new(NO_HOST)
        .with("pods.yaml", [named("a:b"), named("a-b"), named("a-b")].join("---\n"));
    let exceptions = sandbox.run("exception policy.yaml -r pods.yaml --all").documents();
    let names = Vec::from_iter(exceptions.iter().map(|it| it.str_at(&["metadata", "name"])));
    assert_eq!(names, ["no-host-deployment-a-b", "2-no-host-deployment-a-b"]);
}

#[test]
fn the_entries_of_what_a_run_leaves_out_are_kept() {
    for flags in ["a", "--exclude b", "--exclude policy.yaml"] {
        let sandbox = accepted();
        sandbox.run(&format!("check {flags} --write-baseline"));
        assert_eq!(sandbox.read("kanon-baseline.json"), VERSION_1, "{flags}");
    }
}

#[test]
fn an_overlay_may_be_renamed() {
    let sandbox = accepted().with("a/kustomization.yaml", "resources: [web.yaml]\n");
    sandbox.run("check --write-baseline");
    std::fs::rename(sandbox.path().join("a"), sandbox.path().join("c")).unwrap();
    sandbox.run("check").exits(0).prints("2 in the baseline");
}
