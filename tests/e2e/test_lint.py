"""Lint against a real API server: the webhook's warnings, and `kanon lint --cluster`."""

import json
import subprocess

import pytest
from cluster import KANON, apply, eventually, items, kubectl
from serving import Server, cluster_policy, forbids_label, install_crds, rule

MISSPELT = cluster_policy("misspelt", rule("r", validate={"pattern": {"metadata": {"=(lables)": {"a": "b"}}}}))


@pytest.fixture(scope="module", autouse=True)
def server():
    install_crds()
    with Server(9443, "--serverIP=127.0.0.1:9443") as server:
        server.await_ready()
        eventually(lambda: len(items("validatingwebhookconfigurations")) == 7)
        yield server
        kubectl("delete", "clusterpolicies", "--all")


def findings(*paths, stdin=None):
    command = [KANON, "lint", "--cluster", "-o", "json", *paths]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=True)
    return [(finding["code"], finding["file"]) for finding in json.loads(done.stdout)["findings"]]


def test_kubectl_apply_shows_a_serious_lint_and_no_other():
    warning = "has no field `lables`; did you mean `labels`? (kanon lint K201)"
    eventually(lambda: warning in apply(MISSPELT, "--dry-run=server").stderr)
    assert "kanon lint" not in apply(cluster_policy("sound", forbids_label("a")), "--dry-run=server").stderr


def test_installed_policies_are_linted():
    apply(MISSPELT)
    assert findings() == [("K201", "ClusterPolicy/misspelt")]


def test_files_are_linted_against_the_served_kinds():
    policy = cluster_policy("widgets", forbids_label("a", "Widget"))
    assert findings("-", stdin=json.dumps(policy)) == [("K101", "<stdin>")]
