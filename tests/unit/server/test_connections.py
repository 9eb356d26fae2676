"""What a connection leaves behind."""

import asyncio
import gc
import weakref

import pytest

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.grpc.app import GrpcApp
from npuserve_runtime.server.http.app import HttpApp
from npuserve_runtime.server.uvicorn_ext.http1_fast_path import FastHttp1Connection
from npuserve_runtime.server.uvicorn_ext.http2_fast_path import FastHttp2Connection
from npuserve_runtime.server.uvicorn_ext.listeners import Listener


@pytest.mark.parametrize(
    ("app", "protocol"), [(HttpApp, FastHttp1Connection), (GrpcApp, FastHttp2Connection)]
)
async def test_a_closed_connection_is_freed_without_the_garbage_collector(app, protocol):
    listener = Listener(app(InferenceService(ServingConfig())), protocol, "127.0.0.1", 0)
    serving = asyncio.create_task(listener.run_until_stopped())
    gc.disable()
    try:
        async with asyncio.timeout(20):
            _, writer = await asyncio.open_connection(*listener.address.split(":"))
            while not listener.has_connections:
                await asyncio.sleep(0.001)
            (connection,) = map(weakref.ref, listener.server_state.connections)
            writer.close()
            while connection():
                await asyncio.sleep(0.001)
    finally:
        gc.enable()
        listener.stop()
        await serving
    assert connection() is None
