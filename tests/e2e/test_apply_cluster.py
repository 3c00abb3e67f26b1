"""`kanon apply --cluster` and `kanon migrate`, on a cluster in which kanon does not run."""

import json
import subprocess

import cluster
import pytest
from cluster import KANON, kubectl

WIDGETS = "widgets.example.com"
POLICY = """
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: tiers}
spec:
  rules:
  - name: tier
    match:
      any:
      - resources: {kinds: [ConfigMap], names: [app-*], namespaceSelector: {matchLabels: {tenant: "yes"}}}
    context:
    - {name: allowed, configMap: {namespace: default, name: allowed}}
    - {name: tenant, apiCall: {urlPath: "/api/v1/namespaces/{{request.namespace}}", jmesPath: metadata.name}}
    validate:
      message: "{{tenant}} needs {{allowed.data.tier}}"
      pattern: {data: {tier: "{{allowed.data.tier}}"}}
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata: {name: namespaces}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE]}]
    objectSelector: {matchLabels: {tenant: "yes"}}
  validations:
  - expression: >-
      size(resource.List("v1", "configmaps", object.metadata.name, {"app": "yes"}).items) > 1
"""


@pytest.fixture(scope="module", autouse=True)
def objects():
    kubectl("create", "configmap", "allowed", "--from-literal=tier=gold")
    for namespace, tiers in {"one": ["gold", "gold", "lead"], "two": ["lead"], "other": ["lead"]}.items():
        kubectl("create", "namespace", namespace)
        for number, tier in enumerate(tiers):
            kubectl("create", "configmap", "-n", namespace, f"app-{number}", f"--from-literal=tier={tier}")
            kubectl("label", "configmap", "-n", namespace, f"app-{number}", "app=yes")
    kubectl("label", "namespace", "one", "two", "tenant=yes")


def apply(*flags, policy=POLICY):
    command = [KANON, "apply", "-", "--cluster", *flags]
    return subprocess.run(command, input=policy, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("flags", "summary"),
    [
        ([], "pass: 3, fail: 3,"),
        (["--batch-size=1"], "pass: 3, fail: 3,"),
        (["-n", "one"], "pass: 2, fail: 1,"),
        (["--cluster-wide-resources"], "pass: 1, fail: 1,"),
        (["--cluster-wide-resources", "-n", "two"], "pass: 1, fail: 2,"),
        (["-r", "app-2"], "pass: 0, fail: 1,"),
    ],
)
def test_the_flags_choose_what_is_read(flags, summary):
    done = apply(*flags)
    assert (done.returncode, done.stderr) == (1, "")
    assert f"{summary} warn: 0, error: 0" in done.stdout


def test_lookups_go_to_the_cluster():
    assert "two needs gold" in apply("-n", "two").stdout


def test_a_policy_cannot_create_an_object():
    post = """{
        urlPath: /api/v1/namespaces/default/configmaps, method: POST,
        data: [{key: metadata, value: {name: planted}}], jmesPath"""
    done = apply(
        "-n", "two", policy=POLICY.replace('{urlPath: "/api/v1/namespaces/{{request.namespace}}", jmesPath', post)
    )
    assert "planted needs gold" in done.stdout
    assert "planted" not in [it["metadata"]["name"] for it in cluster.items("configmaps")]


def test_a_name_that_is_not_there_is_an_error():
    done = apply("-r", "absent")
    assert done.returncode == 1
    assert "absent not found in cluster" in done.stderr


def test_a_wrong_context_is_an_error():
    done = apply("--context", "absent")
    assert done.returncode == 1
    assert "cannot connect to the cluster" in done.stderr


def migrate(name):
    return subprocess.run([KANON, "migrate", "--resource", name], capture_output=True, text=True, check=False)


def stored_versions():
    """The version in which etcd holds each Widget."""
    stored = subprocess.check_output(["etcdctl", "get", "--prefix", "--print-value-only", "/registry/example.com/"])
    return [json.loads(line)["apiVersion"] for line in stored.splitlines() if line]


def define_widgets(storage):
    schema = {"openAPIV3Schema": {"type": "object"}}
    versions = [{"name": name, "served": True, "storage": name == storage, "schema": schema} for name in ["v1", "v2"]]
    spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    cluster.apply(head | {"metadata": {"name": WIDGETS}, "spec": spec | {"versions": versions}})
    kubectl("wait", "--for=condition=Established", f"crd/{WIDGETS}")


def test_migrate_stores_every_object_in_the_new_version():
    define_widgets("v1")
    for namespace in ["one", "two"]:
        cluster.apply({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}}, "-n", namespace)
    define_widgets("v2")
    assert stored_versions() == ["example.com/v1"] * 2

    assert "rewrote 2 objects" in migrate(WIDGETS).stdout
    assert stored_versions() == ["example.com/v2"] * 2
    assert cluster.get("crd", WIDGETS)["status"]["storedVersions"] == ["v2"]
    assert "nothing to do" in migrate(WIDGETS).stdout


def test_migrating_an_unknown_crd_is_an_error():
    done = migrate("absent.example.com")
    assert done.returncode == 1
    assert "cannot migrate absent.example.com" in done.stderr


def test_a_subresource_is_read_for_the_policies_that_name_it():
    for name, replicas in [("small", 1), ("large", 9)]:
        kubectl("create", "deployment", name, "--image=app", f"--replicas={replicas}")
    policies = """
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: classic}
spec:
  background: false
  rules:
  - name: few
    match: {any: [{resources: {kinds: [Deployment/scale]}}]}
    validate: {pattern: {kind: Scale, spec: {replicas: "<5"}}}
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata: {name: cel}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [apps], apiVersions: [v1], resources: [deployments/scale], operations: ["*"]}]
  validations: [{expression: "object.kind == 'Scale' && object.spec.replicas < 5"}]
"""
    done = apply(policy=policies)
    assert "pass: 2, fail: 2, warn: 0, error: 0" in done.stdout, done.stdout + done.stderr
