"""Finds the public test data, which is not in this repository."""

import os
import sys
from pathlib import Path


def corpus() -> Path:
    """The folder that KANON_CORPUS names. Exits if there is none."""
    name = os.environ.get("KANON_CORPUS")
    if not name:
        sys.exit("Set KANON_CORPUS to the folder of public test data: see CONTRIBUTING.md.")
    if not Path(name, "policies").is_dir():
        sys.exit(f"KANON_CORPUS is {name}, which has no folder `policies`: see CONTRIBUTING.md.")
    return Path(name).resolve()


def reference(name: str) -> Path:
    """A file in the folder `reference` beside the corpus. Exits if it is missing."""
    path = corpus().parent / "reference" / name
    if not path.is_file():
        sys.exit(f"{path} is missing. It belongs beside KANON_CORPUS: see CONTRIBUTING.md.")
    return path


def listed(path: Path) -> list[str]:
    """The names in a file that has one on each line, and comments after `#`."""
    return [name for line in path.read_text().splitlines() if (name := line.split("#")[0].strip())]
