#!/usr/bin/env python3
"""Measures `generateExisting` on a real control plane: writes, memory and time.

    tests/tools/with-cluster benches/cluster/generate.py target/release/kanon

One process runs every role. A synchronized rule gives each existing Namespace a NetworkPolicy. The
process is then restarted, and sweeps twice more with nothing to do. Writes are counted by the API
server. Exit 1 if a target is missed.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from all_roles import install_chart_data, results_computed, serving
from control_plane import EPHEMERAL, REPORTS, Api, Json, kubectl, wait_for
from process import Process

TARGETS = "/apis/networking.k8s.io/v1/networkpolicies"
WRITES_PER_TARGET, LIMIT_MIB = 3, 64
COUNTED = {
    "work": ("networkpolicies", "updaterequests", "namespaces"),
    "report": REPORTS + EPHEMERAL,
    "event": ("events",),
}
RULE = {
    "name": "default-deny",
    "match": {"any": [{"resources": {"kinds": ["Namespace"], "names": ["team-*"]}}]},
    "generate": {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "name": "default-deny",
        "namespace": "{{request.object.metadata.name}}",
        "synchronize": True,
        "generateExisting": True,
        "data": {"spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}},
    },
}


def create_namespaces(numbers: range) -> None:
    api = Api()
    for number in numbers:
        api.call("/api/v1/namespaces", {"metadata": {"name": f"team-{number}"}})


def is_reported() -> bool:
    return not Api().count("/apis/reports.kyverno.io/v1/clusterephemeralreports")


def measure(binary: Path, namespaces: int) -> Json:
    install_chart_data()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create_namespaces, [range(first, namespaces, 4) for first in range(4)]))
    policy = {"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "default-deny"}}
    kubectl("create", "-f", "-", stdin=json.dumps(policy | {"spec": {"rules": [RULE]}}))

    def phase(name: str, flags: list[str], is_done: Callable[[Process], bool]) -> Json:
        before, started = Api().writes(), time.monotonic()
        with serving(binary, *flags) as kanon:
            wait_for(name, lambda: is_done(kanon))
            figures: Json = {"seconds": round(time.monotonic() - started), "cpu_seconds": round(kanon.cpu_seconds(), 2)}
            wait_for("the reports", is_reported)
            time.sleep(5)
            figures["peak_mib"] = kanon.peak_mib
        writes = Api().writes() - before
        return figures | {f"{label}_writes": sum(writes[name] for name in names) for label, names in COUNTED.items()}

    first = phase("the targets", [], lambda _: Api().count(TARGETS) >= namespaces)
    sweeps = ["--backgroundReconcileInterval=20s"]
    settled = phase("two sweeps", sweeps, lambda kanon: results_computed(kanon) >= 2 * namespaces)
    return {"namespaces": namespaces, "targets": Api().count(TARGETS), "first": first, "restart_and_resweep": settled}


def missed(figures: Json) -> list[str]:
    first, again = figures["first"], figures["restart_and_resweep"]
    targets = {
        "one target for each namespace": figures["targets"] == figures["namespaces"],
        f"at most {WRITES_PER_TARGET} writes for each": first["work_writes"] <= WRITES_PER_TARGET * figures["targets"],
        "no write once settled": not any(count for name, count in again.items() if name.endswith("_writes")),
        f"under {LIMIT_MIB} MiB": max(first["peak_mib"], again["peak_mib"]) < LIMIT_MIB,
    }
    return [target for target, met in targets.items() if not met]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--namespaces", type=int, default=5000)
    args = parser.parse_args()
    if args.namespaces <= 0:
        parser.error("--namespaces must be positive")
    if "CLUSTER_DIR" not in os.environ:
        parser.error("run this inside with-cluster")
    figures = measure(args.binary.resolve(), args.namespaces)
    print(json.dumps(figures | {"missed": missed(figures)}, indent=2))
    return 1 if missed(figures) else 0


if __name__ == "__main__":
    sys.exit(main())
