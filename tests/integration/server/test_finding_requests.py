"""A request's id, its line in the log, the time of its steps, and its trace."""

import http.client
import http.server
import queue
import re
import socket
import subprocess
import sys

import grpc
import pytest
import requests
from tritonclient.grpc import InferenceServerClient, service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests.support.collectors import grpc_collector, http_collector
from tests.support.gated_model import GatedModel, document, grpc_inputs, post
from tests.support.server import serving, wait_for

INFER = "/v2/models/m/infer"
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
LEFT = {"x-request-id": "left"}
ECHO = """
import logging
from npuserve_runtime import Handler, Tensor

class Echo(Handler):
    inputs = outputs = [Tensor("x", "INT32", [1])]

    def preprocess(self, request):
        logging.warning("got %s", request.text())
        raise ValueError(request.text())

    def predict(self, inputs):
        return inputs
"""


def lines_of(server, request_id):
    return [line for line in server.log().splitlines() if request_id in line]


def request_line(server, request_id):
    """Its kind and fields."""
    (line,) = wait_for(lambda: [x for x in lines_of(server, request_id) if " status=" in x])
    kind = re.search(r"\] (\w+) status=", line)[1]
    return kind, dict(re.findall(r'(\w+)=("(?:\\.|[^"])*"|\S+)', line))


def milliseconds(text):
    return float(text.removesuffix("ms"))


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    return GatedModel(tmp_path_factory.mktemp("gated"))


@pytest.fixture(scope="module")
def server(gated):
    with serving(gated.folder, gated.spec(), {"NPUSERVE_SLOW_REQUEST": "1h"}) as server:
        yield server


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", INFER, document(1)),
        ("POST", INFER, document(-1)),
        ("POST", "/", 1),
        ("POST", "/nowhere", 1),
        ("GET", "/v2/health/ready", None),
        ("GET", "/v2/models/m", None),
    ],
)
def test_every_http_answer_has_the_callers_id_or_a_new_one(server, method, path, body):
    def answered_id(offered):
        headers = {"X-Request-Id": offered}
        answer = requests.request(method, server.url + path, json=body, headers=headers)
        return answer.headers["X-Request-Id"]

    made = [answered_id(offered) for offered in (None, None, "two words", "é", "x" * 201)]
    assert all(re.fullmatch("[0-9a-f]{32}", each) for each in made)
    assert len(set(made)) == len(made)
    assert answered_id("order-17/a=b") == "order-17/a=b"


@pytest.mark.parametrize(
    "sent",
    [
        b"nonsense\r\n\r\n",
        "GET /é HTTP/1.1\r\nhost: m\r\n\r\n".encode(),
        b"POST / HTTP/1.1\r\nhost: m\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n",
        b"HEAD / HTTP/1.1\r\nhost: m\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n",
    ],
)
def test_malformed_http_is_refused_with_an_id_and_no_traceback(server, sent):
    tracebacks = server.log().count("Traceback")
    host, port = server.http.split(":")
    with socket.create_connection((host, port), timeout=60) as connection:
        connection.sendall(sent)
        with http.client.HTTPResponse(connection) as answer:
            answer.begin()
            assert (answer.status, b"not valid HTTP" in answer.read()) == (400, True)
    assert request_line(server, answer.headers["x-request-id"])[0] == "refused"
    assert post(server, 1).ok
    assert server.log().count("Traceback") == tracebacks


@pytest.mark.parametrize("padding", [0, 500_000], ids=["small", "large"])
def test_every_grpc_answer_has_the_callers_id_or_a_new_one(server, padding):
    request = service_pb2.ModelInferRequest(
        model_name="m", id="x" * padding, raw_input_contents=[bytes(4)]
    )
    request.inputs.add(name="x", datatype="INT32", shape=[1, 1])
    mine = [("x-request-id", "mine")]
    with grpc.insecure_channel(server.grpc) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        _, call = stub.ModelInfer.with_call(request)
        assert len(dict(call.initial_metadata())["x-request-id"]) == 32
        stream = stub.ModelStreamInfer(iter([request]), metadata=mine)
        assert dict(stream.initial_metadata())["x-request-id"] == "mine"
        assert not next(stream).error_message
        request.model_name = "other"
        failed = stub.ModelInfer.future(request, metadata=mine)
        assert dict(failed.trailing_metadata())["x-request-id"] == "mine"


