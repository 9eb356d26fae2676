"""The Python API of a model's handler."""

import asyncio
import io
import json
import sys

import numpy as np
import orjson
import pytest
from PIL import Image

import npuserve_runtime
from npuserve_runtime import BadRequest, Request
from npuserve_runtime.backends.base import InferenceError
from npuserve_runtime.batching.request import RequestContext
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.loader import load_artifact
from npuserve_runtime.engines.tensor import TensorEngine
from npuserve_runtime.models import warmup
from npuserve_runtime.models.replies import to_response
from tests.support import tiny_models
from tests.support.engines import submit
from tests.support.loading import rows, write_handler
from tests.support.pipelines import write_pipeline
from tests.support.server import wait_for

RUNTIME = {"handler": "handler:H"}


def answer(model, body=b"", **fields):
    request = Request(body, **fields)
    outputs = model.instances[0].run(model.processing.preprocess(request))
    return model.processing.postprocess(outputs, request)


def picture(size, colour):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def around(load, tmp_path):
    """A handler around y = 2x + 1, from the expressions that its two steps return."""

    def build(preprocess="request.json()", postprocess="outputs"):
        tiny_models.affine(tmp_path / "model.onnx")
        source = f"""
        class H(Handler):
            def preprocess(self, request): return {preprocess}
            def postprocess(self, outputs, request): return {postprocess}
        """
        write_handler(tmp_path, source)
        return load(tmp_path, runtime=RUNTIME, batching={"maxBatchSize": 2})

    return build


@pytest.fixture
def predict(load, tmp_path):
    """Runs three rows through a handler that returns the expression, with outputs a and b."""

    def run(expression, outputs='Tensor("a", "FP32", [4]), Tensor("b", "INT8")'):
        source = f"""
        class H(Handler):
            inputs = [Tensor("x", "FP32", [4])]
            outputs = [{outputs}]
            def predict(self, inputs):
                x = inputs["x"]
                return {expression}
        """
        write_handler(tmp_path, source)
        outputs = load(tmp_path, runtime=RUNTIME).instances[0].run({"x": rows(3)})
        return {name: array.tolist() for name, array in outputs.items()}

    return run


def test_the_public_names():
    assert {"BadRequest", "Handler", "Request", "Response", "Tensor"} <= set(
        npuserve_runtime.__all__
    )


def test_images_of_four_sizes_share_a_batch(load, tmp_path):
    tiny_models.image_mean(tmp_path / "model.onnx", size=8)
    source = """
    class H(Handler):
        def load(self):
            self.side = int(self.parameters["side"])

        def preprocess(self, request):
            image = request.image()
            request.state["size"] = image.size
            pixels = np.asarray(image.resize((self.side, self.side))).transpose(2, 0, 1)
            return {"pixel_values": [pixels / 1.0], "unused": [1]}

        def postprocess(self, outputs, request):
            return {"red": outputs["mean"][0, 0], "size": request.state["size"]}
    """
    write_handler(tmp_path, source)
    model = load(tmp_path, runtime=RUNTIME | {"parameters": {"side": "8"}})
    requests = [Request(picture((10 + n, 30 * n), (n, 0, 0))) for n in range(1, 5)]
    batch = np.concatenate([model.processing.preprocess(r)["pixel_values"] for r in requests])
    means = model.instances[0].run({"pixel_values": batch})["mean"]
    replies = [
        json.loads(model.processing.postprocess({"mean": means[n : n + 1]}, request).body)
        for n, request in enumerate(requests)
    ]
    assert replies == [{"red": n, "size": [10 + n, 30 * n]} for n in range(1, 5)]
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize(
    "body", ["[[0, 1, 2, 3]]", "[0, 1, 2, 3]", '{"x": [[0, 1, 2, 3]]}', '[{"x": [0, 1, 2, 3]}]']
)
def test_every_form_of_rows_is_understood(around, body):
    assert json.loads(answer(around(), body.encode()).body) == {"y": [[1, 3, 5, 7]]}


@pytest.mark.parametrize(
    ("expression", "body", "content_type"),
    [
        ("'café'", "café".encode(), "text/plain; charset=utf-8"),
        (r"b'\xff'", b"\xff", "application/octet-stream"),
        ("Response(b'<a/>', 'text/xml')", b"<a/>", "text/xml"),
        ("outputs['y'][0, ::2]", b"[1.0,5.0]", "application/json"),
        ("np.array([b'a'], object)", b'["a"]', "application/json"),
        ("None", b"null", "application/json"),
    ],
)
def test_every_form_of_reply(around, expression, body, content_type):
    reply = answer(around(postprocess=expression), b"[0, 1, 2, 3]")
    assert (reply.body, reply.content_type) == (body, content_type)


