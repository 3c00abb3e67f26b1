"""The chart's alerts and dashboard, in a real Prometheus that scrapes kanon and the API server."""

import json
import os
import signal
import subprocess
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import yaml
from cluster import CLUSTER_DIR, apply, eventually, kubectl, refusal
from helm import render
from serving import cel_policy, cluster_policy, config_map, forbids_label, install, rule

CHART_VALUES = [
    "features.policyExceptions.enabled=true",
    "features.policyExceptions.namespace=*",
    "admissionController.extraArgs.maxAdmissionReports=0",
]
OBJECTS = render("--set=grafana.enabled=true,prometheusRule.enabled=true")
RULES = OBJECTS["PrometheusRule", "kyverno"]["spec"]
PANELS = json.loads(OBJECTS["ConfigMap", "kyverno-dashboard"]["data"]["kanon.json"])["panels"]
ADDRESS = "127.0.0.1:9090"


@pytest.fixture(scope="module", autouse=True)
def prometheus(chart):
    kubeconfig = yaml.safe_load((CLUSTER_DIR / "kubeconfig").read_text())
    api_server = {
        "job_name": "apiserver",
        "scheme": "https",
        "authorization": {"credentials": kubeconfig["users"][0]["user"]["token"]},
        "tls_config": {"ca_file": kubeconfig["clusters"][0]["cluster"]["certificate-authority"]},
        "static_configs": [{"targets": ["127.0.0.1:6443"]}],
        "metric_relabel_configs": [{"source_labels": ["__name__"], "regex": ".*webhook.*", "action": "keep"}],
    }
    config = {
        "global": {"scrape_interval": "3s", "evaluation_interval": "1s"},
        "rule_files": ["rules.json"],
        "scrape_configs": [api_server, {"job_name": "kanon", "static_configs": [{"targets": ["127.0.0.1:8000"]}]}],
    }
    (CLUSTER_DIR / "rules.json").write_text(json.dumps(RULES))
    (CLUSTER_DIR / "prometheus.yml").write_text(json.dumps(config))
    with subprocess.Popen(["prometheus", f"--web.listen-address={ADDRESS}"], cwd=CLUSTER_DIR) as process:
        try:
            yield
        finally:
            process.kill()


def query(expression):
    form = urllib.parse.urlencode({"query": expression.replace("$__rate_interval", "10m")})
    try:
        return json.load(urllib.request.urlopen(f"http://{ADDRESS}/api/v1/query", form.encode()))["data"]["result"]
    except urllib.error.URLError as error:
        raise AssertionError(f"{expression}: {error}") from error


def alerts():
    """Those that fire, or only wait for their time."""
    return {it["metric"]["alertname"] for it in query("ALERTS")}


def await_alerts(*names):
    def are_raised():
        assert set(names) - alerts() == set(), query('{__name__=~".*(rejection|fail_open)_count|.*not_enforced"}')
        return True

    eventually(are_raised)


def test_refusing_a_write_raises_no_alert():
    install(cluster_policy("limits", forbids_label("bad", "LimitRange")))
    eventually(lambda: refusal(config_map("probe", bad="x") | {"kind": "LimitRange"}))
    eventually(lambda: query('kyverno_admission_requests_total{request_allowed="false"}'))
    eventually(lambda: query('count_over_time(up{job="apiserver"}[1m]) >= 3 and up == 1'))
    assert alerts() == set()


def test_dropped_decisions_and_results_raise_their_alerts():
    install(cluster_policy("labels", forbids_label("bad")))
    eventually(lambda: refusal(config_map("probe", bad="x")))
    flood = {"apiVersion": "v1", "kind": "List", "items": [config_map(f"c{it}", bad="x") for it in range(1100)]}

    def floods():
        kubectl("create", "--filename=-", "--validate=false", stdin=json.dumps(flood), check=False)
        return "decisions_dropped" in urllib.request.urlopen("http://127.0.0.1:8000/metrics").read().decode()

    eventually(floods)
    apply(config_map("reported"))
    await_alerts("KanonDroppingDecisions", "KanonDroppingWork")


def test_one_failed_call_and_a_broken_policy_raise_their_alerts(chart):
    lenient = cluster_policy("lenient", rule("r", "Secret", validate={"failureAction": "Enforce", "deny": {}}))
    for policy, failure in ((lenient, "Ignore"), (cluster_policy("labels", forbids_label("bad")), "Fail")):
        policy["spec"]["webhookConfiguration"] = {"failurePolicy": failure}
        install(policy)
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "namespace": "default"}}
    eventually(lambda: refusal(secret))
    os.kill(chart.pid("admission"), signal.SIGSTOP)
    try:
        ignored, failed = ThreadPoolExecutor().map(refusal, [secret, config_map("c")])
        assert (ignored, "failed calling webhook" in failed) == ("", True)
        checks = [f"{it}webhookconfiguration/kyverno-policy-{it}-webhook-cfg" for it in ("mutating", "validating")]
        kubectl("delete", "--ignore-not-found", *checks)
        apply(cluster_policy("broken", rule("r", validate={"pattern": {"a": "{{a b}}"}})))
    finally:
        os.kill(chart.pid("admission"), signal.SIGCONT)
    await_alerts("KanonUnreachable", "KanonFailingOpen", "KanonPolicyNotEnforced")


def create_and_delete(document):
    apply(document)
    return kubectl("delete", "--filename=-", stdin=json.dumps(document))


def test_each_line_of_the_dashboard_has_data():
    """Rests on what the tests above caused."""
    kubectl("delete", "clusterpolicy/lenient")
    erring = cel_policy(
        "ValidatingPolicy", "cel", validations=[{"expression": "object.data.a == 'a'"}], validationActions=["Audit"]
    )
    eventually(lambda: not refusal(erring))
    install(erring)
    match = {"any": [{"resources": {"kinds": ["ConfigMap"], "names": ["excepted"]}}]}
    spec = {"exceptions": [{"policyName": "labels", "ruleNames": ["bad"]}], "match": match}
    metadata = {"name": "e", "namespace": "default"}
    apply({"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata, "spec": spec})
    eventually(lambda: not refusal(config_map("excepted", bad="x")))
    eventually(
        lambda: (
            create_and_delete(config_map("excepted", bad="x"))
            and query('kyverno_validating_policy_results_total{result="error"}')
        )
    )
    queries = [target["expr"] for panel in PANELS for target in panel["targets"]]
    assert queries
    for expression in queries:
        eventually(partial(query, expression))
