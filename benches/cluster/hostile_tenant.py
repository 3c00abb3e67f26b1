#!/usr/bin/env python3
"""One tenant does its worst while another namespace goes about its work, on the chart's default values.

    tests/tools/with-cluster benches/cluster/hostile_tenant.py target/release/kanon

It fails if the second namespace gets a wrong answer or none, misses a generated object or a
report, or if a role's peak memory passes its limit. It prints that namespace's latency, and how many
times its quiet value that is.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import attacks
import policies
from control_plane import Api, Json, create_namespace, kubectl, wait_for
from process import cpu_seconds_of
from release import WEBHOOK_CONFIGURATIONS, Engine, Release, Roles
from webhooks import Call, Client, registered

CHART = Path(__file__).resolve().parents[2] / "charts/kanon"
HOME = "shop"
CONFIG_MAPS = f"/api/v1/namespaces/{HOME}/configmaps"
NETWORK_POLICY = f"/apis/networking.k8s.io/v1/namespaces/{HOME}/networkpolicies/default-deny"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
QUIET_SECONDS, WRITE_PAUSE, TRIGGER_PAUSE = 20, 0.02, 5
PATIENCE_SECONDS = 60


def cluster_policies() -> list[Json]:
    def generates(kind: str, name: str, data: Json, api_version: str = "v1") -> Json:
        namespace = "{{request.object.metadata.namespace || request.object.metadata.name}}"
        target = {"apiVersion": api_version, "kind": kind, "name": name, "namespace": namespace}
        return target | {"synchronize": True, "data": data}

    needs_team = {"failureAction": "Enforce", "pattern": {"metadata": {"labels": {"team": "?*"}}}}
    zone = {"patchStrategicMerge": {"metadata": {"labels": {"zone": "a"}}}}
    denies = generates("NetworkPolicy", "default-deny", {"spec": {"podSelector": {}}}, "networking.k8s.io/v1")
    creator = generates("ConfigMap", "creator", {"data": {"user": "{{request.userInfo.username}}"}})
    twin = generates("ConfigMap", "twin-of-{{request.object.metadata.name}}", {"data": {}})
    rules = {
        "team": attacks.rule("r", "ConfigMap", "app-*", validate=needs_team),
        "zone": attacks.rule("r", "ConfigMap", "app-*", mutate=zone),
        "widgets": attacks.rule("r", "Widget", "*", validate=needs_team | {"failureAction": "Audit"}),
        "default-deny": attacks.rule("r", "Namespace", "*", generate=denies),
        "creator": attacks.rule("r", "Namespace", "*", generate=creator),
        "twin": attacks.rule("r", "ConfigMap", "app-trigger-*", generate=twin),
    }
    return [
        attacks.policy(name, [rule], background=name != "creator") | {"kind": "ClusterPolicy"}
        for name, rule in rules.items()
    ]


def grant(role: str, group: str, resource: str, verbs: str) -> None:
    """To one of kanon's controllers, or to the built-in `admin`."""
    label = (
        "rbac.authorization.k8s.io/aggregate-to-admin" if role == "admin" else f"rbac.kyverno.io/aggregate-to-{role}"
    )
    rule = {"apiGroups": [group], "resources": [resource], "verbs": verbs.split()}
    Api().call(
        f"{RBAC}/clusterroles", {"metadata": {"name": f"more-{role}", "labels": {label: "true"}}, "rules": [rule]}
    )


