"""A real kubelet beside the control plane, kanon's image for it, and writes that go on during a rollout."""

import http.client
import itertools
import json
import shutil
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cluster import CLUSTER_DIR, RELEASE_BINARY, ROOT, TOOLS, Json, apply, eventually, items, refusal
from serving import cel_policy, cluster_policy, config_map, forbids_label, rule

# Built for the node, which has no registry to pull from.
IMAGE_VALUES = "--set=image.registry=registry.example.com"
FORBIDDEN = ["classic", "cel", "tenant"]


def with_node(*args: str) -> None:
    """Starts the node if it does not run yet."""
    subprocess.run([TOOLS / "with-node", *args, "--", "true"], check=True, stdin=subprocess.DEVNULL)


def load_image() -> None:
    """Builds the Dockerfile's last stage, with a folder in place of the stage that compiles."""
    built, archive, name = CLUSTER_DIR / "built", CLUSTER_DIR / "image.tar", "registry.example.com/kanon:0.1.0"
    (built / "etc/ssl/certs").mkdir(parents=True)
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", built / "etc/ssl/certs")
    shutil.copytree("/usr/share/zoneinfo", built / "usr/share/zoneinfo", symlinks=True)
    shutil.copy(RELEASE_BINARY, built / "kanon")
    buildah = ["buildah", "--storage-driver=vfs", f"--root={CLUSTER_DIR}/images", f"--runroot={CLUSTER_DIR}/buildah"]
    build = [
        "build",
        "--isolation=chroot",
        "--pull-never",
        f"--build-context=build={built}",
        f"--tag={name}",
        str(ROOT),
    ]
    for command in (build, ["push", name, f"docker-archive:{archive}:{name}"]):
        subprocess.run(buildah + command, check=True)
    with_node("--archive", str(archive))


def install_policies() -> None:
    """One for each label in FORBIDDEN, and a mutation."""
    tenant = cluster_policy("tenant", forbids_label("tenant")) | {"kind": "Policy"}
    check = {"expression": "!('cel' in object.metadata.?labels.orValue({}))", "message": "cel is forbidden"}
    zone = rule("zone", mutate={"patchStrategicMerge": {"metadata": {"labels": {"zone": "a"}}}})
    documents = [cluster_policy("classic", forbids_label("classic"), zone), tenant]
    documents.append(cel_policy("ValidatingPolicy", "cel", validationActions=["Deny"], validations=[check]))
    eventually(lambda: apply(documents))
    eventually(lambda: all(f"{it} is forbidden" in refusal(config_map("c", **{it: "x"})) for it in FORBIDDEN))


def await_rollouts() -> None:
    """Returns once no Pod of an earlier revision is left."""

    def is_done() -> bool:
        wanted = 0
        for deployment in items("deployments", "-n", "kyverno"):
            status, replicas = deployment["status"], deployment["spec"]["replicas"]
            assert status["observedGeneration"] == deployment["metadata"]["generation"]
            assert [status.get(it, 0) for it in ("updatedReplicas", "readyReplicas")] == [replicas, replicas]
            wanted += replicas
        pods = [it for it in items("pods", "-n", "kyverno") if it["status"]["phase"] not in ("Succeeded", "Failed")]
        return len(pods) == wanted and not any("deletionTimestamp" in it["metadata"] for it in pods)

    eventually(is_done, 300)


@contextmanager
def steady_writes() -> Iterator[None]:
    """Every write meanwhile must be admitted and mutated, or refused by the policy that it violates."""
    trust = ssl.create_default_context(cafile=CLUSTER_DIR / "pki/apiserver.crt")
    connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=trust, timeout=60)
    token = (CLUSTER_DIR / "tokens.csv").read_text().split(",")[0]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    done, outcomes = threading.Event(), list[str]()

    def create(body: Json) -> str:
        connection.request("POST", "/api/v1/namespaces/default/configmaps", json.dumps(body), headers)
        return connection.getresponse().read().decode()

    def write() -> None:
        for label in itertools.cycle(["allowed", *FORBIDDEN]):
            if done.wait(0.02):
                return
            answer = create(config_map(f"c-{time.time_ns()}", **{label: "x"}))
            expected = '"zone":"a"' if label == "allowed" else f"{label} is forbidden"
            outcomes.append("" if expected in answer else f"{time.strftime('%T')} {label}: {answer[:400]}")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
        assert writer.is_alive(), "the writes stopped"
    finally:
        done.set()
        writer.join()
    print(f"{len(outcomes)} writes")
    wrong = [it for it in outcomes if it]
    assert outcomes and not wrong, "\n".join([f"{len(wrong)} wrong:", *wrong[:10]])
