"""Arrays as a request of the Open Inference Protocol, fitted to the model's inputs."""

import json
import struct
from collections.abc import Mapping

from npuserve.api.base import Json
from npuserve.cli.commands.infer.npy import LETTERS, Array
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import CommandReason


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
            raise Failure(CommandReason.INVALID_INPUT, f"{what}. Write: {example}")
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
        raise Failure(CommandReason.INVALID_INPUT, cannot)
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(value)) + value for value in values)
    if "INT" in datatype and array.datatype.startswith("FP"):
        values = tuple(int(value) if value.is_integer() else value for value in values)
    try:
        if datatype == "BF16":
            # The upper half of each FP32.
            wide = struct.pack(f"<{len(values)}f", *values)
            return memoryview(wide).cast("H")[1::2].tobytes()
        return struct.pack(f"<{len(values)}{LETTERS[datatype]}", *values)
    except (struct.error, OverflowError, KeyError):
        raise Failure(
            CommandReason.INVALID_INPUT, f"{cannot} values that do not fit that"
        ) from None
