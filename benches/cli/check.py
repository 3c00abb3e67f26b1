#!/usr/bin/env python3
"""Measures `kanon check` beside `kanon apply` on plain manifests, and how many cores it renders on.

    benches/cli/check.py target/release/kanon CORPUS/policies

Rendering needs `kustomize` or `kubectl`, and `helm`. Exit 1 if a target is missed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import median, write_workloads

MAX_CPU_RATIO, MIN_SHARE_OF_CORES = 1.5, 0.8
EXAMPLE = Path(__file__).resolve().parents[2] / "examples/scenarios/overlays-and-charts"


def measure_plain(kanon: Path, library: Path, scratch: Path, count: int) -> bool:
    files = scratch / "files"
    whole = write_workloads(scratch / "all.yaml", count)
    for number, text in enumerate(whole.read_text().split("---\n")):
        file = files / f"team-{number % 100}/app-{number}.yaml"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    layouts = {"one file": whole, "a file each": files}
    ratios = []
    for family in ("pod-security", "pod-security-vpol"):
        folders = [it for level in ("baseline", "restricted") for it in (library / family / level).iterdir()]
        policies = sorted(str(it / f"{it.name}.yaml") for it in folders if it.is_dir())
        for layout, manifests in layouts.items():
            for applied, checked in (("yaml", "text"), ("sarif", "sarif")):
                apply = median(kanon, "apply", *policies, "-R", "-r", manifests, f"--output-format={applied}")
                check = median(kanon, "check", f"--policy={','.join(policies)}", manifests, "--strict", "-o", checked)
                if (apply.exit_code, check.exit_code) != (1, 1):
                    sys.exit(f"both must find failures: {apply}, {check}")
                ratios.append(check.cpu_seconds / apply.cpu_seconds)
                print(
                    f"{family}, {layout}, {checked}: apply {apply.cpu_seconds:.2f} s, check {check.cpu_seconds:.2f} s "
                    f"and {check.peak_mib:.0f} MiB, {ratios[-1]:.2f} times",
                    flush=True,
                )
    return max(ratios) <= MAX_CPU_RATIO


def measure_rendering(kanon: Path, scratch: Path, copies: int = 30) -> bool:
    for number in range(copies):
        shutil.copytree(EXAMPLE, scratch / f"rendered/{number}")

    def seconds(threads: int) -> float:
        started, environment = time.monotonic(), os.environ | {"RAYON_NUM_THREADS": str(threads), "GOMAXPROCS": "1"}
        done = subprocess.run([kanon, "check", scratch / "rendered"], env=environment, capture_output=True, check=False)
        if f"({2 * copies} kustomizations, {copies} charts)".encode() not in done.stdout:
            sys.exit(f"not all was rendered: {done.stdout[-500:]!r}")
        return time.monotonic() - started

    cores = len(os.sched_getaffinity(0))
    alone, together = (sorted(seconds(threads) for _ in range(3))[1] for threads in (1, cores))
    print(f"{2 * copies} overlays and {copies} charts: {alone:.1f} s on one core, {together:.1f} s on {cores}")
    return alone / together >= MIN_SHARE_OF_CORES * cores


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("kanon", "library"):
        parser.add_argument(name, type=lambda path: Path(path).resolve(strict=True))
    parser.add_argument("--workloads", type=int, default=10_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = [
            measure_plain(args.kanon, args.library, Path(scratch), args.workloads),
            measure_rendering(args.kanon, Path(scratch)),
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
