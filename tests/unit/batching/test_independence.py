"""Which models are batched, and what a person is told of those that are not."""

import re

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnxruntime.quantization import quantize_dynamic

from npuserve_runtime import Request
from tests.support import tiny_models
from tests.support.generated_graphs import COUNTING, MIXING, ROW_BY_ROW, Graph
from tests.support.loading import rows, write, write_handler

DECLARED = {"maxBatchSize": 8}
HANDLER = {"handler": "handler:H"}


@pytest.fixture
def graph(tmp_path):
    def graph(*steps, **shapes):
        g, x = Graph(), "x"
        for step in steps:
            x = step(g, x)
        return g.save(tmp_path / "model.onnx", x, **shapes)

    return graph


@pytest.fixture
def handler(tmp_path):
    def handler(body, tensor='"FP32", [4]'):
        source = f"""
        class H(Handler):
            inputs, outputs = [Tensor("x", {tensor})], [Tensor("y", {tensor})]
            def preprocess(self, request): return request.json()
            def predict(self, inputs):
                x = inputs["x"]
                {body}
        """
        return write_handler(tmp_path, source).parent

    return handler


def noisy(g, x):
    return g.op("Add", x, g.op("RandomNormalLike", x, scale=0.5))


def dropout(g, x):
    return g.op("Dropout", x, 0.5, True)


def sampled(g, x):
    return g.op("Cast", g.op("Multinomial", x, sample_size=4), to=TensorProto.FLOAT)


def half(g, x):
    narrow = g.op("Cast", x, to=TensorProto.FLOAT16)
    weights = g.op("Cast", g.values.normal(size=(4, 4)), to=TensorProto.FLOAT16)
    return g.op("Cast", g.op("MatMul", narrow, weights), to=TensorProto.FLOAT)


@pytest.mark.parametrize("step", MIXING)
def test_a_guessed_model_that_mixes_rows_is_unbatched_and_says_why(load, graph, caplog, step):
    model = load(graph(MIXING[step]))
    config = model.triton_config
    assert (config.max_batch_size, list(config.input[0].dims)) == (0, [-1, 4])
    assert not config.HasField("dynamic_batching")
    note = config.parameters["npuserve.batching"].string_value
    assert note.startswith("served unbatched, since a row of 'y' changes with")
    assert note in caplog.text


@pytest.mark.parametrize("step", [*MIXING, "boxes", "total", "twice"])
@pytest.mark.parametrize("batching", [DECLARED, {"buckets": [4]}, {"enabled": True}])
def test_a_declared_model_that_mixes_rows_is_refused_by_output(load, graph, step, batching):
    if (step, batching) == ("count", {"buckets": [4]}):
        # Every batch has four rows, so every caller gets the same answer as alone.
        assert load(graph(MIXING[step]), batching=batching).signature.batched
        return
    failure = load.failure(graph((MIXING | COUNTING)[step]), batching=batching)
    assert failure.startswith("InvalidConfig: the model is declared batched, but")
    assert "'y'" in failure


@pytest.mark.parametrize(
    ("x", "y", "reason"),
    [
        (["batch", 4], ["num_boxes", 4], "the first dimension of 'y' is 'num_boxes'"),
        (["time", "batch_size"], ["time", "batch_size"], "'x' has 'batch_size' on axis 1"),
        (["batch_size", 4], ["batch", 4], None),
        (["N", 4], ["Addy_dim_0", 4], None),
        (["unk__12", 4], ["unk__13", 4], None),
        (["s77", 4], [None, 4], None),
        (["input_dynamic_axes_1", 4], ["output_dynamic_axes_1", 4], None),
        (["texts", 4], ["texts", 4], None),
    ],
)
def test_the_names_of_dimensions_count(load, graph, x, y, reason):
    # ONNX Runtime cannot see through this step, and so keeps the names as they are written.
    path = graph(
        lambda g, x: g.op("Reshape", x, g.op("Abs", g.op("Shape", x))), x_shape=x, y_shape=y
    )
    model = load(path)
    assert model.signature.batched == (reason is None)
    assert (reason or "") in model.notes.get("batching", "")


