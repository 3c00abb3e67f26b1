"""Mutating before validating, kubectl's short names, and what happens while kanon is down."""

import pytest
from cluster import apply, await_ready, eventually, get, kubectl, refusal, scenario

pytestmark = pytest.mark.usefixtures("chart")
[POD] = scenario("four-rule-types/pod.yaml")
SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "web"}}
OWNED_SECRET = SECRET | {"metadata": {"name": "web", "labels": {"owner": "pay"}}}


def install(file):
    for policy in scenario(f"four-rule-types/{file}"):
        apply(policy)
        await_ready(policy["kind"], policy["metadata"]["name"])


def table(short_name):
    """What `kubectl get` prints, with single spaces."""
    return [" ".join(line.split()) for line in kubectl("get", short_name).stdout.splitlines()]


def test_missing_requests_are_added_before_they_are_demanded():
    install("validate.yaml")
    eventually(lambda: "Each container needs CPU and memory requests" in refusal(POD))
    install("mutate.yaml")
    eventually(lambda: not refusal(POD))
    apply(POD)
    requests = [container["resources"]["requests"] for container in get("pod/web")["spec"]["containers"]]
    assert requests == [{"cpu": "100m", "memory": "128Mi"}, {"cpu": "5m", "memory": "16Mi"}]


def test_kubectl_knows_the_short_names():
    install("optional-anchors.yaml")
    for short_name, name in {"cpol": "require-requests", "pol": "run-as-non-root"}.items():
        heading, first, *_ = table(short_name)
        assert heading == "NAME ADMISSION BACKGROUND READY AGE MESSAGE"
        assert first.startswith(f"{name} true true True ")
    uid = get("pod/web")["metadata"]["uid"]
    eventually(lambda: any(row.startswith(f"{uid} Pod web 3 0 0 0 0 ") for row in table("polr")))
    assert table("polr")[0] == "NAME KIND NAME PASS FAIL WARN ERROR SKIP AGE"


def test_while_kanon_is_down_each_policy_fails_its_own_way(chart):
    install("failure-policy.yaml")
    eventually(lambda: "needs an owner" in refusal(SECRET) and "needs an owner" in refusal(SERVICE))
    assert refusal(OWNED_SECRET) == ""

    chart.scale("admission", 0)
    eventually(lambda: 'failed calling webhook "validate.kyverno.svc-fail"' in refusal(OWNED_SECRET))
    assert refusal(SERVICE) == ""
    kubectl("create", "configmap", "matched-by-no-policy")

    chart.scale("admission", 1)
    eventually(lambda: not refusal(OWNED_SECRET))
    assert "needs an owner" in refusal(SERVICE)
