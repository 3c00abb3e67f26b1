"""The exception that admits a Pod and misses its Deployment."""

from itertools import count

import pytest
from cluster import apply, await_ready, eventually, get, kubectl, refusal, scenario

CHART_VALUES = ["features.policyExceptions.enabled=true", "features.policyExceptions.namespace=policy-exceptions"]
RULE = "check-base-image"
MARKERS = count()


@pytest.fixture(scope="module", autouse=True)
def policy(chart):
    apply(scenario("missed-exception/namespaces.yaml") + scenario("missed-exception/policy.yaml"))
    await_ready("clusterpolicy", "require-base-image")
    eventually(lambda: refusing_rule(load("pod")) == RULE and get("-n", "legacy", "serviceaccount/default"))


def load(file, **metadata):
    [found] = scenario(f"missed-exception/{file}.yaml")
    found["metadata"] |= metadata
    return found


def refusing_rule(workload):
    """None if the workload would be admitted."""
    message = refusal(workload)
    return message.split("require-base-image:\n")[1].split(":")[0].strip() if message else None


def grant(exception):
    """Returns once admission knows this version, which shows in its also admitting a Pod of a new name."""
    marker = f"marker-{next(MARKERS)}"
    exception["spec"]["match"]["any"].append({"resources": {"kinds": ["Pod"], "names": [marker]}})
    apply(exception)
    eventually(lambda: not refusal(load("pod", name=marker, labels={})))


def widened(rules, kinds):
    exception = load("exception")
    exception["spec"]["exceptions"][0]["ruleNames"] += rules
    exception["spec"]["match"]["any"][0]["resources"]["kinds"] += kinds
    return exception


def generated_rules():
    status = get("clusterpolicy/require-base-image")["status"]
    rules = status.get("autogen", {}).get("rules", [])
    selectors = {rule["name"]: rule["match"]["any"][0]["resources"]["kinds"] for rule in rules}
    return {name: sorted(kind.split("/")[-1] for kind in kinds) for name, kinds in selectors.items()}


@pytest.mark.parametrize("version", ["v2", "v2beta1"])
def test_the_pod_is_admitted_and_its_controllers_are_not(version):
    grant(load("exception") | {"apiVersion": f"kyverno.io/{version}"})
    assert refusing_rule(load("pod")) is None
    assert refusing_rule(load("deployment")) == f"autogen-{RULE}"
    assert refusing_rule(load("cronjob")) == f"autogen-cronjob-{RULE}"


@pytest.mark.parametrize(
    ("rules", "kinds", "labels", "refused_by"),
    [
        ([], ["Deployment"], {"app": "billing"}, f"autogen-{RULE}"),
        ([f"autogen-{RULE}"], [], {"app": "billing"}, f"autogen-{RULE}"),
        ([f"autogen-{RULE}"], ["Deployment"], {}, f"autogen-{RULE}"),
        (["autogen-*"], ["Deployment"], {"app": "billing"}, None),
    ],
)
def test_the_deployment_needs_the_rules_name_its_kind_and_its_own_labels(rules, kinds, labels, refused_by):
    grant(widened(rules, kinds))
    assert refusing_rule(load("deployment", labels=labels)) == refused_by


def test_with_all_three_the_deployment_gets_its_pod():
    grant(load("exception-fixed"))
    apply(load("deployment", labels={"app": "billing"}))
    kubectl("rollout", "status", "-n", "legacy", "deployment/billing", "--timeout=120s")
    kubectl("delete", "-n", "legacy", "deployment/billing")


@pytest.mark.parametrize(("prefix", "refused_by"), [("autogen", f"autogen-cronjob-{RULE}"), ("autogen-cronjob", None)])
def test_a_cron_job_has_a_rule_of_its_own(prefix, refused_by):
    grant(widened([f"{prefix}-{RULE}"], ["CronJob"]))
    assert refusing_rule(load("cronjob")) == refused_by


def test_the_status_shows_the_generated_rules_and_an_annotation_narrows_them():
    kubectl("delete", "policyexceptions.kyverno.io", "--all", "-A")
    controllers = ["DaemonSet", "Deployment", "Job", "ReplicaSet", "ReplicationController", "StatefulSet"]
    assert generated_rules() == {f"autogen-{RULE}": controllers, f"autogen-cronjob-{RULE}": ["CronJob"]}
    annotate = ["annotate", "--overwrite", "clusterpolicy/require-base-image"]

    kubectl(*annotate, "pod-policies.kyverno.io/autogen-controllers=Deployment")
    eventually(lambda: generated_rules() == {f"autogen-{RULE}": ["Deployment"]})
    assert refusing_rule(load("cronjob", labels={})) is None
    assert refusing_rule(load("deployment")) == f"autogen-{RULE}"

    kubectl(*annotate, "pod-policies.kyverno.io/autogen-controllers=none")
    eventually(lambda: generated_rules() == {})
    assert refusing_rule(load("deployment")) is None
    assert refusing_rule(load("pod", labels={})) == RULE
