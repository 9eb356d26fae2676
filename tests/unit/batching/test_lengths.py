import asyncio
import json

import numpy as np
import pytest

from npuserve_runtime import BadRequest
from npuserve_runtime.backends.base import InferenceError
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.engines.tensor import TensorEngine
from tests.support import tiny_models
from tests.support.engines import infer
from tests.support.generated_graphs import Graph

CARD = {"type": "npuserve.io/simulated-npu", "count": 1}
TRIMMED = {"buckets": [4, 8, 16], "outputs": [{"name": "each"}]}


@pytest.fixture
async def serve(load, tmp_path):
    started = []

    def serve(lengths, path=None, **batching):
        path = path or tiny_models.tokens(tmp_path / "model.onnx")
        loaded = load(path, accelerator=CARD, batching={"lengths": lengths, **batching})
        started.append(TensorEngine(loaded, ServingConfig()))
        return started[-1]

    yield serve
    for model in started:
        await model.close()


def text(length, rows=1, first=1):
    ids = np.arange(first, first + rows * length).reshape(rows, length)
    return {"ids": ids, "mask": np.ones_like(ids)}


async def test_each_length_fills_batches_of_its_own_and_is_trimmed_again(serve):
    model = serve(TRIMMED, buckets=[1, 4], maxDelay="1h")
    requests = [text(length, first=100 * at) for at, length in enumerate([1, 5, 9, 2, 6, 16] * 2)]
    answers = await asyncio.gather(*(infer(model, request) for request in requests))
    for request, answer in zip(requests, answers, strict=True):
        np.testing.assert_array_equal(answer["each"], 2 * request["ids"], strict=True)
        assert answer["total"].tolist() == [[request["ids"].sum()]]
    counts = model.statistics
    assert ({size: t.count for size, t in counts.batches.items()}, counts.padded_rows) == (
        {4: 3},
        0,
    )


async def test_an_output_that_is_not_named_keeps_its_padding(serve):
    inputs = [{"name": "ids", "padValue": 7}, {"name": "mask"}]
    answer = await infer(serve({"buckets": [4], "inputs": inputs}), text(2))
    assert (answer["each"].tolist(), answer["total"].tolist()) == ([[2, 4, 14, 14]], [[3]])


async def test_a_length_may_lie_on_another_axis(serve, tmp_path):
    path = tiny_models.identity(tmp_path / "model.onnx", dims=(2, -1))
    inputs, outputs = [{"name": "x", "axis": 2, "padValue": -1.5}], [{"name": "y", "axis": 2}]
    x = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
    padded = await infer(serve({"buckets": [4], "inputs": inputs}, path), {"x": x})
    assert padded["y"].tolist() == [[[0, 1, 2, -1.5], [3, 4, 5, -1.5]]]
    trimmed = await infer(
        serve({"buckets": [4], "inputs": inputs, "outputs": outputs}, path), {"x": x}
    )
    assert trimmed["y"].tolist() == x.tolist()


async def test_a_model_that_is_compiled_for_one_length_takes_shorter_requests(serve, tmp_path):
    path = tiny_models.tokens(tmp_path / "model.onnx", length=8)
    model = serve(TRIMMED | {"buckets": [8]}, path)
    assert [tensor.dims for tensor in model.info.signature.inputs] == [(-1,), (-1,)]
    assert (await infer(model, text(3)))["each"].tolist() == [[2, 4, 6]]


async def test_a_request_of_many_rows_is_padded_split_and_trimmed(serve):
    request = text(5, rows=11)
    answer = await infer(serve(TRIMMED, buckets=[1, 4]), request)
    np.testing.assert_array_equal(answer["each"], 2 * request["ids"], strict=True)


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        (text(17), "length 17, but the model takes 1 to 16"),
        (text(0), "length 0"),
        (text(3) | {"mask": np.ones((1, 2), np.int64)}, "must have one length"),
    ],
)
async def test_a_length_that_cannot_be_padded_is_the_callers_fault(serve, request_, expected):
    with pytest.raises(BadRequest, match=expected):
        await infer(serve(TRIMMED), request_)


async def test_the_simulated_card_refuses_a_length_that_is_not_declared(serve):
    with pytest.raises(InferenceError, match=r"length 5, but its lengths are \[4, 8, 16\]"):
        serve(TRIMMED).models[0].instances[0].run(text(5))


async def test_the_config_route_shows_what_is_in_force(serve):
    written = serve(TRIMMED).info.triton_config.parameters["npuserve.lengths"].string_value
    assert json.loads(written) == {
        "buckets": [4, 8, 16],
        "inputs": [{"name": name, "axis": 1, "padValue": 0} for name in ("ids", "mask")],
        "outputs": [{"name": "each", "axis": 1}],
    }


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"inputs": [{"name": "idz"}]}, "inputs names 'idz', but the model's inputs are ids, mask"),
        ({"inputs": [{"name": "ids"}] * 2}, "names it twice"),
        ({"inputs": [{"name": "ids", "axis": 2}]}, "has no axis 2"),
        ({"inputs": [{"name": "ids", "padValue": 0.5}]}, "INT64, which cannot hold the padValue"),
        ({"outputs": [{"name": "total"}]}, "is fixed"),
    ],
)
def test_lengths_that_do_not_fit_the_model_are_refused(load, tmp_path, fields, expected):
    path = tiny_models.tokens(tmp_path / "model.onnx")
    assert expected in load.failure(path, batching={"lengths": {"buckets": [4, 8], **fields}})


def test_lengths_need_an_input_that_has_one(load, tmp_path):
    path = tiny_models.affine(tmp_path / "model.onnx")
    assert "axis 1 varies in none" in load.failure(path, batching={"lengths": {"buckets": [8]}})


def test_an_output_with_a_length_of_its_own_is_not_trimmed(load, tmp_path):
    g = Graph()
    path = g.save(tmp_path / "m.onnx", g.op("Concat", "x", "x", axis=1), ["b", "n"], ["b", "m"])
    lengths = {"buckets": [4], "outputs": [{"name": "y"}]}
    assert "is not the length 4" in load.failure(path, batching={"lengths": lengths})
