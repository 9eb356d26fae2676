"""A tensor's elements, from raw bytes or a list of values, and back to raw bytes."""

import io
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from npuserve_runtime.backends.base import Array
from npuserve_runtime.models.signature import TensorSpec
from npuserve_runtime.protocol.errors import InvalidRequest, quote

Shape = tuple[int, ...]
Buffer = bytes | bytearray | memoryview

# How many elements one C call works on, since no other thread runs until it returns.
SLICE_ELEMENTS = 1 << 15
# How many bytes one C call copies, for the same reason.
SLICE_BYTES = 1 << 24
# The limit of whatever costs a Python object each, such as the elements of a BYTES tensor.
MAX_OBJECTS = 1 << 20
_COPY_BYTES = 1 << 14
_MAX_EMPTY_EXTENT = 1 << 24
_BF16_LEAST_EXPONENT = -133
_LENGTH = struct.Struct("<I")
# `struct` refuses a value that does not fit, where NumPy would wrap it or make it infinite.
_STRUCT_CODES = {
    "BOOL": "?", "FP16": "e", "BF16": "d", "FP32": "f", "FP64": "d",
    "INT8": "b", "INT16": "h", "INT32": "i", "INT64": "q",
    "UINT8": "B", "UINT16": "H", "UINT32": "I", "UINT64": "Q",
}  # fmt: skip


def from_raw(spec: TensorSpec, shape: Shape, raw: Buffer) -> Array:
    """The array shares `raw`'s memory where it can."""
    count = math.prod(shape)
    if spec.datatype == "BYTES":
        return from_values(spec, shape, _split_strings(spec, raw, count))
    if len(raw) != count * spec.dtype.itemsize:
        raise InvalidRequest(
            f"input '{spec.name}' has {len(raw)} bytes, but its shape {list(shape)} "
            f"of {spec.datatype} needs {count * spec.dtype.itemsize}"
        )
    if not count:
        return _empty(spec, shape)
    if spec.datatype == "BOOL" and np.frombuffer(raw, np.uint8).max() > 1:
        raise InvalidRequest(f"input '{spec.name}' is BOOL, but has a byte other than 0 and 1")
    array = np.frombuffer(raw, spec.dtype).reshape(shape)
    # A tensor that follows a JSON header starts anywhere, and SDKs assume alignment.
    return array if array.flags.aligned else array.copy()


def from_slices(spec: TensorSpec, shape: Shape, slices: Iterable[Array]) -> Array:
    """Joins them as they come, so that they are never all held beside the result."""
    needed = math.prod(shape)
    # A caller's shape alone must not claim memory, so this grows with the elements that come.
    flat, count = np.empty(0, spec.dtype), 0
    for part in slices:
        start, count = count, count + part.size
        if count <= needed:
            flat.resize(count, refcheck=False)
            flat[start:] = part.ravel()
    if count != needed:
        raise _count_error(spec, shape, count)
    return flat.reshape(shape) if count else _empty(spec, shape)


def from_values(spec: TensorSpec, shape: Shape, values: Sequence[Any]) -> Array:
    """`values` is flat, and holds only the Python type that the datatype calls for."""
    count = len(values)
    if count != math.prod(shape):
        raise _count_error(spec, shape, count)
    if not count:
        return _empty(spec, shape)
    datatype = spec.datatype
    if datatype == "BYTES":
        return np.fromiter(values, object, count).reshape(shape)
    # Writable, so that no backend needs a copy.
    array = np.empty(shape, np.float64 if datatype == "BF16" else spec.dtype)
    try:
        _packer(count, datatype)(array, 0, *values)
    except (struct.error, OverflowError):
        misfit = next(value for value in values if not _fits(datatype, value))
        raise _misfit_error(spec, misfit) from None
    return _to_bfloat16(spec, array) if datatype == "BF16" else array


def check_string_count(spec: TensorSpec, count: int) -> None:
    if count > MAX_OBJECTS:
        raise InvalidRequest(
            f"input '{spec.name}' has more than the limit of {MAX_OBJECTS} BYTES elements"
        )


def to_raw(array: Array) -> bytes | memoryview:
    """A large array's own memory, where that is in order."""
    if array.dtype.hasobject:
        raw = io.BytesIO()
        for element in array.flat:
            raw.write(_LENGTH.pack(len(element)))
            raw.write(element)
        return raw.getvalue()
    return array.tobytes() if array.nbytes < _COPY_BYTES else array.ravel().view(np.uint8).data


def join_in_slices(parts: Iterable[Buffer]) -> bytes:
    """`bytes.join` lets other threads run only if no part is a memoryview."""
    joined = io.BytesIO()
    for part in parts:
        for start in range(0, len(part), SLICE_BYTES):
            joined.write(memoryview(part)[start : start + SLICE_BYTES])
    return joined.getvalue()


@lru_cache(maxsize=256)
def _packer(count: int, datatype: str) -> Callable[..., None]:
    return struct.Struct(f"<{count}{_STRUCT_CODES[datatype]}").pack_into


def _fits(datatype: str, value: object) -> bool:
    try:
        struct.pack(f"<{_STRUCT_CODES[datatype]}", value)
    except (struct.error, OverflowError):
        return False
    return True


def _count_error(spec: TensorSpec, shape: Shape, count: int) -> InvalidRequest:
    return InvalidRequest(
        f"input '{spec.name}' has {count} elements, "
        f"but its shape {list(shape)} needs {math.prod(shape)}"
    )


def _misfit_error(spec: TensorSpec, value: object) -> InvalidRequest:
    return InvalidRequest(
        f"input '{spec.name}' has the value {quote(value)}, which does not fit {spec.datatype}"
    )


def _to_bfloat16(spec: TensorSpec, doubles: Array) -> Array:
    """Rounds to 8 significant bits first, because a cast alone rounds twice, by way of FP32."""
    last_bit = np.maximum(np.frexp(doubles)[1] - 8, _BF16_LEAST_EXPONENT)
    with np.errstate(over="ignore"):
        rounded: Array = np.ldexp(np.rint(np.ldexp(doubles, -last_bit)), last_bit)
        rounded = rounded.astype(spec.dtype)
    if (misfits := doubles[np.isinf(rounded) & np.isfinite(doubles)]).size:
        raise _misfit_error(spec, float(misfits[0]))
    return rounded


def _empty(spec: TensorSpec, shape: Shape) -> Array:
    # With a zero in it, a shape of any size agrees with no data, and could size an output.
    if math.prod(filter(None, shape)) > _MAX_EMPTY_EXTENT:
        raise InvalidRequest(f"input '{spec.name}' is empty, but has a very large shape")
    return np.empty(shape, spec.dtype)


def _split_strings(spec: TensorSpec, raw: Buffer, count: int) -> list[bytes]:
    check_string_count(spec, count)
    elements: list[bytes] = []
    data, end = bytes(raw), 0
    while end < len(data):
        if len(elements) == count:
            raise InvalidRequest(f"input '{spec.name}' has data left after {count} elements")
        start = end + _LENGTH.size
        end = start + int.from_bytes(data[end:start], "little")
        if end > len(data):
            raise InvalidRequest(f"input '{spec.name}' is cut short in element {len(elements)}")
        elements.append(data[start:end])
    return elements
