"""What Kyverno left behind is taken over in place, and a namespaced policy stays in its namespace."""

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
from cluster import apply, await_ready, eventually, get, items, kubectl, refusal

pytestmark = pytest.mark.usefixtures("chart")

CEL_COPY = "generator.Apply(%s[{'apiVersion': dyn('v1'), 'kind': dyn('ConfigMap'), %s}])"


def uid_of(*args):
    return get(*args)["metadata"]["uid"]


def kyverno_target(name, home, policy_name, text, **labels):
    labels = {"policy-name": policy_name, "trigger-uid": uid_of("ns", home), "trigger-kind": "Namespace"} | labels
    labels |= {"trigger-group": "", "trigger-version": "v1", "trigger-namespace": ""}
    labels = {f"generate.kyverno.io/{key}": value for key, value in labels.items()}
    target = resource("v1", "ConfigMap", name, home, data={"text": text})
    return labelled(target, labels | {"app.kubernetes.io/managed-by": "kyverno"})


def kyverno_request(name, policy_name, home, delete=False, **status):
    trigger = {"apiVersion": "v1", "kind": "Namespace", "name": home, "uid": uid_of("ns", home)}
    spec = {"requestType": "generate", "policy": policy_name, "rule": "", "resource": {}, "context": {}}
    spec |= {"deleteDownstream": False, "ruleContext": [{"rule": "a", "trigger": trigger, "deleteDownstream": delete}]}
    request = resource("kyverno.io/v2", "UpdateRequest", name, "kyverno", spec=spec, status=status)
    apply(request)
    apply(request, "--server-side", "--subresource=status")


def test_kyvernos_targets_and_requests_are_adopted(chart):
    kubectl("wait", "-n", "kyverno", "lease/kyverno-background-controller", "--for=create", "--timeout=120s")
    chart.scale("background", 0)
    eventually(lambda: not get("lease", "-n", "kyverno", "kyverno-background-controller")["spec"].get("holderIdentity"))
    apply([namespace(name, old="yes") for name in ("current", "outdated", "pending", "untouched")])
    classic = {"policy-namespace": "", "rule-name": "a"}
    apply(
        [
            kyverno_target("a", "current", "classic", "new", **classic),
            kyverno_target("a", "outdated", "classic", "old", **classic),
            kyverno_target("b", "outdated", "cel", "old", **{"trigger-name": "outdated"}),
            kyverno_target("doomed", "current", "deleted", "old", **classic),
            kyverno_target("orphan", "current", "deleted-with-orphans", "old", **classic),
        ]
    )
    apply(policy("classic", generating("a", "old", data={"data": {"text": "new"}})))
    fields = "'metadata': dyn({'name': 'b'}), 'data': dyn({'text': 'new'})"
    generate = [{"expression": CEL_COPY % ("object.metadata.name, ", fields)}]
    sync = {"synchronize": {"enabled": True}}
    apply(cel_policy("GeneratingPolicy", "cel", "namespaces", evaluation=sync, generate=generate))
    kyverno_request("ur-pending", "classic", "pending", state="Pending")
    kyverno_request("ur-completed", "classic", "untouched", state="Completed")
    doomed = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "current", "name": "doomed"}
    kyverno_request("ur-deleting", "deleted", "current", delete=True, state="Pending", generatedResources=[doomed])
    unchanged = get("configmap", "a", "-n", "current")
    uids = {name: uid_of("configmap", name, "-n", "outdated") for name in "ab"}

    chart.scale("background", 1)
    eventually(lambda: all(data_of(name, "outdated") == {"text": "new"} for name in "ab") and not update_requests())
    assert uids == {name: uid_of("configmap", name, "-n", "outdated") for name in "ab"}
    assert get("configmap", "a", "-n", "current")["metadata"]["uid"] == unchanged["metadata"]["uid"]
    assert data_of("a", "pending") == {"text": "new"}
    assert data_of("a", "untouched") is None and data_of("b", "untouched") is None
    assert data_of("doomed", "current") is None and data_of("orphan", "current")
    for name in "ab":
        kubectl("delete", "configmap", name, "-n", "outdated")
    eventually(lambda: all(data_of(name, "outdated") for name in "ab"))
    kubectl("delete", "cpol,gpol", "--all")


