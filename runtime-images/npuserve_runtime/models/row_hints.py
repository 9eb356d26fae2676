"""What a model's file says of its rows, before anything has run."""

import re
from dataclasses import dataclass
from pathlib import Path

import onnx

from npuserve_runtime.backends.base import Description, ModelTensor
from npuserve_runtime.models.onnx_graph import all_nodes, read_model, subgraphs

_BATCH = re.compile(r"(^|[^a-z])batch|batch_?(size|dim|axis)?$|^(n|b|bs|bsz)$", re.IGNORECASE)
# What exporters and shape inference call a dimension that nobody named.
_MADE_UP = re.compile(
    r"^(|\?|-1|none|null|dynamic|[su]\d+)$|unk_|dim_?\d+$|dynamic_?(axes|dim)", re.IGNORECASE
)
_SIZED_BY_VALUES = {"NonZero", "NonMaxSuppression", "Compress", "Unique"}
# Their result has the shape of their first input, or depends on its shape alone.
_SCATTERS = {"Scatter", "ScatterND", "ScatterElements"}
_READ_SHAPES = {"Shape", "Size"}
# With these, a model may choose its scale from the whole batch.
_QUANTISERS = re.compile("DynamicQuantize|^QuantizeLinear$|^Round$")


@dataclass(frozen=True)
class RowHints:
    # Why the first dimension seems to count something other than rows.
    doubt: str | None = None
    quantises: bool = False
    # Whether we see all that is computed, and none of it quantises.
    exact: bool = False


def read_hints(path: Path, model: Description, on_cpu: bool) -> RowHints:
    doubt = _doubt_from_names(model)
    file = read_model(path)
    if file is None:
        return RowHints(doubt)
    operators = {node.op_type for node in all_nodes(file)}
    quantises = any(map(_QUANTISERS.search, operators))
    exact = on_cpu and not quantises and "EPContext" not in operators
    return RowHints(doubt or _doubt_from_graph(file.graph, model), quantises, exact)


def _doubt_from_names(model: Description) -> str | None:
    tensors = [tensor for tensor in model.inputs + model.outputs if tensor.dim_names]
    for tensor in tensors:
        names = tensor.dim_names
        axis = next((axis for axis, name in enumerate(names) if "batch" in name.lower()), 0)
        if axis and _BATCH.fullmatch(names[axis].lower()) and not _BATCH.search(names[0]):
            return f"{tensor.name!r} has {names[axis]!r} on axis {axis}, not on axis 0"

    def meaning(tensor: ModelTensor) -> str:
        return "batch" if _BATCH.search(tensor.dim_names[0]) else tensor.dim_names[0]

    named = [tensor for tensor in tensors if not _MADE_UP.search(tensor.dim_names[0])]
    for tensor in named:
        if meaning(tensor) != meaning(named[0]):
            return (
                f"the first dimension of {tensor.name!r} is {tensor.dim_names[0]!r},"
                f" and that of {named[0].name!r} is {named[0].dim_names[0]!r}"
            )
    return None


def _doubt_from_graph(graph: onnx.GraphProto, model: Description) -> str | None:
    """A detector finds nothing in made-up input, so running it may not show what it counts."""
    from_values = {tensor.name for tensor in model.inputs}
    sized_by: dict[str, str] = {}
    for node in graph.node:
        inner = [each for branch in subgraphs(node) for each in branch.node]
        sources = [*node.input, *(name for each in inner for name in each.input)]
        reads_values = node.op_type not in _READ_SHAPES and not from_values.isdisjoint(sources)
        if reads_values:
            from_values.update(node.output)
        causes = [each.op_type for each in (node, *inner) if each.op_type in _SIZED_BY_VALUES]
        sizing = sources[:1] if node.op_type in _SCATTERS else sources
        causes = (causes if reads_values else []) + [sized_by[s] for s in sizing if s in sized_by]
        if causes:
            sized_by |= dict.fromkeys(node.output, causes[0])
    for tensor in model.outputs:
        if tensor.name in sized_by:
            return f"the size of {tensor.name!r} depends on the values ({sized_by[tensor.name]})"
    return None
