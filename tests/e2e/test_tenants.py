"""What one namespace's policies do to the webhooks that all namespaces depend on."""

import json
from functools import cache

import pytest
from cluster import apply, await_ready, eventually, get, kubectl, refusal
from serving import RESOURCE_WEBHOOKS, cel_policy, cluster_policy, config_map, forbids_label, install, rule

pytestmark = pytest.mark.usefixtures("chart")


@cache
def create_namespace(name):
    kubectl("create", "namespace", name)


def namespaced(policy, namespace):
    create_namespace(namespace)
    kind = "Policy" if policy["kind"] == "ClusterPolicy" else f"Namespaced{policy['kind']}"
    return policy | {"kind": kind, "metadata": policy["metadata"] | {"namespace": namespace}}


def install_in(policy, namespace):
    policy = namespaced(policy, namespace)
    apply(policy, "--server-side")
    await_ready(policy["kind"], policy["metadata"]["name"], "-n", namespace)


def test_a_condition_that_fails_refuses_nothing_outside_its_namespace():
    conditions = [{"name": "web", "expression": "object.metadata.labels.app == 'web'"}]
    install_in(cluster_policy("web", forbids_label("bad"), webhookConfiguration={"matchConditions": conditions}), "a")
    everything = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE"]}
    refuses = cel_policy("ValidatingPolicy", "all", matchConditions=conditions, validations=[{"expression": "true"}])
    refuses["spec"]["matchConstraints"] = {"resourceRules": [everything]}
    apply(namespaced(refuses, "a"))
    eventually(lambda: "Policy all" in refusal(config_map("c", "a", other="x")))
    assert "bad is forbidden" in refusal(config_map("c", "a", app="web", bad="x"))
    assert refusal(config_map("c", "a", app="other", bad="x")) == ""
    assert refusal(config_map("c")) == ""
    assert (
        refusal({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "r"}}) == ""
    )


def test_a_namespace_with_too_many_webhooks_keeps_its_policies_in_one():
    conditions = {"matchConditions": [{"name": "always", "expression": "true"}]}
    policies = [cluster_policy(f"p{n}", forbids_label(f"l{n}"), webhookConfiguration=conditions) for n in range(30)]
    apply([namespaced(policy, "many") for policy in policies])
    eventually(lambda: all(f"l{n} is forbidden" in refusal(config_map("c", "many", **{f"l{n}": "x"})) for n in (0, 29)))
    eventually(lambda: sum("'many'" in str(it["namespaceSelector"]) for it in get(RESOURCE_WEBHOOKS)["webhooks"]) == 1)
    assert "l7 is forbidden" in refusal(config_map("c", "many", l7="x"))


def test_a_namespace_may_not_store_policies_past_its_share():
    def attempt(number, namespace):
        large = rule("r", "Service", validate={"pattern": {"metadata": {"name": "x" * 1_000_000}}})
        return apply(namespaced(cluster_policy(f"p{number}", large), namespace), "--server-side", check=False).stderr

    assert any("--maxNamespacePolicyBytes" in attempt(number, "large") for number in range(12))
    assert attempt(0, "other") == ""


def test_policies_for_two_versions_of_a_resource_each_see_every_write():
    def scaler(version, replicas, name="web"):
        spec = {"maxReplicas": replicas, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}}
        metadata = {"name": name, "namespace": "default", "labels": {"written": version}}
        return {
            "apiVersion": f"autoscaling/{version}",
            "kind": "HorizontalPodAutoscaler",
            "metadata": metadata,
            "spec": spec,
        }

    as_sent = {"expression": "request.requestKind.version == object.metadata.labels.written"}
    for version, replicas in {"v1": 11, "v2": 12}.items():
        check = {"expression": f"object.apiVersion == 'autoscaling/{version}' && object.spec.maxReplicas != {replicas}"}
        policy = cel_policy("ValidatingPolicy", f"cel-{version}", validations=[check, as_sent])
        [selected] = policy["spec"]["matchConstraints"]["resourceRules"]
        selected |= {"apiGroups": ["autoscaling"], "apiVersions": [version], "resources": ["horizontalpodautoscalers"]}
        install(policy)
        validate = {"failureAction": "Enforce", "pattern": {"metadata": {"name": f"!{version}"}}}
        kind = f"autoscaling/{version}/HorizontalPodAutoscaler"
        install(cluster_policy(f"classic-{version}", rule("r", kind, validate=validate)))
    for written in ["v1", "v2"]:
        assert refusal(scaler(written, 10)) == ""
        for version, replicas in {"v1": 11, "v2": 12}.items():
            assert f"cel-{version}" in refusal(scaler(written, replicas))
            assert f"classic-{version}" in refusal(scaler(written, 10, version))


