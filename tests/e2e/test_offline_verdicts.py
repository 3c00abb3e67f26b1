"""For the library's own manifests, `kanon explain` without a cluster says what a dry run on the API server does."""

import base64
import collections
import concurrent.futures
import http.client
import json
import os
import re
import ssl
import subprocess
import threading
from pathlib import Path

import cluster
import pytest
import yaml
from cluster import CORPUS, RELEASE_BINARY, kubectl

pytestmark = pytest.mark.corpus
CHART_BINARY = RELEASE_BINARY
NAMESPACE = "shop"
# All of them take several minutes.
STEP = 1 if os.environ.get("KANON_ALL_MANIFESTS") else 5
CLASSIC = ["pod-security", "best-practices"]
FAMILIES = {
    "classic": CLASSIC,
    "validate.cel": [f"{it}-cel" for it in CLASSIC],
    "CEL kinds": [f"{it}-vpol" for it in CLASSIC] + ["best-practices-mpol"],
}


def documents(path):
    try:
        found = list(yaml.load_all(path.read_text(encoding="utf-8"), Loader=yaml.CSafeLoader))
    except yaml.YAMLError:
        return []
    return [it for it in found if isinstance(it, dict) and isinstance(it.get("metadata"), dict)]


class ApiServer:
    """Dry runs over kept connections: there are too many for kubectl."""

    def __init__(self, folder):
        config = json.loads(kubectl("config", "view", "--raw", "--flatten", "--minify", "-o", "json").stdout)
        user, server = config["users"][0]["user"], config["clusters"][0]["cluster"]
        self.host = server["server"].removeprefix("https://")
        self.context = ssl.create_default_context()
        self.context.check_hostname, self.context.verify_mode = False, ssl.CERT_NONE
        self.headers = {"Content-Type": "application/json"}
        if "token" in user:
            self.headers["Authorization"] = f"Bearer {user['token']}"
        else:
            keys = [base64.b64decode(user[it]) for it in ["client-certificate-data", "client-key-data"]]
            (folder / "client.pem").write_bytes(b"\n".join(keys))
            self.context.load_cert_chain(folder / "client.pem")
        self.local = threading.local()
        self.paths = {}
        for line in kubectl("api-resources", "--verbs=create", "--no-headers").stdout.splitlines():
            plural, *_, version, namespaced, kind = line.split()
            if "kyverno" not in version and "wgpolicy" not in version:
                root = "/api/v1" if version == "v1" else f"/apis/{version}"
                self.paths[version, kind] = (root + ("/namespaces/{}" if namespaced == "true" else ""), plural)

    def refusal(self, manifest):
        if not hasattr(self.local, "connection"):
            self.local.connection = http.client.HTTPSConnection(self.host, context=self.context)
        root, plural = self.paths[manifest["apiVersion"], manifest["kind"]]
        path = f"{root.format(manifest['metadata'].get('namespace'))}/{plural}?dryRun=All&fieldValidation=Ignore"
        self.local.connection.request("POST", path, json.dumps(manifest, default=str), self.headers)
        response = self.local.connection.getresponse()
        body = response.read()
        return json.loads(body)["message"] if response.status >= 400 else ""

    def refusals(self, manifests):
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            return list(pool.map(self.refusal, manifests))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return ApiServer(tmp_path_factory.mktemp("client"))


