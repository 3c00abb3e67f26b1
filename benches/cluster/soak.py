#!/usr/bin/env python3
"""Runs mixed admission load, policy churn and scans against kanon's chart for an hour.

    tests/tools/with-cluster benches/cluster/soak.py target/release/kanon CORPUS/policies

Every verdict is checked. Exit 1 on a wrong verdict, a failed request, a changed report, or a
process whose memory grows.
"""

import argparse
import http.client
import itertools
import json
import os
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import policies
import reviews
import webhooks
from all_roles import CHART, results_computed
from control_plane import POLICY_REPORTS, Api, Json, wait_for
from release import REPORTER, Engine, Release, Roles, metrics_port
from webhooks import Call, Client, registered
from workloads import create_workloads, reported

WORKLOADS, SCAN_SECONDS = 2_000, 60
REVIEWS_PER_SECOND, WRITE_SECONDS, CHURN_SECONDS, SAMPLE_SECONDS = 200, 0.5, 5, 2
PATIENCE_SECONDS, MAX_GROWTH = 30, 1.1
PROBE = "churn-probe"


def cluster_policy(name: str, resources: Json, body: Json) -> Json:
    match = {"any": [{"resources": {"kinds": ["Pod"], "namespaces": [reviews.NAMESPACE]} | resources}]}
    spec = {"rules": [{"name": name, "match": match} | body]}
    return {"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": name}, "spec": spec}


def churned(name: str, refuses: bool) -> Json:
    """A policy that only the probe meets, although it is a candidate for every Pod."""
    pattern = {"metadata": {"labels": {"team": name if refuses else "?*"}}}
    return cluster_policy(name, {"names": [PROBE]}, {"validate": {"failureAction": "Enforce", "pattern": pattern}})


def steady_policies(library: Path) -> list[Json]:
    cel = [policies.renamed(policy, "cel") for policy in policies.pod_security(library, "pod-security-vpol")]
    label = {"mutate": {"patchStrategicMerge": {"metadata": {"labels": {"+(zone)": "a"}}}}}
    return [*map(policies.enforced, policies.pod_security(library) + cel), cluster_policy("add-zone", {}, label)]


