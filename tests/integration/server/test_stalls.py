"""Callers that stop sending, stop reading, or stop waiting."""

import contextlib
import http.client
import json
import socket
import struct
import threading
import time
from urllib.parse import unquote

import grpc
import pytest
import requests
import zttp
from tritonclient.grpc import service_pb2

from npuserve_runtime.protocol.grpc_framing import frame
from tests.support.gated_model import GatedModel, document, post
from tests.support.server import serving, wait_for

IMPATIENT = {"NPUSERVE_TRANSFER_TIMEOUT": "200ms"}
INFER = "/v2/models/m/infer"
METHOD = "/inference.GRPCInferenceService/Model{}Infer"
WIDE = """
import numpy as np
from npuserve_runtime import Handler, Tensor

class Wide(Handler):
    inputs = [Tensor("x", "INT32", [1])]
    outputs = [Tensor("y", "UINT8", [-1])]

    def preprocess(self, request):
        return [[int(request.text())]]

    def predict(self, inputs):
        return np.zeros((1, inputs["x"][0, 0] << 20), np.uint8)

    def postprocess(self, outputs, request):
        return outputs["y"].tobytes()
"""
WIDE_SPEC = {"runtime": {"handler": "handler:Wide"}, "batching": {"maxBatchSize": 1}}


def connect(address, first=b""):
    host, port = address.split(":")
    connection = socket.socket()
    # Or the kernel would read megabytes for a caller that reads nothing.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
    connection.settimeout(60)
    connection.connect((host, int(port)))
    connection.sendall(first)
    return connection


def head(length, path=INFER, more=""):
    return f"POST {path} HTTP/1.1\r\nhost: m\r\ncontent-length: {length}\r\n{more}\r\n".encode()


def read_to_end(connection):
    data = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while chunk := connection.recv(1 << 20):
            data += chunk
    return data


def message(value):
    request = service_pb2.ModelInferRequest(model_name="m")
    request.inputs.add(name="x", datatype="INT32", shape=[1, 1])
    request.raw_input_contents.append(struct.pack("<i", value))
    return request.SerializeToString()


class Http2:
    """A caller that, unlike a gRPC library, neither ends a call nor grants room by itself."""

    def __init__(self, server, data, *headers, method="", path=None, end=True, split=False):
        self.conn = zttp.Connection(zttp.CLIENT, protocol=zttp.HTTP2)
        self.socket = connect(server.grpc)
        usual = [(b"host", b"m"), (b"content-type", b"application/grpc"), (b"te", b"trailers")]
        target = (path or METHOD.format(method)).encode()
        stream = self.conn.send_request(b"POST", target, b"2", [*usual, *headers])
        if split:
            self.socket.sendall(self.conn.data_to_send())
            # The server has read the head once it has acknowledged our settings.
            received = b""
            while b"\0\0\0\4\1\0\0\0\0" not in received:
                received += self._receive()
            self.conn.receive_data(received)
        stream.send_data(data)
        if end:
            stream.end_message()
        self.socket.sendall(self.conn.data_to_send())

    def _receive(self):
        data = self.socket.recv(1 << 20)
        assert data, "the server closed the connection"
        return data

    def outcome(self):
        """The call's status and message, or "reset"."""
        with self.socket:
            while True:
                event = self.conn.next_event()
                if event is zttp.NEED_DATA:
                    self.conn.receive_data(self._receive())
                elif isinstance(event, zttp.RstStream):
                    return "reset", ""
                fields = dict(getattr(event, "headers", None) or getattr(event, "trailers", ()))
                if b"grpc-status" in fields:
                    text = unquote(fields.get(b"grpc-message", b"").decode())
                    return int(fields[b"grpc-status"]), text


