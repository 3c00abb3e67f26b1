"""The background controller fits its limit. A debug build's code alone would take half of that."""

from pathlib import Path

from background import create, grant, install, namespace, policy, resource
from cluster import RELEASE_BINARY, apply, eventually, items

CHART_BINARY = RELEASE_BINARY


def test_dense_triggers_stay_within_the_memory_limit(chart):
    crd = resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "blobs.example.com")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    names = {"kind": "Blob", "plural": "blobs"}
    apply(crd | {"spec": {"group": "example.com", "scope": "Namespaced", "names": names, "versions": versions}})
    apply([namespace("dense"), grant("background", "example.com", "blobs")])
    target = {"apiVersion": "v1", "kind": "ConfigMap", "name": "{{request.name}}", "namespace": "dense"}
    generate = target | {"synchronize": True, "generateExisting": True, "data": {"data": {"a": "b"}}}
    for number in range(5):
        blob = resource("example.com/v1", "Blob", f"b{number}", "dense", spec={"items": [0] * 650_000})
        eventually(lambda blob=blob: create(blob))
    install(
        policy("dense", {"name": "r", "match": {"any": [{"resources": {"kinds": ["Blob"]}}]}, "generate": generate})
    )
    eventually(lambda: len(items("configmaps", "-n", "dense", "-l", "generate.kyverno.io/policy-name")) == 5)
    status = Path(f"/proc/{chart.pid('background')}/status").read_text(encoding="utf-8")
    assert int(status.split("VmHWM:")[1].split()[0]) < 128 << 10
