"""Talks to the control plane of `with-cluster`."""

import http.client
import json
import os
import re
import ssl
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
REPORTS = ("policyreports", "clusterpolicyreports")
EPHEMERAL = ("ephemeralreports", "clusterephemeralreports")
POLICY_REPORTS = "/apis/wgpolicyk8s.io/v1alpha2/policyreports"


def kubectl(*args: str, stdin: str | None = None) -> str:
    return subprocess.run(["kubectl", *args], input=stdin, text=True, stdout=subprocess.PIPE, check=True).stdout


class Api:
    """One kept-alive connection to the API server."""

    def __init__(self, user: str = "") -> None:
        """Acts as `user`, or as an administrator."""
        cluster = Path(os.environ["CLUSTER_DIR"])
        trust = ssl.create_default_context(cafile=cluster / "pki/apiserver.crt")
        token = (cluster / "tokens.csv").read_text().split(",")[0]
        self.headers = {"Authorization": f"Bearer {token}"} | ({"Impersonate-User": user} if user else {})
        self.connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=trust, timeout=300)

    def send(self, method: str, path: str, body: Json | None = None) -> tuple[int, str]:
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = self.headers | {"Content-Type": content}
        self.connection.request(method, path, json.dumps(body, separators=(",", ":")) if body else None, headers)
        response = self.connection.getresponse()
        return response.status, response.read().decode()

    def call(self, path: str, body: Json | None = None, method: str | None = None) -> str:
        status, text = self.send(method or ("POST" if body else "GET"), path, body)
        if status >= 300:
            sys.exit(f"{path}: {text}")
        return text

    def items(self, path: str) -> Iterator[Json]:
        token = ""
        while True:
            page = json.loads(self.call(f"{path}?limit=500&continue={token}"))
            yield from page["items"]
            if not (token := page["metadata"].get("continue")):
                return

    def count(self, path: str) -> int:
        page = json.loads(self.call(f"{path}?limit=1"))
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))

    def writes(self) -> Counter[str]:
        """Requests that write, by resource, whether or not they succeeded."""
        pattern = r'^apiserver_request_total\{.*\bresource="(\w+)".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$'
        counts: Counter[str] = Counter()
        for resource, count in re.findall(pattern, self.call("/metrics"), re.MULTILINE):
            counts[resource] += int(float(count))
        return counts


def wait_for(what: str, condition: Callable[[], bool], seconds: int = 1800) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(1)


def await_crds() -> None:
    """`kubectl wait` fails on a CRD that has no conditions yet."""

    def is_established(crd: Json) -> bool:
        return any(it["type"] == "Established" and it["status"] == "True" for it in crd["status"]["conditions"] or [])

    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    wait_for("the CRDs", lambda: all(map(is_established, Api().items(crds))), 120)


def create_namespace(name: str) -> None:
    """Returns once Pods can be created in it."""
    Api().send("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    wait_for(f"the namespace {name}", lambda: Api().count(f"/api/v1/namespaces/{name}/serviceaccounts") > 0, 120)
