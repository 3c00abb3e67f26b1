"""One kind of client takes all that it can, and the others still get their verdicts."""

import contextlib
import http.client
import re
import resource
import select
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cache
from pathlib import Path

import pytest
from cluster import apply, eventually, refusal
from serving import (
    Server,
    Service,
    cel_policy,
    cluster_policy,
    config_map,
    forbids_label,
    install,
    install_crds,
    registered,
    review,
    rule,
)

MIB = 1 << 20
CHARTS_MEMORY_LIMIT = 384 * MIB
METRICS_PORT = 8000


@pytest.fixture(scope="module")
def server():
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    install_crds()
    flags = ["--roles=admission", "--serverIP=127.0.0.1:9443", "--httpBlocklist=", "--tlsKeyAlgorithm=ECDSA"]
    flags += [f"--memoryLimit={CHARTS_MEMORY_LIMIT}", "--webhookPathLifetime=24h"]
    with Server(9443, *flags, f"--metricsPort={METRICS_PORT}") as server:
        server.await_ready()
        apply(config_map("accounts") | {"data": {"reason": "closed for now"}})
        context = [{"name": "accounts", "configMap": {"name": "accounts", "namespace": "default"}}]
        validate = {"failureAction": "Enforce", "message": "{{ accounts.data.reason }}", "deny": {}}
        looks_up = rule("looks-up", "Service", context=context, validate=validate)
        eventually(lambda: install(cluster_policy("looks-up", looks_up)) is None)
        install(cluster_policy("labels", forbids_label("bad")))
        yield server


@pytest.fixture
def hung(server):
    """Each Secret waits for this service."""
    with Service() as service:
        install(cluster_policy("hung", service.rule("Secret")))

        def is_called():
            # The connection stays open, since a review whose client has gone is dropped.
            with contextlib.closing(send(server.connect(), review("Secret"))):
                return eventually(lambda: service.heads, 5)

        eventually(is_called)
        service.heads.clear()
        yield service


@cache
def path_of(hook="/validate/fail"):
    return f"{registered(hook)}?timeout=30s"


def send(connection, body, length=None, hook="/validate/fail"):
    """Does not wait for the answer."""
    connection.timeout = 120
    headers = {"Content-Type": "application/json", "Content-Length": str(length or len(body))}
    connection.request("POST", path_of(hook), body, headers)
    return connection


def answer(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return response.status, response.read().decode()


def idle_connections(server, count):
    connections = [server.connect() for _ in range(count)]
    for connection in connections:
        connection.request("GET", "/health/liveness")
        connection.getresponse().read()
    return connections


def with_answers(connections):
    """Only for those that were idle: a new connection is readable too, for its TLS session tickets."""
    readable = select.poll()
    for connection in connections:
        readable.register(connection.sock, select.POLLIN)
    ready = dict(readable.poll(0))
    return [connection for connection in connections if connection.sock.fileno() in ready]


def metrics():
    return urllib.request.urlopen(f"http://127.0.0.1:{METRICS_PORT}/metrics", timeout=60).read().decode()


def assert_others_are_served(server):
    assert server.request("GET", "/health/readiness")[0] == 200
    assert "bad is forbidden" in answer(send(server.connect(), review()))[1]
    assert "closed for now" in answer(send(server.connect(), review("Service")))[1]


def test_a_hung_lookup_sheds_its_own_requests_and_no_others(server, hung):
    crowd = [send(connection, review("Secret")) for connection in idle_connections(server, 700)]
    eventually(lambda: with_answers(crowd))
    assert_others_are_served(server)
    hung.released.set()
    answers = [answer(connection) for connection in crowd]
    assert (503, "too many admission lookups are in progress\n") in answers
    assert all(status == 503 or '"allowed":false' in text for status, text in answers)


def test_heavy_reviews_that_wait_stay_within_the_memory_limit(server, hung):
    """Each takes about 25 MiB once parsed."""
    heavy = review("Secret", padding=[{}] * (MIB // 3))
    with ThreadPoolExecutor(30) as senders:
        crowd = [senders.submit(lambda: answer(send(server.connect(), heavy))) for _ in range(30)]
        eventually(lambda: hung.heads)
        assert_others_are_served(server)
        elsewhere = review(namespace="kube-public", padding="x" * MIB)
        assert "bad is forbidden" in answer(send(server.connect(), elsewhere))[1]
        hung.released.set()
        assert '"allowed":false' in next(as_completed(crowd)).result()[1]
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())
    assert int(peak[1]) << 10 < CHARTS_MEMORY_LIMIT


def test_a_flood_of_connections_spares_a_request_in_progress(server, hung):
    waiting = send(server.connect(), review("Secret"))
    eventually(lambda: hung.heads)
    flood = idle_connections(server, 1100)
    assert_others_are_served(server)
    assert "bad is forbidden" in refusal(config_map("c", bad="x"))
    hung.released.set()
    assert '"allowed":false' in answer(waiting)[1]
    assert with_answers(flood[:1]), "the oldest is still open"


def test_stalled_uploads_give_way_to_a_large_review(server):
    def attempt():
        """It starts over if the machine is so slow that the uploads time out by themselves."""
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.ExitStack() as stack:
            stalled = [stack.enter_context(contextlib.closing(it)) for it in idle_connections(server, 1)]
            send(stalled[0], review()[:-1] + b" " * MIB, length=16 * MIB)
            assert_others_are_served(server)
            while not with_answers(stalled):
                server.request("POST", path_of(), review(padding="x" * MIB))
            return answer(stalled[0]) == (408, "the body arrived too slowly while others waited\n")

    eventually(attempt)
    assert "bad is forbidden" in answer(send(server.connect(), review(padding="x" * MIB)))[1]


def test_only_what_no_api_server_sends_is_too_large(server):
    assert "bad is forbidden" in answer(send(server.connect(), review(padding="x" * 6 * MIB)))[1]
    status, text = answer(send(server.connect(), review(padding=[{}] * 3 * MIB)))
    assert status == 413 and "once parsed" in text
    unannounced = server.connect()
    chunks = [b" " * MIB] * 16 + [b" "]
    with contextlib.suppress(OSError):
        unannounced.request("POST", path_of(), iter(chunks), {"Content-Type": "application/json"})
    assert answer(unannounced)[0] == 413


def test_silent_clients_do_not_keep_a_scrape_out(server):
    """Served in turn, they would take longer than the scrape waits."""
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(socket.create_connection(("127.0.0.1", METRICS_PORT)))
        assert "kyverno_info" in metrics()


def test_a_tenants_slow_policy_is_moved_off_the_serving_threads(server):
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "tenant"}})
    endless = "object.padding.all(a, object.padding.all(b, object.padding.all(c, a + b + c >= 0)))"
    policy = cel_policy("NamespacedValidatingPolicy", "endless", validations=[{"expression": endless}])
    policy["metadata"]["namespace"] = "tenant"
    apply(policy)

    def is_moved():
        slow = send(server.connect(), review(namespace="tenant", padding=[1] * 500), hook="/nvpol/endless")
        assert_others_are_served(server)
        assert "Policy endless error" in answer(slow)[1]
        return 'circuit_name="slow reviews"' in metrics()

    eventually(is_moved)
