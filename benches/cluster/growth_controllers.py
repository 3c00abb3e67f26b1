"""The controllers' jobs for growth.py. Each runs one role against the fake API server until its work is done."""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

import policies
from control_plane import Json, wait_for
from generate import RULE as DEFAULT_DENY
from growth_commands import (
    FALSE,
    LABELLED,
    cel,
    cel_exception,
    classic,
    conditional,
    exception,
    for_team,
    in_namespaces,
    many,
    match,
    pod,
    pods,
)
from process import Cost, Process
from release import Roles
from workloads import pod_template

PODS_PER_NAMESPACE, REPLICAS = 30, 10
# A leader that has not renewed its Lease for this long steps down.
RENEW_DEADLINE_SECONDS = 10
REPORTS_CREATED, REPORTS_CHANGED = "Create policyreports 201", "Update policyreports 200"
DELETED, LONG_AGO = "Delete pods 200", "2020-01-01T00:00:00Z"
# The chart's.
LIMITS = {"admission": "384Mi", "reports": "128Mi", "background": "128Mi", "cleanup": "128Mi"}


class Server:
    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port)

    def call(self, path: str, body: Json | None = None, method: str = "GET") -> Json:
        self.connection.request(method, path, json.dumps(body) if body else None)
        answer: Json = json.loads(self.connection.getresponse().read())
        return answer

    def writes(self) -> Counter[str]:
        return Counter(self.call("/writes"))

    def await_writes(self, write: str, count: int) -> None:
        def is_done() -> bool:
            for lease in self.call("/apis/coordination.k8s.io/v1/leases")["items"]:
                renewed = lease.get("spec", {}).get("renewTime")
                if renewed and time.time() - datetime.fromisoformat(renewed).timestamp() > RENEW_DEADLINE_SECONDS:
                    sys.exit(f"the Lease {lease['metadata']['name']} was lost")
            return self.writes()[write] >= count

        wait_for(f"{count} of {write}", is_done, 900)


