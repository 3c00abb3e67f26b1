"""Background work rests on what the API server shows, not on reviews or labels, and is shared fairly."""

import http.client
import json
import socket
import ssl
import uuid
from urllib.parse import urlsplit

import pytest
from background import (
    cel_policy,
    create,
    data_of,
    generating,
    grant,
    install,
    labelled,
    namespace,
    policy,
    resource,
    update_requests,
)
from cluster import apply, eventually, get, items, kubectl, refusal
from serving import RESOURCE_WEBHOOKS

# Each namespace's share is then 25.
CHART_VALUES = ["config.updateRequestThreshold=100"]
pytestmark = pytest.mark.usefixtures("chart")

SIGNATURE = "kanon/signature"


@pytest.fixture(autouse=True)
def without_policies():
    yield
    kubectl("delete", "cpol,pol,gpol,mpol,vpol", "--all", "-A")


def waiting(policy_name):
    return [request for request in update_requests() if request["spec"]["policy"].endswith(policy_name)]


def make_up(operation, new=None, old=None):
    """Sends kanon a review that the API server never sent, at the path that the API server uses."""
    subject = new or old
    request = {
        "uid": str(uuid.uuid4()),
        "operation": operation,
        "kind": {"version": "v1", "kind": subject["kind"]},
        "resource": {"version": "v1", "resource": subject["kind"].lower() + "s"},
        "name": subject["metadata"].get("name", ""),
        "namespace": subject["metadata"].get("namespace", ""),
        "userInfo": {"username": "eve"},
        "object": new,
        "oldObject": old,
    }
    [hook] = [hook for hook in get(RESOURCE_WEBHOOKS)["webhooks"] if hook["name"] == "validate.kyverno.svc-fail"]
    url = urlsplit(hook["clientConfig"]["url"])
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection("127.0.0.1", url.port, context=unverified, timeout=30)
    connection.request("POST", url.path, json.dumps({"request": request}), {"Content-Type": "application/json"})
    assert json.load(connection.getresponse())["response"]["allowed"]


def edited(document, **metadata):
    return document | {"metadata": document["metadata"] | metadata}


def logging(home, kind, *operations):
    """Installs a policy that appends each request about a `kind` to a ConfigMap, and gives that text's reader."""
    apply([namespace(home), resource("v1", "ConfigMap", "log", home, data={"text": ""})])
    entry = "{{target.data.text}}{{request.operation}} by {{request.userInfo.username}};"
    mutate = {
        "targets": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": home, "name": "log"}],
        "patchStrategicMerge": {"data": {"text": entry}},
    }
    trigger = {"kinds": [kind], "namespaces": [home], "names": ["t*"], "operations": list(operations)}
    document = policy(home, {"name": "log", "match": {"any": [{"resources": trigger}]}, "mutate": mutate})
    install(document | {"spec": document["spec"] | {"background": False}})
    return lambda: [entry.split(" by ") for entry in data_of("log", home)["text"].split(";") if entry]


@pytest.mark.parametrize("kind", ["ConfigMap", "Secret"])
def test_a_made_up_or_replayed_review_changes_nothing(kind):
    """Admission may not read Secrets, so the background controller reads those for it."""
    home = kind.lower()
    apply(grant("background", "", "secrets"))
    account = "--as=system:serviceaccount:kyverno:kyverno-background-controller"
    eventually(lambda: kubectl("auth", "can-i", "get", "secrets", account))
    log = logging(home, kind, "CREATE", "UPDATE", "DELETE")
    create(resource("v1", kind, "t", home))
    eventually(lambda: len(log()) == 1)
    first = get(kind, "t", "-n", home)
    kubectl("label", kind, "t", "-n", home, "a=b")
    eventually(lambda: len(log()) == 2)
    second = get(kind, "t", "-n", home)

    make_up("CREATE", second)
    make_up("CREATE", edited(second, uid=""))
    make_up("UPDATE", second, first)
    make_up("UPDATE", second, edited(second, labels={"a": "c"}))
    make_up("DELETE", old=edited(second, name="t-none"))
    make_up("DELETE", old=edited(second, name="t-none", uid=str(uuid.uuid4())))
    eventually(lambda: not waiting(home))
    kubectl("delete", kind, "t", "-n", home)
    eventually(lambda: len(log()) > 2 and not waiting(home))
    make_up("DELETE", old=second)
    eventually(lambda: not waiting(home))
    assert [operation for operation, _ in log()] == ["CREATE", "UPDATE", "DELETE"]
    assert "eve" not in [user for _, user in log()]


