"""For the library's own manifests, `kanon explain` without a cluster says what a dry run on the API server does."""

import collections
import json
import os
import re
import subprocess
from pathlib import Path

import cluster
import pytest
import yaml
from cluster import RELEASE_BINARY, kubectl
from library import ApiServer, policies_in, with_action

pytestmark = pytest.mark.corpus
CHART_BINARY = RELEASE_BINARY
NAMESPACE = "shop"
# All of them take several minutes.
STEP = 1 if os.environ.get("KANON_ALL_MANIFESTS") else 5
CLASSIC = ["pod-security", "best-practices"]
FAMILIES = {
    "classic": CLASSIC,
    "validate.cel": [f"{it}-cel" for it in CLASSIC],
    "CEL kinds": [f"{it}-vpol" for it in CLASSIC] + ["best-practices-mpol"],
}


@pytest.fixture(scope="module")
def server():
    return ApiServer()


@pytest.fixture(scope="module")
def manifests(chart, server):
    """Each distinct manifest of a built-in kind that the server takes while there is no policy."""
    kubectl("create", "namespace", NAMESPACE)
    for namespace in [NAMESPACE, "default"]:
        cluster.eventually(lambda namespace=namespace: cluster.get("serviceaccount", "default", "-n", namespace))
    every = server.library_manifests(NAMESPACE)[::STEP]
    valid = [it for it, refusal in zip(every, server.refusals(every), strict=True) if not refusal]
    print(f"{len(every)} distinct manifests, of which the API server takes {len(valid)}")
    assert len(valid) * STEP > 4000
    return valid


def enforced(folders):
    """The policies that validate or mutate. One with match conditions gets a webhook of its own, which would race."""
    for policy in policies_in(folders):
        spec = with_action(policy, enforces=True)["spec"]
        if not any("generate" in rule for rule in spec.get("rules", [])):
            spec |= {"background": False} if "rules" in spec else {"evaluation": {"background": {"enabled": False}}}
            yield policy


def explained(policies, manifests, folder: Path):
    (folder / "policies.yaml").write_text(yaml.safe_dump_all(policies))
    (folder / "manifests.yaml").write_text("\n---\n".join(json.dumps(it) for it in manifests))
    command = [RELEASE_BINARY, "explain", folder / "policies.yaml", "-r", folder / "manifests.yaml", "-o", "json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def refusing(explanation):
    results = (
        (it["name"], result) for it in explanation["policies"] for rule in it["rules"] for result in rule["results"]
    )
    return {name for name, result in results if result["refuses"]}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_same_policies_refuse_or_explain_says_why_not(family, server, manifests, tmp_path):
    policies = list(enforced(FAMILIES[family]))
    cluster.apply(policies)
    for policy in policies:
        cluster.await_ready(policy["kind"], policy["metadata"]["name"])
    names = {it["metadata"]["name"] for it in policies}
    refusals = server.refusals(manifests)
    kubectl("delete", "clusterpolicies,validatingpolicies,mutatingpolicies", "--all")

    causes, unexplained = collections.Counter(), []
    for manifest, refusal, offline in zip(manifests, refusals, explained(policies, manifests, tmp_path), strict=True):
        there = names & {
            a or b for a, b in re.findall(r"^([\w-]+):$|Policy ([\w-]+) (?:failed|error)", refusal, re.MULTILINE)
        }
        here, on_server = refusing(offline), offline["onServer"]
        if on_server:
            causes.update({re.sub(r"\S*\.(\w+(?: to|,)?)", r"\1", it) for it in on_server["changes"]})
            causes[f"filtered by {on_server['filteredBy']}"] += 1
            here |= {it.split()[1] for it in on_server["failing"]}
            here -= {it.split()[1] for it in on_server["passing"]}
            causes["another policy refuses"] += 1
            causes["another verdict"] += on_server["refused"] != offline["refused"]
        causes["refused"] += bool(refusal)
        if here != there or bool(refusal) != (on_server or offline)["refused"]:
            unexplained.append(
                f"only offline {here - there}, only there {there - here}: {json.dumps(manifest)} {refusal[:200]}"
            )
    print(f"{family}: {len(policies)} policies, {dict(causes)}")
    assert 0 < causes["refused"] < len(manifests)
    assert not unexplained, f"{len(unexplained)} differ:\n" + "\n".join(unexplained[:20])
