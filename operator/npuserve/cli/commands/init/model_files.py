"""The other files that a model's file needs beside it."""

from collections.abc import Iterator
from pathlib import Path

import onnx

from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.models.onnx.graph import all_nodes, read_model, subgraphs


def needed_files(file: Path) -> list[Path]:
    """Raises `Failure` if one is missing, or could not be part of the same artifact."""
    names = [file.with_suffix(".bin").name] if file.suffix == ".xml" else []
    if model := read_model(file):
        names = [*_external_data(model), *_context_binaries(model)]
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise Failure(
                Reason.INVALID_ARTIFACT,
                f"{file.name} needs {name}, which lies outside its folder. Export the model again",
            )
        if not (file.parent / name).is_file():
            raise Failure(
                Reason.INVALID_ARTIFACT, f"{file.name} needs {name}, which is not beside it"
            )
    return sorted({file.parent / name for name in names})


def _external_data(model: onnx.ModelProto) -> Iterator[str]:
    nodes = list(all_nodes(model))
    graphs = [model.graph, *(graph for node in nodes for graph in subgraphs(node))]
    attributes = [attribute for node in nodes for attribute in node.attribute]
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    sparse += [
        tensor for each in attributes for tensor in (each.sparse_tensor, *each.sparse_tensors)
    ]
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [tensor for each in attributes for tensor in (each.t, *each.tensors)]
    tensors += [part for tensor in sparse for part in (tensor.values, tensor.indices)]
    for tensor in tensors:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            yield from (entry.value for entry in tensor.external_data if entry.key == "location")


def _context_binaries(model: onnx.ModelProto) -> Iterator[str]:
    for node in all_nodes(model):
        # By default the binary is in the node itself.
        modes = [each.i for each in node.attribute if each.name == "embed_mode"]
        if node.op_type == "EPContext" and modes == [0]:
            names = (each.s for each in node.attribute if each.name == "ep_cache_context")
            yield from (name.decode(errors="replace") for name in names if name)
