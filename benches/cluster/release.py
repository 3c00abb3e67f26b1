"""A Helm chart of kanon or Kyverno, with its Deployments as local processes that a benchmark starts and stops."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from control_plane import Api, Json, await_crds, kubectl, wait_for
from process import Process

ADMISSION, REPORTER = "admission-controller", "reports-controller"
ROLES = (ADMISSION, "background-controller", "cleanup-controller", REPORTER)
WEBHOOK_PORT = 9443
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kyverno/leases"
WEBHOOK_CONFIGURATIONS = [
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations" for kind in ("mutating", "validating")
]
LOOPBACK_FLAGS = {
    ADMISSION: [f"--serverIP=127.0.0.1:{WEBHOOK_PORT}", "--controllerRuntimeMetricsAddress=0"],
    "background-controller": ["--controllerRuntimeMetricsAddress=0"],
    "cleanup-controller": ["--serverIP=127.0.0.1:9444", "--cleanupServerPort=9444"],
}
QUIET_CORES, QUIET_SECONDS, SETTLING_SECONDS = 0.1, 3, 120


def metrics_port(role: str) -> int:
    return 8000 + ROLES.index(role)


@dataclass(frozen=True)
class Engine:
    chart: Path
    # One file for every image, or a folder with a file named after each image.
    binaries: Path
    crds: Path | None = None
    values: tuple[str, ...] = ()

    def binary(self, image: str) -> Path:
        name = re.split("[:@]", image.rsplit("/", 1)[-1])[0]
        return self.binaries / name if self.binaries.is_dir() else self.binaries


class Roles(dict[str, Process]):
    def cpu_seconds(self) -> float:
        return sum(process.cpu_seconds() for process in self.values())

    def memory(self, name: str, of: Callable[[Process], float] = lambda it: it.peak_mib) -> Json:
        by_role = {role: of(process) for role, process in self.items()}
        return {
            f"{name}_mib": round(sum(by_role.values()), 1),
            f"{name}_mib_by_role": by_role,
            f"{name}_program_mib": round(sum(process.program_mebibytes() for process in self.values()), 1),
        }

    def settle(self) -> None:
        """Waits until the work that a start or a load caused is done."""
        for _ in range(SETTLING_SECONDS // QUIET_SECONDS):
            before = self.cpu_seconds()
            time.sleep(QUIET_SECONDS)
            if self.cpu_seconds() - before < QUIET_CORES * QUIET_SECONDS:
                return
        print(f"still busy after {SETTLING_SECONDS} s; going on", file=sys.stderr)


class Release:
    """Each process has its container's arguments and environment, and its ServiceAccount's rights."""

    def __init__(self, engine: Engine, logs: Path) -> None:
        self.engine, self.logs = engine, logs
        logs.mkdir(parents=True, exist_ok=True)
        if engine.crds:
            kubectl("create", "--recursive", "-f", str(engine.crds))
        helm = ["helm", "install", "kyverno", str(engine.chart), "-n", "kyverno", "--create-namespace", "--no-hooks"]
        subprocess.run(helm + [f"--set={value}" for value in engine.values], stdout=subprocess.DEVNULL, check=True)
        await_crds()
        templates = [it["spec"]["template"] for it in Api().items("/apis/apps/v1/namespaces/kyverno/deployments")]
        self.pods = {it["metadata"]["labels"]["app.kubernetes.io/component"]: it["spec"] for it in templates}
        self.kubeconfigs = {role: write_kubeconfig(pod["serviceAccountName"]) for role, pod in self.pods.items()}
        # The first start makes the certificates, which no measurement should include.
        with self.running([ADMISSION]) as roles:
            wait_for("the certificate", lambda: roles.cpu_seconds() > 0 and has_certificate(), 300)

    def start(self, role: str, flags: Sequence[str]) -> Process:
        container, kubeconfig = self.pods[role]["containers"][0], self.kubeconfigs[role]
        fields = {"metadata.namespace": "kyverno", "metadata.name": f"kyverno-{role}-{time.time_ns():x}"}
        environment = {"HOME": str(kubeconfig.parent), "KUBECONFIG": str(kubeconfig)}
        for variable in container["env"]:
            field = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            environment[variable["name"]] = variable.get("value", fields.get(field, ""))
        environment["KANON_MEMORY_LIMIT"] = container["resources"]["limits"]["memory"]
        # The load goes to the paths that were registered when it began.
        environment["KANON_WEBHOOK_PATH_LIFETIME"] = "24h"
        command = [str(self.engine.binary(container["image"])), *container["args"], *LOOPBACK_FLAGS.get(role, [])]
        command += [f"--kubeconfig={kubeconfig}", f"--metricsPort={metrics_port(role)}", *flags]
        with (self.logs / f"{role}.log").open("ab") as log:
            return Process(subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log))

    @contextmanager
    def running(self, roles: Sequence[str] = (), flags: dict[str, list[str]] | None = None) -> Iterator[Roles]:
        """By default all roles. Afterwards no webhook is left to block a write, and no Lease to delay the next start."""
        started = Roles({role: self.start(role, (flags or {}).get(role, [])) for role in roles or self.pods})
        try:
            yield started
        finally:
            for process in started.values():
                process.child.kill()
                process.child.wait()
            for path in (*WEBHOOK_CONFIGURATIONS, LEASES):
                Api().call(path, method="DELETE")


def write_kubeconfig(account: str) -> Path:
    request = {"spec": {"expirationSeconds": 86400}}
    token = json.loads(Api().call(f"/api/v1/namespaces/kyverno/serviceaccounts/{account}/token", request))
    config: Json = json.loads(kubectl("config", "view", "--raw", "-o", "json"))
    config["users"][0]["user"] = {"token": token["status"]["token"]}
    path = Path(os.environ["CLUSTER_DIR"], f"{account}.kubeconfig")
    path.write_text(json.dumps(config))
    return path


def has_certificate() -> bool:
    secrets = Api().items("/api/v1/namespaces/kyverno/secrets")
    return any(it["metadata"]["name"].endswith("-tls-pair") and it.get("data") for it in secrets)
