"""After each fault, verdicts and reports follow the next change, and no process had to be restarted."""

import contextlib
import itertools
import json
import os
import re
import signal

import pytest
from cluster import CLUSTER_DIR, apply, eventually, get, items, kubectl, refusal
from serving import CA_SECRET, PAIR_SECRET, cluster_policy, config_map, forbids_label, rule

ROLES = ["admission", "reports", "background", "cleanup"]
CHART_VALUES = ["features.logging.verbosity=4"]
LEASES = {"admission": "kyverno", "reports": "kyverno-reports-controller"}
CONFIGURATIONS = "validatingwebhookconfigurations,mutatingwebhookconfigurations"
TEAM = {"failureAction": "Audit", "pattern": {"metadata": {"labels": {"team": "?*"}}}}
ROUNDS = itertools.count()


def scanning(name, kind):
    """Refuses the label `name`, and reports on the label `team`, in the namespace `shop`."""
    rules = [forbids_label(name, kind), rule("team", kind, validate=TEAM)]
    for each in rules:
        each["match"]["any"][0]["resources"] |= {"namespaces": ["shop"], "names": ["app-*"]}
        each["match"]["any"][0]["resources"]["operations"] = ["CREATE", "UPDATE"]
    return cluster_policy(name, *rules, background=True)


def results(kind):
    reports = [it for it in items("policyreports", "-n", "shop") if it["scope"]["kind"] == kind]
    return {
        (it["scope"]["name"], entry["policy"], entry["rule"], entry["result"])
        for it in reports
        for entry in it.get("results", [])
    }


class Round:
    """A policy and two objects that take the place of the last round's."""

    def __init__(self):
        self.number = next(ROUNDS)
        self.name = f"round-{self.number}"
        labels = {"round": self.name}
        policy = scanning(self.name, "ConfigMap")
        policy["metadata"]["labels"] = labels
        self.owned, self.stray = f"app-owned-{self.number}", f"app-stray-{self.number}"
        objects = [config_map(self.owned, "shop", team="a", **labels), config_map(self.stray, "shop", **labels)]
        eventually(lambda: kubectl("delete", "cpol,configmaps", "-A", "-l", f"round,round!={self.name}"))
        eventually(lambda: apply([*objects, policy]))

    def settle(self):
        expected = {(name, self.name, self.name, "pass") for name in (self.owned, self.stray)}
        expected |= {(self.owned, self.name, "team", "pass"), (self.stray, self.name, "team", "fail")}

        def check():
            assert f"{self.name} is forbidden" in refusal(config_map("app-new", "shop", **{self.name: "x"}))
            assert not refusal(config_map("app-new", "shop", **{f"round-{self.number - 1}": "x"}))
            assert results("ConfigMap") == expected
            assert readiness(self.name) == "True"
            return True

        eventually(check)


def readiness(policy):
    return next(it["status"] for it in get("cpol", policy)["status"]["conditions"] if it["type"] == "Ready")


@pytest.fixture(scope="module")
def shop(chart):
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})
    Round().settle()


@pytest.fixture(autouse=True)
def without_restarts(chart, shop):
    before = [chart.pid(role) for role in ROLES]
    yield
    assert [chart.pid(role) for role in ROLES] == before


