"""Follows the rows through an ONNX graph, for what made-up input may never set off."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from onnx import helper, numpy_helper, shape_inference

from npuserve_runtime.models.onnx_graph import all_nodes, read_model, subgraphs

_ROWS = "npuserve_rows"
_SIZED_BY_VALUES = {"NonZero", "NonMaxSuppression", "Compress", "Unique"}
# Their result has the shape of their first input.
_SCATTERS = {"Scatter", "ScatterND", "ScatterElements"}
_READ_SHAPES = {"Shape", "Size"}
# Operators that combine the elements along one axis, with its default.
_ALONG_AN_AXIS = {
    "Softmax": -1,
    "LogSoftmax": -1,
    "Hardmax": -1,
    "TopK": -1,
    "ArgMax": 0,
    "ArgMin": 0,
}
# With these, a model may take its scale from the range of the whole batch.
_QUANTISERS = {
    *("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"),
    *("QuantizeLinear", "Round"),
}
_RANGE = {"ReduceMax", "ReduceMin"}
# Larger constants are weights, and hold no shape or axis.
_MOST_ELEMENTS = 64


@dataclass(frozen=True)
class RowFlow:
    """Empty for a file whose computation we cannot see."""

    is_visible: bool = False
    quantises: bool = False
    # By tensor, the operator that makes its size depend on the values.
    sized_by: dict[str, str] = field(default_factory=dict)
    # By tensor, an operator before it that works across the rows.
    crossed_by: dict[str, str] = field(default_factory=dict)


def follow_rows(path: Path) -> RowFlow:
    model = read_model(path)
    operators = {node.op_type for node in all_nodes(model)} if model else set()
    if model is None or "EPContext" in operators:
        return RowFlow()
    flow = RowFlow(True, quantises=not operators.isdisjoint(_QUANTISERS))
    weights = {each.name for each in model.graph.initializer}
    from_values = {each.name for each in model.graph.input} - weights
    crossing = set(_crossing_nodes(model, flow.quantises))
    for index, node in enumerate(model.graph.node):
        inner = [each for branch in subgraphs(node) for each in branch.node]
        sources = [*node.input, *(name for each in inner for name in each.input)]
        reads_values = node.op_type not in _READ_SHAPES and not from_values.isdisjoint(sources)
        sizing = sources[:1] if node.op_type in _SCATTERS else sources
        sizers = [flow.sized_by[name] for name in sizing if name in flow.sized_by]
        crossers = []
        if reads_values:
            from_values.update(node.output)
            sizers += [each.op_type for each in (node, *inner) if each.op_type in _SIZED_BY_VALUES]
            crossers = [flow.crossed_by[name] for name in sources if name in flow.crossed_by]
            crossers += [node.op_type] if index in crossing else []
        for causes, by_tensor in (sizers, flow.sized_by), (crossers, flow.crossed_by):
            if causes:
                by_tensor.update(dict.fromkeys(node.output, causes[0]))
    return flow


def _crossing_nodes(model: onnx.ModelProto, quantises: bool) -> Iterator[int]:
    """The indices of those that reduce along the rows, as far as shape inference can follow."""
    graph = _with_shapes(model)
    shapes = {each.name: each.type.tensor_type.shape.dim for each in (*graph.input, *graph.output)}
    shapes |= {each.name: each.type.tensor_type.shape.dim for each in graph.value_info}
    constants = {each.name: each for each in graph.initializer}
    constants |= {
        name: attribute.t
        for node in graph.node
        if node.op_type == "Constant"
        for name, attribute in zip(node.output, node.attribute, strict=False)
        if attribute.name == "value" and not attribute.t.external_data
    }
    for index, node in enumerate(graph.node):
        dims = shapes.get(node.input[0], ()) if node.input else ()
        rows = {axis for axis, dim in enumerate(dims) if dim.dim_param == _ROWS}
        if not rows or (quantises and node.op_type in _RANGE):
            continue
        if any(axis % len(dims) in rows for axis in _axes(node, len(dims), constants)):
            yield index


def _axes(node: onnx.NodeProto, rank: int, constants: dict[str, onnx.TensorProto]) -> list[int]:
    """Those along which the node combines elements."""
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if node.op_type in _ALONG_AN_AXIS:
        return [attributes.get("axis", _ALONG_AN_AXIS[node.op_type])]
    if not (node.op_type.startswith("Reduce") or node.op_type == "CumSum"):
        return []
    axes = attributes.get("axes", [])
    if given := "".join(node.input[1:2]):
        if given not in constants:
            return []
        axes = numpy_helper.to_array(constants[given]).ravel().tolist()
    return list(axes or range(0 if attributes.get("noop_with_empty_axes") else rank))


def _with_shapes(model: onnx.ModelProto) -> onnx.GraphProto:
    """The graph without its weights, with a name of ours on the first dimension of each input."""
    source = model.graph
    weights = {each.name for each in source.initializer}
    graph = helper.make_graph(
        source.node,
        "rows",
        [each for each in source.input if each.name not in weights],
        [helper.make_empty_tensor_value_info(each.name) for each in source.output],
    )
    for each in graph.input:
        for dim in each.type.tensor_type.shape.dim[:1]:
            dim.dim_param = _ROWS
    for value in source.initializer:
        if math.prod(value.dims) <= _MOST_ELEMENTS and not value.external_data:
            graph.initializer.append(value)
        else:
            graph.input.append(
                helper.make_tensor_value_info(value.name, value.data_type, value.dims)
            )
    light = helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions)
    try:
        return shape_inference.infer_shapes(light, data_prop=True).graph
    except (shape_inference.InferenceError, onnx.checker.ValidationError):
        return graph
