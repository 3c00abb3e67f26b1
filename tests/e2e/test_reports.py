"""Reports, policy status and scan events, through the chart and with its rights."""

import json
import re
import ssl
import subprocess
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest
from cluster import ROOT, apply, await_ready, eventually, get, items, kubectl
from serving import RESOURCE_WEBHOOKS, Service

CHART_VALUES = [
    "features.policyExceptions.enabled=true",
    "features.policyExceptions.namespace=*",
    "reportsController.extraArgs.httpBlocklist=example.invalid",
]
pytestmark = pytest.mark.usefixtures("chart")
TEAM_LABEL = {"pattern": {"metadata": {"labels": {"team": "?*"}}}}


@pytest.fixture
def ns(request):
    """A namespace of the test's own, labelled so that only the test's policies match it."""
    name = request.node.name.removeprefix("test_").replace("_", "-")[:50].strip("-")
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"test": name}}})
    yield name
    kubectl("delete", "clusterpolicies,validatingpolicies", "--all")


def config_map(ns, name="app", **labels):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": ns, "labels": labels}}


def install_classic(ns, name, body, kind="ConfigMap", **spec):
    resources = {"kinds": [kind], "names": ["app*"], "namespaceSelector": {"matchLabels": {"test": ns}}}
    rules = [{"name": "rule", "match": {"any": [{"resources": resources}]}} | body]
    metadata = {"name": name}
    apply(
        {"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": metadata, "spec": spec | {"rules": rules}}
    )
    kubectl("wait", f"clusterpolicy/{name}", "--for=condition=Ready", "--timeout=120s")


def validating(ns, name, resource="configmaps", expression="has(object.metadata.labels)"):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}
    constraints = {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"test": ns}}}
    spec = {
        "validationActions": ["Audit"],
        "matchConstraints": constraints,
        "validations": [{"expression": expression}],
    }
    return {
        "apiVersion": "policies.kyverno.io/v1",
        "kind": "ValidatingPolicy",
        "metadata": {"name": name},
        "spec": spec,
    }


def exception(ns, policy, **spec):
    spec |= {"policyRefs": [{"kind": "ValidatingPolicy", "name": policy}]}
    metadata = {"name": "waiver", "namespace": ns}
    return {"apiVersion": "policies.kyverno.io/v1", "kind": "PolicyException", "metadata": metadata, "spec": spec}


def report(ns, name="app", kind="policyreports"):
    return next((found for found in items(kind, "-n", ns) if found["scope"]["name"] == name), None)


def await_results(ns, expected, name="app", kind="policyreports"):
    """Waits until the report has these results by policy, or for `{}` is gone, and gives it."""

    def check():
        found = report(ns, name, kind)
        assert {result["policy"]: result["result"] for result in (found or {}).get("results", [])} == expected
        return found or True

    return eventually(check)


def report_writes():
    pattern = r'^apiserver_request_total\{.*resource="policyreports".*verb="(?:POST|PUT|PATCH|DELETE)".*\} (\d+)$'
    return sum(map(int, re.findall(pattern, kubectl("get", "--raw", "/metrics").stdout, re.MULTILINE)))


def test_a_report_follows_its_resource_namespace_and_policy(ns):
    apply(config_map(ns))
    install_classic(ns, "team", {"validate": TEAM_LABEL})
    found, uid = await_results(ns, {"team": "fail"}), get("configmap", "app", "-n", ns)["metadata"]["uid"]
    assert found["metadata"]["name"] == found["metadata"]["ownerReferences"][0]["uid"] == uid
    assert found["scope"] == {"apiVersion": "v1", "kind": "ConfigMap", "namespace": ns, "name": "app", "uid": uid}
    assert found["summary"] == {"pass": 0, "fail": 1, "warn": 0, "error": 0, "skip": 0}
    eventually(lambda: items("events", "-n", ns, "--field-selector=reportingComponent=kyverno-scan"))

    apply(config_map(ns, team="a"))
    assert await_results(ns, {"team": "pass"})["metadata"]["generation"] == 2
    kubectl("label", "namespace", ns, "test-")
    await_results(ns, {})
    kubectl("label", "namespace", ns, f"test={ns}")
    await_results(ns, {"team": "pass"})
    kubectl("delete", "clusterpolicy", "team")
    await_results(ns, {})


