"""Admission through a real API server, by `kanon serve` outside the cluster."""

import base64
import json
import re
import resource
import socket
import subprocess

import pytest
import yaml
from cluster import CORPUS, apply, eventually, get, items, kubectl, refusal
from serving import (
    RESOURCE_WEBHOOKS,
    Server,
    Service,
    cel_policy,
    cluster_policy,
    config_map,
    forbids_label,
    install,
    install_crds,
    registered,
    rule,
    serve_command,
)

PRIVILEGED = "pod-security/baseline/disallow-privileged-containers"


@pytest.fixture(scope="module", autouse=True)
def server():
    install_crds()
    # The lookup test calls a server of its own on loopback, which the default block list covers.
    flags = [
        "--serverIP=127.0.0.1:9443",
        "--enablePolicyException",
        "--exceptionNamespace=*",
        "--httpBlocklist=",
    ]
    with Server(9443, *flags) as server:
        server.await_ready()
        eventually(lambda: len(items("validatingwebhookconfigurations")) == 7)
        yield server


@pytest.fixture(autouse=True)
def without_policies():
    yield
    kubectl("delete", "clusterpolicies,validatingpolicies,mutatingpolicies", "--all")
    kubectl("delete", "configmap", "kyverno", "-n", "kyverno", "--ignore-not-found")


def from_library(folder):
    return yaml.safe_load((CORPUS / "policies" / folder / f"{folder.split('/')[-1]}.yaml").read_text())


def pod(name, privileged):
    container = {
        "name": "app",
        "image": "registry.example/app:1",
        "securityContext": {"privileged": privileged},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"containers": [container]},
    }


def deployment(name, privileged):
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": pod(name, privileged)["spec"],
    }
    spec = {
        "replicas": 0,
        "selector": {"matchLabels": {"app": name}},
        "template": template,
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": spec,
    }


def enforced_library_policy():
    policy = from_library(PRIVILEGED)
    policy["spec"]["validationFailureAction"] = "Enforce"
    install(policy)
    return policy


@pytest.mark.corpus
def test_a_library_policy_refuses_a_pod_and_a_deployment_with_kyvernos_message():
    message = enforced_library_policy()["spec"]["rules"][0]["validate"]["message"]
    for workload, name, path in [
        (pod("bad", True), "privileged-containers", "/spec"),
        (
            deployment("bad", True),
            "autogen-privileged-containers",
            "/spec/template/spec",
        ),
    ]:
        assert apply(workload, check=False).stderr.endswith(
            'admission webhook "validate.kyverno.svc-fail" denied the request: \n\n'
            f"resource {workload['kind']}/default/bad was blocked due to the following policies \n\n"
            f"disallow-privileged-containers:\n  {name}: 'validation error: {message} "
            f"rule {name} failed at path {path}/containers/0/securityContext/privileged/'\n"
        )
        assert get(workload["kind"], "bad") is None
    apply([pod("good", False), deployment("good", False)])


@pytest.mark.corpus
def test_a_mutation_lands():
    install(from_library("other/add-labels"))
    apply(config_map("mutated", team="a"))
    assert get("configmap", "mutated")["metadata"]["labels"] == {
        "foo": "bar",
        "team": "a",
    }


@pytest.mark.corpus
def test_an_exception_admits_what_it_names():
    enforced_library_policy()
    spec = {
        "exceptions": [
            {
                "policyName": "disallow-privileged-containers",
                "ruleNames": ["privileged-containers"],
            }
        ],
        "match": {"any": [{"resources": {"kinds": ["Pod"], "names": ["agent"]}}]},
    }
    assert refusal(pod("agent", True))
    apply(
        {
            "apiVersion": "kyverno.io/v2",
            "kind": "PolicyException",
            "metadata": {"name": "agent"},
            "spec": spec,
        }
    )
    eventually(lambda: not refusal(pod("agent", True)))
    assert refusal(pod("other", True))
    kubectl("delete", "policyexceptions.kyverno.io", "agent")
    eventually(lambda: refusal(pod("agent", True)))


@pytest.mark.corpus
def test_editing_or_deleting_a_policy_takes_effect_without_a_restart():
    policy = enforced_library_policy()
    assert refusal(pod("bad", True))
    apply(from_library(PRIVILEGED))
    eventually(lambda: not refusal(pod("bad", True)))
    apply(policy)
    eventually(lambda: refusal(pod("bad", True)))
    kubectl("delete", "clusterpolicy", policy["metadata"]["name"])
    eventually(lambda: not refusal(pod("bad", True)))
    eventually(lambda: "webhooks" not in get(RESOURCE_WEBHOOKS))


