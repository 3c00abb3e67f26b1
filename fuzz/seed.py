"""Writes the named targets' first inputs, from the examples, the tests and, if set, KANON_CORPUS."""

import base64
import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ.get("KANON_CORPUS", ROOT / "examples"))
ROOTS = {ROOT / "examples", CORPUS}
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "web", "namespace": "shop", "labels": {"cleanup.kyverno.io/ttl": "1d2h"}},
    "spec": {"containers": [{"name": "a", "image": "nginx:1.25", "securityContext": {"privileged": True}}]},
}
SCALARS = [
    "q1.5Gi\n-2e-9", "q8Ei\n999999999n", "d-1h2m3.5s", "ia.b:5000/c/d:e@sha256:" + "0" * 64, "wa*?é\nabcé",
    "r(?i)^(?P<a>[\\w-.]+)\\Q*\\E{2,3}|\\pL[[:^alpha:]]\\x{e9}\\b$\nab*é\n${a}$1", "c*/5 1-3 L * MON#2",
    "cTZ=Asia/Seoul @daily", "c@every 90m", "c0 0 29 2 * 2096", "kapps/v1/Deployment/scale",
]  # fmt: skip


def files(*patterns: str) -> list[Path]:
    return sorted(path for root in ROOTS for pattern in patterns for path in root.rglob(pattern) if path.is_file())


def objects(path: Path) -> list[dict[str, Any]]:
    try:
        found = yaml.load_all(path.read_bytes(), yaml.CSafeLoader)
        return [it for it in found if isinstance(it, dict) and isinstance(it.get("metadata"), dict) and "kind" in it]
    except (yaml.YAMLError, ValueError):
        return []


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=str)


def test_texts(crate: str) -> Iterator[str]:
    """The expressions in a crate's tests: rows of `EXPRESSION => ANSWER`, and string literals."""
    for path in (ROOT / "crates" / crate / "tests").rglob("*.rs"):
        text = path.read_text()
        yield from re.findall(r"^\s*(.+?) => ", text, re.MULTILINE)
        yield from re.findall(r'r#"(.+?)"#', text) + re.findall(r'"([^"\n]*\([^"\n]*)"', text)


def documents() -> Iterator[str | bytes]:
    yield from (path.read_bytes() for path in files("*.yaml", "*.json")[::20])
    yield "%YAML 1.1\n---\na: &x {b: !!int '1', ? c : 0x1f}\nd:\n  <<: [*x]\n  e: >-\n    f\n\n...\n"
    yield compact(POD) + compact({"kind": "List", "items": [POD]})


def scalars() -> Iterator[str | bytes]:
    yield from SCALARS
    yield from (b"x" + path.read_bytes() for path in [*ROOT.glob("crates/value/**/*.pem"), *files("*.crt")])


def jmespath() -> Iterator[str | bytes]:
    yield from test_texts("jmespath")
    for path in CORPUS.glob("jmespath/*.json"):
        for group in json.loads(path.read_bytes()):
            yield from (f"{case['expression']}\0{compact(group['given'])}" for case in group["cases"])


def cel() -> Iterator[str | bytes]:
    yield from test_texts("cel")
    for path in CORPUS.glob("cel-spec/*.textproto"):
        yield from re.findall(r'expr: "(.+)"', path.read_text())[::3]


def policies() -> Iterator[str | bytes]:
    """Each policy with the exceptions and a few resources that are near it."""
    by_folder: dict[Path, list[dict[str, Any]]] = {}
    for path in files("*.yaml"):
        if not path.name.startswith(("chainsaw", "kyverno-test", "artifacthub")):
            folder = path.parent.parent if path.parent.name.startswith(".") else path.parent
            by_folder.setdefault(folder, []).extend(objects(path))
    for near in by_folder.values():
        extras = [it for it in near if str(it["kind"]).endswith(("Exception", "Binding"))]
        resources = [it for it in near if "Polic" not in str(it["kind"]) and len(compact(it)) < 2000]
        for policy in [it for it in near if str(it["kind"]).endswith("Policy") and "spec" in it][:1]:
            items = [policy, *extras[:2], *(resources[:1] + resources[1:][-1:] or [POD])]
            yield compact({"apiVersion": "v1", "kind": "List", "items": items})


