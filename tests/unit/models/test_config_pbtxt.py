"""A config.pbtxt is carried out in full, or refused by the feature's name."""

import struct

import numpy as np
import pytest

from npuserve_runtime.models.policy import BatchingPolicy
from tests.support import tiny_models
from tests.support.loading import rows, write, write_handler

TENSORS = """
input { name: "x" data_type: TYPE_FP32 dims: 4 }
output { name: "y" data_type: TYPE_FP32 dims: 4 }
"""
BATCHING = """
max_batch_size: 8
dynamic_batching {
  preferred_batch_size: [6, 2]
  max_queue_delay_microseconds: 250000
  default_queue_policy { max_queue_size: 7 default_timeout_microseconds: 2000000 }
}
"""


@pytest.fixture
def folder(tmp_path):
    tiny_models.affine(tmp_path / "m/1/model.onnx")
    return tmp_path / "m"


def test_batching_comes_from_the_file(load, folder):
    write(folder / "config.pbtxt", BATCHING + TENSORS)
    assert load(folder).policy == BatchingPolicy(
        max_batch_size=8,
        merge_requests=True,
        max_delay=0.25,
        preferred_batch_sizes=(2, 6),
        max_queue_size=7,
        timeout=2.0,
        allow_timeout_override=False,
    )


def test_the_resource_wins_field_by_field_and_the_config_route_shows_it(load, folder):
    write(folder / "config.pbtxt", BATCHING + TENSORS)
    model = load(folder, batching={"buckets": [4, 1], "maxDelay": "0", "timeout": "1s"})
    policy = model.policy
    assert (policy.max_batch_size, policy.buckets, policy.preferred_batch_sizes) == (
        4,
        (1, 4),
        (2,),
    )
    assert (policy.max_delay, policy.timeout, policy.max_queue_size) == (0, 1, 7)
    shown = model.triton_config
    assert (shown.max_batch_size, shown.dynamic_batching.max_queue_delay_microseconds) == (4, 0)
    assert shown.dynamic_batching.default_queue_policy.default_timeout_microseconds == 1_000_000


def test_max_batch_size_0_gives_whole_shapes_until_the_resource_batches(load, folder):
    write(folder / "config.pbtxt", TENSORS.replace("dims: 4", "dims: [-1, 4]"))
    model = load(folder)
    assert (model.policy.max_batch_size, model.signature.inputs[0].dims) == (0, (-1, 4))
    model = load(folder, batching={"maxBatchSize": 8})
    assert (model.policy.max_batch_size, model.signature.inputs[0].dims) == (8, (4,))


def test_reshape_stands_between_client_and_model(load, folder):
    reshaped = TENSORS.replace("dims: 4", "dims: [2, 2] reshape { shape: 4 }")
    write(folder / "config.pbtxt", "max_batch_size: 4" + reshaped)
    model = load(folder)
    x = rows(3).reshape(3, 2, 2)
    np.testing.assert_array_equal(model.instances[0].run({"x": x})["y"], 2 * x + 1, strict=True)
    assert model.triton_config.input[0].reshape.shape == [4]


def test_reshape_carries_variable_sizes_over(load, tmp_path):
    tiny_models.identity(tmp_path / "model.onnx", dims=(-1, 6))
    tensor = {"datatype": "FP32", "dims": [-1, 2, 3], "reshape": [-1, 6]}
    model = load(tmp_path, inputs=[tensor | {"name": "x"}], outputs=[tensor | {"name": "y"}])
    x = rows(2, 30).reshape(2, 5, 2, 3)
    np.testing.assert_array_equal(model.instances[0].run({"x": x})["y"], x, strict=True)


