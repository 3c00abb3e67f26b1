#!/usr/bin/env python3
"""Runs each job at its usual size and at ten times that, and compares the CPU time and the memory.

    cargo build --release -p kanon-fake-apiserver --example loopback
    benches/cluster/growth.py KANON CORPUS/policies target/release/examples/loopback [TEXT...]

It runs the jobs whose name contains one of TEXT, by default all. The controllers run against the
fake API server, on loopback. Exit 1 if a job grows more than 13 times, or a role passes 128 MiB.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import growth_commands
import growth_controllers
from process import Cost
from ratios import amount

MAX_GROWTH, MAX_ROLE_MIB = 13, 128


def median(measure: Callable[[int], Cost], size: int, runs: int) -> Cost:
    costs = [measure(size) for _ in range(runs)]
    return Cost(statistics.median(it.cpu_seconds for it in costs), statistics.median(it.mebibytes for it in costs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("kanon", "library", "server"):
        parser.add_argument(name, type=lambda path: Path(path).resolve(strict=True))
    parser.add_argument("text", nargs="*", default=[""])
    parser.add_argument("--runs", type=int, default=3, help="of which the median counts")
    args = parser.parse_intermixed_args()
    commands = growth_commands.Commands(args.kanon, args.library)
    controllers = growth_controllers.Controllers(args.kanon, args.library, args.server)
    jobs: list[tuple[str, int, Callable[[int], Cost]]] = [
        *((name, size, partial(commands.measure, job)) for name, (size, job) in growth_commands.JOBS.items()),
        *((f"serve: {name}", size, partial(job, controllers)) for name, (size, job) in growth_controllers.JOBS.items()),
    ]
    chosen = [job for job in jobs if any(text in job[0] for text in args.text)]
    if not chosen:
        parser.error("no job has such a name")
    missed = 0
    for name, size, measure in chosen:
        usual, large = (median(measure, it, args.runs) for it in (size, 10 * size))
        cpu, memory = large.cpu_seconds / usual.cpu_seconds, large.mebibytes / usual.mebibytes
        is_met = max(cpu, memory) <= MAX_GROWTH and not (name.startswith("serve") and large.mebibytes > MAX_ROLE_MIB)
        missed += not is_met
        print(
            f"{name:<58}{10 * size:>9,}{amount(large.cpu_seconds, 's'):>9} {cpu:5.1f} times"
            f"{amount(large.mebibytes, 'MiB'):>11} {memory:5.1f} times{'' if is_met else '  MISSED'}",
            flush=True,
        )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
