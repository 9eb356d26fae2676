"""What a config.pbtxt asks of ONNX Runtime or OpenVINO reaches that library."""

import numpy as np
import onnxruntime as ort
import pytest

from npuserve_runtime.backends.openvino import import_openvino
from tests.support import tiny_models
from tests.support.loading import rows, write

GPU = {"type": "nvidia-gpu", "count": 1}


def parameters(values):
    entry = 'parameters {{ key: "{}" value {{ string_value: "{}" }} }}\n'
    return "".join(entry.format(*item) for item in values.items())


def accelerators(text):
    return f"optimization {{ execution_accelerators {{ {text} }} }}"


@pytest.fixture
def configured(tmp_path):
    tiny_models.affine(tmp_path / "1/model.onnx")
    return lambda text: write(tmp_path / "config.pbtxt", text).parent


@pytest.fixture
def runs(monkeypatch):
    """The real session and the run options of each batch."""
    seen, run = [], ort.InferenceSession.run

    def recording(session, names, inputs, options=None):
        seen.append((session, options))
        return run(session, names, inputs, options)

    monkeypatch.setattr(ort.InferenceSession, "run", recording)
    return seen


@pytest.fixture
def compiled(monkeypatch):
    """Each model that the real OpenVINO compiles."""
    core = import_openvino().Core
    seen, compile_model = [], core.compile_model

    def recording(*arguments):
        seen.append(compile_model(*arguments))
        return seen[-1]

    monkeypatch.setattr(core, "compile_model", recording)
    return seen


@pytest.mark.parametrize(
    ("level", "expected"),
    [(-1, "ENABLE_BASIC"), (0, "ENABLE_ALL"), (1, "ENABLE_EXTENDED"), (2, "DISABLE_ALL")],
)
def test_the_graph_level_reaches_the_session(load, configured, runs, level, expected):
    load(configured(f"optimization {{ graph {{ level: {level} }} }}"))
    assert runs[-1][0].get_session_options().graph_optimization_level.name == f"ORT_{expected}"


def test_the_parameters_reach_the_session_and_the_resource_wins(load, configured, runs):
    values = {
        "intra_op_thread_count": 3,
        "enable_mem_arena": 0,
        "enable_mem_pattern": 0,
        "session.use_device_allocator_for_initializers": 1,
        "session.intra_op.allow_spinning": 1,
    }
    folder = configured(parameters(values) + "optimization { graph { level: 2 } }")
    model = load(folder, runtime={"parameters": {"graph_optimization_level": "basic"}})
    options = runs[-1][0].get_session_options()
    assert options.intra_op_num_threads == 3
    assert (options.enable_cpu_mem_arena, options.enable_mem_pattern) == (False, False)
    assert [options.get_session_config_entry(key) for key in list(values)[3:]] == ["1", "1"]
    assert options.get_session_config_entry("session.inter_op.allow_spinning") == "0"
    assert options.graph_optimization_level.name == "ORT_ENABLE_BASIC"
    assert not {"parameters", "optimization"} & set(model.notes)


def test_the_arena_shrinks_after_each_batch(load, configured, runs):
    key = "memory.enable_memory_arena_shrinkage"
    (instance,) = load(configured(parameters({key: "cpu:0"}))).instances
    assert instance.run({"x": rows(1)})["y"].tolist() == [[1, 3, 5, 7]]
    assert runs[-1][1].get_run_config_entry(key) == "cpu:0"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (parameters({"enable_mem_arena": "maybe"}), "enable_mem_arena is 'maybe'"),
        (parameters({"memory.enable_memory_arena_shrinkage": "1"}), "such as cpu:0"),
        (
            parameters({"memory.enable_memory_arena_shrinkage": "cpu:0", "enable_mem_arena": 0}),
            "arena",
        ),
        (parameters({"memory.enable_memory_arena_shrinkage": "gpu:0"}), "gpu:0"),
        ('model_operations { op_library_filename: "libgone.so" }', "libgone.so"),
        (accelerators('cpu_execution_accelerator { name: "tvm" }'), "accelerator 'tvm'"),
        (accelerators('cpu_execution_accelerator { name: "openvino" }'), "OpenVINOExecutionProv"),
        ('backend: "openvino"' + parameters({"HINT_BF16": "2"}), "one of YES, NO"),
        ('backend: "openvino"' + parameters({"NUM_STREAMS": "many"}), "number of streams"),
        ('backend: "openvino"' + parameters({"TARGET_DEVICE": "NPU"}), "finds no NPU device"),
        ('backend: "openvino"' + parameters({"CPU_EXTENSION_PATH": "libgone.so"}), "libgone.so"),
    ],
)
def test_a_setting_that_cannot_be_honoured_stops_the_model(load, configured, text, expected):
    failure = load.failure(configured(text))
    assert expected in failure
    assert "triton" not in failure.partition("/tmp")[0]