def test_instance_groups_add_up_and_the_resource_overrides_them(load, folder):
    write(
        folder / "config.pbtxt", "instance_group [{ count: 2 kind: KIND_CPU }, { kind: KIND_CPU }]"
    )
    assert len({instance.backend for instance in load(folder).instances}) == 3
    model = load(folder, runtime={"parameters": {"instances": "1"}})
    assert len(model.instances) == model.triton_config.instance_group[0].count == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_any_editors_files_read_the_same(load, folder, encoding, line_end):
    config = "# Größe\nmax_batch_size: 2  # rows\n" + TENSORS.replace(
        'name: "y"', 'name: "y" label_filename: "labels.txt"'
    )
    (folder / "config.pbtxt").write_text(config, encoding, newline=line_end)
    (folder / "labels.txt").write_text("café\n#\n\nsea lion\n", encoding, newline=line_end)
    model = load(folder)
    assert model.policy.max_batch_size == 2
    assert model.signature.outputs[0].labels == ("café", "#", "", "sea lion")


@pytest.mark.parametrize(
    ("text", "feature"),
    [
        ("sequence_batching {}", "sequence_batching"),
        ('platform: "ensemble" ensemble_scheduling {}', "ensemble_scheduling"),
        ("model_transaction_policy { decoupled: true }", "model_transaction_policy.decoupled"),
        ("response_cache { enable: true }", "response_cache.enable"),
        ("dynamic_batching { priority_levels: 2 }", "dynamic_batching.priority_levels"),
        ("dynamic_batching { default_queue_policy { timeout_action: DELAY } }", "timeout_action"),
        ("dynamic_batching { preserve_ordering: true } instance_group { count: 2 }", "ordering"),
        ('input { name: "x" allow_ragged_batch: true }', "input.allow_ragged_batch"),
        ("optimization { cuda { graphs: true } }", "optimization.cuda"),
        ('backend: "tensorrt"', 'backend "tensorrt"'),
        ('backend: "python"', 'backend "python"'),
    ],
)
def test_what_is_not_carried_out_is_refused_by_name(load, folder, text, feature):
    write(folder / "config.pbtxt", text)
    failure = load.failure(folder)
    assert failure.startswith("UnsupportedConfig")
    assert feature in failure
    assert "runtime.name: triton" in failure


@pytest.mark.parametrize(
    ("text", "neighbour", "lacking"),
    [
        ("sequence_batching {}", "model.onnx", None),
        ("dynamic_batching { priority_levels: 2 }", "model.py", None),
        ('backend: "python" model_transaction_policy { decoupled: true }', "model.onnx", None),
        ("model_transaction_policy { decoupled: true }", "model.onnx", "model_transaction_policy"),
        ('sequence_batching { control_input { name: "s" } }', "model.onnx", "a native backend"),
        ('backend: "openvino" sequence_batching {}', "model.onnx", "the openvino backend"),
        ('platform: "tensorrt_plan"', "model.onnx", "the tensorrt_plan backend"),
        ('platform: "ensemble" ensemble_scheduling {}', "model.pt", "the pytorch backend"),
    ],
)
def test_our_triton_is_advised_only_where_it_would_serve(load, folder, text, neighbour, lacking):
    write(folder / "config.pbtxt", text)
    write(folder.parent / "other/1" / neighbour, "")
    failure = load.failure(folder.parent)
    assert ("Serve this model with `runtime.name: triton`" in failure) == (lacking is None)
    assert lacking is None or f"it lacks {lacking}" in failure


def test_a_gpu_instance_with_no_card_is_not_sent_to_triton(load, folder):
    write(folder / "config.pbtxt", "instance_group { kind: KIND_GPU }")
    assert load.failure(folder).endswith("Set accelerator.type, or change the kind to KIND_CPU")


