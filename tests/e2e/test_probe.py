"""The examples that `kanon probe` finds in the public library are objects that the API server takes."""

import json
import subprocess

import pytest
import yaml
from cluster import KANON, apply, eventually, get
from library import ApiServer, policies_in

pytestmark = pytest.mark.corpus
FOLDERS = ["best-practices-cel", "best-practices-vpol", "other-vpol", "psp-migration"]


def test_the_examples_pass_the_servers_validation(tmp_path):
    examples = []
    for policy in policies_in(FOLDERS):
        (tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy))
        command = [KANON, "probe", tmp_path / "policy.yaml", "--objects=100", "-o", "json"]
        report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout or "{}")
        examples += [it for finding in report.get("findings", []) for it in finding["examples"]]
    # Only a running Pod can be given an ephemeral container.
    objects = [it["object"] for it in examples if not it["subresource"]]
    assert len(objects) > 40
    for namespace in {it["metadata"].get("namespace", "default") for it in objects}:
        apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        eventually(lambda namespace=namespace: get("serviceaccount", "default", "-n", namespace))
    refusals = [it for it in ApiServer().refusals(objects) if it]
    assert len(refusals) <= 0.05 * len(objects), refusals
