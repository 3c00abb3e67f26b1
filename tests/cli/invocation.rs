use std::process::{Command, Stdio};

use crate::sandbox::*;

#[test]
fn kyvernos_flag_forms_are_accepted() {
    let sandbox = Sandbox::new(REQUIRE_TEAM);
    let flags = "--auditWarn=true --warnExitCode=5 --table=false --log_file x --logtostderr --concurrent 4 --continue-on-fail";
    sandbox
        .run(&format!("-v 4 apply policy.yaml --resources=pods.yaml {flags}"))
        .exits(5)
        .prints("warn: 1");
}

#[test]
fn a_usage_error_exits_with_1() {
    let sandbox = Sandbox::new(REQUIRE_TEAM);
    sandbox.run("apply policy.yaml").exits(1).complains("--resource");
    sandbox.run("test . -o xml").exits(1).complains("junit");
    sandbox.run("apply - -r -").exits(1).complains("not both");
    sandbox.run("apply --help").exits(0).prints("--policy-report");
}

#[cfg(unix)]
#[test]
fn it_answers_to_kyvernos_names() {
    let sandbox = Sandbox::new(REQUIRE_TEAM);
    for name in ["kyverno", "kubectl-kyverno"] {
        let link = sandbox.path().join(name);
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_kanon"), &link).unwrap();
        let run = |arguments: &str| {
            Run::of(
                assert_cmd::Command::new(&link)
                    .current_dir(sandbox.path())
                    .args(arguments.split(' ')),
            )
        };
        run("apply policy.yaml -r pods.yaml").prints(ONE_PASS_ONE_FAIL);
        run("--help").prints(&format!("Usage: {name} "));
        let complete = format!(
            "{}\nCOMP_WORDS=({name} jp qu) COMP_CWORD=2; _{} {name} qu jp; echo $COMPREPLY",
            run("completion bash").stdout,
            name.replace('-', "__")
        );
        Run::of(assert_cmd::Command::new("bash").write_stdin(complete)).prints("query");
    }
}

#[test]
fn a_closed_pipe_leaves_the_verdict_as_the_exit_code() {
    let sandbox = Sandbox::new(REQUIRE_TEAM);
    for (arguments, code) in
        [("crds", 0), ("apply policy.yaml -r pods.yaml --audit-warn --warn-exit-code 7", 7)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(env!("CARGO_BIN_EXE_kanon"));
        command
            .current_dir(sandbox.path())
            .args(arguments.split(' '))
            .stdout(writer)
            .stderr(Stdio::null());
        assert_eq!(command.status().unwrap().code(), Some(code));
    }
}

#[test]
fn crds_prints_every_definition() {
    let sandbox = Sandbox::new("");
    let definitions = sandbox.run("crds").exits(0).documents();
    assert_eq!(definitions, kanon_api::crd::crds());
    sandbox.run("crds --openreports").prints("name: clusterreports.openreports.io");
}

/// Git itself redirects the URL to a local repository.
#[test]
fn policies_and_tests_come_from_a_git_url() {
    let test = test_file("results: [{policy: require-team, resources: [good], result: pass}]");
    let sandbox = Sandbox::new("")
        .with("owner/repo/team/policy.yaml", REQUIRE_TEAM)
        .with("owner/repo/team/pods.yaml", PODS)
        .with("owner/repo/team/kyverno-test.yaml", test);
    for step in [
        "init -q -b dev",
        "add .",
        "-c user.name=t -c user.email=t@example.com -c commit.gpgsign=false commit -qm a",
    ] {
        let status = Command::new("git")
            .current_dir(sandbox.path().join("owner/repo"))
            .args(step.split(' '))
            .status();
        assert!(status.unwrap().success());
    }
    let run = |arguments: &str| {
        let redirect = format!("url.file://{}/.insteadOf", sandbox.path().display());
        let settings = [
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", &redirect),
            ("GIT_CONFIG_VALUE_0", "https://git.invalid/"),
        ];
        Run::of(sandbox.command(arguments).envs(settings))
    };
    run("apply https://git.invalid/owner/repo/dev -r pods.yaml").prints(ONE_PASS_ONE_FAIL);
    run("test https://git.invalid/owner/repo/team -b dev")
        .exits(0)
        .prints("( team/kyverno-test.yaml )");
    run("test https://git.invalid/owner/repo/nope")
        .exits(1)
        .complains("cannot clone https://git.invalid/owner/repo");
}
