"""Which models and versions an artifact yields, and which backend runs them."""

import re
import subprocess
import sys

import pytest

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.models.loading import load_models
from npuserve_runtime.models.policy import BatchingPolicy
from tests.support import tiny_models
from tests.support.loading import rows, write


def scale_of(model):
    return (model.instances[0].run({"x": rows(1)})["y"][0, 1] - 1).item()


@pytest.mark.parametrize(
    ("file", "served_path", "name"),
    [
        ("a/net.onnx", "a/net.onnx", "net"),
        ("a/net.onnx", "a", "a"),
        ("a/onnx/net.onnx", "a", "a"),
        ("a/1/model.onnx", "a", "a"),
        ("a/b/1/model.onnx", "a", "b"),
        ("a/export/model_repository/b/1/model.onnx", "a", "b"),
    ],
)
def test_every_layout_is_found(load, tmp_path, file, served_path, name):
    tiny_models.affine(tmp_path / file)
    model = load(tmp_path / served_path)
    assert (model.name, model.version, scale_of(model)) == (name, "1", 2)


def test_bundled_packages_and_numbered_data_are_not_models(load, tmp_path):
    tiny_models.affine(tmp_path / "onnx/net.onnx")
    tiny_models.affine(tmp_path / ".npuserve/packages/1/model.onnx", scale=9)
    write(tmp_path / "samples/1/cat.jpg", "")
    write(tmp_path / "annotations.xml", "<a/>")
    assert scale_of(load(tmp_path)) == 2


@pytest.mark.parametrize(
    ("policy", "versions"),
    [
        ("", [10]),
        ("version_policy { latest { num_versions: 2 } }", [2, 10]),
        ("version_policy { all {} }", [1, 2, 10]),
        ("version_policy { specific { versions: [10, 1] } }", [1, 10]),
    ],
)
def test_version_policy(load, tmp_path, policy, versions):
    for folder in ("1", "2", "10", "011", "old"):
        scale = int(folder) if folder.isdigit() else 0
        tiny_models.affine(tmp_path / "m" / folder / "model.onnx", scale=scale)
    write(tmp_path / "m/config.pbtxt", policy)
    models = load.all(tmp_path)
    assert [(int(model.version), scale_of(model)) for model in models] == [(n, n) for n in versions]


def test_a_stray_file_or_link_does_not_hide_a_repository(load, tmp_path):
    tiny_models.affine(tmp_path / "source.onnx", scale=9)
    tiny_models.affine(tmp_path / "m/1/model.onnx")
    write(tmp_path / "m/config.pbtxt", "max_batch_size: 5")
    (tmp_path / "m/1/loop").symlink_to(tmp_path)
    model = load(tmp_path)
    assert (scale_of(model), model.policy.max_batch_size) == (2, 5)


def test_a_git_lfs_pointer_is_recognised(load, tmp_path):
    write(tmp_path / "model.onnx", "version https://git-lfs.github.com/spec/v1\nsize 1024\n")
    assert "git lfs pull" in load.failure(tmp_path)


def test_a_missing_version_is_named(load, tmp_path):
    tiny_models.affine(tmp_path / "m/1/model.onnx")
    write(tmp_path / "m/config.pbtxt", "version_policy { specific { versions: [1, 3] } }")
    assert "asks for the versions [1, 3], but its folder has [1]" in load.failure(tmp_path)


def test_one_model_takes_the_resources_name_and_several_keep_their_own(load, tmp_path):
    tiny_models.affine(tmp_path / "a/1/model.onnx")
    assert load(tmp_path, modelName="served").name == "served"
    tiny_models.affine(tmp_path / "b/1/model.onnx")
    assert [model.name for model in load.all(tmp_path, modelName="served")] == ["a", "b"]
    assert "Set modelName" in load.failure(tmp_path, modelName="c", runtime={"handler": "h:H"})


def test_a_broken_model_among_several_is_named(load, tmp_path):
    tiny_models.affine(tmp_path / "a/1/model.onnx")
    write(tmp_path / "b/1/model.onnx", "not a model")
    assert load.failure(tmp_path).startswith("ModelLoadFailed: b: the onnx backend cannot load")


def test_a_name_must_be_that_of_its_folder(load, tmp_path):
    tiny_models.affine(tmp_path / "a/1/model.onnx")
    write(tmp_path / "a/config.pbtxt", 'name: "b"')
    # A sole model's folder is only where it was mounted or packed.
    assert load(tmp_path / "a").name == load(tmp_path).name == "b"
    tiny_models.affine(tmp_path / "c/1/model.onnx")
    assert "a/config.pbtxt has the name 'b'" in load.failure(tmp_path)


