"""`impact`, `explain`, `exception` and `report` on a live cluster, checked against what its API server does."""

import json

import pytest
import yaml
from background import labelled, policy, resource
from cluster import ROOT, apply, await_ready, eventually, items, kanon, kubectl, refusal

CHART_VALUES = ["features.policyExceptions.enabled=true", "features.policyExceptions.namespace=policy-exceptions"]
pytestmark = pytest.mark.usefixtures("chart")
TENANTS = ROOT / "examples/scenarios/audit-then-enforce"
BILLING = ROOT / "examples/scenarios/missed-exception"


def report():
    return json.loads(kanon("report", "--cluster", "-o", "json"))


def refused_updates():
    def is_refused(meta):
        update = ["annotate", "deployment", meta["name"], "-n", meta["namespace"], "touched=1", "--dry-run=server"]
        return "denied the request" in kubectl(*update, check=False).stderr

    return {it["metadata"]["name"] for it in items("deployments", "-A") if is_refused(it["metadata"])}


def test_audit_fix_enforce_except():
    for file in (TENANTS / "namespaces.yaml", BILLING / "namespaces.yaml", TENANTS / "deployments.yaml"):
        kubectl("apply", "-f", str(file))
    kubectl("apply", "-f", str(TENANTS / "policy.yaml"))
    await_ready("validatingpolicy", "tenant-baseline")
    eventually(lambda: report()["summary"]["fail"] == 3)
    assert "tenant-baseline" in kanon("bench", "--cluster", "deploy/vendor-agent", "-n", "team-vendor")

    workloads = json.loads(kanon("impact", TENANTS / "policy.yaml", "--cluster", "-o", "json"))["workloads"]
    named = {workload["name"] for workload in workloads}
    assert named == {"report-gen", "batch-sync", "vendor-agent"}
    assert {finding["consequence"] for it in workloads for finding in it["findings"]} == {"refusedOnUpdate"}
    assert refused_updates() == set()
    apply((TENANTS / "policy.yaml").read_text().replace("[Audit]", "[Deny]"))
    assert eventually(refused_updates) == named
    assert "refused already: 3" in kanon("impact", TENANTS / "policy.yaml", "--cluster")

    kubectl("label", "deployment/report-gen", "-n", "team-legacy", "owner=legacy")
    kubectl("set", "resources", "deployment/batch-sync", "-n", "team-legacy", "--requests=cpu=10m,memory=16Mi")
    agent = ["--cluster", "deploy/vendor-agent", "-n", "team-vendor"]
    assert "on CREATE by someone: refused" in kanon("explain", *agent)
    apply(kanon("exception", *agent))
    eventually(lambda: refused_updates() == set())
    counts = {"pass": 3, "fail": 0, "warn": 0, "error": 0, "skip": 1, "rate": 100.0}
    eventually(lambda: report()["summary"] == counts | {"workloads": 4, "failingWorkloads": 0})
    assert [(it["state"], it["daysLeft"], it["results"]) for it in report()["exceptions"]] == [("needed", 30, 1)]


def test_a_written_exception_admits_the_deployment_and_its_pods():
    for name in ("namespaces.yaml", "policy.yaml"):
        kubectl("apply", "-f", str(BILLING / name))
    deployment = (BILLING / "deployment.yaml").read_text()
    eventually(lambda: refusal(deployment))
    misplaced = yaml.safe_load((BILLING / "exception.yaml").read_text())
    misplaced["metadata"]["namespace"] = "legacy"
    apply(misplaced)
    source = ["-r", BILLING / "deployment.yaml", "--cluster"]
    assert "only the exceptions in namespace policy-exceptions are honoured" in kanon("explain", *source)

    apply(kanon("exception", *source))
    eventually(lambda: not refusal(deployment))
    apply(deployment)
    eventually(lambda: items("pods", "-n", "legacy"))
    assert refusal(deployment.replace("name: billing", "name: other"))


