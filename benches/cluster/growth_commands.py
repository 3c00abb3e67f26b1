"""The command line's jobs for growth.py. Each writes its input of a given size, and gives its arguments."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import policies
from control_plane import Json
from process import Cost

MAX_CPU_SECONDS = 60
APPLY = ["apply", "--exceptions-within-policies"]
LABELLED = {"validate": {"failureAction": "Enforce", "pattern": {"metadata": {"labels": {"team": "?*"}}}}}
FALSE, NOTHING = [{"expression": "false"}], [{"expression": "generator.Apply('default', [])"}]
CONTAINERS, VOLUMES = "request.object.spec.containers", "request.object.spec.volumes"


@dataclass(frozen=True)
class Inputs:
    folder: Path
    library: Path

    def write(self, name: str, documents: Iterable[Json]) -> str:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n---\n".join(map(json.dumps, documents)))
        return name

    def both(self, rules: Iterable[Json], objects: Iterable[Json]) -> list[str]:
        return [self.write("policies.yaml", rules), "-r", self.write("objects.yaml", objects)]

    def pod_security(self, folder: str = "pod-security") -> list[Json]:
        return list(map(policies.enforced, policies.pod_security(self.library, folder)))

    def from_library(self, folder: str) -> list[Json]:
        return [policy for _, policy in policies.read(self.library / folder)]


Job = Callable[[Inputs, int], list[str]]


@dataclass(frozen=True)
class Commands:
    kanon: Path
    library: Path

    def measure(self, job: Job, size: int) -> Cost:
        """Goes through GNU time, since a child's peak memory would otherwise start from this process's."""
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile("r") as memory:
            arguments = job(Inputs(Path(folder), self.library), size)
            command = ["time", "--format=%M", f"--output={memory.name}", "prlimit", f"--cpu={MAX_CPU_SECONDS}"]
            with Path(folder, "output").open("w+b") as output:
                child = subprocess.Popen([*command, self.kanon, *arguments], cwd=folder, stdout=output, stderr=output)
                _, status, usage = os.wait4(child.pid, 0)
                output.seek(0)
                text = output.read()
            # A job that ends early would seem to grow well.
            if os.waitstatus_to_exitcode(status) > 1 or text.startswith(b"error: ") or b"exceeded the limit" in text:
                sys.exit(f"kanon {' '.join(arguments)}, at size {size}: {text[:500]!r}")
            return Cost(usage.ru_utime + usage.ru_stime, int(memory.read().split()[-1]) / 1024)


def match(**resources: object) -> Json:
    return {"any": [{"resources": {"kinds": ["Pod"]} | resources}]}


def classic(*bodies: Json, name: str = "p") -> Json:
    rules = [{"name": f"r{number}", "match": match()} | body for number, body in enumerate(bodies)]
    return {
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": name},
        "spec": {"rules": rules},
    }


def cel(kind: str, name: str = "p", **spec: object) -> Json:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    body = {"matchConstraints": {"resourceRules": [rule]}} | spec
    return {"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": {"name": name}, "spec": body}


def conditional(number: int, kind: str = "ValidatingPolicy", **spec: object) -> Json:
    conditions = [{"name": "app", "expression": f"object.metadata.name == 'pod-{number}'"}]
    return cel(kind, f"p{number}", matchConditions=conditions, **(spec or {"validations": FALSE}))


def for_team(number: int) -> Json:
    return policies.for_namespace(cel("ValidatingPolicy", validations=FALSE), f"team-{number}")


def with_variables(count: int) -> Json:
    variables = [{"name": f"v{it}", "expression": "object.metadata.name"} for it in range(count)]
    validations = [{"expression": f"variables.v{it} != ''"} for it in range(count)]
    return cel("ValidatingPolicy", variables=variables, validations=validations + FALSE)


def with_entries(count: int) -> Json:
    conditions = [{"key": "{{" + f"v{it}" + "}}", "operator": "Equals", "value": it} for it in range(count)]
    context = [{"name": f"v{it}", "variable": {"value": it}} for it in range(count)]
    return {"context": context, "validate": {"deny": {"conditions": {"all": conditions}}}}


def exception(number: int, policy: str = "p") -> Json:
    spec = {"exceptions": [{"policyName": policy, "ruleNames": ["r0"]}], "match": match(names=[f"pod-{number}"])}
    metadata = {"name": f"e{number}", "namespace": "default"}
    return {"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata, "spec": spec}


def cel_exception(number: int) -> Json:
    conditions = [{"name": "name", "expression": f"object.metadata.name == 'pod-{number}'"}]
    spec = {"policyRefs": [{"kind": "ValidatingPolicy", "name": "p"}], "matchConditions": conditions}
    return {"apiVersion": "policies.kyverno.io/v1", "kind": "PolicyException", "spec": spec} | named(number)


def pod(number: int = 0, containers: int = 1, volumes: int = 0, labels: int = 0) -> Json:
    mounts = [{"name": f"v{it}", "mountPath": f"/{it}"} for it in range(volumes)]
    spec = {
        "containers": [{"name": f"c{it}", "image": f"app:{it}", "volumeMounts": mounts} for it in range(containers)],
        "volumes": [{"name": f"v{it}", "emptyDir": {}} for it in range(volumes)],
    }
    metadata = {"name": f"pod-{number}", "namespace": "default", "labels": {f"l{it}": "a" for it in range(labels)}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def pods(count: int) -> list[Json]:
    return list(map(pod, range(count)))


def many(count: int, body: Json = LABELLED) -> list[Json]:
    return [classic(body, name=f"p{number}") for number in range(count)]


def deny(key: str, operator: str, value: object) -> Json:
    return {"validate": {"deny": {"conditions": {"all": [{"key": key, "operator": operator, "value": value}]}}}}


def label(number: int) -> Json:
    return {"mutate": {"patchStrategicMerge": {"metadata": {"labels": {f"l{number}": "a"}}}}}


def json_patch(operations: Iterable[Json]) -> Json:
    return {"patchesJson6902": json.dumps(list(operations))}


def suite(inputs: Inputs, rows: int) -> list[str]:
    rules, _, objects = inputs.both([classic(LABELLED)], pods(rows))
    row = {"policy": "p", "rule": "r0", "kind": "Pod", "result": "fail"}
    results = [row | {"resources": [f"pod-{number}"]} for number in range(rows)]
    head = {"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Test", "metadata": {"name": "t"}}
    inputs.write("kyverno-test.yaml", [head | {"policies": [rules], "resources": [objects], "results": results}])
    return ["."]


def report(number: int, results: Iterable[Json]) -> Json:
    namespace = f"team-{number // 10}"
    head = {"apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": "PolicyReport"}
    scope = {"kind": "Pod", "name": f"pod-{number}", "namespace": namespace, "uid": f"u{number}"}
    return head | {"metadata": {"name": f"u{number}", "namespace": namespace}, "scope": scope, "results": list(results)}


def excepted_reports(inputs: Inputs, count: int) -> list[str]:
    skip = {"policy": "p", "rule": "r0", "result": "skip"}
    reports = (report(it, [skip | {"properties": {"exceptions": f"e{it}"}}]) for it in range(count))
    return [inputs.write("r.yaml", reports), inputs.write("p.yaml", [classic(LABELLED), *map(exception, range(count))])]


def failing_reports(inputs: Inputs, count: int) -> list[str]:
    reports = (report(it, [{"policy": f"p{it}", "rule": "r0", "result": "fail"}]) for it in range(count))
    return [inputs.write("r.yaml", reports), inputs.write("p.yaml", many(count))]


def in_namespaces(count: int) -> list[Json]:
    namespaces = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"team-{it}"}} for it in range(count)]
    return namespaces + [pod() | {"metadata": {"name": "pod", "namespace": f"team-{it}"}} for it in range(count)]


def in_files(inputs: Inputs, count: int) -> list[str]:
    for number in range(count):
        inputs.write(f"objects/{number % 100}/{number}.yaml", [pod(number)])
    return [inputs.write("policies.yaml", [classic(LABELLED)]), "objects"]


def command(*words: str, given: Job) -> Job:
    """`check` takes the objects beside the policies, and the others after `-r`."""
    return lambda inputs, size: [*words, *(it for it in given(inputs, size) if words[0] != "check" or it != "-r")]


# What is judged, with its usual size.
ADMISSIONS: dict[str, tuple[int, Job]] = {
    "objects": (1000, lambda it, n: it.both([classic(LABELLED)], pods(n))),
    "namespaces": (500, lambda it, n: it.both([classic(LABELLED)], in_namespaces(n))),
    "policies": (300, lambda it, n: it.both(many(n), pods(1))),
    "policies with a webhook each": (300, lambda it, n: it.both(list(map(conditional, range(n))), pods(10))),
    "policies for a team each": (300, lambda it, n: it.both(list(map(for_team, range(n))), pods(10))),
    "generating policies": (
        300,
        lambda it, n: it.both([conditional(k, "GeneratingPolicy", generate=NOTHING) for k in range(n)], pods(3)),
    ),
    "context entries": (100, lambda it, n: it.both([classic(with_entries(n))], pods(1))),
    "CEL variables": (100, lambda it, n: it.both([with_variables(n)], pods(1))),
    "rules": (100, lambda it, n: it.both([classic(*[LABELLED] * n)], pods(10))),
    "containers": (200, lambda it, n: it.both(it.pod_security(), [pod(containers=n)])),
    "containers, CEL": (200, lambda it, n: it.both(it.pod_security("pod-security-vpol"), [pod(containers=n)])),
    "exceptions": (1000, lambda it, n: it.both([classic(LABELLED), *map(exception, range(n))], pods(1))),
    "policies with exceptions": (
        300,
        lambda it, n: it.both([*many(n), *(exception(0, f"p{k}") | named(k) for k in range(n))], pods(1)),
    ),
    "mutated containers": (
        200,
        lambda it, n: it.both(it.from_library("other/add-default-resources"), [pod(containers=n)]),
    ),
}


def named(number: int) -> Json:
    return {"metadata": {"name": f"e{number}", "namespace": "default"}}


PULL_POLICY = {"op": "add", "path": "/spec/containers/{{elementIndex}}/imagePullPolicy", "value": "Always"}
APPLY_CONFIGURATION = (
    "Object{spec: Object.spec{containers: object.spec.containers.map("
    "c, Object.spec.containers{name: c.name, imagePullPolicy: 'Always'})}}"
)
# What the engine does with one large object or policy.
EVALUATIONS: dict[str, tuple[int, Job]] = {
    "list items in a condition": (
        2000,
        lambda it, n: it.both(
            [classic(deny("{{" + CONTAINERS + "[].volumeMounts[].name}}", "AnyNotIn", "{{" + VOLUMES + "[].name}}"))],
            [pod(volumes=n)],
        ),
    ),
    "labels under a wildcard": (
        5000,
        lambda it, n: it.both(
            [classic({"validate": {"pattern": {"metadata": {"labels": {"l*": "?*"}}}}})], [pod(labels=n)]
        ),
    ),
    "containers under podSecurity": (
        500,
        lambda it, n: it.both([classic({"validate": {"podSecurity": {"level": "restricted"}}})], [pod(containers=n)]),
    ),
    "operations of a JSON patch": (
        500,
        lambda it, n: it.both(
            [
                classic(
                    {
                        "mutate": json_patch(
                            {"op": "add", "path": f"/metadata/labels/k{k}", "value": "a"} for k in range(n)
                        )
                    }
                )
            ],
            pods(1),
        ),
    ),
    "JSON patches in a foreach": (
        500,
        lambda it, n: it.both(
            [classic({"mutate": {"foreach": [{"list": CONTAINERS} | json_patch([PULL_POLICY])]}})], [pod(containers=n)]
        ),
    ),
    "containers in an apply configuration": (
        500,
        lambda it, n: it.both(
            [
                cel(
                    "MutatingPolicy",
                    mutations=[
                        {"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": APPLY_CONFIGURATION}}
                    ],
                )
            ],
            [pod(containers=n)],
        ),
    ),
    "mutating rules": (50, lambda it, n: it.both([classic(*map(label, range(n)))], pods(10))),
    "objects with an exception each": (
        1000,
        lambda it, n: it.both([classic(LABELLED), *map(exception, range(n))], pods(n)),
    ),
    "objects with a CEL exception each": (
        500,
        lambda it, n: it.both([cel("ValidatingPolicy", validations=FALSE), *map(cel_exception, range(n))], pods(n)),
    ),
}
JOBS: dict[str, tuple[int, Job]] = {
    **{
        f"{name}: {dimension}": (size, command(name, *flags, given=job))
        for name, *flags in (APPLY, ["check"], ["explain"], ["impact"])
        for dimension, (size, job) in ADMISSIONS.items()
    },
    **{f"apply: {dimension}": (size, command(*APPLY, given=job)) for dimension, (size, job) in EVALUATIONS.items()},
    **{
        f"{' '.join(words)}: {dimension}": (ADMISSIONS[dimension][0], command(*words, given=ADMISSIONS[dimension][1]))
        for words in (("apply", "--policy-report"), ("check", "-o", "sarif"), ("exception", "--all"))
        for dimension in ("objects", "policies")
    },
    "check: files": (500, command("check", given=in_files)),
    "test: rows": (500, command("test", given=suite)),
    "report: exceptions": (1000, command("report", given=excepted_reports)),
    "report: results, policies and namespaces": (500, command("report", given=failing_reports)),
    "lint: policies": (300, lambda it, n: ["lint", it.write("p.yaml", many(n))]),
    "lint: rules": (100, lambda it, n: ["lint", it.write("p.yaml", [classic(*[LABELLED] * n)])]),
    "lint: exceptions": (
        500,
        lambda it, n: ["lint", it.write("p.yaml", [classic(LABELLED), *map(exception, range(n))])],
    ),
    "convert: policies": (2, lambda it, n: ["convert", it.write("p.yaml", many(n))]),
    "probe: policies": (5, lambda it, n: ["probe", it.write("p.yaml", many(n))]),
}
