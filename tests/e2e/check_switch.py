"""`kanon compare` and a shadow beside a real Kyverno, with the public library. The tests run in order.

It needs Kyverno's chart and programs, and takes an hour, so it runs only when it is named:

    FROM_CHART=FOLDER FROM_IMAGES='REFERENCE=BINARY ...' tests/e2e/run tests/e2e/check_switch.py
"""

import signal
import subprocess
import time

import planted
import pytest
import shadow
from cluster import CLUSTER_DIR, RELEASE_BINARY, Json, apply, eventually, kubectl, refusal
from helm import helm
from library import ApiServer
from node import await_rollouts, with_node
from peer import VALUES, install_kyverno, library_policies, samples, scale
from serving import config_map
from shadow import OWN_OBJECTS, USER, await_shadow, compare, installed, mixed_writes, signal_shadow

pytestmark = pytest.mark.corpus
WRITES = 2000
LOG = CLUSTER_DIR / "kyverno.log"


def awaits_scan(finding: Json) -> bool:
    """Kyverno scans one kind after another, and its chart does not let it read roles or their bindings."""
    resource = finding["resource"]
    if "no report on any object of this kind" in finding["reason"]:
        return resource["name"].startswith("sample-") and not resource["kind"].startswith("Role")
    return "may still be at work" in finding["reason"]


def await_scan() -> None:
    """Kyverno writes no new report while it scans the others again, so only a long pause ends the wait."""
    scale("reports", 1)
    # For five minutes, `compare` takes a missing result for a stale one.
    time.sleep(300)
    waiting = [-1]
    while waiting[-1] != 0 and waiting[-30:] != waiting[-1:] * 30:
        time.sleep(60)
        waiting.append(sum(map(awaits_scan, compare("--cluster")["reports"]["findings"])))
    scale("reports", 0)


@pytest.fixture(scope="module")
def scanned() -> None:
    install_kyverno()
    scale("reports", 0)
    server = ApiServer()
    assert server.refusals(samples(server, 1000), dry_run=False) == [""] * 1000
    kubectl("create", "namespace", "planted")
    apply(planted.PLANTED.read_text())
    apply(list(library_policies()), "--server-side")
    await_scan()


def test_a_reader_finds_each_planted_difference_and_none_unexplained(scanned: None) -> None:
    comparison = compare("--cluster", "--kubeconfig", planted.reader())
    print(comparison["policies"], "policies", comparison["reports"] | {"findings": None})
    planted.assert_all_are_named(comparison)
    assert comparison["policies"] > 100 and comparison["reports"]["objects"] > 1000


def test_a_false_result_is_told_from_a_stale_one(scanned: None) -> None:
    falsified = planted.falsify_a_result()
    kubectl("patch", "configmap", "settings", "-n", "planted", "-p", '{"data": {"port": "22"}}')
    comparison = compare("--cluster")
    assert [(it["policy"], it["rule"]) for it in planted.found(comparison, "unexplained")] == [falsified]
    assert "settings" in {it["resource"]["name"] for it in planted.found(comparison, "stale")}


@pytest.fixture(scope="module")
def before(scanned: None) -> tuple[list[str], object]:
    dumping = ["features.dumpPayload.enabled=true", "features.logging.verbosity=4", "reportsController.enabled=false"]
    install_kyverno(*(f"--set={it}" for it in dumping), "--force-conflicts")
    await_rollouts()
    shadow.install_policies()
    outcomes, objects = mixed_writes("shop-alone", WRITES), installed()
    with_node("--image", f"registry.example.com/kanon:0.1.0={RELEASE_BINARY}")
    shadow.install_shadow(VALUES)
    return outcomes, objects


@pytest.mark.parametrize("fault", [None, signal.SIGKILL, signal.SIGSTOP])
def test_writes_end_as_without_a_shadow_and_each_is_accounted_for(before: tuple[list[str], object], fault: int) -> None:
    await_shadow()
    follow = ["kubectl", "logs", "-n", "kyverno", "--follow", "--tail=0"]
    with (
        LOG.open("w") as log,
        subprocess.Popen([*follow, "deployment/kyverno-admission-controller"], stdout=log) as logs,
    ):
        time.sleep(2)
        outcomes = mixed_writes(f"shop-{fault or 0}", WRITES, lambda: signal_shadow(fault) if fault else None)
        time.sleep(5)
        logs.terminate()
    assert outcomes == before[0]
    await_shadow()
    admission = compare("--log", LOG, "--shadow")["admission"]
    print(fault, admission)
    assert admission["findings"] == [] and admission["users"][USER] == shadow.requests_in(LOG) >= WRITES
    assert (admission["shadowed"] == admission["requests"]["same"]) == (fault is None)
    assert compare("--log", LOG)["admission"]["requests"] == admission["requests"]


def test_the_shadow_wrote_only_its_own_and_leaves_kyverno_whole(before: tuple[list[str], object]) -> None:
    assert shadow.written_by_shadow() == OWN_OBJECTS
    helm("uninstall", "kanon-shadow", "--wait")
    eventually(lambda: installed() == before[1])
    assert "A team label is required" in refusal(config_map("c", "shop-probe"))
