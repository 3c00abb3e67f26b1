"""An HTTP server, with or without TLS, that keeps what it hears and can break off an answer."""

import contextlib
import functools
import itertools
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import BinaryIO, Literal, Self

from registry import Key, Reply

TLS_HANDSHAKE = b"\x16"
# The kernel would give out a port again, and kanon remembers its verdicts by host and port.
PORTS = itertools.count(20000)


@dataclass
class Request:
    method: str
    target: str
    # The names are in lower case.
    headers: dict[str, str]
    body: bytes
    is_encrypted: bool
    time: float

    @classmethod
    def read(cls, stream: BinaryIO, is_encrypted: bool) -> Self | None:
        if not (first := stream.readline().decode().split()):
            return None
        fields = (line.decode().partition(":") for line in iter(lambda: stream.readline().strip(), b""))
        headers = {name.lower(): value.strip() for name, _, value in fields}
        body = stream.read(int(headers.get("content-length", 0)))
        return cls(first[0], first[1], headers, body, is_encrypted, time.monotonic())

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def origin(self) -> str:
        return f"{'https' if self.is_encrypted else 'http'}://{self.headers['host']}"


@dataclass
class Cut:
    """Sends half of `reply`, or nothing, and never the rest."""

    ending: Literal["reset", "stall"]
    reply: Reply | None = None


Script = Callable[[Request], Reply | Cut]


def encode(reply: Reply) -> tuple[bytes, bytes]:
    """The head and the body."""
    status, headers, body = reply
    fields = "".join(f"{name}: {value}\r\n" for name, value in ({"Content-Length": len(body)} | headers).items())
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{fields}\r\n".encode(), body


@functools.cache
def presenting(certificate: Key) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.certificate, certificate.pem)
    return context


class Listener:
    """Gives each connection a thread, and ends them all when it is closed."""

    def __init__(self, address: str) -> None:
        self.port = next(PORTS)
        self.socket = socket.create_server((address, self.port))
        self.host = f"{address}:{self.port}"
        self.open = {self.socket}

    def __enter__(self) -> Self:
        threading.Thread(target=self.accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for one in self.open.copy():
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def accept(self) -> None:
        with self.socket, contextlib.suppress(OSError):
            while True:
                connection = self.socket.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                self.open.add(connection)
                threading.Thread(target=self.attend, args=[connection], daemon=True).start()

    def attend(self, connection: socket.socket) -> None:
        # A client may hang up at any point, or reject the certificate.
        with connection, contextlib.suppress(OSError):
            self.converse(connection)

    def converse(self, connection: socket.socket) -> None:
        raise NotImplementedError


class Host(Listener):
    """Answers by `script`: over TLS if it has a certificate, and over plain HTTP if it has none or is `also_plain`."""

    def __init__(
        self, script: Script, certificate: Key | None, address: str = "127.0.0.1", also_plain: bool = False
    ) -> None:
        super().__init__(address)
        self.script, self.certificate, self.speaks_plain = script, certificate, also_plain or not certificate
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        self.heard: list[Request] = []

    def converse(self, connection: socket.socket) -> None:
        if connection.recv(1, socket.MSG_PEEK) != TLS_HANDSHAKE:
            self.answer(connection, is_encrypted=False)
        elif self.certificate:
            with presenting(self.certificate).wrap_socket(connection, server_side=True) as encrypted:
                self.open.add(encrypted)
                self.answer(encrypted, is_encrypted=True)
        else:
            connection.recv(1 << 16)
            connection.sendall(b"".join(encode((400, {}, b""))))

    def answer(self, connection: socket.socket, is_encrypted: bool) -> None:
        with connection.makefile("rb") as stream:
            while request := Request.read(stream, is_encrypted):
                self.heard.append(request)
                # Go's servers, too, answer plain HTTP on a TLS port with 400.
                reply = self.script(request) if is_encrypted or self.speaks_plain else (400, {}, b"")
                if isinstance(reply, Cut):
                    return break_off(connection, reply)
                head, body = encode(reply)
                connection.sendall(head if request.method == "HEAD" else head + body)


def break_off(connection: socket.socket, cut: Cut) -> None:
    if cut.reply:
        head, body = encode(cut.reply)
        connection.sendall(head + body[: len(body) // 2] if body else head[: len(head) // 2])
        # A reset discards whatever the client has not read yet.
        time.sleep(0.05)
    if cut.ending == "stall":
        connection.recv(1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