def test_a_config_map_that_the_cache_has_no_room_for_is_still_found():
    for number in range(5):
        cached = config_map(f"c{number}", **{"cache.kyverno.io/enabled": "true"})
        apply(cached | {"data": {"reason": f"number {number}", "padding": "x" * 900_000}}, "--server-side")
    context = [{"name": "found", "configMap": {"name": "{{ request.object.metadata.name }}", "namespace": "default"}}]
    validate = {"failureAction": "Enforce", "message": "{{ found.data.reason }}", "deny": {}}
    install(cluster_policy("quotes", rule("r", "ServiceAccount", context=context, validate=validate)))
    for number in range(5):
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": f"c{number}"}}
        assert f"number {number}" in refusal(account)


def test_a_namespace_admin_borrows_no_right_of_the_controllers():
    create_namespace("own")
    kubectl("create", "rolebinding", "admin", "-n", "own", "--clusterrole=admin", "--group=owners")
    owner = ("--as=ann", "--as-group=owners")

    def generating(kind):
        target = {"apiVersion": "v1", "kind": kind, "name": "g", "namespace": "own", "data": {}}
        match = {"any": [{"resources": {"kinds": ["Service"]}}]}
        return namespaced(cluster_policy("g", {"name": "r", "match": match, "generate": target}), "own")

    eventually(lambda: refusal(generating("ConfigMap"), *owner) == "")
    assert "you may not: create resourcequotas" in refusal(generating("ResourceQuota"), *owner)
    apply(generating("ResourceQuota"))
    kubectl("label", "policy", "g", "-n", "own", "kept=yes", *owner)


def test_an_object_too_deep_to_check_does_not_pass_a_policy_that_ignores_failures():
    open_schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": open_schema}
    names = {"kind": "Nest", "plural": "nests"}
    spec = {"group": "example.com", "names": names, "scope": "Namespaced", "versions": [version]}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
    apply(crd | {"metadata": {"name": "nests.example.com"}})
    kubectl("wait", "--for=condition=Established", "crd/nests.example.com")
    denies = {"name": "r", "match": {"any": [{"resources": {"kinds": ["Nest"]}}]}}
    denies["validate"] = {"failureAction": "Enforce", "message": "no nests", "deny": {}}
    install(cluster_policy("nests", denies, failurePolicy="Ignore"))

    def nest(levels):
        head = '"apiVersion": "example.com/v1", "kind": "Nest", "metadata": {"name": "n"}'
        return f'{{{head}, "spec": {"[" * levels}{"]" * levels}}}'

    eventually(lambda: "no nests" in refusal(nest(197)))
    assert "more than 198 levels deep" in refusal(nest(198))


def test_a_native_policy_follows_the_exemptions_of_the_config_map():
    checks = [{"expression": "object.metadata.name != 'native'", "message": "refused natively"}]
    autogen = {"validatingAdmissionPolicy": {"enabled": True}}
    create_namespace("later")
    apply(cel_policy("ValidatingPolicy", "native", validations=checks, autogen=autogen))
    eventually(lambda: "ValidatingAdmissionPolicy 'vpol-native'" in refusal(config_map("native", "later")))
    assert refusal(config_map("native", "kube-public")) == refusal(config_map("native", "kyverno")) == ""
    filters = get("configmap/kyverno", "-n", "kyverno")["data"]["resourceFilters"] + "[ConfigMap,lat*,*]"
    kubectl("patch", "configmap/kyverno", "-n", "kyverno", "-p", json.dumps({"data": {"resourceFilters": filters}}))
    eventually(lambda: refusal(config_map("native", "later")) == "")
    assert "refused natively" in refusal(config_map("native"))
