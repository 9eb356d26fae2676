"""An artifact with one compiled file for each shape."""

import numpy as np
import pytest

from npuserve_runtime import BadRequest
from tests.support import tiny_models, vendor_models
from tests.support.loading import rows

GRID = [(1, 8), (1, 16), (4, 8), (4, 16)]


def write_grid(folder, sizes=GRID, dims=lambda length: (length,)):
    for batch, length in sizes:
        tiny_models.identity(
            folder / f"model.b{batch}.l{length}.onnx", dims=dims(length), batch=batch
        )
    return folder


def described(model):
    return model.instances[0].backend.describe()


@pytest.mark.parametrize("backend", ["onnx", "openvino", "simulated"])
def test_each_batch_goes_to_its_own_file(load, tmp_path, backend):
    for batch in 1, 2, 10:
        tiny_models.affine(tmp_path / f"model.b{batch}.onnx", batch=batch)
    model = load(tmp_path, runtime={"backend": backend})

    assert model.policy.buckets == (1, 2, 10)
    for batch in 1, 2, 10:
        answer = model.instances[0].run({"x": rows(batch)})["y"]
        np.testing.assert_array_equal(answer, 2 * rows(batch) + 1)
    with pytest.raises(BadRequest, match=r"compiled for the batch sizes \[1, 2, 10\]"):
        model.instances[0].run({"x": rows(3)})


def test_a_file_without_a_size_is_served_in_place_of_plain_exports(load, tmp_path, caplog):
    tiny_models.affine(tmp_path / "model.onnx", scale=100)
    tiny_models.affine(tmp_path / "model.b1.onnx", batch=1)
    answer = load(tmp_path).instances[0].run({"x": rows(3)})["y"]
    np.testing.assert_array_equal(answer, 100 * rows(3) + 1)
    assert "model.b1.onnx is left out: model.onnx is served" in caplog.text


def test_a_vendors_files_are_composed_too(load, tmp_path):
    load.use_doubles(tmp_path / ".log")
    for batch in 1, 4:
        vendor_models.affine(tmp_path / f"net.b{batch}.popef", (batch,))
    model = load(tmp_path)
    assert model.policy.buckets == (1, 4)
    assert model.instances[0].run({"x": rows(1)})["y"].tolist() == [[1, 3, 5, 7]]


@pytest.mark.parametrize(
    ("sizes", "dims", "axis"),
    [
        (GRID, lambda length: (length,), 1),
        (GRID, lambda length: (8, length), 2),
        ([(1, 8), (4, 8)], lambda length: (length, 8), 1),
        ([(1, 8)], lambda length: (3, length), 2),
    ],
)
def test_the_files_show_which_axis_holds_the_length(load, tmp_path, sizes, dims, axis):
    model = load(write_grid(tmp_path, sizes, dims))
    assert described(model).length_axes == {"x": axis}
    assert described(model).lengths == tuple(sorted({length for _, length in sizes}))
    assert model.signature.inputs[0].dims == dims(-1)
    for batch, length in sizes:
        x = np.random.default_rng(0).random((batch, *dims(length)), np.float32)
        np.testing.assert_array_equal(model.instances[0].run({"x": x})["y"], x)


def test_a_file_that_is_not_declared_is_not_loaded(load, tmp_path):
    write_grid(tmp_path)
    (tmp_path / "model.b2.l8.onnx").write_text("damaged, and without its sibling")
    assert load(tmp_path, batching={"buckets": [1, 4]}).policy.buckets == (1, 4)


def test_a_declared_length_needs_its_files(load, tmp_path):
    write_grid(tmp_path)
    assert load(tmp_path, batching={"lengths": {"buckets": [16]}}).policy.lengths.buckets == (16,)
    failure = load.failure(tmp_path, batching={"lengths": {"buckets": [8, 32]}})
    assert "batching.lengths.buckets is [8, 32], but the model is compiled for [8, 16]" in failure


def test_openvino_compiles_each_declared_length(load, tmp_path):
    path = tiny_models.affine(tmp_path / "m.onnx", width=None)
    model = load(path, runtime={"backend": "openvino"}, batching={"lengths": {"buckets": [4, 8]}})
    backend = model.instances[0].backend
    np.testing.assert_array_equal(backend.run({"x": rows(3, 8)})["y"], 2 * rows(3, 8) + 1)
    with pytest.raises(BadRequest, match=r"compiled for the lengths \[4, 8\]"):
        backend.run({"x": rows(3, 5)})


def test_a_declared_bucket_needs_its_files(load, tmp_path):
    failure = load.failure(write_grid(tmp_path), batching={"buckets": [1, 2]})
    assert "batching.buckets is [1, 2], but the model is compiled for [1, 4]" in failure


@pytest.mark.parametrize(
    ("name", "model", "expected"),
    [
        ("b2.l8", {"batch": 2, "dims": (8,)}, "lacks model.b2.l16.onnx"),
        ("b04.l8", {"batch": 4, "dims": (8,)}, "are named for the same shape"),
        ("b0.l8", {"batch": 4, "dims": (8,)}, "model.b0.l8.onnx is named for a size of 0"),
        ("b2", {"batch": 2, "dims": (8,)}, "but model.b2.onnx is not"),
        ("b4.l8", {"batch": 2, "dims": (8,)}, "has the size 4, but its shape is [2, 8]"),
        ("b4.l8", {"batch": 4, "dims": (9,)}, "no axis of an input has those sizes"),
        ("b4.l8", {"batch": 4, "dims": (8,), "datatype": "INT32"}, "compiled from one model"),
        ("b4.l8", {"batch": 4, "dims": (8, 1)}, "compiled from one model"),
    ],
)
def test_a_file_that_does_not_fit_the_set_is_named(load, tmp_path, name, model, expected):
    tiny_models.identity(write_grid(tmp_path) / f"model.{name}.onnx", **model)
    assert expected in load.failure(tmp_path)


def test_files_may_differ_only_as_their_names_say(load, tmp_path):
    tiny_models.affine(tmp_path / "m.b1.onnx", batch=1)
    tiny_models.affine(tmp_path / "m.b2.onnx", batch=2, width=5)
    assert "[2, 5] in m.b2.onnx, but [1, 4] in m.b1.onnx" in load.failure(tmp_path)


def test_a_damaged_file_is_named(load, tmp_path):
    (write_grid(tmp_path) / "model.b4.l16.onnx").write_text("damaged")
    assert "cannot load model.b4.l16.onnx" in load.failure(tmp_path)
