"""Reads an ONNX file's graph, for what ONNX Runtime does not tell of it."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError


def read_model(path: Path) -> onnx.ModelProto | None:
    """Without external weights. None for any other file, which its backend explains best."""
    if path.suffix != ".onnx":
        return None
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except (OSError, DecodeError):
        return None


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those in branches, loops and functions too."""
    pending = [model.graph.node, *(function.node for function in model.functions)]
    while pending:
        for node in pending.pop():
            yield node
            pending += [graph.node for graph in subgraphs(node)]


def text_attribute(node: onnx.NodeProto, name: str, default: str = "") -> str:
    texts = (each.s.decode(errors="replace") for each in node.attribute if each.name == name)
    return next(texts, default)


def compiled_for(path: Path) -> str | None:
    """The execution provider whose binary the file wraps. None for a file that is not compiled.

    It is empty where the file does not name its provider.
    """
    model = read_model(path)
    for node in all_nodes(model) if model else ():
        if node.op_type == "EPContext":
            return text_attribute(node, "source")
    return None
