"""Arrays without NumPy: read from .npy files, and written as the protocol's binary data."""

import ast
import itertools
import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from npuserve_runtime.contract.failure import CommandError

MAGIC = b"\x93NUMPY"
# The protocol's datatype for each of NumPy's, and `struct`'s format code for that.
_DATATYPES = {
    "b1": "BOOL",
    "u1": "UINT8", "u2": "UINT16", "u4": "UINT32", "u8": "UINT64",
    "i1": "INT8", "i2": "INT16", "i4": "INT32", "i8": "INT64",
    "f2": "FP16", "f4": "FP32", "f8": "FP64",
}  # fmt: skip
_STRUCT_CODES = dict(zip(_DATATYPES.values(), "?BHIQbhiqefd", strict=True))


@dataclass(frozen=True)
class Array:
    datatype: str
    shape: tuple[int, ...]
    # In row-major order. BYTES holds bytes.
    values: tuple[Any, ...]


def read_npy(data: bytes, file: str) -> Array:
    """Without NumPy, which the base install lacks. A pickle is never run."""
    try:
        start = 10 if data[6] == 1 else 12
        end = start + int.from_bytes(data[8:start], "little")
        header = ast.literal_eval(data[start:end].decode())
        shape = tuple(map(int, header["shape"]))
        datatype, values = _values(str(header["descr"]), math.prod(shape), data[end:], file)
        if header["fortran_order"]:
            values = _to_row_major(values, shape)
    except (IndexError, KeyError, SyntaxError, TypeError, ValueError, struct.error) as error:
        raise CommandError(f"{file} is not a whole .npy file") from error
    return Array(datatype, shape, values)


def _values(dtype: str, count: int, data: bytes, file: str) -> tuple[str, tuple[Any, ...]]:
    order = ">" if dtype.startswith(">") else "<"
    if datatype := _DATATYPES.get(dtype[1:]):
        return datatype, struct.unpack(f"{order}{count}{_STRUCT_CODES[datatype]}", data)
    if dtype[1:] == "V2":
        # NumPy saves bfloat16 as two bytes of no type.
        return "BF16", _from_bfloat16(struct.unpack(f"{order}{count}H", data))
    if not (text := re.fullmatch(r"[<>|]([SU])([1-9][0-9]*)", dtype)):
        what = "Python objects" if dtype == "|O" else f"the dtype {dtype}"
        raise CommandError(f"{file} holds {what}. Save plain numbers or strings.")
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


def to_binary(array: Array, datatype: str, name: str) -> bytes:
    """Converts between numbers as long as every value survives, but for a float's precision."""
    values = array.values
    cannot = f"the input {name!r} is {datatype}, and the array holds {array.datatype}"
    if array.datatype != datatype:
        if array.datatype == "BYTES":
            raise CommandError(f"{cannot}. Give a .npy file of numbers.")
        # Only the model's input shows that a file's untyped pairs of bytes are BF16.
        if array.datatype in ("BOOL", "BF16") or datatype in ("BOOL", "BYTES"):
            raise CommandError(cannot)
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(value)) + value for value in values)
    if "INT" in datatype and array.datatype.startswith("FP"):
        values = tuple(int(value) if value.is_integer() else value for value in values)
    try:
        if datatype == "BF16":
            return _to_bfloat16(values)
        return struct.pack(f"<{len(values)}{_STRUCT_CODES[datatype]}", *values)
    except (struct.error, OverflowError, KeyError):
        raise CommandError(f"{cannot} values that do not fit that") from None


def from_binary(datatype: str, data: bytes) -> tuple[Any, ...]:
    """The elements, flat. Raises KeyError or struct.error."""
    if datatype == "BF16":
        return _from_bfloat16(struct.unpack(f"<{len(data) // 2}H", data))
    if datatype != "BYTES":
        code = _STRUCT_CODES[datatype]
        return struct.unpack(f"<{len(data) // struct.calcsize(code)}{code}", data)
    elements, offset = [], 0
    while offset < len(data):
        (size,) = struct.unpack_from("<I", data, offset)
        elements.append(struct.unpack_from(f"{size}s", data, offset + 4)[0])
        offset += 4 + size
    return tuple(elements)


def _to_bfloat16(values: Sequence[float]) -> bytes:
    """The upper half of each FP32, rounded to the nearest and on a tie to even."""
    count = len(values)
    wide = struct.unpack(f"<{count}I", struct.pack(f"<{count}f", *values))
    halves = [(bits + 0x7FFF + (bits >> 16 & 1)) >> 16 for bits in wide]
    if sum(map(math.isinf, _from_bfloat16(halves))) > sum(map(math.isinf, values)):
        raise OverflowError
    return struct.pack(f"<{count}H", *halves)


def _from_bfloat16(halves: Sequence[int]) -> tuple[float, ...]:
    wide = struct.pack(f"<{len(halves)}I", *(half << 16 for half in halves))
    return struct.unpack(f"<{len(halves)}f", wide)
