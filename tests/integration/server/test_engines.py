"""What the server says of a model is the same, whichever engine serves it."""

import pytest
import requests

from tests.support import tiny_models
from tests.support.athenaserving import aiges_python, digits_artifact
from tests.support.pipelines import write_pipeline
from tests.support.server import serving

PIPELINE = """
class P(Pipeline):
    inputs, outputs = [Tensor("x", "FP32", [4])], [Tensor("y", "FP32", [4])]
    first, second = CompiledStage("model.onnx"), CompiledStage("model.onnx")

    def forward(self, x):
        return self.second(self.first(x))
"""


def tensor_model(folder):
    return tiny_models.affine(folder / "model.onnx").parent, {}


def pipeline(folder):
    tiny_models.affine(folder / "model.onnx")
    return folder, {"handler": write_pipeline(folder, PIPELINE)}


def wrapper(folder):
    return digits_artifact(), {"python": str(aiges_python())}


@pytest.mark.parametrize(
    ("artifact", "backend", "instances"),
    [(tensor_model, "onnxruntime", 1), (pipeline, "python", 2), (wrapper, "aiges", 1)],
)
def test_each_engine_is_described_counted_and_stopped(tmp_path, artifact, backend, instances):
    path, runtime = artifact(tmp_path)
    with serving(path, {"runtime": runtime, "batching": {"maxBatchSize": 4}}) as server:
        model = f"{server.url}/v2/models/m"
        metadata, config = requests.get(model).json(), requests.get(f"{model}/config").json()
        assert (config["backend"], config["max_batch_size"]) == (backend, 4)
        assert [each["name"] for each in config["input"]] == [
            each["name"] for each in metadata["inputs"]
        ]
        assert config["instance_group"][0]["count"] == instances
        assert server.metric("npuserve_instances") == instances
        assert requests.get(f"{model}/ready").ok
        assert requests.get(f"{model}/stats").json()["model_stats"][0]["inference_count"] == 0

        assert requests.post(f"{model}/infer", json={"inputs": []}).status_code == 400
        assert server.metric("npuserve_requests_total", outcome="client_error") == 1
        server.process.terminate()
        assert server.process.wait(60) == 0
