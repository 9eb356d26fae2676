"""The signature and policy that a model gives by itself, and the two ONNX Runtime backends."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

from npuserve_runtime import BadRequest
from npuserve_runtime.backends.base import InferenceError, cpu_allowance
from npuserve_runtime.backends.datatypes import DTYPES
from tests.support import tiny_models
from tests.support.loading import rows, write

SIMULATED = {"type": "simulated-npu", "count": 1, "defaultBackend": "simulated"}


@pytest.mark.parametrize(
    ("batch", "batching", "limit", "buckets"),
    [
        (None, {}, 32, ()),
        (None, {"buckets": [1, 8]}, 8, (1, 8)),
        (None, {"preferredBatchSizes": [64]}, 64, ()),
        (1, {}, 1, (1,)),
        (16, {}, 16, (16,)),
        (16, {"maxBatchSize": 3}, 3, (16,)),
    ],
)
def test_a_fixed_batch_dimension_is_the_one_bucket(load, tmp_path, batch, batching, limit, buckets):
    model = load(tiny_models.affine(tmp_path / "m.onnx", batch), batching=batching)
    assert (model.policy.max_batch_size, model.policy.buckets) == (limit, buckets)
    assert model.signature.shape(model.signature.inputs[0]) == (-1, 4)


@pytest.mark.parametrize(
    ("batching", "expected"),
    [
        ({"buckets": [2, 4]}, "batching.buckets is [2, 4], but the model is compiled for [4]"),
        ({"maxBatchSize": 5}, "batching.maxBatchSize is 5, but the model takes at most 4 rows"),
    ],
)
def test_a_size_that_the_model_cannot_take_is_refused(load, tmp_path, batching, expected):
    assert expected in load.failure(tiny_models.affine(tmp_path / "m.onnx", 4), batching=batching)


def test_a_model_whose_tensors_share_no_first_dimension_is_not_batched(load, tmp_path):
    path = tiny_models.save(
        tmp_path / "m.onnx",
        [helper.make_node("ReduceSum", ["x"], ["total"], keepdims=0)],
        [tiny_models.tensor("x", "FP32", [None, 4])],
        [tiny_models.tensor("total", "FP32", [])],
    )
    model = load(path)
    assert model.policy.max_batch_size == 0
    assert model.instances[0].run({"x": rows(2)})["total"] == 28
    assert "0 rows of 'total' for a batch of 2" in load.failure(path, batching={"buckets": [2]})


def test_a_fixed_vector_is_one_sample(load, tmp_path):
    model = load(tiny_models.identity(tmp_path / "m.onnx", dims=(), batch=4))
    assert (model.signature.batched, model.signature.inputs[0].dims) == (False, (4,))


@pytest.mark.parametrize("datatype", DTYPES)
def test_every_datatype_passes_through(load, tmp_path, datatype):
    model = load(tiny_models.identity(tmp_path / "m.onnx", datatype))
    x = np.array([["é".encode(), b""]] if datatype == "BYTES" else [[1, 0]], DTYPES[datatype])
    assert model.signature.inputs[0].datatype == datatype
    y = model.instances[0].run({"x": x})["y"]
    assert (y.dtype, y.tolist()) == (x.dtype, x.tolist())


def test_input_that_the_model_refuses_is_the_callers_fault(load, tmp_path):
    (lookup,) = load(tiny_models.lookup(tmp_path / "lookup.onnx")).instances
    with pytest.raises(BadRequest, match="out of data bounds"):
        lookup.run({"index": np.array([[10]])})
    (text,) = load(tiny_models.identity(tmp_path / "text.onnx", "BYTES")).instances
    with pytest.raises(BadRequest, match="'x' must be UTF-8"):
        text.run({"x": np.array([[b"\xff"]], object)})


def test_declared_outputs_choose_among_the_models_but_inputs_must_be_whole(load, tmp_path):
    path = tiny_models.add_sub(tmp_path / "m.onnx")
    tensor = {"datatype": "INT32", "dims": [16]}
    model = load(path, outputs=[tensor | {"name": "OUTPUT1"}])
    ones = np.ones((1, 16), np.int32)
    assert list(model.instances[0].run({"INPUT0": ones, "INPUT1": ones})) == ["OUTPUT1"]
    assert "'INPUT1' is not declared" in load.failure(path, inputs=[tensor | {"name": "INPUT0"}])


@pytest.mark.parametrize(
    "spec",
    [
        {"accelerator": {"type": "vendor.com/npu", "count": 1}},
        {"runtime": {"parameters": {"provider": "QNNExecutionProvider"}}},
        {"runtime": {"backend": "onnx", "parameters": {"device": "NPU"}}},
        # This provider is installed, but takes none of the model's operators.
        {"runtime": {"parameters": {"provider": "AzureExecutionProvider"}}},
    ],
)
def test_a_model_that_would_land_on_the_cpu_does_not_load(load, tmp_path, spec):
    assert "would run on the CPU" in load.failure(tiny_models.affine(tmp_path / "m.onnx"), **spec)


def test_the_cpu_can_be_asked_for_beside_a_card(load, tmp_path):
    model = load(
        tiny_models.affine(tmp_path / "m.onnx"),
        accelerator={"type": "vendor.com/npu", "count": 1},
        runtime={"parameters": {"provider": "CPUExecutionProvider"}},
    )
    assert model.instances[0].run({"x": rows(1)})["y"].tolist() == [[1, 3, 5, 7]]


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_threads_follow_the_cpu_limit(tmp_path, monkeypatch, files, limit):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)), raising=False)
    for name, text in files.items():
        write(tmp_path / name, f"{text}\n")
    assert cpu_allowance(tmp_path) == (limit or 64)


def test_the_simulated_npu_takes_only_its_buckets(load, tmp_path):
    path = tiny_models.affine(tmp_path / "m.onnx")
    (instance,) = load(path, accelerator=SIMULATED, batching={"buckets": [2, 4]}).instances
    with pytest.raises(InferenceError, match=r"3 rows, but its buckets are \[2, 4\]"):
        instance.run({"x": rows(3)})


def test_a_simulated_card_runs_one_batch_at_a_time(load, tmp_path):
    path = tiny_models.affine(tmp_path / "m.onnx")
    runtime = {"parameters": {"latency": "30ms", "instances": "3"}}
    instances = load(path, accelerator=SIMULATED, runtime=runtime).instances
    started = time.monotonic()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda instance: instance.run({"x": rows(1)}), instances))
    assert time.monotonic() - started >= 0.09


def test_each_simulated_card_gets_a_copy(load, tmp_path):
    path = tiny_models.affine(tmp_path / "m.onnx")
    assert len(load(path, accelerator=SIMULATED | {"count": 2}).instances) == 2


@pytest.mark.parametrize(
    ("key", "value"),
    [("latency", "10"), ("instances", "0"), ("worker", "yes please"), ("hang_timeout", "0")],
)
def test_a_bad_parameter_is_named(load, tmp_path, key, value):
    path = tiny_models.affine(tmp_path / "m.onnx")
    failure = load.failure(path, accelerator=SIMULATED, runtime={"parameters": {key: value}})
    assert f"the parameter {key} is {value!r}; it must be" in failure
