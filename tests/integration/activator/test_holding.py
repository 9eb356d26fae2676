"""The real activator, in front of the real built-in server."""

import gzip
import http.client
import json
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import requests
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from hack.common import free_port
from tests.support import tiny_models
from tests.support.activator import HOST, Switch, running_activator
from tests.support.load import request_body
from tests.support.server import serving, wait_for

pytestmark = pytest.mark.xdist_group("activator")

KEY = {"x-api-key": "sesame"}
INFER = "/v2/models/m/infer"
MEBIBYTE = 1 << 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = tiny_models.affine(tmp_path_factory.mktemp("m") / "model.onnx")
    spec = {"batching": {"maxBatchSize": 400_000}}
    with serving(model, spec, env={"NPUSERVE_API_KEY": KEY["x-api-key"]}) as running:
        yield running


@pytest.fixture(scope="module")
def activator():
    limits = ["--max-requests=6", "--max-requests-per-model=4", "--max-mebibytes-per-model=8"]
    with running_activator(*limits) as running:
        yield running


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as threads:
        yield threads


def post(port, value=1.0, **options):
    options = {"json": request_body(value), "headers": KEY, "timeout": 120} | options
    return requests.post(f"http://{HOST}:{port}{INFER}", **options)


def tensor(rows=1):
    return triton.InferInput("x", [rows, 4], "FP32").set_data_from_numpy(np.ones((rows, 4), "f4"))


def grpc_client(port):
    return triton.InferenceServerClient(f"{HOST}:{port + 1}")


def call(port, model="m", rows=1, headers=KEY):
    with grpc_client(port) as client:
        return client.infer(model, [tensor(rows)], headers=headers).as_numpy("y")


def test_requests_on_both_protocols_are_held_and_then_answered(activator, server, pool):
    port = activator.add()
    posts = [pool.submit(post, port, value) for value in (1.0, 2.0)]
    # The second is larger than a flow control window, and than gRPC's default limit.
    calls = [pool.submit(call, port, rows=rows) for rows in (1, 300_000)]
    activator.wait_until_held(port, 4)

    activator.wake(port, server.http, server.grpc)

    answers = [each.result() for each in posts]
    assert [answer.json()["outputs"][0]["data"][0] for answer in answers] == [3, 5]
    assert {answer.headers["Connection"] for answer in answers} == {"close"}
    assert [each.result().sum() for each in calls] == [12, 12 * 300_000]
    assert activator.demand(port) == {"held": 0, "requests": 4}


