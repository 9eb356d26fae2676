"""The operator reads metrics from a tenant's pod, which may answer anything."""

from datetime import UTC, datetime

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from npuserve.controller.load.page import read_pod
from npuserve.plan.observed import Pod
from tests.support.manifests import inference_model, revision_of

SAMPLE = 'npuserve_requests_total{outcome="success"} 3\n'


async def read(**response):
    """What the operator makes of this answer, and the paths that it asked for."""
    asked = []

    async def answer(request):
        asked.append(request.path)
        return web.Response(**response)

    pod = Pod("p", "p", datetime.now(UTC), "m", ip="127.0.0.1")
    async with RawTestServer(answer, host=pod.ip) as server, aiohttp.ClientSession() as session:
        workload = revision_of(inference_model()).preferred
        workload = workload.model_copy(update={"metrics_port": server.port})
        return await read_pod(session, workload, pod, None), asked


async def test_a_pod_cannot_send_the_operator_elsewhere():
    _, asked = await read(status=302, headers={"Location": "/elsewhere"})
    assert asked == ["/metrics"]


@pytest.mark.parametrize(
    "body", [SAMPLE.encode() + b"#" * (5 << 20), b"\xff"], ids=["huge", "junk"]
)
async def test_an_unusable_answer_is_no_reading(body):
    usable, _ = await read(text=SAMPLE)
    assert usable.traffic.successes == 3
    assert await read(body=body) == (None, ["/metrics"])
