"""A registry that tests fill directly. It is quick to fill, and has the referrers API that the real one lacks."""

import json
from collections import defaultdict

from registry import INDEX, MANIFEST, Json, Registry, Reply, digest_of, serve


class MemoryRegistry(Registry):
    def __init__(self) -> None:
        self.files: dict[str, tuple[str, bytes]] = {"/v2/": ("application/json", b"{}")}
        self.referrers: dict[str, list[Json]] = defaultdict(list)
        self.host = serve(self.answer)

    def answer(self, method: str, target: str, _headers: dict[str, str], _body: bytes) -> Reply:
        path = target.partition("?")[0]
        if "/referrers/" in path:
            index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": self.referrers[path]}
            return 200, {"Content-Type": INDEX}, json.dumps(index).encode()
        if path not in self.files:
            return 404, {}, b""
        kind, content = self.files[path]
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(content)),
            "Docker-Content-Digest": digest_of(content),
        }
        return 200, headers, b"" if method == "HEAD" else content

    def blob(self, repository: str, media_type: str, content: bytes) -> Json:
        self.files[f"/v2/{repository}/blobs/{digest_of(content)}"] = "application/octet-stream", content
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def put(self, repository: str, tag: str, manifest: Json) -> Json:
        content = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST} | manifest).encode()
        descriptor = {"mediaType": MANIFEST, "digest": digest_of(content), "size": len(content)}
        for name in filter(None, [tag, digest_of(content)]):
            self.files[f"/v2/{repository}/manifests/{name}"] = MANIFEST, content
        if subject := manifest.get("subject"):
            kind = manifest.get("artifactType", manifest["config"]["mediaType"])
            labels = {"artifactType": kind, "annotations": manifest.get("annotations", {})}
            self.referrers[f"/v2/{repository}/referrers/{subject['digest']}"].append(descriptor | labels)
        return descriptor