def review() -> Iterator[str | bytes]:
    config = {
        "resourceFilters": "[Event,*,*] [*/*,kube-system,*]",
        "excludeGroups": "system:nodes,!a",
        "webhooks": '{"namespaceSelector":{"matchLabels":{"a":"b"}}}',
        "maxContextSize": "2Mi",
    }
    for it in [POD, *(it for path in (ROOT / "examples").rglob("*.yaml") for it in objects(path))]:
        group, _, version = it["apiVersion"].rpartition("/")
        for operation, path in ("CREATE", "/group/0123456789abcdef/vpol"), ("UPDATE", "/validate/fail/finegrained/a/b"):
            request = {
                "uid": "1",
                "operation": operation,
                "kind": {"group": group, "version": version, "kind": it["kind"]},
                "resource": {"group": group, "version": version, "resource": it["kind"].lower() + "s"},
                "subResource": "",
                "namespace": it["metadata"].get("namespace", "shop"),
                "name": it["metadata"].get("name"),
                "userInfo": {"username": "system:serviceaccount:a:b", "groups": ["c"], "extra": {"d": ["e"]}},
                "object": it,
                "oldObject": it if operation == "UPDATE" else None,
            }
            yield compact({"request": request, "path": path, "config": config})


def records() -> Iterator[str | bytes]:
    """Each stored line, as it is and as log systems export it."""
    stored = ["examples/decisions.jsonl", "crates/decisions/fixtures/decision-v1.json", "examples/switch/kyverno.log"]
    for line in (line for path in stored for line in (ROOT / path).read_text().splitlines()[:40]):
        quoted = line.replace('"', '""')
        yield from (line, compact({"log": line}), f'time,message\n1,"{quoted}"', f"[pod/a/b] stderr F {line} host=a")


def signatures() -> Iterator[str | bytes]:
    empty = "sha256:" + hashlib.sha256().hexdigest()
    layer = {"mediaType": "application/vnd.dev.cosign.simplesigning.v1+json", "digest": empty, "size": 0}
    yield b"c\xd2\x84\x43\xa1\x01\x26\xa1\x18\x21\x81\x41\x30\x42{}\x41\x00"
    for path in files("bundle.sigstore.json"):
        try:
            bundle = json.loads(path.read_bytes())
            yield "b" + compact(bundle | {"subject": "sha256:" + hashlib.sha256(read_artifact(path)).hexdigest()})
            material = bundle["verificationMaterial"]
            entry, signature = material["tlogEntries"][0], bundle["messageSignature"]["signature"]
            pem = f"-----BEGIN CERTIFICATE-----\n{material['certificate']['rawBytes']}\n-----END CERTIFICATE-----\n"
            payload = {
                "body": entry["canonicalizedBody"],
                "integratedTime": int(entry["integratedTime"]),
                "logIndex": int(entry["logIndex"]),
                "logID": base64.b64decode(entry["logId"]["keyId"]).hex(),
            }
            promise = entry["inclusionPromise"]["signedEntryTimestamp"]
        except (LookupError, TypeError, ValueError):
            continue
        logged = compact({"SignedEntryTimestamp": promise, "Payload": payload})
        packed = {"message": read_artifact(path), "certificate": pem.encode(), "bundle": logged.encode()}
        yield "a" + compact(
            {key: base64.b64encode(it).decode() for key, it in packed.items()} | {"signature": signature}
        )
        annotations = {
            "dev.cosignproject.cosign/signature": signature,
            "dev.sigstore.cosign/certificate": pem,
            "dev.sigstore.cosign/bundle": logged,
        }
        yield "m" + compact({"config": layer, "layers": [layer | {"annotations": annotations}]})
    yield from (b"r" + path.read_bytes() for path in files("trusted_root.json")[:3])
    for path in CORPUS.glob("notary/oci_layout/*/blobs/sha256/*"):
        if b'"x5c"' in (content := path.read_bytes()):
            envelope = json.loads(content)
            target = json.loads(base64.urlsafe_b64decode(envelope["payload"] + "=="))["targetArtifact"]
            yield "n" + compact(envelope | {"subject": target["digest"]})
        elif b'"schemaVersion"' in content:
            yield b"m" + content


def read_artifact(bundle: Path) -> bytes:
    own = bundle.with_name("artifact")
    return (own if own.exists() else bundle.parent.with_name("a.txt")).read_bytes()


SEEDS: list[Callable[[], Iterator[str | bytes]]] = [
    documents,
    scalars,
    jmespath,
    cel,
    policies,
    review,
    records,
    signatures,
]

for seeds in SEEDS:
    folder = ROOT / "fuzz/corpus" / seeds.__name__
    if seeds.__name__ in sys.argv and not folder.exists():
        inputs = [it.encode(errors="replace") if isinstance(it, str) else it for it in seeds()]
        folder.mkdir(parents=True)
        for content in inputs:
            (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)
