"""What happens to a gRPC stream in one turn of the event loop, which no socket can arrange."""

import asyncio
from unittest import mock

import pytest

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.protocol.grpc_framing import frame
from npuserve_runtime.server.core.bodies import BodyReader
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.grpc.app import GrpcApp
from npuserve_runtime.server.grpc.methods import STREAM_INFER

CONFIG = ServingConfig(model_name="m")
HEADERS = [(b"host", b"m"), (b"content-type", b"application/grpc")]


@pytest.mark.parametrize("turns", range(6))
async def test_a_stream_whose_deadline_passes_just_as_its_caller_leaves(turns):
    service = InferenceService(CONFIG)
    events, send = asyncio.Queue(), mock.AsyncMock()
    scope = {"path": STREAM_INFER, "headers": HEADERS}
    call = asyncio.create_task(GrpcApp(service)(scope, events.get, send))
    events.put_nowait({"type": "http.request", "body": frame(b"cut short")[:-1], "more_body": True})
    events.put_nowait({"type": "http.disconnect"})
    for _ in range(turns):
        await asyncio.sleep(0)
    # As the deadline does.
    call.cancel()
    await asyncio.wait([call])
    # Raises unless the whole budget is free again.
    service.bodies.hold(service.bodies.max_held_bytes)


@pytest.mark.parametrize(("count", "status"), [(9, b"0"), (11, b"14")])
async def test_empty_messages_take_room_while_they_are_unanswered(count, status):
    service = InferenceService(CONFIG)
    service.bodies = BodyReader(max_request_bytes=100, max_held_bytes=20 << 10, timeout=30)
    events, send = asyncio.Queue(), mock.AsyncMock(unsent_bytes=lambda: 0)
    events.put_nowait({"type": "http.request", "body": frame(b"") * count})

    await GrpcApp(service)({"path": STREAM_INFER, "headers": HEADERS}, events.get, send)

    assert dict(send.call_args.args[0]["headers"])[b"grpc-status"] == status
    service.bodies.hold(service.bodies.max_held_bytes)
