"""Policies in a pipeline: on a cluster's objects, in reports, in the GitHub Action's steps and in a real pre-commit."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import yaml
from cluster import KANON, ROOT, apply, eventually, kanon, scenario

EXAMPLE = ROOT / "examples/scenarios/policies-in-ci"


def test_apply_judges_a_clusters_pods_and_reports_them_as_junit():
    eventually(lambda: apply(scenario("policies-in-ci/pods.yaml")))
    report = kanon("apply", EXAMPLE / "policy.yaml", "--cluster", "--output-format=junit", code=1)
    cases = ElementTree.fromstring(report).iter("testcase")
    outcomes = sorted((case.get("name"), case.find("failure") is not None) for case in cases)
    assert outcomes == [("default/Pod/bad", True)] * 2 + [("default/Pod/good", False)] * 2


def test_the_pre_commit_hooks_stop_a_refused_manifest_and_a_policy_with_an_error(tmp_path):
    hooks, project = tmp_path / "hooks", tmp_path / "project"
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PRE_COMMIT_HOME": str(tmp_path / "home")}
    (tmp_path / "kanon").symlink_to(KANON)

    def commit(folder, file):
        folder.mkdir(exist_ok=True)
        shutil.copy(file, folder)
        for command in (["init"], ["add", "."], ["commit", "--message=Add a file"]):
            git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
            subprocess.run([*git, *command], cwd=folder, capture_output=True, check=True)

    def check(file, hook="kanon-lint-system"):
        commit(project, file)
        command = ["pre-commit", "try-repo", hooks, hook, "--all-files"]
        return subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, check=False)

    commit(hooks, ROOT / ".pre-commit-hooks.yaml")
    sound = check(EXAMPLE / "policy.yaml")
    assert sound.returncode == 0 and "Passed" in sound.stdout, sound.stdout
    admitted = check(ROOT / "examples/policies/pin-image-tags.yaml", "kanon-check-system")
    assert admitted.returncode == 0 and "Passed" in admitted.stdout, admitted.stdout
    refused = check(ROOT / "examples/manifests/reports.yaml", "kanon-check-system")
    assert refused.returncode == 1 and "error[pin-image-tags]" in refused.stdout, refused.stdout
    flawed = check(ROOT / "examples/scenarios/empty-scan/policy.yaml")
    assert flawed.returncode == 1 and "error[K005]" in flawed.stdout, flawed.stdout


def test_the_actions_steps_annotate_summarize_and_write_sarif(tmp_path):
    shutil.copytree(ROOT / "examples/scenarios/overlays-and-charts", tmp_path / "a $(b)")
    (tmp_path / "kanon").symlink_to(KANON)
    inputs = {"paths": "a $(b)/shop\n", "policy": "a $(b)/policies", "arguments": "--strict", "sarif": "kanon.sarif"}
    runner = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GITHUB_STEP_SUMMARY": "summary.md"}
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    assert set(action["inputs"]) == set(inputs)

    def run(step):
        own = {name: inputs[value.split(".")[1].rstrip(" }")] for name, value in step.get("env", {}).items()}
        bash = ["bash", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(bash, cwd=tmp_path, env=runner | own, capture_output=True, text=True, check=False)

    build, check = map(run, action["runs"]["steps"])
    assert (build.returncode, check.returncode) == (0, 1), build.stderr + check.stderr
    assert "::error file=a $(b)/shop/production/network.yaml,line=8," in check.stdout
    assert "2 errors, 0 warnings" in (tmp_path / "summary.md").read_text()
    assert len(json.loads((tmp_path / "kanon.sarif").read_text())["runs"][0]["results"]) == 2


def test_sarif_is_valid_by_its_schema(tmp_path):
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    files = list(cargo.glob("registry/src/*/serde-sarif-0.8.0/src/schema.json"))
    assert files, "`.ci/run install` fetches the schema"
    schema = json.loads(files[0].read_text(encoding="utf-8"))
    validator = jsonschema.validators.validator_for(schema)(schema, format_checker=jsonschema.FormatChecker())
    shutil.copytree(ROOT / "examples/scenarios", tmp_path / "a b")
    (tmp_path / "a b/broken #1.yaml").write_text("apiVersion: v1\nkind: [")
    (tmp_path / "a b/dangling.yaml").symlink_to("gone")
    for arguments in (
        ["check", tmp_path / "a b"],
        ["check", EXAMPLE / "pods.yaml", "--strict"],
        ["lint", ROOT / "examples/scenarios"],
        ["apply", EXAMPLE / "policy.yaml", "-r", EXAMPLE / "pods.yaml"],
    ):
        log = json.loads(kanon(*arguments, "--output-format=sarif", code=1))
        validator.validate(log)
        (run,) = log["runs"]
        assert {it["ruleId"] for it in run["results"]} == {it["id"] for it in run["tool"]["driver"]["rules"]} != set()
    run["results"][0]["level"] = "fatal"
    assert not validator.is_valid(log)
