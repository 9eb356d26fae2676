"""Starting, staying alive and stopping without losing a request."""

import collections
import queue
import re
import signal
import socket
import struct
import threading
import time
from pathlib import Path

import pytest
import requests
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from tests.support import tiny_models
from tests.support.gated_model import grpc_inputs, post
from tests.support.s3 import running_s3
from tests.support.server import serving, wait_for


def health(url, probe):
    return requests.get(f"{url}/v2/health/{probe}", timeout=60).status_code


def test_a_slow_load_is_live_but_not_ready(model):
    model.close_gate()
    with serving(model.folder, model.spec(), wait=False) as server:
        address = wait_for(lambda: re.search(r"health probes on (\S+)", server.log()), 180)[1]
        server.url = f"http://{address}"
        assert (health(server.url, "live"), health(server.url, "ready")) == (200, 400)
        assert post(server, 1).status_code == 503
        model.open_gate()
        wait_for(lambda: health(server.url, "ready") == 200)


def test_a_model_that_does_not_load_ends_the_process(tmp_path):
    (tmp_path / "model.onnx").write_text("not a model")
    with serving(tmp_path, wait=False) as server:
        assert server.process.wait(180) == 1
        assert "model.onnx" in server.log().splitlines()[-1]


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with serving(tmp_path, arguments=[f"--grpc-port={port}"], wait=False) as server:
            assert server.process.wait(180) == 1
            assert f"cannot listen on port {port}" in server.log()


def test_without_a_path_the_manifests_artifact_is_fetched(tmp_path):
    onnx = tiny_models.affine(tmp_path / "model.onnx").read_bytes()
    with running_s3(tmp_path) as s3:
        bucket = s3.new_bucket()
        s3.put(bucket, {"m/model.onnx": onnx})
        with serving(None, {"artifact": {"uri": f"s3://{bucket}/m/"}}, s3.environment) as server:
            assert requests.get(f"{server.url}/v2/models/m").json()["inputs"][0]["name"] == "x"
            server.process.send_signal(signal.SIGINT)
            assert server.process.wait(60) == 0


def test_a_hung_device_call_fails_the_liveness_probe(model, pool):
    with serving(model.folder, model.spec({"hang_timeout": "1s"})) as server:
        assert health(server.url, "live") == 200
        held = model.occupy(server, pool)
        wait_for(lambda: health(server.url, "live") == 400)
        assert health(server.url, "ready") == 400
        model.open_gate()
        assert held.result().ok
        assert health(server.url, "live") == 200

        model.occupy(server, pool)
        server.process.terminate()
        assert server.process.wait(60) == 1, "it does not wait for the device for ever"
        assert "did not return within 1 s" in server.log()


def test_a_server_whose_device_stays_hung_ends_by_itself(model, pool):
    with serving(model.folder, model.spec({"hang_timeout": "1s"})) as server:
        model.occupy(server, pool)
        assert server.process.wait(120) == 1
        assert "did not return within 1 s" in server.log()


STUCK_HANDLER = """
import time
from pathlib import Path
from npuserve_runtime import Handler

class Stuck(Handler):
    def preprocess(self, request):
        while not Path(request.text()).exists():
            time.sleep(0.01)
        return [[0.0] * 4]
"""


def test_a_hung_handler_is_awaited_at_a_stop_and_does_not_flood_the_log(tmp_path, pool):
    tiny_models.affine(tmp_path / "model.onnx")
    (tmp_path / "stuck.py").write_text(STUCK_HANDLER)
    runtime = {"handler": "stuck:Stuck", "parameters": {"hang_timeout": "100ms"}}
    with serving(tmp_path, {"runtime": runtime}) as server:
        held = pool.submit(requests.post, server.url, str(tmp_path / "go"))
        wait_for(lambda: "outlasted" in server.log())
        stopped = time.monotonic()
        server.process.send_signal(signal.SIGINT)
        wait_for(lambda: server.log().partition("stopping")[2].count("outlasted") >= 3)
        assert time.monotonic() - stopped > 1
        (tmp_path / "go").touch()
        assert held.result().ok
        assert server.process.wait(60) == 0


