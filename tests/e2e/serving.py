"""Runs plain `kanon serve`, with no chart, and makes the objects that admission tests send."""

import http.client
import http.server
import json
import ssl
import subprocess
import threading
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from cluster import CLUSTER_DIR, KANON, Json, apply, await_ready, eventually, items, kubectl

CA_SECRET = "kyverno-svc.kyverno.svc.kyverno-tls-ca"
PAIR_SECRET = "kyverno-svc.kyverno.svc.kyverno-tls-pair"
RESOURCE_WEBHOOKS = "validatingwebhookconfiguration/kyverno-resource-validating-webhook-cfg"


def install_crds() -> None:
    crds = subprocess.run([KANON, "crds"], capture_output=True, text=True, check=True).stdout
    kubectl("apply", "--server-side", "-f", "-", stdin=crds)
    kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")


def registered(path: str) -> str:
    """The webhook path that ends in `path`, with its secret part."""

    def find() -> list[str]:
        configurations = items("validatingwebhookconfigurations,mutatingwebhookconfigurations")
        clients = [hook["clientConfig"] for found in configurations for hook in found.get("webhooks", [])]
        paths = [urlsplit(it["url"]).path if "url" in it else it["service"]["path"] for it in clients]
        return [it for it in paths if it.endswith(path)]

    return eventually(find)[0]


def serve_command(*flags: str) -> list[str]:
    return [str(KANON), "serve", f"--kubeconfig={CLUSTER_DIR}/kubeconfig", *flags]


class Server:
    """One process that listens on `port`, which its flags must agree with."""

    client_certificate: tuple[Path, Path] | None = None

    def __init__(self, port: int, *flags: str) -> None:
        self.port, self.command, self.log = (
            port,
            serve_command(*flags),
            CLUSTER_DIR / f"kanon-{port}.log",
        )

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)

    def await_ready(self) -> None:
        eventually(lambda: self.request("GET", "/health/readiness")[0] == 200)

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(60) == 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        print(
            self.log.name,
            *self.log.read_text(errors="replace").splitlines()[-40:],
            sep="\n  ",
        )

    def connect(self) -> http.client.HTTPSConnection:
        # As a kubelet's probe does. The API server, in every test, verifies the certificate.
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        if self.client_certificate:
            unverified.load_cert_chain(*self.client_certificate)
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=unverified, timeout=30)

    def request(self, method: str, path: str, body: bytes = b"", length: int | None = None) -> tuple[int, str]:
        """The status and the body; status 0 if nothing answers."""
        connection = self.connect()
        headers = {
            "Content-Type": "application/json",
            "Content-Length": str(length or len(body)),
        }
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except OSError as error:
            return 0, str(error)
        finally:
            connection.close()

    def certificate(self) -> str:
        return ssl.get_server_certificate(("127.0.0.1", self.port))


class Service(http.server.ThreadingHTTPServer):
    """A service on loopback for policies to call. It answers "no", once it is released."""

    request_queue_size = 1024

    def __init__(self) -> None:
        heads, released = list[str](), threading.Event()

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                heads.append(f"{self.path}\n{self.headers}")
                released.wait()
                self.wfile.write(b'HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\n"no"')

        super().__init__(("127.0.0.1", 0), Handler)
        self.heads, self.released = heads, released
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.released.set()
        self.shutdown()
        self.server_close()

    def rule(self, kind: str, action: str = "Enforce") -> Json:
        """Refuses a `kind` if the service says no."""
        context = [{"name": "verdict", "apiCall": {"service": {"url": f"http://127.0.0.1:{self.server_port}/"}}}]
        deny = {"conditions": {"all": [{"key": "{{ verdict }}", "operator": "Equals", "value": "no"}]}}
        validate = {"failureAction": action, "message": "the service says no", "deny": deny}
        return rule("asks", kind, context=context, validate=validate)


def install(policy: Json) -> None:
    apply(policy)
    await_ready(policy["kind"], policy["metadata"]["name"])


def config_map(name: str, namespace: str = "default", **labels: str) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
    }


def review(kind: str = "ConfigMap", namespace: str = "default", padding: object = "") -> bytes:
    """The creation of an object with the label `bad`."""
    request = {
        "uid": "1",
        "operation": "CREATE",
        "namespace": namespace,
        "name": "a",
        "kind": {"version": "v1", "kind": kind},
        "resource": {"version": "v1", "resource": f"{kind.lower()}s"},
        "object": config_map("a", namespace, bad="x") | {"kind": kind, "padding": padding},
    }
    return json.dumps({"request": request}, separators=(",", ":")).encode()


def rule(name: str, kind: str = "ConfigMap", **body: object) -> Json:
    return {"name": name, "match": {"any": [{"resources": {"kinds": [kind]}}]}, **body}


def forbids_label(label: str, kind: str = "ConfigMap") -> Json:
    pattern = {"metadata": {"=(labels)": {f"X({label})": "null"}}}
    return rule(
        label,
        kind,
        validate={
            "failureAction": "Enforce",
            "message": f"{label} is forbidden",
            "pattern": pattern,
        },
    )


def cluster_policy(name: str, *rules: Json, **spec: object) -> Json:
    spec = {"background": False, "rules": list(rules), **spec}
    return {
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": name},
        "spec": spec,
    }


def cel_policy(kind: str, name: str, **spec: object) -> Json:
    rules = [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}]
    spec = {"matchConstraints": {"resourceRules": rules}, **spec}
    return {"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