TENSORRT = accelerators("""gpu_execution_accelerator {
  name: "tensorrt"
  parameters { key: "precision_mode" value: "FP16" }
  parameters { key: "max_workspace_size_bytes" value: "1024" }
}""")


@pytest.mark.parametrize(
    ("text", "provider", "options"),
    [
        (TENSORRT, "Tensorrt", {"trt_fp16_enable": "1", "trt_max_workspace_size": "1024"}),
        (
            parameters({"cudnn_conv_algo_search": 1}),
            "CUDA",
            {"cudnn_conv_algo_search": "HEURISTIC"},
        ),
    ],
)
def test_a_gpu_accelerator_becomes_the_provider(
    load, configured, monkeypatch, text, provider, options
):
    name = f"{provider}ExecutionProvider"
    assert f"SdkMissing: {name} is not in" in load.failure(configured(text), accelerator=GPU)

    def refuse(path, session_options, providers, **_):
        raise RuntimeError(f"asked for {providers == [(name, options)]}")

    monkeypatch.setattr(ort, "get_available_providers", lambda: [name])
    monkeypatch.setattr(ort, "InferenceSession", refuse)
    assert "asked for True" in load.failure(configured(text), accelerator=GPU)


def test_settings_for_a_gpu_are_named_where_there_is_none(load, configured):
    text = (
        TENSORRT[:-1] + "input_pinned_memory { enable: true } }" + parameters({"gpu_mem_limit": 9})
    )
    assert (
        load(configured(text))
        .notes["optimization"]
        .endswith(
            "on cpu: optimization.input_pinned_memory, the accelerator tensorrt, gpu_mem_limit"
        )
    )


def test_other_parameters_are_shown_to_clients_and_named(load, configured):
    model = load(configured(parameters({"metadata": "{'task': 'detect'}", "enable_mem_arna": 0})))
    assert model.triton_config.parameters["metadata"].string_value == "{'task': 'detect'}"
    assert model.notes["parameters"].endswith("only shown to clients: enable_mem_arna, metadata")


def test_a_vendors_backend_keeps_metadata_and_refuses_what_may_be_a_setting(load, configured):
    runtime = {"backend": "onnx"}
    assert load(configured('backend: "qaic"' + parameters({"metadata": "{}"})), runtime=runtime)
    folder = configured('backend: "qaic"' + parameters({"oversubscription": 2}))
    assert "oversubscription, which the qaic backend" in load.failure(folder, runtime=runtime)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"PERFORMANCE_HINT": "throughput"}, {"PERFORMANCE_HINT": "THROUGHPUT"}),
        ({"INFERENCE_NUM_THREADS": 1}, {"INFERENCE_NUM_THREADS": "1"}),
        ({"NUM_STREAMS": 2, "INFERENCE_NUM_THREADS": 2}, {"NUM_STREAMS": "2"}),
        ({"CPU_THREADS_NUM": 1, "ENABLE_BATCH_PADDING": "YES"}, {"INFERENCE_NUM_THREADS": "1"}),
        ({"CPU_BIND_THREAD": "NO", "TARGET_DEVICE": "cpu"}, {"ENABLE_CPU_PINNING": "False"}),
        (
            {"PERFORMANCE_HINT": "LATENCY", "property.PERFORMANCE_HINT": "THROUGHPUT"},
            {"PERFORMANCE_HINT": "THROUGHPUT"},
        ),
    ],
)
def test_openvinos_parameters_reach_the_compiled_model(
    load, configured, compiled, values, expected
):
    load(configured('backend: "openvino"' + parameters(values)))
    assert {name: str(compiled[0].get_property(name)) for name in expected} == expected


def test_a_setting_that_the_device_lacks_is_named(load, configured):
    model = load(configured('backend: "openvino"' + parameters({"COMPILATION_NUM_THREADS": 1})))
    assert model.notes["openvino"].startswith("COMPILATION_NUM_THREADS is not applied")


def test_openvino_reshapes_the_model_to_the_configs_dims(load, configured):
    text = """
    backend: "openvino" max_batch_size: 2
    input { name: "x" data_type: TYPE_FP32 dims: 6 }
    output { name: "y" data_type: TYPE_FP32 dims: 6 }
    """
    assert "has the shape [6]" in load.failure(configured(text))
    (instance,) = load(configured(text + parameters({"RESHAPE_IO_LAYERS": "YES"}))).instances
    np.testing.assert_array_equal(instance.run({"x": rows(2, 6)})["y"], 2 * rows(2, 6) + 1)
