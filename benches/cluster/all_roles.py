"""One kanon process that runs every role."""

import re
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from control_plane import await_crds, kubectl
from process import Process

CHART = Path(__file__).resolve().parents[2] / "charts/kanon"
METRICS_PORT = 8000


def install_chart_data() -> None:
    """Creates kanon's namespace, and the chart's CRDs and ConfigMaps."""
    helm = ["helm", "template", "kyverno", str(CHART), "--namespace=kyverno", "--include-crds"]
    documents = subprocess.run(helm, text=True, stdout=subprocess.PIPE, check=True).stdout.split("\n---\n")
    wanted = re.compile(r'^kind: ConfigMap$|"kind":"CustomResourceDefinition"', re.MULTILINE)
    kubectl("create", "namespace", "kyverno")
    kubectl("create", "-f", "-", stdin="\n---\n".join(filter(wanted.search, documents)))
    await_crds()


def results_computed(kanon: Process, port: int = METRICS_PORT) -> int:
    kanon.check_running()
    try:
        text = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
    except OSError:
        return 0
    return sum(map(int, re.findall(r"^kyverno_policy_results_total\{.*\} (\d+)$", text, re.MULTILINE)))


@contextmanager
def serving(binary: Path, *flags: str) -> Iterator[Process]:
    command = [str(binary), "serve", "--serverIP=127.0.0.1:9443", f"--metricsPort={METRICS_PORT}", "-v=1", *flags]
    with subprocess.Popen(command) as process:
        try:
            yield Process(process)
        finally:
            process.terminate()
