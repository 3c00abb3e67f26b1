"""A real Kyverno on the node, from FROM_CHART and FROM_IMAGES, and a population for it to judge."""

import os
from collections.abc import Iterator

from cluster import Json, apply, eventually, get, kubectl
from helm import helm
from library import ApiServer, policies_in, with_action
from node import with_node

VALUES = {"features": {"policyExceptions": {"enabled": True, "namespace": "*"}}}
NAMESPACES = ["default", "shop"]
KINDS = ["Pod", "Deployment", "StatefulSet", "CronJob", "Job", "ConfigMap", "Service", "Ingress", "Role", "RoleBinding"]


def install_kyverno(*flags: str) -> None:
    for image in os.environ["FROM_IMAGES"].split():
        with_node("--image", image)
    chart = os.environ["FROM_CHART"]
    helm("upgrade", "--install", "kyverno", chart, "--create-namespace", "--no-hooks", "--wait", *flags, values=VALUES)


def library_policies() -> Iterator[Json]:
    """The validating ones of both families, in Audit mode. Those that call a registry have none to call."""
    folders = ["pod-security", "best-practices", "pod-security-cel", "pod-security-vpol", "best-practices-vpol"]
    others = [it for it in policies_in(["other"]) if it["metadata"]["name"].startswith(("restrict", "require"))]
    for policy in [*policies_in(folders), *others]:
        rules = policy["spec"].get("rules", [])
        if any("cel" in rule.get("validate", {}) for rule in rules):
            policy["metadata"]["name"] += "-cel"
        if all("validate" in rule for rule in rules) and "imageRegistry" not in str(policy):
            yield with_action(policy, enforces=False)


def samples(server: ApiServer, count: int) -> list[Json]:
    """Manifests that the API server takes, spread over the library. No scheduler runs their Pods."""
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})
    eventually(lambda: get("serviceaccount", "default", "-n", "shop"))
    every = [it for it in server.library_manifests("shop") if it["kind"] in KINDS]
    chosen = every[:: max(1, len(every) * 9 // 10 // count)]
    for number, manifest in enumerate(chosen):
        manifest["metadata"]["name"] = f"sample-{number}"
        manifest["metadata"].pop("finalizers", None)
        spec = manifest.get("spec") or {}
        if manifest["kind"] == "Pod":
            spec["schedulerName"] = "none"
        elif manifest["kind"] in ("Deployment", "StatefulSet"):
            spec["replicas"] = 0
        elif manifest["kind"] in ("Job", "CronJob"):
            spec["suspend"] = True
    return [it for it, refusal in zip(chosen, server.refusals(chosen), strict=True) if not refusal][:count]


def scale(role: str, replicas: int) -> None:
    kubectl("scale", "-n", "kyverno", f"deployment/kyverno-{role}-controller", f"--replicas={replicas}")
    kubectl("rollout", "status", "-n", "kyverno", f"deployment/kyverno-{role}-controller")
