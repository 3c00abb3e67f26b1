"""The policies and objects that the tests of background work share."""

import json
import subprocess

from cluster import Json, apply, await_ready, eventually, get, items, kubectl


def resource(api_version: str, kind: str, name: str, namespace: str = "", **fields: object) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def labelled(document: Json, labels: dict[str, str]) -> Json:
    return document | {"metadata": document["metadata"] | {"labels": labels}}


def namespace(name: str, **labels: str) -> Json:
    return labelled(resource("v1", "Namespace", name), labels)


def policy(name: str, *rules: Json, home: str = "") -> Json:
    return resource("kyverno.io/v1", "Policy" if home else "ClusterPolicy", name, home, spec={"rules": list(rules)})


def generating(name: str, label: str, **generate: object) -> Json:
    """A synchronized rule that gives each Namespace with `label` a ConfigMap called `name`."""
    trigger = {"kinds": ["Namespace"], "selector": {"matchExpressions": [{"key": label, "operator": "Exists"}]}}
    target = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "namespace": "{{request.object.metadata.name}}"}
    return {
        "name": name,
        "match": {"any": [{"resources": trigger}]},
        "generate": target | {"synchronize": True} | generate,
    }


def cel_policy(kind: str, name: str, plural: str, home: str = "", **spec: object) -> Json:
    """A policy for the core resource `plural`."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [plural]}
    spec = {"matchConstraints": {"resourceRules": [rule]}} | spec
    return resource("policies.kyverno.io/v1", kind, name, home, spec=spec)


def grant(controller: str, group: str, plural: str) -> Json:
    verbs = ["get", "list", "watch", "create", "update", "delete"]
    rules = [{"apiGroups": [group], "resources": [plural], "verbs": verbs}]
    role = resource("rbac.authorization.k8s.io/v1", "ClusterRole", f"test:{controller}:{plural}", rules=rules)
    return labelled(role, {f"rbac.kyverno.io/aggregate-to-{controller}-controller": "true"})


def install(document: Json) -> None:
    eventually(lambda: apply(document))
    home = document["metadata"].get("namespace", "default")
    await_ready(document["kind"], document["metadata"]["name"], "-n", home)


def create(document: Json, check: bool = True) -> "subprocess.CompletedProcess[str]":
    return kubectl("create", "-f", "-", stdin=json.dumps(document), check=check)


def data_of(name: str, home: str) -> Json | None:
    found = get("configmap", name, "-n", home)
    return dict(found.get("data", {})) if found else None


def update_requests() -> list[Json]:
    return items("updaterequests", "-n", "kyverno")


def errors_of(policy_name: str) -> str:
    """The text of a policy's PolicyError events."""
    events = items("events", "-A", f"--field-selector=reason=PolicyError,involvedObject.name={policy_name}")
    return "\n".join(event["message"] for event in events)