@contextlib.contextmanager
def slow_link(address, bytes_per_second):
    """The address of a relay for one connection, which is slow from the server to the caller."""

    def carry(source, target, rate):
        with contextlib.suppress(OSError):
            while chunk := source.recv(16 << 10):
                target.sendall(chunk)
                time.sleep(len(chunk) / rate)

    def relay():
        with listener.accept()[0] as caller, connect(address) as upstream:
            threading.Thread(target=carry, args=(caller, upstream, 1e12), daemon=True).start()
            carry(upstream, caller, bytes_per_second)
            with contextlib.suppress(OSError):
                caller.shutdown(socket.SHUT_RDWR)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def settled(server):
    wait_for(lambda: server.metric("npuserve_requests_in_flight") == 0)
    assert "Traceback" not in server.log()


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    return GatedModel(tmp_path_factory.mktemp("gated"))


@pytest.fixture(scope="module")
def server(gated):
    with serving(gated.folder, gated.spec(), IMPATIENT) as server:
        assert post(server, 1).ok
        yield server


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        pytest.param(head(100)[:20], None, id="in the head"),
        pytest.param(head(100), 408, id="before a small body"),
        pytest.param(head(100) + b" " * 10, 408, id="in a small body"),
        pytest.param(head(5 << 20), 408, id="before a large body"),
        pytest.param(head(5 << 20) + b" " * 500_000, 408, id="in a large body"),
        pytest.param(head(100, "/"), 408, id="for a handler"),
        pytest.param(head(100, "/v2/repository/index"), 408, id="for a description"),
        pytest.param(head(100, "/nowhere") + b" ", 404, id="after a refusal"),
        pytest.param(
            b"POST / HTTP/1.1\r\nhost: m\r\ntransfer-encoding: chunked\r\n\r\n5", 408, id="chunked"
        ),
    ],
)
def test_an_upload_that_stalls_is_ended(server, sent, status):
    with connect(server.http, sent) as connection:
        reply = read_to_end(connection)
    assert (int(reply.split()[1]) if reply else None) == status
    assert (b"NPUSERVE_TRANSFER_TIMEOUT" in reply) == (status == 408)
    settled(server)
    assert server.metric("npuserve_requests_total", outcome="server_error") == 0


def test_an_upload_that_trickles_is_ended_too(server):
    with connect(server.http, head(100_000)) as connection:
        connection.settimeout(0.05)
        reply = b""
        while not reply:
            connection.sendall(b" ")
            with contextlib.suppress(TimeoutError):
                reply = connection.recv(1000)
    assert b"took 4 s in all" in reply


def test_neither_a_slow_model_nor_an_idle_connection_is_a_stall(server, gated, pool):
    body = json.dumps(document(3)).encode()
    with connect(server.http, head(len(body))) as connection:
        held = gated.occupy(server, pool)
        connection.sendall(body)
        for _ in range(2):
            # The timeout has passed once another caller's stall has been ended.
            with connect(server.http, head(100)) as witness:
                read_to_end(witness)
            gated.open_gate()
            reply = http.client.HTTPResponse(connection)
            reply.begin()
            assert json.loads(reply.read())["outputs"][0]["data"] == [6]
            with connect(server.http, head(100)) as witness:
                read_to_end(witness)
            connection.sendall(head(len(body)) + body)
    assert held.result().ok


@pytest.mark.parametrize("method", ["", "Stream"])
@pytest.mark.parametrize("sent", [2, 20])
def test_a_grpc_message_that_stalls_is_ended(server, method, sent):
    status, text = Http2(server, frame(message(1))[:sent], method=method, end=False).outcome()
    assert (status, "NPUSERVE_TRANSFER_TIMEOUT" in text) == (4, True)
    settled(server)


@pytest.mark.parametrize(
    "way", [{}, {"split": True}, {"method": "Stream"}], ids=["whole", "split", "stream"]
)
def test_a_call_past_its_grpc_timeout_is_answered_and_never_computed(server, gated, pool, way):
    held = gated.occupy(server, pool)
    status, text = Http2(server, frame(message(7)), (b"grpc-timeout", b"50m"), **way).outcome()
    gated.open_gate()
    assert (status, "grpc-timeout" in text) == (4, True)
    assert held.result().ok
    assert Http2(server, frame(message(8)), (b"grpc-timeout", b"1M"), **way).outcome() == (0, "")
    assert gated.batches() == [[0], [8]]
    settled(server)


