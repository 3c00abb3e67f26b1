"""A shadow on the node, and writes that must end alike with and without it."""

import concurrent.futures
import json
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cluster import CLUSTER_DIR, KANON, ROOT, Json, apply, eventually, get, items, kubectl, refusal
from helm import CHART, helm
from library import ApiServer
from node import IMAGE_VALUES
from serving import config_map

POLICIES = [ROOT / "examples/switch/policies.yaml", ROOT / "tests/e2e/traffic.yaml"]
USER = "kubernetes-admin"
WRITES_IN_A_SET = 20
WEBHOOKS = "validatingwebhookconfigurations,mutatingwebhookconfigurations"


def install_policies() -> None:
    for path in POLICIES:
        eventually(lambda path=path: apply(path.read_text()))  # type: ignore[misc]
    new_namespace("shop-probe")
    eventually(lambda: "No such tier" in refusal(config_map("c", "shop-probe", team="web", tier="none")))
    eventually(
        lambda: "slow" in apply(config_map("c", "shop-probe", team="web", tier="batch"), "--dry-run=server").stderr
    )


def new_namespace(name: str) -> None:
    kubectl("create", "namespace", name)
    eventually(lambda: get("serviceaccount", "default", "-n", name))


def install_shadow(values: Json | None = None) -> None:
    helm("install", "kanon-shadow", CHART, "--wait", "--set=shadow.enabled=true", IMAGE_VALUES, values=values)
    await_shadow()


def await_shadow() -> None:
    """Returns once both its webhooks get requests."""

    def records() -> int:
        return kubectl("logs", "-n", "kyverno", "deployment/kanon-shadow").stdout.count('"shadow":')

    def is_called() -> bool:
        before = records()
        refusal(config_map("probe", "shop-probe", team="web"), "--as=prober", "--as-group=system:masters")
        return eventually(lambda: records() >= before + 2, 2)

    eventually(is_called, 300)


def signal_shadow(number: int) -> None:
    """Signals the process of the shadow's container, by the id that the runtime gives for it."""
    [pod] = items("pods", "-n", "kyverno", "-l", "app.kubernetes.io/component=shadow")
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    tasks = subprocess.run(["ctr", "-n", "k8s.io", "task", "list"], capture_output=True, text=True, check=True).stdout
    [pid] = re.findall(rf"^{container}\s+(\d+)", tasks, re.MULTILINE)
    os.kill(int(pid), number)


def one_set(server: ApiServer, namespace: str, number: int) -> list[tuple[str, str, Json | None]]:
    """Writes as (method, path, body), of which later ones change what earlier ones made."""

    def manifest(kind: str, name: str, labels: Json, **body: object) -> Json:
        metadata = {"name": f"{name}-{number}", "namespace": namespace, "labels": labels}
        return {"apiVersion": "apps/v1" if kind == "Deployment" else "v1", "kind": kind, "metadata": metadata, **body}

    def create(it: Json, query: str = "") -> tuple[str, str, Json]:
        return "POST", server.collection(it) + query, it

    def path(it: Json) -> str:
        return f"{server.collection(it)}/{it['metadata']['name']}"

    web, pod = {"team": "web"}, {"schedulerName": "none", "containers": [{"name": "app", "image": f"app:{number}"}]}
    settings, secret = (
        manifest("ConfigMap", "settings", web),
        manifest("Secret", "login", web, stringData={"p": "hunter2"}),
    )
    template = {"metadata": {"labels": web}, "spec": pod}
    deployment = manifest(
        "Deployment", "web", web, spec={"replicas": 0, "selector": {"matchLabels": web}, "template": template}
    )
    generated = manifest("ConfigMap", "", web, data={"n": str(number)})
    generated["metadata"] |= {"name": "", "generateName": "generated-"}
    return [
        create(settings),
        create(manifest("ConfigMap", "no-team", {})),
        create(manifest("ConfigMap", "slow", web | {"tier": "batch"})),
        create(manifest("ConfigMap", "no-tier", web | {"tier": "none"})),
        create(manifest("ConfigMap", "dry", {"team": "other", "zone": "b"}), "?dryRun=All"),
        create(generated),
        ("PATCH", path(settings), {"data": {"a": "<b>"}}),
        ("PATCH", path(settings), {"metadata": {"labels": {"zone": None, "tier": "batch"}}}),
        ("PATCH", path(settings), {"metadata": {"labels": {"team": None}}}),
        ("DELETE", path(settings), None),
        create(secret),
        create(manifest("Secret", "no-team", {}, stringData={"p": "hunter2"})),
        ("PATCH", path(secret), {"stringData": {"p": "hunter3"}}),
        ("DELETE", path(secret), None),
        create(manifest("Pod", "app", web, spec=pod)),
        create(manifest("Pod", "edge", {"team": "edge"}, spec=pod | {"hostNetwork": True})),
        create(deployment),
        create(manifest("Deployment", "no-team", {}, spec=deployment["spec"])),
        ("PATCH", f"{path(deployment)}/scale", {"spec": {"replicas": 9}}),
        ("DELETE", path(deployment), None),
    ]


