"""What Linux counts for a child process."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path


def evict(binary: Path) -> None:
    """A file that was just written is cached in larger pieces, and Linux maps those whole."""
    with binary.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cpu_seconds_of(pid: int) -> float:
    """Of all threads, in user and kernel mode. This is clock_getcpuclockid(3), which Python lacks."""
    return time.clock_gettime(~pid << 3 | 2)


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

    def shared_mebibytes(self) -> float:
        """The part of its resident memory that is other processes' share of common pages: RSS less PSS."""
        rollup = Path(f"/proc/{self.child.pid}/smaps_rollup").read_text()
        kibibytes = dict(re.findall(r"^(Rss|Pss):\s+(\d+)", rollup, re.MULTILINE))
        return (int(kibibytes["Rss"]) - int(kibibytes["Pss"])) / 1024

    def forget_peak(self) -> None:
        """Makes VmHWM start again from the memory that is resident now."""
        Path(f"/proc/{self.child.pid}/clear_refs").write_text("5")

    def cpu_seconds(self) -> float:
        self.check_running()
        return cpu_seconds_of(self.child.pid)