def test_a_size_that_depends_on_values_counts_though_no_probe_shows_it(load, graph):
    model = load(graph(COUNTING["nearly all"]))
    assert "the size of 'y' depends on the values (Compress)" in model.notes["batching"]


@pytest.mark.parametrize("step", ["mean", "sum", "peak", "running sum", "sorted"])
def test_a_reduction_across_rows_counts_though_no_probe_sets_it_off(load, graph, step):
    def only_past_a_million(g, x):
        return g.op("Add", x, MIXING[step](g, g.op("Relu", g.op("Sub", x, 1e6))))

    path = graph(ROW_BY_ROW["dense"], only_past_a_million)
    assert re.search("unbatched, since 'y' depends on a .* across", load(path).notes["batching"])
    assert "without proof" in load(path, batching=DECLARED).notes["batching"]


@pytest.mark.parametrize("step", [noisy, dropout, sampled, half])
def test_randomness_and_rounding_are_no_mixing(load, graph, step):
    assert load(graph(step), batching=DECLARED).policy.merge_requests
    if step is not dropout:
        assert load(graph(step)).policy.merge_requests


def test_randomness_hides_no_mixing(load, graph):
    assert "'y'" in load.failure(graph(MIXING["mean"], noisy), batching=DECLARED)


def test_a_model_whose_answers_show_nothing_is_batched_only_when_declared(load, graph):
    path = graph(lambda g, x: g.op("RandomNormalLike", x))
    assert "set batching.enabled: true" in load(path).notes["batching"]
    assert "without proof" in load(path, batching={"enabled": True}).notes["batching"]


def test_an_unproven_model_of_a_fixed_size_pads_each_request_by_itself(load, graph):
    path = graph(lambda g, x: g.op("RandomNormalLike", x), x_shape=[8, 4], y_shape=[8, 4])
    policy = load(path).policy
    assert (policy.buckets, policy.merge_requests, policy.max_request_rows) == ((8,), False, 8)


@pytest.mark.parametrize("mixing", [None, "mean", "running sum", "reversed"])
def test_dynamic_quantisation_is_allowed_and_hides_no_mixing(load, graph, tmp_path, mixing):
    steps = [ROW_BY_ROW[name] for name in ("dense", "leaky", "dense")]
    quantize_dynamic(graph(*steps, *[MIXING[mixing]] if mixing else []), tmp_path / "int8.onnx")
    model = load(tmp_path / "int8.onnx")
    assert model.signature.batched == (mixing is None)
    assert ("changes with" if mixing else "quantises") in model.notes["batching"]


def by_the_peak(g, x, scale_back):
    scale = g.op("Div", g.op("Max", g.op("ReduceMax", g.op("Abs", x)), 1.0), 127.0)
    steps = g.op("Round", g.op("Div", x, scale))
    return g.op("Mul", steps, scale) if scale_back else steps


def test_rounding_excuses_the_batchs_range_only_where_its_scale_is_undone(load, graph):
    assert load(graph(lambda g, x: by_the_peak(g, x, True))).policy.merge_requests
    path = graph(lambda g, x: by_the_peak(g, x, False))
    assert not load(path).signature.batched
    assert "'y'" in load.failure(path, batching=DECLARED)


def test_a_reduction_is_followed_through_a_reshape(load, graph):
    def by_the_flat_peak(g, x):
        peak = g.op("ReduceMax", g.op("Reshape", x, [-1]), axes=[0])
        return g.op("Div", x, g.op("Max", peak, 1e6))

    assert "ReduceMax across the rows" in load(graph(by_the_flat_peak)).notes["batching"]


def test_a_damaged_graph_is_left_to_its_backend(load, graph):
    path = graph(lambda g, x: g.op("ReduceMax", x, axes="rows"))
    assert load.failure(path).startswith("ModelLoadFailed: the onnx backend cannot load")


def test_a_size_that_was_not_tried_is_no_broken_model(load, graph):
    path = graph(lambda g, x: g.op("MatMul", x, np.ones((10, 4))), x_shape=["batch", "features"])
    assert load(path).instances[0].run({"x": rows(2, 10)})["y"].shape == (2, 4)


