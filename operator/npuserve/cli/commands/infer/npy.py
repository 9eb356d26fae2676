"""Reads NumPy's .npy format. The base install has no NumPy, and a pickle must never be run."""

import ast
import itertools
import math
import re
import struct
from dataclasses import dataclass
from typing import Any

from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import CommandReason

MAGIC = b"\x93NUMPY"
# The protocol's datatype for each of NumPy's, and `struct`'s letter for that.
_DATATYPES = {
    "b1": "BOOL",
    "u1": "UINT8", "u2": "UINT16", "u4": "UINT32", "u8": "UINT64",
    "i1": "INT8", "i2": "INT16", "i4": "INT32", "i8": "INT64",
    "f2": "FP16", "f4": "FP32", "f8": "FP64",
}  # fmt: skip
LETTERS = dict(zip(_DATATYPES.values(), "?BHIQbhiqefd", strict=True))


@dataclass(frozen=True)
class Array:
    datatype: str
    shape: tuple[int, ...]
    # In row-major order. BYTES holds bytes.
    values: tuple[Any, ...]


def read_npy(data: bytes, file: str) -> Array:
    try:
        start = 10 if data[6] == 1 else 12
        end = start + int.from_bytes(data[8:start], "little")
        header = ast.literal_eval(data[start:end].decode())
        shape = tuple(map(int, header["shape"]))
        datatype, values = _values(str(header["descr"]), math.prod(shape), data[end:], file)
        if header["fortran_order"]:
            values = _to_row_major(values, shape)
    except (IndexError, KeyError, SyntaxError, TypeError, ValueError, struct.error) as error:
        raise Failure(CommandReason.INVALID_INPUT, f"{file} is not a whole .npy file") from error
    return Array(datatype, shape, values)


def _values(dtype: str, count: int, data: bytes, file: str) -> tuple[str, tuple[Any, ...]]:
    order = ">" if dtype.startswith(">") else "<"
    if datatype := _DATATYPES.get(dtype[1:]):
        return datatype, struct.unpack(f"{order}{count}{LETTERS[datatype]}", data)
    if not (text := re.fullmatch(r"[<>|]([SU])([1-9][0-9]*)", dtype)):
        what = "Python objects" if dtype == "|O" else f"the dtype {dtype}"
        raise Failure(
            CommandReason.INVALID_INPUT, f"{file} holds {what}. Save plain numbers or strings."
        )
    is_unicode = text[1] == "U"
    width = int(text[2]) * (4 if is_unicode else 1)
    if len(data) != count * width:
        raise ValueError("the size does not fit the shape")
    items = [item for (item,) in struct.iter_unpack(f"{width}s", data)]
    if is_unicode:
        items = [
            each.decode("utf-32-be" if order == ">" else "utf-32-le").encode() for each in items
        ]
    return "BYTES", tuple(item.rstrip(b"\0") for item in items)


def _to_row_major(values: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[Any, ...]:
    offsets = (
        range(0, math.prod(shape[: axis + 1]), math.prod(shape[:axis]) or 1)
        for axis in range(len(shape))
    )
    return tuple(values[sum(steps)] for steps in itertools.product(*offsets))
