"""Under Ray Serve and BentoML, a request has the built-in runtime's id, log line and trace.

The same server shows that requests which must not share a batch do not, since a start is costly.
"""

import contextlib
import json
import queue
import re

import pytest

from tests.support import boxes, tiny_models
from tests.support.collectors import grpc_collector, http_collector
from tests.support.frameworks import adapter

PREDICT = "/v1/models/affine:predict"
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PORT = 4318


def predict(server, row, request_id=None):
    """The answer's ids, and its body."""
    headers = {"X-Request-Id": request_id, "traceparent": f"00-{TRACE}-{PARENT}-01"}
    with contextlib.closing(server.connect()) as connection:
        body = json.dumps({"instances": [row]})
        connection.request("POST", PREDICT, body, headers if request_id else {})
        response = connection.getresponse()
        return response.headers.get_all("X-Request-Id"), json.load(response)


@pytest.mark.parametrize(
    ("runtime", "protocol", "collector"),
    [("ray-serve", "http/protobuf", http_collector), ("bentoml", "grpc", grpc_collector)],
    ids=["ray-serve", "bentoml"],
)
def test_a_request_gets_its_own_answer_and_is_found_in_the_log_and_the_trace(
    tmp_path, runtime, protocol, collector
):
    tiny_models.affine(tmp_path / "affine/1/model.onnx")
    boxes.save_detector(tmp_path / "detector/1/model.onnx")
    exports = queue.SimpleQueue()
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{PORT}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        # So that only the server's stopping sends the spans.
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
    }
    with (
        adapter(runtime, tmp_path, {"modelName": "affine"}, env) as server,
        contextlib.ExitStack() as stack,
    ):
        server.wait_until_ready()
        server.inside(lambda: stack.enter_context(collector(exports, PORT)))

        assert predict(server, [1, 2, 3, 4], "good") == (["good"], {"predictions": [[3, 5, 7, 9]]})
        assert predict(server, [1], "short")[0] == ["short"]
        (new_id,), _ = predict(server, [1])
        assert re.fullmatch("[0-9a-f-]{32,36}", new_id)
        boxes.assert_no_caller_gets_anothers_boxes(server, "detector")

        server.terminate()
        assert server.process.wait(timeout=120) == 0
        logged = re.findall(r"\[(\S+)\] (\w+) status=400", server.log)
        assert logged == [("short", "refused"), (new_id, "refused")]

    resources = [each for _ in range(exports.qsize()) for each in exports.get().resource_spans]
    spans = [span for each in resources for scope in each.scope_spans for span in scope.spans]
    good, short = (span for span in spans if span.parent_span_id.hex() == PARENT)
    assert [(each.name, each.trace_id.hex()) for each in (good, short)] == [
        ("infer affine", TRACE)
    ] * 2
    steps = [span.name for span in spans if span.parent_span_id == good.span_id]
    assert steps == ["queue", "device"]