def test_a_malformed_review_gets_a_400_and_the_server_goes_on(server):
    install(cluster_policy("labels", forbids_label("bad")))
    path = registered("/validate/fail")
    for body in [
        b"",
        b"{",
        b"{}",
        b'{"request": {"uid": 1}}',
        b"\xff\xfe",
        b"[" * 100_000,
    ]:
        assert server.request("POST", path, body)[0] == 400, body[:30]
    assert server.request("POST", path, length=17 << 20)[0] == 413
    assert server.request("GET", path)[0] == 405
    assert server.request("POST", "/elsewhere", b"{}")[0] == 404
    assert "bad is forbidden" in refusal(config_map("c", bad="x"))


def test_clients_that_send_nothing_do_not_keep_the_api_server_out(server):
    install(cluster_policy("labels", forbids_label("bad")))
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    silent = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(1100)]
    assert server.request("GET", "/health/readiness")[0] == 200
    assert "bad is forbidden" in refusal(config_map("c", bad="x"))
    for connection in silent:
        connection.close()


def test_an_invalid_policy_is_refused():
    reads_user = rule("user", validate={"message": "{{ request.userInfo.username }}", "deny": {}})
    assert "spec.background" in refusal(cluster_policy("scanned", reads_user, background=True))
    unknown = cluster_policy("unknown", forbids_label("bad", "NoSuchKind"))
    assert "NoSuchKind" in apply(unknown, "--dry-run=server").stderr
    assert "spec.validations[0]" in refusal(cel_policy("ValidatingPolicy", "bad", validations=[{"expression": "1 +"}]))


def test_cel_policies_refuse_warn_and_mutate():
    validations = [
        {
            "expression": "object.metadata.labels.team != 'none'",
            "message": "needs a team",
        }
    ]
    patch = {"expression": "[JSONPatch{op: 'add', path: '/metadata/labels/seen', value: 'yes'}]"}
    install(
        cel_policy(
            "MutatingPolicy",
            "mark",
            mutations=[{"patchType": "JSONPatch", "jsonPatch": patch}],
        )
    )
    install(
        cel_policy(
            "ValidatingPolicy",
            "advice",
            validations=validations,
            validationActions=["Warn"],
        )
    )
    assert "Warning: Policy advice failed: needs a team" in apply(config_map("warned", team="none")).stderr
    assert get("configmap", "warned")["metadata"]["labels"]["seen"] == "yes"
    install(
        cel_policy(
            "ValidatingPolicy",
            "law",
            validations=validations,
            validationActions=["Deny"],
        )
    )
    assert refusal(config_map("refused", team="none")).endswith("denied the request: Policy law failed: needs a team\n")


def test_a_webhook_that_the_api_server_refuses_does_not_hold_up_the_others():
    never = {"validations": [{"expression": "false"}], "validationActions": ["Deny"]}
    # Only kanon has `isImage`, so the API server cannot take this condition.
    condition = {
        "name": "own",
        "expression": "isImage('nginx') && object.metadata.name == 'hit'",
    }
    invalid = cel_policy("ValidatingPolicy", "invalid", **never)
    invalid["spec"]["matchConstraints"]["resourceRules"][0]["apiVersions"] = [""]
    apply(invalid)
    install(cel_policy("ValidatingPolicy", "own-function", matchConditions=[condition], **never))
    assert "Policy own-function failed" in refusal(config_map("hit"))
    assert not refusal(config_map("miss"))
    eventually(lambda: get("validatingpolicy", "invalid")["status"]["conditionStatus"]["ready"] is False)


def test_a_subresource_is_matched_by_its_parents_kind():
    apply(deployment("scaled", False))
    validate = {
        "failureAction": "Enforce",
        "message": "too many",
        "pattern": {"spec": {"replicas": "<3"}},
    }
    install(cluster_policy("scale", rule("few", "Deployment/scale", validate=validate)))
    assert "too many" in kubectl("scale", "deployment/scaled", "--replicas=3", check=False).stderr
    kubectl("scale", "deployment/scaled", "--replicas=1")


def test_a_rule_matches_on_the_users_roles():
    kubectl("create", "clusterrolebinding", "editors", "--clusterrole=edit", "--user=ann")
    kubectl(
        "create",
        "clusterrolebinding",
        "admins",
        "--clusterrole=cluster-admin",
        "--user=bob",
    )
    of_editors = forbids_label("bad")
    of_editors["match"]["any"][0]["clusterRoles"] = ["edit"]
    install(cluster_policy("editors", of_editors))
    assert "bad is forbidden" in refusal(config_map("c", bad="x"), "--as=ann")
    assert not refusal(config_map("c", bad="x"), "--as=bob")