def test_an_edited_or_deleted_report_is_restored(ns):
    apply(config_map(ns))
    install_classic(ns, "team", {"validate": TEAM_LABEL})
    name = await_results(ns, {"team": "fail"})["metadata"]["name"]
    patch = [{"op": "replace", "path": "/results/0/result", "value": "pass"}]
    kubectl("patch", "policyreport", name, "-n", ns, "--type=json", "-p", json.dumps(patch))
    await_results(ns, {"team": "fail"})
    kubectl("delete", "policyreport", name, "-n", ns, "--wait=false")
    await_results(ns, {"team": "fail"})
    kubectl("delete", "configmap", "app", "-n", ns, "--cascade=orphan", "--wait=false")
    await_results(ns, {})


def test_an_exception_stops_counting_when_it_expires(ns):
    apply([config_map(ns), validating(ns, "labels")])
    await_results(ns, {"labels": "fail"})
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=15)
    apply(exception(ns, "labels", expiresAt=end.isoformat()))
    assert await_results(ns, {"labels": "skip"})["results"][0]["properties"]["exceptions"] == "waiver"
    assert await_results(ns, {"labels": "fail"})["results"][0]["timestamp"]["seconds"] >= end.timestamp()


def test_carried_results_join_scanned_ones_and_refusals_leave_none(ns):
    install_classic(ns, "scanned", {"validate": TEAM_LABEL})
    install_classic(ns, "admitted", {"validate": TEAM_LABEL}, background=False)
    install_classic(ns, "mutated", {"mutate": {"patchStrategicMerge": {"data": {"a": "b"}}}})
    apply(config_map(ns))
    before = await_results(ns, {"scanned": "fail", "admitted": "fail", "mutated": "pass"})

    apply(config_map(ns, "app-dry"), "--dry-run=server")
    apply(config_map(ns, team="dry"), "--dry-run=server")
    # The API server refuses this after the mutating webhooks have allowed it.
    assert apply(config_map(ns, team="a") | {"data": {"bad key": ""}}, check=False).returncode
    apply(config_map(ns, "app-last"))
    await_results(ns, {"scanned": "fail", "admitted": "fail", "mutated": "pass"}, "app-last")
    eventually(lambda: not items("ephemeralreports", "-n", ns))
    assert report(ns) == before
    assert len(items("policyreports", "-n", ns)) == 2

    kubectl("delete", "clusterpolicy", "admitted")
    await_results(ns, {"scanned": "fail", "mutated": "pass"})


def test_a_review_of_a_write_that_never_happened_changes_no_report(ns):
    install_classic(ns, "admitted", {"validate": TEAM_LABEL}, background=False)
    apply(config_map(ns))
    before, stored = await_results(ns, {"admitted": "fail"}), get("configmap", "app", "-n", ns)
    passing = stored | {"metadata": stored["metadata"] | {"labels": {"team": "a"}}}
    url = get(RESOURCE_WEBHOOKS)["webhooks"][0]["clientConfig"]["url"]
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    for operation, old in (("CREATE", None), ("UPDATE", stored)):
        request = {"uid": "1", "operation": operation, "namespace": ns, "name": "app", "userInfo": {"username": "u"}}
        request |= {"kind": {"group": "", "version": "v1", "kind": "ConfigMap"}, "object": passing, "oldObject": old}
        request["resource"] = {"group": "", "version": "v1", "resource": "configmaps"}
        review = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
        call = urllib.request.Request(url, review.encode(), {"Content-Type": "application/json"})
        with urllib.request.urlopen(call, context=unverified) as answer:
            assert json.load(answer)["response"]["allowed"]
    # A real write to the object does not vouch for them either.
    kubectl("annotate", "configmap", "app", "-n", ns, "touched=yes")
    apply(config_map(ns, "app-last"))
    await_results(ns, {"admitted": "fail"}, "app-last")
    eventually(lambda: not items("ephemeralreports", "-n", ns))
    assert report(ns) == before
    apply(config_map(ns, team="a"))
    await_results(ns, {"admitted": "pass"})


