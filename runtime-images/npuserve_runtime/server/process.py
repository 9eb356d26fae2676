"""The life of a serving process: listen, load, serve, drain."""

import asyncio
import itertools
import logging
import os
import signal
from pathlib import Path
from typing import Any

import uvloop

from npuserve_runtime import logs
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Reason, report_failure
from npuserve_runtime.open_files import raise_open_file_limit
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.grpc.app import GrpcApp
from npuserve_runtime.server.http.app import HttpApp
from npuserve_runtime.server.metrics import MetricsApp
from npuserve_runtime.server.tuning import tune_process, tune_threads
from npuserve_runtime.server.uvicorn_ext.http1 import Http1Connection
from npuserve_runtime.server.uvicorn_ext.http1_fast_path import FastHttp1Connection
from npuserve_runtime.server.uvicorn_ext.http2_fast_path import FastHttp2Connection
from npuserve_runtime.server.uvicorn_ext.listeners import Addresses, Listener
from npuserve_runtime.threads import in_daemon_thread

_log = logging.getLogger(__name__)

# After SIGTERM, how long an open connection has to send one more request and be asked to close.
_LAME_DUCK_SECONDS = 3
# How long a fault that only a restart can mend may last.
_FAULT_GRACE_SECONDS = 30


def serve(path: Path, config: ServingConfig, addresses: Addresses) -> None:
    """Serves an artifact until SIGTERM or SIGINT. Raises Failure if it cannot start."""
    logs.configure(logging.getLogger())
    raise_open_file_limit()
    tune_threads()
    uvloop.run(_Process(config, addresses).run(path))


class _Process:
    def __init__(self, config: ServingConfig, addresses: Addresses) -> None:
        service = self._service = InferenceService(config)
        self._grpc_app = GrpcApp(service)
        host = addresses.host
        self._http = Listener(HttpApp(service), FastHttp1Connection, host, addresses.http_port)
        self._grpc = Listener(self._grpc_app, FastHttp2Connection, host, addresses.grpc_port)
        self._metrics = Listener(MetricsApp(service), Http1Connection, host, addresses.metrics_port)

    async def run(self, path: Path) -> None:
        stop_signal = _first_stop_signal()
        # The ports answer during the load, so that a slow one does not fail the liveness probe.
        serving = asyncio.create_task(self._serve())
        _log.info("loading; health probes on %s", self._http.address)
        loading = asyncio.wrap_future(in_daemon_thread("load", lambda: self._service.load(path)))
        try:
            events: list[asyncio.Future[Any]] = [loading, stop_signal]
            await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
            if loading.done():
                loading.result()
                tune_process()
                self._announce()
                await self._watch_until(stop_signal)
                await self._drain(gently=await stop_signal == signal.SIGTERM)
        finally:
            await self._finish(serving)

    async def _serve(self) -> None:
        metrics = asyncio.create_task(self._metrics.run_until_stopped())
        await asyncio.gather(self._http.run_until_stopped(), self._grpc.run_until_stopped())
        self._metrics.stop()
        await asyncio.gather(metrics, self._service.close())

    async def _watch_until(self, stop: asyncio.Future[Any]) -> None:
        """Ends a server that only a restart can help, without waiting for a liveness probe."""
        faulty_seconds = 0
        while not stop.done():
            fault = self._service.fault()
            faulty_seconds = faulty_seconds + 1 if fault else 0
            if fault and faulty_seconds > _FAULT_GRACE_SECONDS:
                report_failure(fault)
                # An orderly exit would wait for the thread that hangs.
                os._exit(1)
            await asyncio.wait([stop], timeout=1)

    async def _finish(self, serving: asyncio.Task[None]) -> None:
        self._http.stop()
        self._grpc.stop()
        tenths = itertools.cycle(range(10))
        while not serving.done():
            self._grpc_app.stop_streams()
            # Once a second, as while it serves, since a hung handler is logged at each look.
            for model in self._service.models if next(tenths) == 0 else ():
                if (fault := model.engine.fault()) and fault.reason is Reason.DEVICE_HUNG:
                    raise fault
            await asyncio.wait([serving], timeout=0.1)
        serving.result()

    def _announce(self) -> None:
        for model in self._service.models:
            _log.info("model %s version %s is ready", model.info.name, model.info.version)
        addresses = self._http.address, self._grpc.address, self._metrics.address
        _log.info("serving HTTP on %s, gRPC on %s and metrics on %s", *addresses)

    async def _drain(self, gently: bool) -> None:
        _log.info("stopping: answering the requests that were accepted")
        self._service.drain()
        in_use = self._http.has_connections or self._grpc.has_connections
        lame_duck_seconds = _LAME_DUCK_SECONDS if gently and in_use else 0
        self._http.stop(lame_duck_seconds)
        self._grpc.stop(lame_duck_seconds)
        await asyncio.sleep(lame_duck_seconds)


def _first_stop_signal() -> asyncio.Future[signal.Signals]:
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
