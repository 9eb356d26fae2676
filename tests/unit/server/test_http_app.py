"""The ASGI application as another server would mount it."""

import asyncio
import gc
import gzip
import json
import subprocess
import sys
import tracemalloc
import weakref
from functools import partial

import numpy as np
import pytest

from npuserve_runtime import Response
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.base import Route
from npuserve_runtime.engines.loader import load_artifact
from npuserve_runtime.server.core.bodies import BodyReader
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.http.app import HttpApp
from tests.support import tiny_models

CONFIG = ServingConfig(model_name="m")
INFER = "/v2/models/m/infer"


def lookup(index):
    tensor = {"name": "index", "datatype": "INT64", "shape": [1, 1], "data": [index]}
    return json.dumps({"inputs": [tensor]}).encode()


async def envelope(engine, request, context):
    outputs = await engine.submit({"index": np.array([[int(request.text())]])}, context).outputs
    return Response(b"<%d>" % outputs["value"][0, 0], "text/xml", 202)


@pytest.fixture
async def service(tmp_path):
    (engine,) = load_artifact(tiny_models.lookup(tmp_path / "model.onnx"), CONFIG)
    service = InferenceService(CONFIG)
    engine.routes = [Route.at("POST", "/envelope", partial(envelope, engine))]
    service.serve([engine])
    yield service
    await service.close()


class Caller:
    """Sends the chunks, and then the last event, if there is one."""

    def __init__(self, *chunks, last=None, headers=()):
        self.events = asyncio.Queue()
        for index, chunk in enumerate(chunks):
            more = index + 1 < len(chunks) or last is not None
            self.events.put_nowait({"type": "http.request", "body": chunk, "more_body": more})
        if last:
            self.events.put_nowait(last)
        self._headers = headers

    async def post(self, service, path=INFER):
        sent = asyncio.Queue()
        scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}
        await HttpApp(service)(scope | {"headers": self._headers}, self.events.get, sent.put)
        return sent.get_nowait()["status"], sent.get_nowait()["body"]


async def test_an_engines_own_route_goes_through_the_batcher(service):
    assert await Caller(b"3").post(service, "/envelope") == (202, b"<30>")
    model = service.find("m")
    assert (model.engine.statistics.rows, model.requests.outcomes["success"]) == (1, 1)


async def test_an_unforeseen_error_goes_to_the_log_and_not_to_the_caller(service, caplog):
    status, body = await Caller(b"three").post(service, "/envelope")
    assert status == 500
    assert b"three" not in body
    assert "in envelope" in caplog.text


async def test_the_bytes_of_all_bodies_are_bounded_and_always_given_back(service):
    service.bodies = BodyReader(max_request_bytes=200, max_held_bytes=250, timeout=30)
    service.serve([service.find("m").engine])
    full = lookup(1).ljust(200)
    slow = Caller(full, last={"type": "http.request", "more_body": True})
    uploading = asyncio.create_task(slow.post(service))
    await asyncio.sleep(0)
    assert (await Caller(full).post(service))[0] == 503
    slow.events.put_nowait({"type": "http.disconnect"})
    assert (await uploading)[0] == 400

    compressed = [(b"content-encoding", b"gzip")]
    for caller, status in [
        (Caller(full[:100], full[100:]), 200),
        (Caller(full, b" "), 413),
        (Caller(b"{"), 400),
        (Caller(gzip.compress(lookup(1)), headers=compressed), 200),
        (Caller(gzip.compress(bytes(201)), headers=compressed), 413),
    ]:
        assert (await caller.post(service))[0] == status
    service.bodies.hold(250)
    assert service.find("m").requests.in_flight == 0


@pytest.mark.parametrize(("name", "encode"), [(b"GZip", gzip.compress), (b"Identity", bytes)])
async def test_an_encoding_may_be_named_in_any_case(service, name, encode):
    caller = Caller(encode(lookup(1)), headers=[(b"content-encoding", name)])
    assert (await caller.post(service))[0] == 200


@pytest.mark.parametrize("body", [b"{", lookup(1.5), lookup(99)])
async def test_a_refused_request_is_freed_without_the_garbage_collector(service, body):
    caller = Caller(body)
    held = weakref.ref(caller.events)
    gc.disable()
    try:
        assert (await caller.post(service))[0] == 400
        del caller
        await asyncio.sleep(0)
        assert held() is None
    finally:
        gc.enable()


def test_an_empty_api_key_does_not_leave_the_server_open(monkeypatch):
    monkeypatch.setenv("NPUSERVE_API_KEY", "\n")
    with pytest.raises(Failure, match="NPUSERVE_API_KEY"):
        InferenceService(CONFIG)


def test_mounting_it_needs_none_of_our_transport():
    blocked = "import sys; sys.modules.update(uvicorn=None, uvloop=None, zttp=None)"
    imports = "import npuserve_runtime.server.http.app, npuserve_runtime.server.metrics"
    subprocess.run([sys.executable, "-c", f"{blocked}; {imports}"], check=True)


async def test_a_body_in_tiny_chunks_takes_no_more_memory_than_it_counts():
    reader = BodyReader(max_request_bytes=1 << 20, max_held_bytes=1 << 20, timeout=30)
    left = iter(range(50_000, -1, -1))

    async def receive():
        return {"type": "http.request", "body": bytes(2), "more_body": next(left) > 0}

    tracemalloc.start()
    try:
        body = await reader.read(receive)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(body)
    finally:
        tracemalloc.stop()
