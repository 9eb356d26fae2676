"""Makes named, typed arrays of whatever a backend or a handler returned."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npuserve_runtime.backends.base import Array, InferenceError
from npuserve_runtime.models.signature import TensorSpec


def by_name(result: Any, tensors: tuple[TensorSpec, ...], source: str) -> Mapping[str, Any]:
    """Accepts a dict, a tuple in declared order, one array, or a list with one item per row."""
    if type(result) is dict or isinstance(result, Mapping):
        return result
    if result is None:
        raise InferenceError(f"{source} returned nothing")
    if isinstance(result, list) and result and _holds_named_values(result[0], tensors):
        rows = [by_name(row, tensors, source) for row in result]
        shared = [tensor.name for tensor in tensors if all(tensor.name in row for row in rows)]
        return {name: [row[name] for row in rows] for name in shared}
    values = result if isinstance(result, tuple) else (result,)
    if len(values) != len(tensors):
        raise InferenceError(
            f"{source} returned {len(values)} tensors, but {len(tensors)} are declared:"
            f" {', '.join(tensor.name for tensor in tensors)}. Return a tuple or a dict"
        )
    return {tensor.name: value for tensor, value in zip(tensors, values, strict=True)}


def _holds_named_values(row: Any, tensors: tuple[TensorSpec, ...]) -> bool:
    """With one tensor, a longer tuple is that tensor's row."""
    if isinstance(row, tuple):
        return len(tensors) > 1 or len(row) == 1
    return isinstance(row, Mapping)


def to_array(value: Any, tensor: TensorSpec, source: str) -> Array:
    """Converts what loses nothing but a float's last digits, and refuses the rest."""
    try:
        if tensor.datatype == "BYTES":
            return _to_bytes(value)
        array = np.asarray(value)
        return array if array.dtype == tensor.dtype else _cast(array, tensor)
    except (TypeError, ValueError, OverflowError, FloatingPointError) as error:
        raise InferenceError(
            f"{source} returned a {tensor.name!r} that is no {tensor.datatype} tensor: {error}"
        ) from None


def _cast(array: Array, tensor: TensorSpec) -> Array:
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise TypeError(f"it holds {array.dtype.name} values")
    with np.errstate(over="raise", invalid="raise"):
        converted = array.astype(tensor.dtype)
    if tensor.dtype.kind in "biu" and not np.array_equal(converted, array):
        raise ValueError(f"its {array.dtype} values do not fit")
    return converted


def _to_bytes(value: Any) -> Array:
    # NumPy's own string types would drop trailing zero bytes.
    items = np.asarray(value, dtype=object)
    encoded = np.empty(items.size, dtype=object)
    for index, item in enumerate(items.flat):
        if not isinstance(item, str | bytes):
            raise TypeError(f"it holds a {type(item).__name__}, not text or bytes")
        encoded[index] = item.encode() if isinstance(item, str) else bytes(item)
    return encoded.reshape(items.shape)


def reshape(array: Array, old: tuple[int, ...], new: tuple[int, ...]) -> Array:
    """From trailing dimensions `old` to `new`. Variable sizes carry over in their order."""
    cut = array.ndim - len(old)
    variable = (size for size, dim in zip(array.shape[cut:], old, strict=True) if dim == -1)
    return array.reshape(array.shape[:cut] + tuple(next(variable) if n == -1 else n for n in new))
