"""Joins requests into one padded batch, and cuts its outputs apart again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays
from npuserve_runtime.contract.config import LengthAxis, Lengths
from npuserve_runtime.models.lengths import pad, trim
from npuserve_runtime.models.policy import BatchingPolicy, row_count_refusal
from npuserve_runtime.sdk.handler import BadRequest

# Like `numpy.empty`.
Allocate = Callable[[tuple[int, ...], np.dtype[Any]], Array]
# By input, the shape of one row once it is padded. Requests share a batch when these are equal.
Layout = frozenset[tuple[str, tuple[int, ...]]]

_WHOLE: Layout = frozenset()


@dataclass(slots=True, eq=False)
class Rows:
    """What one request brings to a batch."""

    inputs: Arrays
    rows: int
    layout: Layout
    # The caller's own, where the policy has lengths.
    length: int


class Batch(NamedTuple):
    requests: Sequence[Rows]
    inputs: Arrays
    rows: int
    padding: int


def measure(inputs: Arrays, policy: BatchingPolicy) -> tuple[int, Layout, int]:
    """The fields of `Rows`, for inputs that fit the signature. Raises `BadRequest`."""
    if not policy.max_batch_size:
        return 1, _WHOLE, 0
    shapes = {}
    rows = 0
    for name, array in inputs.items():
        rows, shapes[name] = len(array), array.shape[1:]
    if not 0 < rows <= policy.max_request_rows:
        refusal = row_count_refusal(rows, policy.max_request_rows)
        raise BadRequest(f"the request holds {rows} rows, but {refusal}")
    length = 0
    if lengths := policy.lengths:
        padded = [each for each in lengths.inputs if each.name in inputs]
        length = _common_length(inputs, padded, lengths)
        bucket = lengths.bucket_for(length)
        for each in padded:
            shape = shapes[each.name]
            shapes[each.name] = (*shape[: each.axis - 1], bucket, *shape[each.axis :])
    return rows, frozenset(shapes.items()), length


def _common_length(inputs: Arrays, padded: list[LengthAxis], lengths: Lengths) -> int:
    sizes = {each.name: inputs[each.name].shape[each.axis] for each in padded}
    length = max(sizes.values(), default=0)
    # Padding would hide from the model that a mask is shorter than its tokens.
    if min(sizes.values(), default=0) != length:
        raise BadRequest(f"the inputs in batching.lengths must have one length, not {sizes}")
    if sizes and not 0 < length <= lengths.buckets[-1]:
        raise BadRequest(
            f"input {next(iter(sizes))!r} has the length {length}, but the model takes 1 to"
            f" {lengths.buckets[-1]}, the largest of batching.lengths.buckets"
        )
    return length


def assemble(requests: Sequence[Rows], policy: BatchingPolicy, allocate: Allocate) -> Batch:
    rows, parts = 0, []
    for request in requests:
        rows += request.rows
        parts.append(request.inputs)
    padding = policy.padded_size(rows) - rows
    if lengths := policy.lengths:
        length = lengths.bucket_for(requests[0].length)
        parts = [pad(part, lengths, length) for part in parts]
    # Any other allocator gives memory that the device reads faster, which is worth a copy.
    if len(parts) == 1 and not padding and (allocate is np.empty or not policy.max_batch_size):
        return Batch(requests, parts[0], rows, padding)
    inputs = {}
    for name, first in parts[0].items():
        joined = inputs[name] = allocate((rows + padding, *first.shape[1:]), first.dtype)
        np.concatenate([part[name] for part in parts], out=joined[:rows])
        if padding:
            # A real row is valid input for any model. Zeros may not be.
            joined[rows:] = joined[rows - 1 : rows]
    return Batch(requests, inputs, rows, padding)


def split(batch: Batch, outputs: Arrays, policy: BatchingPolicy) -> Iterator[Arrays]:
    """Each request's own rows, at its own length, in the order of the requests."""
    whole = len(batch.requests) == 1 and not batch.padding
    lengths = policy.lengths
    start = 0
    for request in batch.requests:
        end = start + request.rows
        own = outputs
        if not whole:
            # A comprehension would cost every request a call.
            own = {}
            for name, array in outputs.items():
                own[name] = array[start:end]
        yield trim(own, lengths, request.length) if lengths and request.length else own
        start = end