@contextlib.contextmanager
def frozen(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def lease_taken(chart, role):
    """Another process holds the role's lease, and afterwards lets it run out."""

    def patch(**spec):
        kubectl("patch", "lease", LEASES[role], "-n", "kyverno", "--type=merge", "-p", json.dumps({"spec": spec}))

    def is_held():
        return get("lease", LEASES[role], "-n", "kyverno")["spec"]["holderIdentity"] not in ("another", "")

    eventually(is_held)
    patch(holderIdentity="another", leaseDurationSeconds=3600)
    eventually(lambda: re.findall(r"(?:no longer )?leading", chart.log(role))[-1] == "no longer leading")
    try:
        yield
    finally:
        patch(leaseDurationSeconds=1)
    eventually(is_held)


def crash(program):
    pid_file = CLUSTER_DIR / f"{program}.pid"
    old = int(pid_file.read_text())
    os.kill(old, signal.SIGKILL)
    eventually(lambda: pid_file.read_text().strip() not in ("", str(old)))
    eventually(lambda: kubectl("get", "--raw", "/readyz"))


def remove_webhooks():
    kubectl("delete", CONFIGURATIONS, "-l", "webhook.kyverno.io/managed-by", "--wait=false")


@pytest.mark.parametrize("program", ["etcd", "kube-apiserver"])
def test_a_crash_of_the_control_plane(program):
    crash(program)
    Round().settle()


def test_expired_watches_and_deleted_webhook_configurations(chart):
    """An API server that has just started cannot say what happened before, so only a new list shows it."""
    names = kubectl("get", CONFIGURATIONS, "-o", "name").stdout
    logged = {role: len(chart.log(role)) for role in ("admission", "reports")}
    with frozen(*map(chart.pid, ROLES)):
        remove_webhooks()
        crash("kube-apiserver")
        missed = Round()
    missed.settle()
    for role, start in logged.items():
        assert "too old resource version" in chart.log(role)[start:]
    eventually(lambda: kubectl("get", CONFIGURATIONS, "-o", "name").stdout == names)


def test_too_many_requests():
    """A priority level without seats serves one request at a time, and answers 429 to the others."""
    group = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "narrow"}}
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    level = group | {"kind": "PriorityLevelConfiguration", "spec": {"type": "Limited", "limited": limited}}
    everything = {
        "subjects": [{"kind": "Group", "group": {"name": "system:serviceaccounts:kyverno"}}],
        "resourceRules": [
            {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
        ],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    }
    spec = {"priorityLevelConfiguration": {"name": "narrow"}, "matchingPrecedence": 50, "rules": [everything]}
    apply([level, group | {"kind": "FlowSchema", "spec": spec}])

    def rejections():
        counter = r'^apiserver_flowcontrol_rejected_requests_total\{flow_schema="narrow".*\} (\d+)$'
        return sum(map(int, re.findall(counter, kubectl("get", "--raw", "/metrics").stdout, re.MULTILINE)))

    try:
        eventually(rejections)
        before, throttled = rejections(), Round()
        eventually(lambda: rejections() > before + 20)
    finally:
        kubectl("delete", "flowschema", "narrow")
    throttled.settle()


def test_lost_leases(chart):
    with lease_taken(chart, "admission"), lease_taken(chart, "reports"):
        unled = Round()
        eventually(lambda: "is forbidden" in refusal(config_map("app-new", "shop", **{unled.name: "x"})))
        assert not any(policy == unled.name for _, policy, *_ in results("ConfigMap")), "it writes without the lease"
    unled.settle()


@pytest.mark.parametrize("secret", [PAIR_SECRET, CA_SECRET])
def test_a_deleted_certificate_secret(secret):
    def pair():
        return get("secret", PAIR_SECRET, "-n", "kyverno")["data"]

    old = pair()
    kubectl("delete", "secret", secret, "-n", "kyverno", "--wait=false")
    eventually(lambda: pair() != old)
    Round().settle()


def test_a_rule_that_does_not_compile_leaves_the_other_in_force(chart):
    """It is stored while no webhook is there to refuse it."""
    broken = scanning("broken", "ConfigMap")
    broken["spec"]["rules"][1]["preconditions"] = {"all": [{"key": "{{ a[ }}", "operator": "Equals", "value": 1}]}
    with frozen(chart.pid("admission")):
        remove_webhooks()
        eventually(lambda: apply(broken))
    eventually(lambda: readiness("broken") == "False")
    eventually(lambda: "broken is forbidden" in refusal(config_map("app-new", "shop", broken="x")))
    eventually(lambda: {it[2] for it in results("ConfigMap") if it[1] == "broken"} == {"broken"})
    apply(scanning("broken", "ConfigMap"))
    eventually(
        lambda: readiness("broken") == "True" and any(it[1:3] == ("broken", "team") for it in results("ConfigMap"))
    )
    kubectl("delete", "cpol", "broken")
    Round().settle()


@pytest.mark.parametrize(
    ("kind", "selector", "plural"), [("Widget", "Widget", "widgets"), ("Mouse", "zoo.test/v1/Mouse", "mice")]
)
def test_a_crd_that_comes_and_goes(chart, kind, selector, plural):
    """Its very first object is checked, even if the CRD comes while kanon cannot look."""
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {
        "group": "zoo.test",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [version],
    }
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
    crd["metadata"] = {"name": f"{plural}.zoo.test"}
    reads = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    reads["metadata"] = {"name": "zoo", "labels": {"rbac.kyverno.io/aggregate-to-reports-controller": "true"}}
    reads["rules"] = [{"apiGroups": ["zoo.test"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
    custom = {"apiVersion": "zoo.test/v1", "kind": kind}
    apply([reads, scanning("zoo", selector)])
    eventually(lambda: readiness("zoo") == "True")

    def first_answer():
        """The API server's answer, once it serves the kind."""
        path = f"/apis/zoo.test/v1/namespaces/shop/{plural}"
        body = json.dumps(config_map("app-first", "shop", zoo="x") | custom)
        done = kubectl("create", "--raw", path, "-f", "-", stdin=body, check=False)
        return "NotFound" not in done.stderr and (done.stderr or "admitted")

    # Without its lease, admission answers but registers nothing.
    with lease_taken(chart, "admission"):
        apply(crd)
        assert "zoo is forbidden" in eventually(first_answer)
    for name in "app-early", "app-again":
        eventually(lambda name=name: apply(crd) and apply(config_map(name, "shop") | custom))
        eventually(lambda name=name: results(kind) == {(name, "zoo", "zoo", "pass"), (name, "zoo", "team", "fail")})
        assert "zoo is forbidden" in refusal(config_map("app-new", "shop", zoo="x") | custom)
        kubectl("delete", "crd", crd["metadata"]["name"])
        eventually(lambda: not results(kind))
    kubectl("delete", "cpol", "zoo")
