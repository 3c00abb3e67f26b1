#!/usr/bin/env python3
"""Measures kanon and a peer on real control planes, checks that their verdicts agree, and prints ratios.

    benches/cluster/compare.py target/release/kanon CORPUS --out target/compare \\
        --peer-binaries FOLDER --peer-chart CHART --peer-crds FOLDER

Each engine gets new control planes from tests/tools/with-cluster. It needs root and wrk. The
--out folder gets each section's figures and the engines' logs. Figures that are already
there are printed too, unless they are measured again. Exit 1 if a verdict differs or a target is missed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ratios
import reviews
from all_roles import CHART
from release import Engine, Release
from sections import ALONE, GROWTH, KANON_ONLY, SECTIONS, Bench
from workloads import NAMESPACES

ENGINES = ("kanon", "peer")


def existing(path: str) -> Path:
    if not Path(path).exists():
        raise argparse.ArgumentTypeError(f"{path} does not exist")
    return Path(path).resolve()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kanon", type=existing)
    parser.add_argument("corpus", type=existing)
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--peer-binaries", type=existing, metavar="FOLDER", help="a file named after each image")
    parser.add_argument("--peer-chart", type=existing, metavar="CHART")
    parser.add_argument("--peer-crds", type=existing, metavar="FOLDER", help="if the chart has none")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    usual = [section for section in SECTIONS if section not in GROWTH]
    parser.add_argument("--sections", nargs="*", choices=SECTIONS, default=usual, help=f"default: {' '.join(usual)}")
    parser.add_argument("--seconds", type=int, default=20, help="of each load")
    parser.add_argument("--workloads", type=int, default=10_000, help="to scan: a multiple of 2000")
    args = parser.parse_args()
    if "peer" in args.engines and args.sections and not (args.peer_binaries and args.peer_chart):
        parser.error("give --peer-binaries and --peer-chart, or --engines kanon")
    if args.seconds <= 0 or args.workloads <= 0 or args.workloads % (20 * NAMESPACES):
        parser.error("--seconds must be positive, and --workloads a positive multiple of 2000")
    if args.sections and not shutil.which("wrk"):
        parser.error("wrk is not installed")
    return args


def measure_here(args: argparse.Namespace) -> None:
    """Inside with-cluster, for one engine."""
    (name,) = args.engines
    if name == "kanon":
        engine = Engine(CHART, args.kanon, values=ALONE.get(args.sections[0], ()))
    else:
        engine = Engine(args.peer_chart, args.peer_binaries, args.peer_crds)
    release = Release(engine, args.out / name)
    bench = Bench(release, args.corpus / "policies", reviews.mix(), args.seconds, args.workloads)
    for section in args.sections:
        print(f"{name}: {section}", file=sys.stderr)
        (args.out / name / f"{section}.json").write_text(json.dumps(SECTIONS[section](bench), indent=2))


def measure(args: argparse.Namespace) -> bool:
    chosen = [section for section in SECTIONS if section in args.sections]
    groups = [[it for it in chosen if it not in ALONE], *([it] for it in chosen if it in ALONE)]
    for group in groups:
        for engine in args.engines:
            if sections := [section for section in group if engine == "kanon" or section not in KANON_ONLY]:
                command = [str(CHART.parents[1] / "tests/tools/with-cluster"), sys.executable, *sys.argv]
                if subprocess.run([*command, "--engines", engine, "--sections", *sections], check=False).returncode:
                    print(f"{engine} failed; its logs are in {args.out / engine}", file=sys.stderr)
                    return False
    return True


def main() -> int:
    args = arguments()
    if "CLUSTER_DIR" in os.environ:
        measure_here(args)
        return 0
    if not measure(args):
        return 1
    ours, theirs = ({it.stem: json.loads(it.read_text()) for it in (args.out / e).glob("*.json")} for e in ENGINES)
    if not ours:
        sys.exit(f"{args.out} holds no figures")
    theirs = ratios.counterparts(theirs)
    rows, disagreements = ratios.rows(ours, theirs), list(ratios.disagreements(ours, theirs))
    print(ratios.tables(ours, theirs))
    if shared := ours.keys() & theirs.keys():
        facts = sum(len(ours[section]["verdicts"].keys() | theirs[section]["verdicts"].keys()) for section in shared)
        print(f"{len(disagreements)} of {facts} verdicts differ", *disagreements, sep="\n")
    return 1 if disagreements or not all(row.is_met for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
