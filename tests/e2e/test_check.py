"""The errors of `kanon check` are the objects and Pods that a real API server with kanon refuses.

KANON_REPOSITORIES names further folders to compare on, separated by colons.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from cluster import KANON, ROOT, apply, await_ready, eventually, items, kanon, kubectl, refusal
from library import documents, policies_in, with_action
from serving import cel_policy, config_map

pytestmark = [pytest.mark.corpus, pytest.mark.usefixtures("chart")]
CHART_VALUES = ["features.policyExceptions.enabled=true", "features.policyExceptions.namespace=*"]
OTHERS = [it for it in os.environ.get("KANON_REPOSITORIES", "").split(":") if it]
WORKLOADS = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob"]
NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "one", "labels": {"kubernetes.io/os": "linux"}}}

# PyYAML has no meaning for a bare `=`, which CRDs list among their operators.
yaml.CSafeLoader.add_constructor("tag:yaml.org,2002:value", lambda _, node: node.value)


def workload(kind, name, namespace="default", **pod):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "a", "image": "a:1"}], **pod}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    if kind == "CronJob":
        template["spec"]["restartPolicy"] = "Never"
        spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": template}}}
    version = "batch/v1" if kind == "CronJob" else "apps/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def own_repository(folder):
    shutil.copytree(ROOT / "examples/scenarios/overlays-and-charts", folder)
    shutil.rmtree(folder / "policies")
    (folder / "kanon.yaml").unlink()
    plain = [
        workload("CronJob", "backup", volumes=[{"name": "a", "hostPath": {"path": "/"}}]),
        workload("StatefulSet", "db", hostPID=True),
        workload("DaemonSet", "proxy", "kube-system", hostNetwork=True),
        workload("Deployment", "typo", hostIpc=True),
        workload("Deployment", "mistyped", hostIPC="no"),
        workload("Deployment", "old") | {"apiVersion": "extensions/v1beta1"},
    ]
    (folder / "plain.yaml").write_text(yaml.safe_dump_all(plain))
    return folder


def printed(*command):
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [it for it in yaml.load_all(output, Loader=yaml.CSafeLoader) if it]


def deployed(root):
    """Each overlay, chart and plain file with its objects, found without kanon."""
    listed, components = {}, set()
    for file in root.rglob("kustomization.yaml"):
        kustomization = yaml.safe_load(file.read_text())
        listed[file.parent] = {(file.parent / it).resolve() for it in kustomization.get("resources") or []}
        components |= {file.parent} if kustomization.get("kind") == "Component" else set()
    included, charts = set().union(*listed.values()), [it.parent for it in root.rglob("Chart.yaml")]
    for folder in sorted(set(listed) - included - components):
        yield str(folder.relative_to(root)), printed("kubectl", "kustomize", folder)
    for chart in charts:
        yield str(chart.relative_to(root)), printed("helm", "template", "--skip-tests", chart.name, chart)
    for file in sorted(set(root.rglob("*.yaml")) - included):
        if file.parent not in listed and not any(it in file.parents for it in charts) and "/." not in str(file):
            yield None, [it for it in documents(file) if "apiVersion" in it]


def policies_in_refusal(message):
    return set(re.findall(r"(?m)^([a-z-]+):$", message)) | set(re.findall(r"Policy ([a-z-]+) failed", message))


def why_no_pod(manifest):
    """Waits until the workload's controller has made a Pod, or has been refused one."""
    name, place = manifest["metadata"]["name"], ["-n", manifest["metadata"].get("namespace", "default")]
    if manifest["kind"] == "CronJob":
        kubectl("create", "job", f"{name}-now", f"--from=cronjob/{name}", *place)

    def outcome():
        events = items("events", *place, "--field-selector=reason=FailedCreate")
        denied = [it["message"] for it in events if it["involvedObject"]["name"].startswith(name)]
        return [it for it in denied if "denied the request" in it] or [""] * len(items("pods", *place))

    return eventually(outcome)[0]


def refused_in(unit, manifests):
    """Each object that is refused, or whose Pods are. A workload is alone while it is tried."""
    for namespace in {it["metadata"].get("namespace", "default") for it in manifests}:
        kubectl("create", "namespace", namespace, check=False)
    apply([it for it in manifests if it["kind"] == "ServiceAccount"] or "", check=False)
    for manifest in sorted(manifests, key=lambda it: it["kind"] != "CustomResourceDefinition"):
        kind, metadata = manifest["kind"], manifest["metadata"]
        dry_run = [] if kind in [*WORKLOADS, "CustomResourceDefinition"] else ["--dry-run=server"]
        done = apply(manifest, "--server-side", "--force-conflicts", *dry_run, check=False)
        message, namespace = done.stderr if done.returncode else "", metadata.get("namespace", "default")
        if "ensure CRDs are installed" in message and kind not in WORKLOADS:
            print("no CRD for", kind, metadata["name"])
            continue
        if kind in WORKLOADS and not message:
            message = why_no_pod(manifest)
            kubectl("delete", "-n", namespace, ",".join(WORKLOADS), "--all")
            eventually(
                lambda at=namespace: (
                    kubectl("delete", "-n", at, "pods,events", "--all", "--force") and not items("pods", "-n", at)
                )
            )
        if message:
            yield unit, f"{kind} {namespace}/{metadata['name']}", policies_in_refusal(message)


