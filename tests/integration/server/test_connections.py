"""Connections that are used for long, and requests however they are cut up on the wire."""

import contextlib
import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.support import tiny_models
from tests.support.cluster import wait_for
from tests.support.load import request_body
from tests.support.server import serving

CALL = service_pb2.ModelInferRequest(
    model_name="m",
    inputs=[{"name": "x", "datatype": "FP32", "shape": [1, 4]}],
    raw_input_contents=[np.ones(4, np.float32).tobytes()],
)


@contextlib.contextmanager
def affine_server(folder, environment=None, **batching):
    tiny_models.affine(folder / "model.onnx")
    with serving(folder, {"batching": {"maxBatchSize": 8} | batching}, environment) as server:
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with affine_server(tmp_path_factory.mktemp("m"), {"NPUSERVE_API_KEY": "key"}) as server:
        yield server


def raw_request(value, headers="x-api-key: key\r\n", rows=1):
    document = request_body(value)
    document["inputs"][0] |= {"shape": [rows, 4], "data": [value] * 4 * rows}
    body = json.dumps(document)
    head = f"POST /v2/models/m/infer HTTP/1.1\r\nhost: m\r\ncontent-length: {len(body)}\r\n"
    return f"{head}{headers}\r\n{body}".encode()


class Wire:
    """A connection on which the route has been used once, as most requests find theirs."""

    def __init__(self, server, first=None):
        url = urlsplit(server.url)
        self.socket = socket.create_connection((url.hostname, url.port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")
        self.socket.sendall(first or raw_request(0))
        assert self.reply() == 1

    def reply(self):
        """The first output value, or the status of an error."""
        status = int(self.file.readline().split()[1])
        self.headers = http.client.parse_headers(self.file)
        body = json.loads(self.file.read(int(self.headers["content-length"])))
        return body["outputs"][0]["data"][0] if status == 200 else status

    def close(self):
        self.file.close()
        self.socket.close()


@pytest.fixture
def wire(server):
    with contextlib.closing(Wire(server)) as wire:
        yield wire


def test_pipelined_requests_of_every_sort_are_answered_in_order(wire):
    sorts = [
        (raw_request(1), 3),
        (raw_request("text"), 400),
        (raw_request(2, "x-api-key: key\r\ncontent-encoding: identity\r\n"), 5),
        (raw_request(3, "x-api-key: wrong\r\n"), 401),
        (raw_request(4), 9),
    ] + [(raw_request(1, ""), 401)] * 1200
    sorts += [(raw_request("text"), 400)] * 1200
    wire.socket.sendall(b"".join(request for request, _ in sorts))
    assert [wire.reply() for _ in sorts] == [answer for _, answer in sorts]


def ask_over_http(wire, headers):
    def ask(value, key):
        wire.socket.sendall(raw_request(value, f"x-api-key: {key}\r\n{headers}"))
        return wire.reply()

    return ask


def ask_over_grpc(channel, padding):
    statuses = {grpc.StatusCode.INVALID_ARGUMENT: 400, grpc.StatusCode.UNAUTHENTICATED: 401}

    def ask(value, key):
        call = service_pb2.ModelInferRequest.FromString(CALL.SerializeToString())
        call.inputs[0].datatype = "BYTES" if value == "text" else "FP32"
        call.id = "x" * padding
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        try:
            reply = stub.ModelInfer(call, metadata=[("x-api-key", key)], timeout=60)
        except grpc.RpcError as error:
            return statuses[error.code()]
        return np.frombuffer(reply.raw_output_contents[0], np.float32)[0]

    return ask


@pytest.mark.parametrize("way", ["fast path", "ASGI", "small gRPC", "large gRPC"])
def test_every_way_in_admits_answers_and_counts_alike(server, wire, way):
    def counts():
        wait_for("the last count", lambda: server.metric("npuserve_requests_in_flight") == 0)
        outcomes = ("success", "client_error", "server_error")
        return np.array([server.metric("npuserve_requests_total", outcome=o) for o in outcomes])

    with grpc.insecure_channel(server.grpc) as channel:
        ask = {
            "fast path": ask_over_http(wire, ""),
            "ASGI": ask_over_http(wire, "content-encoding: identity\r\n"),
            "small gRPC": ask_over_grpc(channel, 0),
            "large gRPC": ask_over_grpc(channel, 500_000),
        }[way]
        before = counts()
        assert [ask(1, "key"), ask("text", "key"), ask(1, "wrong")] == [3, 400, 401]
        assert (counts() - before).tolist() == [1, 1, 0]


def test_a_request_that_comes_byte_by_byte(wire):
    for byte in raw_request(7):
        wire.socket.sendall(bytes([byte]))
    assert wire.reply() == 15


def test_a_caller_that_asks_for_it_is_hung_up_on(wire):
    wire.socket.sendall(raw_request(1, "x-api-key: key\r\nconnection: close\r\n"))
    assert (wire.reply(), wire.file.read()) == (3, b"")


@pytest.mark.parametrize("cut", [None, -5], ids=["queued", "half sent"])
def test_a_caller_that_leaves_is_neither_computed_nor_left_in_flight(tmp_path, cut):
    with affine_server(tmp_path, maxDelay="1h") as server:
        with contextlib.closing(Wire(server, raw_request(0, rows=8))) as wire:
            wire.socket.sendall(raw_request(1)[:cut])
            wait_for("the request", lambda: server.metric("npuserve_requests_in_flight") == 1)
        wait_for("its end", lambda: server.metric("npuserve_requests_in_flight") == 0)
        Wire(server, raw_request(0, rows=8)).close()
        assert server.metric("npuserve_batch_size_sum") == 16


def test_sigterm_answers_a_waiting_request_and_then_hangs_up(tmp_path):
    with (
        affine_server(tmp_path, maxDelay="1h") as server,
        contextlib.closing(Wire(server, raw_request(0, rows=8))) as wire,
    ):
        wire.socket.sendall(raw_request(1))
        wait_for("the request", lambda: server.metric("npuserve_queue_depth") == 1)
        server.process.terminate()
        assert (wire.reply(), wire.file.read()) == (3, b"")
        assert server.process.wait(60) == 0


def test_one_grpc_channel_carries_any_number_of_calls(server):
    with grpc.insecure_channel(server.grpc) as channel, ThreadPoolExecutor(16) as threads:
        infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        replies = threads.map(lambda _: infer(CALL, metadata=[("x-api-key", "key")]), range(9000))
        assert {reply.raw_output_contents[0] for reply in replies} == {
            np.full(4, 3, np.float32).tobytes()
        }


def test_many_cancelled_calls_do_not_fail_another_on_their_channel(tmp_path):
    with (
        affine_server(tmp_path, maxDelay="1h", maxBatchSize=1024) as server,
        grpc.insecure_channel(server.grpc) as channel,
    ):
        infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        patient = infer.future(CALL)
        for _ in range(6):
            calls = [infer.future(CALL) for _ in range(50)]
            wait_for("the calls", lambda: server.metric("npuserve_requests_in_flight") == 51)
            for call in calls:
                call.cancel()
            wait_for("their end", lambda: server.metric("npuserve_requests_in_flight") == 1)
        server.process.terminate()
        assert patient.result(60).raw_output_contents
