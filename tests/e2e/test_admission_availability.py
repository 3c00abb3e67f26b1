"""Two replicas behind a proxy that checks readiness: restarts and renewals must fail no request."""

import base64
import contextlib
import csv
import http.client
import json
import socket
import ssl
import subprocess
import threading
from collections import Counter

import pytest
from cluster import (
    CLUSTER_DIR,
    apply,
    await_ready,
    eventually,
    get,
    items,
    kubectl,
)
from serving import (
    CA_SECRET,
    PAIR_SECRET,
    Server,
    cluster_policy,
    config_map,
    forbids_label,
    install_crds,
)

# A check may take as long as its interval, which must not be short on a busy machine.
PROXY = f"""
global
  stats socket {CLUSTER_DIR}/haproxy.sock
defaults
  mode tcp
  timeout connect 5s
  timeout client 5m
  timeout server 5m
listen webhooks
  bind 127.0.0.1:9443
  balance roundrobin
  option httpchk GET /health/readiness
  timeout check 5s
  default-server check check-ssl verify none inter 2s fall 1 rise 1
  server 9451 127.0.0.1:9451
  server 9452 127.0.0.1:9452
"""


def replica(port):
    flags = [
        "--roles=admission",
        "--serverIP=127.0.0.1:9443",
        f"--webhookServerPort={port}",
        "--disableMetrics",
    ]
    return Server(port, *flags, "--shutdownDelay=5s", "--tlsKeyAlgorithm=ECDSA")


def proxy_state(server):
    with socket.socket(socket.AF_UNIX) as stats:
        stats.connect(str(CLUSTER_DIR / "haproxy.sock"))
        stats.sendall(b"show stat\n")
        return next(row["status"] for row in csv.DictReader(stats.makefile()) if row["svname"] == str(server.port))


@pytest.fixture(scope="module")
def replicas():
    install_crds()
    (CLUSTER_DIR / "haproxy.cfg").write_text(PROXY)
    with replica(9451) as first, replica(9452) as second:
        proxy = subprocess.Popen(["haproxy", "-db", "-f", CLUSTER_DIR / "haproxy.cfg"])
        first.await_ready()
        second.await_ready()
        # Enough policies that a replica which served before it had them all would be caught.
        fillers = [cluster_policy(f"filler-{number}", forbids_label(f"label-{number}")) for number in range(20)]
        eventually(lambda: not apply([*fillers, cluster_policy("z", forbids_label("bad"))], check=False).returncode)
        await_ready("clusterpolicy", "z")
        eventually(lambda: proxy_state(first) == proxy_state(second) == "UP")
        yield first, second
        proxy.terminate()
        proxy.wait()


class Writes:
    """Creates ConfigMaps without pause, good and bad in turn, and counts each outcome."""

    def __init__(self):
        self.outcomes, self.lock, self.done = (
            Counter(),
            threading.Lock(),
            threading.Event(),
        )

    def write(self):
        token = (CLUSTER_DIR / "tokens.csv").read_text().split(",")[0]
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
        }
        trust = ssl.create_default_context(cafile=CLUSTER_DIR / "pki/apiserver.crt")
        connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=trust)
        while not self.done.wait(0.02):
            for label in ["good", "bad"]:
                body = config_map("", **{label: "x"})
                body["metadata"]["generateName"] = f"{label}-{threading.get_ident()}-"
                connection.request(
                    "POST",
                    "/api/v1/namespaces/default/configmaps",
                    json.dumps(body),
                    headers,
                )
                message = json.load(connection.getresponse()).get("message", "created")
                with self.lock:
                    self.outcomes[label, "refused" if "bad is forbidden" in message else message] += 1

    def go_on(self):
        """Returns after forty more writes."""
        goal = self.outcomes.total() + 40
        eventually(lambda: self.outcomes.total() >= goal)


