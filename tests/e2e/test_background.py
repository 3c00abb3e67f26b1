"""Generate, mutate-existing, cleanup and global context, through the chart with its default rights."""

from datetime import UTC, datetime, timedelta

import pytest
from background import (
    cel_policy,
    data_of,
    errors_of,
    generating,
    grant,
    labelled,
    namespace,
    policy,
    resource,
    update_requests,
)
from cluster import apply, await_ready, eventually, get, items, kubectl, refusal, scenario

CHART_VALUES = [
    "features.policyExceptions.enabled=true",
    "features.policyExceptions.namespace=*",
    "features.ttlController.reconciliationInterval=2s",
]
pytestmark = pytest.mark.usefixtures("chart")

DENY_ALL = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}


def install(document):
    eventually(lambda: apply(document))
    await_ready(document["kind"], document["metadata"]["name"])


@pytest.fixture(autouse=True)
def without_policies():
    yield
    kubectl("delete", "cpol,gpol,vpol,ccleanpol", "--all")


def exception(name, policy_name, trigger, **labels):
    spec = {
        "exceptions": [{"policyName": policy_name, "ruleNames": ["*"]}],
        "match": {"any": [{"resources": {"kinds": ["Namespace"], "names": [trigger]}}]},
    }
    return labelled(resource("kyverno.io/v2", "PolicyException", name, "default", spec=spec), labels)


def test_each_new_namespace_gets_a_default_deny_that_stays_unless_excepted():
    install(*scenario("four-rule-types/generate.yaml"))
    apply([namespace(name) for name in ("infra", "shop", "lab")])

    def deny(home):
        return get("networkpolicy", "default-deny", "-n", home)

    first = eventually(lambda: deny("shop"))
    assert first["spec"] == DENY_ALL
    assert first["metadata"]["labels"]["generate.kyverno.io/trigger-uid"] == get("ns", "shop")["metadata"]["uid"]
    kubectl("patch", "-n", "shop", "networkpolicy/default-deny", "--type=merge", '-p={"spec":{"ingress":[{}]}}')
    eventually(lambda: deny("shop")["spec"] == DENY_ALL)
    assert deny("shop")["metadata"]["uid"] == first["metadata"]["uid"]

    eventually(lambda: deny("lab"))
    apply(exception("open-lab", "default-deny", "lab"))
    for home in ("lab", "shop"):
        kubectl("delete", "-n", home, "networkpolicy/default-deny")
    eventually(lambda: deny("shop") and not update_requests())
    assert not deny("lab") and not deny("infra")
    kubectl("delete", "-n", "default", "policyexceptions.kyverno.io", "open-lab")
    eventually(lambda: deny("lab"))


def test_a_copy_follows_its_source_and_its_trigger():
    source = resource("v1", "ConfigMap", "master", "default", data={"v": "1"})
    apply(source)
    install(policy("copies", generating("copy", "copied", clone={"namespace": "default", "name": "master"})))
    apply(namespace("copier", copied="yes"))
    eventually(lambda: data_of("copy", "copier") == {"v": "1"})
    apply(source | {"data": {"w": "2"}})
    eventually(lambda: data_of("copy", "copier") == {"w": "2"})
    kubectl("delete", "configmap", "master")
    eventually(lambda: data_of("copy", "copier") is None)
    apply(source)
    eventually(lambda: data_of("copy", "copier") == {"v": "1"})
    kubectl("label", "namespace", "copier", "copied-")
    eventually(lambda: data_of("copy", "copier") is None)


def test_a_failed_lookup_deletes_nothing_even_when_a_default_hides_it():
    """The controller may read ConfigMaps but not Secrets, and the trigger's label says which is asked for."""
    path = "/api/v1/namespaces/default/{{request.object.metadata.labels.asks}}"
    rule = generating("guarded", "asks", data={"data": {"a": "b"}}) | {
        "context": [{"name": "kind", "apiCall": {"urlPath": path, "jmesPath": "kind", "default": {"kind": "none"}}}],
        "preconditions": {"all": [{"key": "{{kind}}", "operator": "Equals", "value": "ConfigMapList"}]},
    }
    install(policy("guarded", rule))
    apply(namespace("asker", asks="configmaps"))
    eventually(lambda: data_of("guarded", "asker"))
    kubectl("label", "--overwrite", "namespace", "asker", "asks=secrets")
    eventually(lambda: "keeping the generated resources, since a lookup failed" in errors_of("guarded"))
    assert eventually(lambda: update_requests()[0]["status"]["state"]) == "Failed"
    assert data_of("guarded", "asker")


def test_a_generating_policy_drops_what_it_no_longer_asks_for_but_not_on_an_error():
    make = "generator.Apply(object.metadata.name, [{'apiVersion': dyn('v1'), 'kind': dyn('ConfigMap'), %s}])"
    each = make % "'metadata': dyn({'name': name})"
    install(
        cel_policy(
            "GeneratingPolicy",
            "listed",
            "namespaces",
            evaluation={"synchronize": {"enabled": True}},
            matchConditions=[{"name": "own", "expression": "object.metadata.name == 'lister'"}],
            generate=[{"expression": f"object.metadata.labels.wants.split('.').all(name, {each})"}],
        )
    )

    def generated():
        found = items("configmaps", "-n", "lister", "-l", "generate.kyverno.io/policy-name")
        return {item["metadata"]["name"]: item["metadata"]["uid"] for item in found}

    apply(namespace("lister", wants="a.b"))
    eventually(lambda: generated().keys() == {"a", "b"})
    before = generated()
    apply(namespace("lister"))
    eventually(lambda: "no such key" in errors_of("listed"))
    assert generated() == before
    apply(namespace("lister", wants="b.c"))
    eventually(lambda: generated().keys() == {"b", "c"})
    assert generated()["b"] == before["b"]
    kubectl("delete", "gpol", "listed")
    eventually(lambda: not generated())


