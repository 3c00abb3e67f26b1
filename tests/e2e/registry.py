"""A real registry on loopback, and real cosign and OpenSSL to sign what is in it."""

import base64
import hashlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
LAYOUTS = {"legacy": "--new-bundle-format=false", "bundle": "--new-bundle-format=true"}

Json = dict[str, Any]
Reply = tuple[int, dict[str, str], bytes]
# Takes the method, path, headers and body.
Handler = Callable[[str, str, dict[str, str], bytes], Reply]


def run(*command: str | Path, stdin: bytes = b"") -> bytes:
    environment = os.environ | {"COSIGN_PASSWORD": ""}
    done = subprocess.run(command, input=stdin, capture_output=True, env=environment, check=False, timeout=120)
    assert done.returncode == 0, f"{command}: {done.stderr.decode()}"
    return done.stdout


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def base64url(content: bytes) -> str:
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def serve(handler: Handler) -> str:
    """Answers on loopback until the process ends, and returns the address."""

    class Requests(BaseHTTPRequestHandler):
        def answer(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, content = handler(self.command, self.path, dict(self.headers), body)
            self.send_response_only(status)
            for name, value in ({"Content-Length": str(len(content))} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, format: str, *args: object) -> None:
            """Says nothing: cosign tries TLS first, and each try would be logged as a bad request."""

        do_GET = do_HEAD = do_POST = do_PUT = answer

    server = ThreadingHTTPServer(("127.0.0.1", 0), Requests)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"127.0.0.1:{server.server_port}"


class Registry:
    """`docker-registry` at `host`, and at `front` behind a proxy that logs requests and can misbehave."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.host = folder, f"127.0.0.1:{free_port()}"
        self.requests: list[str] = []
        # Given the path, the headers and the registry's reply, it gives the proxy's.
        self.interfere: Callable[[str, dict[str, str], Reply], Reply] | None = None
        self.front = serve(self.forward)

    def __enter__(self) -> Self:
        storage = {"filesystem": {"rootdirectory": str(self.folder / "storage")}}
        config = self.folder / "registry.yaml"
        config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": self.host}}))
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(["docker-registry", "serve", config], stdout=quiet, stderr=quiet)
        while True:
            try:
                self.call("GET", "/v2/")
                return self
            except ConnectionError:
                assert self.process.poll() is None, "the registry did not start"
                time.sleep(0.05)

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def call(self, method: str, path: str, headers: dict[str, str] | None = None, body: bytes = b"") -> Reply:
        connection = http.client.HTTPConnection(self.host)
        connection.request(method, path, body, headers or {"Accept": f"{MANIFEST}, {INDEX}"})
        with connection.getresponse() as response:
            kept = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
            return response.status, kept, response.read()

    def forward(self, method: str, path: str, headers: dict[str, str], body: bytes) -> Reply:
        self.requests.append(f"{method} {path}")
        reply = self.call(method, path, headers, body)
        lowered = {name.lower(): value for name, value in headers.items()}
        return self.interfere(path, lowered, reply) if self.interfere else reply

    def blob(self, repository: str, media_type: str, content: bytes) -> Json:
        place = urlsplit(self.call("POST", f"/v2/{repository}/blobs/uploads/")[1]["Location"])
        assert self.call("PUT", f"{place.path}?{place.query}&digest={digest_of(content)}", body=content)[0] == 201
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def read(self, repository: str, path: str) -> Any:
        status, _, content = self.call("GET", f"/v2/{repository}/{path}")
        return json.loads(content) if status == 200 else None

    def put(self, repository: str, tag: str, manifest: Json) -> Json:
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST} | manifest
        content, kind = json.dumps(manifest).encode(), str(manifest["mediaType"])
        path = f"/v2/{repository}/manifests/{tag or digest_of(content)}"
        status, _, answer = self.call("PUT", path, {"Content-Type": kind}, content)
        assert status == 201, answer
        return {"mediaType": kind, "digest": digest_of(content), "size": len(content)}

    def push(self, repository: str, layers: Sequence[bytes] = ()) -> "Image":
        """A new image, tagged `v1`."""
        config = {"architecture": "amd64", "os": "linux", "config": {"User": "app"}, "id": os.urandom(8).hex()}
        blob = self.blob(repository, "application/vnd.oci.image.config.v1+json", json.dumps(config).encode())
        stored = [self.blob(repository, "application/vnd.oci.image.layer.v1.tar+gzip", layer) for layer in layers]
        return Image(self, repository, self.put(repository, "v1", {"config": blob, "layers": stored}))

    def refer(self, subject: "Image", artifact_type: str, layer_type: str, content: bytes) -> "Image":
        """Attaches an artifact, and lists it under the fallback tag, as this registry has no referrers API."""
        repository = subject.repository
        config, layer = self.blob(repository, artifact_type, b"{}"), self.blob(repository, layer_type, content)
        stored = self.put(repository, "", {"config": config, "layers": [layer], "subject": subject.descriptor})
        listed = (self.read(repository, f"manifests/{subject.digest_tag}") or {}).get("manifests", [])
        listed.append(stored | {"artifactType": artifact_type})
        self.put(repository, subject.digest_tag, {"mediaType": INDEX, "manifests": listed})
        return Image(self, repository, stored)


@dataclass
class Image:
    registry: Registry
    repository: str
    descriptor: Json

    @property
    def digest(self) -> str:
        return str(self.descriptor["digest"])

    @property
    def digest_tag(self) -> str:
        return self.digest.replace(":", "-")

    @property
    def tagged(self) -> str:
        return f"{self.registry.front}/{self.repository}:v1"

    @property
    def pinned(self) -> str:
        return f"{self.tagged}@{self.digest}"

    @property
    def direct(self) -> str:
        return f"{self.registry.host}/{self.repository}@{self.digest}"


class Key:
    """A cosign key pair, which may have a certificate."""

    def __init__(self, folder: Path, name: str, issuer: "Key | None" = None, extensions: Sequence[str] = ()) -> None:
        folder = Path(tempfile.mkdtemp(dir=folder))
        self.pem, self.certificate, self.issuer = folder / f"{name}.pem", folder / f"{name}.crt", issuer
        self.prefix = folder / name
        run("openssl", "genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", self.pem)
        self.public = run("openssl", "pkey", "-in", self.pem, "-pubout").decode()
        if extensions:
            signer = ["-CA", str(issuer.certificate), "-CAkey", str(issuer.pem)] if issuer else []
            added = [part for extension in extensions for part in ("-addext", extension)]
            request = ["openssl", "req", "-x509", "-config", "/dev/null", "-subj", f"/CN={name}", "-days", "2"]
            run(*request, "-key", self.pem, "-out", self.certificate, *signer, *added)

    @classmethod
    def authority(cls, folder: Path, name: str) -> Self:
        return cls(folder, name, None, ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign,cRLSign"])

    def issue(self, name: str, *extensions: str, usage: str = "codeSigning") -> "Key":
        usages = ["keyUsage=critical,digitalSignature", f"extendedKeyUsage={usage}"]
        return Key(self.pem.parent, name, self, [*usages, *extensions])

    def identity(self, name: str, subject: str, issuer: str) -> "Key":
        """A certificate such as Fulcio issues."""
        fulcio = "1.3.6.1.4.1.57264.1"
        claims = [f"{fulcio}.1=DER:{issuer.encode().hex()}", f"{fulcio}.8=ASN1:UTF8String:{issuer}"]
        return self.issue(name, f"subjectAltName=URI:{subject}", *claims)

    def cosign(self, command: str, image: Image, layout: str, *flags: str | Path) -> Image:
        private = self.prefix.with_suffix(".key")
        if not private.exists():
            run("cosign", "import-key-pair", "--key", self.pem, "--output-key-prefix", self.prefix)
        if self.issuer:
            flags += ("--certificate", self.certificate, "--certificate-chain", self.issuer.certificate)
        offline = ["--use-signing-config=false", "--tlog-upload=false", LAYOUTS[layout]]
        run("cosign", command, "--yes", "--key", private, *offline, *flags, image.direct)
        return image

    def sign(self, image: Image, layout: str, *flags: str) -> Image:
        return self.cosign("sign", image, layout, *flags)

    def attest(self, image: Image, layout: str, predicate_type: str, predicate: Json) -> Image:
        file = self.prefix.with_suffix(".json")
        file.write_text(json.dumps(predicate))
        return self.cosign("attest", image, layout, "--type", predicate_type, "--predicate", file)

    def sign_bytes(self, message: bytes) -> bytes:
        return run("openssl", "dgst", "-sha256", "-sign", self.pem, stdin=message)

    def sign_jws(self, message: str) -> bytes:
        """An ES256 signature: its two numbers side by side, not in DER."""
        der = self.sign_bytes(message.encode())
        halves = der[4 : 4 + der[3]], der[6 + der[3] :]
        return b"".join(half[-32:].rjust(32, b"\0") for half in halves)

    @property
    def x5c(self) -> list[str]:
        return [key.certificate.read_text().split("-----")[2].replace("\n", "") for key in (self, self.issuer) if key]

    def notarise(self, subject: Image, authority: "TimestampAuthority | None" = None) -> Image:
        """Attaches a Notary signature in a JWS envelope."""
        scheme = "io.cncf.notary.signingScheme"
        header = {"alg": "ES256", "cty": "application/vnd.cncf.notary.payload.v1+json", "crit": [scheme]}
        signed_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        header |= {scheme: "notary.x509", "io.cncf.notary.signingTime": signed_at}
        protected = base64url(json.dumps(header).encode())
        payload = base64url(json.dumps({"targetArtifact": subject.descriptor}).encode())
        signature = self.sign_jws(f"{protected}.{payload}")
        unsigned: Json = {"x5c": self.x5c}
        if authority:
            unsigned["io.cncf.notary.timestampSignature"] = base64.b64encode(authority.token(signature)).decode()
        envelope = {"protected": protected, "payload": payload, "signature": base64url(signature), "header": unsigned}
        kinds = "application/vnd.cncf.notary.signature", "application/jose+json"
        subject.registry.refer(subject, *kinds, json.dumps(envelope).encode())
        return subject


class TimestampAuthority:
    """OpenSSL's RFC 3161 service, at `url`."""

    def __init__(self, folder: Path, name: str) -> None:
        self.root = Key.authority(folder, f"{name}-root")
        self.key = self.root.issue(name, usage="critical,timeStamping")
        self.chain = self.key.certificate.read_text() + self.root.certificate.read_text()
        self.config = folder / f"{name}.cnf"
        settings = f"serial={folder}/{name}.serial\nsigner_digest=sha256\ndigests=sha256\ndefault_policy=1.2.3"
        self.config.write_text(f"[tsa]\ndefault_tsa=own\n[own]\n{settings}\ness_cert_id_alg=sha256\n")
        self.url = "http://" + serve(lambda _method, _path, _headers, query: (200, {}, self.reply(query)))

    def reply(self, query: bytes, *flags: str) -> bytes:
        signer = ["-signer", str(self.key.certificate), "-inkey", str(self.key.pem), "-config", str(self.config)]
        return run("openssl", "ts", "-reply", "-queryfile", "/dev/stdin", *signer, *flags, stdin=query)

    def token(self, signature: bytes) -> bytes:
        return self.reply(run("openssl", "ts", "-query", "-sha256", "-cert", stdin=signature), "-token_out")