@pytest.fixture(scope="module", params=["pod-security", "pod-security-vpol", "only Pods"])
def policies(request, tmp_path_factory):
    family = "pod-security" if request.param == "only Pods" else request.param
    levels = ["baseline", "restricted"] if request.param == "pod-security" else ["baseline"]
    enforced = [with_action(it, enforces=True) for it in policies_in(f"{family}/{it}" for it in levels)]
    for policy in enforced if request.param == "only Pods" else []:
        policy["metadata"]["annotations"]["pod-policies.kyverno.io/autogen-controllers"] = "none"
    file = tmp_path_factory.mktemp("policies") / "policies.yaml"
    file.write_text(yaml.safe_dump_all(enforced))
    apply(NODE)
    kubectl("taint", "node", "one", "node.kubernetes.io/not-ready-", check=False)
    apply(enforced)
    for policy in enforced:
        await_ready(policy["kind"], policy["metadata"]["name"])
    yield file
    kubectl("delete", "-f", str(file), "--ignore-not-found")
    eventually(lambda: not refusal(workload("Deployment", "probe", hostPID=True)))


def errors(root, *flags):
    done = subprocess.run([KANON, "check", "-o", "json", *flags], cwd=root, capture_output=True, check=False)
    found = dict[tuple[str, str], set[str]]()
    for finding in json.loads(done.stdout)["findings"]:
        for subject in finding["subjects"] if finding["severity"] == "error" else []:
            names = found.setdefault((subject["in"], subject["name"]), set())
            names |= {finding["check"].split("/")[0]} if finding["check"].islower() else set()
    return found


@pytest.mark.parametrize("folder", [None, *OTHERS])
def test_the_errors_are_what_the_server_refuses(policies, folder, tmp_path):
    root = Path(folder).resolve() if folder else own_repository(tmp_path / "repository")
    found = errors(root, "--policy", policies)
    assert errors(root, "--cluster") == found
    units = list(deployed(root))
    refused = {(unit, name): names for it in units for unit, name, names in refused_in(*it)}
    print(root.name, sum(len(it[1]) for it in units), "objects,", len(refused), "refused")
    assert set(found) == set(refused) and (folder or refused)
    # Of several webhooks that refuse, the API server quotes one.
    assert all(names <= found[key] for key, names in refused.items()), (found, refused)


def test_a_list_that_the_cluster_answers_decides(tmp_path):
    expression = "resource.List('v1', 'services', 'default').items.size() == 0"
    policy = cel_policy(
        "ValidatingPolicy", "lists", validationActions=["Deny"], validations=[{"expression": expression}]
    )
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all([policy, config_map("c")]))
    assert errors(tmp_path, "--cluster") == {(None, "ConfigMap default/c"): {"lists"}}
    assert errors(tmp_path) == {}


def test_exceptions_for_all_let_in_todays_violators_and_no_other(tmp_path):
    (policy,) = policies_in(["pod-security/baseline/disallow-host-namespaces"])
    kubectl("delete", "clusterpolicies,validatingpolicies", "--all")
    kubectl("create", "namespace", "legacy")
    old, good = workload("Deployment", "old", "legacy", hostPID=True), workload("Deployment", "good", "legacy")
    eventually(lambda: apply([old, good, workload("CronJob", "nightly", "legacy", hostIPC=True)]))
    eventually(lambda: len(items("pods", "-n", "legacy")) == 2)
    apply(with_action(policy, enforces=False))
    exceptions = kanon("exception", "--all", "--cluster", "-n", "legacy")
    names = [it["metadata"]["name"] for it in yaml.safe_load_all(exceptions)]
    assert sorted(names) == [f"disallow-host-namespaces-{it}" for it in ["cronjob-nightly", "deployment-old"]]
    apply(exceptions)
    apply(with_action(policy, enforces=True))
    eventually(lambda: "host-namespaces" in refusal(workload("Deployment", "good", "legacy", hostPID=True)))
    kubectl("delete", "-n", "legacy", "deployments,pods", "--all", "--force")
    eventually(lambda: not items("pods", "-n", "legacy") and not refusal(old))
    apply(old)
    assert why_no_pod(old) == ""
    assert kanon("exception", "--all", "--cluster", "-n", "legacy") == ""
