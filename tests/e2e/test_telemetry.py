"""Metrics, traces, logs and admission events, read with Prometheus' and OpenTelemetry's own decoders."""

import base64
import json
import socket
import ssl
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from cluster import CLUSTER_DIR, apply, await_ready, eventually, get, items, kubectl
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

TRACING_PORT, ADMISSION_PORT, BACKGROUND_PORT, REPORTS_PORT = 4317, 8000, 8001, 8003
CHART_VALUES = [
    "features.logging.format=json",
    "features.logging.verbosity=6",
    "admissionController.tracing.enabled=true",
    "admissionController.tracing.address=localhost",
    "admissionController.tracing.creds=collector",
    "backgroundController.metering.secure=true",
    "reportsController.metering.config=grpc",
    "reportsController.metering.collector=127.0.0.1",
]
VARIABLES = {
    "OTEL_EXPORTER_OTLP_HEADERS": "x-tenant=a%20b",
    "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
    "OTEL_RESOURCE_ATTRIBUTES": "cluster=blue",
}
for number, (name, value) in enumerate(VARIABLES.items()):
    CHART_VALUES += [f"global.extraEnvVars[{number}].name={name}", f"global.extraEnvVars[{number}].value={value}"]
POLICY = """
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: team}
spec:
  rules:
    - name: label
      match: {any: [{resources: {kinds: [ConfigMap, Secret], names: [app*]}}]}
      context: [{name: namespace, apiCall: {urlPath: /api/v1/namespaces/default, jmesPath: metadata.name}}]
      validate:
        failureAction: Enforce
        message: "no team in {{ namespace }} for {{ request.object.data || '' }}"
        pattern: {metadata: {labels: {team: "?*"}}}
"""


class Collector:
    def __init__(self):
        self.spans, self.metrics, self.senders = [], [], set()

    def note_sender(self, resource, context):
        described = attributes(resource.resource)
        tenant = dict(context.invocation_metadata()).get("x-tenant")
        self.senders.add((described["service.name"], described.get("cluster"), tenant))

    def export_spans(self, request, context):
        self.note_sender(request.resource_spans[0], context)
        self.spans += [span for resource in request.resource_spans for span in resource.scope_spans[0].spans]
        return trace_service_pb2.ExportTraceServiceResponse()

    def export_metrics(self, request, context):
        self.note_sender(request.resource_metrics[0], context)
        self.metrics += [it for resource in request.resource_metrics for it in resource.scope_metrics[0].metrics]
        return metrics_service_pb2.ExportMetricsServiceResponse()


@pytest.fixture(scope="module", autouse=True)
def collector(chart):
    """Takes traces over TLS and metrics in plain text, and installs the policy."""
    key, certificate = CLUSTER_DIR / "collector.key", CLUSTER_DIR / "collector.crt"
    extensions = ["-addext", "subjectAltName=DNS:localhost"]
    openssl = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", *extensions]
    subprocess.run([*openssl, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    received, server = Collector(), grpc.server(ThreadPoolExecutor(2))
    traces, metrics = trace_service_pb2_grpc.TraceServiceServicer(), metrics_service_pb2_grpc.MetricsServiceServicer()
    traces.Export, metrics.Export = received.export_spans, received.export_metrics
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(traces, server)
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(metrics, server)
    credentials = grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])
    server.add_secure_port(f"127.0.0.1:{TRACING_PORT}", credentials)
    server.add_insecure_port(f"127.0.0.1:{REPORTS_PORT}")
    server.start()
    kubectl("create", "secret", "generic", "collector", "-n", "kyverno", f"--from-file=ca.pem={certificate}")
    apply(POLICY)
    await_ready("clusterpolicy", "team")
    eventually(lambda: create("app-probe", "--dry-run=server").returncode)
    yield received
    server.stop(0)


def create(name, *args, namespace="default", **labels):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}, *args, check=False)


def samples(name, **labels):
    text = urllib.request.urlopen(f"http://127.0.0.1:{ADMISSION_PORT}/metrics").read().decode()
    found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return [sample for sample in found if sample.name == name and labels.items() <= sample.labels.items()]


def total(name, **labels):
    return sum(sample.value for sample in samples(name, **labels))


def attributes(item):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in item.attributes}


def test_a_refusal_is_counted_and_gives_one_event_however_often_it_is_tried():
    result = {"policy_name": "team", "rule_name": "label", "rule_result": "fail", "dry_run": "false"}
    before = total("kyverno_policy_results_total", **result)
    for name, args in [("app-dry", ["--dry-run=server"])] + [("app-refused", [])] * 3 + [("app-last", [])]:
        assert create(name, *args).returncode
    eventually(lambda: total("kyverno_policy_results_total", **result) == before + 4)
    fixed = {"policy_type": "cluster", "policy_validation_mode": "enforce", "rule_execution_cause": "admission_request"}
    assert total("kyverno_policy_execution_duration_seconds_count", **result, **fixed) == before + 4
    assert total("kyverno_admission_requests_total", resource_kind="ConfigMap", request_allowed="false") >= 5
    assert total("kyverno_policy_rule_info_total", policy_name="team", rule_type="validate", status_ready="true") == 1
    assert total("kyverno_policy_changes_total", policy_name="team", policy_change_type="created") == 1

    def events():
        return items("events", "--field-selector=reportingComponent=kyverno-admission,involvedObject.name=team")

    eventually(lambda: sorted(event["related"]["name"] for event in events()) == ["app-last", "app-refused"])
    for event in events():
        assert (event["type"], event["reason"], event["action"]) == ("Warning", "PolicyViolation", "Resource Blocked")
        assert event["message"].startswith(f"ConfigMap default/{event['related']['name']}: [label] fail (blocked); ")


