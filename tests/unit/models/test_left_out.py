"""Whatever looks like a model, a version or a config is served, or named with the reason."""

import logging

import pytest

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.frameworks.triton.repository import prepare_repository
from tests.support import tiny_models
from tests.support.loading import write, write_handler


def artifact(root, names):
    for name in names.split():
        if name.endswith(".onnx"):
            tiny_models.affine(root / name)
        else:
            write(root / name, '<net name="n">' if name.endswith(".xml") else "max_batch_size: 2")
    return root


def left_out(caplog):
    warnings = [each.message for each in caplog.records if each.levelno == logging.WARNING]
    return [message for message in warnings if "left out" in message]


@pytest.mark.parametrize(
    ("files", "subject", "reason"),
    [
        ("1/model.onnx 02/model.onnx", "02 is", "no leading zero"),
        ("m/1/model.onnx m/v2/model.onnx m/3.0/model.onnx", "m/3.0, m/v2 are", "whole number"),
        ("0/model.onnx 1/model.onnx", "0 is", "version_policy"),
        ("1/model.onnx model.onnx", "model.onnx is", "belongs in one of them"),
        ("a/1/model.onnx b/model.onnx", "b/model.onnx is", "NAME/1/FILE"),
        ("a/1/model.onnx more/b/1/model.onnx", "more/b/1/model.onnx is", "beside the others"),
        ("model.onnx b/1/model.onnx", "b/1/model.onnx is", "model.onnx is served"),
        ("model.onnx model_int8.onnx", "model_int8.onnx is", "runtime.parameters.file"),
        ("model.onnx model.rbln", "model.rbln is", "runtime.backend"),
        ("model.onnx model.plan", "model.plan is", "no backend for this format"),
        ("model.onnx a.tflite model.safetensors", "a.tflite, model.safetensors are", "to ONNX"),
        ("model.onnx NEW.ONNX model.onnx.new", "NEW.ONNX, model.onnx.new are", "end of its name"),
        ("model.onnx graph.xml", "graph.xml is", "its .bin file"),
        ("model.onnx v2.tar.gz", "v2.tar.gz is", "artifact.uri"),
        ("model.onnx handler.py", "handler.py is", "runtime.handler is not set"),
        ("README.md net/model.onnx net/handler.py", "net/handler.py is", "handler is not set"),
        ("m/1/model.onnx m/config.pbtxt.txt", "m/config.pbtxt.txt is", "only from m/config.pbtxt"),
        ("1/model.onnx Config.pbtxt", "Config.pbtxt is", "only from config.pbtxt"),
        ("1/model.onnx resnet.pbtxt config.txt", "config.txt, resnet.pbtxt are", "only from"),
        ("m/1/model.onnx m/configs/a100.pbtxt", "m/configs/a100.pbtxt is", "only from"),
    ],
)
def test_what_is_not_served_is_named(load, tmp_path, caplog, files, subject, reason):
    load.all(artifact(tmp_path, files))
    (message,) = left_out(caplog)
    assert message.startswith(f"{subject} left out: ")
    assert reason in message


def test_a_compiled_shape_that_batching_leaves_out_is_named(load, tmp_path, caplog):
    for rows in (1, 2, 4):
        tiny_models.affine(tmp_path / f"model.b{rows}.onnx", rows)
    load(tmp_path, batching={"buckets": [1, 4]})
    assert left_out(caplog) == [
        "model.b2.onnx is left out: batching.buckets or batching.lengths does not list its shape",
    ]


def test_a_config_inside_a_version_is_named(load, tmp_path, caplog):
    load(artifact(tmp_path, "m/1/model.onnx m/1/config.pbtxt"))
    assert left_out(caplog) == [
        "m/1/config.pbtxt is left out: the model's config is read only from m/config.pbtxt"
    ]


def test_data_and_what_tools_leave_behind_are_not_named(load, tmp_path, caplog):
    names = """
        m/1/model.onnx m/config.pbtxt m/1/model.onnx.data m/1/model.onnx_data m/1/config.json
        m/1/tokenizer.model m/1/test_data_set_0/input_0.pb m/labels.txt README.md Thumbs.db
        __MACOSX/m/1/._model.onnx m/1/._model.onnx .git/lfs/old.onnx
        m/.ipynb_checkpoints/config-checkpoint.pbtxt .npuserve/packages/onnx/test/model.onnx
    """
    write(tmp_path / "m/label_map.pbtxt", "item { id: 1 name: 'cat' }")
    load(artifact(tmp_path, names))
    assert left_out(caplog) == []


def test_the_files_that_a_handler_may_open_are_not_named(load, tmp_path, caplog):
    write_handler(tmp_path, "class Rows(Handler):\n    def preprocess(self, request): ...")
    load(artifact(tmp_path, "model.onnx scaler.joblib"), runtime={"handler": "handler:Rows"})
    assert left_out(caplog) == []


def test_the_log_has_the_cause_when_nothing_can_be_served(load, tmp_path, caplog):
    assert "holds no model" in load.failure(artifact(tmp_path, "model.tflite"))
    assert left_out(caplog)[0].startswith("model.tflite is left out: no backend runs this format")


def test_preparing_for_triton_names_them_too(tmp_path, caplog):
    artifact(tmp_path / "in", "a/1/model.onnx a/02/model.onnx b/model.onnx")
    prepare_repository(tmp_path / "in", tmp_path / "out", ServingConfig())
    assert [line.partition(" is left")[0] for line in left_out(caplog)] == ["a/02", "b/model.onnx"]


def test_a_lone_file_that_triton_cannot_run_either_is_not_sent_there(load, tmp_path):
    failure = load.failure(artifact(tmp_path, "model.tflite") / "model.tflite")
    assert "no backend runs model.tflite" in failure
    assert "triton" not in failure.lower()
