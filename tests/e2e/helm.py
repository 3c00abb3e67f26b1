"""Renders the chart, and runs the containers that it describes."""

import json
import subprocess
from functools import cache

import yaml
from cluster import CLUSTER_DIR, KANON, ROOT, Json, kubectl

CHART = str(ROOT / "charts/kanon")


def helm(*args: str, values: Json | None = None, check: bool = True) -> "subprocess.CompletedProcess[str]":
    """Runs helm in the namespace `kyverno`, unless the arguments name another."""
    command = ["helm", "--namespace=kyverno", *args, *(["--values=-"] if values else [])]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=False)
    assert not (check and done.returncode), done.stderr
    return done


@cache
def render(*flags: str, release: str = "kyverno", crds: bool = False) -> dict[tuple[str, str], Json]:
    """The chart's objects by kind and name."""
    text = helm("template", release, CHART, f"--set=crds.install={crds}", *flags).stdout
    objects = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {(found["kind"], found["metadata"]["name"]): found for found in objects}


def start_container(workload: Json, *flags: str) -> "subprocess.Popen[bytes]":
    """Runs a Deployment's or Job's container with its account's rights. Unlike `run-chart`, it adds no address."""
    pod, name = workload["spec"]["template"]["spec"], workload["metadata"]["name"]
    [container] = pod["containers"]
    config = yaml.safe_load((CLUSTER_DIR / "kubeconfig").read_text())
    token = kubectl("create", "token", "-n", "kyverno", pod["serviceAccountName"]).stdout.strip()
    config["users"][0]["user"] = {"token": token}
    kubeconfig = CLUSTER_DIR / f"{name}.kubeconfig"
    kubeconfig.write_text(json.dumps(config))
    fields = {"metadata.namespace": "kyverno", "metadata.name": name}
    env = {v["name"]: v["value"] for v in container["env"] if "value" in v}
    for variable in container["env"]:
        source = variable.get("valueFrom", {})
        if "fieldRef" in source:
            env[variable["name"]] = fields[source["fieldRef"]["fieldPath"]]
        elif "resourceFieldRef" in source:
            env[variable["name"]] = container["resources"]["limits"]["memory"]
    return subprocess.Popen([str(KANON), *container["args"], f"--kubeconfig={kubeconfig}", *flags], env=env)
