"""The pools' benchmark counts failed requests, so its callers must be able to see one."""

import asyncio
import json
from collections import Counter

import pytest

from benchmarks.pools.callers import skewed_traffic
from benchmarks.pools.models import write_models


def reply(status, data):
    body = json.dumps({"outputs": [{"data": data}]}).encode()
    return b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


@pytest.mark.parametrize("fault", ["status", "answer", "hangs up"])
def test_every_bad_answer_is_counted_and_no_good_one(tmp_path, fault):
    good, bad = models = write_models(tmp_path, 2)
    bad_replies = {"status": reply(503, bad.answer), "answer": reply(200, good.answer)}
    replies, calls = {"m0": reply(200, good.answer), "m1": bad_replies.get(fault)}, Counter()

    async def serve(reader, writer):
        while line := await reader.readline():
            await reader.readuntil(b"}]}")
            calls[name := line.decode().split("/")[3]] += 1
            if not replies[name]:
                break
            writer.write(replies[name])
        writer.close()

    async def run():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            ports = dict.fromkeys(replies, server.sockets[0].getsockname()[1])
            return await skewed_traffic(ports, models, callers=8, seconds=0.1)

    traffic = asyncio.run(run())

    assert (len(traffic.latencies), len(traffic.failures)) == (calls["m0"], calls["m1"])
    assert set(calls) == set(replies)
