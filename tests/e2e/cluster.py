"""Drives the control plane of `with-cluster` with real kubectl, and runs kanon on it."""

import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import yaml

ROOT = Path(__file__).resolve().parents[2]
KANON = Path(os.environ["KANON"]).resolve()
# A static, optimized build: what an image holds, and what memory limits are for.
RELEASE_BINARY = Path(os.environ["KANON_RELEASE"])
TOOLS = ROOT / "tests/tools"
# The public test data. A test that reads it has the mark `corpus`.
CORPUS = Path(os.environ["KANON_CORPUS"]).resolve() if os.environ.get("KANON_CORPUS") else None
CLUSTER_DIR = Path(os.environ["CLUSTER_DIR"])
# Long enough for a loaded machine; a test that passes does not wait for it.
PATIENCE_SECONDS = 120

Json = dict[str, Any]
T = TypeVar("T")


def kubectl(*args: str, stdin: str | None = None, check: bool = True) -> "subprocess.CompletedProcess[str]":
    done = subprocess.run(["kubectl", *args], input=stdin, capture_output=True, text=True, check=False)
    assert not (check and done.returncode), f"kubectl {' '.join(args)}: {done.stderr}"
    return done


def kanon(*args: str | Path, code: int = 0) -> str:
    """What a command prints. It must exit with `code`."""
    done = subprocess.run([KANON, *args], capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def apply(documents: str | Json | list[Json], *args: str, check: bool = True) -> "subprocess.CompletedProcess[str]":
    """Applies YAML text, or one or several objects."""
    objects = [documents] if isinstance(documents, dict) else documents
    text = objects if isinstance(objects, str) else yaml.safe_dump_all(objects, allow_unicode=True)
    return kubectl("apply", "-f", "-", *args, stdin=text, check=check)


def refusal(documents: str | Json, *args: str) -> str:
    """Why the API server would refuse the documents; empty if it would admit them."""
    done = apply(documents, "--dry-run=server", *args, check=False)
    return done.stderr if done.returncode else ""


def get(*args: str) -> Any:
    """The object or list that `kubectl get` finds, or None."""
    return json.loads(kubectl("get", *args, "-o", "json", "--ignore-not-found").stdout or "null")


def items(*args: str) -> list[Json]:
    return list((get(*args) or {}).get("items", []))


def eventually(probe: Callable[[], T], seconds: float = PATIENCE_SECONDS) -> T:
    """The first true value of `probe`. A failed assertion or a missing field counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            found = probe()
            assert found, f"still {found!r} after {seconds} seconds"
            return found
        except (AssertionError, LookupError, TypeError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.25)


def scenario(path: str) -> list[Json]:
    """The objects in a file under examples/scenarios."""
    return list(yaml.safe_load_all((ROOT / "examples/scenarios" / path).read_text(encoding="utf-8")))


def await_ready(kind: str, name: str, *args: str) -> None:
    """Waits until a policy's status says that the webhooks cover it."""

    def is_ready() -> bool:
        status = get(kind, name, *args)["status"]
        if "conditionStatus" in status:
            return bool(status["conditionStatus"]["ready"])
        return any(c["type"] == "Ready" and c["status"] == "True" for c in status["conditions"])

    eventually(is_ready)


class Release:
    """The chart's Deployments, running as local processes with their own rights."""

    def __init__(self, values: Sequence[str] = (), binary: Path = KANON) -> None:
        self.command = [
            str(TOOLS / "run-chart"),
            f"--chart={ROOT}/charts/kanon",
            f"--image=kanon={binary}",
        ]
        self.command += [f"--set={value}" for value in values]

    def __enter__(self) -> Self:
        hold = ["--", "sh", "-c", "echo ready; exec cat"]
        self.process = subprocess.Popen(
            self.command + hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        assert self.process.stdout and self.process.stdout.readline() == b"ready\n", "the chart did not start"
        return self

    def __exit__(self, *_: object) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for log in sorted((CLUSTER_DIR / "run").glob("*.log")):
            print(log.name, *log.read_text(errors="replace").splitlines()[-30:], sep="\n  ")

    def pid(self, role: str) -> int:
        return int((CLUSTER_DIR / f"run/kyverno-{role}-controller.pid").read_text())

    def log(self, role: str) -> str:
        return (CLUSTER_DIR / f"run/kyverno-{role}-controller.log").read_text(errors="replace")

    def scale(self, role: str, replicas: int) -> None:
        kubectl("scale", "-n", "kyverno", f"deployment/kyverno-{role}-controller", f"--replicas={replicas}")

    def restart(self, role: str) -> None:
        """Returns once a new process has listed everything, and so knows of each earlier write."""
        starts = self.starts(role)
        os.kill(self.pid(role), signal.SIGTERM)
        eventually(lambda: self.starts(role) > starts)

    def patch(self, role: str, *operations: Json) -> None:
        """Applies a JSON patch to a Deployment's Pod template, and waits for the new process."""
        starts = self.starts(role)
        deployment = f"deployment/kyverno-{role}-controller"
        kubectl("patch", "-n", "kyverno", deployment, "--type=json", "-p", json.dumps(operations))
        eventually(lambda: self.starts(role) > starts)

    def add_flag(self, role: str, flag: str) -> None:
        self.patch(role, {"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": flag})

    def flags(self, role: str) -> list[str]:
        pod = get("-n", "kyverno", f"deployment/kyverno-{role}-controller")["spec"]["template"]["spec"]
        return list(pod["containers"][0]["args"])

    def starts(self, role: str) -> int:
        return len(re.findall(r"\bstarted\b.*\broles\b", self.log(role)))