def namespace(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass(frozen=True)
class Controllers:
    kanon: Path
    library: Path
    server: Path

    @contextmanager
    def running(self, role: str, objects: Iterable[Json]) -> Iterator[tuple[Server, Process]]:
        settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kyverno", "namespace": "kyverno"}}
        with tempfile.TemporaryDirectory() as folder, Path(folder, "objects").open("w+") as lines:
            lines.writelines(
                json.dumps(it) + "\n"
                for part in ([settings, namespace("default"), namespace("kube-system")], objects)
                for it in part
            )
            lines.seek(0)
            with subprocess.Popen([self.server], stdin=lines, stdout=subprocess.PIPE) as server:
                try:
                    port = int(server.stdout.readline() if server.stdout else b"")
                    with self.serving(role, port, Path(folder)) as kanon:
                        yield Server(port), kanon
                finally:
                    server.kill()

    @contextmanager
    def serving(self, role: str, port: int, folder: Path) -> Iterator[Process]:
        config = {
            "current-context": "fake",
            "contexts": [{"name": "fake", "context": {"cluster": "fake"}}],
            "clusters": [{"name": "fake", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        flags = [f"--roles={role}", f"--kubeconfig={folder / 'kubeconfig'}", "--enablePolicyException", "-v=0"]
        flags += ["--exceptionNamespace=*", "--metricsHost=127.0.0.1", f"--metricsPort={free_port()}"]
        flags += [f"--{it}ServerHost=127.0.0.1" for it in ("webhook", "cleanup")]
        flags += [f"--{it}ServerPort={free_port()}" for it in ("webhook", "cleanup")]
        with subprocess.Popen([self.kanon, "serve", *flags], env={"KANON_MEMORY_LIMIT": LIMITS[role]}) as child:
            try:
                yield Process(child)
            finally:
                child.kill()

    def copies(self, count: int, folder: str = "pod-security") -> list[Json]:
        return policies.for_other_teams(policies.pod_security(self.library, folder), range(count))


def settled(kanon: Process) -> Cost:
    Roles(kanon=kanon).settle()
    return Cost(kanon.cpu_seconds(), kanon.peak_mib)


def workloads(count: int) -> Iterator[Json]:
    """Each ten Pods have a ReplicaSet and a Deployment."""
    for number in range(count):
        template = pod_template(number)
        metadata = {"namespace": f"team-{number // PODS_PER_NAMESPACE}", "name": f"checkout-7d9c6b5f4d-{number:06}"}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | metadata, "spec": template["spec"]}
        for kind in ("ReplicaSet", "Deployment") if number % REPLICAS == 0 else ():
            yield {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": {"template": template}}


def scan(controllers: Controllers, count: int) -> Cost:
    """A first scan, and one after a new policy, during which a new Pod must get its report."""
    objects = [*policies.pod_security(controllers.library), *workloads(count)]
    total = count + 2 * count // REPLICAS
    with controllers.running("reports", objects) as (server, kanon):
        server.await_writes(REPORTS_CREATED, total)
        first = settled(kanon)
        if (writes := sum(n for write, n in server.writes().items() if "policyreports" in write)) != total:
            sys.exit(f"{total} reports took {writes} writes")
        server.call(policies.collection(classic()), classic(LABELLED), "POST")
        server.await_writes(REPORTS_CHANGED, 1)
        # A list comes to this namespace last.
        last = max(it["metadata"].get("namespace", "") for it in objects)
        new = server.call(f"/api/v1/namespaces/{last}/pods", pod() | {"metadata": {"name": "new"}}, "POST")
        path = f"/apis/wgpolicyk8s.io/v1alpha2/namespaces/{last}/policyreports/{new['metadata']['uid']}"
        started = time.monotonic()
        while "results" not in server.call(path) and kanon.cpu_seconds():
            time.sleep(0.01)
        waited, rescanned = time.monotonic() - started, server.writes()[REPORTS_CHANGED]
        server.await_writes(REPORTS_CHANGED, total)
        print(
            f"  {total:,} reports, written once, in {first.cpu_seconds:.1f} CPU s and {first.mebibytes} MiB. "
            f"{rescanned:,} into a rescan, a new Pod had waited {waited:.2f} s",
            file=sys.stderr,
        )
        return settled(kanon)


def hold(controllers: Controllers, role: str, documents: list[Json], statuses: str) -> Cost:
    with controllers.running(role, documents) as (server, kanon):
        server.await_writes("Create leases 201", 1)
        if role == "admission":
            server.await_writes(f"Update {statuses}/status 200", len(documents))
        return settled(kanon)


def copies(role: str, controllers: Controllers, count: int) -> Cost:
    return hold(controllers, role, controllers.copies(count), "clusterpolicies")


def cel_copies(role: str, controllers: Controllers, count: int) -> Cost:
    return hold(controllers, role, controllers.copies(count, "pod-security-vpol"), "validatingpolicies")


def distinct(role: str, controllers: Controllers, count: int) -> Cost:
    """No two have a rule, a message or a description in common."""
    documents = controllers.copies(count)
    for policy in documents:
        name = policy["metadata"]["name"]
        annotations = policy["metadata"]["annotations"]
        policy["metadata"]["annotations"] = annotations | {"policies.kyverno.io/title": name}
        for rule in policy["spec"]["rules"]:
            rule["validate"]["message"] = f"{name}: {rule['validate'].get('message', '')}"
    return hold(controllers, role, documents, "clusterpolicies")


def namespaced(role: str, controllers: Controllers, count: int) -> Cost:
    placed = ({"kind": "Policy", "metadata": {"name": "p", "namespace": f"team-{it}"}} for it in range(count))
    return hold(controllers, role, [classic(LABELLED) | it for it in placed], "policies")


def changes(controllers: Controllers, count: int) -> Cost:
    """Beside 1,000 others. Each has taken effect before the next is made."""
    ready = "Update clusterpolicies/status 200"
    with controllers.running("admission", controllers.copies(1000)) as (server, kanon):
        server.await_writes(ready, 1000)
        before = settled(kanon)
        for number in range(count):
            policy = classic(LABELLED, name=f"p{number}")
            server.call(policies.collection(policy), policy, "POST")
            while "status" not in server.call(f"{policies.collection(policy)}/p{number}") and kanon.cpu_seconds():
                time.sleep(0.01)
        return Cost(kanon.cpu_seconds() - before.cpu_seconds, kanon.peak_mib)


def until(role: str, write: str, given: Callable[[int], Iterable[Json]]) -> Callable[[Controllers, int], Cost]:
    """A job that is done once `write` has been made as many times as its size."""

    def job(controllers: Controllers, count: int) -> Cost:
        with controllers.running(role, given(count)) as (server, kanon):
            server.await_writes(write, count)
            return settled(kanon)

    return job


def teams(count: int) -> list[Json]:
    return [namespace(f"team-{it}") for it in range(count)]


def excepted(count: int) -> list[Json]:
    return [classic(LABELLED), *map(exception, range(count)), *pods(count)]


def cel_excepted(count: int) -> list[Json]:
    return [cel("ValidatingPolicy", validations=FALSE), *map(cel_exception, range(count)), *pods(count)]


def native(number: int) -> Json:
    autogen = {"validatingAdmissionPolicy": {"enabled": True}, "podControllers": {"controllers": []}}
    return cel("ValidatingPolicy", f"p{number}", validations=FALSE, autogen=autogen)


def config_map(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}}


def cloned(count: int) -> list[Json]:
    target = {"apiVersion": "v1", "kind": "ConfigMap", "name": "c", "namespace": "{{request.object.metadata.name}}"}
    clone = {"generateExisting": True, "synchronize": True, "clone": {"name": "c", "namespace": "default"}}
    rule = {"match": match(kinds=["Namespace"], names=["team-*"]), "generate": target | clone}
    return [classic(rule), config_map("c"), *teams(count)]


def targeted(count: int) -> list[Json]:
    mutate = {
        "mutateExistingOnPolicyUpdate": True,
        "targets": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default"}],
        "patchStrategicMerge": {"metadata": {"labels": {"a": "b"}}},
    }
    rule = {"match": match(kinds=["Namespace"], names=["default"]), "mutate": mutate}
    return [classic(rule), *(config_map(f"c{it}") for it in range(count))]


def global_entry(number: int) -> Json:
    listed = {"group": "", "version": "v1", "resource": "configmaps", "namespace": f"team-{number}"}
    head = {"apiVersion": "kyverno.io/v2alpha1", "kind": "GlobalContextEntry", "metadata": {"name": f"g{number}"}}
    return head | {"spec": {"kubernetesResource": listed}}


def expired(number: int) -> Json:
    labels = {"cleanup.kyverno.io/ttl": "2020-01-01"}
    return pod() | {"metadata": {"name": f"pod-{number}", "namespace": "default", "labels": labels}}


def overdue(home: str) -> Json:
    metadata = {"name": "c", "namespace": home, "creationTimestamp": LONG_AGO}
    head = {"apiVersion": "kyverno.io/v2", "kind": "CleanupPolicy", "metadata": metadata}
    return head | {"spec": {"match": match(), "schedule": "0 0 1 1 *"}, "status": {"lastExecutionTime": LONG_AGO}}


def results(controllers: Controllers, count: int) -> Cost:
    with controllers.running("reports", [*many(count), *pods(30)]) as (server, kanon):
        server.await_writes(REPORTS_CREATED, 30)
        return settled(kanon)


# For each role and dimension: the usual size, the write that each item causes, and the objects.
WRITES: dict[tuple[str, str], tuple[int, str, Callable[[int], Iterable[Json]]]] = {
    ("admission", "exceptions"): (1000, "Update policyexceptions/status 200", excepted),
    ("admission", "CEL exceptions"): (1000, "Update policyexceptions/status 200", cel_excepted),
    ("admission", "policies with a webhook each"): (
        200,
        "Update validatingpolicies/status 200",
        lambda n: map(conditional, range(n)),
    ),
    ("admission", "native policies"): (200, "Patch validatingpolicies/status 200", lambda n: map(native, range(n))),
    ("admission", "global context entries"): (
        30,
        "Update globalcontextentries/status 200",
        lambda n: map(global_entry, range(n)),
    ),
    ("reports", "exceptions"): (1000, REPORTS_CREATED, excepted),
    ("reports", "CEL exceptions"): (1000, REPORTS_CREATED, cel_excepted),
    ("reports", "teams with a CEL policy and a Pod"): (
        500,
        REPORTS_CREATED,
        lambda n: [*map(for_team, range(n)), *in_namespaces(n)],
    ),
    ("background", "namespaces to generate in"): (
        500,
        "Create networkpolicies 201",
        lambda n: [classic(DEFAULT_DENY), *teams(n)],
    ),
    ("background", "namespaces to clone into"): (500, "Create configmaps 201", cloned),
    ("background", "targets of a mutation"): (500, "Update configmaps 200", targeted),
    ("cleanup", "expired objects"): (1000, DELETED, lambda n: map(expired, range(n))),
    ("cleanup", "objects under a policy"): (500, DELETED, lambda n: [overdue("default"), *pods(n)]),
    ("cleanup", "namespaces with a policy"): (
        500,
        DELETED,
        lambda n: [*(overdue(f"team-{it}") for it in range(n)), *in_namespaces(n)],
    ),
}
JOBS: dict[str, tuple[int, Callable[[Controllers, int], Cost]]] = {
    **{
        f"{role}: {dimension}": (size, partial(job, role))
        for role in ("admission", "reports")
        for dimension, size, job in (
            ("copies of policies", 1000, copies),
            ("copies of CEL policies", 1000, cel_copies),
            ("distinct policies", 1000, distinct),
            ("namespaces with a policy", 500, namespaced),
        )
    },
    "admission: policy changes": (5, changes),
    "background: copies of policies": (1000, partial(copies, "background")),
    **{f"{role}: {name}": (size, until(role, write, given)) for (role, name), (size, write, given) in WRITES.items()},
    "reports: results in a report": (90, results),
    "reports: Pods to scan, with owners and namespaces": (15_000, scan),
}
