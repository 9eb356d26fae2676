"""Counts traffic at, and drains, the HAProxy in front of Ray's tuned data path."""

import contextlib
import csv
import os
import re
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from npuserve_runtime.metrics import CALLER_LEFT, ApplicationMetrics

# The timers, whose last is the whole request in milliseconds, then the status.
_LOGGED_REQUEST = re.compile(rb" (?:-?\d+/){4}\+?(\d+) (-?\d+) \+?\d+ ")
_LOG_BUFFER_BYTES = 4 << 20
_PROMPT = b"\n> "
_QUIET_SECONDS = 1.0


class HAProxy:
    """Make it before Ray starts, which inherits the settings that this puts in the environment."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="hap-"))
        os.environ.update(
            RAY_SERVE_HAPROXY_SOCKET_PATH=str(self._folder / "admin"),
            RAY_SERVE_HAPROXY_EXPORTER_SOCKET_PATH=str(self._folder / "exporter"),
            RAY_SERVE_HAPROXY_CONFIG_FILE_LOC=str(self._folder / "haproxy.cfg"),
            RAY_SERVE_HAPROXY_SERVER_STATE_BASE=str(self._folder),
            RAY_SERVE_HAPROXY_SERVER_STATE_FILE=str(self._folder / "state"),
        )

    def report_to(self, metrics: ApplicationMetrics) -> None:
        log = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        log.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _LOG_BUFFER_BYTES)
        log.bind(("127.0.0.1", 0))
        os.environ["RAY_SERVE_HAPROXY_LOG_TARGET"] = f"127.0.0.1:{log.getsockname()[1]}"
        threading.Thread(target=_read_log, args=(log, metrics), name="log", daemon=True).start()
        metrics.in_flight.set_function(self._in_flight)

    def answers(self) -> bool:
        try:
            with self._console() as console:
                return console.process_id() > 0
        except OSError:
            return False

    def drain(self, seconds: float) -> None:
        """Closes each connection with its next answer, and returns when no request is left."""
        deadline = time.monotonic() + seconds
        # The console is opened first, because a stopping HAProxy accepts no further connection.
        # An OSError means that it has already exited.
        with contextlib.suppress(OSError), self._console() as console:
            os.kill(console.process_id(), signal.SIGUSR1)
            last_busy = time.monotonic()
            while (now := time.monotonic()) < min(deadline, last_busy + _QUIET_SECONDS):
                if console.in_flight():
                    last_busy = now
                time.sleep(0.05)

    def _in_flight(self) -> int:
        with self._console() as console:
            return console.in_flight()

    @contextlib.contextmanager
    def _console(self) -> Iterator["_Console"]:
        # Ray puts the socket in a subfolder named after the node.
        path = next(self._folder.glob("*/admin"), None)
        if path is None:
            raise FileNotFoundError("HAProxy has not started")
        with socket.socket(socket.AF_UNIX) as admin:
            admin.settimeout(5)
            admin.connect(str(path))
            yield _Console(admin)


def _read_log(log: socket.socket, metrics: ApplicationMetrics) -> None:
    while True:
        line = log.recv(2048)
        # A connection that sent no request, such as a load balancer's probe, is no traffic.
        if (request := _LOGGED_REQUEST.search(line)) and b'"<BADREQ>"' not in line:
            milliseconds, status = map(int, request.groups())
            metrics.record(CALLER_LEFT if status < 0 else status, milliseconds / 1000)


class _Console:
    """A session on HAProxy's admin socket."""

    def __init__(self, admin: socket.socket) -> None:
        self._socket = admin
        self._ask("prompt")

    def process_id(self) -> int:
        info = dict(line.partition(": ")[::2] for line in self._ask("show info"))
        return int(info["Pid"])

    def in_flight(self) -> int:
        backends = csv.DictReader(self._ask("show stat -1 2 -1"))
        return sum(int(row["scur"]) for row in backends if row["# pxname"] != "internal_metrics")

    def _ask(self, command: str) -> list[str]:
        self._socket.sendall(f"{command}\n".encode())
        reply = b""
        while not reply.endswith(_PROMPT):
            if not (chunk := self._socket.recv(65536)):
                raise ConnectionResetError("HAProxy closed its admin socket")
            reply += chunk
        return reply.removesuffix(_PROMPT).decode().splitlines()
