"""A private address, names for it and a forward proxy, all of which exist only in the test's network namespace."""

import contextlib
import socket
import threading
from pathlib import Path

from registry import run
from scripted_host import Listener, Request

ADDRESS = "10.77.0.1"
NAMES = ["example.test", "registry.example.test", "registry.corp.local"]


def set_up(folder: Path) -> list[str]:
    """Adds ADDRESS, and returns the start of a command for whose process NAMES lead there."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs the network that tests/e2e/run gives"
    run("ip", "address", "replace", f"{ADDRESS}/32", "dev", "lo")
    (folder / "hosts").write_text(f"{ADDRESS} {' '.join(NAMES)}\n")
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', str(folder / "hosts")]


class ForwardProxy(Listener):
    """What HTTPS_PROXY names. Whichever host is asked for, its tunnels lead to ADDRESS."""

    def __init__(self) -> None:
        super().__init__("127.0.0.1")
        self.tunnels: set[str] = set()

    def converse(self, connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            request = Request.read(stream, is_encrypted=False)
        if request and request.method == "CONNECT":
            self.tunnels.add(request.target)
            with socket.create_connection((ADDRESS, int(request.target.rpartition(":")[2]))) as onward:
                connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                back = threading.Thread(target=relay, args=[onward, connection], daemon=True)
                back.start()
                relay(connection, onward)
                back.join()


def relay(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
