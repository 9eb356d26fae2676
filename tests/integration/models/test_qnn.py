"""The onnx backend with Qualcomm's provider, on a machine that has only its emulator."""

import numpy as np
import pytest

from tests.support import hexagon, tiny_models
from tests.support.hexagon import QNN, emulated
from tests.support.loading import rows, write

CARD = {"type": "qualcomm.com/htp", "count": 1}


@pytest.mark.parametrize(
    "spec",
    [
        {"accelerator": CARD},
        {"runtime": {"parameters": {"provider": QNN}}},
        {"accelerator": CARD, "runtime": emulated(emulate="false")},
    ],
)
def test_the_emulator_is_refused_unless_it_is_asked_for(load, tmp_path, spec):
    failure = load.failure(tiny_models.affine(tmp_path / "m.onnx", batch=1), **spec)
    assert failure.startswith(f"DeviceMissing: {QNN} finds no NPU")
    assert 'emulate: "true"' in failure


@pytest.mark.parametrize(
    "spec",
    [
        {"runtime": emulated()},
        {"runtime": {"parameters": {"emulate": "true"}}},
        {"runtime": {"parameters": {"emulate": "true"}}, "accelerator": CARD},
    ],
)
def test_a_variable_batch_is_compiled_for_each_bucket(load, tmp_path, spec):
    model = load(tiny_models.affine(tmp_path / "m.onnx"), batching={"buckets": [1, 4]}, **spec)
    for count in 1, 4:
        answer = model.instances[0].run({"x": rows(count)})["y"]
        np.testing.assert_allclose(answer, 2 * rows(count) + 1, 1e-3)
    shown = model.triton_config.parameters
    assert shown["npuserve.provider"].string_value.startswith(f"{QNN} runs the whole graph")
    assert "its emulator computes on the CPU" in shown["npuserve.emulator"].string_value


@pytest.mark.parametrize("allow_cpu_nodes", ["false", "true"])
def test_a_variable_shape_asks_for_buckets(load, tmp_path, allow_cpu_nodes):
    path = tiny_models.affine(tmp_path / "m.onnx")
    failure = load.failure(path, runtime=emulated(allow_cpu_nodes=allow_cpu_nodes))
    assert failure.startswith("InvalidConfig")
    assert "Set batching.buckets" in failure
    assert "allow_cpu_nodes" not in failure


def test_a_variable_length_is_compiled_for_each_length(load, tmp_path):
    batching = {"buckets": [2], "lengths": {"buckets": [4, 8]}}
    path = tiny_models.affine(tmp_path / "m.onnx", width=None)
    model = load(path, runtime=emulated(), batching=batching)
    for length in 4, 8:
        answer = model.instances[0].run({"x": rows(2, length)})["y"]
        np.testing.assert_allclose(answer, 2 * rows(2, length) + 1, 1e-3)
    assert "Set batching.buckets" in load.failure(
        path, runtime=emulated(), batching={"buckets": [2]}
    )


def test_a_token_model_compiles_as_it_loads_and_is_not_ready_if_its_rows_go_wrong(load, tmp_path):
    path = hexagon.embeddings(tmp_path / "m.onnx")
    lengths = {"lengths": {"buckets": [16]}}
    model = load(path, runtime=emulated(), batching={"buckets": [1], **lengths})
    inputs = {"ids": np.arange(16)[None] % 10}
    expected = load(path).instances[0].run(inputs)["y"]
    np.testing.assert_allclose(model.instances[0].run(inputs)["y"], expected, atol=0.02)
    failure = load.failure(path, runtime=emulated(), batching={"buckets": [1, 4], **lengths})
    assert "a row of 'y' changes with the size of its batch, or its place there" in failure


def test_an_artifact_cannot_allow_the_emulator_behind_the_status(load, tmp_path):
    tiny_models.affine(tmp_path / "m/1/model.onnx", batch=1)
    write(tmp_path / "m/config.pbtxt", 'parameters {key: "emulate" value {string_value: "true"}}')
    assert "belongs in runtime.parameters" in load.failure(tmp_path)


def test_operators_that_stay_on_the_cpu_are_named_and_counted(load, tmp_path):
    path = hexagon.partly_supported(tmp_path / "m.onnx", batch=1)
    share = "1 of the graph's 2 operators, and leaves Sinh to the CPU"
    assert share in load.failure(path, runtime=emulated())
    assert share in load(path, runtime=emulated(allow_cpu_nodes="true")).notes["provider"]


def test_any_provider_that_takes_nothing_is_refused(load, tmp_path):
    parameters = {"provider": "AzureExecutionProvider", "allow_cpu_nodes": "true"}
    path = tiny_models.affine(tmp_path / "m.onnx")
    failure = load.failure(path, runtime={"parameters": parameters})
    assert "it takes none of its operators (Add, Mul)" in failure
