#!/usr/bin/env python3
"""Measures background scans on a real control plane: writes, memory and time.

    with-cluster benches/cluster/scan.py target/release/kanon CORPUS/policies/pod-security

One process runs every role, with the chart's CRDs and ConfigMaps. It is measured idle, then during
a first scan, and then, restarted, during two scans that find nothing new. Writes are counted by the
API server. Exit 1 if a target is missed.
"""

import argparse
import http.client
import json
import os
import re
import ssl
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Json = dict[str, Any]
CHART = Path(__file__).resolve().parents[2] / "charts/kanon"
METRICS_PORT = 8000
NAMESPACES = 100
REPORTS = ("policyreports", "clusterpolicyreports")
EPHEMERAL = ("ephemeralreports", "clusterephemeralreports")
IDLE_LIMIT_MIB, SCAN_LIMIT_MIB = 25, 64


def kubectl(*args: str, stdin: str | None = None) -> str:
    return subprocess.run(["kubectl", *args], input=stdin, text=True, stdout=subprocess.PIPE, check=True).stdout


class Api:
    """One kept-alive connection to the API server."""

    def __init__(self) -> None:
        cluster = Path(os.environ["CLUSTER_DIR"])
        trust = ssl.create_default_context(cafile=cluster / "pki/apiserver.crt")
        token = (cluster / "tokens.csv").read_text().split(",")[0]
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self.connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=trust, timeout=120)

    def call(self, path: str, body: Json | None = None) -> str:
        self.connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, self.headers)
        response = self.connection.getresponse()
        text = response.read().decode()
        if response.status >= 300:
            sys.exit(f"{path}: {text}")
        return text

    def count(self, path: str) -> int:
        page = json.loads(self.call(f"{path}?limit=1"))
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))

    def writes(self) -> Counter[str]:
        """Requests that write, by resource, whether or not they succeeded."""
        pattern = r'^apiserver_request_total\{.*\bresource="(\w+)".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$'
        counts: Counter[str] = Counter()
        for resource, count in re.findall(pattern, self.call("/metrics"), re.MULTILINE):
            counts[resource] += int(float(count))
        return counts


def wait_for(what: str, condition: Callable[[], bool], seconds: int = 1800) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(1)