def test_a_feature_that_is_switched_off_is_no_obstacle(load, folder):
    text = "response_cache { enable: false } model_transaction_policy { decoupled: false }"
    write(folder / "config.pbtxt", f"max_batch_size: 3 {text}")
    assert load(folder).policy.max_batch_size == 3


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("max_batch_size", "max_batch", "m/config.pbtxt cannot be parsed at line 2"),
        ("size: 8", "size: -1", "must not be negative"),
        ("[6, 2]", "[9]", "preferred_batch_size is [9], but a batch holds 1 to 8 rows"),
        ('"x"', '"z"', "input 'z' is not in the model, whose inputs are x"),
        ('"x"', '"x" optional: true', "input 'x' is optional, but the model needs it"),
        ("FP32", "INT32", "input 'x' is INT32, but FP32 in the model"),
        ("data_type: TYPE_FP32", "", "'x' in config.pbtxt needs a name, a data_type and dims"),
        ("dims: 4", "dims: 5", "has the shape [5] after the batch dimension, but its whole shape"),
        ("dims: 4", "dims: 0", "neither positive nor -1"),
        ("dims: 4", "dims: 3 reshape { shape: 4 }", "[3], which cannot be reshaped to [4]"),
        ('output { name: "y"', 'input { name: "x"', "input 'x' is declared twice"),
        ('"y"', '"y" label_filename: "gone.txt"', "the label file 'gone.txt' is missing"),
        ('"y"', '"y" label_filename: "../../x"', "must lie inside the model's folder"),
    ],
)
def test_a_mistake_is_named(load, folder, old, new, expected):
    write(folder / "config.pbtxt", (BATCHING + TENSORS).replace(old, new))
    assert expected in load.failure(folder)


RECORDER = """
class Recorder(Handler):
    def load(self):
        self.seen = []

    def predict(self, inputs):
        self.seen.append({name: array.tolist() for name, array in inputs.items()})
        return inputs["number"]
"""
WARM_UP = """
max_batch_size: 4
instance_group { count: 2 }
input { name: "number" data_type: TYPE_INT16 dims: 2 }
input { name: "text" data_type: TYPE_STRING dims: 1 optional: true }
output { name: "y" data_type: TYPE_INT16 dims: 2 }
model_warmup {
  name: "real" batch_size: 1 count: 2
  inputs { key: "number" value { data_type: TYPE_INT16 dims: 2 input_data_file: "number" } }
  inputs { key: "text" value { data_type: TYPE_STRING dims: 1 input_data_file: "text" } }
}
"""


@pytest.fixture
def recorder(tmp_path):
    write_handler(tmp_path, RECORDER)
    write(tmp_path / "config.pbtxt", WARM_UP)
    (tmp_path / "warmup").mkdir()
    (tmp_path / "warmup/number").write_bytes(struct.pack("<2h", 7, -8))
    (tmp_path / "warmup/text").write_bytes(b"\2\0\0\0hi")
    return {"runtime": {"handler": "handler:Recorder"}}


def test_samples_and_then_every_bucket_run_on_every_instance(load, tmp_path, recorder):
    model = load(tmp_path, batching={"buckets": [2, 4]}, **recorder)
    expected = [{"number": [[7, -8]] * size, "text": [[b"hi"]] * size} for size in (2, 2, 2, 4)]
    assert [instance.backend.handler.seen for instance in model.instances] == [expected] * 2


@pytest.mark.parametrize(
    ("file", "expected"), [("number", "has 5 bytes, not 4"), ("text", "does not hold 1 strings")]
)
def test_a_warm_up_file_of_the_wrong_size_is_named(load, tmp_path, recorder, file, expected):
    (tmp_path / "warmup" / file).write_bytes(b"\2\0\0\0h")
    assert expected in load.failure(tmp_path, **recorder)


def test_only_onnx_merges_requests_without_dynamic_batching(load, tmp_path, recorder):
    assert not load(tmp_path, **recorder).policy.merge_requests
    assert load(tmp_path, batching={"maxDelay": "1ms"}, **recorder).policy.merge_requests
    tiny_models.affine(tmp_path / "onnx/1/model.onnx")
    write(tmp_path / "onnx/config.pbtxt", "max_batch_size: 4")
    assert load(tmp_path / "onnx").policy.merge_requests