def set_up() -> None:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}}
    versions = {"versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}]}
    crd = {"metadata": {"name": "widgets.example.com"}, "spec": spec | versions}
    Api().call("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    grant("admin", "example.com", "widgets", "*")
    grant("reports-controller", "example.com", "widgets", "get list watch")
    grant("cleanup-controller", "", "configmaps", "get list watch delete")
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "admin"}
    binding = {"metadata": {"name": "admin"}, "roleRef": role, "subjects": [{"kind": "User", "name": attacks.USER}]}
    for namespace in (attacks.HOME, attacks.LOOPING_HOME):
        create_namespace(namespace)
        Api().call(f"{RBAC}/namespaces/{namespace}/rolebindings", binding)


def exists(path: str) -> bool:
    return Api().send("GET", path)[0] == 200


def cpu_seconds(roles: Roles) -> dict[str, float]:
    api_server = int(Path(os.environ["CLUSTER_DIR"], "kube-apiserver.pid").read_text())
    return {role: it.cpu_seconds() for role, it in roles.items()} | {"api_server": cpu_seconds_of(api_server)}


class Shop:
    """The second namespace."""

    def __init__(self) -> None:
        self.api = Api()
        self.problems: list[str] = []
        self.numbers = itertools.count()
        # By name: the UID, and when it was created.
        self.awaited: dict[str, tuple[str, float]] = {}
        self.longest_wait = 0.0

    def expect(self, holds: bool, problem: str) -> None:
        self.problems += [] if holds else [problem[:300]]

    def work(self, seconds: float) -> Json:
        """Writes steadily, and returns the 99th percentiles in milliseconds."""
        times: dict[str, list[float]] = {"p99_ms": [], "p99_without_webhooks_ms": [], "p99_of_webhook_ms": []}
        webhook, path = Client(), registered("/validate/fail")
        end = time.monotonic() + seconds
        next_trigger = 0.0
        while (now := time.monotonic()) < end:
            number = next(self.numbers)
            times["p99_ms"].append(self.write(number))
            times["p99_without_webhooks_ms"].append(self.write_without_webhooks())
            times["p99_of_webhook_ms"].append(self.ask(webhook, path))
            if now >= next_trigger:
                next_trigger = now + TRIGGER_PAUSE
                self.trigger(f"app-trigger-{number}")
                self.expect(Client().is_ready(), "the readiness probe failed")
            self.collect() if number % 20 == 0 else time.sleep(WRITE_PAUSE)
        figures = {name: round(statistics.quantiles(it, n=100)[-1], 1) for name, it in times.items()}
        return figures | {"writes": len(times["p99_ms"])}

    def timed(self, path: str, body: Json) -> tuple[int, str, float]:
        started = time.perf_counter()
        status, text = self.api.send("POST", f"{path}?dryRun=All", body)
        return status, text, 1000 * (time.perf_counter() - started)

    def write(self, number: int) -> float:
        labels = {"team": "shop"} if number % 2 else {}
        status, text, elapsed = self.timed(CONFIG_MAPS, attacks.config_map("app-web", labels=labels))
        is_right = status == 201 and '"zone":"a"' in text if labels else "denied the request" in text
        self.expect(is_right, f"write {number}: {status} {text}")
        return elapsed

    def write_without_webhooks(self) -> float:
        """What the API server alone takes, on the same cores."""
        return self.timed("/api/v1/namespaces/kube-system/configmaps", attacks.config_map("app-web"))[2]

    def ask(self, webhook: Client, path: str) -> float:
        """What kanon alone takes, asked as the API server asks."""
        kind = {"group": "", "version": "v1", "kind": "ConfigMap"}
        request: Json = {"kind": kind, "resource": kind | {"resource": "configmaps"}, "operation": "CREATE"}
        unlabelled = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": HOME, "name": "app-web"}}
        call = Call.of(path, request | {"namespace": HOME, "name": "app-web", "object": unlabelled, "dryRun": True})
        started = time.perf_counter()
        self.expect(webhook.ask(call).refusers == {"team"}, "the webhook's verdict is wrong")
        return 1000 * (time.perf_counter() - started)

    def trigger(self, name: str) -> None:
        status, text = self.api.send("POST", CONFIG_MAPS, attacks.config_map(name, labels={"team": "shop"}))
        self.expect(status == 201, f"{name}: {status} {text}")
        if status == 201:
            self.awaited[name] = json.loads(text)["metadata"]["uid"], time.monotonic()

    def collect(self) -> bool:
        """Whether every trigger has had its generated object and its report."""
        for name, (uid, created) in list(self.awaited.items()):
            paths = (
                f"{CONFIG_MAPS}/twin-of-{name}",
                f"/apis/wgpolicyk8s.io/v1alpha2/namespaces/{HOME}/policyreports/{uid}",
            )
            missing, waited = [it for it in paths if self.api.send("GET", it)[0] != 200], time.monotonic() - created
            if not missing or waited > PATIENCE_SECONDS:
                self.expect(not missing, f"after {PATIENCE_SECONDS} s there is no {missing}")
                self.longest_wait = max(self.longest_wait, waited)
                del self.awaited[name]
        return not self.awaited


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--logs", type=Path, default=Path(os.environ["CLUSTER_DIR"], "logs"))
    args = parser.parse_args()
    release, shop, api = Release(Engine(CHART, args.binary.resolve()), args.logs), Shop(), Api()
    set_up()
    with release.running() as roles, ProcessPoolExecutor(1) as tenant:
        wait_for("admission", Client().is_ready, 120)
        wait_for(
            "the policy webhook", lambda: exists(f"{WEBHOOK_CONFIGURATIONS[1]}/kyverno-policy-validating-webhook-cfg")
        )
        policies.create(cluster_policies())
        kubectl("wait", "--for=condition=Ready", "--timeout=2m", "clusterpolicies", "--all")
        create_namespace(HOME)
        guarded = [NETWORK_POLICY, f"{CONFIG_MAPS}/creator"]
        wait_for("the generated objects", lambda: all(map(exists, guarded)), 120)
        before = [json.loads(api.call(path)) for path in guarded]
        figures: Json = {"quiet": shop.work(QUIET_SECONDS)}

        attacks.store_policies(Api(attacks.USER))
        namespace = json.loads(api.call(f"/api/v1/namespaces/{HOME}"))
        attack = tenant.submit(attacks.all_at_once, namespace, before[1]["metadata"]["labels"], args.seconds)
        used = cpu_seconds(roles)
        figures["attacked"] = shop.work(args.seconds)
        figures["cpu_seconds"] = {name: round(it - used[name]) for name, it in cpu_seconds(roles).items()}
        figures["tenants_statuses"] = statuses = attack.result()
        wait_for("the last triggers", shop.collect)

        shop.expect(all(statuses.values()), "an attack did not run")
        for stored in ("large_results", "cached_config_maps", "dense_objects", "match_conditions"):
            shop.expect(201 in statuses[stored], f"{stored} stored nothing")
        shop.expect(201 not in statuses["borrowed_rights"], "the tenant may lift its quota")
        shop.expect([json.loads(Api().send("GET", it)[1]) for it in guarded] == before, "a generated object changed")
        figures["longest_wait_seconds"], figures["peak_mib"] = round(shop.longest_wait, 1), {}
        for role, process in roles.items():
            limit = release.pods[role]["containers"][0]["resources"]["limits"]["memory"]
            figures["peak_mib"][role] = peak = process.status("VmHWM")
            shop.expect(peak <= int(limit.removesuffix("Mi")), f"{role} peaked at {peak} MiB, of {limit}")
    quiet = {name: it for name, it in figures["quiet"].items() if name.startswith("p99")}
    figures["slowdown"] = {name: round(figures["attacked"][name] / it, 1) for name, it in quiet.items()}
    print(json.dumps(figures), *shop.problems[:20], sep="\n")
    return 1 if shop.problems else 0


if __name__ == "__main__":
    sys.exit(main())
