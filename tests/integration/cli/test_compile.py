"""`npuserve compile`, with Qualcomm's own compiler and emulator."""

import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import onnx
import pytest
import requests
from onnx import helper

from npuserve.cli.commands.compile.targets import qnn
from npuserve_runtime.models.onnx.graph import compiled_for
from tests.support import hexagon, tiny_models
from tests.support.cli import NPUSERVE, npuserve
from tests.support.diagnosis import write_manifest
from tests.support.loading import write
from tests.support.pipelines import write_pipeline
from tests.support.server import serving


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compile_(source, *flags, output="out", code=0):
    return npuserve(
        "compile", source, "--target=qnn", f"--output={output}", *flags, code=code
    ).output


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def softmax_over_rows(path, width=4, rows=None):
    x, y = (tiny_models.tensor(name, "FP32", [rows, width]) for name in "xy")
    return tiny_models.save(path, [helper.make_node("Softmax", ["x"], ["y"], axis=0)], [x], [y])


def test_each_bucket_and_length_gets_a_binary(tmp_path):
    compile_(hexagon.embeddings(tmp_path / "bert.onnx"), "--buckets=4, 1", "--lengths=8,16")
    expected = [f"bert.b{rows}.l{length}.onnx" for rows in (1, 4) for length in (16, 8)]
    assert names(tmp_path / "out") == expected
    assert {compiled_for(tmp_path / "out" / name) for name in expected} == {hexagon.QNN}
    assert names(tmp_path) == ["bert.onnx", "out"]


def test_the_next_commands_work_as_printed(tmp_path):
    source = hexagon.embeddings(tmp_path / "a bert's.onnx")
    output = compile_(source, "--buckets=1,2", "--lengths=8,16", output="new/my $bert")
    *commands, serve = re.findall(r"^  (npuserve .*)", output, re.MULTILINE)
    env = os.environ | {"PATH": f"{NPUSERVE.parent}:{os.environ['PATH']}"}
    script = subprocess.run(["sh", "-ec", "\n".join(commands)], env=env, capture_output=True)
    assert script.stdout.endswith(b"PASSED\n"), script.stdout + script.stderr

    with serving(None, arguments=shlex.split(serve)[2:]) as server:
        ids = {"name": "ids", "datatype": "INT64", "shape": [1, 11], "data": [3] * 11}
        reply = requests.post(f"{server.url}/v2/models/my-bert/infer", json={"inputs": [ids]})
    assert reply.json()["outputs"][0]["shape"] == [1, 16, 64]


def test_init_allows_the_emulator_only_where_there_is_one(tmp_path):
    output = npuserve("init", tiny_models.affine(tmp_path / "m.onnx"), "--emulate", code=1).output
    assert f"compiled for {hexagon.QNN}" in output


def test_a_binary_that_the_compiler_gets_wrong_is_caught(tmp_path, monkeypatch):
    """Once this fails, the compiler is mended and `qnn.prepare` can go."""
    monkeypatch.setattr(qnn, "prepare", lambda model: None)
    source = hexagon.embeddings(tmp_path / "bert.onnx")
    output = compile_(source, "--buckets=1,4", "--lengths=16", code=1)
    assert "'y' of bert.b4.l16.onnx differs from the source's, so nothing was written" in output
    assert names(tmp_path) == ["bert.onnx"]


def test_the_samples_and_the_tolerance_are_the_users(tmp_path):
    source = tiny_models.affine(tmp_path / "m.onnx")
    # Only the last is beyond FP16.
    np.save("large.npy", np.array([[1] * 4, [2] * 4, [1e6] * 4], np.float32))
    assert "FAILED" in compile_(source, "--buckets=2", "--inputs=large.npy", code=1)
    assert "FAILED" in compile_(source, "--tolerance=y=1e-9", code=1)
    assert "the outputs are ['y']" in compile_(source, "--tolerance=z=1", code=1)
    assert names(tmp_path) == ["large.npy", "m.onnx"]


