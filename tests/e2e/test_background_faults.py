"""Every trigger gets its target exactly once, while kanon and the API server are killed."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from background import generating, namespace, policy, update_requests
from cluster import CLUSTER_DIR, apply, await_ready, eventually, get, items, kubectl

NAMESPACES, BATCH = 500, 25
CHART_VALUES = ["backgroundController.extraArgs.leaderElectionRetryPeriod=500ms"]


def kill(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def targets():
    found = items("configmaps", "-A", "-l", "generate.kyverno.io/policy-name=quota")
    return {target["metadata"]["namespace"]: target for target in found}


def leader():
    return get("lease", "-n", "kyverno", "kyverno-background-controller")["spec"]["holderIdentity"]


def test_500_namespaces_get_their_targets_despite_crashes(chart):
    """Without generateExisting, a trigger that is lost stays lost."""
    apply(policy("quota", generating("quota", "tenant", data={"data": {"tenant": "{{request.object.metadata.name}}"}})))
    await_ready("cpol", "quota")
    eventually(lambda: apply(namespace("probe", tenant="yes")) and targets())
    kubectl("label", "namespace", "probe", "tenant-")
    eventually(lambda: not targets())

    chance, names = random.Random(6), [f"tenant-{number}" for number in range(NAMESPACES)]
    batches = [names[start : start + BATCH] for start in range(0, NAMESPACES, BATCH)]
    faults = ["admission"] * 5 + ["background"] * 5 + ["api server"]
    faults += [None] * (len(batches) - len(faults))
    chance.shuffle(faults)
    leaders, first_uids = {eventually(leader)}, {}

    def note_uids():
        for home, target in targets().items():
            uid = target["metadata"]["uid"]
            assert first_uids.setdefault(home, uid) == uid, f"the target in {home} was created again"

    with ThreadPoolExecutor(1) as pool:
        for batch, fault in zip(batches, faults, strict=True):
            documents = [namespace(name, tenant="yes") for name in batch]
            creation = pool.submit(eventually, lambda documents=documents: apply(documents, "--validate=false"))
            time.sleep(chance.uniform(0.2, 0.8))
            if fault == "api server":
                kill(int((CLUSTER_DIR / "kube-apiserver.pid").read_text()))
            elif fault:
                kill(chart.pid(fault))
            creation.result()
            leaders.add(eventually(leader))
            note_uids()

    eventually(lambda: len(targets()) >= NAMESPACES and not update_requests(), seconds=240)
    note_uids()
    triggers = {item["metadata"]["name"]: item["metadata"]["uid"] for item in items("namespaces", "-l", "tenant")}
    found = {
        home: (target["data"], target["metadata"]["labels"]["generate.kyverno.io/trigger-uid"])
        for home, target in targets().items()
    }
    assert found == {name: ({"tenant": name}, triggers[name]) for name in names}
    assert len(leaders | {leader()}) > 1
