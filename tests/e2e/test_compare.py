"""`kanon compare --cluster`, on what Kyverno made of planted.yaml. The tests run in order."""

import time

import planted
import pytest
import yaml
from cluster import CLUSTER_DIR, ROOT, apply, eventually, get, items, kubectl
from helm import CHART, helm
from library import ApiServer
from serving import Server, config_map
from shadow import compare
from stand_in import FLAGS, deployment, install_stand_in

RECORDED = yaml.safe_load((ROOT / "tests/e2e/planted-by-kyverno.yaml").read_text())
ACCEPT = "--accept=" + ",".join(planted.DELIBERATE)


def report_on(kind, name, results):
    [it] = [it for it in items(kind, "-n", "planted") if it["metadata"]["name"].startswith(name)]
    scope = {"apiVersion": it["apiVersion"], "kind": kind} | {
        key: it["metadata"][key] for key in ("name", "namespace", "uid")
    }
    now = {"timestamp": {"seconds": int(time.time()), "nanos": 0}, "properties": {"process": "background scan"}}
    return {
        "apiVersion": "wgpolicyk8s.io/v1alpha2",
        "kind": "PolicyReport",
        "metadata": {
            "name": scope["uid"],
            "namespace": "planted",
            "labels": {"app.kubernetes.io/managed-by": "kyverno"},
        },
        "scope": scope,
        "results": [result | now for result in results],
    }


@pytest.fixture(scope="module", autouse=True)
def as_kyverno_left_it():
    install_stand_in()
    kubectl("create", "namespace", "planted")
    eventually(lambda: apply(planted.PLANTED.read_text()))
    eventually(lambda: items("replicasets", "-n", "planted") and get("configmap", "kube-root-ca.crt", "-n", "planted"))
    uids = {
        kind: get(kind, name, "-n", "planted")["metadata"]["uid"]
        for kind, name in [("ConfigMap", "settings"), ("Deployment", "web")]
    }
    for it in RECORDED["generated"]:
        labels = it["metadata"]["labels"]
        labels.update({key: uids[kind] for key, kind in labels.items() if key.endswith("-uid")})
    assert not any(ApiServer().refusals(RECORDED["generated"], dry_run=False))
    kubectl("label", "configmap", "settings", "-n", "planted", "generate.kyverno.io/clone-source=")
    # Changes are dated to the second.
    time.sleep(2)
    apply([report_on(*key.split("/"), results) for key, results in RECORDED["results"].items()])


def test_a_reader_finds_each_planted_difference_and_none_unexplained():
    comparison = compare("--cluster", "--kubeconfig", planted.reader())
    planted.assert_all_are_named(comparison)
    assert comparison["reports"]["results"]["same"] > 0
    reachable = {it["name"] for it in comparison["differences"]}
    assert reachable > planted.DELIBERATE and "json-patch-on-workloads" not in reachable


def test_it_names_the_values_that_the_chart_does():
    unread = {"old": {"a": 1}, "unset": {}, "features": {"gone": True}, "webhooksCleanup": {"image": {"tag": "1"}}}
    values = unread | {"admissionController": {"replicas": 2, "initContainer": {"a": 1}, "container": {"b": 1}}}
    (CLUSTER_DIR / "values.yaml").write_text(yaml.safe_dump(values))
    keys = compare("--cluster", "--values", CLUSTER_DIR / "values.yaml")["values"]["withoutEffect"]
    notes = helm("install", "other", CHART, "--dry-run=client", "--set=crds.install=false", values=values).stdout
    assert len(keys) == 5 and keys == sorted(it.split()[-1] for it in notes.split("says why):")[1].strip().splitlines())


def test_a_flag_that_kanon_lacks_is_an_obstacle():
    apply(deployment("cleanup", "--noSuchFlag=1"))
    assert "Deployment kyverno/kyverno-cleanup-controller" in [
        it["subject"] for it in compare("--cluster")["obstacles"]
    ]
    kubectl("delete", "deployment", "-n", "kyverno", "kyverno-cleanup-controller")


def test_the_background_controller_does_what_was_foretold_and_then_it_is_a_yes():
    def generated():
        found = items("configmaps,networkpolicies", "-A", "-l", "generate.kyverno.io/policy-name")
        return {it["metadata"]["name"]: (it.get("data"), it.get("spec")) for it in found}

    expected = generated() | {"rewritten": ({"recent": "true"}, None)}
    del expected["deleted"]
    with Server(9443, "--roles=background", *FLAGS):
        eventually(lambda: generated() == expected)
    kubectl("delete", "mutatingpolicy", "misspelt-values")
    assert compare("--cluster", ACCEPT)["conclusion"]["reasons"] == []
    assert not compare("--cluster")["conclusion"]["switch"]


def test_a_false_result_is_told_from_a_stale_one():
    uid = get("configmap", "kube-root-ca.crt", "-n", "planted")["metadata"]["uid"]
    report = get("policyreport", uid, "-n", "planted")
    next(it for it in report["results"] if it["policy"] == "expired-exception")["result"] = "pass"
    kubectl("replace", "-f", "-", stdin=yaml.safe_dump(report))
    kubectl("patch", "configmap", "settings", "-n", "planted", "-p", '{"data": {"port": "22"}}')
    apply(config_map("new", "planted"))
    comparison = compare("--cluster", ACCEPT)
    assert [it["policy"] for it in planted.found(comparison, "unexplained")] == ["expired-exception"]
    assert {it["resource"]["name"] for it in planted.found(comparison, "stale")} == {"settings", "new"}
