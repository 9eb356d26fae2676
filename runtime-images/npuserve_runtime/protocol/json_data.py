"""JSON documents, and a tensor's elements within one."""

import codecs
import io
import json
from itertools import chain
from typing import Any

import numpy as np
import orjson

from npuserve_runtime.backends.base import Array
from npuserve_runtime.backends.datatypes import DTYPES
from npuserve_runtime.models.signature import TensorSpec
from npuserve_runtime.protocol import large_json
from npuserve_runtime.protocol.base64_text import from_base64, to_base64
from npuserve_runtime.protocol.errors import InvalidRequest, quote
from npuserve_runtime.protocol.large_json import NumberText
from npuserve_runtime.protocol.tensors import (
    SLICE_ELEMENTS,
    Buffer,
    Shape,
    from_slices,
    from_values,
)
from npuserve_runtime.sdk.bounded_json import SMALL_BYTES, TooManyValues

Json = dict[str, Any]

_N = ord("n")
# How much of a BYTES element is written at a time.
_TEXT_BYTES = 1 << 20
_LINE_BREAK = orjson.Fragment(b"\n")
_ELEMENT_TYPES: dict[str, set[type]] = {
    **{datatype: {int} for datatype in DTYPES if "INT" in datatype},
    "BOOL": {bool},
    "BYTES": {str},
    **{datatype: {float, int} for datatype in ("FP16", "BF16", "FP32", "FP64")},
}


def parse_object(text: Buffer) -> Json:
    """In a large one, a long array of numbers is a `NumberText`, which `from_json` reads."""
    try:
        document = _loads(text) if len(text) <= SMALL_BYTES else large_json.parse(text)
    except TooManyValues as error:
        raise InvalidRequest(str(error)) from None
    except ValueError as error:
        raise InvalidRequest(f"the request is not valid JSON: {error}") from None
    if type(document) is not dict:
        raise InvalidRequest("the request must be a JSON object")
    return document


def _loads(text: Buffer) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        # Triton's clients write NaN and Infinity, and Windows puts a byte order mark in a file.
        text = bytes(text).removeprefix(codecs.BOM_UTF8)
    # In all else the strict parser decides, as on lone surrogates and numbers that are too large.
    orjson.loads(text.replace(b"NaN", b"0  ").replace(b"Infinity", b"0       "))
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def nesting_of(data: object) -> Shape:
    """The shape that the first elements suggest. `from_json` checks the others."""
    nesting = []
    while type(data) is list:
        nesting.append(len(data))
        data = data[0] if data else None
    return (*nesting, *data.nesting) if type(data) is NumberText else tuple(nesting)


def from_json(spec: TensorSpec, shape: Shape, data: object, b64: bool = False) -> Array:
    """With `b64`, an element of BYTES may be `{"b64": ...}`."""
    if type(data) is NumberText:
        _check_nesting(spec, shape, data.nesting)
        return from_slices(spec, shape, (_parse_slice(spec, text) for text in data.slices()))
    if type(data) is not list:
        raise InvalidRequest(f"input '{spec.name}' needs an array as its data")
    if not _ELEMENT_TYPES[spec.datatype].issuperset(map(type, data)):
        types = set(map(type, data))
        if NumberText in types:
            return _from_rows(spec, shape, data)
        if list in types:
            data, types = _flattened(spec, shape, data, types)
        if b64 and dict in types and spec.datatype == "BYTES":
            return from_values(spec, shape, [_from_text_or_base64(spec, each) for each in data])
        _check_types(spec, data, types)
    if spec.datatype == "BYTES":
        data = [text.encode() for text in data]
    return from_values(spec, shape, data)


def _parse_slice(spec: TensorSpec, text: bytes) -> Array:
    try:
        values: list[Any] = _loads(text)
    except json.JSONDecodeError as error:
        raise InvalidRequest(f"input '{spec.name}' is not valid JSON: {error.msg}") from None
    _check_types(spec, values, set(map(type, values)))
    return from_values(spec, (len(values),), values)


def _from_rows(spec: TensorSpec, shape: Shape, rows: list[Any]) -> Array:
    """For rows that were each the value of a key, so that some are still text."""
    if any(nesting_of(row) != shape[1:] for row in rows):
        raise _unequal_error(spec)
    arrays = (from_json(spec, shape[1:], row) for row in rows)
    return from_slices(spec, shape, arrays)


def _check_types(spec: TensorSpec, values: list[Any], types: set[type]) -> None:
    allowed = _ELEMENT_TYPES[spec.datatype]
    if not types <= allowed:
        misfit = next(value for value in values if type(value) not in allowed)
        raise InvalidRequest(
            f"input '{spec.name}' has the value {quote(misfit)}, which is not {spec.datatype}"
        )


