"""Sets the engines' figures side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from control_plane import Json

# By section.
Figures = dict[str, Json]

# A label, the section, the figure, its unit, and how many times smaller kanon's should be.
MEASURES = [
    ("Pod security ClusterPolicies: CPU for a compliant Pod", "classic", "compliant_cpu_ms", "ms", 100),
    ("Pod security ClusterPolicies: CPU per request", "classic", "cpu_ms", "ms", 30),
    ("Pod security ClusterPolicies: p99 latency", "classic", "p99_ms", "ms", 10),
    ("Pod security ValidatingPolicies: CPU for a compliant Pod", "cel", "compliant_cpu_ms", "ms", 80),
    ("Pod security ValidatingPolicies: CPU per request", "cel", "cpu_ms", "ms", 15),
    ("Pod security ValidatingPolicies: p99 latency", "cel", "p99_ms", "ms", 10),
    ("Whole library: CPU per request", "library", "cpu_ms", "ms", 50),
    ("Memory of all roles: idle", "classic", "idle_mib", "MiB", 10),
    ("Memory of all roles: Pod security load", "classic", "peak_mib", "MiB", 10),
    ("Memory of all roles: whole library load", "library", "peak_mib", "MiB", 10),
    ("Programs' pages, counted once", "classic", "peak_program_mib", "MiB", 10),
    ("Memory as one process: idle", "single", "idle_mib", "MiB", 10),
    ("Memory as one process: Pod security load", "single", "peak_mib", "MiB", 10),
    ("First scan: CPU", "scan", "cpu_seconds", "s", 80),
    ("First scan: API writes", "scan", "writes", "", 2),
    ("Start to ready with 1,000 policies", "start", "start_seconds", "s", 5),
]


@dataclass(frozen=True)
class Row:
    label: str
    unit: str
    ours: float
    theirs: float
    target: int

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def is_met(self) -> bool:
        return self.ratio >= self.target


def counterparts(theirs: Figures) -> Figures:
    """kanon as one process is compared with the peer as it always runs."""
    return theirs | ({"single": theirs["classic"]} if "classic" in theirs else {})


def rows(ours: Figures, theirs: Figures) -> list[Row]:
    return [
        Row(label, unit, ours[section][figure], theirs[section][figure], target)
        for label, section, figure, unit, target in MEASURES
        if section in ours and section in theirs
    ]


def disagreements(ours: Figures, theirs: Figures) -> Iterator[str]:
    for section in sorted(ours.keys() & theirs.keys()):
        left, right = ours[section]["verdicts"], theirs[section]["verdicts"]
        for fact in sorted(left.keys() | right.keys()):
            if left.get(fact) != right.get(fact):
                yield f"{section}: {fact}: kanon {left.get(fact, False)}, peer {right.get(fact, False)}"


def amount(value: float, unit: str = "") -> str:
    decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{decimals}f} {unit}".rstrip()


def table(heading: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in [heading, ["---"] * len(heading), *lines]) if lines else ""


def tables(ours: Figures, theirs: Figures) -> str:
    """Markdown, for the sections that were measured."""
    compared = [
        [it.label, amount(it.ours, it.unit), amount(it.theirs, it.unit), amount(it.ratio)]
        + [f"{it.target}{'' if it.is_met else ': **missed**'}"]
        for it in rows(ours, theirs)
    ]
    creates = [
        [engine] + [amount(figures["create"][key], "ms") for key in ("plain_ms", "native_added_ms", "webhook_added_ms")]
        for engine, figures in (("kanon", ours), ("Peer", theirs))
        if "create" in figures
    ]
    by_policies = [
        [f"{int(count):,}", amount(it["start_seconds"], "s"), amount(it["idle_mib"], "MiB"), amount(it["cpu_ms"], "ms")]
        for count, it in ours.get("more-policies", {}).items()
    ]
    by_workloads = [
        [f"{it['workloads']:,}", amount(it["cpu_seconds"], "s"), amount(it["peak_mib"], "MiB"), amount(it["writes"])]
        for it in (ours[section] for section in ("scan", "more-resources") if section in ours)
    ]
    written = [
        table(["Measure", "kanon", "Peer", "Ratio", "Target"], compared),
        table(["Engine", "A create with no policy", "Native policies add", "The webhook adds"], creates),
        table(["Policies", "Start to ready", "Memory", "CPU per request"], by_policies),
        table(["Workloads", "CPU", "Peak memory", "API writes"], by_workloads),
    ]
    return "\n".join(filter(None, written))