def test_an_optional_input_is_tried_too(load, handler, tmp_path):
    path = handler('return x * (inputs["t"][0] if "t" in inputs else 1)')
    optional = 'input { name: "t" data_type: TYPE_FP32 dims: 1 optional: true }'
    tensors = TENSORS.partition("model_warmup")[0]
    write(path / "config.pbtxt", f"max_batch_size: 8 dynamic_batching {{}} {tensors} {optional}")
    source = (path / "handler.py").read_text()
    write(path / "handler.py", re.sub(r".*inputs, outputs = .*", "", source))
    assert "a row of 'y' changes" in load.failure(path, runtime=HANDLER)


@pytest.mark.parametrize("limit", [1, 2, 32])
def test_a_handler_gets_few_rows_and_never_more_than_its_limit(load, handler, limit):
    path = handler("self.sizes = [*getattr(self, 'sizes', []), len(x)]; return x")
    model = load(path, runtime=HANDLER, batching={"maxBatchSize": limit})
    sizes = model.instances[0].backend.handler.sizes
    assert (max(sizes), len(sizes) < 16) == (min(limit, 3), True)


def test_a_model_that_fails_on_two_rows_is_unbatched(load, graph):
    model = load(graph(lambda g, x: g.op("Reshape", x, g.op("Abs", [1, 4]))))
    assert not model.signature.batched


def test_channels_and_a_least_size_are_found(load, graph):
    def convolve(g, x):
        features = g.op("Conv", x, g.values.normal(size=(4, 3, 33, 33)))
        return g.op("ReduceMean", features, axes=[2, 3], keepdims=0)

    assert load(graph(convolve, x_shape=["batch", "num_channels", "h", "w"])).signature.batched


def test_a_model_whose_requests_never_meet_is_served_and_never_split(load, graph, tmp_path):
    graph(MIXING["softmax"])
    write(tmp_path / "config.pbtxt", "max_batch_size: 1")
    policy = load(tmp_path).policy
    assert (policy.max_batch_size, policy.max_request_rows) == (1, 1)


@pytest.mark.parametrize(
    "body",
    [
        "return x - x.mean(0)",
        "return x / (x.max() or 1)",
        "return x[:1]",
        "return (x / (x.max() or 1) * 255).astype(np.uint8)",
        "return x / 255 if x.max() > 1 else x",
    ],
)
def test_a_handler_that_mixes_rows(load, handler, body):
    model = load(handler(body), runtime=HANDLER)
    assert "served unbatched" in model.notes["batching"]
    assert model.processing.preprocess(Request(b"[1, 2, 3, 4]"))["x"].shape == (1, 4)
    assert "'y'" in load.failure(handler(body), runtime=HANDLER, batching=DECLARED)


def test_a_handler_may_report_the_size_of_its_batch(load, handler):
    path = handler("return np.full_like(x, len(x))")
    assert load(path, runtime=HANDLER, batching=DECLARED).policy.merge_requests


TENSORS = """
input { name: "x" data_type: TYPE_FP32 dims: 4 }
output { name: "y" data_type: TYPE_FP32 dims: 4 }
model_warmup { name: "one" batch_size: 2 inputs { key: "x" value {
  data_type: TYPE_FP32 dims: 4 zero_data: true } } }
"""
IN_SPEC = {
    "inputs": [{"name": "x", "datatype": "FP32", "dims": [4]}],
    "outputs": [{"name": "y", "datatype": "FP32", "dims": [4]}],
}


@pytest.mark.parametrize(
    ("config", "spec"),
    [
        ("", {"batching": {"enabled": False}}),
        ("", {"batching": {"enabled": False}, **IN_SPEC}),
        (f"max_batch_size: 8 dynamic_batching {{}} {TENSORS}", {"batching": {"enabled": False}}),
        ("max_batch_size: 0", {}),
        ("max_batch_size:0x0 dynamic_batching {}", {}),
        ("max_batch_size: 0", {"batching": {"maxDelay": "5ms"}}),
    ],
)
def test_unbatched_when_told(load, graph, tmp_path, config, spec):
    graph(ROW_BY_ROW["leaky"])
    write(tmp_path / "config.pbtxt", config)
    model = load(tmp_path, **spec)
    assert (model.policy.max_batch_size, model.signature.inputs[0].dims) == (0, (-1, 4))
    assert model.instances[0].run({"x": rows(50)})["y"].shape == (50, 4)


