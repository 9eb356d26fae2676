"""The real activator, in front of a pod that turns requests away."""

import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import requests

from npuserve_runtime.contract import refusals
from tests.support.activator import HOST, running_activator
from tests.support.server import wait_for

pytestmark = pytest.mark.xdist_group("activator")

SERVICE = "/inference.GRPCInferenceService"
MEBIBYTE = 1 << 20


class Pod(grpc.GenericRpcHandler):
    """Echoes each request, unless it is busy."""

    def __init__(self):
        self.is_busy, self.reads_first, self.tries = True, True, 0
        self.http = self.grpc = None
        self.refusal = "busy"

    def service(self, details):
        def answer(messages, context):
            self.tries += 1
            is_busy = self.is_busy
            message = next(messages) if self.reads_first or not is_busy else None
            if is_busy:
                context.abort(grpc.StatusCode.UNAVAILABLE, self.refusal)
            yield message

        return grpc.stream_stream_rpc_method_handler(answer)


@pytest.fixture
def pod():
    pod = Pod()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            pod.tries += 1
            status, body = (503, pod.refusal.encode()) if pod.is_busy else (200, body)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer((HOST, 0), Handler) as web, ThreadPoolExecutor() as pool:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        server = grpc.server(pool, handlers=[pod])
        pod.http = f"{HOST}:{web.server_port}"
        pod.grpc = f"{HOST}:{server.add_insecure_port(f'{HOST}:0')}"
        server.start()
        yield pod
        server.stop(None).wait()
        web.shutdown()


@pytest.fixture(scope="module")
def activator():
    with running_activator("--max-mebibytes-per-model=3") as running:
        yield running


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as threads:
        yield threads


def post(port, body=b"x", path="/v2/models/m/infer"):
    return requests.post(f"http://{HOST}:{port}{path}", data=body, timeout=60)


def post_for_body(port, body):
    answer = post(port, body)
    answer.raise_for_status()
    return answer.content


def call(port, body=b"x", method=f"{SERVICE}/ModelInfer"):
    with grpc.insecure_channel(f"{HOST}:{port + 1}") as channel:
        return channel.unary_unary(method)(body, timeout=60)


@pytest.mark.parametrize(
    ("send", "reads_first"), [(post_for_body, True), (call, True), (call, False)]
)
def test_a_request_is_held_again_until_the_pod_takes_it(activator, pod, pool, send, reads_first):
    port, body = activator.add(), bytes(range(256)) * 8192
    # The second round fits only if the first gave its bytes back.
    for _ in range(2):
        pod.is_busy, pod.reads_first, pod.tries = True, reads_first, 0
        answer = pool.submit(send, port, body)
        activator.wake(port, pod.http, pod.grpc)
        wait_for(lambda answer=answer: pod.tries >= 3 or answer.done())
        assert not answer.done(), answer.exception()
        assert activator.demand(port)["held"] == 1

        pod.is_busy = False

        assert answer.result() == body
        activator.wait_until_held(port, 0)


def test_calls_that_the_pod_ends_while_they_are_being_sent_are_all_held_again(activator, pod, pool):
    port, body = activator.add(), bytes(2 * MEBIBYTE)
    activator.wake(port, pod.http, pod.grpc)
    # The pod's refusal overtakes the write about one time in four.
    for _ in range(20):
        pod.is_busy, pod.reads_first, pod.tries = True, False, 0
        answer = pool.submit(call, port, body)
        wait_for(lambda: pod.tries)
        pod.is_busy = False
        assert answer.result() == body


def test_the_tries_end_at_the_wake_timeout(activator, pod):
    port = activator.add(wake_timeout=1)
    activator.wake(port, pod.http, pod.grpc)

    answer = post(port)
    assert (answer.status_code, answer.headers["Retry-After"]) == (503, "5")
    with pytest.raises(grpc.RpcError, match="within 1 s"):
        call(port)


def test_the_tries_end_when_the_route_is_withdrawn(activator, pod, pool):
    port = activator.add()
    activator.wake(port, pod.http)
    answer = pool.submit(post, port)
    wait_for(lambda: pod.tries)
    activator.remove(port)
    assert "no longer held" in answer.result().text


def test_what_is_unsafe_or_futile_to_repeat_is_sent_once(activator, pod):
    port = activator.add()
    activator.wake(port, pod.http, pod.grpc)

    assert post(port, path="/v2/repository/models/m/load").status_code == 503
    for method in f"{SERVICE}/ModelStreamInfer", "/shop.Orders/Place":
        with pytest.raises(grpc.RpcError, match="busy"):
            call(port, method=method)
    assert pod.tries == 3


def test_a_refusal_whose_message_says_that_it_may_have_run_is_passed_on(activator, pod):
    port, pod.refusal = activator.add(), f"no room {refusals.NOTE}"
    activator.wake(port, pod.http, pod.grpc)

    answer = post(port)
    assert (answer.status_code, answer.text) == (503, pod.refusal)
    with pytest.raises(grpc.RpcError, match="no room"):
        call(port)
    assert pod.tries == 2


def test_a_call_that_there_is_no_space_to_keep_gets_one_try(activator, pod):
    port, body = activator.add(), bytes(3 * MEBIBYTE - 1024)
    activator.wake(port, pod.http, pod.grpc)

    with pytest.raises(grpc.RpcError, match="too large"):
        call(port, body)
    pod.is_busy = False
    assert call(port, body) == body
    assert pod.tries == 2