def test_samples_give_the_size_of_an_image_and_are_fitted_to_a_length(tmp_path):
    source = tiny_models.identity(tmp_path / "m.onnx", dims=(-1, -1))
    np.save("images.npy", np.ones((3, 5, 6), np.float32))
    compile_(source, "--inputs=images.npy")
    dims = onnx.load("out/m.b1.onnx").graph.input[0].type.tensor_type.shape.dim
    assert [dim.dim_value for dim in dims] == [1, 5, 6]

    np.save("ids.npy", np.arange(12).reshape(1, 12) % 10)
    source = hexagon.embeddings(tmp_path / "bert.onnx")
    compile_(source, "--inputs=ids.npy", "--lengths=8,16", output="text")


def test_the_answers_for_padding_are_not_held_to_the_tolerance(tmp_path):
    """y = 1 / (x + 1e-3) is 1000 for padding, where FP16 has steps of 0.5."""
    nodes = [helper.make_node("Add", ["x", "e"], ["d"]), helper.make_node("Div", ["n", "d"], ["y"])]
    x, y = (tiny_models.tensor(name, "FP32", [None, None]) for name in "xy")
    constants = {"e": np.float32(1.0003e-3), "n": np.float32(1)}
    source = tiny_models.save(tmp_path / "m.onnx", nodes, [x], [y], constants)
    flags = ("--lengths=4,8", "--inputs=x.npy", "--tolerance=0.01")
    np.save("x.npy", np.array([[1, 0, 2]], np.float32))
    assert "FAILED" in compile_(source, *flags, code=1)
    np.save("x.npy", np.array([[1, 2, 0]], np.float32))
    assert float(re.search(r"--tolerance y=(\S+)", compile_(source, *flags))[1]) > 0.01


def test_each_chip_gets_its_own_binary(tmp_path):
    source = tiny_models.affine(tmp_path / "m.onnx", batch=2)
    for chip, settings in qnn.CHIPS.items():
        compile_(source, f"--chip={chip}", output=chip)
        stamps = [each.value for each in onnx.load(f"{chip}/m.b2.onnx").metadata_props]
        assert any(f":{settings['htp_arch']}:{settings['soc_model']}:" in each for each in stamps)


