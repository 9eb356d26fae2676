"""The Open Inference Protocol's datatypes in NumPy. BYTES is an object array of `bytes`."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from npuserve_runtime.backends.base import Array

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "UINT8": np.dtype(np.uint8),
    "UINT16": np.dtype(np.uint16),
    "UINT32": np.dtype(np.uint32),
    "UINT64": np.dtype(np.uint64),
    "INT8": np.dtype(np.int8),
    "INT16": np.dtype(np.int16),
    "INT32": np.dtype(np.int32),
    "INT64": np.dtype(np.int64),
    "FP16": np.dtype(np.float16),
    "FP32": np.dtype(np.float32),
    "FP64": np.dtype(np.float64),
    "BYTES": np.dtype(object),
}
# A vendor's interpreter may have NumPy alone.
with contextlib.suppress(ImportError):
    import ml_dtypes

    DTYPES["BF16"] = np.dtype(ml_dtypes.bfloat16)

_DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}


def plain_buffer(array: Array) -> Array:
    """Contiguous, aligned and writable, as native code expects. Copies only if it must.

    Never `array` itself, so that code which changes a shape in place does not change the batch's.
    """
    return array.view() if array.flags.carray else array.copy()


def datatype_of(dtype: Any) -> str:
    """The protocol's name for anything that `numpy.dtype` accepts."""
    dtype = np.dtype(dtype)
    if dtype.kind in "SU":
        return "BYTES"
    if dtype not in _DATATYPES:
        raise ValueError(f"the inference protocol has no datatype for {dtype}")
    return _DATATYPES[dtype]
