"""Triton's classification extension: the best classes in place of an output's values."""

import math

import numpy as np

from npuserve_runtime.backends.base import Array
from npuserve_runtime.protocol.errors import InvalidRequest
from npuserve_runtime.protocol.schema import RequestedOutput
from npuserve_runtime.protocol.tensors import MAX_OBJECTS

# Sorting takes some 40 bytes for each score.
_SORTED_AT_ONCE = 1 << 20


def best_classes(requested: RequestedOutput, array: Array, batched: bool) -> Array:
    """A BYTES tensor, of which each element is `value:index[:label]`."""
    rows = array if batched else array[np.newaxis]
    rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    count = min(requested.classes, rows.shape[1])
    if len(rows) * count > MAX_OBJECTS:
        raise InvalidRequest(
            f"output '{requested.spec.name}': classification asks for {len(rows) * count} classes "
            f"in all, which is over the limit of {MAX_OBJECTS}"
        )
    scores, indices = _best(rows, count)
    form = b"%d:%d%b" if rows.dtype.kind in "iu" else b"%.6f:%d%b"
    labels, chosen = requested.spec.labels, indices.ravel().tolist()
    endings = {
        index: f":{labels[index]}".encode()
        for index in set(chosen)
        if index < len(labels) and labels[index]
    }
    texts = [
        form % (score, index, endings.get(index, b""))
        for score, index in zip(scores.ravel().tolist(), chosen, strict=True)
    ]
    best = np.fromiter(texts, object, len(texts)).reshape(indices.shape)
    return best if batched else best[0]


def _best(rows: Array, count: int) -> tuple[Array, Array]:
    """The scores and their indices. Of equal scores, the lower index comes first."""
    whole = rows.dtype.kind in "iu"
    scores = np.empty((len(rows), 0), rows.dtype if whole else np.float64)
    indices = np.empty((len(rows), 0), np.intp)
    step = max(_SORTED_AT_ONCE // max(len(rows), 1), 1)
    for start in range(0, rows.shape[1], step):
        more = rows[:, start : start + step].astype(scores.dtype)
        places = np.broadcast_to(np.arange(start, start + more.shape[1]), more.shape)
        scores, indices = np.hstack([scores, more]), np.hstack([indices, places])
        # `~` reverses the order of integers without overflow.
        order = np.argsort(~scores if whole else -scores, kind="stable")[:, :count]
        scores, indices = (np.take_along_axis(each, order, 1) for each in (scores, indices))
    return scores, indices