def test_sigterm_answers_what_was_accepted(model, pool):
    spec = model.spec(maxBatchSize=4, maxDelay="1h", preferredBatchSizes=[4])
    replies = queue.Queue()
    with serving(model.folder, spec) as server, InferenceServerClient(server.grpc) as client:
        model.close_gate()
        over_http = pool.submit(post, server, 1)
        over_grpc = pool.submit(client.infer, "m", grpc_inputs(2))
        client.start_stream(lambda result, error: replies.put(error or result))
        client.async_stream_infer("m", grpc_inputs(3))
        wait_for(lambda: server.metric("npuserve_queue_depth") == 3)

        server.process.terminate()

        def refuses_connections():
            try:
                return health(server.url, "live") is None
            except requests.ConnectionError:
                return True

        wait_for(refuses_connections)
        assert server.metric("npuserve_requests_in_flight") == 3
        model.open_gate()

        assert over_http.result().json()["outputs"][0]["data"] == [2]
        assert over_http.result().headers["connection"] == "close"
        assert over_grpc.result().as_numpy("y") == 4
        assert replies.get(timeout=60).as_numpy("y") == 6
        assert replies.get(timeout=60).status() == "StatusCode.UNAVAILABLE"
        assert server.process.wait(60) == 0


def test_after_sigterm_an_idle_connection_is_served_once_more_and_told_to_leave(model):
    with serving(model.folder, model.spec()) as server, requests.Session() as session:
        assert "connection" not in post(server, 1, session=session).headers
        server.process.terminate()
        wait_for(lambda: health(server.url, "ready") == 400)
        response = post(server, 1, session=session)
        assert (response.status_code, response.headers["connection"]) == (200, "close")
        assert server.process.wait(60) == 0


def sockets_of(process):
    links = []
    for entry in Path(f"/proc/{process.pid}/fd").iterdir():
        try:
            links.append(str(entry.readlink()))
        except FileNotFoundError:
            continue
    return {link for link in links if link.startswith("socket:")}


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_old_connections_are_replaced_under_load_and_no_request_fails(model, pool, protocol):
    outcomes, enough, callers = collections.Counter(), threading.Event(), 4
    environment = {"NPUSERVE_MAX_CONNECTION_AGE": "200ms"}

    def call_until_enough(client):
        with requests.Session() as session:
            while not enough.is_set():
                try:
                    if protocol == "http":
                        post(server, 1, session=session).raise_for_status()
                    else:
                        client.infer("m", grpc_inputs(1))
                    outcomes["ok"] += 1
                except (requests.RequestException, InferenceServerException) as error:
                    outcomes[str(error)] += 1

    with (
        serving(model.folder, model.spec(), environment) as server,
        InferenceServerClient(server.grpc) as client,
    ):
        own, seen = sockets_of(server.process), set()
        calls = [pool.submit(call_until_enough, client) for _ in range(callers)]
        # The gRPC callers share one connection.
        expected = 4 * (callers if protocol == "http" else 1)
        try:
            wait_for(lambda: len(seen.update(sockets_of(server.process) - own) or seen) >= expected)
        finally:
            enough.set()
            for call in calls:
                call.result()
    assert list(outcomes) == ["ok"]


DATA, HEADERS, SETTINGS, GOAWAY = 0, 1, 4, 7


def http2_frame(kind, stream, payload, flags=0):
    return struct.pack(">xHBBI", len(payload), kind, flags, stream) + payload


def health_call(stream):
    fields = {
        b":method": b"POST",
        b":scheme": b"http",
        b":path": b"/grpc.health.v1.Health/Check",
        b":authority": b"test",
        b"te": b"trailers",
        b"content-type": b"application/grpc",
    }
    block = b"".join(b"\0%c%b%c%b" % (len(n), n, len(v), v) for n, v in fields.items())
    return http2_frame(HEADERS, stream, block, flags=4) + http2_frame(DATA, stream, bytes(5), 1)


def test_goaway_precedes_the_reply_and_a_call_that_crosses_it_is_served(model):
    def frames_until_a_reply(wire):
        frames = []
        while not frames or frames[-1][0] != DATA:
            length, kind, _, stream = struct.unpack(">xHBBI", wire.read(9))
            wire.read(length)
            frames.append((kind, stream))
        return frames

    with serving(model.folder, model.spec(), {"NPUSERVE_MAX_CONNECTION_AGE": "1ns"}) as server:
        host, port = server.grpc.split(":")
        with socket.create_connection((host, port), 60) as sock, sock.makefile("rb") as wire:
            preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + http2_frame(SETTINGS, 0, b"")
            sock.sendall(preface + health_call(1))
            assert (GOAWAY, 0) in frames_until_a_reply(wire)
            sock.sendall(health_call(3))
            assert (DATA, 3) in frames_until_a_reply(wire)
