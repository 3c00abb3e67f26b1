"""Debian's PostgreSQL, in the network namespace of `with-cluster`."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from cluster import eventually

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"))
PASSWORD = "not-in-any-log"


class Postgres:
    def __init__(self, host: str = "127.0.0.1") -> None:
        self.url = f"postgres://kanon:{PASSWORD}@{host}/postgres?sslmode=disable"
        self.folder = tempfile.TemporaryDirectory()
        os.chmod(self.folder.name, 0o777)
        self.data, password = Path(self.folder.name, "data"), Path(self.folder.name, "password")
        password.write_text(PASSWORD)
        options = ["--username=kanon", f"--pwfile={password}", "--encoding=UTF8", "--no-sync"]
        subprocess.run([PROGRAMS / "initdb", *options, self.data], user="postgres", capture_output=True, check=True)
        (self.data / "pg_hba.conf").write_text("host all all all scram-sha-256")

    def __enter__(self) -> Self:
        command = [str(PROGRAMS / "postgres"), "-D", str(self.data), "-h", "0.0.0.0", "-k", self.folder.name]
        self.process = subprocess.Popen(command, user="postgres", cwd="/", stderr=subprocess.DEVNULL)
        eventually(lambda: self.query("SELECT 1"))
        return self

    def __exit__(self, *_: object) -> None:
        """Kills it as a crash would. It can be started again."""
        self.process.send_signal(signal.SIGSTOP)
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        for pid in [*map(int, children), self.process.pid]:
            os.kill(pid, signal.SIGKILL)
        self.process.wait()
        eventually(lambda: not any(Path(f"/proc/{pid}/fd/2").exists() for pid in children))

    def query(self, statement: str) -> str:
        command = ["psql", self.url, "--no-psqlrc", "--no-align", "--tuples-only", "--command", statement]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def dump(self) -> str:
        return subprocess.run([PROGRAMS / "pg_dump", self.url], capture_output=True, text=True, check=True).stdout