def test_a_request_is_a_span_with_its_results_and_lookups(collector):
    def traced():
        create("app-traced", "--dry-run=server")
        return [it for it in collector.spans if attributes(it).get("admission.request.name") == "app-traced"]

    span = eventually(traced)[0]
    assert span.name == "VALIDATE CREATE ConfigMap"
    assert attributes(span)["admission.response.allowed"] is False
    assert [attributes(it) for it in span.events] == [{"policy.name": "team", "rule.name": "label", "result": "fail"}]
    lookup = eventually(lambda: [it for it in collector.spans if it.parent_span_id == span.span_id])[0]
    assert lookup.trace_id == span.trace_id
    assert span.start_time_unix_nano <= lookup.start_time_unix_nano < lookup.end_time_unix_nano


def test_scan_metrics_reach_a_collector(collector):
    assert not create("app-scanned", team="a").returncode

    def latest(name):
        return [metric for metric in collector.metrics if metric.name == name][-1]

    counter = eventually(lambda: latest("kyverno_policy_results")).sum
    assert counter.is_monotonic and counter.data_points[0].as_int == 1
    assert attributes(counter.data_points[0])["rule_execution_cause"] == "background_scan"
    point = eventually(lambda: latest("kyverno_policy_execution_duration_seconds")).histogram.data_points[0]
    assert point.count == sum(point.bucket_counts) == 1 and point.sum > 0
    assert len(point.bucket_counts) == len(point.explicit_bounds) + 1 and point.explicit_bounds[0] == 0.005
    assert latest("kyverno_info").gauge.data_points[0].as_int == 1


def test_opentelemetrys_variables_apply_to_spans_and_metrics(collector):
    assert collector.senders == {("kyverno-admission-controller", "blue", "a b"), ("kyverno", "blue", "a b")}


def test_metrics_are_served_over_tls_under_their_own_ca():
    secret = "kyverno-background-controller.kyverno.metering.kyverno-tls-ca"
    authority = eventually(lambda: get("secret", secret, "-n", "kyverno")["data"]["tls.crt"])
    trust = ssl.create_default_context(cadata=base64.b64decode(authority).decode())
    service = "kyverno-background-controller-metrics.kyverno.svc"

    def scrape():
        try:
            with trust.wrap_socket(socket.socket(), server_hostname=service) as tls:
                tls.connect(("127.0.0.1", BACKGROUND_PORT))
                tls.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
                return tls.makefile().read()
        except OSError as error:
            raise AssertionError(error) from error

    assert "kyverno_info{" in eventually(scrape)


def test_logs_are_json_and_no_secret_leaves(chart, collector):
    refused = kubectl("create", "secret", "generic", "app-secret", "--from-literal=password=hunter2", check=False)
    assert "aHVudGVyMg" in refused.stderr
    eventually(lambda: any(attributes(it).get("admission.request.name") == "app-secret" for it in collector.spans))
    events = eventually(lambda: [it for it in items("events") if it.get("related", {}).get("name") == "app-secret"])
    assert "**REDACTED**" in events[0]["message"]
    logs = [chart.log(role) for role in ("admission", "reports")]
    for text in [*logs, json.dumps(events), str(collector.spans), str(collector.metrics)]:
        assert "hunter2" not in text and "aHVudGVyMg" not in text
    for log in logs:
        assert all({"level", "time", "logger", "message"} <= json.loads(line).keys() for line in log.splitlines())


def test_the_metrics_config_map_applies_without_a_restart():
    exposure = {"kyverno_http_requests_total": {"enabled": False}}
    exposure["kyverno_admission_requests"] = {"disabledLabelDimensions": ["resource_kind"]}
    data = {"metricsExposure": json.dumps(exposure), "bucketBoundaries": "7", "namespaces": '{"exclude": ["quiet"]}'}
    assert samples("kyverno_http_requests_total")
    kubectl("patch", "configmap", "kyverno-metrics", "-n", "kyverno", "-p", json.dumps({"data": data}))
    eventually(lambda: not samples("kyverno_http_requests_total"))
    for namespace in ("quiet", "loud"):
        kubectl("create", "namespace", namespace)
        create("app", namespace=namespace)
    counted = eventually(lambda: samples("kyverno_admission_requests_total", resource_namespace="loud"))
    assert not any("resource_kind" in sample.labels for sample in counted)
    assert not samples("kyverno_admission_requests_total", resource_namespace="quiet")
    assert {it.labels["le"] for it in samples("kyverno_admission_review_duration_seconds_bucket")} == {"7", "+Inf"}
