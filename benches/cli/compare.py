#!/usr/bin/env python3
"""Measures kanon's command line beside Kyverno's, in CPU time and peak memory.

    unshare --net benches/cli/compare.py target/release/kanon KYVERNO CORPUS/policies

`test` runs the library's suites that both pass, in one process. `apply` runs the 18 Pod security
policies on generated workloads, and both must count the same results. Exit 1 if a target is missed.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

MIN_CPU_RATIO, MIN_MEMORY_RATIO, MAX_GROWTH = 50, 10, 11
REPEATS = 5


@dataclass(frozen=True)
class Run:
    cpu_seconds: float
    peak_mib: float
    exit_code: int
    summary: str


def run(*command: str | Path) -> Run:
    """Goes through GNU time, since a child's peak memory would otherwise start from this process's."""
    with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("r") as memory:
        timed = ["time", "--format=%M", f"--output={memory.name}", *map(str, command)]
        child = subprocess.Popen(timed, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(max(0, output.tell() - 1000))
        summaries = re.findall(r"pass: \d+.*|Test Summary.*", output.read().decode(errors="replace"))
        peak_mib = int(memory.read().split()[-1]) / 1024
    return Run(usage.ru_utime + usage.ru_stime, peak_mib, os.waitstatus_to_exitcode(status), "".join(summaries[-1:]))


def median(*command: str | Path) -> Run:
    return sorted((run(*command) for _ in range(REPEATS)), key=lambda done: done.cpu_seconds)[REPEATS // 2]


def workload(number: int) -> dict[str, Any]:
    """Pods, Deployments and CronJobs with two containers; one in five breaks the restricted level."""
    name = f"app-{number}"
    hardened = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    containers = [
        {
            "name": role,
            "image": f"registry.example.com/{role}:{number % 50}",
            "ports": [{"containerPort": 8080}],
            "env": [{"name": "MODE", "value": "production"}],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
            "securityContext": hardened if number % 5 else {"privileged": True},
        }
        for role in ("app", "proxy")
    ]
    pod = {
        "containers": containers,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    api_version, kind, spec = [
        ("v1", "Pod", pod),
        ("apps/v1", "Deployment", {"selector": {"matchLabels": {"app": name}}, "template": template}),
        ("batch/v1", "CronJob", {"schedule": "0 * * * *", "jobTemplate": {"spec": {"template": template}}}),
    ][number % 3]
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": f"team-{number % 100}"},
        "spec": spec,
    }


def write_workloads(path: Path, count: int) -> Path:
    class WithoutAliases(yaml.CSafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    with path.open("w") as file:
        yaml.dump_all(map(workload, range(count)), file, WithoutAliases)
    return path


def compare(title: str, ours: Run, theirs: Run) -> tuple[float, float]:
    cpu, memory = theirs.cpu_seconds / ours.cpu_seconds, theirs.peak_mib / ours.peak_mib
    print(f"{title} ({ours.summary.strip()})")
    print(f"  CPU     kanon {ours.cpu_seconds:8.3f} s    peer {theirs.cpu_seconds:8.1f} s    {cpu:6.1f} times")
    print(f"  memory  kanon {ours.peak_mib:8.1f} MiB  peer {theirs.peak_mib:8.1f} MiB  {memory:6.1f} times", flush=True)
    return cpu, memory


def measure_test(kanon: Path, peer: Path, library: Path) -> bool:
    suites = sorted(path.parent for path in library.rglob("kyverno-test.yaml"))
    suites = [suite for suite in suites if run(kanon, "test", suite).exit_code == 0]
    theirs = run(peer, "test", *suites)
    if theirs.exit_code:
        suites = [suite for suite in suites if run(peer, "test", suite).exit_code == 0]
        theirs = run(peer, "test", *suites)
    ours = median(kanon, "test", *suites)
    # The peer's count of rows varies from run to run, so only the verdicts are compared.
    if ours.exit_code or theirs.exit_code or not ours.summary:
        sys.exit(f"test: the suites fail together: kanon {ours}, peer {theirs}")
    cpu, _ = compare(f"test, {len(suites)} suites", ours, theirs)
    return cpu >= MIN_CPU_RATIO


def measure_apply(kanon: Path, peer: Path, library: Path, count: int) -> bool:
    folders = [
        folder for level in ("baseline", "restricted") for folder in (library / "pod-security" / level).iterdir()
    ]
    policies = sorted(folder / f"{folder.name}.yaml" for folder in folders if folder.is_dir())
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (write_workloads(Path(scratch, f"{size}.yaml"), size) for size in (count, count * 10))
        ours, ours_on_many = (median(kanon, "apply", *policies, "-r", workloads) for workloads in (few, many))
        theirs = run(peer, "apply", *policies, "-r", few)
    if not ours.summary or (ours.summary, ours.exit_code) != (theirs.summary, theirs.exit_code):
        sys.exit(f"apply: the results differ: kanon {ours}, peer {theirs}")
    cpu, memory = compare(f"apply, {count} workloads", ours, theirs)
    growth = ours_on_many.cpu_seconds / ours.cpu_seconds
    print(
        f"apply, {count * 10} workloads: {ours_on_many.cpu_seconds:.3f} s, {growth:.1f} times as long, {ours_on_many.peak_mib:.1f} MiB"
    )
    return cpu >= MIN_CPU_RATIO and memory >= MIN_MEMORY_RATIO and growth <= MAX_GROWTH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("kanon", "peer", "library"):
        parser.add_argument(name, type=lambda path: Path(path).resolve(strict=True))
    parser.add_argument("--workloads", type=int, default=10_000)
    args = parser.parse_args()
    met = [
        measure_test(args.kanon, args.peer, args.library),
        measure_apply(args.kanon, args.peer, args.library, args.workloads),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