@contextlib.contextmanager
def steady_writes():
    writes = Writes()
    threads = [threading.Thread(target=writes.write) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        writes.go_on()
        yield writes
        writes.go_on()
    finally:
        writes.done.set()
        for thread in threads:
            thread.join()
    assert set(writes.outcomes) == {("good", "created"), ("bad", "refused")}, writes.outcomes
    assert items("configmaps", "-l", "bad") == []


def roll(replicas, writes):
    for server in replicas:
        server.stop()
        assert proxy_state(server) == "DOWN"
        server.start()
        eventually(lambda server=server: proxy_state(server) == "UP")
        writes.go_on()


def stored_certificate(secret):
    return base64.b64decode(get("secret", secret, "-n", "kyverno")["data"]["tls.crt"]).decode()


def await_new_certificate(replicas, old):
    eventually(lambda: stored_certificate(PAIR_SECRET) != old)
    eventually(lambda: all(server.certificate() == stored_certificate(PAIR_SECRET) for server in replicas))


def openssl(*args):
    subprocess.run(["openssl", *args], cwd=CLUSTER_DIR, check=True, capture_output=True)


def issue_with_openssl(days):
    """The data of a pair that another program signed with the stored CA, with its key as PKCS #1."""
    authority = get("secret", CA_SECRET, "-n", "kyverno")["data"]
    newest = "-----BEGIN" + base64.b64decode(authority["tls.crt"]).decode().split("-----BEGIN")[-1]
    (CLUSTER_DIR / "ca.crt").write_text(newest)
    (CLUSTER_DIR / "ca.key").write_bytes(base64.b64decode(authority["tls.key"]))
    names = "subjectAltName=IP:127.0.0.1,DNS:kyverno-svc,DNS:kyverno-svc.kyverno,DNS:kyverno-svc.kyverno.svc"
    openssl("genrsa", "-traditional", "-out", "tls.key", "2048")
    signing = [
        "-CA",
        "ca.crt",
        "-CAkey",
        "ca.key",
        "-days",
        str(days),
        "-addext",
        names,
    ]
    openssl(
        "req",
        "-x509",
        "-key",
        "tls.key",
        "-subj",
        "/CN=kyverno-svc",
        *signing,
        "-out",
        "tls.crt",
    )
    return {name: base64.b64encode((CLUSTER_DIR / name).read_bytes()).decode() for name in ["tls.crt", "tls.key"]}


def patch_pair(patch):
    kubectl(
        "patch",
        "secret",
        PAIR_SECRET,
        "-n",
        "kyverno",
        "--type=merge",
        "-p",
        json.dumps(patch),
    )


def test_a_rolling_restart_fails_no_request_and_admits_no_violation(replicas):
    with steady_writes() as writes:
        roll(replicas, writes)


def test_a_certificate_near_its_end_is_renewed_under_load(replicas):
    with steady_writes() as writes:
        expiring = issue_with_openssl(days=2)
        patch_pair({"data": expiring})
        await_new_certificate(replicas, base64.b64decode(expiring["tls.crt"]).decode())
        writes.go_on()


def test_deleting_both_secrets_replaces_the_authority_under_load(replicas):
    authority, pair = stored_certificate(CA_SECRET), stored_certificate(PAIR_SECRET)
    with steady_writes() as writes:
        kubectl("delete", "secret", "-n", "kyverno", CA_SECRET, PAIR_SECRET, "--wait=false")
        await_new_certificate(replicas, pair)
        roll(replicas[:1], writes)
    overlapping = stored_certificate(CA_SECRET)
    assert overlapping.startswith(authority) and overlapping != authority


def test_a_secret_that_something_else_manages_is_served_and_left_alone(replicas):
    old, foreign = stored_certificate(PAIR_SECRET), issue_with_openssl(days=2)
    with steady_writes() as writes:
        patch_pair(
            {
                "metadata": {"labels": {"cert.kyverno.io/managed-by": None}},
                "data": foreign,
            }
        )
        await_new_certificate(replicas, old)
        roll(replicas[:1], writes)
    assert get("secret", PAIR_SECRET, "-n", "kyverno")["data"] == foreign