@pytest.mark.parametrize(
    ("make", "flags", "expected"),
    [
        (hexagon.partly_supported, [], "does not take these operators: Sinh."),
        (lambda path: tiny_models.identity(path, "BYTES", [1]), [], "source itself on the CPU"),
        (hexagon.embeddings, [], "axis 1 of the input 'ids' varies. Give --lengths"),
        (hexagon.embeddings, ["--lengths=64"], "m.b1.l64.onnx"),
        (tiny_models.affine, ["--lengths=8"], "no input has a length that varies"),
        (tiny_models.affine, ["--chip=z80"], "choose from sc8380xp"),
        (lambda path: tiny_models.affine(path, batch=1), ["--buckets=1,4"], "is fixed at 1"),
        (lambda path: softmax_over_rows(path, None, 3), ["--lengths=4,8"], "dimension of 1"),
        (lambda path: tiny_models.identity(path, dims=(-1, -1)), [], "varies. Give --inputs"),
        (softmax_over_rows, ["--buckets=1,4"], "cannot be batched"),
        (lambda path: path.write_text("no model"), [], "cannot load m.onnx"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(tmp_path, make, flags, expected):
    make(tmp_path / "m.onnx")
    assert expected in compile_("m.onnx", *flags, output="a/b", code=1)
    assert names(tmp_path) == ["m.onnx"]


@pytest.mark.parametrize("sizes", ["", "0", "1,,2", "-1", "1.5", "four"])
def test_sizes_are_whole_numbers(tmp_path, sizes):
    output = compile_(tiny_models.affine(tmp_path / "m.onnx"), f"--buckets={sizes}", code=2)
    assert "such as 1,4" in output


@pytest.mark.parametrize(("width", "flags"), [(4, []), (None, ["--lengths=4,8"])])
def test_a_model_that_mixes_rows_compiles_for_one_and_no_request_is_split(tmp_path, width, flags):
    compile_(softmax_over_rows(tmp_path / "m.onnx", width), *flags)
    with serving(tmp_path / "out", {"runtime": hexagon.emulated(), "modelName": "m"}) as server:

        def ask(rows):
            x = {"name": "x", "datatype": "FP32", "shape": [rows, 4], "data": [1, 2, 3, 4] * rows}
            return requests.post(f"{server.url}/v2/models/m/infer", json={"inputs": [x]})

        np.testing.assert_allclose(ask(1).json()["outputs"][0]["data"], [1] * 4, 1e-2)
        assert ask(2).status_code == 400


def test_a_config_that_would_batch_such_a_model_is_kept_and_named(tmp_path):
    write(tmp_path / "out/config.pbtxt", "max_batch_size: 1")
    source = softmax_over_rows(tmp_path / "m.onnx")
    assert "out/config.pbtxt needs max_batch_size: 0" in compile_(source, code=1)
    write(tmp_path / "out/config.pbtxt", "max_batch_size: 0 # Mine")
    compile_(source)
    assert (tmp_path / "out/config.pbtxt").read_text().strip().endswith("# Mine")


def test_the_next_commands_overwrite_no_manifest(tmp_path):
    write(tmp_path / "out.yaml", "")
    output = compile_(tiny_models.affine(tmp_path / "m.onnx"))
    assert "--emulate > out-2.yaml" in output
    assert "out.yaml" not in output


def test_the_source_may_lie_beside_the_binaries_and_is_then_the_reference(tmp_path):
    source = tiny_models.affine(tmp_path / "out/model.onnx")
    (tmp_path / "out/labels.txt").write_text("kept")
    compile_(source, "--buckets=1,2")
    assert names(tmp_path / "out") == ["labels.txt", "model.b1.onnx", "model.b2.onnx", "model.onnx"]
    assert "model.onnx is left out: the files that were compiled" in npuserve("init", "out").output
    assert "holds model.b1.onnx already" in compile_(source, code=1)
    assert "is compiled already" in compile_("out/model.b1.onnx", output="again", code=1)

    manifest = write_manifest(tmp_path / "m.yaml", runtime=hexagon.emulated())
    verify = ("verify", "out", "-f", manifest, "--tolerance=0.01")
    assert "Reference:  out/model.onnx" in npuserve(*verify).output
    tiny_models.affine(source, scale=3)
    npuserve(*verify, code=1)


def test_verify_finds_the_source_of_a_file_that_another_tool_compiled(tmp_path):
    source = tiny_models.affine(tmp_path / "source.onnx", batch=1)
    compile_(source)
    (tmp_path / "out/source.b1.onnx").rename("out/model.onnx")
    manifest = write_manifest(tmp_path / "m.yaml", runtime=hexagon.emulated())
    verify = ("verify", "out", "-f", manifest, "--tolerance=0.01")
    assert "its source is not there" in npuserve(*verify, code=2).output
    shutil.copy(source, "out")
    assert "Reference:  out/source.onnx" in npuserve(*verify).output
    assert f"is compiled for {hexagon.QNN}" in npuserve("verify", "out", code=2).output


def pipeline_manifest(folder, in_code, in_resource):
    handler = write_pipeline(
        folder / "chain",
        f"""
        class P(Pipeline):
            inputs = [Tensor("x", "FP32", [4])]
            outputs = [Tensor("y", "FP32", [4])]
            net = CompiledStage("net", parameters={in_code})

            def forward(self, x):
                return self.net(x)
        """,
    )
    runtime = {"handler": handler, "parameters": in_resource}
    return write_manifest(folder / "m.yaml", runtime=runtime)


def test_verify_compares_a_pipelines_binaries_with_their_source(tmp_path):
    source = tiny_models.affine(tmp_path / "chain/net/model.onnx")
    compile_(source, output="chain/net")
    manifest = pipeline_manifest(tmp_path, {"provider": hexagon.QNN}, {"emulate": "true"})
    verify = ("verify", "chain", "-f", manifest, "--tolerance=0.01")
    assert "PASSED" in npuserve(*verify).output
    tiny_models.affine(source, scale=3)
    assert "FAILED: reference" in npuserve(*verify, code=1).output


def test_a_pipeline_cannot_allow_the_emulator_behind_the_status(tmp_path):
    tiny_models.affine(tmp_path / "chain/net/model.onnx", batch=1)
    manifest = pipeline_manifest(tmp_path, {"emulate": "true"}, {})
    output = npuserve("verify", "chain", "-f", manifest, code=2).output
    assert "the stage net: its code sets emulate, which belongs in runtime.parameters" in output