def test_labels_are_believed_if_they_are_older_than_the_key_or_the_trigger_was_restored(chart):
    """The rule no longer asks for a target of this name, so only its age speaks for it."""
    apply(namespace("renamed", old="yes"))
    classic = {"policy-namespace": "", "rule-name": "a"}
    apply(kyverno_target("former", "renamed", "classic", "old", **classic))
    key = ("secret", "kanon-signing-key", "-n", "kyverno")
    kubectl("delete", *key, "--wait=false")
    eventually(lambda: get(*key))
    chart.restart("background")
    apply(kyverno_target("later", "renamed", "classic", "old", **classic))
    apply(policy("classic", generating("a", "old", data={"data": {"text": "new"}})))
    await_ready("cpol", "classic")
    eventually(lambda: get("configmap", "former", "-n", "renamed")["metadata"]["annotations"]["kanon/signature"])
    kubectl("label", "namespace", "renamed", "old-")
    eventually(lambda: not get("configmap", "former", "-n", "renamed") and not update_requests())
    assert get("configmap", "later", "-n", "renamed")

    apply(kyverno_target("b", "renamed", "restored", "old", **{"trigger-name": "renamed", "trigger-uid": "former"}))
    fields = "'metadata': dyn({'name': 'b'}), 'data': dyn({'text': 'new'})"
    generate = [{"expression": CEL_COPY % ("'renamed', ", fields)}]
    own = [{"name": "own", "expression": "object.metadata.name == 'renamed'"}]
    sync = {"synchronize": {"enabled": True}}
    apply(
        cel_policy(
            "GeneratingPolicy", "restored", "namespaces", evaluation=sync, matchConditions=own, generate=generate
        )
    )
    eventually(lambda: data_of("b", "renamed") == {"text": "new"})
    kubectl("delete", "cpol,gpol", "--all")


@pytest.fixture(scope="module")
def tenants(chart):
    apply([namespace("mine"), namespace("theirs"), grant("cleanup", "", "configmaps")])
    apply(resource("v1", "ConfigMap", "private", "theirs", data={"text": "private"}))
    return get("configmap", "private", "-n", "theirs")


def assert_untouched(private):
    assert get("configmap", "private", "-n", "theirs") == private
    assert not items("configmaps", "-n", "theirs", "-l", "generate.kyverno.io/policy-name")
    assert "private" not in str([item.get("data") for item in items("configmaps", "-n", "mine")])


def classic(name, **body):
    rule = {"name": "r", "match": {"any": [{"resources": {"kinds": ["ConfigMap"], "names": [name]}}]}}
    return policy(name, rule | body, home="mine")


def cel(kind, name, **spec):
    own = [{"name": "own", "expression": f"object.metadata.name == '{name}'"}]
    return cel_policy(f"Namespaced{kind}Policy", name, "configmaps", "mine", matchConditions=own, **spec)


def escapes():
    """Each is triggered by a ConfigMap of its own name, whose `data.where` names the other namespace."""
    where = "{{request.object.data.where}}"
    loot = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "mine", "name": "loot"}
    data = {"data": {"data": {"text": "{{found.data.text}}"}}}
    plain = {"data": {"data": {"a": "b"}}}

    def reading(name, **entry):
        return classic(name, context=[{"name": "found", **entry}], generate=loot | data)

    yield classic("target", generate=loot | plain | {"namespace": where})
    yield classic(
        "each",
        generate={"foreach": [{"list": "[request.object.data.where]"} | loot | plain | {"namespace": "{{element}}"}]},
    )
    yield classic("clone", generate=loot | {"clone": {"namespace": where, "name": "private"}})
    yield classic(
        "clone-name", generate=loot | {"clone": {"namespace": "mine", "name": f"../../{where}/configmaps/private"}}
    )
    yield classic(
        "clone-list", generate={"namespace": "mine", "cloneList": {"namespace": where, "kinds": ["v1/ConfigMap"]}}
    )
    yield reading("config-map", configMap={"namespace": where, "name": "private"})
    yield reading("api", apiCall={"urlPath": f"/api/v1/namespaces/{where}/configmaps/private"})
    yield reading("api-dots", apiCall={"urlPath": f"/api/v1/namespaces/mine/%2e%2e/{where}/configmaps/private"})
    yield reading("global", globalReference={"name": "everything"})
    target = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": where, "name": "private"}
    yield classic("mutate", mutate={"targets": [target], "patchStrategicMerge": {"data": {"text": "mine"}}})
    named = "'metadata': dyn({'name': 'loot'})"
    yield cel("Generating", "cel-target", generate=[{"expression": CEL_COPY % ("object.data.where, ", named)}])
    read = "generator.Apply([resource.Get('v1', 'configmaps', object.data.where, 'private')])"
    yield cel("Generating", "cel-read", generate=[{"expression": read}])
    template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: loot, namespace: '(( object.data.where ))'}}"
    yield cel("Generating", "cel-template", generate=[{"template": {"value": template, "interpolate": "cel"}}])
    forged = "{'apiVersion': dyn('v1'), 'kind': dyn('ConfigMap'), 'metadata': dyn({'name': 'private', 'namespace': string(object.data.where)})}"
    patch = {"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": "Object{data: {'text': 'mine'}}"}}
    existing = {"mutateExisting": {"enabled": True}}
    yield cel(
        "Mutating", "cel-mutate", evaluation=existing, targetMatchConstraints={"expression": forged}, mutations=[patch]
    )