def test_one_of_several_files_must_be_chosen(load, tmp_path):
    tiny_models.affine(tmp_path / "small.onnx", scale=3)
    tiny_models.affine(tmp_path / "large.onnx", scale=4)
    assert "several models: large.onnx, small.onnx" in load.failure(tmp_path)
    assert scale_of(load(tmp_path, runtime={"parameters": {"file": "small.onnx"}})) == 3
    write(tmp_path / "config.pbtxt", 'default_model_filename: "large.onnx"')
    assert scale_of(load(tmp_path)) == 4
    assert "must lie inside" in load.failure(tmp_path, runtime={"parameters": {"file": "../x"}})


@pytest.mark.parametrize(
    ("file", "spec", "expected"),
    [
        ("README.md", {}, "ModelLoadFailed: the artifact holds no model: .* holds README.md"),
        ("model.plan", {}, "UnsupportedConfig: .*model.plan.*runtime.name: triton"),
        ("a.onnx", {"runtime": {"backend": "tvm"}}, "UnsupportedConfig: runtime.backend is 'tvm'"),
        (
            "a.onnx",
            {"accelerator": {"type": "rbln-atom", "count": 1, "defaultBackend": "rbln"}},
            r"ModelLoadFailed: the rbln backend runs \*.rbln, but .* holds a.onnx",
        ),
        (
            "a.onnx",
            {"runtime": {"parameters": {"latncy": "1ms"}}},
            "UnsupportedConfig: the onnx backend has no parameter latncy. It has intra_op",
        ),
    ],
)
def test_an_artifact_that_does_not_fit_says_why(load, tmp_path, file, spec, expected):
    write(tmp_path / file, "")
    assert re.match(expected, load.failure(tmp_path, **spec))


def test_the_class_or_else_the_files_choose_the_backend(load, tmp_path):
    tiny_models.affine(tmp_path / "source.onnx")
    write(tmp_path / "compiled.rbln", "")
    assert load(tmp_path).platform == "onnxruntime_onnx"
    simulated = {"type": "npuserve.io/simulated-npu", "count": 1}
    assert load(tmp_path, accelerator=simulated).platform == "simulated"
    raw = {"type": "rebellions.ai/npu", "count": 1}
    assert "rebel" in load.failure(tmp_path, accelerator=raw)


def test_the_public_api_and_discovery_import_no_heavy_package():
    code = """
import sys, npuserve_runtime
assert "numpy" not in sys.modules
import npuserve_runtime.models.triton_config.pbtxt, npuserve_runtime.models.repository
assert not {"onnxruntime", "PIL", "orjson"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_file_nearest_the_top_wins_over_a_usual_name_further_down(load, tmp_path):
    tiny_models.affine(tmp_path / "resnet.onnx", scale=3)
    tiny_models.affine(tmp_path / "old" / "model.onnx", scale=5)
    assert scale_of(load(tmp_path)) == 3


UNBATCHED = """
max_batch_size: 0
input { name: "x" data_type: TYPE_FP32 dims: [-1, 4] }
output { name: "y" data_type: TYPE_FP32 dims: [-1, 4] }
"""


@pytest.mark.parametrize("batching", [{"maxDelay": "5ms"}, {"maxBatchSize": 4}, {"buckets": [4]}])
def test_a_policy_for_one_model_does_not_batch_an_unbatched_neighbour(tmp_path, batching):
    for name in "m", "seq":
        tiny_models.affine(tmp_path / name / "1" / "model.onnx")
    write(tmp_path / "seq" / "config.pbtxt", UNBATCHED)
    spec = {"modelName": "m", "batching": batching | {"timeout": "2s"}}
    named, neighbour = load_models(tmp_path, ServingConfig.from_dict(spec))
    assert named.policy.merge_requests
    assert neighbour.policy == BatchingPolicy(timeout=2)


@pytest.mark.parametrize("batching", [{"maxDelay": "5ms"}, {"preferredBatchSizes": [2]}])
def test_only_a_size_makes_rows_of_an_unbatched_models_first_dimension(load, tmp_path, batching):
    tiny_models.affine(tmp_path / "1" / "model.onnx")
    write(tmp_path / "config.pbtxt", UNBATCHED)
    assert "max_batch_size 0" in load.failure(tmp_path, batching=batching)
    assert load(tmp_path, batching=batching | {"maxBatchSize": 4}).policy.merge_requests
