"""Pod policies on workloads, through a real API server."""

import json

import cluster
import pytest
from cluster import kanon, kubectl

pytestmark = pytest.mark.usefixtures("chart")
ANY = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
SPEC = ANY | {"properties": {"containers": {"type": "array", "items": ANY}}}
TEMPLATES = {"type": "array", "items": ANY | {"properties": {"spec": SPEC}}}
PODS = {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["*"]}]}


def fleet(**spec):
    templates = [{"spec": {"containers": [{"name": "a", "image": "app"}]} | it} for it in [{}, spec]]
    return {"apiVersion": "example.com/v1", "kind": "Fleet", "metadata": {"name": "f"}, "spec": {"pods": templates}}


def cel(kind, name, controllers, **spec):
    spec |= {"matchConstraints": PODS, "autogen": {"podControllers": {"controllers": controllers}}}
    return {"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def classic(name, controllers, **rule):
    metadata = {"name": name, "annotations": {"pod-policies.kyverno.io/autogen-controllers": controllers}}
    rule |= {"name": "r", "match": {"any": [{"resources": {"kinds": ["Pod"]}}]}}
    return {"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": metadata, "spec": {"rules": [rule]}}


@pytest.fixture(scope="module", autouse=True)
def fleets():
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": {"pods": TEMPLATES}}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Fleet", "plural": "fleets"}}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    cluster.apply(head | {"metadata": {"name": "fleets.example.com"}, "spec": spec | {"versions": [version]}})
    kubectl("wait", "--for=condition=Established", "crd/fleets.example.com")


@pytest.fixture
def install():
    def install(policy):
        cluster.eventually(lambda: cluster.apply(policy))
        cluster.await_ready(policy["kind"], policy["metadata"]["name"])

    yield install
    kubectl("delete", "clusterpolicies,validatingpolicies,mutatingpolicies", "--all")


def test_a_custom_workload_is_refused_for_any_of_its_templates(install):
    conditions = [{"name": "on-host", "expression": "object.?spec.?hostNetwork.orValue(false) == true"}]
    install(cel("ValidatingPolicy", "v", ["fleets"], matchConditions=conditions, validations=[{"expression": "false"}]))
    pattern = {"spec": {"=(hostPID)": False}}
    install(classic("c", "fleets.v1.example.com", validate={"failureAction": "Enforce", "pattern": pattern}))
    assert "Policy v failed" in cluster.eventually(lambda: cluster.refusal(fleet(hostNetwork=True)))
    assert "/spec/pods/1/spec/hostPID/" in cluster.eventually(lambda: cluster.refusal(fleet(hostPID=True)))
    assert not cluster.refusal(fleet())


def test_a_mutation_reaches_every_template_and_spares_a_stored_job(install):
    kubectl("create", "job", "old", "--image=app")
    patch = {"expression": "[JSONPatch{op: 'add', path: '/spec/hostname', value: object.metadata.name}]"}
    install(cel("MutatingPolicy", "m", ["Fleet", "jobs"], mutations=[{"patchType": "JSONPatch", "jsonPatch": patch}]))

    def hostnames():
        stored = json.loads(cluster.apply(fleet(), "--dry-run=server", "-o", "json").stdout)
        return [it["spec"]["hostname"] for it in stored["spec"]["pods"]]

    assert cluster.eventually(hostnames) == ["f", "f"]
    kubectl("label", "job", "old", "still=writable")


def test_a_controller_that_is_not_served_is_refused():
    policy = cel("ValidatingPolicy", "v", ["rollouts"], validations=[{"expression": "true"}])
    assert 'no kind of workload is called "rollouts"' in cluster.eventually(lambda: cluster.refusal(policy))


def test_lint_and_impact_know_the_clusters_workloads(tmp_path):
    policy = cel("ValidatingPolicy", "v", ["deployments"], validations=[{"expression": "!has(object.spec.hostIPC)"}])
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    cluster.apply(fleet(hostIPC=True))
    assert "fleets.example.com are admitted unchecked" in kanon("lint", tmp_path / "policy.json", "--cluster")
    assert "its new Pods are refused" in kanon("impact", tmp_path / "policy.json", "--cluster")


def test_cel_that_does_not_compile_shows_in_a_classic_policys_status(install):
    policy = classic("broken", "none", validate={"cel": {"expressions": [{"expression": "objekt.a"}]}})
    assert "will fail whatever it checks" in cluster.eventually(
        lambda: cluster.apply(policy, "--dry-run=server").stderr
    )
    install(policy)
    conditions = {it["type"]: it for it in cluster.get("clusterpolicy", "broken")["status"]["conditions"]}
    assert conditions["ExpressionsCompile"]["status"] == "False"
    assert "objekt" in conditions["ExpressionsCompile"]["message"]
