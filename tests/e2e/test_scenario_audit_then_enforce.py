"""Audit, fix, enforce, except. The tests are the steps of one story, and run in order."""

from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from cluster import apply, await_ready, eventually, get, items, kanon, kubectl, refusal, scenario

pytestmark = pytest.mark.usefixtures("chart")
[POLICY] = scenario("audit-then-enforce/policy.yaml")
NEEDS_OWNER, NEEDS_REQUESTS = (validation["message"] for validation in POLICY["spec"]["validations"])
HOMES = {d["metadata"]["name"]: d["metadata"]["namespace"] for d in scenario("audit-then-enforce/deployments.yaml")}
# kubectl sends nothing if the image is the same.
TAGS = count(2)


def on(name):
    return [f"deployment/{name}", "-n", HOMES[name]]


def report(name):
    return get("policyreport", get(*on(name))["metadata"]["uid"], "-n", HOMES[name])


def await_result(name, expected):
    def check():
        found = report(name)
        assert [result["result"] for result in found["results"]] == [expected]
        return found

    return eventually(check)


def new_image_refusal(name, *flags):
    return kubectl("set", "image", *on(name), f"app=registry.example.com/next:{next(TAGS)}", *flags, check=False).stderr


def may_update(name):
    return not new_image_refusal(name, "--dry-run=server")


def renamed(name, new_name):
    [deployment] = (d for d in scenario("audit-then-enforce/deployments.yaml") if d["metadata"]["name"] == name)
    deployment["metadata"]["name"] = new_name
    return deployment


def grant(**lifetime):
    [exception] = scenario("audit-then-enforce/exception.yaml")
    exception["spec"]["expiresAt"] = f"{datetime.now(UTC) + timedelta(**lifetime):%FT%TZ}"
    return apply(exception)


def test_an_audit_reports_on_each_deployment():
    apply(scenario("audit-then-enforce/namespaces.yaml") + scenario("audit-then-enforce/deployments.yaml"))
    apply(POLICY)
    await_ready("validatingpolicy", "tenant-baseline")
    failures = {"report-gen": NEEDS_OWNER, "batch-sync": NEEDS_REQUESTS, "vendor-agent": NEEDS_OWNER}
    for name, namespace in HOMES.items():
        found = await_result(name, "fail" if name in failures else "pass")
        assert found["results"][0]["message"] == failures.get(name, "success")
        identity = {"name": name, "namespace": namespace, "uid": found["metadata"]["name"]}
        assert found["scope"] == {"apiVersion": "apps/v1", "kind": "Deployment"} | identity
    assert len(items("policyreports", "-A")) == 4
    assert may_update("batch-sync")


def test_deny_refuses_a_new_image_but_not_a_new_scale():
    kubectl("patch", "vpol/tenant-baseline", "--type=merge", "-p", '{"spec": {"validationActions": ["Deny"]}}')
    eventually(lambda: not may_update("batch-sync"))
    assert f"Policy tenant-baseline failed: {NEEDS_REQUESTS}" in new_image_refusal("batch-sync")
    kubectl("scale", *on("batch-sync"), "--replicas=2")
    assert get(*on("batch-sync"))["spec"]["replicas"] == 2


@pytest.mark.parametrize(
    ("name", "verb", "change"),
    [
        ("batch-sync", ["set", "resources"], "--requests=cpu=100m,memory=64Mi"),
        ("report-gen", ["label"], "owner=legacy"),
    ],
)
def test_a_fix_is_accepted_and_turns_the_same_report_to_pass(name, verb, change):
    before = await_result(name, "fail")
    kubectl(*verb, *on(name), change)
    assert await_result(name, "pass")["metadata"]["uid"] == before["metadata"]["uid"]


def test_an_exception_draws_a_warning_and_does_nothing_while_they_are_off(chart):
    [warning] = grant(days=30).stderr.splitlines()
    assert warning.startswith("Warning: ") and "enabled" in warning
    chart.restart("admission")
    assert NEEDS_OWNER in new_image_refusal("vendor-agent")
    await_result("vendor-agent", "fail")
    assert "exceptions are switched off" in kanon("explain", "--cluster", *on("vendor-agent"))


def test_switching_them_on_for_admission_alone_exempts_one_name(chart):
    position = chart.flags("admission").index("--enablePolicyException=false")
    path = f"/spec/template/spec/containers/0/args/{position}"
    chart.patch("admission", {"op": "replace", "path": path, "value": "--enablePolicyException=true"})
    await_result("vendor-agent", "skip")
    assert new_image_refusal("vendor-agent") == ""
    assert NEEDS_OWNER in refusal(renamed("vendor-agent", "vendor-other"))


def test_a_rescan_still_follows_admission(chart):
    assert "--enablePolicyException=false" in chart.flags("reports")
    chart.restart("reports")
    kubectl("delete", "policyreports", "--all", "-n", "team-vendor")
    assert await_result("vendor-agent", "skip")["results"][0]["properties"]["exceptions"] == "vendor-agent"


def test_kubectl_explains_the_expiry():
    text = kubectl("explain", "policyexception.spec.expiresAt", "--api-version=policies.kyverno.io/v1").stdout
    assert "FIELD: expiresAt <string>" in text
    assert "exception" in text.partition("DESCRIPTION:")[2]


def test_an_exception_that_expired_yesterday_is_stored_and_exempts_nothing():
    grant(days=-1)
    eventually(lambda: NEEDS_OWNER in new_image_refusal("vendor-agent", "--dry-run=server"))
    assert NEEDS_OWNER in new_image_refusal("vendor-agent")
    await_result("vendor-agent", "fail")
    assert get("policyexceptions.policies.kyverno.io/vendor-agent", "-n", "team-vendor")


def test_a_dry_run_leaves_nothing():
    assert refusal(renamed("checkout", "dry-admitted")) == ""
    assert NEEDS_OWNER in refusal(renamed("vendor-agent", "dry-refused"))
    # What a later, real request leaves shows that the dry runs have had their time.
    assert apply(renamed("vendor-agent", "real-refused"), check=False).returncode
    traces = ["get", "events,policyreports,ephemeralreports,updaterequests", "-A", "-o", "yaml"]
    eventually(lambda: "real-refused" in kubectl(*traces).stdout)
    left = kubectl(*traces).stdout
    assert "dry-admitted" not in left and "dry-refused" not in left
    assert len(items("policyreports", "-A")) == 4


def test_an_exception_stops_applying_when_it_expires():
    grant(seconds=20)
    stored = get("policyexceptions.policies.kyverno.io/vendor-agent", "-n", "team-vendor")
    await_result("vendor-agent", "skip")
    await_result("vendor-agent", "fail")
    assert datetime.now(UTC) >= datetime.fromisoformat(stored["spec"]["expiresAt"])
    assert not may_update("vendor-agent")
