"""The CPU and memory that processes have used, from /proc."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

_IDLE_SECONDS = 2
_IDLE_SHARE = 0.03


def process_tree(pid: int) -> list[int]:
    tree = [pid]
    for parent in tree:
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{parent}/task").glob("*/children"):
                tree += map(int, children.read_text().split())
    return tree


def cpu_seconds(pid: int) -> float:
    """The user and system time of the process and its descendants."""
    stats = [text.rpartition(")")[2].split() for text in _read_across_tree(pid, "stat")]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def pss_mib(pid: int) -> float:
    """The proportional set size of the process and its descendants."""
    return _mapped_mib(pid, "Pss:")


def rss_mib(pid: int) -> float:
    """Their resident sets, in which a page that they share counts once for each."""
    return _mapped_mib(pid, "Rss:")


def peak_rss_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def wait_until_idle(pid: int) -> None:
    while True:
        before = cpu_seconds(pid)
        time.sleep(_IDLE_SECONDS)
        if cpu_seconds(pid) - before < _IDLE_SHARE * _IDLE_SECONDS:
            return


def _mapped_mib(pid: int, field: str) -> float:
    lines = "".join(_read_across_tree(pid, "smaps_rollup")).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def _read_across_tree(pid: int, name: str) -> Iterator[str]:
    for member in process_tree(pid):
        with contextlib.suppress(OSError):
            yield Path(f"/proc/{member}/{name}").read_text()
