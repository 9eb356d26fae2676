"""Hub-style folders with the published weights of two MiniLM models."""

import json
from pathlib import Path

import onnx
from huggingface_hub import snapshot_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

from hack.common import CACHE, host_network, locked
from hack.examples import example_artifact
from tests.support.encoders import cases
from tests.support.tiny_models import tensor

REFERENCE = json.loads(cases.ANSWERS.read_text())


def embedder():
    """sentence-transformers' own settings, around the ONNX file of examples/minilm.

    The folder is shared: do not change it.
    """
    model = example_artifact("minilm") / "model.onnx"
    folder = CACHE / "embedder" / model.parent.name
    with locked("embedder"):
        if not (folder / "onnx/model.onnx").exists():
            cases.copy_settings(_download(cases.EMBEDDER, "*.json"), folder)
            (folder / "onnx").mkdir(exist_ok=True)
            (folder / "onnx/model.onnx").symlink_to(model)
    return folder


def reranker(folder):
    """The cross-encoder has the embedder's architecture, so its weights go into that graph."""
    source = _download(cases.RERANKER, "*.json", "model.safetensors")
    cases.copy_settings(source, folder)
    weights = load_file(source / "model.safetensors")
    model = onnx.load(example_artifact("minilm") / "model.onnx")
    graph = model.graph
    # The exporter has transposed each matrix, and left its name only on the node that uses it.
    users = {node.input[1]: node.name for node in graph.node if node.op_type == "MatMul"}
    for each in graph.initializer:
        if each.name in users:
            layer = users[each.name].removesuffix("/MatMul").replace("/", ".")
            values = weights[f"bert{layer}.weight"].T
        else:
            values = weights[f"bert.{each.name}"]
        each.CopyFrom(numpy_helper.from_array(values, each.name))

    def dense(layer, source, target):
        names = [f"{layer}.weight", f"{layer}.bias"]
        graph.initializer.extend(numpy_helper.from_array(weights[name], name) for name in names)
        return helper.make_node("Gemm", [source, *names], [target], transB=1)

    graph.initializer.append(helper.make_tensor("first", onnx.TensorProto.INT64, [], [0]))
    graph.node.extend(
        [
            helper.make_node("Gather", ["last_hidden_state", "first"], ["cls"], axis=1),
            dense("bert.pooler.dense", "cls", "mixed"),
            helper.make_node("Tanh", ["mixed"], ["pooled"]),
            dense("classifier", "pooled", "logits"),
        ]
    )
    graph.output[0].CopyFrom(tensor("logits", "FP32", [None, 1]))
    onnx.save(model, folder / "model.onnx")
    return folder


def _download(repository, *patterns):
    with locked("encoders"), host_network():
        cache = CACHE / "huggingface"
        return Path(snapshot_download(repository, allow_patterns=list(patterns), cache_dir=cache))