def test_a_policy_that_triggers_itself_is_stopped_and_reported():
    target = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "echo", "name": "{{request.name}}x"}
    rule = {
        "name": "echo",
        "skipBackgroundRequests": False,
        "match": {"any": [{"resources": {"kinds": ["ConfigMap"], "namespaces": ["echo"], "names": ["x*"]}}]},
        "generate": target | {"data": {"data": {"a": "b"}}},
    }
    apply(namespace("echo"))
    install(policy("echo", rule))
    apply(resource("v1", "ConfigMap", "x", "echo"))
    eventually(lambda: "stopped: it keeps being triggered" in errors_of("echo") and not update_requests())
    assert len(items("configmaps", "-n", "echo", "-l", "generate.kyverno.io/policy-name")) == 8


def test_rules_that_append_to_one_target_each_do_so_once():
    def appending(letter):
        mutate = {
            "targets": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "log"}],
            "patchStrategicMerge": {"data": {"text": "{{target.data.text}}" + letter}},
        }
        trigger = {"kinds": ["Namespace"], "names": ["logged"], "operations": ["CREATE"]}
        return {"name": letter, "match": {"any": [{"resources": trigger}]}, "mutate": mutate}

    apply(resource("v1", "ConfigMap", "log", "default", data={"text": "-"}))
    install(policy("append", *map(appending, "abc")))
    kubectl("create", "namespace", "logged", "--dry-run=server")
    apply(namespace("logged"))
    eventually(lambda: len(data_of("log", "default")["text"]) > 3 and not update_requests())
    assert data_of("log", "default") == {"text": "-abc"}


def test_expired_exceptions_are_cleaned_up_and_missed_runs_count_once(chart):
    apply(
        [exception(name, "other", "any", expires=day) for name, day in (("old", "2001-01-01"), ("new", "2999-01-01"))]
    )
    [role], [cleanup] = scenario("four-rule-types/cleanup-rights.yaml"), scenario("four-rule-types/cleanup.yaml")
    # Yearly, so that the test never meets a scheduled run.
    eventually(lambda: apply([role, cleanup | {"spec": cleanup["spec"] | {"schedule": "0 0 1 1 *"}}]))
    assert len(items("policyexceptions.kyverno.io")) == 2

    began = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    status = '-p={"status":{"lastExecutionTime":"2001-06-01T00:00:00Z"}}'
    kubectl("patch", "ccleanpol/expired-exceptions", "--subresource=status", "--type=merge", status)
    eventually(lambda: get("ccleanpol/expired-exceptions")["status"]["lastExecutionTime"] >= began)
    assert [item["metadata"]["name"] for item in items("policyexceptions.kyverno.io")] == ["new"]
    assert chart.log("cleanup").count("successfully cleaned up") == 1


def test_an_object_goes_when_its_ttl_ends():
    def expiring(name, ttl):
        return labelled(resource("v1", "ConfigMap", name, "default"), {"cleanup.kyverno.io/ttl": ttl})

    assert "cannot be parsed" in apply(expiring("unclear", "1y1s")).stderr
    apply([expiring("later", "1d"), expiring("soon", "2s"), grant("cleanup", "", "configmaps")])
    eventually(lambda: not get("configmap", "soon"))
    assert get("configmap", "later") and get("configmap", "unclear")


def test_a_global_context_entry_follows_its_resource_in_every_role():
    spec = {
        "kubernetesResource": {"version": "v1", "resource": "configmaps", "namespace": "shelf"},
        "projections": [{"name": "books", "jmesPath": "[?data.book].metadata.name | join(',', @)"}],
    }
    apply([namespace("shelf"), resource("kyverno.io/v2", "GlobalContextEntry", "shelf", spec=spec)])
    kubectl("wait", "globalcontextentry/shelf", "--for=condition=Ready", "--timeout=120s")
    rule = generating("index", "reader", data={"data": {"books": "{{books}}"}})
    install(policy("index", rule | {"context": [{"name": "books", "globalReference": {"name": "shelf.books"}}]}))
    for reader, book, books in (("ann", "a", "a"), ("bob", "b", "a,b")):
        apply([resource("v1", "ConfigMap", book, "shelf", data={"book": "yes"}), namespace(reader, reader="yes")])
        eventually(lambda reader=reader, books=books: data_of("index", reader) == {"books": books})


def test_a_native_policy_takes_over_and_drops_an_exception_when_it_expires():
    validating = cel_policy(
        "ValidatingPolicy",
        "native",
        "secrets",
        autogen={"validatingAdmissionPolicy": {"enabled": True}},
        validations=[{"expression": "object.metadata.name != 'banned'"}],
    )
    banned = resource("v1", "Secret", "banned", "default")
    apply(validating)
    eventually(lambda: get("vpol/native")["status"]["generated"])
    assert "ValidatingAdmissionPolicy 'vpol-native'" in refusal(banned)

    spec = {"policyRefs": [{"kind": "ValidatingPolicy", "name": "native"}]}
    exempting = resource("policies.kyverno.io/v1", "PolicyException", "all", "default", spec=spec)
    apply(exempting)
    eventually(lambda: not refusal(banned))
    apply(exempting | {"spec": spec | {"expiresAt": f"{datetime.now(UTC) + timedelta(seconds=3):%Y-%m-%dT%H:%M:%SZ}"}})
    eventually(lambda: refusal(banned))

    validating["spec"]["autogen"]["validatingAdmissionPolicy"]["enabled"] = False
    apply(validating)
    eventually(lambda: not get("validatingadmissionpolicy/vpol-native") and "denied the request" in refusal(banned))
