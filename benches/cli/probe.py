#!/usr/bin/env python3
"""Measures how long `kanon probe` takes on the library's Pod security policies.

    benches/cli/probe.py target/release/kanon CORPUS/policies

Exit 1 if the median of the runs takes ten seconds or more.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

MAX_SECONDS, REPEATS = 10, 5


def measure(kanon: Path, folder: Path) -> bool:
    times = []
    for _ in range(REPEATS):
        started = time.monotonic()
        done = subprocess.run([kanon, "probe", folder, "-o", "json"], capture_output=True, check=False)
        times.append(time.monotonic() - started)
        report = json.loads(done.stdout or "{}")
        if not report.get("policies"):
            sys.exit(f"nothing was probed: {done.stderr[-500:]!r}")
    seconds = statistics.median(times)
    print(f"{folder.name}: {report['policies']} policies and {report['objects']} objects in {seconds:.1f} s")
    return seconds < MAX_SECONDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("kanon", "library"):
        parser.add_argument(name, type=lambda path: Path(path).resolve(strict=True))
    args = parser.parse_args()
    return 0 if measure(args.kanon, args.library / "pod-security") else 1


if __name__ == "__main__":
    sys.exit(main())
