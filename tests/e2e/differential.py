"""What the differential tests of signatures share: their cases, and kanon's verdict on one."""

import itertools
import os
import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from cluster import KANON
from image_policies import pod
from memory_registry import MemoryRegistry
from registry import Image, Json, Registry, digest_of, serve

ACCEPTED = None
# kanon says `error` when a server gives no usable answer.
UNDECIDED = "fail", "error"
# For a known difference: kanon refuses what the reference lets through.
STRICTER = ("fail",)
Change = Callable[[Any], None]


@dataclass(frozen=True)
class Case:
    change: Change
    layout: str
    # A pattern for the reference's reason to refuse, or ACCEPTED.
    cause: str | None
    # The results that kanon may give.
    outcomes: tuple[str, ...]
    options: tuple[tuple[str, Any], ...]

    def __str__(self) -> str:
        words = [name if value is True else str(value) for name, value in self.options]
        return "-".join([self.change.__name__, self.layout, *words])

    def check_reference(self, done: "subprocess.CompletedProcess[str]") -> None:
        if self.cause is ACCEPTED:
            assert done.returncode == 0, f"the reference refuses: {done.stderr}"
        else:
            assert done.returncode != 0, "the reference accepts"
            assert re.search(self.cause, done.stderr, re.DOTALL), f"the reference has another reason: {done.stderr}"

    def check_kanon(self, results: list[Json]) -> None:
        wrong = ["{policy}: {result}: {message}".format(**one) for one in results if one["result"] not in self.outcomes]
        assert not wrong, f"expected {' or '.join(self.outcomes)}, but kanon says {wrong}"


class Cases(list[Case]):
    """A decorator that makes a function, which changes a signature or what is trusted, a case in each layout."""

    def __init__(self, layouts: Sequence[str]) -> None:
        self.layouts = layouts

    def __call__(
        self, cause: str | None, layouts: Sequence[str] = (), kanon: tuple[str, ...] = (), **options: Any
    ) -> Callable[[Change], Change]:
        outcomes = kanon or ("pass" if cause is ACCEPTED else "fail",)

        def add(change: Change) -> Change:
            chosen = layouts or self.layouts
            self.extend(Case(change, layout, cause, outcomes, tuple(options.items())) for layout in chosen)
            return change

        return add


class Bench:
    """Runs tools away from the user's settings, and stores one image under many names."""

    def __init__(self, folder: Path, registry: Registry) -> None:
        # The tools sign in the real registry. What a case makes of a signature is served from memory.
        self.registry, self.memory = registry, MemoryRegistry()
        self.folder, self.numbers = folder, itertools.count()
        self.image = registry.push("original")
        self.manifest = registry.read("original", f"manifests/{self.image.digest}")
        self.config = self.content(self.image, self.manifest["config"])
        # For all but loopback, so that a tool's default cannot lead it to a public service.
        proxy = f"http://{serve(lambda *_: (403, {}, b''))}"
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}

    def write(self, name: str, content: str) -> str:
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
        return str(file)

    def run(self, *command: str | Path, **variables: str) -> "subprocess.CompletedProcess[str]":
        environment = self.environment | variables
        return subprocess.run(command, capture_output=True, text=True, env=environment, check=False, timeout=120)

    def must(self, *command: str | Path, **variables: str) -> None:
        done = self.run(*command, **variables)
        assert done.returncode == 0, f"{command}: {done.stderr}"

    def copy(self, registry: Registry | None = None) -> Image:
        """The image in a new repository, with nothing attached. A signature holds wherever the digest does."""
        registry, repository = registry or self.memory, f"copy-{next(self.numbers)}"
        registry.blob(repository, "", self.config)
        return Image(registry, repository, registry.put(repository, "", self.manifest))

    def content(self, image: Image, layer: Json) -> bytes:
        content = self.registry.call("GET", f"/v2/{image.repository}/blobs/{layer['digest']}")[2]
        assert digest_of(content) == layer["digest"]
        return content

    def referrer(self, image: Image) -> Json:
        [listed] = self.registry.read(image.repository, f"manifests/{image.digest_tag}")["manifests"]
        return dict(self.registry.read(image.repository, f"manifests/{listed['digest']}"))

    def kanon(self, policies: Sequence[Json], image: Image, **variables: str) -> list[Json]:
        files = (
            self.write("policies.yaml", yaml.safe_dump_all(policies)),
            self.write("pod.yaml", yaml.safe_dump(pod(image.direct))),
        )
        done = self.run(KANON, "apply", files[0], "-r", files[1], "-p", FLAG_HTTP_BLOCKLIST="", **variables)
        reports = yaml.load_all(done.stdout[done.stdout.find("apiVersion") :], yaml.CSafeLoader)
        results = [one for report in reports for one in report.get("results", [])]
        names = {policy["metadata"]["name"] for policy in policies}
        assert {one["policy"] for one in results} == names, done.stdout + done.stderr
        return results
