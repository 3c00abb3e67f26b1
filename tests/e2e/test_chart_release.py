"""The life of a release: one Deployment, then four behind their Services, then none. The tests run in order."""

import subprocess
from contextlib import ExitStack

import pytest
from cluster import apply, await_ready, eventually, get, items, kubectl, refusal
from helm import CHART, helm, render, start_container
from serving import cluster_policy, config_map, forbids_label, rule

CHART_VALUES = [
    "singleDeployment=true",
    "cleanupController.rbac.clusterRole.extraResources[0].apiGroups[0]=",
    "cleanupController.rbac.clusterRole.extraResources[0].resources[0]=configmaps",
    "cleanupController.rbac.clusterRole.extraResources[0].verbs[0]=delete",
]
pytestmark = pytest.mark.usefixtures("chart")
WEBHOOKS = "validatingwebhookconfigurations,mutatingwebhookconfigurations"
STOPPED = "--set=controllerDefaults.replicas=0"


def names(kind):
    return [found["metadata"]["name"] for found in items(kind, "-n", "kyverno")]


def cleanup_refusal(kind):
    spec = {"schedule": "0 0 * * *", "match": {"any": [{"resources": {"kinds": [kind]}}]}}
    return refusal(
        {"apiVersion": "kyverno.io/v2", "kind": "ClusterCleanupPolicy", "metadata": {"name": "a"}, "spec": spec}
    )


def await_both_servers():
    eventually(lambda: "banned is forbidden" in refusal(config_map("app", banned="yes")))
    eventually(lambda: "no permission to delete" in cleanup_refusal("Secret"))


def test_one_deployment_with_one_account_admits_reports_and_generates():
    assert names("deployments") == ["kyverno-admission-controller"]
    assert names("serviceaccounts") == ["default", "kyverno-admission-controller"]
    quota = {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "name": "limits",
        "namespace": "{{request.object.metadata.name}}",
    }
    generate = rule("limits", "Namespace", generate=quota | {"data": {"spec": {"limits": []}}})
    apply([cluster_policy("ban", forbids_label("banned"), background=True), cluster_policy("limits", generate)])
    await_ready("clusterpolicy", "limits")
    await_both_servers()

    kubectl("create", "namespace", "shop")
    apply(config_map("app", "shop"))
    eventually(lambda: get("limitrange/limits", "-n", "shop"))
    uid = get("configmap/app", "-n", "shop")["metadata"]["uid"]
    eventually(lambda: get("policyreport", uid, "-n", "shop")["summary"]["pass"] == 1)


def test_the_same_process_checks_cleanups_and_deletes():
    assert cleanup_refusal("ConfigMap") == ""
    assert "cannot be parsed" in apply(config_map("odd", **{"cleanup.kyverno.io/ttl": "soon"})).stderr
    apply(config_map("old", **{"cleanup.kyverno.io/ttl": "2020-01-01"}))
    eventually(lambda: get("configmap/old") is None)


def test_the_uninstall_hook_stops_kanon_and_removes_its_webhooks():
    assert len(items(WEBHOOKS)) == 10
    assert start_container(render()["Job", "kyverno-hook-pre-delete"]).wait(120) == 0
    assert not items(WEBHOOKS)
    assert [found["spec"]["replicas"] for found in items("deployments", "-n", "kyverno")] == [0]
    eventually(lambda: not refusal(config_map("app", banned="yes")))


def test_the_api_server_reaches_four_deployments_through_their_services():
    # With no replicas, `run-chart` leaves them to this test.
    helm("upgrade", "kyverno", CHART, STOPPED)
    assert len(names("deployments")) == 4
    servers = [("admission", "kyverno-svc", "webhook"), ("cleanup", "kyverno-cleanup-controller", "cleanup")]
    with ExitStack() as running:
        for role, service, server in servers:
            # No kube-proxy runs, so the process itself takes the Service's address, on the cluster's private loopback.
            spec = get("service", service, "-n", "kyverno")["spec"]
            subprocess.run(["ip", "address", "add", spec["clusterIP"], "dev", "lo"], check=True)
            flags = [f"--{server}ServerHost={spec['clusterIP']}", f"--{server}ServerPort={spec['ports'][0]['port']}"]
            deployment = get(f"deployment/kyverno-{role}-controller", "-n", "kyverno")
            process = running.enter_context(start_container(deployment, *flags, "--disableMetrics"))
            running.callback(process.terminate)
        await_both_servers()
        eventually(lambda: len(items(WEBHOOKS)) == 10)
        clients = [hook["clientConfig"] for found in items(WEBHOOKS) for hook in found.get("webhooks", [])]
        assert {client["service"]["name"] for client in clients} == {service for _, service, _ in servers}


def test_webhooks_go_without_the_hook_and_policies_stay_and_a_new_release_adopts_their_crds():
    before = get("clusterpolicy/ban")["metadata"]["uid"]
    assert items(WEBHOOKS)
    helm("uninstall", "kyverno", "--no-hooks")
    assert not names("deployments")
    eventually(lambda: not items(WEBHOOKS))
    assert kubectl("get", "crds", "-o", "name").stdout.count("\n") == 22
    helm("install", "kyverno", CHART, STOPPED)
    assert get("clusterpolicy/ban")["metadata"]["uid"] == before
