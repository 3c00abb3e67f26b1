"""What stands in for Kyverno where there is none: its Deployments without Pods, and a log in its format."""

import base64
import datetime
import http.client
import http.server
import json
import ssl
import threading
from contextlib import closing
from typing import Self

from cluster import CLUSTER_DIR, Json, apply, eventually, get
from serving import PAIR_SECRET, install_crds

FLAGS = ["--enablePolicyException=true", "--exceptionNamespace=*", "--crdWatcher=false"]


def deployment(role: str, *flags: str) -> Json:
    labels = {"app.kubernetes.io/component": f"{role}-controller"}
    env = [{"name": "INIT_CONFIG", "value": "kyverno"}]
    container = {"name": "kyverno", "image": "kyverno:v1.19.0", "args": [*FLAGS, *flags], "env": env}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": f"kyverno-{role}-controller", "namespace": "kyverno", "labels": labels},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
    }


def install_stand_in() -> None:
    install_crds()
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kyverno", "namespace": "kyverno"}}
    home = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kyverno"}}
    # A refused CA bundle is sent again and again, and a log could then end between two calls for it.
    filters = {"data": {"resourceFilters": "[ReplicaSet,*,*] [*/*,kube-system,*] [ConfigMap,*,kube-root-ca.crt]"}}
    apply([home, settings | filters, deployment("admission"), deployment("reports")])


def dump_line(path: str, request: Json, response: Json) -> str:
    for key in ("object", "oldObject"):
        it = request[key] or {}
        if it.get("kind") == "Secret":
            for values in (it.get("data", {}), it["metadata"].get("annotations", {})):
                values.update(dict.fromkeys(values, "**REDACTED**"))
    hook = path.split("/")[2]
    loggers = {
        "mutate": "resource/mutate",
        "validate": "resource/validate",
        "mpol": "mpol/mutate",
        "vpol": "vpol/validate",
    }
    fields = {
        "logger": "webhooks/" + loggers.get(hook, "policy/validate"),
        "admission.response": response,
        "admission.request": request,
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "message": "admission request dump",
    }
    return json.dumps(fields) + "\n"


class DumpingProxy(http.server.ThreadingHTTPServer):
    """Listens on 9443 in front of a kanon on 9444, and logs each call as Kyverno's --dumpPayload does."""

    def __init__(self) -> None:
        self.lines = lines = list[str]()
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version, wbufsize = "HTTP/1.1", -1

            def do_POST(self) -> None:
                review = self.rfile.read(int(self.headers["Content-Length"]))
                with closing(http.client.HTTPSConnection("127.0.0.1", 9444, context=unverified)) as behind:
                    behind.request("POST", self.path, review, {"Content-Type": "application/json"})
                    answer = behind.getresponse().read()
                lines.append(dump_line(self.path, json.loads(review)["request"], json.loads(answer)["response"]))
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n")
                self.wfile.write(b"Content-Length: %d\r\n\r\n%s" % (len(answer), answer))

        super().__init__(("127.0.0.1", 9443), Handler)

    def __enter__(self) -> Self:
        data, pem = eventually(lambda: get("secret", "-n", "kyverno", PAIR_SECRET)["data"]), CLUSTER_DIR / "proxy.pem"
        pem.write_bytes(base64.b64decode(data["tls.crt"]) + base64.b64decode(data["tls.key"]))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self
