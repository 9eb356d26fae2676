"""The life of a serving process: listen, load, serve, drain."""

import asyncio
import logging
import os
import signal
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import uvloop

from npuserve_runtime import logs
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import report_failure
from npuserve_runtime.open_files import raise_open_file_limit
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.ports import Ports
from npuserve_runtime.server.tuning import tune_process, tune_threads
from npuserve_runtime.server.uvicorn_ext.listeners import Addresses
from npuserve_runtime.threads import in_daemon_thread

_log = logging.getLogger(__name__)

# How long a fault that only a restart can mend may last.
_FAULT_GRACE_SECONDS = 30


def serve(path: Path, config: ServingConfig, addresses: Addresses) -> None:
    """Serves an artifact until SIGTERM or SIGINT. Raises Failure if it cannot start."""
    run_process(_serve(path, config, addresses))


def run_process(life: Coroutine[None, None, None]) -> None:
    logs.configure(logging.getLogger())
    raise_open_file_limit()
    tune_threads()
    uvloop.run(life)


async def _serve(path: Path, config: ServingConfig, addresses: Addresses) -> None:
    service = InferenceService(config)
    stop_signal = first_stop_signal()
    # The ports answer during the load, so that a slow one does not fail the liveness probe.
    ports = Ports(service, addresses)
    _log.info("loading; health probes on %s", ports.http.address)
    loading = asyncio.wrap_future(in_daemon_thread("load", lambda: service.load(path)))
    try:
        events: list[asyncio.Future[Any]] = [loading, stop_signal]
        await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
        if loading.done():
            loading.result()
            tune_process()
            _announce(service, ports)
            await _watch_until(service, stop_signal)
            _log.info("stopping: answering the requests that were accepted")
            await ports.drain(gently=await stop_signal == signal.SIGTERM)
    finally:
        await ports.close()


async def _watch_until(service: InferenceService, stop: asyncio.Future[Any]) -> None:
    """Ends a server that only a restart can help, without waiting for a liveness probe."""
    faulty_seconds = 0
    while not stop.done():
        fault = service.fault()
        faulty_seconds = faulty_seconds + 1 if fault else 0
        if fault and faulty_seconds > _FAULT_GRACE_SECONDS:
            report_failure(fault)
            # An orderly exit would wait for the thread that hangs.
            os._exit(1)
        await asyncio.wait([stop], timeout=1)


def _announce(service: InferenceService, ports: Ports) -> None:
    for model in service.models:
        _log.info("model %s version %s is ready", model.info.name, model.info.version)
    addresses = ports.http.address, ports.grpc.address, ports.metrics.address
    _log.info("serving HTTP on %s, gRPC on %s and metrics on %s", *addresses)


def first_stop_signal() -> asyncio.Future[signal.Signals]:
    """A second Ctrl-C ends the process at once."""
    loop = asyncio.get_running_loop()
    first: asyncio.Future[signal.Signals] = loop.create_future()

    def on_signal(number: signal.Signals) -> None:
        if not first.done():
            first.set_result(number)
        elif number == signal.SIGINT:
            os._exit(128 + number)

    for number in signal.SIGTERM, signal.SIGINT:
        loop.add_signal_handler(number, on_signal, number)
    return first
