"""Fills a cluster with workloads to scan, and reads what was reported about them."""

import hashlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from control_plane import POLICY_REPORTS, Api, Json, create_namespace, wait_for

NAMESPACES = 100
REPLICA_SETS = "/apis/apps/v1/replicasets"


def pod_template(number: int) -> Json:
    """Every other workload meets the restricted standard."""
    container: Json = {"name": "app", "image": f"registry.example/app:{number}", "ports": [{"containerPort": 8080}]}
    container["resources"] = {"requests": {"cpu": "100m", "memory": "64Mi"}}
    spec: Json = {"containers": [container], "automountServiceAccountToken": False}
    if number % 2:
        container["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        spec["securityContext"] = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    return {"metadata": {"labels": {"app": f"app-{number}"}}, "spec": spec}


def fill_namespace(namespace: str, workloads: int) -> None:
    """Of every 20 workloads: 16 Pods, 2 CronJobs, and a Deployment with the ReplicaSet that it gets."""
    api = Api()
    for number in range(workloads):
        template, metadata, place = pod_template(number), {"name": f"app-{number}"}, number % 20
        if place < 16:
            pod = {"metadata": template["metadata"] | metadata, "spec": template["spec"]}
            api.call(f"/api/v1/namespaces/{namespace}/pods", pod)
        elif place < 18:
            template["spec"]["restartPolicy"] = "Never"
            spec = {"schedule": "@daily", "suspend": True, "jobTemplate": {"spec": {"template": template}}}
            api.call(f"/apis/batch/v1/namespaces/{namespace}/cronjobs", {"metadata": metadata, "spec": spec})
        elif place == 18:
            spec = {"replicas": 0, "selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}
            api.call(f"/apis/apps/v1/namespaces/{namespace}/deployments", {"metadata": metadata, "spec": spec})


def create_workloads(total: int) -> None:
    names = [f"team-{number}" for number in range(NAMESPACES)]
    replica_sets = Api().count(REPLICA_SETS) + total // 20
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(create_namespace, names))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: fill_namespace(name, total // NAMESPACES), names))
    wait_for("ReplicaSets", lambda: Api().count(REPLICA_SETS) == replica_sets)


def reported() -> Json:
    """How many results of each sort the workloads have, and a digest of which workload has which."""
    counts: Counter[str] = Counter()
    digest = 0
    for report in Api().items(POLICY_REPORTS):
        if not report["metadata"]["namespace"].startswith("team-"):
            continue
        scope = report["scope"]
        results = sorted(
            f"{scope['kind']} {it['policy']}/{it.get('rule', '')} {it['result']}" for it in report["results"]
        )
        counts.update(["reports", *results])
        digest ^= int(hashlib.sha256(repr((scope["namespace"], scope["name"], results)).encode()).hexdigest(), 16)
    return {**counts, "digest": f"{digest:x}"}
