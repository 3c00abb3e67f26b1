#!/usr/bin/env python3
"""Measures image verification against a registry on loopback, and fails if a target is missed.

Run it as root: it starts a throw-away control plane with tests/tools/with-cluster.
It needs cosign, docker-registry and openssl on PATH.
"""

import argparse
import http.client
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/e2e"))

from image_policies import all_of, by_key, classic, pod
from registry import LAYOUTS, Json, Key, Registry, run

PODS = 100
MAX_CPU_SHARE = 0.2


def cpu_ms(*command: str | Path) -> float:
    """The user and system time of a command, which must succeed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def cold(kanon: Path, registry: Registry, key: Key, policy: Json, runs: int) -> bool:
    """A new process of each program resolves a tag and verifies its signature."""
    policy_file, pod_file, public = (registry.folder / name for name in ("policy.yaml", "pod.yaml", "cosign.pub"))
    policy_file.write_text(yaml.safe_dump(policy))
    public.write_text(key.public)
    shares: list[float] = []
    for layout, flag in LAYOUTS.items():
        image = key.sign(registry.push(f"signed/cold-{layout}"), layout).tagged
        pod_file.write_text(yaml.safe_dump(pod(image)))
        ours: list[str | Path] = [kanon, "apply", policy_file, "--resource", pod_file, "--registry"]
        theirs: list[str | Path] = ["cosign", "verify", "--key", public, "--insecure-ignore-tlog", flag, image]
        assert b"verified image signatures" in run(*ours, "--policy-report")
        pairs = [(cpu_ms(*ours), cpu_ms(*theirs)) for _ in range(runs)]
        own, other = (statistics.median(times) for times in zip(*pairs, strict=True))
        shares.append(own / other)
        print(
            f"cold, {layout} layout: kanon {own:.1f} ms of CPU, cosign verify {other:.1f} ms, share {own / other:.3f}"
        )
    return max(shares) <= MAX_CPU_SHARE


def create(address: str, image: str, start: threading.Barrier | None = None) -> float:
    """The milliseconds that the API server takes to admit a Pod, as a dry run."""
    connection = http.client.HTTPConnection(address)
    connection.connect()
    if start:
        start.wait()
    began = time.perf_counter()
    path = "/api/v1/namespaces/default/pods?dryRun=All"
    connection.request("POST", path, json.dumps(pod(image)), {"Content-Type": "application/json"})
    with connection.getresponse() as response:
        assert response.status == 201, response.read()
    return (time.perf_counter() - began) * 1000


def warm(address: str, registry: Registry, key: Key) -> bool:
    image = key.sign(registry.push("signed/warm"), "legacy")
    start = threading.Barrier(PODS)
    registry.requests.clear()
    with ThreadPoolExecutor(PODS) as pool:
        list(pool.map(lambda _: create(address, image.tagged, start), range(PODS)))
    verifications = sum(request.endswith(".sig") for request in registry.requests)
    print(f"{PODS} concurrent Pods with one new image: {verifications} verification(s)")

    registry.requests.clear()
    pairs = [(create(address, image.pinned), create(address, "other.test/app:v1")) for _ in range(PODS)]
    cached, ignored = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"{PODS} Pods with that image pinned: {len(registry.requests)} registry request(s)")
    print(f"median admission: {cached:.2f} ms, against {ignored:.2f} ms for an image that the policy ignores")
    return verifications == 1 and not registry.requests


def measure(kanon: Path, runs: int) -> bool:
    from cluster import Release, apply, await_ready  # It reads the cluster's environment.

    with tempfile.TemporaryDirectory() as folder, Registry(Path(folder)) as registry:
        key = Key(Path(folder), "key")
        policy = classic("signed", "*/signed/*", attestors=all_of(by_key(key)))
        is_cheap = cold(kanon, registry, key, policy, runs)
        with Release(), subprocess.Popen(["kubectl", "proxy", "--port=0"], stdout=subprocess.PIPE, text=True) as proxy:
            try:
                assert proxy.stdout
                address = proxy.stdout.readline().split()[-1]
                apply(policy)
                await_ready("clusterpolicy", "signed")
                return warm(address, registry, key) and is_cheap
            finally:
                proxy.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kanon", type=Path, help="a release build")
    parser.add_argument("--runs", type=int, default=21, help="of each cold verification")
    args = parser.parse_args()
    os.environ["KANON"] = os.environ["KANON_RELEASE"] = str(args.kanon.resolve())
    if "CLUSTER_DIR" not in os.environ:
        return subprocess.call([ROOT / "tests/tools/with-cluster", sys.executable, *sys.argv])
    return 0 if measure(args.kanon.resolve(), args.runs) else 1


if __name__ == "__main__":
    sys.exit(main())
