"""Who gets an answer from the webhook port, and what keeps the API server among them."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
from cluster import CLUSTER_DIR, apply, eventually, get, items, kubectl, refusal
from serving import (
    CA_SECRET,
    RESOURCE_WEBHOOKS,
    Server,
    cluster_policy,
    config_map,
    forbids_label,
    install,
    install_crds,
    registered,
    review,
)

FLAGS = ["--roles=admission", "--serverIP=127.0.0.1:9443", "--tlsKeyAlgorithm=ECDSA", "--disableMetrics"]
WEBHOOKS = "validatingwebhookconfigurations,mutatingwebhookconfigurations"


@pytest.fixture(scope="module", autouse=True)
def policy():
    install_crds()
    with Server(9443, *FLAGS) as server:
        server.await_ready()
        eventually(lambda: install(cluster_policy("labels", forbids_label("bad"))) is None)
        server.stop()


@pytest.fixture
def serve():
    """Starts a server, and returns once it has registered paths of its own."""
    servers = []

    def start(*flags):
        before = registered("/validate/fail")
        servers.append(Server(9443, *FLAGS, "--shutdownDelay=0s", *flags))
        servers[-1].start()
        servers[-1].await_ready()
        eventually(lambda: registered("/validate/fail") != before)
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def is_enforced():
    return "bad is forbidden" in refusal(config_map("c", bad="x"))


def test_a_stranger_gets_no_answer_on_any_path_that_it_can_guess(serve):
    server = serve()
    path = registered("/validate/fail")
    assert "bad is forbidden" in server.request("POST", path, review())[1]
    secret = path.removesuffix("/validate/fail")
    for guess in ["/validate/fail", "/policyvalidate", f"/{'0' * 32}/validate/fail", f"{secret}/validate"]:
        assert server.request("POST", guess, review()) == (404, "no webhook has this path\n")


def test_no_write_fails_while_the_paths_are_replaced(serve):
    serve("--webhookPathLifetime=1s")
    seen = set()
    while len(seen) < 5:
        seen.add(registered("/validate/fail"))
        assert is_enforced() and refusal(config_map("c")) == ""


def test_the_paths_are_kyvernos_while_a_foreign_replica_runs(serve):
    serve("--foreignReplicas=engine=other")
    kubectl("run", "other", "-n", "kyverno", "--image=other", "--labels=engine=other")
    eventually(lambda: registered("/validate/fail") == "/validate/fail")
    assert is_enforced()
    kubectl("delete", "pod/other", "-n", "kyverno")
    eventually(lambda: registered("/validate/fail") != "/validate/fail")


def test_ipv4_is_served_where_ipv6_sockets_leave_it_out_by_default(serve):
    setting = Path("/proc/sys/net/ipv6/bindv6only")
    if not setting.exists():
        pytest.skip("this kernel has no IPv6")
    # It holds for the control plane's own network namespace.
    setting.write_text("1")
    serve()
    assert is_enforced()
    setting.write_text("0")


def certificate(name, *flags):
    files = CLUSTER_DIR / f"{name}.crt", CLUSTER_DIR / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", f"/CN={name}"]
    subprocess.run([*command, "-out", files[0], "-keyout", files[1], *flags], check=True, capture_output=True)
    return files


def test_with_a_client_ca_only_a_named_certificate_gets_reviews_and_probes_need_none(serve):
    authority, key = certificate("clients")
    signed = ["-CA", authority, "-CAkey", key, "-addext", "basicConstraints=CA:FALSE"]
    server = serve(f"--webhookClientCA={authority.read_text()}", "--webhookClientNames=api-server")

    def status(files):
        server.client_certificate = files
        return server.request("POST", registered("/validate/fail"), review())[0]

    assert status(None) == 401
    assert status(certificate("kubelet", *signed)) == 401
    assert status(certificate("api-server", "-addext", "basicConstraints=CA:FALSE")) == 0
    assert status(certificate("api-server", *signed)) == 200


def test_a_configuration_that_cannot_be_written_does_not_stall_a_new_ca(serve):
    server = serve()
    before = server.certificate()
    broken = json.dumps([{"name": "broken", "expression": "not an expression"}])
    apply(config_map("kyverno", "kyverno") | {"data": {"matchConditions": broken}})
    eventually(lambda: "cannot write the webhook configurations" in server.log.read_text())
    kubectl("delete", "secret", "-n", "kyverno", CA_SECRET)
    eventually(lambda: server.certificate() != before)
    bundle = base64.b64decode(get(RESOURCE_WEBHOOKS)["webhooks"][0]["clientConfig"]["caBundle"])
    assert bundle.count(b"BEGIN CERTIFICATE") == 2 and is_enforced()
    apply(config_map("kyverno", "kyverno") | {"data": {}})


def test_deleting_kanons_namespace_removes_the_webhooks(serve):
    # The namespace's deletion does not delete this owner.
    serve("--admissionRoleName=view")
    assert get(RESOURCE_WEBHOOKS)["metadata"]["ownerReferences"][0]["kind"] == "ClusterRole"
    kubectl("delete", "namespace", "kyverno", "--wait=false")
    eventually(lambda: not items(WEBHOOKS))
