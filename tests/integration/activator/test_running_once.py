"""The real activator before the real server: it repeats only a request that has not run."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import requests
from tritonclient.grpc import service_pb2, service_pb2_grpc

from npuserve_runtime.contract import refusals
from tests.support.activator import HOST, running_activator
from tests.support.athenaserving import aiges_python, envelope
from tests.support.pipelines import write_pipeline
from tests.support.server import serving, wait_for

pytestmark = pytest.mark.xdist_group("running once")

# Each request writes its number to `orders`. The stage waits while the file `closed` is there.
SHOP = """
    class Slow(PythonStage):
        def forward(self, x):
            while (self.directory / "closed").exists():
                time.sleep(0.01)
            return x

    class P(Pipeline):
        inputs, outputs = [Tensor("x", "INT32", [1])], [Tensor("y", "INT32", [1])]

        def __init__(self):
            self.slow = Slow()

        def order(self, number):
            with open(self.directory / "orders", "a") as orders:
                print(number, file=orders)

        def forward(self, x):
            if x[0, 0] > 0:
                self.order(x[0, 0])
            if x[0, 0] == 13:
                os._exit(1)
            return self.slow(x)

        def preprocess(self, request):
            self.order(request.text())
            return np.zeros((1, 1), np.int32)

        @route("/infer", methods=["POST"])
        def order_and_infer(self, request):
            return self.infer(self.preprocess(request))

        @route("/refuse", methods=["POST"])
        def order_and_refuse(self, request):
            self.order(request.text())
            return Response("sold out", status=503)
"""
WRAPPER = """
from aiges.sdk import StringBodyField, WrapperBase
from npuserve_runtime.sdk.errors import Busy

class In:
    text = StringBodyField(key="text")

class Out:
    accept1 = StringBodyField(key="loud")

class Wrapper(WrapperBase):
    serviceId, version = "shop", "v1"
    requestCls, responseCls = In(), Out()

    def wrapperInit(self, config):
        return 0

    def wrapperOnceExec(self, params, reqData):
        with open("orders", "a") as orders:
            print(1, file=orders)
        raise Busy("no room for images")
"""


@pytest.fixture(scope="module")
def activator():
    with running_activator() as running:
        yield running


def shop(folder, **batching):
    handler = write_pipeline(folder, SHOP)
    return serving(folder, {"runtime": {"handler": handler}, "batching": batching})


def route_to(activator, server, wake_timeout=5):
    port = activator.add(wake_timeout=wake_timeout)
    activator.wake(port, server.http, server.grpc)
    return port


def orders(folder):
    path = folder / "orders"
    return list(map(int, path.read_text().split())) if path.exists() else []


def outcome(response):
    return response.status_code, refusals.HEADER in response.headers


def over_http(port, number, **headers):
    tensor = {"name": "x", "datatype": "INT32", "shape": [1, 1], "data": [number]}
    url = f"http://{HOST}:{port}/v2/models/m/infer"
    return outcome(requests.post(url, json={"inputs": [tensor]}, headers=headers, timeout=60))


def over_asgi(port, number):
    """The fast path leaves a request with an encoding alone."""
    return over_http(port, number, **{"content-encoding": "identity"})


def over_grpc(port, number):
    request = service_pb2.ModelInferRequest(model_name="m")
    request.inputs.add(name="x", datatype="INT32", shape=[1, 1]).contents.int_contents.append(
        number
    )
    with grpc.insecure_channel(f"{HOST}:{port + 1}") as channel:
        call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer.future(request, 60)
        status = {grpc.StatusCode.OK: 200, grpc.StatusCode.UNAVAILABLE: 503}[call.code()]
        return status, refusals.HEADER in dict(call.trailing_metadata())


def to_path(path):
    def send(port, number):
        return outcome(requests.post(f"http://{HOST}:{port}{path}", str(number), timeout=60))

    return send


def test_a_request_that_is_refused_after_it_began_runs_once(activator, tmp_path):
    senders = [over_http, over_asgi, over_grpc, *map(to_path, ["/", "/infer", "/refuse"])]
    with shop(tmp_path, timeout="300ms") as server, ThreadPoolExecutor() as pool:
        port = route_to(activator, server)
        (tmp_path / "closed").touch()
        first = pool.submit(over_http, port, 1)
        wait_for(lambda: orders(tmp_path) and not server.metric("npuserve_queue_depth"))

        outcomes = [send(port, number) for number, send in enumerate(senders, 2)]

        (tmp_path / "closed").unlink()
        assert orders(tmp_path) == [1, 2, 3, 4, 5, 6, 7]
        assert outcomes == [(503, True)] * len(senders)
        assert first.result() == (200, False)


def test_a_burst_that_overflows_the_first_queue_is_held_again(activator, tmp_path):
    senders = [over_http, over_asgi, over_grpc] * 2
    with shop(tmp_path, maxQueueSize=1) as server, ThreadPoolExecutor(len(senders)) as pool:
        port = activator.add()
        (tmp_path / "closed").touch()
        answers = [pool.submit(send, port, number) for number, send in enumerate(senders, 1)]
        activator.wait_until_held(port, len(senders))
        activator.wake(port, server.http, server.grpc)
        wait_for(lambda: server.metric("npuserve_requests_total") >= len(senders))

        (tmp_path / "closed").unlink()

        assert [each.result() for each in answers] == [(200, False)] * len(senders)
        assert sorted(orders(tmp_path)) == [1, 2, 3, 4, 5, 6]


def test_a_call_whose_pod_dies_under_it_goes_to_no_other(activator, tmp_path):
    with shop(tmp_path) as one, shop(tmp_path) as other:
        port = activator.add(wake_timeout=5)
        activator.wake(port, one.http, one.grpc, other.grpc)

        assert over_grpc(port, 13) == (503, True)
        assert orders(tmp_path) == [13]


def test_a_wrapper_that_finds_no_room_runs_once(activator, tmp_path):
    (tmp_path / "wrapper.py").write_text(WRAPPER)
    with serving(tmp_path, {"runtime": {"python": str(aiges_python())}}) as server:
        url = f"http://{HOST}:{route_to(activator, server)}"
        body = envelope("shop", {"text": ("text", b"one")}, {"loud": "text"})
        answer = requests.post(url, json=body, timeout=60)

    assert orders(tmp_path) == [1]
    assert (*outcome(answer), answer.json()["header"]["code"]) == (503, True, 10002)
