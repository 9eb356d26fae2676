"""Batches that hold the same rows alone and among others, for loading and `npuserve verify`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from npuserve_runtime.backends.base import Arrays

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
