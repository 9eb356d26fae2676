"""What real clients see of the activator, in front of a pod that shows what reached it."""

import http.server
import json
import queue
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
import requests
from grpc_reflection.v1alpha import reflection, reflection_pb2, reflection_pb2_grpc

from tests.support.activator import HOST, running_activator
from tests.support.server import wait_for

pytestmark = pytest.mark.xdist_group("activator")

INFER = "/inference.GRPCInferenceService/ModelInfer"
TRACE = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
NEW_ID = re.compile("[0-9a-f]{32}")
NO_DEMAND = {"held": 0, "requests": 0}


class HttpPod(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.send_response(201)
        if self.path == "/cut":
            self.send_header("Content-Length", "100000")
        self.end_headers()
        self.wfile.write(json.dumps([self.command, self.path, body, headers]).encode())

    do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_GET


class GrpcPod(grpc.GenericRpcHandler):
    def __init__(self):
        self.refusals = 0

    def service(self, details):
        def answer(message, context):
            if message == b"refuse twice" and self.refusals < 2:
                self.refusals += 1
                context.abort(grpc.StatusCode.UNAVAILABLE, "busy")
            seen = dict(context.invocation_metadata()) | {"seconds": context.time_remaining()}
            return json.dumps(seen).encode()

        is_ours = "reflection" not in details.method
        return grpc.unary_unary_rpc_method_handler(answer) if is_ours else None


@pytest.fixture(scope="module")
def pod():
    with http.server.ThreadingHTTPServer((HOST, 0), HttpPod) as web, ThreadPoolExecutor() as pool:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        server = grpc.server(pool, handlers=[GrpcPod()])
        reflection.enable_server_reflection([reflection.SERVICE_NAME], server)
        port = server.add_insecure_port(f"{HOST}:0")
        server.start()
        yield SimpleNamespace(http=f"{HOST}:{web.server_port}", grpc=f"{HOST}:{port}")
        server.stop(None).wait()
        web.shutdown()


@pytest.fixture(scope="module")
def activator(tmp_path_factory):
    path = tmp_path_factory.mktemp("activator") / "log"
    with path.open("w") as log, running_activator("--stall-seconds=2", log=log) as running:
        running.log = path.read_text
        yield running


@pytest.fixture
def awake(activator, pod):
    port = activator.add(is_builtin=True, has_handler=True)
    activator.wake(port, pod.http, pod.grpc)
    return port


def ask(port, path="/", method="GET", **options):
    return requests.request(method, f"http://{HOST}:{port}{path}", timeout=60, **options)


def channel_to(port, options=()):
    return grpc.insecure_channel(f"{HOST}:{port + 1}", options)


def failure(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value


def test_health_has_a_body_and_needs_no_key(activator):
    port = activator.add(needs_api_key=True, is_builtin=True, has_handler=True)
    for path, body in {
        "/": {"status": "alive", "ready": True},
        "/v2/health/live": {"live": True},
        "/v2/health/ready": {"ready": True},
        "/v2/models/m/versions/2/ready": {"name": "m", "ready": True},
        "/v1/models/m": {"name": "m", "ready": True},
    }.items():
        answer = ask(port, path)
        assert answer.json() == body
        assert NEW_ID.fullmatch(answer.headers["X-Request-Id"])
    assert ask(port, "/metrics").text == ""
    assert activator.demand(port) == NO_DEMAND


@pytest.mark.parametrize(
    ("route", "path", "agent", "reaches_the_pod"),
    [
        ({"is_builtin": True}, "/", "curl/8", False),
        ({"is_builtin": True, "has_handler": True}, "/", "curl/8", True),
        ({"is_builtin": True, "has_handler": True}, "/", "ELB-HealthChecker/2.0", False),
        ({}, "/", "curl/8", True),
        ({}, "/", "GoogleHC/1.0", False),
        ({}, "/v1/models/m", "curl/8", True),
    ],
)
def test_a_users_own_route_is_not_hidden(activator, pod, route, path, agent, reaches_the_pod):
    port = activator.add(**route)
    activator.wake(port, pod.http)
    answer = ask(port, path, headers={"User-Agent": agent})
    assert answer.status_code == (201 if reaches_the_pod else 200)
    wait_for(lambda: activator.demand(port)["requests"] == reaches_the_pod)


def test_any_method_and_path_pass_through(awake):
    calls = [(each, "/items/a%2Fb?q=1") for each in ("GET", "PUT", "PATCH", "DELETE", "OPTIONS")]
    for method, path in [*calls, ("POST", "/v1/models/m:predict")]:
        assert ask(awake, path, method, data="body").json()[:3] == [method, path, "body"]


@pytest.mark.parametrize(
    ("given", "is_kept"), [("a-1", True), ("x" * 200, True), ("x" * 201, False), ("a b", False)]
)
def test_the_id_and_the_trace_reach_the_pod(awake, given, is_kept):
    headers = TRACE | {"x-request-id": given}
    with channel_to(awake) as channel:
        by_grpc = json.loads(channel.unary_unary(INFER)(b"", metadata=tuple(headers.items())))
    for seen in by_grpc, ask(awake, headers=headers).json()[3]:
        assert seen["traceparent"] == TRACE["traceparent"]
        assert seen["x-request-id"] == given if is_kept else NEW_ID.fullmatch(seen["x-request-id"])


@pytest.mark.parametrize(
    ("route", "status", "code"),
    [
        ({"needs_api_key": True}, 401, "UNAUTHENTICATED"),
        ({"wake_timeout": 0.1}, 503, "UNAVAILABLE"),
    ],
)
def test_a_refusal_and_its_log_line_name_the_request(activator, route, status, code):
    port = activator.add(**route)
    answer = ask(port, method="POST", headers={"X-Request-Id": f'"{status}'})
    assert (answer.status_code, answer.headers["X-Request-Id"]) == (status, f'"{status}')
    with channel_to(port) as channel:
        error = failure(channel.unary_unary(INFER), b"")
    new_id = dict(error.trailing_metadata())["x-request-id"]
    assert error.code().name == code
    assert NEW_ID.fullmatch(new_id)

    lines = [json.loads(line) for line in activator.log().splitlines() if "request_id" in line]
    logged = {line["request_id"]: line["status"] for line in lines}
    assert (logged[f'"{status}'], logged[new_id]) == (status, code)


@pytest.mark.parametrize("allowed", ["https://app.example", "*"])
def test_a_preflight_needs_no_key_and_wakes_nothing(activator, allowed):
    port = activator.add(needs_api_key=True, cors_origins=[allowed])
    origin = {"Origin": "https://app.example"}
    asking = {"Access-Control-Request-Method": "PUT", "Access-Control-Request-Headers": "x-api-key"}

    answer = ask(port, method="OPTIONS", headers=origin | asking)
    assert answer.status_code == 204
    assert answer.headers["Access-Control-Allow-Methods"] == "*"
    assert answer.headers["Access-Control-Allow-Headers"] == "*, authorization"
    refused = ask(port, method="PUT", headers=origin)
    assert refused.status_code == 401
    assert {each.headers["Access-Control-Allow-Origin"] for each in (answer, refused)} == {allowed}

    other = ask(port, method="OPTIONS", headers=asking | {"Origin": "https://other.example"})
    assert other.status_code == 204
    assert ("Access-Control-Allow-Origin" in other.headers) == (allowed == "*")
    assert activator.demand(port) == NO_DEMAND


def test_a_retry_policy_retries_the_activators_errors_and_the_pods(activator, pod):
    policy = {"maxAttempts": 4, "initialBackoff": "0.01s", "maxBackoff": "0.01s"}
    policy |= {"backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}
    config = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": policy}]})
    port = activator.add("retried", wake_timeout=1)
    with channel_to(port, [("grpc.service_config", config)]) as channel:
        call = channel.unary_unary("/shop.Orders/Place").future(b"refuse twice", timeout=60)
        wait_for(lambda: re.search("model retried is waking", activator.log()))
        activator.wake(port, pod.http, pod.grpc)
        assert json.loads(call.result())
    wait_for(lambda: activator.demand(port)["requests"] == 4)


def test_a_deadline_ends_the_wait_and_reaches_the_pod(activator, pod):
    port = activator.add()
    with channel_to(port) as channel:
        infer = channel.unary_unary(INFER)
        assert failure(infer, b"", timeout=0.5).code() == grpc.StatusCode.DEADLINE_EXCEEDED
        activator.wait_until_held(port, 0)
        activator.wake(port, pod.http, pod.grpc)
        assert 0 < json.loads(infer(b"", timeout=60))["seconds"] < 62


def test_reflection_passes_through_question_by_question(awake):
    questions = queue.Queue()
    with channel_to(awake) as channel:
        stub = reflection_pb2_grpc.ServerReflectionStub(channel)
        answers = stub.ServerReflectionInfo(iter(questions.get, None), timeout=60)
        questions.put(reflection_pb2.ServerReflectionRequest(list_services=""))
        (service,) = next(answers).list_services_response.service
        questions.put(reflection_pb2.ServerReflectionRequest(file_containing_symbol=service.name))
        assert next(answers).file_descriptor_response.file_descriptor_proto
        questions.put(None)
        assert list(answers) == []


def test_an_upload_that_stalls_at_any_point_ends(activator, pod):
    asleep, port, never = activator.add(), activator.add(wake_timeout=1), threading.Event()
    activator.wake(port, pod.http, pod.grpc)
    with (
        socket.create_connection((HOST, asleep), timeout=60) as in_head,
        socket.create_connection((HOST, asleep), timeout=60) as in_body,
        channel_to(port) as channel,
    ):
        in_head.sendall(b"POST / HTTP/1.1\r\nHost")
        in_body.sendall(b"POST / HTTP/1.1\r\nHost: m\r\nContent-Length: 9\r\n\r\nhalf")
        methods = INFER, "/grpc.health.v1.Health/Check"
        calls = [channel.stream_unary(each).future(iter(never.wait, True)) for each in methods]
        try:
            assert in_head.recv(64) == b""
            assert in_body.recv(64).startswith(b"HTTP/1.1 408")
            assert ["did not come" in call.exception(60).details() for call in calls] == [True] * 2
        finally:
            never.set()


def test_an_answer_that_the_pod_cuts_short_is_not_passed_off_as_whole(activator, awake):
    with pytest.raises(requests.RequestException):
        ask(awake, "/cut", headers={"X-Request-Id": "cut-short"})
    assert "cut-short" in activator.log()
