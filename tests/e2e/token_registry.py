"""`docker-registry` with TLS and token authentication, and the token service that it trusts."""

import base64
import http.client
import json
import queue
import ssl
import subprocess
import time
from typing import Self
from urllib.parse import parse_qs

from cluster import eventually
from registry import Json, Key, Registry, Reply, base64url, free_port
from scripted_host import Request

PASSWORD, REFRESH_TOKEN = "correct-horse", "battery-staple"
BASIC = base64.b64encode(f"ci:{PASSWORD}".encode()).decode()
# Entries for Docker's config.json.
LOGINS: dict[str, Json] = {"password": {"auth": BASIC}, "refresh token": {"identitytoken": REFRESH_TOKEN}}
# The registry names its token service here. `answer` puts the address that the client used in its place.
REALM = "https://realm.invalid"


class TokenRegistry:
    """Serves the images of `source`, which takes the pushes. Unless it `is_public`, a token needs one of LOGINS."""

    def __init__(self, source: Registry, name: str, certificate: Key, is_public: bool = False) -> None:
        assert certificate.issuer
        self.source, self.name, self.certificate, self.is_public = source, name, certificate, is_public
        self.port, self.signer = free_port(), Key.authority(source.folder, name)
        self.trust = ssl.create_default_context(cafile=certificate.issuer.certificate)
        self.tokens: dict[tuple[str, ...], str] = {}
        self.idle: queue.SimpleQueue[http.client.HTTPSConnection] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        tls = {"certificate": str(self.certificate.certificate), "key": str(self.certificate.pem)}
        token = {"realm": f"{REALM}/token", "service": self.name, "issuer": self.name}
        config = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(self.source.folder / "storage")}},
            "http": {"addr": f"127.0.0.1:{self.port}", "tls": tls},
            "auth": {"token": token | {"rootcertbundle": str(self.signer.certificate)}},
        }
        file = self.source.folder / f"{self.name}.yaml"
        file.write_text(json.dumps(config))
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(["docker-registry", "serve", file], stdout=quiet, stderr=quiet)
        eventually(self.is_up)
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def is_up(self) -> bool:
        try:
            return self.call("GET", "/v2/", {})[0] == 401
        except ConnectionError:
            return False

    def call(self, method: str, target: str, headers: dict[str, str]) -> Reply:
        try:
            connection = self.idle.get_nowait()
        except queue.Empty:
            connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.trust, timeout=60)
        connection.request(method, target, headers=headers)
        response = connection.getresponse()
        kept = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
        reply = response.status, kept, response.read()
        self.idle.put(connection)
        return reply

    def answer(self, request: Request) -> Reply:
        """As a proxy in front of both the registry and its token service."""
        if request.path == "/token":
            return self.grant(request)
        status, headers, body = self.call(request.method, request.target, request.headers)
        return status, {name: value.replace(REALM, request.origin) for name, value in headers.items()}, body

    def grant(self, request: Request) -> Reply:
        fields = parse_qs(request.body.decode() or request.target.partition("?")[2])
        has_password = request.headers.get("authorization") == f"Basic {BASIC}"
        is_allowed = self.is_public or has_password or fields.get("refresh_token") == [REFRESH_TOKEN]
        if not is_allowed or fields.get("service") != [self.name]:
            return 401, {}, b""
        scopes = tuple(sorted({scope for field in fields.get("scope", []) for scope in field.split()}))
        token = self.tokens.get(scopes) or self.tokens.setdefault(scopes, self.sign(scopes))
        name = "access_token" if request.method == "POST" else "token"
        return 200, {"Content-Type": "application/json"}, json.dumps({name: token, "expires_in": 3600}).encode()

    def sign(self, scopes: tuple[str, ...]) -> str:
        access = [{"type": "repository", "name": scope.split(":")[1], "actions": ["pull"]} for scope in scopes]
        claims = {"iss": self.name, "aud": self.name, "sub": "ci", "exp": int(time.time()) + 3600, "access": access}
        header = {"typ": "JWT", "alg": "ES256", "x5c": self.signer.x5c}
        message = ".".join(base64url(json.dumps(part).encode()) for part in (header, claims))
        return f"{message}.{base64url(self.signer.sign_jws(message))}"

    def credentials_in(self, requests: list[Request]) -> set[str]:
        """The kinds of this registry's credentials that `requests` hold, anywhere."""
        kinds = {PASSWORD: "password", BASIC: "password", REFRESH_TOKEN: "refresh token"}
        kinds |= dict.fromkeys(self.tokens.copy().values(), "bearer token")
        text = repr(requests)
        return {kind for secret, kind in kinds.items() if secret in text}
