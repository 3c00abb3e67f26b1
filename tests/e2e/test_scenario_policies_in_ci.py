"""Policies in a pipeline: on a cluster's objects, in a test report, and in a real pre-commit."""

import os
import shutil
import subprocess
from xml.etree import ElementTree

from cluster import KANON, ROOT, apply, eventually, kanon, scenario

EXAMPLE = ROOT / "examples/scenarios/policies-in-ci"


def test_apply_judges_a_clusters_pods_and_reports_them_as_junit():
    eventually(lambda: apply(scenario("policies-in-ci/pods.yaml")))
    report = kanon("apply", EXAMPLE / "policy.yaml", "--cluster", "--output-format=junit", code=1)
    cases = ElementTree.fromstring(report).iter("testcase")
    outcomes = sorted((case.get("name"), case.find("failure") is not None) for case in cases)
    assert outcomes == [("default/Pod/bad", True)] * 2 + [("default/Pod/good", False)] * 2


def test_the_pre_commit_hook_stops_a_policy_with_an_error(tmp_path):
    hooks, project = tmp_path / "hooks", tmp_path / "project"
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PRE_COMMIT_HOME": str(tmp_path / "home")}
    (tmp_path / "kanon").symlink_to(KANON)

    def commit(folder, file):
        folder.mkdir(exist_ok=True)
        shutil.copy(file, folder)
        for command in (["init"], ["add", "."], ["commit", "--message=Add a file"]):
            git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
            subprocess.run([*git, *command], cwd=folder, capture_output=True, check=True)

    def check(file):
        commit(project, file)
        command = ["pre-commit", "try-repo", hooks, "kanon-lint-system", "--all-files"]
        return subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, check=False)

    commit(hooks, ROOT / ".pre-commit-hooks.yaml")
    sound = check(EXAMPLE / "policy.yaml")
    assert sound.returncode == 0 and "Passed" in sound.stdout, sound.stdout
    flawed = check(ROOT / "examples/scenarios/empty-scan/policy.yaml")
    assert flawed.returncode == 1 and "error[K005]" in flawed.stdout, flawed.stdout
