"""Runs a server with all of its processes on one core."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import grpc
import requests

from benchmarks.usage import process_tree
from hack.common import ROOT, HackError, wait_until

_ISOLATED = "NPUSERVE_BENCHMARK_ISOLATED"
_SERVER_CORE, _LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))


def isolate() -> None:
    """Starts this program again with only loopback, where the usual ports are free.

    It then runs on the load's core. Nothing can be installed after that. Process ids are
    private too, so no server can signal a process outside the benchmark, or outlive it.
    """
    if _ISOLATED in os.environ:
        os.sched_setaffinity(0, {_LOAD_CORE})
        return
    if _SERVER_CORE == _LOAD_CORE:
        raise HackError("the benchmark needs two cores: one for the server and one for the load")
    unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid():
        unshare.append("--map-root-user")
    # The shell stays as process 1, which reaps the servers' orphans.
    script = 'ip link set lo up && "$@"; exit $?'
    command = [*unshare, "sh", "-c", script, "sh", sys.executable, *sys.orig_argv[1:]]
    environment = os.environ | {_ISOLATED: "1", "no_proxy": "*", "no_grpc_proxy": "127.0.0.1"}
    os.execvpe(command[0], command, environment)


@contextlib.contextmanager
def on_server_core() -> Iterator[None]:
    """For servers that `running` does not start. They inherit the core."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {_SERVER_CORE})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@dataclass(frozen=True)
class Command:
    arguments: list[str | Path]
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RunningServer:
    pid: int
    # From starting the process to its first right answer.
    start_seconds: float


@contextlib.contextmanager
def running(command: Command, folder: Path, check: Callable[[], None]) -> Iterator[RunningServer]:
    environment = {
        "PATH": f"{Path(command.arguments[0]).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder),
        "PYTHONPATH": str(ROOT),
        "BENCHMARK_FOLDER": str(folder),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    log_path = folder / "log"
    began = time.monotonic()
    with log_path.open("w") as log:
        process = subprocess.Popen(
            ["taskset", "--cpu-list", str(_SERVER_CORE), *command.arguments],
            cwd=folder,
            env=environment | command.environment,
            stdout=log,
            stderr=log,
            # Some servers signal their whole process group as they stop.
            start_new_session=True,
        )

    def answers() -> bool:
        if process.poll() is not None:
            raise HackError("it stopped")
        try:
            check()
        except (requests.RequestException, grpc.RpcError):
            return False
        return True

    try:
        wait_until("its first answer", answers, timeout=120, interval=0.02)
        yield RunningServer(process.pid, time.monotonic() - began)
    except HackError as error:
        raise HackError(
            f"{command.arguments}: {error}\n{log_path.read_text()[-20_000:]}"
        ) from error
    finally:
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    tree = process_tree(process.pid)
    # Asked first, so that it frees its shared memory.
    process.send_signal(signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    for pid in tree:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.wait()