def test_a_namespace_whose_scans_hang_holds_up_no_other(ns):
    slow = f"{ns}-slow"
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": slow, "labels": {"test": slow}}})
    # More than may wait in memory, so that the namespace must be listed again.
    large = [config_map(slow, f"app-{number}") | {"data": {"a": "x" * 200_000}} for number in range(30)]
    with Service() as service:
        asks = {key: service.rule("ConfigMap", "Audit")[key] for key in ("context", "validate")}
        install_classic(slow, "asks", asks, admission=False)
        install_classic(ns, "team", {"validate": TEAM_LABEL})
        kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": large}))
        eventually(lambda: service.heads)
        apply(config_map(ns))
        await_results(ns, {"team": "fail"})
        assert not items("policyreports", "-n", slow)
        service.released.set()
        eventually(lambda: len(items("policyreports", "-n", slow)) == len(large))
    kubectl("delete", "configmaps", "--all", "-n", slow)


def test_results_wait_in_one_ephemeral_report_while_the_controller_is_down(ns, chart):
    install_classic(ns, "admitted", {"validate": TEAM_LABEL}, background=False)
    chart.scale("reports", 0)
    eventually(lambda: not get("lease", "kyverno-reports-controller", "-n", "kyverno")["spec"].get("holderIdentity"))

    def waiting():
        return [[r["result"] for r in found["spec"]["results"]] for found in items("ephemeralreports", "-n", ns)]

    apply(config_map(ns))
    eventually(lambda: waiting() == [["fail"]])
    apply(config_map(ns, team="a"))
    eventually(lambda: waiting() == [["pass"]])
    chart.scale("reports", 1)
    await_results(ns, {"admitted": "pass"})
    eventually(lambda: not waiting())


def test_what_kyverno_left_is_adopted(ns, chart):
    chart.scale("reports", 0)
    eventually(lambda: not get("lease", "kyverno-reports-controller", "-n", "kyverno")["spec"].get("holderIdentity"))
    apply(config_map(ns))
    install_classic(ns, "scanned", {"validate": TEAM_LABEL})
    for name in ("admitted", "pending"):
        install_classic(ns, name, {"validate": TEAM_LABEL}, background=False)
    uid = get("configmap", "app", "-n", ns)["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "app", "uid": uid}
    managed = {"app.kubernetes.io/managed-by": "kyverno"}
    resource = {
        f"audit.kyverno.io/resource.{k}": v for k, v in {"uid": uid, "version": "v1", "kind": "ConfigMap"}.items()
    }

    def results(*policies):
        return [{"source": "kyverno", "policy": name, "rule": "rule", "result": "pass"} for name in policies]

    left_report = {
        "apiVersion": "wgpolicyk8s.io/v1alpha2",
        "kind": "PolicyReport",
        "metadata": {"name": uid, "namespace": ns, "labels": managed, "ownerReferences": [owner]},
        "scope": owner | {"namespace": ns},
        "results": results("admitted", "deleted", "scanned"),
    }
    left_ephemeral = {
        "apiVersion": "reports.kyverno.io/v1",
        "kind": "EphemeralReport",
        "metadata": {"name": "request-x7k2p", "namespace": ns, "labels": managed | resource},
        "spec": {"owner": dict.fromkeys(owner, ""), "results": results("pending")},
    }
    left_ephemeral["metadata"]["annotations"] = {"audit.kyverno.io/resource.name": "app"}
    foreign = left_report | {"metadata": {"name": "other", "namespace": ns}, "scope": {"name": "other"}}
    apply([left_report, left_ephemeral, foreign])
    report_uid, foreign = report(ns)["metadata"]["uid"], report(ns, "other")

    chart.scale("reports", 1)
    adopted = await_results(ns, {"admitted": "pass", "pending": "pass", "scanned": "fail"})
    assert adopted["metadata"]["uid"] == report_uid
    eventually(lambda: not items("ephemeralreports", "-n", ns))
    assert report(ns, "other") == foreign


def test_a_policy_waits_for_rights_and_no_secret_is_quoted(ns):
    message = "'weak: ' + object.data.password"
    policy = validating(ns, "secrets", "secrets", "false")
    policy["spec"]["validations"][0]["messageExpression"] = message
    apply(policy)

    def conditions():
        found = get("validatingpolicy", "secrets")["status"]["conditionStatus"]["conditions"]
        return {condition["type"]: (condition["status"], condition["message"]) for condition in found}

    status, cause = eventually(conditions)["RBACPermissionsGranted"]
    assert status == "False" and "list /v1, Resource=secrets" in cause
    kubectl("create", "clusterrole", "read-secrets", "--verb=get,list,watch", "--resource=secrets")
    kubectl("label", "clusterrole", "read-secrets", "rbac.kyverno.io/aggregate-to-reports-controller=true")
    kubectl("label", "clusterrole", "read-secrets", "rbac.kyverno.io/aggregate-to-admission-controller=true")
    await_ready("validatingpolicy", "secrets")

    deny = {"message": "weak: {{ base64_decode(request.object.data.password) }}", "deny": {}}
    install_classic(ns, "decoded", {"validate": deny}, kind="Secret", background=False)
    kubectl("create", "secret", "generic", "app", "-n", ns, "--from-literal=password=hunter2")
    found = await_results(ns, {"decoded": "fail", "secrets": "fail"})
    assert [result["message"] for result in found["results"]] == ["weak: **REDACTED**"] * 2
    eventually(lambda: len(items("events", "-n", ns)) == 3)
    assert not re.search("hunter2|aHVudGVyMg", json.dumps(items("events", "-A")))


def test_an_unreadable_object_is_an_error_and_hides_no_other(ns):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    metadata = {"name": "widgets.example.com"}
    apply(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": metadata,
            "spec": spec,
        }
    )
    kubectl("wait", "crd/widgets.example.com", "--for=condition=Established")
    kubectl("create", "clusterrole", "read-widgets", "--verb=get,list,watch", "--resource=widgets")
    kubectl("label", "clusterrole", "read-widgets", "rbac.kyverno.io/aggregate-to-reports-controller=true")
    for name, depth in (("app-deep", 250), ("app-plain", 1)):
        widget = config_map(ns, name) | {"apiVersion": "example.com/v1", "kind": "Widget"}
        widget["spec"] = json.loads("[" * depth + "]" * depth)
        kubectl("create", "-f", "-", stdin=json.dumps(widget))
    eventually(lambda: install_classic(ns, "team", {"validate": TEAM_LABEL}, kind="Widget") or True)
    await_results(ns, {"team": "fail"}, "app-plain")
    install_classic(ns, "team", {"validate": {"pattern": {"kind": "Widget"}}}, kind="Widget")
    await_results(ns, {"team": "pass"}, "app-plain")
    assert "cannot read" in await_results(ns, {"team": "error"}, "app-deep")["results"][0]["message"]


