"""What keeps an object from being deleted, through the chart and with its rights."""

import json
from datetime import UTC, datetime

import pytest
from background import cel_policy, errors_of, grant, labelled, namespace, resource
from cluster import apply, eventually, get, items, kubectl
from serving import Service

CHART_VALUES = [
    "features.policyExceptions.enabled=true",
    "features.policyExceptions.namespace=*",
    "features.ttlController.reconciliationInterval=2s",
    "cleanupController.extraArgs.httpBlocklist=example.invalid",
]
TTL = "cleanup.kyverno.io/ttl"
YEARLY = "0 0 1 1 *"


@pytest.fixture(scope="module", autouse=True)
def rights(chart):
    apply([grant("cleanup", "", "configmaps"), grant("cleanup", "example.com", "widgets")])


@pytest.fixture
def ns(request):
    name = request.node.name.removeprefix("test_").replace("_", "-")[:50].strip("-")
    apply(namespace(name))
    return name


def stale(ns, name, **labels):
    return labelled(resource("v1", "ConfigMap", name, ns), {"stale": "true"} | labels)


def left(ns, kind="configmaps"):
    return [item["metadata"]["name"] for item in items(kind, "-n", ns, "-l", "stale")]


def cleanup(ns, kind="ConfigMap", **spec):
    resources = {"kinds": [kind], "namespaces": [ns], "selector": {"matchLabels": {"stale": "true"}}}
    spec |= {"schedule": YEARLY, "match": {"any": [{"resources": resources}]}}
    return resource("kyverno.io/v2", "ClusterCleanupPolicy", ns, spec=spec)


def start(policy):
    """Makes a run due, and gives what waits for its end."""
    name, began = f"{policy['kind']}/{policy['metadata']['name']}", f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    # The controller remembers the last run of a policy, whatever its status says.
    kubectl("delete", name, "--ignore-not-found")
    eventually(lambda: apply(policy))
    missed = '-p={"status":{"lastExecutionTime":"2001-06-01T00:00:00Z"}}'
    kubectl("patch", name, "--subresource=status", "--type=merge", missed)
    return lambda: eventually(lambda: get(name)["status"]["lastExecutionTime"] >= began)


def if_equal(key, value):
    return {"all": [{"key": key, "operator": "Equals", "value": value}]}


def classic_exception(ns, policy, name):
    spec = {
        "exceptions": [{"policyName": policy, "ruleNames": ["*"]}],
        "match": {"any": [{"resources": {"kinds": ["ConfigMap"], "names": [name]}}]},
    }
    return resource("kyverno.io/v2", "PolicyException", name, ns, spec=spec)


def cel_exception(ns, policy, name):
    spec = {
        "policyRefs": [{"kind": "DeletingPolicy", "name": policy}],
        "matchConditions": [{"name": "it", "expression": f"object.metadata.name == '{name}'"}],
    }
    return resource("policies.kyverno.io/v1", "PolicyException", name, ns, spec=spec)


def test_an_object_that_changes_during_a_run_is_judged_again(ns):
    apply([stale(ns, name) for name in ("edited", "rescued", "untouched")])
    with Service() as service:
        context = [{"name": "needed", "apiCall": {"service": {"url": f"http://127.0.0.1:{service.server_port}/"}}}]
        finish = start(cleanup(ns, context=context, conditions=if_equal("{{ needed }}", "no")))
        eventually(lambda: service.heads)
        kubectl("label", "-n", ns, "configmap/edited", "other=label")
        kubectl("label", "-n", ns, "configmap/rescued", "--overwrite", "stale=false")
        service.released.set()
        finish()
    assert left(ns) == ["rescued"]


def test_what_is_not_there_to_ask_gives_no_answer(ns):
    def unless_used(**source):
        return cleanup(ns, context=[{"name": "users"} | source], conditions=if_equal("{{ users }}", "none"))

    apply(stale(ns, "a"))
    start(unless_used(apiCall={"urlPath": "/apis/example.com/v0/widgets", "default": "none"}))()
    eventually(lambda: "the server could not find the requested resource" in errors_of(ns))
    condition = {"name": "unused", "expression": "globalContext.Get('missing', '') == null"}
    deleting = cel_policy("DeletingPolicy", ns, "configmaps", schedule=YEARLY, conditions=[condition])
    deleting["spec"]["matchConstraints"]["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": ns}}
    start(deleting)()
    eventually(lambda: "a lookup failed: failed to fetch entry key=missing" in errors_of(ns))
    assert left(ns) == ["a"]
    assert f"{ns}/a" not in json.dumps(items("events", "-n", "default"))

    start(unless_used(apiCall={"urlPath": f"/api/v1/namespaces/{ns}/configmaps/users", "default": "none"}))()
    assert left(ns) == []


def test_exceptions_and_filters_reach_policies_and_the_ttl_label(ns, chart):
    apply(
        [classic_exception(ns, ns, "by-policy"), classic_exception(ns, TTL, "classic"), cel_exception(ns, TTL, "cel")]
    )
    chart.restart("cleanup")
    apply([stale(ns, "by-policy"), stale(ns, "plain")])
    start(cleanup(ns))()
    assert left(ns) == ["by-policy"]

    expired = {TTL: "2020-01-01"}
    apply([stale("kube-system", "filtered", **expired), *(stale(ns, it, **expired) for it in ("cel", "classic", "z"))])
    eventually(lambda: "z" not in left(ns))
    kubectl("delete", "policyexceptions.kyverno.io", "classic", "-n", ns)
    eventually(lambda: "classic" not in left(ns))
    assert (left(ns), left("kube-system")) == (["by-policy", "cel"], ["filtered"])


def test_a_run_goes_on_past_an_unreadable_object(ns):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    apply(resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", spec=spec))
    kubectl("wait", "crd/widgets.example.com", "--for=condition=Established")
    for name, depth in (("deep", 250), ("plain", 1)):
        widget = stale(ns, name) | {"apiVersion": "example.com/v1", "kind": "Widget"}
        kubectl("create", "-f", "-", stdin=json.dumps(widget | {"spec": json.loads("[" * depth + "]" * depth)}))
    # The controller may take some seconds to hear of the kind.
    eventually(lambda: start(cleanup(ns, "Widget"))() and left(ns, "widgets") == ["deep"])
    eventually(lambda: f"object {ns}/deep" in errors_of(ns))


def test_nothing_is_deleted_without_the_settings(ns, chart):
    settings = get("configmap", "kyverno", "-n", "kyverno")
    kubectl("delete", "configmap", "kyverno", "-n", "kyverno")
    eventually(lambda: "keeping its last settings" in chart.log("cleanup"))
    everywhere = cleanup(ns)
    everywhere["spec"]["match"]["any"][0]["resources"]["namespaces"].append("kube-public")
    apply([stale(ns, "a"), stale("kube-public", "filtered")])
    start(everywhere)()
    assert (left(ns), left("kube-public")) == ([], ["filtered"])

    chart.restart("cleanup")
    apply(stale(ns, "expired", **{TTL: "2020-01-01"}))
    start(everywhere)()
    eventually(lambda: "the settings ConfigMap does not exist" in errors_of(ns))
    eventually(
        lambda: any("ttl-controller" in it and "ConfigMap does" in it for it in chart.log("cleanup").split("\n"))
    )
    assert (left(ns), left("kube-public")) == (["expired"], ["filtered"])
    apply(resource("v1", "ConfigMap", "kyverno", "kyverno", data=settings["data"]))
    eventually(lambda: not left(ns))
