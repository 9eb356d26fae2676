import json
import queue
import socket

import grpc
import numpy as np
import pytest
import requests
import tritonclient.http
from tritonclient.grpc import InferenceServerClient

from tests.support.concurrency import at_once
from tests.support.gated_model import document, grpc_inputs, post
from tests.support.router import CustomPod, group


def test_large_bodies_and_headers_pass(model, replicas):
    model.set(group(*replicas))
    headers = {"X-Request-Id": "mine", "Authorization": "Bearer " + "k" * 15_000}

    for padding in (0, 20_000, 8 << 20):
        body = json.dumps(document(4)) + " " * padding
        url = f"{model.url}/v2/models/m/infer"
        answer = requests.post(url, data=body, headers=headers, timeout=60)
        assert answer.json()["outputs"][0]["data"] == [8]
        assert answer.headers["X-Request-Id"] == "mine"


def test_tritons_http_client_works(model, replicas):
    model.set(group(*replicas))
    tensor = tritonclient.http.InferInput("x", [1, 1], "INT32")
    tensor.set_data_from_numpy(np.array([[3]], np.int32))

    with tritonclient.http.InferenceServerClient(model.url.removeprefix("http://")) as client:
        assert client.infer("m", [tensor]).as_numpy("y").item() == 6


@pytest.mark.parametrize("size", [20_000, 600_000])
def test_many_large_calls_on_one_channel_do_not_block_each_other(model, replicas, size):
    model.set(group(*replicas))

    with InferenceServerClient(model.grpc) as client:

        def infer(value):
            padding = {"padding": "x" * size}
            return client.infer("m", grpc_inputs(value), parameters=padding, client_timeout=30)

        answers = at_once(infer, range(16))

    assert [answer.as_numpy("y").item() for answer in answers] == list(range(0, 32, 2))


def test_an_open_stream_takes_no_place_from_calls(model, replicas):
    model.set(group(replicas[0]), max_queue_size=0)
    answers = queue.Queue()

    with InferenceServerClient(model.grpc) as client:
        client.start_stream(lambda result, error: answers.put(error or result.as_numpy("y").item()))
        for value in (1, 2):
            client.async_stream_infer("m", grpc_inputs(value))
            assert answers.get(timeout=60) == 2 * value
            assert client.infer("m", grpc_inputs(5)).as_numpy("y").item() == 10
            assert post(model, 5).ok


def test_a_grpc_error_of_the_router_has_no_headers(model):
    model.set()

    with grpc.insecure_channel(model.grpc) as channel, pytest.raises(grpc.RpcError) as error:
        channel.unary_unary("/my.Service/Method")(b"", timeout=60)

    assert error.value.code() == grpc.StatusCode.UNAVAILABLE
    assert "no replica" in error.value.details()
    assert not error.value.initial_metadata()


def test_events_arrive_as_they_are_sent(model, pods):
    model.set(group(pods[0]))
    pods[0].gate.clear()

    with requests.get(f"{model.url}/events", stream=True, timeout=60) as response:
        lines = response.iter_lines(chunk_size=None)
        assert next(lines) == b"first"
        pods[0].gate.set()
        assert list(lines) == [b"last"]


def connect(router, model):
    with socket.create_connection((router.address, model.port), timeout=60) as connection:
        return connection.makefile("rwb", buffering=0)


def read_head(stream):
    return b"".join(iter(stream.readline, b"\r\n"))


def test_an_upgraded_connection_carries_both_ways(router, model, pods):
    model.set(group(pods[0]), is_leaving=True)

    with connect(router, model) as stream:
        stream.write(b"GET / HTTP/1.1\r\nHost: m\r\nConnection: upgrade\r\nUpgrade: websocket\r\n")
        stream.write(b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n")
        assert read_head(stream).startswith(b"HTTP/1.1 101")
        stream.write(b"echo\n")
        assert stream.readline() == b"echo\n"


def test_the_pod_answers_expect_100_continue(router, model, replicas):
    model.set(group(replicas[0]))
    body = json.dumps(document(1)).encode()

    with connect(router, model) as stream:
        stream.write(b"POST /v2/models/m/infer HTTP/1.1\r\nHost: m\r\nExpect: 100-continue\r\n")
        stream.write(b"Content-Length: %d\r\n\r\n" % len(body))
        assert read_head(stream).startswith(b"HTTP/1.1 100")
        stream.write(body)
        assert read_head(stream).startswith(b"HTTP/1.1 200")


def test_a_malformed_request_reaches_no_pod(router, model, pods):
    model.set(group(pods[0]))

    with connect(router, model) as stream:
        stream.write(b"POST / HTTP/1.1\r\nContent-Length: many\r\n\r\n")
        assert read_head(stream).startswith(b"HTTP/1.1 400")
    assert not pods[0].received


def test_a_pod_may_have_an_ipv6_address(model):
    with CustomPod("::1") as pod:
        port = pod.server_address[1]
        model.set(group(pod, http_port=port, probe_port=port, grpc_port=port))

        assert model.post().text == "::1"
