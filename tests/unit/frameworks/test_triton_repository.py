import hashlib
import subprocess
import sys

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from hack.common import ROOT
from npuserve.cli.manifests import load_models
from npuserve.render.pods.serving_config import serving_config
from npuserve.render.variants import preferred_variant
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.frameworks.triton.repository import prepare_repository
from tests.support import tiny_models

TENSORS = """
input { name: "x" data_type: TYPE_FP32 dims: [4] }
output { name: "y" data_type: TYPE_FP32 dims: [4] }
"""
DECLARED = {
    "inputs": [{"name": "x", "datatype": "FP32", "dims": [4]}],
    "outputs": [{"name": "y", "datatype": "BYTES", "dims": []}],
}


@pytest.fixture
def prepare(tmp_path):
    """Writes an artifact of `{path: text}`, and returns the configs that Triton would get."""
    artifact, repository = tmp_path / "artifact", tmp_path / "repository"

    def digest():
        files = sorted(path for path in artifact.rglob("*") if path.is_file())
        return [(path, hashlib.sha256(path.read_bytes()).digest()) for path in files]

    def run(files, **config):
        for name, text in files.items():
            (artifact / name).parent.mkdir(parents=True, exist_ok=True)
            (artifact / name).write_text(text)
        before = digest()
        prepare_repository(
            artifact, repository, ServingConfig.from_dict({"modelName": "m"} | config)
        )
        assert digest() == before
        return {path.parent.name: parse(path.read_text()) for path in repository.glob("*/*.pbtxt")}

    return run


def parse(text):
    return text_format.Parse(text, ModelConfig(), allow_unknown_field=True)


def model(name, config):
    return {f"{name}/config.pbtxt": config, f"{name}/1/model.py": ""}


def test_graphcores_configuration_can_be_declared_through_the_resource(prepare, tmp_path):
    (manifest,) = load_models(ROOT / "examples/triton/graphcore.yaml")
    configs = prepare(
        {"executable.popef": "ipu"}, **serving_config(preferred_variant(manifest, {}))
    )

    expected = ModelConfig(name="bertsquad-12", backend="poplar", max_batch_size=16)
    expected.dynamic_batching.preferred_batch_size.append(16)
    expected.dynamic_batching.max_queue_delay_microseconds = 5000
    for name in ("input_ids:0", "input_mask:0", "segment_ids:0"):
        expected.input.add(name=name, data_type="TYPE_INT32", dims=[256])
    scalar = {"data_type": "TYPE_INT32", "dims": [1], "reshape": {}}
    expected.input.add(name="unique_ids_raw_output___9:0", **scalar)
    expected.output.add(name="unique_ids:0", **scalar)
    for name in ("unstack:0", "unstack:1"):
        expected.output.add(name=name, data_type="TYPE_FP16", dims=[256])
    expected.parameters["synchronous_execution"].string_value = "1"
    expected.parameters["timeout_ns"].string_value = "500000"
    assert configs == {"bertsquad-12": expected}
    assert configs["bertsquad-12"].input[3].HasField("reshape")
    assert (tmp_path / "repository/bertsquad-12/1/executable.popef").read_text() == "ipu"


@pytest.mark.parametrize(
    ("files", "backend", "served_as", "named"),
    [
        (["bert.popef", "bert.onnx"], "poplar", "executable.popef", ""),
        (["programqpc.bin"], "qaic", "programqpc.bin", ""),
        (["model.onnx", "other.onnx"], "onnxruntime", "model.onnx", ""),
        (["resnet.onnx"], "onnxruntime", "resnet.onnx", "resnet.onnx"),
        (["resnet.engine"], "tensorrt", "resnet.engine", "resnet.engine"),
        (["model.pt"], "pytorch", "model.pt", ""),
        (["net.xml", "net.bin"], "openvino", "net.xml", "net.xml"),
        (["model.savedmodel/saved_model.pb"], "tensorflow", "model.savedmodel", ""),
        (["model.py"], "python", "model.py", ""),
        (["resnet.rbln"], "npuserve", "resnet.rbln", "resnet.rbln"),
    ],
)
def test_a_bare_file_gets_a_repository(prepare, tmp_path, files, backend, served_as, named):
    config = prepare(dict.fromkeys(files, ""), **DECLARED)["m"]

    assert (config.backend, config.default_model_filename) == (backend, named)
    assert (tmp_path / "repository/m/1" / served_as).exists()
    assert config.max_batch_size == 32
    assert (
        config.output[0]
        == parse('output { name: "y" data_type: TYPE_STRING dims: 1 reshape {} }').output[0]
    )


def test_a_repository_that_needs_no_change_is_not_even_parsed(prepare, tmp_path):
    text = 'backend: "python" a_vendors_own_field: 1'
    prepare(model("m", text) | model("other", text) | {"m/labels.txt": "cat"})
    prepare({})  # As when the init container runs again.

    assert (tmp_path / "repository/other/config.pbtxt").read_text() == text
    assert (tmp_path / "repository/m/labels.txt").read_text() == "cat"


