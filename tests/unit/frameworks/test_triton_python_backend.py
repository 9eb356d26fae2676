"""Our Triton backend, under a stand-in for the module that only Triton's own Python has."""

import importlib
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import tiny_models

BACKEND = "npuserve_runtime.frameworks.triton.python_backend"


@pytest.fixture
def model(monkeypatch):
    triton = SimpleNamespace(Tensor=lambda name, array: (name, array), InferenceResponse=dict)
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", triton)
    yield importlib.import_module(BACKEND).TritonPythonModel()
    del sys.modules[BACKEND]


def request(name, array):
    tensor = SimpleNamespace(name=lambda: name, as_numpy=lambda: array)
    return SimpleNamespace(inputs=lambda: [tensor])


@pytest.mark.parametrize(
    ("dims", "reshape", "shape"),
    [([1], [], (2,)), ([2, 3], [6], (2, 6)), ([-1, -1, 1], [-1, -1], (2, 3, 5))],
)
def test_a_reshaped_tensor_comes_and_goes_in_the_models_shape(
    tmp_path, model, dims, reshape, shape
):
    (tmp_path / "1").mkdir()
    tiny_models.identity(tmp_path / "1" / "model.onnx", dims=reshape)
    tensor = {"data_type": "TYPE_FP32", "dims": dims, "reshape": {"shape": reshape}}
    config = {
        "name": "m",
        "backend": "onnxruntime",
        "max_batch_size": 4,
        "input": [tensor | {"name": "x"}],
        "output": [tensor | {"name": "y"}],
    }
    model.initialize(
        {"model_repository": tmp_path, "model_version": "1", "model_config": json.dumps(config)}
    )
    given = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    first, second = model.execute([request("x", given), request("x", -given)])
    model.finalize()
    np.testing.assert_array_equal(first["y"], given, strict=True)
    np.testing.assert_array_equal(second["y"], -given, strict=True)
