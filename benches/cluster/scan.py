#!/usr/bin/env python3
"""Measures background scans on a real control plane: writes, memory and time.

    tests/tools/with-cluster benches/cluster/scan.py target/release/kanon CORPUS/policies/pod-security

One process runs every role, with the chart's CRDs and ConfigMaps. It is measured idle, then during
a first scan, and then, restarted, during two scans that find nothing new. Writes are counted by the
API server. Exit 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from all_roles import install_chart_data, results_computed, serving
from control_plane import EPHEMERAL, POLICY_REPORTS, REPORTS, Api, Json, kubectl, wait_for
from process import Process
from workloads import NAMESPACES, create_workloads

IDLE_LIMIT_MIB, SCAN_LIMIT_MIB = 16, 64


def measure(binary: Path, policies: Path, workloads: int) -> Json:
    install_chart_data()
    figures: Json = {"policies": len(kubectl("create", "-k", str(policies)).splitlines()), "workloads": workloads}
    with serving(binary) as kanon:
        kubectl("wait", "clusterpolicies", "--all", "--for=condition=Ready", "--timeout=120s")
        time.sleep(30)
        figures["idle_mib"] = kanon.mebibytes()
    subprocess.run([binary, "serve", "--removeWebhooks"], check=True)
    create_workloads(workloads)

    def scan(name: str, flags: list[str], is_done: Callable[[Process], bool]) -> int:
        before, started = Api().writes(), time.monotonic()
        with serving(binary, *flags) as kanon:
            wait_for(name, lambda: is_done(kanon))
            figures[name] = {"seconds": round(time.monotonic() - started), "cpu_seconds": round(kanon.cpu_seconds(), 2)}
            time.sleep(5)
            results, figures[name]["peak_mib"] = results_computed(kanon), kanon.peak_mib
        writes = Api().writes() - before
        for label, resources in (("report", REPORTS), ("ephemeral", EPHEMERAL), ("event", ("events",))):
            figures[name][f"{label}_writes"] = sum(writes[resource] for resource in resources)
        return results

    results = figures["results"] = scan("first_scan", [], lambda _: Api().count(POLICY_REPORTS) >= workloads)
    scan("restart_and_rescan", ["--backgroundScanInterval=60s"], lambda kanon: results_computed(kanon) >= 2 * results)
    figures["reports"] = Api().count(POLICY_REPORTS)
    return figures


def missed(figures: Json) -> list[str]:
    first, again = figures["first_scan"], figures["restart_and_rescan"]
    targets = {
        "one write for each report": first["report_writes"] == figures["reports"] and not first["ephemeral_writes"],
        "no write when nothing changed": not any(count for name, count in again.items() if name.endswith("_writes")),
        f"scans under {SCAN_LIMIT_MIB} MiB": max(first["peak_mib"], again["peak_mib"]) < SCAN_LIMIT_MIB,
        f"idle under {IDLE_LIMIT_MIB} MiB": figures["idle_mib"] < IDLE_LIMIT_MIB,
    }
    return [target for target, met in targets.items() if not met]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("policies", type=Path, help="a kustomization of ClusterPolicies for Pods")
    parser.add_argument("--workloads", type=int, default=10_000, help="a multiple of 2000")
    args = parser.parse_args()
    if args.workloads <= 0 or args.workloads % (20 * NAMESPACES):
        parser.error("--workloads must be a positive multiple of 2000")
    if "CLUSTER_DIR" not in os.environ:
        parser.error("run this inside with-cluster")
    figures = measure(args.binary.resolve(), args.policies, args.workloads)
    print(json.dumps(figures | {"missed": missed(figures)}, indent=2))
    return 1 if missed(figures) else 0


if __name__ == "__main__":
    sys.exit(main())
