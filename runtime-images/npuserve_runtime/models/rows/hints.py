"""What a model's file says of its rows before anything has run: dimension names and data flow."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import onnx
from onnx import helper, numpy_helper, shape_inference

from npuserve_runtime.backends.base import Description, ModelTensor
from npuserve_runtime.models.onnx.graph import all_nodes, subgraphs

_BATCH = re.compile(r"(^|[^a-z])batch|batch_?(size|dim|axis)?$|^(n|b|bs|bsz)$", re.IGNORECASE)
# What exporters and shape inference call a dimension that nobody named.
_GENERATED_NAME = re.compile(
    r"^(|\?|-1|none|null|dynamic|[su]\d+)$|unk_|dim_?\d+$|dynamic_?(axes|dim)", re.IGNORECASE
)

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
# These take their scale from the range of the whole batch.
_QUANTISERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_RANGE = {"ReduceMax", "ReduceMin"}
# Larger constants are weights, and hold no shape or axis.
_MAX_CONSTANT_ELEMENTS = 64


@dataclass(frozen=True)
class RowFlow:
    """Empty for a file whose computation we cannot see."""

    is_visible: bool = False
    quantises: bool = False
    # By tensor, the operator that makes its size depend on the values.
    sized_by: dict[str, str] = field(default_factory=dict)
    # By tensor, an operator before it that works across the rows.
    crossed_by: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RowHints:
    # Why the first dimension seems to count something other than rows.
    axis_warning: str | None = None
    # Why rows may mix, though synthetic ones do not.
    mixing_warning: str | None = None
    quantises: bool = False
    # Whether we see all that is computed, and none of it quantises.
    exact: bool = False

    @property
    def warning(self) -> str | None:
        return self.axis_warning or self.mixing_warning


def row_hints(flow: RowFlow, model: Description, on_cpu: bool) -> RowHints:
    outputs = [tensor.name for tensor in model.outputs]
    # A detector finds nothing in synthetic input, so running it may not show what it counts.
    sized = (
        f"the size of {name!r} depends on the values ({flow.sized_by[name]})"
        for name in outputs
        if name in flow.sized_by
    )
    crossed = (
        f"{name!r} depends on a {flow.crossed_by[name]} across the rows"
        for name in outputs
        if name in flow.crossed_by
    )
    return RowHints(
        axis_warning=_axis_warning_from_names(model) or next(sized, None),
        mixing_warning=next(crossed, None),
        quantises=flow.quantises,
        exact=on_cpu and flow.is_visible and not flow.quantises,
    )


def _axis_warning_from_names(model: Description) -> str | None:
    tensors = [tensor for tensor in model.inputs + model.outputs if tensor.dim_names]
    for tensor in tensors:
        names = tensor.dim_names
        axis = next((axis for axis, name in enumerate(names) if "batch" in name.lower()), 0)
        if axis and _BATCH.fullmatch(names[axis].lower()) and not _BATCH.search(names[0]):
            return f"{tensor.name!r} has {names[axis]!r} on axis {axis}, not on axis 0"

    def meaning(tensor: ModelTensor) -> str:
        return "batch" if _BATCH.search(tensor.dim_names[0]) else tensor.dim_names[0]

    named = [tensor for tensor in tensors if not _GENERATED_NAME.search(tensor.dim_names[0])]
    for tensor in named:
        if meaning(tensor) != meaning(named[0]):
            return (
                f"the first dimension of {tensor.name!r} is {tensor.dim_names[0]!r},"
                f" and that of {named[0].name!r} is {named[0].dim_names[0]!r}"
            )
    return None


def follow_rows(model: onnx.ModelProto | None) -> RowFlow:
    """Follows the rows through the graph, for what synthetic input may never trigger."""
    try:
        return _follow(model) if model else RowFlow()
    except Exception:
        # A damaged file can hold anything, and its backend explains that best.
        return RowFlow()


def _follow(model: onnx.ModelProto) -> RowFlow:
    operators = {node.op_type for node in all_nodes(model)}
    if "EPContext" in operators:
        return RowFlow()
    nodes = list(model.graph.node)
    inputs = {each.name for each in model.graph.input} - {e.name for e in model.graph.initializer}
    from_inputs = _downstream(nodes, {}, _values_read, dict.fromkeys(inputs, ""))
    reading = {at for at, node in enumerate(nodes) if from_inputs.keys() & _values_read(node)}
    sizing = {
        at: each.op_type
        for at in reading
        for each in (nodes[at], *_inner(nodes[at]))
        if each.op_type in _SIZED_BY_VALUES
    }
    crossing = {at: nodes[at].op_type for at in _crossing_nodes(model) if at in reading}
    ranges = {at: operator for at, operator in crossing.items() if operator in _RANGE}
    if quantises_by_hand := _rounds_and_scales_back(nodes, ranges):
        crossing = {at: operator for at, operator in crossing.items() if at not in ranges}
    return RowFlow(
        is_visible=True,
        quantises=quantises_by_hand or not operators.isdisjoint(_QUANTISERS),
        sized_by=_downstream(nodes, sizing, _sizes_read),
        crossed_by=_downstream(nodes, crossing, _values_read),
    )


def _downstream(
    nodes: list[onnx.NodeProto],
    origins: dict[int, str],
    sources: Callable[[onnx.NodeProto], list[str]],
    known: dict[str, str] | None = None,
) -> dict[str, str]:
    """By tensor, the cause that reaches it. `origins` has the causes by the index of their node."""
    causes = dict(known or {})
    for at, node in enumerate(nodes):
        cause = next((causes[name] for name in sources(node) if name in causes), origins.get(at))
        if cause is not None:
            causes |= dict.fromkeys(filter(None, node.output), cause)
    return causes


def _inner(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [each for branch in subgraphs(node) for each in branch.node]


def _sources(node: onnx.NodeProto) -> list[str]:
    return [name for each in (node, *_inner(node)) for name in each.input]


def _values_read(node: onnx.NodeProto) -> list[str]:
    return [] if node.op_type in _READ_SHAPES else _sources(node)


def _sizes_read(node: onnx.NodeProto) -> list[str]:
    return _sources(node)[: 1 if node.op_type in _SCATTERS else None]


def _rounds_and_scales_back(nodes: list[onnx.NodeProto], ranges: dict[int, str]) -> bool:
    """Dynamic quantisation, written out: the batch's range sets a scale, which is undone again."""
    ranged = _downstream(nodes, ranges, _values_read).keys()
    rounding = {
        at: node.op_type
        for at, node in enumerate(nodes)
        if node.op_type in ("Round", "QuantizeLinear") and ranged & node.input
    }
    rounded = _downstream(nodes, rounding, _values_read).keys()
    return any(
        rounded & node.input and (ranged & node.input) - rounded
        for node in nodes
        if node.op_type in ("Mul", "Div", "DequantizeLinear")
    )


