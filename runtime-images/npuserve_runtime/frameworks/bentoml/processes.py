"""BentoML's worker processes: one group for each service, started by its own supervisor."""

import contextlib
import os
import signal
import time
from typing import Any

from _bentoml_impl.loader import load
from _bentoml_impl.server import serving
from bentoml._internal.log import configure_server_logging

from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.frameworks.bentoml.target import Target
from npuserve_runtime.frameworks.faults import running_user_code
from npuserve_runtime.frameworks.process import DRAIN_SECONDS, Options

_ENTRY_GROUP = "service"
# For busy connections to get an answer that closes them, before idle ones are cut.
_CLOSING_SECONDS = 1.0
_LAUNCH_SECONDS = 120.0
_SHUTDOWN_SECONDS = 5.0


class Workers:
    def __init__(self, target: Target, options: Options) -> None:
        configure_server_logging()
        serving._SERVICE_WORKER_SCRIPT = "npuserve_runtime.frameworks.bentoml.worker"
        with running_user_code("BentoML cannot start the service"):
            load(target.identifier, str(target.working_dir)).inject_config()
            server = serving.serve_http(
                target.identifier,
                working_dir=str(target.working_dir),
                host=options.host,
                port=options.http_port,
                threaded=True,
            )
        groups = server.arbiter.watchers
        deadline = time.monotonic() + _LAUNCH_SECONDS
        while any(len(group.processes) < group.numprocesses for group in groups):
            if time.monotonic() > deadline:
                raise Failure(
                    Reason.APPLICATION_FAILED, "BentoML cannot launch its workers. See the log."
                )
            time.sleep(0.02)
        for group in groups:
            # A restart by Kubernetes shows in status; one by BentoML would go unseen.
            group.respawn = False
        self.metrics_folder: str = groups[0].env["PROMETHEUS_MULTIPROC_DIR"]
        self._groups = {group.name: list(group.processes.values()) for group in groups}
        self._all = [process for processes in self._groups.values() for process in processes]

    def ended(self) -> Failure | None:
        for name, processes in self._groups.items():
            for process in processes:
                if (status := process.poll()) is not None:
                    return Failure(
                        Reason.APPLICATION_FAILED,
                        f"The BentoML worker {name} ended with status {status}. A negative status "
                        "is a signal, and -9 is usually the memory limit. See the pod's log.",
                    )
        return None

    def drain(self) -> None:
        """The entry service stops first, because its requests still need the others."""
        entry = self._groups[_ENTRY_GROUP]
        _signal_and_wait(entry, signal.SIGUSR1, _CLOSING_SECONDS)
        _signal_and_wait(entry, signal.SIGTERM, DRAIN_SECONDS)

    def stop(self) -> None:
        _signal_and_wait(self._all, signal.SIGTERM, _SHUTDOWN_SECONDS)
        _signal_and_wait(self._all, signal.SIGKILL, _SHUTDOWN_SECONDS)


def _signal_and_wait(processes: list[Any], number: signal.Signals, seconds: float) -> None:
    for process in processes:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, number)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and any(process.poll() is None for process in processes):
        time.sleep(0.05)
