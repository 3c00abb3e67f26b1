"""Calls an engine's webhooks over HTTPS: once for their verdicts, or with wrk for their speed."""

import http.client
import json
import re
import ssl
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from control_plane import Api, Json
from release import WEBHOOK_CONFIGURATIONS, WEBHOOK_PORT

# How Kyverno's messages name a policy: classic validation, classic mutation, and the CEL kinds.
REFUSER = re.compile(
    r"^([\w.-]+):\n  \S|^mutation policy (\S+) error|\bPolicy ([\w.-]+)(?: failed| error)?: ", re.MULTILINE
)


@dataclass(frozen=True)
class Call:
    name: str
    path: str
    uid: str
    body: str

    @property
    def is_mutating(self) -> bool:
        return bool(re.search("/(mutate|mpol)(/|$)", self.path))

    @staticmethod
    def of(path: str, request: Json) -> "Call":
        uid = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{path}#{request['name']}"))
        review = {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": {"uid": uid} | request}
        return Call(request["name"], path, uid, json.dumps(review, separators=(",", ":")))


@dataclass(frozen=True)
class Verdict:
    allowed: bool
    refusers: frozenset[str]
    patches: bool
    message: str = field(compare=False)


class Client:
    """One kept-alive connection to the admission server."""

    def __init__(self) -> None:
        # Like wrk, it does not check the certificate of a server that the benchmark itself started.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        self.connection = http.client.HTTPSConnection("127.0.0.1", WEBHOOK_PORT, context=context, timeout=60)

    def is_ready(self) -> bool:
        try:
            self.connection.request("GET", "/health/readiness")
            response = self.connection.getresponse()
            response.read()
            return response.status == 200
        except (OSError, http.client.HTTPException):
            self.connection.close()
            return False

    def ask(self, call: Call) -> Verdict:
        self.connection.request("POST", call.path, call.body.encode(), {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        text = response.read().decode()
        if response.status != 200:
            raise http.client.HTTPException(f"{call.path}: {response.status} {text}")
        answer = json.loads(text)["response"]
        message = answer.get("status", {}).get("message", "")
        refusers = frozenset(map("".join, REFUSER.findall(message)))
        return Verdict(answer["allowed"], refusers, bool(answer.get("patch")), message)


def is_for(rule: Json, request: Json) -> bool:
    found = {
        "operations": request["operation"],
        "apiGroups": request["resource"]["group"],
        "apiVersions": request["resource"]["version"],
        "resources": request["resource"]["resource"],
    }
    return all({value, "*", "*/*"} & set(rule[key]) for key, value in found.items())


def resource_hooks() -> list[Json]:
    configurations = [it for path in WEBHOOK_CONFIGURATIONS for it in Api().items(path)]
    return [hook for it in configurations if "-resource-" in it["metadata"]["name"] for hook in it.get("webhooks", [])]


def registered(path: str) -> str:
    """The path that ends in `path`, with its secret part."""
    paths = (urlsplit(hook["clientConfig"]["url"]).path for hook in resource_hooks())
    return next(str(it) for it in paths if it.endswith(path))


def register(path: str) -> None:
    """Stands in for a leader: a replica serves only the paths that a stored configuration names."""
    client = {"url": f"https://127.0.0.1:{WEBHOOK_PORT}{path}"}
    hook = {"name": "validate.kyverno.svc", "clientConfig": client, "sideEffects": "None"}
    metadata = {"name": "benchmark", "labels": {"webhook.kyverno.io/managed-by": "kyverno"}}
    Api().call(
        WEBHOOK_CONFIGURATIONS[1], {"metadata": metadata, "webhooks": [hook | {"admissionReviewVersions": ["v1"]}]}
    )


def calls_for(requests: Sequence[Json]) -> list[Call]:
    """A call to each registered webhook whose rules match a request, whatever its selectors and conditions."""
    hooks = resource_hooks()
    return [
        Call.of(urlsplit(hook["clientConfig"]["url"]).path, request)
        for request in requests
        for hook in hooks
        if any(is_for(rule, request) for rule in hook.get("rules", []))
    ]


def summary(verdicts: dict[Call, Verdict]) -> Json:
    """What became of each request, however an engine spreads its policies over webhooks."""
    facts: dict[str, bool] = {}
    for call, verdict in verdicts.items():
        for fact, holds in (("is refused", not verdict.allowed), ("is patched", verdict.patches)):
            facts[f"{call.name} {fact}"] = facts.get(f"{call.name} {fact}", False) or holds
        # Mutations read each other's output, and Kyverno's order changes from one request to the next.
        if not call.is_mutating:
            facts |= {f"{call.name} is refused by {policy}": True for policy in verdict.refusers}
    return facts


def load(verdicts: dict[Call, Verdict], connections: int, seconds: int) -> Json:
    """Repeats the calls as fast as they are answered. Every answer must be the one in `verdicts`."""
    with tempfile.NamedTemporaryFile("w") as calls:
        for call, verdict in verdicts.items():
            print(call.path, call.uid, json.dumps(verdict.allowed), call.body, file=calls, flush=True)
        command = ["wrk", "--threads=1", f"--connections={connections}", f"--duration={seconds}", "--timeout=30"]
        command += [f"--script={Path(__file__).with_name('load.lua')}", f"https://127.0.0.1:{WEBHOOK_PORT}", calls.name]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    counts: Json = json.loads(output.splitlines()[-1])
    if counts["failed"] or counts["right"] != counts["answered"]:
        sys.exit(f"wrong or missing answers under load:\n{output}")
    return counts