def test_a_failed_request_and_its_traceback_are_found_by_its_id(server):
    with InferenceServerClient(server.grpc) as client, pytest.raises(InferenceServerException):
        client.infer("m", grpc_inputs(-2), request_id="order 17", headers={"x-request-id": "rpc"})
    for request_id in "[rpc]", post(server, -2, id="order 17").headers["x-request-id"]:
        kind, fields = request_line(server, request_id)
        assert (kind, fields["status"], fields["body_id"]) == ("failed", "500", '"order 17"')
        assert {"total", "queue", "device"} <= fields.keys()
        assert any("ZeroDivisionError: a bug" in line for line in lines_of(server, request_id))
        assert any('handler.py", line' in line for line in lines_of(server, request_id))


def test_by_default_a_good_request_is_not_logged(server):
    good, bad = (post(server, value).headers["x-request-id"] for value in (1, -1))
    assert request_line(server, bad)[0] == "refused"
    assert not lines_of(server, good)


def test_a_slow_request_is_logged_and_counted_with_the_step_that_took_the_time(gated, pool):
    with serving(gated.folder, gated.spec(), {"NPUSERVE_SLOW_REQUEST": "100ms"}) as server:
        running = gated.occupy(server, pool)
        waiting = pool.submit(requests.post, server.url, data="4", timeout=60)
        wait_for(lambda: server.metric("npuserve_queue_depth") == 1)
        with pytest.raises(requests.Timeout):
            requests.post(server.url + INFER, json=document(5), headers=LEFT, timeout=0.3)
        left = request_line(server, "[left]")
        gated.open_gate()
        ran, waited = (
            request_line(server, each.result().headers["x-request-id"])
            for each in (running, waiting)
        )
        assert [ran[0], waited[0], left[0], left[1]["status"]] == ["slow", "slow", "refused", "499"]
        assert milliseconds(ran[1]["device"]) > 250
        assert milliseconds(waited[1]["queue"]) > 250
        assert {"preprocess", "device", "postprocess"} <= waited[1].keys()
        assert ("queue" in left[1], "device" in left[1]) == (True, False)

        def steps(suffix):
            name = f"npuserve_step_duration_seconds_{suffix}"
            names = ("preprocess", "queue", "device", "postprocess")
            return [server.metric(name, step=step) for step in names]

        assert steps("count") == [1, 3, 2, 1]
        assert steps("sum")[2] == pytest.approx(server.metric("npuserve_device_busy_seconds_total"))


def test_a_flood_of_failures_is_bounded_and_hides_no_other_kind(gated):
    with serving(gated.folder, gated.spec()) as server, requests.Session() as session:
        for value in [-1] * 300:
            post(server, value, session=session)
        request_line(server, post(server, -2).headers["x-request-id"])
        for value in [-2] * 300:
            post(server, value, session=session)
        log = server.log()
    for text in "refused status=400", "failed status=500", "Traceback":
        assert 50 <= log.count(text) <= 200


def test_the_access_log_has_every_request_but_the_probes(gated):
    with serving(gated.folder, gated.spec(), {"NPUSERVE_ACCESS_LOG": "true"}) as server:
        requests.get(f"{server.url}/v2/health/ready")
        with requests.Session() as session, InferenceServerClient(server.grpc) as client:
            assert client.is_server_ready()
            for value in [1, -1] * 60:
                post(server, value, session=session)
            client.infer("m", grpc_inputs(1))
            last = requests.get(f"{server.url}/v2/models/m").headers["x-request-id"]
        assert request_line(server, last)[1]["request"] == '"GET /v2/models/m"'
        assert server.log().count(" status=") == 122


def test_a_callers_text_cannot_forge_a_line_or_drive_a_terminal(tmp_path):
    (tmp_path / "handler.py").write_text(ECHO)
    text = "a\r\n2026-01-01 00:00:00,000 INFO forged\x1b[2J\u2028\x85%s"
    with serving(tmp_path, {"runtime": {"handler": "handler:Echo"}}) as server:
        for path in "/", "/%0D%0Aforged%1B[2J":
            answer = requests.post(server.url + path, data=text.encode())
            request_line(server, answer.headers["x-request-id"])
        log = server.log()
    forged = [line for line in log.splitlines() if "forged" in line]
    assert len(forged) >= 4
    assert all(re.search(r"\[[0-9a-f]{32}\] ", line) and line.isprintable() for line in forged)
    assert "\n2026-01-01" not in log