def _from_text_or_base64(spec: TensorSpec, value: Any) -> bytes:
    try:
        return value.encode() if type(value) is str else from_base64(value["b64"])
    except (KeyError, TypeError, ValueError):
        raise InvalidRequest(
            f"input '{spec.name}' has an element that is neither text nor {{\"b64\": BASE64}}"
        ) from None


def _flattened(
    spec: TensorSpec, shape: Shape, values: list[Any], types: set[type]
) -> tuple[list[Any], set[type]]:
    nesting = [len(values)]
    while list in types and len(nesting) <= max(len(shape), 1):
        if len(types) > 1 or len(set(map(len, values))) > 1:
            raise _unequal_error(spec)
        nesting.append(len(values[0]))
        values = list(chain.from_iterable(values))
        types = set(map(type, values))
    _check_nesting(spec, shape, tuple(nesting))
    return values, types


def _unequal_error(spec: TensorSpec) -> InvalidRequest:
    return InvalidRequest(f"input '{spec.name}' has nested arrays of unequal shapes")


def _check_nesting(spec: TensorSpec, shape: Shape, nesting: Shape) -> None:
    # The innermost arrays may hold the remaining dimensions flat. Their elements are counted later.
    if len(nesting) > max(len(shape), 1) or nesting[:-1] != shape[: len(nesting) - 1]:
        raise InvalidRequest(
            f"input '{spec.name}' has data nested as {list(nesting)}, "
            f"but its shape is {list(shape)}"
        )


def to_json(name: str, array: Array, b64: bool = False) -> bytes:
    """Nested as the array is. With `b64`, BYTES that are not text become `{"b64": ...}`."""
    if array.size > SLICE_ELEMENTS:
        whole = io.BytesIO()
        _write_slices(whole, name, array, b64)
        return whole.getvalue()
    if array.dtype.hasobject:
        return _texts_to_json(name, array.tolist(), b64)
    try:
        text = orjson.dumps(array, None, orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:
        # orjson takes neither a strided array nor BF16, of which FP32 holds every value.
        array = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "V" else None)
        text = orjson.dumps(array, None, orjson.OPT_SERIALIZE_NUMPY)
    # Only `null` has an n, and orjson writes it for both NaN and infinity.
    return _with_non_finite(text, array) if _N in text else text


def rows_to_json(name: str, array: Array) -> list[bytes]:
    """What `to_json` with `b64` gives for each row, but quicker."""
    if array.dtype.hasobject:
        # JSON has no line break of its own, so one can mark where each row ends.
        marked = [part for row in array.tolist() for part in (row, _LINE_BREAK)]
        return _texts_to_json(name, marked[:-1], True)[1:-1].split(b",\n,")
    if not array.size:
        return [to_json(name, row) for row in array]
    row_end = b"]" * (array.ndim - 1)
    return to_json(name, array)[1:-1].replace(row_end + b",", row_end + b"\n").split(b"\n")


def _write_slices(text: io.BytesIO, name: str, array: Array, b64: bool) -> None:
    step = SLICE_ELEMENTS // (array.size // len(array))
    for start in range(0, len(array), step or 1):
        text.write(b"," if start else b"[")
        if step:
            text.write(to_json(name, array[start : start + step], b64)[1:-1])
        else:
            _write_slices(text, name, array[start], b64)
    text.write(b"]")


def _with_non_finite(text: bytes, array: Array) -> bytes:
    odd = array[~np.isfinite(array)]
    names = np.select([odd > 0, odd < 0], [b"Infinity", b"-Infinity"], b"NaN")
    return text.replace(b"null", b"%b") % tuple(names.tolist())


def _texts_to_json(name: str, texts: object, b64: bool) -> bytes:
    # The suffix is how a model tells TensorFlow Serving that an output is binary.
    if b64 and name.endswith("_bytes"):
        return orjson.dumps(texts, _as_base64)
    try:
        return orjson.dumps(texts, _as_text)
    except orjson.JSONEncodeError:
        if b64:
            return orjson.dumps(texts, _as_text_or_base64)
        raise InvalidRequest(
            f"output '{name}' is not UTF-8 text, so JSON cannot carry it; ask for binary data"
        ) from None


def _as_text(element: bytes) -> str | orjson.Fragment:
    if len(element) <= _TEXT_BYTES:
        return element.decode()
    # With one emoji in it, the whole would take four bytes for each character, in one call.
    slices = (element[start : start + _TEXT_BYTES] for start in range(0, len(element), _TEXT_BYTES))
    text = io.BytesIO()
    text.write(b'"')
    for part in codecs.iterdecode(slices, "utf-8"):
        text.write(orjson.dumps(part)[1:-1])
    text.write(b'"')
    return orjson.Fragment(text.getvalue())


def _as_base64(element: bytes) -> Json:
    return {"b64": to_base64(element)}


def _as_text_or_base64(element: bytes) -> str | orjson.Fragment | Json:
    try:
        return _as_text(element)
    except UnicodeDecodeError:
        return _as_base64(element)
