"""The rules in SECURITY.md that only a running server can show."""

import socket
import ssl

import pytest
from cluster import CLUSTER_DIR, apply, await_ready, eventually, get, kubectl, refusal
from serving import Server, Service, cel_policy, cluster_policy, config_map, forbids_label, install, install_crds

FLAGS = ["--serverIP=127.0.0.1:9443", "--httpBlocklist=", "--enablePolicyException", "--exceptionNamespace=trusted"]


@pytest.fixture(scope="module", autouse=True)
def server():
    install_crds()
    apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in ("trusted", "tenant")])
    with Server(9443, "--roles=admission", *FLAGS) as server:
        server.await_ready()
        eventually(lambda: install(cluster_policy("labels", forbids_label("bad"))) is None)
        yield server


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tls_is_1_2_or_later_with_aead_only(server):
    def handshake(version, ciphers):
        client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
        client.minimum_version = client.maximum_version = version
        client.set_ciphers(f"{ciphers}:@SECLEVEL=0")
        try:
            with client.wrap_socket(socket.create_connection(("127.0.0.1", server.port))) as connection:
                return connection.version()
        except ssl.SSLError as error:
            # An alert comes from the server; any other error would be this client's own refusal.
            return "refused" if "ALERT" in error.reason else error.reason

    assert handshake(ssl.TLSVersion.TLSv1_3, "ALL") == "TLSv1.3"
    assert handshake(ssl.TLSVersion.TLSv1_2, "ALL") == "TLSv1.2"
    assert handshake(ssl.TLSVersion.TLSv1_2, "ALL:!AESGCM:!CHACHA20:!AESCCM:!ARIAGCM") == "refused"
    assert handshake(ssl.TLSVersion.TLSv1_1, "ALL") == "refused"
    assert handshake(ssl.TLSVersion.TLSv1, "ALL") == "refused"


def test_a_terminating_object_is_still_evaluated():
    validations = [{"expression": "!has(object.metadata.labels.worse)", "message": "worse is forbidden"}]
    policy = cel_policy("ValidatingPolicy", "worse", validationActions=["Deny"], validations=validations)
    policy["spec"]["matchConstraints"]["resourceRules"][0]["operations"] = ["UPDATE"]
    install(policy)
    leaving = config_map("leaving", good="x")
    leaving["metadata"]["finalizers"] = ["example.com/hold"]
    apply(leaving)
    kubectl("delete", "configmap", "leaving", "--wait=false")
    assert get("configmap", "leaving")["metadata"]["deletionTimestamp"]
    for label in "bad", "worse":
        relabel = ["label", "configmap", "leaving", f"{label}=x", "--dry-run=server"]
        eventually(lambda label=label, it=relabel: f"{label} is forbidden" in kubectl(*it, check=False).stderr)


def test_an_exception_counts_only_in_the_exception_namespace():
    def exception(namespace, name):
        spec = {
            "exceptions": [{"policyName": "labels", "ruleNames": ["bad"]}],
            "match": {"any": [{"resources": {"kinds": ["ConfigMap"], "names": [name]}}]},
        }
        metadata = {"name": name, "namespace": namespace}
        return {"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata, "spec": spec}

    # One watch brings both, in this order.
    apply([exception("tenant", "self-granted"), exception("trusted", "granted")])
    eventually(lambda: not refusal(config_map("granted", "tenant", bad="x")))
    assert "bad is forbidden" in refusal(config_map("self-granted", "tenant", bad="x"))


def test_a_service_is_closed_to_a_namespaced_policy_and_never_gets_the_controllers_token():
    secret = config_map("s", "tenant") | {"kind": "Secret"}
    with Service() as service:
        service.released.set()
        own = cluster_policy("own", service.rule("Secret")) | {"kind": "Policy"}
        apply(own, "-n", "tenant")
        await_ready("policy", "own", "-n", "tenant")
        eventually(lambda: "not allowed in namespaced policies" in refusal(secret))
        assert not service.heads
        install(cluster_policy("asks", service.rule("Secret")))
        eventually(lambda: "the service says no" in refusal(secret))
    token = (CLUSTER_DIR / "tokens.csv").read_text().split(",")[0]
    assert service.heads and not any(token in head or "authorization" in head.lower() for head in service.heads)
