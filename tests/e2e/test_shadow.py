"""A shadow on a kubelet, beside an engine that logs as Kyverno does. The tests run in order."""

import json
import signal
import threading

import pytest
import shadow
from cluster import CLUSTER_DIR, RELEASE_BINARY, eventually, kubectl
from helm import CHART, helm, render
from node import with_node
from serving import Server
from shadow import OWN_OBJECTS, USER, await_shadow, compare, installed, mixed_writes, signal_shadow
from stand_in import FLAGS, DumpingProxy, install_stand_in

WRITES = 80
LOG = CLUSTER_DIR / "kyverno.log"


@pytest.fixture(scope="module")
def engine():
    with_node("--image", f"registry.example.com/kanon:0.1.0={RELEASE_BINARY}")
    install_stand_in()
    flags = ["--roles=admission", "--serverIP=127.0.0.1:9443", "--webhookServerPort=9444", "--admissionReports=false"]
    with Server(9444, *flags, *FLAGS) as server, DumpingProxy() as proxy:
        server.await_ready()
        shadow.install_policies()
        yield proxy


@pytest.fixture(scope="module")
def before(engine):
    """How the writes end, and what is installed, without a shadow."""
    outcomes, objects = mixed_writes("shop-alone", WRITES), installed()
    assert {json.loads(it)[2] for it in outcomes} == {200, 201, 400}
    shadow.install_shadow()
    return outcomes, objects


def compared(engine, namespace, before, half_way=lambda: None):
    engine.lines.clear()
    assert mixed_writes(namespace, WRITES, half_way) == before[0]
    # The order of the lines must not matter.
    LOG.write_text("".join(reversed(engine.lines)))
    await_shadow()
    admission = compare("--log", LOG, "--shadow")["admission"]
    assert admission["findings"] == [], json.dumps(admission["findings"])
    assert admission["users"][USER] == shadow.requests_in(LOG) >= WRITES
    return admission


def test_writes_end_as_without_it_and_it_has_a_record_of_each(engine, before):
    admission = compared(engine, "shop-beside", before)
    assert admission["shadowed"] == admission["requests"]["same"]
    usage = admission["usage"][1]
    assert usage["calls"] >= WRITES and usage["meanMs"] > 0 and usage["memoryBytes"] > 1 << 20
    assert "hunter" not in kubectl("logs", "-n", "kyverno", "deployment/kanon-shadow").stdout


def test_another_answer_is_found(engine, before):
    text = LOG.read_text()
    lenient = [
        it.replace('"allowed": false', '"allowed": true') if '"no-tier-1"' in it else it for it in text.splitlines()
    ]
    LOG.write_text("\n".join(lenient))
    [finding] = compare("--log", LOG, "--shadow")["admission"]["findings"]
    assert (finding["cause"], finding["policy"], finding["rule"]) == ("unexplained", "known-tiers", "tier")
    assert (finding["kyverno"]["result"], finding["kanon"]["result"]) == ("admitted", "refused")


def test_when_it_is_killed_the_rest_is_replayed(engine, before):
    admission = compared(engine, "shop-killed", before, lambda: signal_shadow(signal.SIGKILL))
    assert 0 < admission["shadowed"] < admission["requests"]["same"]


def test_when_it_is_frozen_writes_go_on(engine, before):
    def freeze():
        signal_shadow(signal.SIGSTOP)
        threading.Timer(6, signal_shadow, [signal.SIGCONT]).start()

    compared(engine, "shop-frozen", before, freeze)


def test_it_may_write_only_its_own_objects_and_wrote_only_those(before):
    assert shadow.written_by_shadow() == OWN_OBJECTS
    wide = {"apiGroups": ["*"], "resources": ["widgets"], "verbs": ["*"]}
    extra = f"--set-json=admissionController.rbac.clusterRole.extraResources={json.dumps([wide])}"
    objects = render("--set=shadow.enabled=true", extra, release="kanon-shadow", crds=True)
    rules = [rule for it in objects.values() for rule in it.get("rules", [])]
    writing = [it for it in rules if set(it["verbs"]) - {"get", "list", "watch"}]
    assert {(it["resources"][0], name) for it in writing for name in it["resourceNames"]} == OWN_OBJECTS
    assert wide | {"verbs": ["get", "list", "watch"]} in rules
    assert not set(objects) & set(render(crds=True))


def test_it_is_never_an_upgrade_of_the_real_release():
    refused = helm("template", "kyverno", CHART, "--set=shadow.enabled=true", check=False)
    assert "would delete Kyverno" in refused.stderr


def test_an_uninstall_leaves_what_was_there(before):
    helm("uninstall", "kanon-shadow", "--wait")
    eventually(lambda: installed() == before[1])