@pytest.mark.parametrize(
    ("preprocess", "body", "expected"),
    [
        ("request.json()", b"{", "not JSON"),
        ("request.json()", b"[" * 100_000, "not JSON"),
        ("request.text()", b"\xff", "not UTF-8"),
        ("request.image()", b"hello", "not an image"),
        ("request.image()", picture((64, 64), "red")[:-40], "cannot be decoded"),
        ("[]", b"", "no rows"),
        ("[list(request.body)]", b"too long", r"shape \[1, 8\], but the model takes"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_body_is_the_callers_fault(around, preprocess, body, expected):
    with pytest.raises(BadRequest, match=expected):
        answer(around(preprocess), body)


@pytest.mark.parametrize(
    ("preprocess", "expected"),
    [
        ("1 / 0", "the handler's preprocess failed: ZeroDivisionError: division by zero$"),
        ("exit(3)", "SystemExit"),
        ("None", "returned nothing"),
        ("{'z': 1}", r"returned \['z'\], without the input 'x'"),
        ("np.zeros((4, 1))", r"shape \[4, 1\], but the model takes \[-1, 4\]"),
        ("[['a'] * 4]", "no FP32 tensor"),
        ("[[1, 2], [3]]", "no FP32 tensor"),
    ],
)
def test_a_handlers_mistake_is_a_short_error(around, preprocess, expected):
    with pytest.raises(InferenceError, match=expected):
        answer(around(preprocess.replace("exit", "__import__('sys').exit")))


def test_the_traceback_goes_to_the_log(around, caplog):
    with pytest.raises(InferenceError):
        answer(around(postprocess="outputs['nope']"), b"[0, 1, 2, 3]")
    assert 'handler.py", line' in caplog.text


@pytest.mark.parametrize(
    "expression",
    [
        "x + 1, x[:, 0]",
        "{'b': x[:, 0], 'a': x + 1, 'extra': 0}",
        "{'a': list(x + 1), 'b': [0, 4, 8]}",
        "[{'a': row + 1, 'b': row[0]} for row in x]",
        "[(row + 1, row[0]) for row in x]",
    ],
)
def test_every_form_of_outputs_gives_the_same(predict, expression):
    assert predict(expression) == {"a": (rows(3) + 1).tolist(), "b": [0, 4, 8]}


def test_one_text_a_row_fills_an_output_of_dims_1(predict):
    outputs = predict(r"['é', 'b\0', b'c\0'][: len(x)]", 'Tensor("a", "BYTES", [1])')
    assert outputs == {"a": [["é".encode()], [b"b\0"], [b"c\0"]]}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x", "1 tensors, but 2 are declared: a, b"),
        ("{'a': x}", "no output 'b'"),
        ("x[:, :3], x[:, 0]", r"'a' with the dims \[3\], but \[4\] are declared"),
        ("x, x[:, 0] + 0.5", "no INT8 tensor: its float32 values do not fit"),
        ("x, [300] * len(x)", "no INT8 tensor"),
        ("x.astype(float) + 1e300, x[:, 0]", "no FP32 tensor"),
    ],
)
@pytest.mark.parametrize(("when", "error"), [("True", Failure), ("x.max() == 11", InferenceError)])
def test_wrong_outputs_are_named(predict, expression, expected, when, error):
    """In warm-up if every request would meet them, and otherwise to the request that does."""
    with pytest.raises(error, match=expected):
        predict(f"({expression}) if {when} else (x, [0] * len(x))")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x[:2], x[:, 0]", "2 rows of 'a' for a batch of 3 rows"),
        ("[{'a': x[0], 'b': 0}]", "1 rows of 'a' for a batch of 3 rows"),
    ],
)
def test_a_wrong_number_of_rows_reaches_no_caller(predict, expression, expected):
    with pytest.raises(InferenceError, match=expected):
        predict(f"({expression}) if x.max() == 11 else (x, [0] * len(x))")