def test_a_grpc_timeout_that_is_no_time(server):
    status, text = Http2(server, frame(message(1)), (b"grpc-timeout", b"soon")).outcome()
    assert (status, "'soon'" in text) == (3, True)


def test_a_caller_without_the_key_takes_none_of_the_room_for_bodies(gated):
    with serving(gated.folder, gated.spec(), {"NPUSERVE_API_KEY": "key"}) as server:
        with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError) as refused:
            channel.unary_unary("/grpc.health.v1.Health/Check")(bytes(1 << 20), timeout=60)
        assert "16384 bytes" in refused.value.details()
        with contextlib.ExitStack() as connections:
            for length in 100, 50 << 20:
                connection = connections.enter_context(connect(server.http, head(length)))
                assert b" 401 " in connection.recv(1000)
            assert server.metric("npuserve_requests_in_flight") == 0
        assert server.metric("npuserve_requests_total") == 0


def test_a_reply_that_is_not_read_is_dropped(tmp_path):
    (tmp_path / "handler.py").write_text(WIDE)
    body = json.dumps(document(32, parameters={"binary_data_output": True})).encode()
    with serving(tmp_path, WIDE_SPEC, IMPATIENT) as server:
        assert post(server, 0).ok
        requests_made = (head(len(body)) + body, head(2, "/") + b"32")
        connections = [connect(server.http, each) for each in requests_made]
        calls = [Http2(server, frame(message(32)), method=each) for each in ("", "Stream")]
        assert [call.outcome() for call in calls] == [("reset", "")] * 2
        # Nothing keeps the server from stopping.
        server.process.terminate()
        assert server.process.wait(60) == 0
        for connection in connections:
            with connection:
                assert 0 < len(read_to_end(connection)) < 32 << 20
        assert "Traceback" not in server.log()


def test_replies_on_a_slow_link_arrive_whole(tmp_path, pool):
    """The kernel takes megabytes at once, and then nothing for longer than the timeout."""

    def over_http():
        with slow_link(server.http, 800_000) as address:
            return [len(requests.post(f"http://{address}", data="5", timeout=60).content) >> 20]

    def over_grpc(*megabytes):
        with slow_link(server.grpc, 800_000) as address, grpc.insecure_channel(address) as channel:
            infer = channel.unary_unary(METHOD.format(""))
            calls = [infer.future(message(each), timeout=60) for each in megabytes]
            return [len(call.result()) >> 20 for call in calls]

    (tmp_path / "handler.py").write_text(WIDE)
    # Every connection is too old, so the server also closes each while its replies are under way.
    settings = {"NPUSERVE_TRANSFER_TIMEOUT": "1s", "NPUSERVE_MAX_CONNECTION_AGE": "1ms"}
    with serving(tmp_path, WIDE_SPEC, settings) as server:
        callers = pool.submit(over_http), pool.submit(over_grpc, 3), pool.submit(over_grpc, 3, 2)
        assert [caller.result() for caller in callers] == [[5], [3], [3, 2]]


def test_unread_replies_are_bounded_and_give_way_to_a_caller_that_reads(tmp_path):
    (tmp_path / "handler.py").write_text(WIDE)
    with (
        serving(tmp_path, WIDE_SPEC, {"NPUSERVE_TRANSFER_TIMEOUT": "1h"}) as server,
        contextlib.ExitStack() as connections,
    ):
        unread = [
            connections.enter_context(connect(server.http, head(3, "/") + b"100")) for _ in range(8)
        ]
        wait_for(lambda: server.metric("npuserve_requests_total") == 8)
        wait_for(lambda: requests.post(server.url, data="100", timeout=60).ok)
        for connection in unread:
            connection.shutdown(socket.SHUT_WR)
        whole = [len(read_to_end(connection)) > 100 << 20 for connection in unread]
        assert sum(whole) <= 5
