"""Stages in worker processes, under a real Python 3.8, through a real server."""

import pytest
import tritonclient.grpc as grpc_client
from numpy import array

from hack.tools import conda_environment
from tests.support import tiny_models
from tests.support.pipelines import outputs_of, post_texts, write_pipeline
from tests.support.server import serving

SOURCE = """
    class Measure(PythonStage):
        worker = True

        def __init__(self, rows):
            self.rows = rows

        def forward(self, texts, *, scale):
            if "crash" in texts:
                os.abort()
            if "hang" in texts:
                time.sleep(3600)
            if "bug" in texts:
                raise KeyError("no such thing")
            if max(map(len, texts)) > 10:
                raise BadRequest("the text is too long")
            large = np.ones((self.rows, len(texts), 4), np.float32)
            return large * np.array([len(text) * scale for text in texts])[:, None], sys.version[:3]

    class P(Pipeline):
        inputs = [Tensor("text", "BYTES", [1])]
        outputs = [Tensor("y", "FP32", [4]), Tensor("python", "BYTES", [1])]
        measure = Measure(rows=10_000)
        model = CompiledStage("model.onnx", backend="onnx")

        def forward(self, text):
            large, python = self.measure(decode_texts(text), scale=10)
            return self.model(large[-1]), [python] * len(text)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    tiny_models.affine(folder / "model.onnx", batch=4)
    runtime = {
        "handler": write_pipeline(folder, SOURCE),
        "python": str(conda_environment("python=3.8", "numpy") / "bin" / "python"),
        "parameters": {"measure.hang_timeout": "5s"},
    }
    with serving(folder, {"accelerator": {"type": "simulated-npu"}, "runtime": runtime}) as running:
        yield running


def test_a_stage_runs_under_the_vendors_interpreter(server):
    outputs = outputs_of(post_texts(server.url, text=["é", "abc"]))
    assert outputs == {"y": [21] * 4 + [61] * 4, "python": ["3.8", "3.8"]}
    assert server.metric("npuserve_padded_rows_total") >= 2


def test_grpc_reaches_the_pipeline(server):
    text = grpc_client.InferInput("text", [1, 1], "BYTES")
    text.set_data_from_numpy(array([[b"ab"]], dtype=object))
    with grpc_client.InferenceServerClient(server.grpc) as client:
        assert client.infer("m", [text]).as_numpy("y").tolist() == [[41] * 4]


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("far too long a text", 400, "the text is too long"),
        ("bug", 500, "the stage measure failed: KeyError: 'no such thing'"),
        ("crash", 500, "was ended by signal 6"),
        ("hang", 500, "in the stage measure, the worker process did not answer within 5s"),
    ],
)
def test_a_failure_costs_one_request(server, text, status, message):
    reply = post_texts(server.url, text=[text])
    assert reply.status_code == status
    assert message in reply.json()["error"]
    assert "Traceback" not in reply.text
    assert outputs_of(post_texts(server.url, text=["a"]))["y"] == [21] * 4
    if text == "bug":
        assert 'raise KeyError("no such thing")' in server.log()