def test_reports_follow_the_exception_flag_of_admission(ns, chart):
    apply([config_map(ns), validating(ns, "labels"), exception(ns, "labels")])
    await_results(ns, {"labels": "skip"})
    chart.add_flag("admission", "--enablePolicyException=false")
    await_results(ns, {"labels": "fail"})
    chart.add_flag("reports", "--enablePolicyException=false")
    chart.add_flag("admission", "--enablePolicyException=true")
    await_results(ns, {"labels": "skip"})
    eventually(lambda: not apply(validating(ns, "probe"), "--dry-run=server", check=False).returncode)


def test_the_interval_sees_new_data_and_otherwise_writes_nothing(ns, chart):
    apply([config_map(ns), config_map(ns, "settings") | {"data": {"closed": "no"}}])
    context = [{"name": "settings", "configMap": {"name": "settings", "namespace": ns}}]
    conditions = {"all": [{"key": "{{ settings.data.closed }}", "operator": "Equals", "value": "yes"}]}
    install_classic(ns, "open", {"context": context, "validate": {"deny": {"conditions": conditions}}})
    await_results(ns, {"open": "pass"})
    eventually(lambda: len(items("policyreports", "-A", "-l", "app.kubernetes.io/managed-by=kyverno")) == 1)

    def scans():
        return chart.log("reports").count(" scanned ")

    writes, before = report_writes(), scans()
    chart.add_flag("reports", "--backgroundScanInterval=2s")
    eventually(lambda: scans() >= before + 2)
    assert report_writes() == writes
    kubectl("patch", "configmap", "settings", "-n", ns, "-p", '{"data": {"closed": "yes"}}')
    await_results(ns, {"open": "fail"})
    assert report_writes() == writes + 1


def test_open_reports_hold_the_same_results(ns, chart):
    helm = ["template", "charts/kanon", "--set=openreports.installCrds=true", "-s", "templates/openreports.yaml"]
    apply(subprocess.run(["helm", *helm], cwd=ROOT, capture_output=True, text=True, check=True).stdout)
    chart.add_flag("reports", "--openreportsEnabled")
    apply(config_map(ns))
    install_classic(ns, "team", {"validate": TEAM_LABEL})
    await_results(ns, {"team": "fail"}, kind="reports.openreports.io")
    assert report(ns) is None
