"""What Linux counts for a child process."""

import re
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    mebibytes: float


def cpu_seconds_of(pid: int) -> float:
    """Of all threads, in user and kernel mode. This is clock_getcpuclockid(3), which Python lacks."""
    return time.clock_gettime(~pid << 3 | 2)


class Process:
    """Its memory is its anonymous memory, which a node cannot take back and a limit has to hold."""

    def __init__(self, child: "subprocess.Popen[bytes]") -> None:
        self.child, self.peak_mib = child, 0.0
        # Linux keeps no peak of anonymous memory.
        threading.Thread(target=self.sample, daemon=True).start()

    def sample(self) -> None:
        while self.child.poll() is None:
            self.peak_mib = max(self.peak_mib, self.status("RssAnon"))
            time.sleep(SAMPLE_SECONDS)

    def status(self, field: str) -> float:
        """In MiB. A process that has just ended has none."""
        try:
            text = Path(f"/proc/{self.child.pid}/status").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return 0
        return round(sum(map(int, re.findall(rf"{field}:\s+(\d+)", text))) / 1024, 1)

    def check_running(self) -> None:
        if self.child.poll() is not None:
            sys.exit(f"stopped with status {self.child.returncode}: {self.child.args!r}")

    def mebibytes(self) -> float:
        self.check_running()
        return self.status("RssAnon")

    def program_mebibytes(self) -> float:
        """Its share of the program's pages, so that the shares of a node's processes count each once."""
        rollup = Path(f"/proc/{self.child.pid}/smaps_rollup").read_text()
        return int(re.findall(r"^Pss_File:\s+(\d+)", rollup, re.MULTILINE)[0]) / 1024

    def forget_peak(self) -> None:
        self.peak_mib = self.mebibytes()

    def cpu_seconds(self) -> float:
        self.check_running()
        return cpu_seconds_of(self.child.pid)
