"""The sets of policies that the benchmarks take from the public library."""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import yaml
from control_plane import Api, Json, kubectl

NATIVE = "admissionregistration.k8s.io/v1"
# What a leader writes. Kyverno's other replicas apply no policy that lacks it.
CONDITION = {"reason": "Succeeded", "message": "Ready", "lastTransitionTime": "2026-01-01T00:00:00Z"}
READY = {"conditions": [{"type": "Ready", "status": "True"} | CONDITION]}
# Anything that reads the cluster, a registry or a service, or that writes to the cluster.
LOOKUP = re.compile(
    r'"(apiCall|globalReference|imageRegistry)":|"configMap": \{"name'
    r'|"(verifyImages|manifests|paramKind|generate|targets|targetMatchConstraints)":'
    r"|\b(resource|http|image|globalContext)\.(Get|List|Post|Client)|\bauthorizer\."
)


def read(folder: Path) -> Iterator[tuple[Path, Json]]:
    """In the library, a policy's file is named after its folder."""
    for path in sorted(folder.rglob("*.yaml")):
        if path.stem == path.parent.name and not any(part.startswith(".") for part in path.relative_to(folder).parts):
            yield from ((path, it) for it in yaml.load_all(path.read_text(), yaml.CSafeLoader) if it)


def enforced(policy: Json) -> Json:
    """A rule that only audits may be left until after the answer, where no latency would show it."""
    policy = copy.deepcopy(policy)
    spec = policy["spec"]
    if policy["kind"] == "ValidatingPolicy":
        spec["validationActions"] = ["Deny"]
    for rule in spec.get("rules", []):
        if "validate" in rule:
            spec["validationFailureAction"] = rule["validate"]["failureAction"] = "Enforce"
    return policy


def renamed(policy: Json, prefix: str) -> Json:
    name = f"{prefix}-{policy['metadata']['name']}"
    return copy.deepcopy(policy) | {"metadata": policy["metadata"] | {"name": name}}


def pod_security(library: Path, folder: str = "pod-security") -> list[Json]:
    return [policy for level in ("baseline", "restricted") for _, policy in read(library / folder / level)]


def subjects(policy: Json) -> set[str]:
    """The kinds that a classic policy matches, with their API versions, or the resources that a CEL one does."""
    spec = policy["spec"]
    matches = [rule["match"] for rule in spec.get("rules", [])]
    filters = [it for match in matches for it in (match, *match.get("any", []), *match.get("all", []))]
    kinds = [kind for it in filters for kind in it.get("resources", {}).get("kinds", [])]
    plurals = [name for rule in spec.get("matchConstraints", {}).get("resourceRules", []) for name in rule["resources"]]
    names = re.findall(r"\b[A-Z]\w+|[a-z][\w.-]*/v\d\w*(?=/)", " ".join(kinds))
    return {*names, *(name.split("/")[0] for name in plurals)} - {"*"}


def without_lookups(library: Path) -> list[Json]:
    """Those for a kind that the cluster lacks are left out too, since Kyverno keeps busy looking for it."""
    served = set((kubectl("api-resources", "--no-headers") + kubectl("api-versions")).split())
    kinds = ("ClusterPolicy", "ValidatingPolicy", "MutatingPolicy")
    wanted = (it for _, it in read(library) if it["kind"] in kinds and not LOOKUP.search(json.dumps(it["spec"])))
    wanted = (it for it in wanted if subjects(it) <= served)
    # Names repeat from folder to folder, and may not be longer than a label.
    numbered = [renamed(policy, f"{number:03}") for number, policy in enumerate(wanted)]
    for policy in numbered:
        policy["metadata"]["name"] = policy["metadata"]["name"][:63].rstrip("-")
    return numbered


def for_namespace(policy: Json, namespace: str) -> Json:
    policy = renamed(policy, namespace)
    if "matchConstraints" in policy["spec"]:
        policy["spec"]["matchConstraints"] |= only_in(namespace)
    for rule in policy["spec"].get("rules", []):
        for selector in rule["match"]["any"]:
            selector["resources"]["namespaces"] = [namespace]
    return policy


def for_other_teams(policies: Sequence[Json], numbers: range) -> list[Json]:
    """Copies of `policies`, as if each team had its own."""
    return [for_namespace(policies[n % len(policies)], f"team-{n // len(policies)}") for n in numbers]


def only_in(namespace: str) -> Json:
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}


def as_native(policy: Json, namespace: str) -> list[Json]:
    """A ValidatingPolicy's expressions as a ValidatingAdmissionPolicy, with its binding."""
    name = policy["metadata"]["name"]
    fields = ("matchConstraints", "matchConditions", "variables", "validations")
    specs = {
        "ValidatingAdmissionPolicy": {key: value for key, value in policy["spec"].items() if key in fields},
        "ValidatingAdmissionPolicyBinding": {
            "policyName": name,
            "validationActions": ["Deny"],
            "matchResources": only_in(namespace),
        },
    }
    return [{"apiVersion": NATIVE, "kind": kind, "metadata": {"name": name}, "spec": it} for kind, it in specs.items()]


def collection(policy: Json) -> str:
    return f"/apis/{policy['apiVersion']}/{re.sub('y$', 'ie', policy['kind'].lower())}s"


def create(policies: Sequence[Json], status: Json | None = None) -> None:
    def create_some(some: Sequence[Json]) -> None:
        api = Api()
        for policy in some:
            api.call(collection(policy), policy)
            if status:
                api.call(f"{collection(policy)}/{policy['metadata']['name']}/status", {"status": status}, "PATCH")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create_some, [policies[first::4] for first in range(4)]))


@contextmanager
def installed(policies: Sequence[Json]) -> Iterator[None]:
    """At the end, every policy of these kinds is deleted."""
    create(policies)
    yield
    for path in set(map(collection, policies)):
        # The API server gives up on a large collection after a minute, having deleted part of it.
        while Api().count(path):
            status, text = Api().send("DELETE", path)
            if status not in (200, 504):
                raise RuntimeError(f"{path}: {text}")
