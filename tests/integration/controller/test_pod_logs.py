"""Reading a failed canary's log through the operator's own client."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes.aio.client import Configuration

from npuserve.controller.pod_logs import last_log_lines
from npuserve.kube_client.client import Client


async def answer(request):
    if request.match_info["pod"] == "silent":
        await asyncio.Event().wait()
    if request.match_info["pod"] == "gone":
        raise web.HTTPNotFound
    return web.Response(body=b"\xff from the " + request.query["container"].encode() + b"\r\n")


@pytest.mark.parametrize(
    ("pod", "lines"), [("m", "\ufffd from the server"), ("gone", ""), ("silent", "")]
)
def test_a_log_is_read_or_given_up(pod, lines):
    async def read():
        application = web.Application()
        application.router.add_get("/api/v1/namespaces/n/pods/{pod}/log", answer)
        async with TestServer(application, host="127.0.0.1") as server:
            client = Client(Configuration(host=f"http://127.0.0.1:{server.port}"))
            try:
                return await last_log_lines(client, "n", pod)
            finally:
                await client.close()

    assert asyncio.run(read()) == lines