def test_the_servers_own_errors_and_encodings_pass_through(activator, server):
    port = activator.add()
    activator.wake(port, server.http, server.grpc)
    body = gzip.compress(json.dumps(request_body()).encode())
    encodings = {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"}

    chunked = post(port, json=None, data=iter([body[:9], body[9:]]), headers=KEY | encodings)
    assert chunked.json()["outputs"][0]["data"] == [3] * 4
    assert post(port, headers={"x-api-key": "wrong"}).status_code == 401
    with pytest.raises(InferenceServerException, match=r"NOT_FOUND.*unknown model"):
        call(port, model="other")


def test_a_stream_is_held_and_outlives_its_route(activator, server):
    port, answers = activator.add(), queue.Queue()
    with grpc_client(port) as client:
        client.start_stream(lambda result, error: answers.put(error or result), headers=KEY)
        client.async_stream_infer("m", [tensor()])
        activator.wait_until_held(port, 1)
        activator.wake(port, server.http, server.grpc)
        assert answers.get(timeout=60).as_numpy("y").sum() == 12

        activator.remove(port)
        client.async_stream_infer("m", [tensor(2)])
        assert answers.get(timeout=60).as_numpy("y").sum() == 24
    with pytest.raises(requests.ConnectionError):
        post(port)


def test_busy_grpc_callers_move_to_the_pod_before_the_port_closes(activator, server, pool):
    port, answers, stop = activator.add(), [], threading.Event()
    activator.wake(port, server.http, server.grpc)

    def keep_calling(client):
        while not stop.wait(0.005):
            answers.append(client.infer("m", [tensor()], headers=KEY))

    def has_left_the_path():
        passed, answered = activator.demand(port)["requests"], len(answers)
        wait_for(lambda: len(answers) > answered + 20 or any(each.done() for each in callers))
        return activator.demand(port)["requests"] == passed

    with (
        Switch(f"{HOST}:{port + 1}") as service,
        triton.InferenceServerClient(service.address) as client,
    ):
        callers = [pool.submit(keep_calling, client) for _ in range(4)]
        try:
            wait_for(lambda: activator.demand(port)["requests"])
            service.target = server.grpc
            wait_for(has_left_the_path)
            activator.remove(port)
        finally:
            stop.set()
        for caller in callers:
            caller.result()


def test_probes_and_callers_without_a_key_wake_nothing(activator):
    port = activator.add(needs_api_key=True, probe_paths=["/status"])
    url = f"http://{HOST}:{port}"
    for path in "/v2/health/live", "/v2/models/m/versions/1/ready", "/metrics", "/status":
        assert requests.get(url + path, timeout=60).status_code == 200
    assert requests.get(url, headers={"User-Agent": "kube-probe/1.34"}, timeout=60).ok
    with grpc_client(port) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("m")
    with grpc.insecure_channel(f"{HOST}:{port + 1}") as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"

    assert post(port, headers={}).status_code == 401
    with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
        call(port, headers=None)
    assert activator.demand(port) == {"held": 0, "requests": 0}


def assert_refused(answer, saying):
    assert answer.status_code == 503
    assert int(answer.headers["Retry-After"]) > 0
    assert saying in answer.json()["error"]


def test_the_count_is_bounded_for_each_model_and_in_all(activator, server, pool):
    first, second = activator.add("first"), activator.add("second")
    held = [pool.submit(post, first) for _ in range(4)]
    activator.wait_until_held(first, 4)
    assert_refused(post(first), "too many")
    with pytest.raises(InferenceServerException, match=r"UNAVAILABLE.*too many"):
        call(first)

    held += [pool.submit(post, second) for _ in range(2)]
    activator.wait_until_held(second, 2)
    assert_refused(post(second), "too many")

    for port in first, second:
        activator.wake(port, server.http)
    assert [each.result().status_code for each in held] == [200] * 6


@pytest.mark.parametrize("is_chunked", [False, True])
def test_bytes_are_bounded_and_given_back(activator, server, pool, is_chunked):
    port = activator.add()
    body = json.dumps(request_body()).encode() + b" " * (5 * MEBIBYTE)

    def large():
        return post(port, json=None, data=iter([body]) if is_chunked else body)

    held = pool.submit(large)
    activator.wait_until_held(port, 1)
    assert_refused(large(), "too large")

    activator.wake(port, server.http)
    assert held.result().ok
    assert large().ok


def test_time_is_bounded_also_for_a_body_that_never_comes(activator):
    port = activator.add(wake_timeout=0.3)
    assert_refused(post(port), "within 0.3 s")
    with pytest.raises(InferenceServerException, match=r"UNAVAILABLE.*within 0.3 s"):
        call(port)
    with socket.create_connection((HOST, port), timeout=60) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\nHost: m\r\nContent-Length: 9\r\n\r\n")
        assert connection.recv(64).startswith(b"HTTP/1.1 503")


def test_a_caller_that_gives_up_frees_its_place(activator):
    port = activator.add()
    connection = http.client.HTTPConnection(HOST, port)
    connection.request("POST", INFER, b"{}")
    with grpc.insecure_channel(f"{HOST}:{port + 1}") as channel:
        waiting = channel.unary_unary("/any.Service/Method").future(b"")
        activator.wait_until_held(port, 2)
        connection.close()
        waiting.cancel()
        activator.wait_until_held(port, 0)


def test_a_pod_that_has_gone_costs_no_request(activator, server, pool):
    port = activator.add()
    held = [pool.submit(post, port), pool.submit(call, port)]
    activator.wait_until_held(port, 2)
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        gone = f"{HOST}:{closed.getsockname()[1]}"
        activator.wake(port, gone, gone)
        # The gRPC call stops counting as held while it tries to connect.
        wait_for(lambda: activator.demand(port)["held"] < 2)
        activator.wake(port, server.http, server.grpc)
        assert held[0].result().ok
        assert held[1].result().sum() == 12


def test_a_request_cannot_choose_where_it_goes(activator, server):
    port = activator.add()
    activator.wake(port, server.http)
    with socket.create_server((HOST, free_port())) as bystander:
        elsewhere = f"{HOST}:{bystander.getsockname()[1]}"
        connection = http.client.HTTPConnection(HOST, port, timeout=60)
        connection.request("GET", f"http://{elsewhere}/v2/models/m", headers=KEY)
        assert json.load(connection.getresponse())["name"] == "m"
        bystander.setblocking(False)
        with pytest.raises(BlockingIOError):
            bystander.accept()


def test_a_route_that_is_withdrawn_refuses_what_it_held(activator, pool):
    port = activator.add()
    held = pool.submit(post, port)
    activator.wait_until_held(port, 1)
    activator.remove(port)
    assert_refused(held.result(), "no longer held")


def test_an_activator_that_is_told_to_stop_first_answers_what_it_holds(server, pool):
    with running_activator("--linger-seconds=0") as activator:
        port = activator.add()
        held = [pool.submit(post, port), pool.submit(call, port)]
        activator.wait_until_held(port, 2)
        activator.process.terminate()
        wait_for(lambda: activator.report()["is_leaving"])

        activator.wake(port, server.http, server.grpc)

        assert held[0].result().ok
        assert held[1].result().sum() == 12
        assert activator.process.wait(timeout=60) == 0