@pytest.fixture(scope="module")
def manifests(chart, server):
    """Each distinct manifest of a built-in kind that the server takes while there is no policy."""
    distinct = {}
    for path in sorted(it for it in CORPUS.rglob("*.y*ml") if it.is_file()):
        for it in documents(path):
            kind = (str(it.get("apiVersion")), str(it.get("kind")))
            if kind in server.paths and "ustomResourceDefinition" not in kind[1] and "AdmissionPolicy" not in kind[1]:
                it["metadata"]["name"] = "sample"
                if "{}" in server.paths[kind][0]:
                    it["metadata"]["namespace"] = (
                        NAMESPACE if it["metadata"].get("namespace", "default") != "default" else "default"
                    )
                else:
                    it["metadata"].pop("namespace", None)
                distinct[json.dumps(it, default=str)] = None
    kubectl("create", "namespace", NAMESPACE)
    for namespace in [NAMESPACE, "default"]:
        cluster.eventually(lambda namespace=namespace: cluster.get("serviceaccount", "default", "-n", namespace))
    every = [json.loads(it) for it in distinct][::STEP]
    valid = [it for it, refusal in zip(every, server.refusals(every), strict=True) if not refusal]
    print(f"{len(every)} distinct manifests, of which the API server takes {len(valid)}")
    assert len(valid) * STEP > 4000
    return valid


def enforced(folders):
    """The policies that validate or mutate. One with match conditions gets a webhook of its own, which would race."""
    for path in sorted(path for folder in folders for path in (CORPUS / "policies" / folder).rglob("*.yaml")):
        is_policy = path.stem == path.parent.name and not any(part.startswith(".") for part in path.parts[-3:])
        for policy in documents(path) if is_policy else []:
            spec = policy["spec"]
            if policy["kind"] == "ValidatingPolicy":
                spec["validationActions"] = ["Deny"]
            if policy["kind"] == "ClusterPolicy":
                spec["validationFailureAction"] = "Enforce"
                for rule in spec["rules"]:
                    rule.get("validate", {}).pop("failureAction", None)
            if not any("generate" in rule for rule in spec.get("rules", [])):
                spec |= {"background": False} if "rules" in spec else {"evaluation": {"background": {"enabled": False}}}
                yield policy


def explained(policies, manifests, folder: Path):
    (folder / "policies.yaml").write_text(yaml.safe_dump_all(policies))
    (folder / "manifests.yaml").write_text("\n---\n".join(json.dumps(it) for it in manifests))
    command = [RELEASE_BINARY, "explain", folder / "policies.yaml", "-r", folder / "manifests.yaml", "-o", "json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def refusing(explanation):
    results = (
        (it["name"], result) for it in explanation["policies"] for rule in it["rules"] for result in rule["results"]
    )
    return {name for name, result in results if result["refuses"]}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_same_policies_refuse_or_explain_says_why_not(family, server, manifests, tmp_path):
    policies = list(enforced(FAMILIES[family]))
    cluster.apply(policies)
    for policy in policies:
        cluster.await_ready(policy["kind"], policy["metadata"]["name"])
    names = {it["metadata"]["name"] for it in policies}
    refusals = server.refusals(manifests)
    kubectl("delete", "clusterpolicies,validatingpolicies,mutatingpolicies", "--all")

    causes, unexplained = collections.Counter(), []
    for manifest, refusal, offline in zip(manifests, refusals, explained(policies, manifests, tmp_path), strict=True):
        there = names & {
            a or b for a, b in re.findall(r"^([\w-]+):$|Policy ([\w-]+) (?:failed|error)", refusal, re.MULTILINE)
        }
        here, on_server = refusing(offline), offline["onServer"]
        if on_server:
            causes.update({re.sub(r"\S*\.(\w+(?: to|,)?)", r"\1", it) for it in on_server["changes"]})
            causes[f"filtered by {on_server['filteredBy']}"] += 1
            here |= {it.split()[1] for it in on_server["failing"]}
            here -= {it.split()[1] for it in on_server["passing"]}
            causes["another policy refuses"] += 1
            causes["another verdict"] += on_server["refused"] != offline["refused"]
        causes["refused"] += bool(refusal)
        if here != there or bool(refusal) != (on_server or offline)["refused"]:
            unexplained.append(
                f"only offline {here - there}, only there {there - here}: {json.dumps(manifest)} {refusal[:200]}"
            )
    print(f"{family}: {len(policies)} policies, {dict(causes)}")
    assert 0 < causes["refused"] < len(manifests)
    assert not unexplained, f"{len(unexplained)} differ:\n" + "\n".join(unexplained[:20])