def test_a_zero_in_a_comment_says_nothing(load, graph, tmp_path):
    graph(ROW_BY_ROW["leaky"])
    write(tmp_path / "config.pbtxt", '# max_batch_size: 0\nbackend: "onnxruntime"')
    assert load(tmp_path).policy.merge_requests


@pytest.mark.parametrize("shape", [["batch", 4], ["batch", "width"]])
def test_a_graph_that_fails_on_any_input_is_not_ready(load, graph, shape):
    def out_of_range(g, x):
        index = g.op("Cast", g.op("Add", g.op("Mul", g.op("ReduceMax", x), 0.0), 9.0), to=7)
        return g.op("Add", x, g.op("Gather", [1.0], index))

    assert "warming up" in load.failure(graph(out_of_range, x_shape=shape, y_shape=shape))


@pytest.mark.parametrize(
    ("body", "tensor", "cause"),
    [
        ("return inputs['typo']", '"FP32", [4]', "KeyError"),
        ("return x @ np.ones((5, 4))", '"FP32", [4]', "ValueError"),
        ("import nothing_of_this_name", '"BYTES", [1]', "ModuleNotFoundError"),
        ("return {'z': x}", '"FP32", [-1]', "no output 'y'"),
        ("return 1 // int(x.all()) * x", '"FP32", [4]', None),
        ("raise RuntimeError('no card')", '"INT64", [1]', "no card"),
        ("raise ValueError('unknown user')", '"INT64", [1]', None),
        ("raise BadRequest('no such customer')", '"INT64", [1]', None),
        ("return [__import__('json').loads(b'[' + row) for row in x]", '"BYTES", []', None),
        ("assert x.shape[1] == 80", '"FP32", [-1]', None),
    ],
)
def test_a_handler_is_not_ready_only_if_every_request_would_fail(
    load, handler, body, tensor, cause
):
    if cause:
        assert cause in load.failure(handler(body, tensor), runtime=HANDLER)
    else:
        assert load(handler(body, tensor), runtime=HANDLER).policy.merge_requests


def test_made_up_rows_that_fail_leave_one_traceback(load, handler, caplog):
    load(handler("assert x.shape[1] == 80", '"FP32", [-1]'), runtime=HANDLER)
    assert caplog.text.count("Traceback") == 1


def test_categories_that_were_not_tried_are_no_broken_model(load, tmp_path):
    known = {"domain": "ai.onnx.ml", "cats_int64s": [1500, 1600], "zeros": 0}
    nodes = [
        helper.make_node("Add", ["id", "id"], ["twice"]),
        helper.make_node("OneHotEncoder", ["twice"], ["y"], **known),
    ]
    x, y = tiny_models.tensor("id", "INT64", [None]), tiny_models.tensor("y", "FP32", [None, 2])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph(nodes, "encode", [x], [y])
    written = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    (tmp_path / "model.onnx").write_bytes(written.SerializeToString())
    assert load(tmp_path).instances[0].run({"id": np.array([800])})["y"].tolist() == [[0, 1]]


def test_ids_that_start_high_are_no_broken_model(load, tmp_path):
    nodes = [
        helper.make_node("Sub", ["id", "first"], ["index"]),
        helper.make_node("Gather", ["table", "index"], ["y"]),
    ]
    inputs, outputs = (
        [tiny_models.tensor("id", "INT64", [None])],
        [tiny_models.tensor("y", "FP32", [None])],
    )
    constants = {"first": np.array(1000), "table": np.arange(10, dtype=np.float32)}
    model = load(tiny_models.save(tmp_path / "model.onnx", nodes, inputs, outputs, constants))
    assert model.instances[0].run({"id": np.array([1003])})["y"].tolist() == [3]
