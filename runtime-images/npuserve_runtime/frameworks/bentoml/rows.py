"""Counts, joins and splits what a batchable method takes and returns.

BentoML knows lists, arrays and data frames. This adds dicts and tuples of those, to any depth.
"""

import itertools
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from bentoml._internal.runner.container import AutoContainer


def count_rows(value: Any, axis: int) -> int:
    if isinstance(value, Mapping | tuple):
        counts = {key: count_rows(part, axis) for key, part in _parts(value)}
        if len(set(counts.values())) != 1:
            raise ValueError(f"its entries must have one number of rows, but have {counts}")
        return counts.popitem()[1]
    if isinstance(value, list):
        return len(value)
    if len(getattr(value, "shape", ())) > axis:
        return int(value.shape[axis])
    raise ValueError(
        f"a {type(value).__name__} has no rows; use a list, an array or a dict of them"
    )


def row_form(value: Any, axis: int) -> Hashable:
    """Values can be joined when their forms are equal."""
    if isinstance(value, Mapping | tuple):
        return frozenset((key, row_form(part, axis)) for key, part in _parts(value))
    shape = tuple(getattr(value, "shape", ()))
    return type(value).__name__, str(getattr(value, "dtype", "")), shape[:axis] + shape[axis + 1 :]


def join_rows(values: Sequence[Any], axis: int) -> Any:
    first = values[0]
    if len(values) == 1:
        return first
    if isinstance(first, Mapping):
        return {key: join_rows([value[key] for value in values], axis) for key in first}
    if isinstance(first, tuple):
        return tuple(join_rows(parts, axis) for parts in zip(*values, strict=True))
    if isinstance(first, list):
        return list(itertools.chain.from_iterable(values))
    if type(first).__module__ == "torch":
        return sys.modules["torch"].cat(list(values), axis)
    return AutoContainer.batches_to_batch(values, axis)[0]


def split_rows(value: Any, counts: Sequence[int], axis: int) -> list[Any]:
    bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [_take(value, slice(start, end), axis) for start, end in bounds]


def _take(value: Any, rows: slice, axis: int) -> Any:
    if isinstance(value, Mapping):
        return {key: _take(part, rows, axis) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_take(part, rows, axis) for part in value)
    if isinstance(value, list):
        return value[rows]
    return getattr(value, "iloc", value)[(*[slice(None)] * axis, rows)]


def _parts(value: Mapping[Any, Any] | tuple[Any, ...]) -> list[tuple[Any, Any]]:
    return list(value.items() if isinstance(value, Mapping) else enumerate(value))