@pytest.mark.parametrize(
    ("source", "reference", "expected"),
    [
        ("", "other:H", "the artifact has no other.py. Its Python files: handler.py"),
        ("", "handler:H", "handler has no H"),
        ("class H: pass", "handler:H", "must be a subclass of npuserve_runtime.Handler"),
        ("class H(Handler): pass", "handler:H", "no preprocess or predict method"),
        ("import torchvisio", "handler:H", "    import torchvisio\nModuleNotFoundError"),
        ("class H(Handler):\n  async def load(self): pass", "handler:H", "must not be async"),
        ("class H(Pipeline): pass", "handler:H", "is a pipeline, whose module must lie in"),
        ("def (", "handler:H", "SyntaxError"),
        (
            "class H(Handler):\n  preprocess = print\n  def load(self): open('gone.txt')",
            "handler:H",
            'handler.py", line 6, in load',
        ),
    ],
)
def test_a_handler_that_cannot_start_shows_its_last_lines(
    load, tmp_path, source, reference, expected
):
    tiny_models.affine(tmp_path / "model.onnx")
    write_handler(tmp_path, source)
    failure = load.failure(tmp_path, runtime={"handler": reference})
    assert failure.startswith("HandlerFailed")
    assert expected in failure
    assert "user_code.py" not in failure


def test_predict_needs_tensors_and_no_other_backend(load, tmp_path):
    write_handler(tmp_path, "class H(Handler):\n  def predict(self, inputs): pass")
    assert "spec.inputs and spec.outputs" in load.failure(tmp_path, runtime=RUNTIME)
    assert "would never run" in load.failure(tmp_path, runtime=RUNTIME | {"backend": "onnx"})


def test_a_row_of_the_only_tensor_may_be_a_tuple(around):
    reply = answer(around(preprocess="[(0, 1, 2, 3)]"))
    assert json.loads(reply.body) == {"y": [[1, 3, 5, 7]]}


def test_a_responses_body_may_be_text(around):
    model = around("[[0] * 4]", "Response('é', 'text/html')")
    assert answer(model).body == "é".encode()


def test_a_response_has_a_status_and_headers_that_stay_text(around):
    headers = "{'Location': request.text(), 'Retry-After': 5}"
    model = around("[[0] * 4]", f"Response({{'a': 1}}, status=201, headers={headers})")
    reply = answer(model, "/é a\r\nSet-Cookie: x".encode())
    assert (reply.status, reply.content_type, reply.body) == (201, "application/json", b'{"a":1}')
    assert reply.headers == {"location": "/%C3%A9 a%0D%0ASet-Cookie: x", "retry-after": "5"}
    reply = to_response(npuserve_runtime.Response("", headers={"Content-Type": "text/csv"}))
    assert (reply.content_type, reply.headers) == ("text/csv", {})


@pytest.mark.parametrize(
    "value",
    [
        np.arange(500_000, dtype=np.float32),
        {"id": "a", 7: np.arange(900_000).reshape(1, 3, -1)[..., ::2], "none": []},
        [{"row": np.arange(5000)} for _ in range(100)],
        (list(range(300_000)), {n: n for n in range(300_000)}),
    ],
)
def test_a_large_reply_is_written_in_pieces(value, monkeypatch):
    pieces, dumps = [], orjson.dumps
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    whole = dumps(value, np.ndarray.tolist, options)
    monkeypatch.setattr(
        orjson, "dumps", lambda *a, **k: pieces.append(dumps(*a, **k)) or pieces[-1]
    )
    assert to_response(value).body == whole
    assert max(map(len, pieces)) < len(whole) / 2


def test_json_with_too_many_values_is_refused_before_it_is_parsed():
    with pytest.raises(BadRequest, match=r"^the JSON holds more than the limit of"):
        Request(b"[" + b"[]," * 3_000_000 + b"[]]").json()


def test_a_crop_does_not_keep_its_whole_array(around):
    model = around("np.zeros((1000, 4), np.float32)[:1]")
    assert model.processing.preprocess(Request(b""))["x"].base is None


@pytest.mark.parametrize(
    "arguments",
    [
        *("5", "b'', None", "b'', 'a\\nb'", "b'', status=101", "b'', status='404'"),
        *("b'a', status=204", "b'', headers={'Content-Length': '1'}", "b'', headers={'a': None}"),
        "b'', headers={'a: b': 'c'}",
    ],
)
def test_a_response_that_cannot_be_sent_is_an_error(around, arguments):
    with pytest.raises(InferenceError, match="a Response's"):
        answer(around("[[0] * 4]", f"Response({arguments})"))