def test_the_manifest_wins_and_the_rest_of_the_file_stays(prepare):
    original = f"""
        name: "old" backend: "python" max_batch_size: 16 {TENSORS}
        instance_group {{ count: 2 }}
        parameters {{ key: "kept" value {{ string_value: "1" }} }}
        dynamic_batching {{
            preferred_batch_size: [4, 16] max_queue_delay_microseconds: 9
            default_queue_policy {{ timeout_action: DELAY }}
        }}
    """
    batching = {"maxBatchSize": 8, "maxQueueSize": 7, "timeout": "1.1s"}
    runtime = {"parameters": {"quoted": 'a "b"\n'}}

    assert prepare(model("old", original), batching=batching, runtime=runtime)["m"] == parse(rf"""
        name: "m" backend: "python" max_batch_size: 8 {TENSORS}
        instance_group {{ count: 2 }}
        parameters {{ key: "kept" value {{ string_value: "1" }} }}
        parameters {{ key: "quoted" value {{ string_value: "a \"b\"\n" }} }}
        dynamic_batching {{
            preferred_batch_size: [4] max_queue_delay_microseconds: 9
            default_queue_policy {{ max_queue_size: 7 default_timeout_microseconds: 1100000 }}
        }}
    """)


def test_with_batching_off_the_tensors_get_their_whole_shapes(prepare):
    files = model("m", f"{BATCHED} dynamic_batching {{}}")
    config = prepare(files, batching={"enabled": False})["m"]
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (0, False)
    assert [list(tensor.dims) for tensor in (*config.input, *config.output)] == [[-1, 4]] * 2


def test_in_an_ensemble_each_model_takes_what_it_can_honour(prepare):
    files = (
        model("m", f'platform: "ensemble" max_batch_size: 2 {TENSORS} ensemble_scheduling {{}}')
        | model("tokenize", f'backend: "python" max_batch_size: 2 {TENSORS}')
        | model("bert", f'backend: "poplar" max_batch_size: 2 {TENSORS}')
    )
    configs = prepare(files, batching={"buckets": [4, 8]})

    assert [config.max_batch_size for config in configs.values()] == [8, 8, 8]
    assert configs["m"].HasField("ensemble_scheduling")
    assert configs["bert"].dynamic_batching.preferred_batch_size == [4, 8]
    assert configs["tokenize"].dynamic_batching.preferred_batch_size == []


BATCHED = f'backend: "python" max_batch_size: 4 {TENSORS}'


@pytest.mark.parametrize(
    ("files", "config", "message"),
    [
        ({"model.onnx": ""}, {"batching": {"buckets": [4]}}, "batching.buckets.*does not pad"),
        ({"programqpc.bin": ""}, {"batching": {"buckets": [4]}}, "batching.buckets.*qaic"),
        (model("m", TENSORS), {"batching": {"maxDelay": "1ms"}}, "maxDelay.*max_batch_size 0"),
        (
            model("m", f"{BATCHED} sequence_batching {{}}"),
            {"batching": {"maxBatchSize": 2, "timeout": "1s"}},
            "batching.timeout.*sequence_batching",
        ),
        (
            model("m", BATCHED),
            {"batching": {"preferredBatchSizes": [8]}},
            "preferredBatchSizes.*max_batch_size is 4",
        ),
        (model("m", "max_batch_size: many"), {"batching": {"maxBatchSize": 2}}, "at line 1"),
        ({"model.onnx": ""}, {"batching": {"lengths": {"buckets": [4]}}}, "lengths.*does not pad"),
        (
            model("m", f"{BATCHED} sequence_batching {{}}"),
            {"batching": {"enabled": False}},
            "batching.enabled.*sequence_batching",
        ),
        ({"executable.popef": ""}, {}, "spec.inputs"),
        ({"a.onnx": "", "b.onnx": ""}, {}, r"several model files \(a.onnx, b.onnx\)"),
        ({"notes.txt": ""}, {}, "holds no model"),
        (model("a", BATCHED) | model("b", BATCHED), DECLARED, "Set spec.modelName"),
    ],
)
def test_what_triton_cannot_do_is_refused_by_name(prepare, files, config, message):
    with pytest.raises(Failure, match=message):
        prepare(files, **config)


def test_the_operators_image_has_all_that_its_commands_import(tmp_path):
    """That image lacks the extra `server`, which the tests' own environment has."""
    for name in "model.onnx", "model.b1.onnx":
        tiny_models.affine(tmp_path / "artifact" / name)
    script = """
import sys
sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "orjson", "PIL", "uvicorn", "uvloop"]))
import npuserve.activator.process, npuserve.controller.main
from npuserve_runtime import __main__, checks, device_plugin
from npuserve_runtime.artifacts.sources import hf, https, pvc, s3
from npuserve_runtime.node_cache import daemon
from npuserve_runtime.fetcher import fetch, resolve
__main__.main()
"""
    command = [sys.executable, "-c", script, "triton-prepare", "artifact", "repository"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "repository/artifact/config.pbtxt").exists()
