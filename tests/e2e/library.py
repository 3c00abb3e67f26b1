"""The public library's policies and manifests, and a client for more writes than kubectl can make."""

import concurrent.futures
import http.client
import json
import ssl
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml
from cluster import CLUSTER_DIR, CORPUS, Json, kubectl


def documents(path: Path) -> list[Json]:
    try:
        found = list(yaml.load_all(path.read_text(encoding="utf-8"), Loader=yaml.CSafeLoader))
    except yaml.YAMLError:
        return []
    return [it for it in found if isinstance(it, dict) and isinstance(it.get("metadata"), dict)]


def policies_in(folders: Iterable[str]) -> Iterator[Json]:
    assert CORPUS
    for path in sorted(path for folder in folders for path in (CORPUS / "policies" / folder).rglob("*.yaml")):
        if path.stem == path.parent.name and not any(part.startswith(".") for part in path.parts[-3:]):
            yield from documents(path)


def with_action(policy: Json, enforces: bool) -> Json:
    spec = policy["spec"]
    if policy["kind"] == "ValidatingPolicy":
        spec["validationActions"] = ["Deny" if enforces else "Audit"]
    if policy["kind"] == "ClusterPolicy":
        spec["validationFailureAction"] = "Enforce" if enforces else "Audit"
        for rule in spec["rules"]:
            rule.get("validate", {}).pop("failureAction", None)
    return policy


class ApiServer:
    """Keeps a connection for each thread."""

    def __init__(self) -> None:
        self.trust = ssl.create_default_context(cafile=CLUSTER_DIR / "pki/apiserver.crt")
        self.token = (CLUSTER_DIR / "tokens.csv").read_text().split(",")[0]
        self.local = threading.local()
        self.paths = {}
        for line in kubectl("api-resources", "--verbs=create", "--no-headers").stdout.splitlines():
            plural, *_, version, namespaced, kind = line.split()
            if "kyverno" not in version and "wgpolicy" not in version:
                root = "/api/v1" if version == "v1" else f"/apis/{version}"
                self.paths[version, kind] = (root + ("/namespaces/{}" if namespaced == "true" else ""), plural)

    def collection(self, manifest: Json) -> str:
        root, plural = self.paths[manifest["apiVersion"], manifest["kind"]]
        return f"{root.format(manifest['metadata'].get('namespace'))}/{plural}"

    def send(self, method: str, path: str, body: Json | None = None) -> tuple[int, list[str], Json]:
        """The status, the warnings and the answer. A PATCH is a merge patch."""
        if not hasattr(self.local, "connection"):
            self.local.connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=self.trust)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        self.local.connection.request(method, path, body and json.dumps(body, default=str), headers)
        response = self.local.connection.getresponse()
        return response.status, response.headers.get_all("Warning", []), json.loads(response.read())

    def refusals(self, manifests: list[Json], dry_run: bool = True) -> list[str]:
        """Why each cannot be created; empty for those that can."""

        def refusal(manifest: Json) -> str:
            query = "?fieldValidation=Ignore" + ("&dryRun=All" if dry_run else "")
            status, _, body = self.send("POST", self.collection(manifest) + query, manifest)
            return str(body["message"]) if status >= 400 else ""

        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            return list(pool.map(refusal, manifests))

    def library_manifests(self, namespace: str) -> list[Json]:
        """Each distinct manifest of a built-in kind, named `sample`, in `default` or else in `namespace`."""
        assert CORPUS
        distinct = dict[str, None]()
        for path in sorted(it for it in CORPUS.rglob("*.y*ml") if it.is_file()):
            for it in documents(path):
                version, kind, metadata = str(it.get("apiVersion")), str(it.get("kind")), it["metadata"]
                if (
                    (version, kind) in self.paths
                    and kind != "CustomResourceDefinition"
                    and "AdmissionPolicy" not in kind
                ):
                    metadata["name"] = "sample"
                    written = metadata.pop("namespace", "default")
                    if "{}" in self.paths[version, kind][0]:
                        metadata["namespace"] = "default" if written == "default" else namespace
                    distinct[json.dumps(it, default=str)] = None
        return [json.loads(it) for it in distinct]
