"""The faults that a proxy in front of a registry can have, and the steps of a verification that they strike."""

import re
from collections.abc import Callable

from registry import Key, Reply
from scripted_host import Cut, Host, Request
from token_registry import TokenRegistry

# Given the request and the registry's reply, it gives the proxy's.
Fault = Callable[[Request, Reply], Reply | Cut]

PASSING_FAULTS: dict[str, Fault] = {
    "reset": lambda _request, _reply: Cut("reset"),
    "reset in the body": lambda _request, reply: Cut("reset", reply),
    "429": lambda _request, _reply: (429, {}, b""),
    "429 for a second": lambda _request, _reply: (429, {"Retry-After": "1"}, b""),
    "503": lambda _request, _reply: (503, {}, b"<html>no healthy upstream</html>"),
}
SLOW_FAULTS: dict[str, Fault] = {
    "stall": lambda _request, _reply: Cut("stall"),
    "stall in the body": lambda _request, reply: Cut("stall", reply),
    "429 for an hour": lambda _request, _reply: (429, {"Retry-After": "3600"}, b""),
}

# The first pattern that matches a request's path and `Authorization` names its step.
STEPS = {
    "ping": r"^/v2/ ",
    "token": r"^/token ",
    "challenge": r" $",
    "manifest": r"/manifests/v1 ",
    "referrers": r"/referrers/",
    "referrers tag": r"/manifests/sha256-\w+ ",
    "signature": r"/manifests/",
    "blob": r"/blobs/",
}


def step_of(request: Request) -> str:
    text = f"{request.path} {request.headers.get('authorization', '')}"
    return next(step for step, pattern in STEPS.items() if re.search(pattern, text))


def redirect_to(host: Host) -> Fault:
    return lambda request, _reply: (307, {"Location": host.url + request.target}, b"")


class Proxy(Host):
    """Has `fault` at `step`, once or until it is mended. Its port is its own, so kanon remembers nothing about it."""

    def __init__(self, registry: TokenRegistry, certificate: Key, fault: Fault, step: str, lasts: bool) -> None:
        super().__init__(self.forward, certificate)
        self.registry, self.fault, self.step, self.lasts = registry, fault, step, lasts
        self.struck: list[Request] = []

    def forward(self, request: Request) -> Reply | Cut:
        reply = self.registry.answer(request)
        if step_of(request) != self.step or (self.struck and not self.lasts):
            return reply
        self.struck.append(request)
        return self.fault(request, reply)

    def mend(self) -> None:
        """A connection that has stalled stays so."""
        self.step = ""