def mixed_writes(namespace: str, count: int, half_way: Callable[[], None] = lambda: None) -> list[str]:
    """How each write ended, without what differs from one namespace or moment to the next."""
    new_namespace(namespace)
    server = ApiServer()

    def run_set(number: int) -> list[str]:
        if number == count // WRITES_IN_A_SET // 2:
            half_way()
        outcomes = []
        for method, path, body in one_set(server, namespace, number):
            status, warnings, answer = server.send(method, path, body)
            # Of several refusals the API server gives the first to arrive.
            kept = {key: answer.get(key) for key in ("data", "spec")} if status < 400 else {}
            kept |= {key: answer["metadata"].get(key) for key in ("labels", "annotations")}
            outcome = json.dumps([method, path, status, sorted(warnings), kept]).replace(namespace, "NAMESPACE")
            outcomes.append(re.sub(r"kube-api-access-\w+", "TOKEN", outcome))
        return outcomes

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return [it for outcomes in pool.map(run_set, range(count // WRITES_IN_A_SET)) for it in outcomes]


def compare(*args: object) -> Any:
    done = subprocess.run(
        [KANON, "compare", "-o", "json", *map(str, args)], capture_output=True, text=True, check=False
    )
    assert done.stdout and not done.stderr, done.stderr
    comparison = json.loads(done.stdout)
    assert done.returncode == (not comparison["conclusion"]["switch"])
    return comparison


def requests_in(log: Path) -> int:
    """How many requests by USER reached validation. The API server repeats a patch that lost a race."""
    seen = set()
    for line in re.sub(r"\x1b\[[0-9;]*m", "", log.read_text()).splitlines():
        if "admission request dump" in line and re.search(r"webhooks/(resource|vpol)/validate", line):
            fields = json.JSONDecoder().raw_decode(line[line.index("{") :])[0]
            request = fields.get("admission.request", fields)
            if request["userInfo"]["username"] == USER:
                seen.add(json.dumps([request[key] for key in ("operation", "object", "oldObject")], sort_keys=True))
    return len(seen)


def written_by_shadow() -> set[tuple[str, str]]:
    """Each resource and name that it asked to write, by the API server's audit log."""
    events = (json.loads(line) for path in CLUSTER_DIR.glob("audit*.log") for line in path.read_text().splitlines())
    own = [it for it in events if it["user"]["username"].endswith(":kanon-shadow")]
    writes = [it["objectRef"] for it in own if it["verb"] not in ("get", "list", "watch")]
    return {(it["resource"], it.get("name", "")) for it in writes}


OWN_OBJECTS = {
    ("leases", "kanon-shadow"),
    ("secrets", "kanon-shadow.kyverno.svc.kyverno-tls-ca"),
    ("secrets", "kanon-shadow.kyverno.svc.kyverno-tls-pair"),
    ("mutatingwebhookconfigurations", "kyverno-kanon-shadow-mutating-webhook-cfg"),
    ("validatingwebhookconfigurations", "kyverno-kanon-shadow-validating-webhook-cfg"),
}


def installed() -> set[tuple[str, str, str]]:
    """The kind, name and UID of everything that either release may own."""
    found = items("deployments,services,serviceaccounts,configmaps,secrets,leases,roles,rolebindings", "-n", "kyverno")
    found += items(f"{WEBHOOKS},clusterroles,clusterrolebindings,crds,clusterpolicies,validatingpolicies")
    return {(it["kind"], it["metadata"]["name"], it["metadata"]["uid"]) for it in found}