def test_a_trigger_that_may_not_be_read_waits_for_the_right():
    log = logging("unreadable", "Role", "CREATE")
    create(resource("rbac.authorization.k8s.io/v1", "Role", "t", "unreadable"))
    eventually(lambda: "cannot read the trigger" in waiting("unreadable")[0]["status"]["message"])
    assert not log()
    apply(grant("background", "rbac.authorization.k8s.io", "roles"))
    eventually(log)


def test_a_refused_request_changes_nothing_when_another_write_follows():
    log = logging("refusals", "ConfigMap", "UPDATE")
    forbids = [{"expression": "!has(object.data) || !('bad' in object.data)"}]
    install(cel_policy("ValidatingPolicy", "no-bad", "configmaps", validations=forbids))
    trigger = resource("v1", "ConfigMap", "t", "refusals")
    apply(trigger)
    eventually(lambda: refusal(trigger | {"data": {"bad": ""}}))
    assert apply(trigger | {"data": {"bad": ""}}, check=False).returncode
    eventually(lambda: waiting("refusals"))
    kubectl("label", "configmap", "t", "-n", "refusals", "a=b")
    eventually(lambda: log() and not waiting("refusals"))
    assert len(log()) == 1


def test_a_mutating_policy_is_triggered_only_by_a_stored_object_with_a_generated_name():
    apply([namespace("named"), resource("v1", "ConfigMap", "last", "named", data={"text": ""})])
    append = "Object{data: {'text': object.data.text + '+'}}"
    document = cel_policy(
        "MutatingPolicy",
        "named",
        "serviceaccounts",
        evaluation={"mutateExisting": {"enabled": True}},
        matchConditions=[{"name": "own", "expression": "request.namespace == 'named'"}],
        targetMatchConstraints={"expression": "resource.get('v1', 'configmaps', 'named', 'last')"},
        mutations=[{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": append}}],
    )
    eventually(lambda: get("serviceaccount", "default", "-n", "named"))
    document["spec"]["matchConstraints"]["objectSelector"] = {"matchLabels": {"counts": "yes"}}
    install(document)
    metadata = {"generateName": "a-", "namespace": "named", "labels": {"counts": "yes"}}
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
    assert create(edited(account, generateName="Not valid"), check=False).returncode
    create(account)
    eventually(lambda: data_of("last", "named")["text"] and not waiting("named"))
    assert data_of("last", "named") == {"text": "+"}


def test_copied_labels_bind_and_delete_nothing_and_a_found_object_is_never_deleted():
    apply([namespace("older", seeded="yes"), namespace("found"), namespace("copycat")])
    apply([resource("v1", "ConfigMap", "seed", home, data={"by": "hand"}) for home in ("older", "found")])
    install(policy("seed", generating("seed", "seeded", data={"data": {"by": "policy"}})))
    apply([namespace("newer", seeded="yes"), namespace("found", seeded="yes")])
    target = eventually(lambda: get("configmap", "seed", "-n", "newer"))["metadata"]
    eventually(lambda: data_of("seed", "found") == {"by": "policy"})
    older = {"generate.kyverno.io/trigger-uid": get("ns", "older")["metadata"]["uid"]}
    for name, labels in (("twin", target["labels"]), ("seed", target["labels"] | older)):
        copy = labelled(resource("v1", "ConfigMap", name, "copycat"), labels)
        create(edited(copy, annotations=target["annotations"]))
    kubectl("delete", "configmap", "seed", "-n", "copycat")

    kubectl("label", "namespace", "newer", "found", "seeded-")
    eventually(lambda: data_of("seed", "newer") is None and not waiting("seed"))
    assert SIGNATURE not in get("configmap", "seed", "-n", "found")["metadata"].get("annotations", {})
    kubectl("label", "namespace", "newer", "found", "seeded=again")
    eventually(lambda: data_of("seed", "newer") and not waiting("seed"))
    kubectl("delete", "cpol", "seed")
    eventually(lambda: data_of("seed", "newer") is None and not waiting("seed"))
    assert data_of("seed", "found") and data_of("seed", "older") == {"by": "hand"}
    assert get("configmap", "twin", "-n", "copycat")


def test_a_server_side_apply_at_the_first_revision_creates_but_takes_nothing_over():
    applied = policy("applied", generating("applied", "applied", data={"data": {"by": "policy"}}))
    applied["spec"]["useServerSideApply"] = True
    install(applied)
    apply(namespace("applied", applied="yes"))
    eventually(lambda: data_of("applied", "applied") == {"by": "policy"})

    # The controller relies on this answer when it loses a race, which a test cannot time.
    late = edited(resource("v1", "ConfigMap", "applied", "applied", data={"by": "late"}), resourceVersion="1")
    answer = kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=json.dumps(late), check=False)
    assert "the object has been modified" in answer.stderr
    kubectl("delete", "cpol", "applied")
    eventually(lambda: data_of("applied", "applied") is None)


def test_a_target_gets_its_labels_and_its_signature_back():
    make = (
        "generator.Apply('kept', [{'apiVersion': dyn('v1'), 'kind': dyn('ConfigMap'), 'metadata': dyn({'name': 'c'})}])"
    )
    install(
        cel_policy(
            "GeneratingPolicy",
            "kept",
            "namespaces",
            evaluation={"synchronize": {"enabled": True}},
            matchConditions=[{"name": "own", "expression": "object.metadata.name == 'kept'"}],
            generate=[{"expression": make}],
        )
    )
    apply(namespace("kept"))

    def marks():
        metadata = get("configmap", "c", "-n", "kept")["metadata"]
        return [metadata[key] for key in ("uid", "labels", "annotations")]

    first = eventually(marks)
    for edit in (
        {"labels": {"generate.kyverno.io/trigger-uid": "other"}},
        {"annotations": None},
        {"labels": None, "annotations": None},
    ):
        kubectl("patch", "configmap", "c", "-n", "kept", "--type=merge", "-p", json.dumps({"metadata": edit}))
        eventually(lambda: marks() == first)


def test_a_full_share_refuses_only_its_own_requests_and_loses_no_trigger(chart):
    def copying(name, home=""):
        target = {"apiVersion": "v1", "kind": "ConfigMap", "name": name + "-{{request.name}}"}
        target |= {"namespace": home or "{{request.namespace}}", "data": {"data": {"a": "b"}}}
        match = {"any": [{"resources": {"kinds": ["ServiceAccount"], "names": [name + "*"]}}]}
        return policy(name, {"name": "r", "match": match, "generate": target}, home=home)

    def account(name, home):
        return resource("v1", "ServiceAccount", name, home)

    apply([namespace("busy"), namespace("quiet")])
    install(copying("own", "busy"))
    install(copying("all"))
    eventually(
        lambda: apply(labelled(account("own", "busy"), {"try": uuid.uuid4().hex})) and data_of("own-own", "busy")
    )
    eventually(lambda: not waiting("own"))
    chart.scale("background", 0)
    eventually(lambda: not get("lease", "-n", "kyverno", "kyverno-background-controller")["spec"].get("holderIdentity"))

    apply([account(f"own{number}", "busy") for number in range(25)])
    assert "too many UpdateRequests are waiting" in apply(account("own25", "busy"), check=False).stderr
    apply([account("all", "busy"), account("all", "quiet")])
    chart.scale("background", 1)
    eventually(lambda: len(items("configmaps", "-n", "busy", "-l", "generate.kyverno.io/policy-name=own")) == 26)
    eventually(lambda: data_of("all-all", "busy") and data_of("all-all", "quiet"))
    apply(account("own25", "busy"))


def test_a_viewer_cannot_read_update_requests():
    kubectl("create", "clusterrolebinding", "viewer", "--clusterrole=view", "--user=viewer")
    eventually(lambda: kubectl("auth", "can-i", "list", "policies.kyverno.io", "--as=viewer"))
    assert kubectl("auth", "can-i", "list", "updaterequests.kyverno.io", "--as=viewer", check=False).returncode


def test_an_answer_does_not_outwait_its_timeout_for_an_update_request(chart):
    chart.add_flag("admission", "--webhookTimeout=4")
    log = logging("hurried", "ConfigMap", "CREATE")
    eventually(lambda: {hook["timeoutSeconds"] for hook in get(RESOURCE_WEBHOOKS)["webhooks"]} == {4})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        rule = {"apiGroups": ["kyverno.io"], "apiVersions": ["*"], "resources": ["updaterequests"]}
        hook = {
            "name": "silent.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{silent.getsockname()[1]}"},
            "rules": [rule | {"operations": ["CREATE"]}],
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        apply(resource("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "silent", webhooks=[hook]))
        create(resource("v1", "ConfigMap", "t", "hurried"))
    eventually(log)
