"""The chart as users run it: in its image, on a kubelet, behind Services. The tests run in order."""

import pytest
from cluster import eventually, items, kubectl, refusal
from helm import CHART, helm
from node import IMAGE_VALUES, await_rollouts, install_policies, load_image, steady_writes
from serving import config_map, registered

WEBHOOKS = "validatingwebhookconfigurations,mutatingwebhookconfigurations"
ADMISSION = "deployment/kyverno-admission-controller"


@pytest.fixture(scope="module", autouse=True)
def image():
    load_image()


def install():
    """As docs/install.md does."""
    done = helm("install", "kyverno", CHART, "--create-namespace", "--wait", IMAGE_VALUES)
    install_policies()
    return done.stdout


def assert_no_webhook_is_left():
    eventually(lambda: not items(WEBHOOKS) and not items("pods", "-n", "kyverno"))
    assert not items(WEBHOOKS) and refusal(config_map("c", classic="x")) == ""


def test_the_install_registers_services_with_secret_paths_and_prints_no_false_note():
    notes = install()
    assert "no effect" not in notes and "one replica" not in notes and "No registry" not in notes
    clients = [hook["clientConfig"] for found in items(WEBHOOKS) for hook in found.get("webhooks", [])]
    assert {client["service"]["name"] for client in clients} == {"kyverno-svc", "kyverno-cleanup-controller"}
    assert registered("/validate/fail") != "/validate/fail"


def test_two_replicas_roll_under_steady_writes_and_no_request_fails():
    def replicas():
        pods = items("pods", "-n", "kyverno", "-l", "app.kubernetes.io/component=admission-controller")
        return {pod["metadata"]["name"] for pod in pods}

    before, path = replicas(), registered("/validate/fail")
    with steady_writes():
        kubectl("rollout", "restart", "-n", "kyverno", ADMISSION)
        kubectl("rollout", "status", "-n", "kyverno", ADMISSION, "--timeout=3m")
        await_rollouts()
        eventually(lambda: registered("/validate/fail") != path)
    assert len(before) == len(replicas() - before) == 2


def test_an_uninstall_with_the_hook_leaves_no_webhook():
    helm("uninstall", "kyverno", "--wait")
    assert_no_webhook_is_left()


def test_scaling_to_zero_keeps_the_webhooks_and_an_uninstall_without_the_hook_does_not():
    install()
    kubectl("scale", "-n", "kyverno", ADMISSION, "--replicas=0")
    await_rollouts()
    assert "failed calling webhook" in refusal(config_map("c"))
    assert helm("test", "kyverno", check=False).returncode
    assert "failed calling webhook" in kubectl("logs", "-n", "kyverno", "kyverno-test").stdout
    kubectl("delete", "pod", "-n", "kyverno", "kyverno-test")
    helm("uninstall", "kyverno", "--no-hooks")
    assert_no_webhook_is_left()
