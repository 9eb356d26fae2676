"""Triton's classification extension: the best classes in place of an output's values."""

import math

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays
from npuserve_runtime.protocol.schema import RequestedOutput


def as_requested(requested: RequestedOutput, outputs: Arrays, batched: bool) -> tuple[str, Array]:
    """The datatype and the array that answer for one output."""
    array = outputs[requested.spec.name]
    if not requested.classes:
        return requested.spec.datatype, array
    rows = array if batched else array[np.newaxis]
    rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    best = np.array(
        [_best(row, requested.classes, requested.spec.labels) for row in rows], dtype=object
    )
    return "BYTES", best if batched else best[0]


def _best(scores: Array, count: int, labels: tuple[str, ...]) -> list[bytes]:
    """Each is `value:index[:label]`. Of equal scores, the lower index comes first."""
    whole = scores.dtype.kind in "iu"
    if not whole:
        scores = scores.astype(np.float64)
    # `~` reverses the order of integers without overflow.
    order = np.argsort(~scores if whole else -scores, kind="stable")
    classes = []
    for index in order[:count].tolist():
        text = f"{scores[index]}:{index}" if whole else f"{scores[index]:.6f}:{index}"
        if index < len(labels) and labels[index]:
            text += f":{labels[index]}"
        classes.append(text.encode())
    return classes