STUCK = """
import threading

class H(Handler):
    inputs, outputs = [Tensor("x", "FP32", [4])], [Tensor("y", "FP32", [4])]
    release = threading.Event()

    def preprocess(self, request): return self.release.wait(60) and [[0] * 4]
    def predict(self, inputs): return self.release.wait(60) and inputs["x"]
"""


@pytest.fixture
def stuck(load, tmp_path):
    write_handler(tmp_path, STUCK)
    (model,) = load.cold(
        tmp_path,
        runtime=RUNTIME | {"parameters": {"hang_timeout": "10ms"}},
        batching={"enabled": False},
    )
    yield model
    model.instances[0].backend.handler.release.set()


async def test_a_preprocess_that_hangs_is_a_fault(stuck):
    engine = TensorEngine(stuck, ServingConfig())
    work = asyncio.create_task(engine.routes[0].endpoint(Request(b""), RequestContext()))
    try:
        assert (await asyncio.to_thread(wait_for, engine.fault)).reason == "HandlerFailed"
    finally:
        stuck.instances[0].backend.handler.release.set()
    await work
    assert engine.fault() is None
    await engine.close()


def test_a_warm_up_that_hangs_is_given_up(stuck, monkeypatch):
    monkeypatch.setattr(warmup, "_SHORTEST_FIRST_BATCH_TIMEOUT", 0)
    with pytest.raises(Failure, match=r"did not finish within 0\.1 s") as raised:
        stuck.warm_up()
    assert raised.value.reason == "DeviceHung"


@pytest.mark.parametrize("worker", ["false", "true"])
@pytest.mark.parametrize(
    ("statement", "is_broken"),
    [
        ("misspelt", True),
        ("inputs['idz']", True),
        ("inputs['ids'].sise", True),
        ("{}[7]", False),
        ("raise ValueError('a lookup failed: NameError')", False),
    ],
)
def test_warm_up_tells_a_bug_from_a_refused_id_by_the_exceptions_type(
    load, tmp_path, worker, statement, is_broken
):
    source = f"""
        class H(Handler):
            inputs, outputs = [Tensor("ids", "INT64", [4])], [Tensor("y", "FP32", [4])]

            def predict(self, inputs):
                {statement}
    """
    write_handler(tmp_path, source)
    runtime = RUNTIME | {"parameters": {"worker": worker}}
    if is_broken:
        assert "warming up" in load.failure(tmp_path, runtime=runtime)
    else:
        assert load(tmp_path, runtime=runtime).healthy


def test_a_handler_that_neither_python_can_import_shows_both_errors(load, tmp_path):
    write_handler(tmp_path, "import torchvisio")
    failure = load.failure(tmp_path, runtime=RUNTIME | {"python": sys.executable})
    assert failure.startswith("HandlerFailed: In the server, importing the handler's module")
    assert f"Under {sys.executable}, importing the handler's module" in failure


def test_the_python_backend_without_a_handler_says_so(load, tmp_path):
    tiny_models.affine(tmp_path / "model.onnx")
    failure = load.failure(tmp_path, runtime={"backend": "python"})
    assert failure == "UnsupportedConfig: the python backend needs runtime.handler"


def test_predict_may_change_an_inputs_shape_in_place(load, tmp_path):
    source = """
        class H(Handler):
            inputs, outputs = [Tensor("x", "FP32", [4])], [Tensor("y", "FP32", [4])]

            def predict(self, inputs):
                inputs["x"].resize(inputs["x"].size)
                return 2 * inputs["x"].reshape(-1, 4)
    """
    write_handler(tmp_path, source)
    model = load(tmp_path, runtime=RUNTIME)
    assert model.signature.batched
    assert model.instances[0].run({"x": rows(2)})["y"].tolist() == (2 * rows(2)).tolist()


async def test_a_pipeline_may_change_an_inputs_shape_in_place(tmp_path):
    source = """
    class P(Pipeline):
        inputs, outputs = [Tensor("x", "FP32", [4])], [Tensor("y", "FP32", [4])]
        model = CompiledStage("model.onnx")

        def forward(self, x):
            x.resize(x.size)
            return self.model(x.reshape(-1, 4))
    """
    tiny_models.affine(tmp_path / "model.onnx")
    (engine,) = load_artifact(tmp_path, ServingConfig(handler=write_pipeline(tmp_path, source)))
    try:
        outputs = await submit(engine, {"x": rows(2)}).outputs
    finally:
        await engine.close()
    assert outputs["y"].tolist() == (2 * rows(2) + 1).tolist()
