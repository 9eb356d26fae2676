"""A model's tensors as its clients see them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from npuserve_runtime.backends.datatypes import DTYPES


@dataclass(frozen=True)
class TensorSpec:
    """`dims` leaves the batch dimension out, and -1 is a size that varies."""

    name: str
    datatype: str
    dims: tuple[int, ...]
    # The model's own `dims`, where they differ.
    reshape: tuple[int, ...] | None = None
    optional: bool = False
    # For classification: item i names class i. For an input, texts that the model knows.
    labels: tuple[str, ...] = ()
    # False for an output whose `dims` only the model states: exporters often get those wrong.
    dims_enforced: bool = True

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.datatype]

    @property
    def model_dims(self) -> tuple[int, ...]:
        return self.dims if self.reshape is None else self.reshape


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    # Whether every tensor has a leading dimension that counts rows.
    batched: bool

    def shape(self, tensor: TensorSpec) -> tuple[int, ...]:
        """As model metadata shows it."""
        return (-1, *tensor.dims) if self.batched else tensor.dims


def shape_fits(shape: tuple[int, ...], pattern: tuple[int, ...]) -> bool:
    return shape == pattern or (
        len(shape) == len(pattern)
        and all(expected in (-1, size) for size, expected in zip(shape, pattern, strict=True))
    )


def is_too_long(shape: tuple[int, ...], limit: tuple[int, ...]) -> bool:
    """Too large in one dimension, as over-long text is. Any other misfit is the code's."""
    if len(shape) != len(limit):
        return False
    pairs = zip(shape, limit, strict=True)
    return [size > expected for size, expected in pairs if expected not in (-1, size)] == [True]
