"""The Pods and Deployments that are put to admission, as the API server would send them."""

import json
import re

from control_plane import Api, Json, create_namespace

NAMESPACE = "web"
MIX = [("Pod", True)] * 6 + [("Deployment", True)] * 2 + [("Pod", False), ("Deployment", False)]


def container(name: str, is_compliant: bool = True) -> Json:
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    hardened = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": True}
    return {
        "name": name,
        "image": f"registry.example.com/shop/{name}:2.4.1",
        "args": ["--config=/etc/app/config.yaml", "--log-level=info"],
        "env": [{"name": f"APP_SETTING_{number}", "value": f"{name}-value-{number}"} for number in range(8)],
        "ports": [{"name": name, "containerPort": 8080 + len(name)}],
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}},
        "livenessProbe": probe,
        "readinessProbe": probe,
        "securityContext": hardened if is_compliant else {"privileged": True},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}, {"name": "scratch", "mountPath": "/tmp"}],
    }


def manifest(kind: str, name: str, is_compliant: bool) -> Json:
    """An init container, an application and a sidecar, which is privileged unless `is_compliant`."""
    labels = {"app": name, "team": "payments"}
    metadata = {"labels": labels, "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"}}
    spec: Json = {
        "initContainers": [{key: value for key, value in container("migrate").items() if "Probe" not in key}],
        "containers": [container("checkout"), container("proxy", is_compliant)],
        "securityContext": {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "config", "configMap": {"name": name}}, {"name": "scratch", "emptyDir": {}}],
    }
    if kind == "Deployment":
        spec = {"replicas": 3, "selector": {"matchLabels": labels}, "template": {"metadata": metadata, "spec": spec}}
    return {"metadata": metadata | {"name": name}, "spec": spec}


def collection(kind: str, namespace: str = NAMESPACE) -> str:
    return f"{'/api/v1' if kind == 'Pod' else '/apis/apps/v1'}/namespaces/{namespace}/{kind.lower()}s"


def review(number: int, kind: str, is_compliant: bool) -> Json:
    """The API server adds its defaults and managedFields. What it chooses at random is made constant."""
    name = f"{'good' if is_compliant else 'bad'}-{kind.lower()}-{number}"
    text = Api().call(f"{collection(kind)}?dryRun=All", manifest(kind, name, is_compliant))
    text = re.sub(r"kube-api-access-\w+", "kube-api-access-x2k8p", text)
    stored = json.loads(re.sub(r"\d{4}-\d\d-\d\dT[\d:]+Z", "2026-01-01T00:00:00Z", text))
    stored["metadata"]["uid"] = f"705ab4f5-6393-11e8-b7cc-{number:012}"
    version = {"group": "" if kind == "Pod" else "apps", "version": "v1"}
    kinds, resources = version | {"kind": kind}, version | {"resource": f"{kind.lower()}s"}
    return {
        "kind": kinds,
        "resource": resources,
        "requestKind": kinds,
        "requestResource": resources,
        "name": name,
        "namespace": NAMESPACE,
        "operation": "CREATE",
        "userInfo": {"username": "deployer", "groups": ["system:authenticated"]},
        "object": stored,
        "oldObject": None,
        "dryRun": True,
        "options": {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1", "dryRun": ["All"]},
    }


def mix() -> list[Json]:
    """Ten requests, of which two break the Pod Security Standards. No webhook may be registered yet."""
    create_namespace(NAMESPACE)
    return [review(number, kind, is_compliant) for number, (kind, is_compliant) in enumerate(MIX)]


def is_compliant(request: Json) -> bool:
    return bool(request["name"].startswith("good"))
