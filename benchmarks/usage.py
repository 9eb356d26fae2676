"""What a process has used, from /proc."""

import os
import time
from pathlib import Path

_QUIET_SECONDS = 2
_QUIET_SHARE = 0.03


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def wait_until_quiet(pid: int) -> None:
    while True:
        before = cpu_seconds(pid)
        time.sleep(_QUIET_SECONDS)
        if cpu_seconds(pid) - before < _QUIET_SHARE * _QUIET_SECONDS:
            return
