"""A service's three ports, from their opening until their last answer."""

import asyncio
import contextlib
import itertools

from npuserve_runtime.contract.failure import Reason
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.grpc.app import GrpcApp
from npuserve_runtime.server.http.app import HttpApp
from npuserve_runtime.server.metrics import MetricsApp
from npuserve_runtime.server.uvicorn_ext.http1 import Http1Connection
from npuserve_runtime.server.uvicorn_ext.http1_fast_path import FastHttp1Connection
from npuserve_runtime.server.uvicorn_ext.http2_fast_path import FastHttp2Connection
from npuserve_runtime.server.uvicorn_ext.listeners import Addresses, Listener

# How long an open connection has to send one more request and be asked to close.
_LAME_DUCK_SECONDS = 3


class Ports:
    def __init__(self, service: InferenceService, addresses: Addresses) -> None:
        """Call it in the loop. The ports answer from now on. Raises Failure."""
        self._service, self._grpc_app = service, GrpcApp(service)
        host = addresses.host
        with contextlib.ExitStack() as opened:
            self.http = Listener(HttpApp(service), FastHttp1Connection, host, addresses.http_port)
            opened.callback(self.http.abandon)
            self.grpc = Listener(self._grpc_app, FastHttp2Connection, host, addresses.grpc_port)
            opened.callback(self.grpc.abandon)
            page = MetricsApp(service)
            self.metrics = Listener(page, Http1Connection, host, addresses.metrics_port)
            opened.pop_all()
        self._serving = asyncio.create_task(self._serve())

    async def drain(self, gently: bool) -> None:
        self._service.drain()
        in_use = self.http.has_connections or self.grpc.has_connections
        lame_duck_seconds = _LAME_DUCK_SECONDS if gently and in_use else 0
        self.http.stop(lame_duck_seconds)
        self.grpc.stop(lame_duck_seconds)
        await asyncio.sleep(lame_duck_seconds)

    async def close(self) -> None:
        """Returns once every request is answered. Raises Failure if a device hangs meanwhile."""
        self.http.stop()
        self.grpc.stop()
        tenths = itertools.cycle(range(10))
        while not self._serving.done():
            self._grpc_app.stop_streams()
            # Once a second, as while it serves, since a hung handler is logged at each look.
            for model in self._service.models if next(tenths) == 0 else ():
                if (fault := model.engine.fault()) and fault.reason is Reason.DEVICE_HUNG:
                    raise fault
            await asyncio.wait([self._serving], timeout=0.1)
        self._serving.result()

    async def _serve(self) -> None:
        metrics = asyncio.create_task(self.metrics.run_until_stopped())
        await asyncio.gather(self.http.run_until_stopped(), self.grpc.run_until_stopped())
        self.metrics.stop()
        await asyncio.gather(metrics, self._service.close())
