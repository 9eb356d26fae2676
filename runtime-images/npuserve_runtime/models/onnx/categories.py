"""Finds the input columns that an ONNX graph's encoders read, and the values that they know.

A OneHotEncoder refuses any other value, so a model cannot be tried with made-up ones.
"""

from collections import defaultdict

import onnx
from onnx import numpy_helper

_VALUES_KEPT = 16
_KEEP_VALUES = ("Identity", "Cast", "Imputer", "Reshape", "Flatten")
_PICK_COLUMNS = ("ArrayFeatureExtractor", "Gather")

# As in `ModelTensor.categories`.
Categories = tuple[tuple[int, tuple[int | bytes, ...]], ...]
# An input's name, and an index on its last axis.
_Column = tuple[str, int]


def known_categories(graph: onnx.GraphProto) -> dict[str, Categories]:
    """By input."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    origins = {value.name: _columns_of(value) for value in graph.input}
    found: dict[str, dict[int, tuple[int | bytes, ...]]] = defaultdict(dict)
    for node in graph.node:
        if not (node.input and (columns := origins.get(node.input[0]))):
            continue
        if node.op_type in _KEEP_VALUES:
            origins[node.output[0]] = columns
        elif node.op_type == "Concat" and all(map(origins.get, node.input)):
            origins[node.output[0]] = [each for name in node.input for each in origins[name]]
        elif node.op_type in _PICK_COLUMNS and node.input[1] in constants:
            origins[node.output[0]] = _picked(columns, constants[node.input[1]])
        elif node.op_type == "OneHotEncoder":
            values: list[int | bytes] = []
            for each in node.attribute:
                if each.name.startswith("cats_"):
                    values += [*each.ints, *each.strings]
            if values:
                for name, index in columns:
                    found[name][index] = tuple(values[:_VALUES_KEPT])
    return {name: tuple(by_column.items()) for name, by_column in found.items()}


def _columns_of(value: onnx.ValueInfoProto) -> list[_Column]:
    dims = value.type.tensor_type.shape.dim
    count = {1: 1, 2: dims[-1].dim_value if dims else 0}.get(len(dims), 0)
    return [(value.name, index) for index in range(count)]


def _picked(columns: list[_Column], indices: onnx.TensorProto) -> list[_Column]:
    if indices.data_location == onnx.TensorProto.EXTERNAL:
        return []
    wanted = numpy_helper.to_array(indices).ravel().tolist()
    inside = all(isinstance(each, int) and 0 <= each < len(columns) for each in wanted)
    return [columns[each] for each in wanted] if inside else []
