"""The scan that finds nothing. The tests are the steps of one story, and run in order."""

import json
import re
import subprocess
from collections import Counter
from urllib.request import urlopen

import pytest
import yaml
from cluster import ROOT, apply, await_ready, eventually, get, items, kanon, kubectl, refusal, scenario

pytestmark = pytest.mark.usefixtures("chart")
WORKLOADS = subprocess.check_output([ROOT / "examples/scenarios/empty-scan/workloads"], text=True)
# `run-chart` numbers the metrics ports in the order of the Deployments' names.
REPORTS_METRICS = "http://127.0.0.1:8003/metrics"


def without_team(name):
    deployment = next(found for found in yaml.safe_load_all(WORKLOADS) if found["kind"] == "Deployment")
    deployment["metadata"]["name"] = name
    return deployment


def outcomes(kind):
    # A scan also reports kanon's own Deployments.
    reports = [report for report in items(kind, "-A") if report["metadata"].get("namespace") != "kyverno"]
    return Counter((r["scope"]["kind"], result["policy"], result["result"]) for r in reports for result in r["results"])


def scanned_results():
    with urlopen(REPORTS_METRICS) as response:
        pattern = r'^kyverno_policy_results_total\{.*policy_name="require-team-audit".*\} (\S+)$'
        return sum(map(float, re.findall(pattern, response.read().decode(), re.MULTILINE)))


def test_a_background_policy_that_asks_for_the_user_is_refused():
    done = apply(scenario("empty-scan/policy.yaml"), check=False)
    assert "request.userInfo" in done.stderr and "spec.background" in done.stderr
    assert get("clusterpolicy/require-team") is None


def test_split_in_two_it_reports_each_deployment_without_a_team():
    kubectl("create", "-f", "-", stdin=WORKLOADS)
    apply(scenario("empty-scan/split.yaml"))
    expected = {("Deployment", "require-team-audit", "fail"): 140, ("Deployment", "require-team-audit", "pass"): 460}
    eventually(lambda: outcomes("policyreports") == expected)
    assert not outcomes("clusterpolicyreports")


def test_ci_can_still_deploy_and_others_cannot():
    apply(scenario("empty-scan/deployers.yaml"))
    await_ready("clusterpolicy", "require-team-enforce")
    eventually(lambda: "A Deployment needs a team label" in refusal(without_team("by-alice"), "--as=alice"))
    apply(without_team("by-ci"), "--as=system:serviceaccount:ci:deployer")


def test_only_cluster_scoped_resources_are_in_cluster_policy_reports():
    _, audit = scenario("empty-scan/split.yaml")
    audit["metadata"]["name"] = "namespace-team"
    audit["spec"]["rules"][0]["match"]["any"] = [{"resources": {"kinds": ["Namespace"], "names": ["apps-*"]}}]
    apply(audit)
    eventually(lambda: outcomes("clusterpolicyreports") == {("Namespace", "namespace-team", "fail"): 40})


def test_report_reads_both_kinds_and_calls_out_a_policy_without_results():
    _, idle = scenario("empty-scan/split.yaml")
    idle["metadata"]["name"] = "idle"
    idle["spec"]["rules"][0]["match"]["any"] = [{"resources": {"kinds": ["StatefulSet"]}}]
    apply(idle)
    report = json.loads(kanon("report", "--cluster", "-o", "json"))
    failures = Counter(row["policy"] for row in report["results"] if row["result"] == "fail")
    assert failures["namespace-team"] == 40 and failures["require-team-audit"] >= 140
    assert ("idle", "noResults") in [(it["policy"], it["problem"]) for it in report["silentPolicies"]]


def test_the_scan_repeats_at_its_interval(chart):
    assert "--backgroundScanInterval=1h" in chart.flags("reports")
    chart.add_flag("reports", "--background-scan-interval=2s")
    eventually(lambda: scanned_results() >= 3 * 600)