def _crossing_nodes(model: onnx.ModelProto) -> Iterator[int]:
    """The indices of those that reduce along the rows, as far as shape inference can follow."""
    graph = _with_shapes(model)
    values = (*graph.input, *graph.output, *graph.value_info)
    shapes = {each.name: each.type.tensor_type.shape.dim for each in values}
    constants = {each.name: each for each in graph.initializer}
    constants |= {
        name: attribute.t
        for node in graph.node
        if node.op_type == "Constant"
        for name, attribute in zip(node.output, node.attribute, strict=False)
        if attribute.name == "value" and not attribute.t.external_data
    }
    for index, node in enumerate(graph.node):
        axes = _axes(node, constants)
        dims = shapes.get(node.input[0], ()) if axes else ()
        along = {axis % len(dims) for axis in axes or ()} if dims else set()
        # Along every axis is along the rows, wherever a reshape has put them.
        is_total = axes is None or 0 < len(along) == len(dims)
        if is_total or any(dims[axis].dim_param == _ROWS for axis in along):
            yield index


def _axes(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> list[int] | None:
    """Those along which the node combines elements. None stands for all."""
    reduces = node.op_type.startswith("Reduce") or node.op_type == "CumSum"
    if not reduces and node.op_type not in _ALONG_AN_AXIS:
        return []
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if not reduces:
        return [attributes.get("axis", _ALONG_AN_AXIS[node.op_type])]
    axes = attributes.get("axes", [])
    if given := "".join(node.input[1:2]):
        if given not in constants:
            return []
        axes = numpy_helper.to_array(constants[given]).ravel().tolist()
    return list(axes) if axes or attributes.get("noop_with_empty_axes") else None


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
        if math.prod(value.dims) <= _MAX_CONSTANT_ELEMENTS and not value.external_data:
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
