"""The backends' side of `runtime.compileCache`, with Qualcomm's compiler and with OpenVINO."""

import logging
import re
import shutil
import sys

import numpy as np
import onnx
import pytest

from npuserve.cli.commands.compile.targets import qnn
from npuserve_runtime.backends import compile_cache
from npuserve_runtime.contract.config import COMPILE_CACHE_VARIABLE
from tests.support import hexagon, tiny_models
from tests.support.hexagon import emulated
from tests.support.loading import rows

COMPILED, CACHED = "was compiled", "came from the cache"
BACKENDS = pytest.mark.parametrize(
    "runtime", [emulated(), {"backend": "openvino"}], ids=["qnn", "openvino"]
)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    folder.mkdir()
    monkeypatch.setenv(COMPILE_CACHE_VARIABLE, str(folder))
    return folder


@pytest.fixture
def logged(capfd):
    """Returns the cache's lines since the last call, from this process and from its workers."""
    logger = logging.getLogger(compile_cache.__name__)
    handler = logging.StreamHandler(sys.__stderr__)
    logger.addHandler(handler)
    logger.propagate = False
    yield lambda: re.findall(r"compile cache: (.*?)(?: in [\d.]+s)?\n", capfd.readouterr().err)
    logger.propagate = True
    logger.removeHandler(handler)


def origins(lines):
    return [line.rpartition(") ")[2] for line in lines]


def answer(model, x, instance=0):
    return model.instances[instance].run({"x": x})["y"]


def with_weights_beside(path, scale):
    """Whatever the scale, the file itself has the same bytes."""
    model = onnx.load(tiny_models.affine(path, batch=1, scale=np.full(4, scale)))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


@BACKENDS
def test_the_second_start_loads_every_shape_from_a_copy_of_the_cache(
    load, tmp_path, cache, logged, runtime
):
    path = tiny_models.affine(tmp_path / "m.onnx", width=None)
    spec = {"runtime": runtime, "batching": {"buckets": [1, 2], "lengths": {"buckets": [4, 8]}}}
    first = load(path, **spec)
    assert origins(logged()) == [COMPILED] * 4
    assert all(each.stat().st_mode & 0o004 for each in cache.rglob("*"))

    shutil.copytree(cache.rename(tmp_path / "left"), cache, copy_function=shutil.copyfile)
    second = load(path, **spec)
    assert origins(logged()) == [CACHED] * 4
    assert second.signature == first.signature
    for x in rows(1, 4), rows(1, 8), rows(2, 4), rows(2, 8):
        np.testing.assert_array_equal(answer(second, x), answer(first, x))
        np.testing.assert_allclose(answer(second, x), 2 * x + 1, 1e-3)


def test_models_keep_their_own_entries_and_the_compiler_never_sees_them_again(
    load, tmp_path, cache, logged
):
    scales = {"double": 2, "triple": 3}
    for name, scale in scales.items():
        with_weights_beside(tmp_path / "models" / name / "1/model.onnx", scale)
    assert len({file.read_bytes() for file in tmp_path.glob("models/*/1/model.onnx")}) == 1
    load.all(tmp_path / "models", runtime=emulated())
    assert logged() == [f"model.onnx {COMPILED}"] * 2

    # Only the binaries still know the weights.
    for file in tmp_path.glob("models/*/1/weights"):
        file.unlink()
    for model in load.all(tmp_path / "models", runtime=emulated()):
        np.testing.assert_allclose(answer(model, rows(1)), scales[model.name] * rows(1) + 1, 1e-3)
        assert model.notes["provider"].endswith("runs the whole graph, from the compile cache")


@BACKENDS
def test_another_file_at_the_same_path_is_compiled(load, tmp_path, cache, runtime):
    for scale in 2, 3:
        model = load(tiny_models.affine(tmp_path / "m.onnx", 1, scale=scale), runtime=runtime)
        np.testing.assert_allclose(answer(model, rows(1)), scale * rows(1) + 1, 1e-3)


def test_instances_in_workers_compile_once_between_them(load, tmp_path, cache, logged):
    path = tiny_models.affine(tmp_path / "m.onnx", batch=1)
    model = load(path, runtime=emulated(instances="2", worker="true"))
    assert logged() == [f"m.onnx {COMPILED}", f"m.onnx {CACHED}"]
    np.testing.assert_allclose(answer(model, rows(1), instance=1), 2 * rows(1) + 1, 1e-3)


@BACKENDS
@pytest.mark.parametrize("damage", ["a flipped bit", "no record"])
def test_a_damaged_entry_is_compiled_afresh(load, tmp_path, cache, logged, runtime, damage):
    path = tiny_models.affine(tmp_path / "m.onnx", batch=1)
    load(path, runtime=runtime)
    if damage == "no record":
        next(cache.glob("*/*.json")).unlink()
    else:
        binary = max(cache.glob("*/*"), key=lambda file: file.stat().st_size)
        content = bytearray(binary.read_bytes())
        content[len(content) // 2] ^= 1
        binary.write_bytes(content)
    logged()

    model = load(path, runtime=runtime)
    np.testing.assert_allclose(answer(model, rows(1)), 2 * rows(1) + 1, 1e-3)
    complaint, then = logged()
    assert "does not load" in complaint
    assert then.endswith(COMPILED)
    load(path, runtime=runtime)
    assert logged()[0].endswith(CACHED)


def test_the_guards_hold_with_a_warm_cache(load, tmp_path, cache, logged):
    path = hexagon.quantised_affine(tmp_path / "m.onnx")
    spec = {"batching": {"buckets": [1]}}
    first, second = (load(path, runtime=emulated(allow_cpu_nodes="true"), **spec) for _ in "12")
    assert origins(logged()) == [COMPILED, CACHED]
    assert "8 of the graph's 10 operators" in second.notes["provider"]
    assert second.notes == first.notes
    no_emulator = emulated(allow_cpu_nodes="true", emulate="false")
    assert "finds no NPU" in load.failure(path, runtime=no_emulator, **spec)

    path = hexagon.partly_supported(tmp_path / "sinh.onnx", batch=1)
    load(path, runtime=emulated(allow_cpu_nodes="true"))
    assert "leaves Sinh to the CPU" in load.failure(path, runtime=emulated())


def test_a_model_loads_where_nothing_can_be_kept(load, tmp_path, cache, logged):
    source = tiny_models.affine(tmp_path / "m.onnx", batch=1)
    qnn.compile_file(source, tmp_path / "compiled.onnx", "sc8380xp")
    load(tmp_path / "compiled.onnx", runtime=emulated())
    load(source)
    assert logged() == [
        "nothing is kept of compiled.onnx, as it is compiled already",
        "nothing is kept of m.onnx, as it runs on CPUExecutionProvider",
    ]
    cache.rmdir()
    load(source, runtime=emulated())
    assert logged()[0].startswith("m.onnx cannot be kept: FileNotFoundError")
