"""`batching.lengths`: which tensors have a length, and how they are padded and trimmed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from npuserve_runtime.backends.base import Arrays, Description, ModelTensor
from npuserve_runtime.backends.shapes import check_compiled_for, length_axes
from npuserve_runtime.contract.config import LengthAxis, Lengths
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.models.signature import Signature, TensorSpec


def resolve_lengths(
    declared: Lengths | None, signature: Signature, model: Description
) -> Lengths | None:
    """With its inputs filled in. Files that were compiled for lengths imply the field."""
    if not signature.batched or not (declared or model.lengths):
        return None
    lengths = declared or Lengths(tuple(sorted(model.lengths)))
    if not lengths.inputs:
        tensors = [ModelTensor(t.name, t.datatype, signature.shape(t)) for t in signature.inputs]
        axes = length_axes(
            tensors, Description(lengths=lengths.buckets, length_axes=model.length_axes)
        )
        lengths = replace(lengths, inputs=tuple(map(LengthAxis, axes, axes.values())))
    if lengths.shared:
        inputs = _among(lengths.inputs, signature.inputs)
        if not inputs:
            return resolve_lengths(None, signature, model)
        lengths = replace(
            lengths, inputs=inputs, outputs=_among(lengths.outputs, signature.outputs)
        )
    if not lengths.inputs:
        shapes = {tensor.name: list(signature.shape(tensor)) for tensor in signature.inputs}
        raise _invalid(f"inputs must be given, since axis 1 varies in none of {shapes}")
    check_compiled_for("batching.lengths.buckets", lengths.buckets, model.lengths)
    _check(lengths.inputs, signature.inputs, "inputs", lengths.buckets)
    _check(lengths.outputs, signature.outputs, "outputs", lengths.buckets)
    return lengths


def with_any_length(signature: Signature, lengths: Lengths) -> Signature:
    """As clients see a model that was compiled for one length."""

    def opened(tensor: TensorSpec, axes: Iterable[LengthAxis]) -> TensorSpec:
        own = {each.axis for each in axes if each.name == tensor.name}
        sizes = enumerate(tensor.dims, start=1)
        return replace(tensor, dims=tuple(-1 if axis in own else size for axis, size in sizes))

    return replace(
        signature,
        inputs=tuple(opened(tensor, lengths.inputs) for tensor in signature.inputs),
        outputs=tuple(opened(tensor, lengths.outputs) for tensor in signature.outputs),
    )


def pad(inputs: Arrays, lengths: Lengths, length: int) -> Arrays:
    padded = dict(inputs)
    for each in lengths.inputs:
        array = inputs.get(each.name)
        if array is not None and (own := array.shape[each.axis]) < length:
            shape = (*array.shape[: each.axis], length, *array.shape[each.axis + 1 :])
            value = b"" if array.dtype.hasobject else each.pad_value
            padded[each.name] = np.full(shape, value, array.dtype)
            padded[each.name][_first(own, each.axis)] = array
    return padded


def trim(outputs: Arrays, lengths: Lengths, length: int) -> Arrays:
    return outputs | {
        each.name: np.ascontiguousarray(outputs[each.name][_first(length, each.axis)])
        for each in lengths.outputs
    }


def length_of(inputs: Arrays, lengths: Lengths) -> int:
    """0 for a request that holds none of the padded inputs."""
    return next((inputs[e.name].shape[e.axis] for e in lengths.inputs if e.name in inputs), 0)


def as_batch(row: Arrays) -> Arrays:
    return {name: array[None] for name, array in row.items()}


def at_compiled_length(row: Arrays, lengths: Lengths | None, length: int = 0) -> Arrays:
    """A row, cut or padded to `length`, or else padded to the next bucket."""
    if lengths is None:
        return row
    batch = as_batch(row)
    length = length or lengths.bucket_for(length_of(batch, lengths))
    cut = {e.name: batch[e.name][_first(length, e.axis)] for e in lengths.inputs if e.name in row}
    return {name: array[0, ...] for name, array in pad(batch | cut, lengths, length).items()}


def _first(count: int, axis: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(count))


def _among(axes: Iterable[LengthAxis], tensors: Sequence[TensorSpec]) -> tuple[LengthAxis, ...]:
    return tuple(each for each in axes if any(each.name == tensor.name for tensor in tensors))


def _check(
    axes: Sequence[LengthAxis], tensors: Sequence[TensorSpec], role: str, buckets: tuple[int, ...]
) -> None:
    by_name = {tensor.name: tensor for tensor in tensors}
    names = [each.name for each in axes]
    for each in axes:
        if each.name not in by_name:
            problem: str | None = f"the model's {role} are {', '.join(by_name)}"
        elif names.count(each.name) > 1:
            problem = "names it twice"
        else:
            problem = _problem(each, by_name[each.name], buckets)
        if problem:
            raise _invalid(f"{role} names {each.name!r}, but {problem}")


def _problem(entry: LengthAxis, tensor: TensorSpec, buckets: tuple[int, ...]) -> str | None:
    shape = [-1, *tensor.dims]
    if entry.axis >= len(shape):
        # An output may be of unknown rank. Warm-up then shows what it is.
        unknown = not tensor.dims and not tensor.dims_enforced
        return None if unknown else f"its shape {shape} has no axis {entry.axis}"
    size = shape[entry.axis]
    if size != -1 and (buckets != (size,) or tensor.reshape is not None):
        return f"axis {entry.axis} of its shape {shape} is fixed, and cannot be {list(buckets)}"
    if not _holds(tensor, entry.pad_value):
        return f"it is {tensor.datatype}, which cannot hold the padValue {entry.pad_value:g}"
    return None


def _holds(tensor: TensorSpec, value: float) -> bool:
    if tensor.dtype.hasobject:
        return not value
    with np.errstate(all="ignore"):
        stored = float(np.float64(value).astype(tensor.dtype))
    return stored == value if tensor.dtype.kind in "biu" else bool(np.isfinite(stored))


def _invalid(message: str) -> Failure:
    return Failure(Reason.INVALID_CONFIG, f"batching.lengths.{message}")
