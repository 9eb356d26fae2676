"""What a model's file says of its rows, before anything has run."""

import re
from dataclasses import dataclass

from npuserve_runtime.backends.base import Description, ModelTensor
from npuserve_runtime.models.rows.onnx_flow import RowFlow

_BATCH = re.compile(r"(^|[^a-z])batch|batch_?(size|dim|axis)?$|^(n|b|bs|bsz)$", re.IGNORECASE)
# What exporters and shape inference call a dimension that nobody named.
_MADE_UP = re.compile(
    r"^(|\?|-1|none|null|dynamic|[su]\d+)$|unk_|dim_?\d+$|dynamic_?(axes|dim)", re.IGNORECASE
)


@dataclass(frozen=True)
class RowHints:
    # Why the first dimension seems to count something other than rows.
    doubt: str | None = None
    # Why rows may mix, though made-up ones do not.
    suspicion: str | None = None
    quantises: bool = False
    # Whether we see all that is computed, and none of it quantises.
    exact: bool = False


def row_hints(flow: RowFlow, model: Description, on_cpu: bool) -> RowHints:
    outputs = [tensor.name for tensor in model.outputs]
    # A detector finds nothing in made-up input, so running it may not show what it counts.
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
        doubt=_doubt_from_names(model) or next(sized, None),
        suspicion=next(crossed, None),
        quantises=flow.quantises,
        exact=on_cpu and flow.is_visible and not flow.quantises,
    )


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
