"""The server under the memory limit that the manual states, and the worst that callers can send.

The limit is a cgroup's, as in a pod, so this needs root.
"""

import contextlib
import gzip
import re
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import grpc
import pytest
import requests
import zttp
from tritonclient.grpc import service_pb2

from hack.cluster.local import cgroups
from hack.common import ROOT
from npuserve_runtime.open_files import raise_open_file_limit
from tests.integration.server.test_stalls import INFER, METHOD, connect, head
from tests.support.image_files import png
from tests.support.server import serving, wait_for

MIB = 1 << 20
BUDGET = 256 * MIB
REFUSALS = {400, 413, 503, "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "UNAVAILABLE"}
CLEAR = re.compile(r"limit|[Ee]xceed|memory|is not INT64|needs inputs")
HANDLER = """
import time

import numpy as np
from npuserve_runtime import Handler, Tensor

class Tensors(Handler):
    inputs = [Tensor("x", "INT64", [-1])]
    outputs = [Tensor("y", "UINT8", [-1])]

    def predict(self, inputs):
        while (self.directory / "closed").exists():
            time.sleep(0.01)
        return np.ones((1, 1 + inputs["x"][0, 0]), np.uint8)

class Documents(Tensors):
    def preprocess(self, request):
        size = request.image().width if "image" in request.query else len(request.json())
        return [[0, size]]

    def postprocess(self, outputs, request):
        return {}
"""


def stated_bytes(kind, limit_mib):
    rows = (ROOT / "docs/limits.md").read_text().splitlines()
    (row,) = [row for row in rows if row.startswith(f"| {limit_mib} MiB")]
    return int(re.findall(r"`(\d+)Mi`", row)[["Tensors", "Documents"].index(kind)]) * MIB


@pytest.fixture
def cap():
    name, hierarchies = f"npuserve-test-{uuid.uuid4().hex}", cgroups.hierarchies()
    version_1 = [each for each in hierarchies if "memory" in each.controllers]
    (cgroup,) = cgroups.create(name, version_1 or hierarchies)
    limits = ["memory.limit_in_bytes", "memory.memsw.limit_in_bytes"] if version_1 else []

    def cap(process, size):
        settings = dict.fromkeys(limits, size) or {"memory.max": size, "memory.swap.max": 0}
        for index, (setting, value) in enumerate(settings.items()):
            # The second is there only where swap is counted.
            if not index or (cgroup / setting).exists():
                (cgroup / setting).write_text(str(value))
        (cgroup / "cgroup.procs").write_text(str(process.pid))
        return cgroup / ("memory.max_usage_in_bytes" if version_1 else "memory.peak")

    yield cap
    cgroups.destroy(name)


def tensor(count, data):
    return b'{"inputs":[{"name":"x","datatype":"INT64","shape":[1,%d],"data":[%b]}]}' % (
        count,
        data,
    )


def repeated(element, size):
    return (element + b",") * (size // (len(element) + 1) - 1) + element


def message(count, raw=None, contents=b""):
    request = service_pb2.ModelInferRequest(model_name="m", raw_input_contents=raw)
    request.inputs.add(name="x", datatype="INT64", shape=[1, count])
    if contents:
        request.inputs[0].contents.int64_contents.extend(contents)
    return request.SerializeToString()


def bomb(size):
    deflater = zlib.compressobj(wbits=31)
    first, more = (deflater.compress(bytes(MIB)) + deflater.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    return first + more * (size // MIB)


class Callers:
    """Each call returns its status and, unless that is 200, the reason."""

    def __init__(self, server, stack):
        self.server, self.stack = server, stack

    def http(self, path, body, encoding="identity"):
        headers = {"content-encoding": encoding}
        reply = requests.post(self.server.url + path, body, headers=headers, timeout=300)
        return reply.status_code, "" if reply.ok else reply.text

    def gzipped(self, path, body):
        """It costs the caller nothing to send, so many arrive at once."""
        return partial(self.http, path, gzip.compress(body, 1), "gzip")

    def grpc(self, data):
        options = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self.server.grpc, options) as channel:
            try:
                channel.unary_unary(METHOD.format(""))(data, timeout=300)
            except grpc.RpcError as error:
                return error.code().name, error.details()
        return 200, ""

    def leave_unread(self, size):
        body = b'{"parameters":{"binary_data_output":true},' + tensor(1, b"%d" % size)[1:]
        connection = self.stack.enter_context(connect(self.server.http, head(len(body)) + body))
        return int(connection.recv(12)[-3:])

    def crowd(self, count, whole_headers):
        """Connections with one call each, which has large headers and never sends a message."""
        conn = zttp.Connection(zttp.CLIENT, protocol=zttp.HTTP2)
        headers = [(b"host", b"m"), (b"content-type", b"application/grpc"), (b"x", b"~" * 60_000)]
        conn.send_request(b"POST", METHOD.format("").encode(), b"2", headers)
        data = conn.data_to_send()[: None if whole_headers else -1]
        for _ in range(count):
            self.stack.enter_context(connect(self.server.grpc, data))

    def stall(self, size):
        connection = self.stack.enter_context(connect(self.server.http, head(size)))
        with contextlib.suppress(ConnectionError):
            connection.sendall(bytes(size - 1))


def tensor_calls(callers, size):
    zeros = repeated(b"0", size)
    raw = message(size // 8, [bytes(size // 8 * 8)])
    return [
        # Two bytes of text for each element of eight.
        *[callers.gzipped(INFER, tensor(len(zeros) // 2 + 1, zeros))] * 2,
        callers.gzipped(INFER, tensor(1, repeated(b"{}", size))),
        callers.gzipped(INFER, tensor(1, repeated(b'{"a":[]}', 2 * MIB))),
        callers.gzipped(INFER, '{"😀":"%s"}'.encode() % (b"a" * size)),
        callers.gzipped("/v1/models/m:predict", b'{"instances":[%b]}' % repeated(b'"ab"', size)),
        *[partial(callers.grpc, raw)] * 4,
        partial(callers.grpc, raw + bytes(MIB)),
        *[partial(callers.http, INFER, bomb(8 << 30), "gzip")] * 2,
    ]


def document_calls(callers, size):
    nests = repeated(b"[" * 100 + b"]" * 100, min(size, 4_000_000))
    return [
        callers.gzipped("/", b"[%b]" % repeated(b"1.5", min(size, 31 * MIB))),
        *[callers.gzipped("/", b"[%b]" % nests)] * 2,
        callers.gzipped("/", '["😀%s"]'.encode() % (b"a" * size)),
        callers.gzipped("/", b"[%b]" % repeated(b"{}", size)),
        *[partial(callers.http, "/?image", png(10_000, 10_000, 8, 2))] * 3,
        partial(callers.http, "/?image", png(30_000, 30_000, rows=b"")),
    ]


@pytest.mark.parametrize(("kind", "limit_mib"), [("Tensors", 64), ("Documents", 16)])
def test_the_stated_memory_suffices(tmp_path, cap, kind, limit_mib):
    (tmp_path / "handler.py").write_text(HANDLER)
    runtime = {"handler": f"handler:{kind}", "maxRequestBytes": limit_mib * MIB}
    runtime["parameters"] = {"hang_timeout": "10m"}
    spec = {"runtime": runtime, "batching": {"maxBatchSize": 1}}
    env = {"NPUSERVE_TRANSFER_TIMEOUT": "10m"}
    size = limit_mib * MIB - 200
    with (
        ThreadPoolExecutor(64) as pool,
        serving(tmp_path, spec, env, wait=False) as server,
        contextlib.ExitStack() as connections,
    ):
        peak = cap(server.process, stated_bytes(kind, limit_mib))
        server.wait_until_serving()
        callers = Callers(server, connections)
        typed = message(15 * MIB, contents=bytes(15 * MIB))
        calls = tensor_calls(callers, size)
        if kind == "Documents":
            calls = document_calls(callers, size) + calls

        def in_flight():
            assert server.process.poll() is None, "the server was killed"
            return server.metric("npuserve_requests_in_flight")

        def settled():
            waiting = len(wait(answers, timeout=0.1).not_done)
            return in_flight() == waiting == server.metric("npuserve_queue_depth") + 1

        raise_open_file_limit()
        callers.crowd(3900, whole_headers=True)
        callers.crowd(1300, whole_headers=False)
        wait_for(lambda: "at the limit of 5000 connections" in server.log())
        for _ in range(8):
            assert callers.leave_unread(BUDGET // 4 - MIB) == 200
        (tmp_path / "closed").touch()
        answers = [pool.submit(callers.http, INFER, tensor(1, b"0"))]
        wait_for(settled)
        # The queue is filled first, with what leaves the most room for bodies.
        answers += [pool.submit(callers.grpc, typed) for _ in range(2)]
        wait_for(settled, 300)
        answers += [pool.submit(call) for call in calls]
        wait_for(settled, 300)
        answers += [pool.submit(call) for call in calls[-8:]]
        list(pool.map(callers.stall, [size] * (2 * BUDGET // size)))
        wait_for(in_flight)
        (tmp_path / "closed").unlink()
        outcomes = {answer.result() for answer in answers}
        print(f"peak: {int(peak.read_text()) // MIB} MiB")

        assert (200, "") in outcomes
        for status, reason in outcomes - {(200, "")}:
            assert status in REFUSALS
            assert CLEAR.search(reason)
        connections.close()
        wait_for(lambda: not in_flight())
        assert callers.grpc(message(size // 8, [bytes(size // 8 * 8)])) == (200, "")
        assert "Traceback" not in server.log()