def test_explain_names_what_hides_an_object(tmp_path):
    kubectl("apply", "-f", str(BILLING / "policy.yaml"))
    pod = (BILLING / "pod.yaml").read_text().replace("namespace: legacy", "namespace: kube-system")
    (tmp_path / "pod.yaml").write_text(pod)
    [explanation] = json.loads(kanon("explain", "-r", tmp_path / "pod.yaml", "--cluster", "-o", "json"))
    hidden_by = "\n".join(explanation["hiddenBy"])
    assert "[*/*,kube-system,*] is in resourceFilters" in hidden_by and "namespaceSelector" in hidden_by
    assert not explanation["refused"] and not refusal(pod)


def test_the_config_maps_match_conditions_hide_a_request_from_classic_policies_only(tmp_path):
    conditions = [{"name": "not-billing", "expression": "!request.name.startsWith('billing')"}]
    settings = {"data": {"matchConditions": json.dumps(conditions)}}
    kubectl("patch", "-n", "kyverno", "configmap/kyverno", "--type=merge", "-p", json.dumps(settings))

    def explain(name):
        pod = yaml.safe_load((BILLING / "pod.yaml").read_text())
        pod["metadata"] |= {"name": name, "labels": {}}
        (tmp_path / "pod.yaml").write_text(json.dumps(pod))
        [explanation] = json.loads(kanon("explain", "-r", tmp_path / "pod.yaml", "--cluster", "-o", "json"))
        eventually(lambda: bool(refusal(pod)) == explanation["refused"])
        return explanation["refused"], explanation["hiddenFromClassicBy"]

    reason = "the match condition not-billing of the ConfigMap kyverno/kyverno is false"
    assert explain("billing") == (False, [reason])
    assert explain("other") == (True, [])

    policy = yaml.safe_load((TENANTS / "policy.yaml").read_text())
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    spec = {"matchConstraints": {"resourceRules": [pods]}, "validations": [{"expression": "false"}]}
    apply(policy | {"metadata": {"name": "no-pods"}, "spec": spec | {"validationActions": ["Deny"]}})
    assert explain("billing") == (True, [reason])


def test_explain_reinvokes_native_policies_as_the_api_server_does(tmp_path):
    def native(name, reinvocation):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
        value = "object.metadata.labels.?team.orValue('none')"
        patch = f"[JSONPatch{{op: 'add', path: '/metadata/labels/{name}', value: {value}}}]"
        spec = {
            "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": {"order": "x"}}},
            "reinvocationPolicy": reinvocation,
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        }
        group = "admissionregistration.k8s.io/v1beta1"
        return [
            resource(group, "MutatingAdmissionPolicy", name, spec=spec),
            resource(group, "MutatingAdmissionPolicyBinding", name, spec={"policyName": name}),
        ]

    match = {"any": [{"resources": {"kinds": ["ConfigMap"], "names": ["ordered"]}}]}
    mutate = {"patchStrategicMerge": {"metadata": {"labels": {"team": "a"}}}}
    pattern = {"metadata": {"labels": {"again": "a", "once": "none"}}}
    checks = {"name": "checks", "match": match, "validate": {"failureAction": "Enforce", "pattern": pattern}}
    classic = policy("adds-team", {"name": "adds", "match": match, "mutate": mutate}, checks)
    documents = [classic, *native("again", "IfNeeded"), *native("once", "Never")]
    config_map = labelled(resource("v1", "ConfigMap", "ordered", "default"), {"order": "x"})
    apply(classic)
    eventually(lambda: refusal(config_map))
    apply(documents)
    eventually(lambda: not refusal(config_map))

    (tmp_path / "policies.yaml").write_text(yaml.safe_dump_all(documents))
    (tmp_path / "object.yaml").write_text(yaml.safe_dump(config_map))
    files = [tmp_path / "policies.yaml", "-r", tmp_path / "object.yaml"]
    [explanation] = json.loads(kanon("explain", *files, "-o", "json"))
    assert not explanation["refused"]
