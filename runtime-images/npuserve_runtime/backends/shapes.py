"""The fixed shapes that buckets and lengths stand for."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from npuserve_runtime.backends.base import Description, ModelTensor


def length_axes(inputs: Sequence[ModelTensor], declared: Description) -> dict[str, int]:
    """By input, the axis that is padded to a length: as declared, or axis 1 wherever it varies."""
    if not declared.lengths:
        return {}
    if named := declared.length_axes:
        return {tensor.name: named[tensor.name] for tensor in inputs if tensor.name in named}

    def whose_axis_1_is(size: int) -> dict[str, int]:
        return {tensor.name: 1 for tensor in inputs if (tensor.shape or ())[1:2] == (size,)}

    # In a model that was compiled for a single length, nothing varies any more.
    return whose_axis_1_is(-1) or whose_axis_1_is(declared.lengths[0])


def fixed_shapes(
    inputs: Sequence[ModelTensor], declared: Description
) -> dict[tuple[int, int], dict[str, tuple[int, ...]]]:
    """By bucket and length, the inputs' shapes. A size that nothing fixes stays -1."""
    axes = length_axes(inputs, declared)
    written = {tensor.name: tensor.shape for tensor in declared.inputs}

    def fixed(tensor: ModelTensor, rows: int, length: int) -> tuple[int, ...]:
        shape = list(written.get(tensor.name) or tensor.shape or ())
        if rows and shape:
            shape[0] = rows
        if axes.get(tensor.name, len(shape)) < len(shape):
            shape[axes[tensor.name]] = length
        return tuple(shape)

    sizes = itertools.product(declared.buckets or (0,), declared.lengths or (0,))
    return {size: {each.name: fixed(each, *size) for each in inputs} for size in sizes}