def test_lookups_read_the_cluster():
    apply(config_map("limits") | {"data": {"most": "1"}})
    context = [
        {"name": "limits", "configMap": {"name": "limits", "namespace": "default"}},
        {
            "name": "found",
            "apiCall": {
                "urlPath": "/api/v1/secrets?labelSelector=counted",
                "jmesPath": "length(items)",
            },
        },
    ]
    conditions = [
        {
            "key": "{{ found }}",
            "operator": "GreaterThanOrEquals",
            "value": "{{ limits.data.most }}",
        }
    ]
    validate = {
        "failureAction": "Enforce",
        "message": "{{ found }} already",
        "deny": {"conditions": {"all": conditions}},
    }
    install(cluster_policy("quota", rule("quota", "Secret", context=context, validate=validate)))
    apply(config_map("first", counted="yes") | {"kind": "Secret"})
    assert "1 already" in refusal(config_map("second", counted="yes") | {"kind": "Secret"})


def test_an_audit_waits_for_its_lookup_after_the_answer_and_an_enforced_rule_before():
    with Service() as service:
        install(cluster_policy("mixed", service.rule("Secret", "Audit"), forbids_label("bad", "Secret")))
        assert apply(config_map("audited") | {"kind": "Secret"}).stderr == ""
        eventually(lambda: service.heads)
        kubectl("delete", "clusterpolicy", "mixed")
        install(cluster_policy("slow", service.rule("Secret"), webhookConfiguration={"timeoutSeconds": 11}))
        assert "did not finish before the deadline" in refusal(config_map("held") | {"kind": "Secret"})


def test_the_config_map_applies_at_once_and_the_own_namespace_is_exempt():
    install(cluster_policy("labels", forbids_label("bad")))
    assert not refusal(config_map("c", "kyverno", bad="x"))
    data = {
        "resourceFilters": "[ConfigMap,default,skip-*]",
        "webhookLabels": json.dumps({"owner": "platform"}),
    }
    apply(config_map("kyverno", "kyverno") | {"data": data})
    eventually(lambda: not refusal(config_map("skip-me", bad="x")))
    assert refusal(config_map("other", bad="x"))
    eventually(lambda: get(RESOURCE_WEBHOOKS)["metadata"]["labels"]["owner"] == "platform")


def test_a_deleted_or_edited_webhook_configuration_is_restored():
    install(cluster_policy("labels", forbids_label("bad")))
    webhooks = get(RESOURCE_WEBHOOKS)["webhooks"]
    assert base64.b64decode(webhooks[0]["clientConfig"]["caBundle"]).startswith(b"-----BEGIN CERTIFICATE-----")
    kubectl("delete", RESOURCE_WEBHOOKS, "--wait=false")
    eventually(lambda: get(RESOURCE_WEBHOOKS)["webhooks"] == webhooks)
    kubectl(
        "patch",
        RESOURCE_WEBHOOKS,
        "--type=json",
        "-p",
        '[{"op": "remove", "path": "/webhooks/0/rules"}]',
    )
    eventually(lambda: get(RESOURCE_WEBHOOKS)["webhooks"] == webhooks)


def test_a_restart_changes_only_the_paths_secret_and_a_dead_server_fails_by_policy(server):
    install(cluster_policy("closed", forbids_label("bad")))
    install(
        cluster_policy(
            "open",
            forbids_label("bad", "Secret"),
            webhookConfiguration={"failurePolicy": "Ignore"},
        )
    )

    def webhooks():
        both = items("validatingwebhookconfigurations,mutatingwebhookconfigurations")
        return {it["metadata"]["uid"]: re.sub("/[0-9a-f]{32}/", "/", str(it.get("webhooks"))) for it in both}

    before = webhooks()
    server.stop()
    assert "failed calling webhook" in refusal(config_map("c"))
    assert not refusal(config_map("s", bad="x") | {"kind": "Secret"})
    server.start()
    server.await_ready()
    # Its status shows that the new leader has made a pass; the policy adds no rule.
    install(cluster_policy("witness", forbids_label("worse")))
    assert webhooks() == before


def test_the_break_glass_command_removes_every_webhook(server):
    install(cluster_policy("closed", forbids_label("bad")))
    against_a_live_server = subprocess.run(
        serve_command("--removeWebhooks"), capture_output=True, text=True, check=False
    )
    assert against_a_live_server.returncode == 1 and "keeps restoring" in against_a_live_server.stderr
    server.stop()
    subprocess.run(serve_command("--remove-webhooks"), check=True)
    assert items("validatingwebhookconfigurations,mutatingwebhookconfigurations") == []
    eventually(lambda: not refusal(config_map("c", bad="x")))
    server.start()
    eventually(lambda: "bad is forbidden" in refusal(config_map("c", bad="x")))