def pod_template(number: int) -> Json:
    """Every other workload meets the restricted standard."""
    container: Json = {"name": "app", "image": f"registry.example/app:{number}", "ports": [{"containerPort": 8080}]}
    container["resources"] = {"requests": {"cpu": "100m", "memory": "64Mi"}}
    spec: Json = {"containers": [container], "automountServiceAccountToken": False}
    if number % 2:
        container["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        spec["securityContext"] = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    return {"metadata": {"labels": {"app": f"app-{number}"}}, "spec": spec}


def fill_namespace(namespace: str, workloads: int) -> None:
    """Of every 20 workloads: 16 Pods, 2 CronJobs, and a Deployment with the ReplicaSet that it gets."""
    api = Api()
    for number in range(workloads):
        template, metadata, place = pod_template(number), {"name": f"app-{number}"}, number % 20
        if place < 16:
            pod = {"metadata": template["metadata"] | metadata, "spec": template["spec"]}
            api.call(f"/api/v1/namespaces/{namespace}/pods", pod)
        elif place < 18:
            template["spec"]["restartPolicy"] = "Never"
            spec = {"schedule": "@daily", "suspend": True, "jobTemplate": {"spec": {"template": template}}}
            api.call(f"/apis/batch/v1/namespaces/{namespace}/cronjobs", {"metadata": metadata, "spec": spec})
        elif place == 18:
            spec = {"replicas": 0, "selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}
            api.call(f"/apis/apps/v1/namespaces/{namespace}/deployments", {"metadata": metadata, "spec": spec})


def create_workloads(total: int) -> None:
    names = [f"team-{number}" for number in range(NAMESPACES)]
    accounts, api = Api().count("/api/v1/serviceaccounts"), Api()
    for name in names:
        api.call("/api/v1/namespaces", {"metadata": {"name": name}})
    wait_for("service accounts", lambda: Api().count("/api/v1/serviceaccounts") >= accounts + NAMESPACES)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: fill_namespace(name, total // NAMESPACES), names))
    wait_for("ReplicaSets", lambda: Api().count("/apis/apps/v1/replicasets") == total // 20)


def install_chart_data() -> None:
    """Creates kanon's namespace, and the chart's CRDs and ConfigMaps."""
    helm = ["helm", "template", "kyverno", str(CHART), "--namespace=kyverno", "--include-crds"]
    documents = subprocess.run(helm, text=True, stdout=subprocess.PIPE, check=True).stdout.split("\n---\n")
    wanted = re.compile(r'^kind: ConfigMap$|"kind":"CustomResourceDefinition"', re.MULTILINE)
    kubectl("create", "namespace", "kyverno")
    kubectl("create", "-f", "-", stdin="\n---\n".join(filter(wanted.search, documents)))
    kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=120s")


class Kanon:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.process = process

    def mebibytes(self, field: str) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return round(int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024, 1)

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def results(self) -> int:
        """How many rule results it has computed."""
        if self.process.poll() is not None:
            sys.exit("kanon stopped")
        try:
            text = urllib.request.urlopen(f"http://127.0.0.1:{METRICS_PORT}/metrics").read().decode()
        except OSError:
            return 0
        return sum(map(int, re.findall(r"^kyverno_policy_results_total\{.*\} (\d+)$", text, re.MULTILINE)))


@contextmanager
def serving(binary: Path, *flags: str) -> Iterator[Kanon]:
    command = [str(binary), "serve", "--serverIP=127.0.0.1:9443", f"--metricsPort={METRICS_PORT}", "-v=1", *flags]
    with subprocess.Popen(command) as process:
        try:
            yield Kanon(process)
        finally:
            process.terminate()


def measure(binary: Path, policies: Path, workloads: int) -> Json:
    install_chart_data()
    figures: Json = {"policies": len(kubectl("create", "-k", str(policies)).splitlines()), "workloads": workloads}
    with serving(binary) as kanon:
        kubectl("wait", "clusterpolicies", "--all", "--for=condition=Ready", "--timeout=120s")
        time.sleep(30)
        figures["idle"] = {"rss_mib": kanon.mebibytes("VmRSS"), "of_which_heap_mib": kanon.mebibytes("RssAnon")}
    subprocess.run([binary, "serve", "--removeWebhooks"], check=True)
    create_workloads(workloads)

    def scan(name: str, flags: list[str], is_done: Callable[[Kanon], bool]) -> int:
        before, started = Api().writes(), time.monotonic()
        with serving(binary, *flags) as kanon:
            wait_for(name, lambda: is_done(kanon))
            figures[name] = {"seconds": round(time.monotonic() - started), "cpu_seconds": kanon.cpu_seconds()}
            time.sleep(5)
            results, figures[name]["peak_rss_mib"] = kanon.results(), kanon.mebibytes("VmHWM")
        writes = Api().writes() - before
        for label, resources in (("report", REPORTS), ("ephemeral", EPHEMERAL), ("event", ("events",))):
            figures[name][f"{label}_writes"] = sum(writes[resource] for resource in resources)
        return results

    reports = "/apis/wgpolicyk8s.io/v1alpha2/policyreports"
    results = figures["results"] = scan("first_scan", [], lambda _: Api().count(reports) >= workloads)
    scan("restart_and_rescan", ["--backgroundScanInterval=60s"], lambda kanon: kanon.results() >= 2 * results)
    figures["reports"] = Api().count(reports)
    return figures


def missed(figures: Json) -> list[str]:
    first, again = figures["first_scan"], figures["restart_and_rescan"]
    targets = {
        "one write for each report": first["report_writes"] == figures["reports"] and not first["ephemeral_writes"],
        "no write when nothing changed": not any(count for name, count in again.items() if name.endswith("_writes")),
        f"scans under {SCAN_LIMIT_MIB} MiB": max(first["peak_rss_mib"], again["peak_rss_mib"]) < SCAN_LIMIT_MIB,
        f"idle under {IDLE_LIMIT_MIB} MiB": figures["idle"]["rss_mib"] < IDLE_LIMIT_MIB,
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