@pytest.mark.parametrize("escape", escapes(), ids=lambda escape: escape["metadata"]["name"])
def test_a_namespaced_policy_is_refused_another_namespace(tenants, escape):
    """It is refused when it is created, or else fails when it runs."""
    name = escape["metadata"]["name"]
    reason = refusal(escape)
    if reason:
        assert "denied the request" in reason
    else:
        apply(escape)
        await_ready(escape["kind"], name, "-n", "mine")
        trigger = resource("v1", "ConfigMap", name, "mine")
        # Each update is another try, in case the API server had yet to load the webhook.
        tries = iter(range(1000))
        reason = eventually(
            lambda: apply(trigger | {"data": {"where": "theirs", "try": str(next(tries))}}) and errors_of(name)
        )
        kubectl("delete", escape["kind"], name, "-n", "mine")
    print(name, reason)
    assert any(word in reason.lower() for word in ("namespace", "not a valid name", "overload", "not found")), reason
    assert_untouched(tenants)


def test_a_namespaced_policy_deletes_only_at_home(tenants):
    everything = {"any": [{"resources": {"kinds": ["ConfigMap"], "names": ["private", "a"]}}]}
    named = [{"name": "named", "expression": "object.metadata.name in ['private', 'b']"}]
    yearly = "0 0 1 1 *"
    cleanup = resource("kyverno.io/v2", "CleanupPolicy", "all", "mine", spec={"schedule": yearly, "match": everything})
    deleting = cel_policy("NamespacedDeletingPolicy", "all", "configmaps", "mine", schedule=yearly, conditions=named)
    overdue = '-p={"status":{"lastExecutionTime":"2001-06-01T00:00:00Z"}}'
    for document, name in ((cleanup, "a"), (deleting, "b")):
        apply(resource("v1", "ConfigMap", name, "mine"))
        eventually(lambda document=document: apply(document))
        own = (f"{document['kind']}/all", "-n", "mine")
        kubectl("patch", *own, "--subresource=status", "--type=merge", overdue)
        eventually(lambda own=own: not get(*own)["status"]["lastExecutionTime"].startswith("2001"))
        assert not get("configmap", name, "-n", "mine")
    assert_untouched(tenants)


def test_labels_do_not_give_a_namespaced_policy_an_object_elsewhere(tenants):
    target = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "mine", "name": "owned", "synchronize": True}
    apply(classic("owner", generate=target | {"data": {"data": {"a": "b"}}}))
    await_ready("policy", "owner", "-n", "mine")
    apply(resource("v1", "ConfigMap", "owner", "mine"))
    labels = eventually(lambda: get("configmap", "owned", "-n", "mine"))["metadata"]["labels"]
    apply(labelled(resource("v1", "ConfigMap", "lookalike", "default"), labels))
    kubectl("delete", "configmap", "owner", "-n", "mine")
    eventually(lambda: not get("configmap", "owned", "-n", "mine"))
    kubectl("delete", "policy", "owner", "-n", "mine")
    eventually(lambda: not update_requests())
    assert get("configmap", "lookalike")
