"""What Linux counts for a child process."""

import re
import subprocess
import sys
import time
from pathlib import Path


class Process:
    def __init__(self, child: "subprocess.Popen[bytes]") -> None:
        self.child = child

    def check_running(self) -> None:
        if self.child.poll() is not None:
            sys.exit(f"stopped with status {self.child.returncode}: {self.child.args!r}")

    def mebibytes(self, field: str) -> float:
        self.check_running()
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return round(int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024, 1)

    def forget_peak(self) -> None:
        """Makes VmHWM start again from the memory that is resident now."""
        Path(f"/proc/{self.child.pid}/clear_refs").write_text("5")

    def cpu_seconds(self) -> float:
        """Of all threads, in user and kernel mode. This is clock_getcpuclockid(3), which Python lacks."""
        self.check_running()
        return time.clock_gettime(~self.child.pid << 3 | 2)