@pytest.mark.parametrize("collector", [http_collector, grpc_collector])
def test_the_callers_trace_is_continued_with_the_steps(gated, collector):
    exports = queue.SimpleQueue()
    sampled, unsampled = ({"traceparent": f"00-{TRACE}-{PARENT}-{flag}"} for flag in ("01", "00"))
    with (
        collector(exports) as variables,
        serving(gated.folder, gated.spec(), variables | {"OTEL_SERVICE_NAME": "ours"}) as server,
    ):
        requests.post(server.url, data="1", headers=sampled | {"x-request-id": "handled"})
        requests.post(server.url, data="1", headers=unsampled)
        requests.get(f"{server.url}/v2/health/ready", headers=sampled)
        with InferenceServerClient(server.grpc) as client, pytest.raises(InferenceServerException):
            client.infer("m", grpc_inputs(-2), headers=sampled | {"x-request-id": "broken"})
        assert request_line(server, "[broken]")[1]["trace"] == TRACE
        # The last spans are sent as the server stops.
        server.process.terminate()
        assert server.process.wait(60) == 0

    def attributes(owner):
        return {each.key: each.value.string_value for each in owner.attributes}

    resources = [each for _ in range(exports.qsize()) for each in exports.get().resource_spans]
    assert {attributes(each.resource)["service.name"] for each in resources} == {"ours"}
    spans = [span for each in resources for scope in each.scope_spans for span in scope.spans]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    handled, broken = (span for span in spans if span.parent_span_id.hex() == PARENT)
    assert [attributes(each)["npuserve.request_id"] for each in (handled, broken)] == [
        "handled",
        "broken",
    ]
    assert (handled.name, handled.status.code, broken.status.code) == ("infer m", 0, 2)
    steps = [span for span in spans if span.parent_span_id == handled.span_id]
    assert [step.name for step in steps if step.name != "queue"] == [
        "preprocess",
        "device",
        "postprocess",
    ]
    assert "queue" in [step.name for step in steps]
    times = [
        time for step in steps for time in (step.start_time_unix_nano, step.end_time_unix_nano)
    ]
    assert handled.start_time_unix_nano <= times[0] <= times[-1] <= handled.end_time_unix_nano
    assert times == sorted(times)


def test_neither_an_absent_collector_nor_malformed_trace_headers_disturb_the_server(gated):
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "NOISE", "baggage": "NOISE"}
    # Bound, and not listening.
    with socket.socket() as absent:
        absent.bind(("127.0.0.1", 0))
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{absent.getsockname()[1]}"}
        with serving(gated.folder, gated.spec(), variables) as server:
            assert requests.post(server.url, data="1", headers=headers).ok
            requests.post(server.url, data="-1", headers=headers | {"x-request-id": "last"})
            assert request_line(server, "[last]")[1]["trace"] == TRACE
            assert "NOISE" not in server.log()


def test_an_exporter_that_is_not_installed_is_named_and_the_model_serves(gated):
    with serving(gated.folder, gated.spec(), {"OTEL_TRACES_EXPORTER": "zipkin"}) as server:
        assert post(server, 1).ok
        assert "no traces are exported: the exporter 'zipkin' is not installed" in server.log()


def test_without_the_variables_opentelemetry_is_not_even_imported():
    script = (
        "import sys, npuserve_runtime.server.process as p;"
        "p.InferenceService(p.ServingConfig());"
        "sys.exit('opentelemetry' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "variable", ["NPUSERVE_ACCESS_LOG", "NPUSERVE_SLOW_REQUEST", "NPUSERVE_TRANSFER_TIMEOUT"]
)
def test_a_wrong_setting_is_named(gated, variable):
    with serving(gated.folder, gated.spec(), {variable: "very"}, wait=False) as server:
        assert server.process.wait(60) != 0
        assert f"{variable}: 'very'" in server.log()
