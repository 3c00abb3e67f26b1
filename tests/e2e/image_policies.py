"""Builds the policies and Pods that the image tests use."""

import base64
import gzip
import io
import tarfile
from typing import Any

import yaml
from registry import Json, Key

PODS = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE", "UPDATE"]}
NO_LOGS = {"rekor": {"ignoreTlog": True, "url": "https://rekor.test"}, "ctlog": {"ignoreSCT": True}}
CEL_NO_LOGS = {"ctlog": {"insecureIgnoreTlog": True, "insecureIgnoreSCT": True}}
SUBJECT = "https://git.test/org/app/release.yml@refs/tags/v1"
ISSUER = "https://id.test"
SCAN = "https://scan.test/v1"
ALL_SIGNED = "images.containers.all(image, verifyImageSignatures(image, [attestors.a]) > 0)"


def pod(*images: str, name: str = "web", **metadata: Any) -> Json:
    containers = [{"name": f"c{index}", "image": image} for index, image in enumerate(images)]
    metadata = {"name": name, "namespace": "default"} | metadata
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers}}


def by_key(key: Key) -> Json:
    return {"keys": {"publicKeys": key.public} | NO_LOGS}


def by_identity(root: Key, **fields: Any) -> Json:
    identity = {"subject": "https://git.test/org/*", "issuer": ISSUER, "roots": root.certificate.read_text()}
    return {"keyless": identity | NO_LOGS | fields}


def all_of(*entries: Json) -> list[Json]:
    return [{"entries": list(entries)}]


def one_of(*entries: Json) -> list[Json]:
    return [{"count": 1, "entries": list(entries)}]


def clean_scan(*entries: Json) -> list[Json]:
    condition = {"key": "{{ critical }}", "operator": "Equals", "value": 0, "message": "it has {{ critical }} flaws"}
    return [{"name": "scan", "type": SCAN, "attestors": all_of(*entries), "conditions": [{"all": [condition]}]}]


def rule_policy(name: str, rule: Json, **spec: Any) -> Json:
    rules = [{"name": "check", "match": {"any": [{"resources": {"kinds": ["Pod"]}}]}} | rule]
    metadata = {"name": name}
    return {
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": metadata,
        "spec": {"rules": rules} | spec,
    }


def classic(name: str, references: str, spec: Json | None = None, **entry: Any) -> Json:
    entries = [{"imageReferences": [references], "failureAction": "Enforce"} | entry]
    return rule_policy(name, {"verifyImages": entries}, **(spec or {}))


def validating(name: str, glob: str, attestor: Json, *expressions: str, **spec: Any) -> Json:
    """An ImageValidatingPolicy whose one attestor is named `a`."""
    validations = [
        {"expression": one, "message": f"check {index}"} for index, one in enumerate(expressions or [ALL_SIGNED])
    ]
    spec = {
        "matchConstraints": {"resourceRules": [PODS]},
        "matchImageReferences": [{"glob": glob}],
        "attestors": [{"name": "a"} | attestor],
        "validations": validations,
        "validationActions": ["Deny"],
    } | spec
    return {
        "apiVersion": "policies.kyverno.io/v1",
        "kind": "ImageValidatingPolicy",
        "metadata": {"name": name},
        "spec": spec,
    }


def cel_key(key: Key, **fields: Any) -> Json:
    return {"cosign": {"key": {"data": key.public}} | CEL_NO_LOGS | fields}


def cel_identity(root: Key, **identity: str) -> Json:
    keyless = {"identities": [{"issuer": ISSUER} | identity], "roots": root.certificate.read_text()}
    return {"cosign": {"keyless": keyless} | CEL_NO_LOGS}


def archive(document: Json) -> bytes:
    content, packed = yaml.safe_dump(document).encode(), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        member = tarfile.TarInfo("manifest.yaml")
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def signed_by(key: Key, document: Json) -> Json:
    """As `kubectl sigstore sign` annotates it."""
    message = archive(document)
    parts = {"message": gzip.compress(message), "signature": key.sign_bytes(message)}
    annotations = {f"cosign.sigstore.dev/{name}": base64.b64encode(part).decode() for name, part in parts.items()}
    return document | {"metadata": document["metadata"] | {"annotations": annotations}}


def manifest_policy(key: Key, **fields: Any) -> Json:
    return rule_policy(
        "p", {"validate": {"failureAction": "Enforce", "manifests": {"attestors": all_of(by_key(key))} | fields}}
    )
