"""Moves a real Kyverno with a reports server to kanon, and looks at what runs beside it. The tests run in order.

It needs those programs, so it runs only when it is named. FROM_CHART must hold the reports server's chart:

    FROM_CHART=FOLDER FROM_IMAGES='REFERENCE=BINARY ...' POLICIES_CHART=FOLDER POLICY_REPORTER=BINARY \\
      ARGO_HEALTH=health.lua tests/e2e/run tests/e2e/check_neighbours.py
"""

import json
import os
import subprocess
import urllib.request
from collections.abc import Iterator

import pytest
from cluster import CLUSTER_DIR, Json, apply, eventually, get, items, kubectl, refusal
from helm import CHART, helm
from node import IMAGE_VALUES, await_rollouts, load_image
from peer import VALUES, install_kyverno
from postgres import PASSWORD, Postgres
from serving import cluster_policy, forbids_label
from shadow import compare

NODE = "10.244.0.1"
REPORTS_SERVER = {
    "postgresql": {"enabled": False},
    "config": {"db": {"host": NODE, "name": "postgres", "user": "kanon", "password": PASSWORD}},
    "readinessProbe": {"initialDelaySeconds": 0, "periodSeconds": 1},
}


def pod(name: str, **spec: object) -> Json:
    spec = {"schedulerName": "none", "containers": [{"name": "app", "image": "app:1"}], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}, "spec": spec}


def shown_by_policy_reporter(expected: int) -> set[tuple[str, ...]]:
    """Starts one, and waits until its API has results for that many objects."""

    def results() -> set[tuple[str, ...]]:
        try:
            page = json.load(
                urllib.request.urlopen(
                    "http://127.0.0.1:8080/v2/namespace-scoped/results?namespaces=default&offset=500&page=1"
                )
            )
        except OSError:
            return set()
        found = {
            tuple(it[key] for key in ("name", "policy", "rule", "status", "severity", "category", "message"))
            for it in page["items"]
        }
        return found if len({name for name, *_ in found}) == expected and len(found) == reported() else set()

    flags = [f"--kubeconfig={CLUSTER_DIR}/kubeconfig", "--rest-enabled", "--port=8080"]
    with subprocess.Popen([os.environ["POLICY_REPORTER"], "run", *flags], cwd=CLUSTER_DIR) as reporter:
        try:
            return eventually(results)
        finally:
            reporter.kill()


def reported() -> int:
    return sum(len(it["results"]) for it in items("policyreports", "-n", "default"))


def argo_health() -> str:
    def lua(value: object) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"[{json.dumps(key)}]={lua(it)}" for key, it in value.items()) + "}"
        return "{" + ",".join(map(lua, value)) + "}" if isinstance(value, list) else json.dumps(value)

    status = {"status": get("policy", "tenant").get("status", {})}
    script = f"obj={lua(status)} print(dofile({json.dumps(os.environ['ARGO_HEALTH'])}).status)"
    return subprocess.run(["lua", "-e", script], capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture(scope="module")
def under_kyverno() -> Iterator[set[tuple[str, ...]]]:
    load_image()
    with Postgres(NODE):
        with_server = [
            "reportsServer.enabled=true",
            "reportsServer.waitForReady=false",
            "crds.reportsServer.enabled=true",
        ]
        install_kyverno(
            *(f"--set={it}" for it in with_server), f"--set-json=reports-server={json.dumps(REPORTS_SERVER)}"
        )
        eventually(
            lambda: helm(
                "upgrade", "--install", "policies", os.environ["POLICIES_CHART"], "--set=policyType=ClusterPolicy"
            )
        )
        apply(cluster_policy("tenant", forbids_label("tenant")) | {"kind": "Policy"})
        apply([pod("plain"), pod("on-host", hostNetwork=True)])
        eventually(lambda: reported() == 2 * sum(len(it["spec"]["rules"]) for it in items("clusterpolicies")), 300)
        yield shown_by_policy_reporter(2)


def test_compare_reads_the_reports_server_and_names_it(under_kyverno: object) -> None:
    comparison = compare("--cluster")
    assert [it["subject"] for it in comparison["obstacles"]] == ["The value reportsServer.enabled"]
    assert comparison["reports"]["results"]["same"] and not comparison["reports"]["results"]["unexplained"]
    assert get("apiservice", "v1alpha2.wgpolicyk8s.io")["spec"]["service"]


def test_after_the_way_across_policy_reporter_shows_the_same(under_kyverno: set[tuple[str, ...]]) -> None:
    """As docs/migrating.md does."""
    kubectl("delete", "deployment", "-n", "kyverno", "kyverno-reports-server", "--cascade=foreground")
    kubectl(
        "delete",
        "apiservice",
        "v1alpha2.wgpolicyk8s.io",
        "v1.reports.kyverno.io",
        "v1alpha1.openreports.io",
        "--ignore-not-found",
    )
    helm("upgrade", "kyverno", CHART, "--wait", IMAGE_VALUES, values=VALUES)
    await_rollouts()
    eventually(lambda: reported() == len(under_kyverno))
    assert shown_by_policy_reporter(2) == under_kyverno
    apply(pod("later"))
    assert len(shown_by_policy_reporter(3)) == len(under_kyverno) * 3 // 2


@pytest.mark.parametrize("family", ["ClusterPolicy", "ValidatingPolicy"])
def test_the_policies_chart_upgrades_and_enforces(under_kyverno: object, family: str) -> None:
    flags = [
        f"--set=policyType={family}",
        "--set=validationFailureAction=Enforce",
        "--set=podSecurityStandard=restricted",
    ]
    helm("upgrade", "policies", os.environ["POLICIES_CHART"], "--wait", *flags)
    worded = "disallow-host-namespaces:" if family == "ClusterPolicy" else "Policy disallow-host-namespaces failed"
    eventually(lambda: worded in refusal(pod("refused", hostNetwork=True)))


def test_argo_finds_a_new_policy_healthy(under_kyverno: object) -> None:
    kubectl("delete", "policy", "tenant")
    apply(cluster_policy("tenant", forbids_label("tenant")) | {"kind": "Policy"})
    eventually(lambda: argo_health() == "Healthy")
