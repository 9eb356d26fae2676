"""From .npy files to a request of the Open Inference Protocol."""

import ast
import itertools
import json
import math
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from npuserve.api.base import Json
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


def tensor_request(arrays: Mapping[str | None, Array], inputs: list[Json]) -> tuple[bytes, int]:
    """The body, in the binary extension, and the length of its JSON part.

    `inputs` is from the model's metadata. An array with no name goes to the only input.
    """
    declared = {each["name"]: each for each in inputs}
    described, parts = [], []
    for given, array in arrays.items():
        name = next(iter(declared)) if given is None and len(declared) == 1 else given
        if name is None or name not in declared:
            what = f"the model has no input {name!r}" if name else "name each array's input"
            example = " ".join(f"{each}=FILE.npy" for each in declared)
            raise CommandError(f"{what}. Write: {example}")
        datatype, dims = declared[name]["datatype"], declared[name]["shape"]
        parts.append(_encoded(array, datatype, name))
        # One row is most often saved without its batch dimension.
        is_one_row = len(array.shape) == len(dims) - 1
        described.append(
            {
                "name": name,
                "datatype": datatype,
                "shape": [1, *array.shape] if is_one_row else list(array.shape),
                "parameters": {"binary_data_size": len(parts[-1])},
            }
        )
    header = json.dumps({"inputs": described}).encode()
    return b"".join([header, *parts]), len(header)


def _encoded(array: Array, datatype: str, name: str) -> bytes:
    """Converts between numbers as long as every value survives, but for a float's precision."""
    values = array.values
    cannot = f"the input {name!r} is {datatype}, and the array holds {array.datatype}"
    if array.datatype != datatype and {array.datatype, datatype} & {"BYTES", "BOOL"}:
        raise CommandError(cannot)
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(value)) + value for value in values)
    if "INT" in datatype and array.datatype.startswith("FP"):
        values = tuple(int(value) if value.is_integer() else value for value in values)
    try:
        if datatype == "BF16":
            # The upper half of each FP32.
            wide = struct.pack(f"<{len(values)}f", *values)
            return memoryview(wide).cast("H")[1::2].tobytes()
        return struct.pack(f"<{len(values)}{_STRUCT_CODES[datatype]}", *values)
    except (struct.error, OverflowError, KeyError):
        raise CommandError(f"{cannot} values that do not fit that") from None
