"""Batches that hold the same rows alone and among others, and how far two answers differ."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.models.signature import Signature

DEFAULT_TOLERANCE = 1e-3
# By row, the index of the sample in it.
Mixture = tuple[int, ...]


@dataclass(frozen=True)
class Observation:
    """One row of one batch's answer."""

    mixture: Mixture
    row: int
    outputs: Arrays

    @property
    def sample(self) -> int:
        return self.mixture[self.row]


def mixtures(samples: Sequence[int], size: int) -> list[Mixture]:
    """Batches of `size` rows, in which the first two samples keep their positions.

    A row's rounding depends on its position and the batch's size. So only the other rows can
    cause a difference between two of these batches.
    """
    first, last, *others = samples
    if size == 2:
        pairs: list[Mixture] = [(first, last), (first, first), (last, last)]
        return pairs + [pair for other in others for pair in ((first, other), (other, last))]
    between = size - 2
    middles = [
        [first],
        [last],
        *(others[at : at + between] for at in range(0, len(others), between)),
    ]
    framed = [(first, *islice(cycle(middle), between), last) for middle in middles]
    return [*framed, (first,) * size]


def mixed(samples: Sequence[Arrays], mixture: Mixture) -> Arrays:
    """The batch. Each sample is a request of one row."""
    names = samples[mixture[0]]
    return {name: np.concatenate([samples[index][name] for index in mixture]) for name in names}


def observations(mixture: Mixture, outputs: Arrays) -> list[Observation]:
    return [
        Observation(mixture, row, {name: array[row : row + 1] for name, array in outputs.items()})
        for row in range(len(mixture))
    ]


@dataclass(frozen=True)
class Tolerances:
    """A number passes within `absolute + relative * |expected|`."""

    absolute: float
    relative: float
    # In the place of `absolute`.
    by_output: Mapping[str, float]

    def of(self, output: str) -> float:
        return self.by_output.get(output, self.absolute)


def check_tolerance_names(names: Iterable[str], signature: Signature) -> None:
    outputs = [tensor.name for tensor in signature.outputs]
    if unknown := sorted(set(names) - set(outputs)):
        raise CommandError(f"--tolerance names {unknown}; the outputs are {outputs}")


@dataclass(frozen=True)
class Difference:
    passed: bool
    # Infinite for texts or shapes that differ, and for a NaN against a number.
    largest: float
    # What differs, when it is not simply a number.
    remark: str = ""


def compare(actual: Array, expected: Array, absolute: float, relative: float) -> Difference:
    if actual.squeeze().shape != expected.squeeze().shape:
        remark = f"the shape is {list(actual.shape)}, not {list(expected.shape)}"
        return Difference(False, math.inf, remark)
    actual, expected = actual.ravel(), expected.ravel()
    if np.array_equal(actual, expected):
        return Difference(True, 0.0)
    if actual.dtype.hasobject or expected.dtype.hasobject:
        for got, reference in zip(actual.tolist(), expected.tolist(), strict=True):
            if got != reference:
                return Difference(False, math.inf, f"{_shown(got)}, not {_shown(reference)}")
        return Difference(True, 0.0)
    gaps = _gaps(actual, expected)
    allowed = absolute + relative * np.abs(finite(expected))
    largest = float(gaps.max(initial=0))
    remark = "NaN or infinity on one side" if largest == math.inf else ""
    return Difference(bool((gaps <= allowed).all()), largest, remark)


def finite(array: Array) -> Array:
    """With 0 for each NaN and infinity."""
    return np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)


def _gaps(actual: Array, expected: Array) -> Array:
    if actual.dtype.kind in "iu" and expected.dtype.kind in "iu":
        # As Python's integers, which neither wrap nor round.
        exact: Array = np.abs(actual.astype(object) - expected.astype(object)).astype(np.float64)
        return exact
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(actual - expected)
    return np.where(same, 0.0, np.where(np.isnan(gaps), np.inf, gaps))


def _shown(item: object) -> str:
    text = repr(item.decode(errors="replace") if isinstance(item, bytes) else item)
    return text if len(text) <= 40 else f"{text[:40]}..."