class Soak:
    def __init__(self, roles: Roles, requests: list[Json], seconds: float) -> None:
        self.roles, self.requests, self.end = roles, requests, time.monotonic() + seconds
        self.problems: list[str] = []
        self.memory: dict[str, list[float]] = defaultdict(list)

    def ticks(self, interval: float) -> Iterator[int]:
        """Counts until the end, catching up when it is late."""
        started = time.monotonic()
        for number in itertools.takewhile(lambda _: time.monotonic() < self.end, itertools.count()):
            time.sleep(max(0, started + number * interval - time.monotonic()))
            yield number

    def expect(self, holds: bool, problem: str) -> None:
        if not holds:
            self.problems.append(problem)

    def send_reviews(self) -> Counter[str]:
        """Straight to each webhook, with a new connection now and then."""
        calls, client, counts = webhooks.calls_for(self.requests), Client(), Counter[str]()
        first = {call: client.ask(call) for call in calls}
        for call, verdict in first.items():
            is_allowed = call.is_mutating or call.name.startswith("good")
            self.expect(verdict.allowed == is_allowed, f"{call.name}: {verdict}")
            self.expect(verdict.patches == call.is_mutating, f"{call.name}: {verdict}")
        for number in self.ticks(1 / REVIEWS_PER_SECOND):
            call = calls[number % len(calls)]
            try:
                verdict = client.ask(call)
                self.expect(verdict == first[call], f"wrong verdict for {call.name} at {call.path}: {verdict}")
            except (OSError, http.client.HTTPException) as error:
                self.problems.append(f"failed request to {call.path}: {error}")
                client.connection.close()
            if number % 500 == 0:
                client.connection.close()
            counts["reviews"] += 1
        return counts

    def write_pods(self) -> Counter[str]:
        """Through the API server, under names that never repeat, so that reports and events follow."""
        api, pods, counts = Api(), reviews.collection("Pod"), Counter[str]()
        for number in self.ticks(WRITE_SECONDS):
            name, is_compliant = f"soak-{number}", number % 4 > 0
            status, text = api.send("POST", pods, reviews.manifest("Pod", name, is_compliant))
            is_right = (status == 201 and '"zone":"a"' in text) if is_compliant else "denied the request" in text
            self.expect(is_right, f"create {name}: {status} {text[:300]}")
            counts["creates"] += 1
            if number >= 20 and is_compliant:
                status, text = api.send("DELETE", f"{pods}/soak-{number - 20}")
                self.expect(status == 200, f"delete before {name}: {status} {text[:300]}")
                counts["deletes"] += 1
        return counts

    def churn_policies(self) -> Counter[str]:
        """Creates a policy, loosens it, tightens it and deletes it. Each change must take effect, and stay."""
        request = json.loads(json.dumps(self.requests[0]).replace(self.requests[0]["name"], PROBE))
        api, client, probe, counts = Api(), Client(), Call.of(registered("/validate/fail"), request), Counter[str]()
        refusers: set[str] = set()
        for number in self.ticks(CHURN_SECONDS):
            self.expect(client.ask(probe).refusers == refusers, f"change {number - 1} did not stay")
            name, step = f"churn-{number // 4}", number % 4
            policy, refusers = churned(name, step % 2 == 0), {name} if step % 2 == 0 else set()
            path = policies.collection(policy)
            if step == 0:
                api.call(path, policy)
            elif step == 3:
                api.call(f"{path}/{name}", method="DELETE")
            else:
                api.call(f"{path}/{name}", {"spec": policy["spec"]}, "PATCH")
            deadline = time.monotonic() + PATIENCE_SECONDS
            while client.ask(probe).refusers != refusers and time.monotonic() < deadline:
                time.sleep(0.05)
            self.expect(time.monotonic() < deadline, f"change {number} took no effect")
            counts["policy_changes"] += 1
        return counts

    def sample_memory(self) -> Counter[str]:
        for _ in self.ticks(SAMPLE_SECONDS):
            for role, process in self.roles.items():
                self.memory[role].append(process.mebibytes())
        return Counter()

    def run(self) -> Json:
        jobs = (self.send_reviews, self.write_pods, self.churn_policies, self.sample_memory)
        with ThreadPoolExecutor(len(jobs)) as pool:
            counts = sum(pool.map(lambda job: job(), jobs), Counter[str]())
        fifths = {
            role: [statistics.median(samples[len(samples) * n // 5 : len(samples) * (n + 1) // 5]) for n in range(5)]
            for role, samples in self.memory.items()
        }
        for role, medians in fifths.items():
            # The first fifth fills the caches.
            self.expect(medians[-1] <= MAX_GROWTH * medians[1], f"the memory of {role} grew: {medians}")
        return {**counts, "median_mib_by_fifth": fifths}


def measure(binary: Path, library: Path, minutes: float, logs: Path) -> Json:
    release, requests = Release(Engine(CHART, binary), logs), reviews.mix()
    create_workloads(WORKLOADS)
    policies.create(steady_policies(library))
    with release.running(flags={REPORTER: [f"--backgroundScanInterval={SCAN_SECONDS}s"]}) as roles:
        wait_for("the first scan", lambda: Api().count(POLICY_REPORTS) >= WORKLOADS)
        roles.settle()
        first_reports, cpu_before = reported(), roles.cpu_seconds()
        results_before = results_computed(roles[REPORTER], metrics_port(REPORTER))
        soak = Soak(roles, requests, 60 * minutes)
        figures = soak.run()
        scans = (results_computed(roles[REPORTER], metrics_port(REPORTER)) - results_before) / results_before
        figures |= {"scans": round(scans, 1), "cpu_seconds": round(roles.cpu_seconds() - cpu_before)}
        soak.expect(scans >= 60 * minutes // SCAN_SECONDS / 2, f"only {scans:.1f} scans ran")
        soak.expect(first_reports.get("reports") == WORKLOADS and reported() == first_reports, "the reports changed")
    return figures | {"problems": len(soak.problems), "first_problems": soak.problems[:20]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("library", type=Path)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--logs", type=Path, default=Path("target/soak"), metavar="FOLDER")
    args = parser.parse_args()
    if args.minutes < 1:
        parser.error("--minutes must be at least 1")
    if "CLUSTER_DIR" not in os.environ:
        parser.error("run this inside with-cluster")
    figures = measure(args.binary.resolve(), args.library, args.minutes, args.logs)
    print(json.dumps(figures, indent=2))
    return 1 if figures["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
