"""KServe's v1 `:predict`, which is TensorFlow Serving's: tensors as nested JSON, with no shapes.

`instances` holds rows and is answered by `predictions`. `inputs` holds whole tensors and is
answered by `outputs`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import orjson

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.protocol.errors import InvalidRequest
from npuserve_runtime.protocol.json_data import (
    Json,
    from_json,
    nesting_of,
    parse_object,
    rows_to_json,
    to_json,
)
from npuserve_runtime.protocol.schema import InferRequest, Schema
from npuserve_runtime.protocol.tensors import SLICE_ELEMENTS, Buffer


@dataclass(slots=True)
class _RowsRequest(InferRequest):
    rows: int = 0
    # The only instance is the whole of an unbatched model's tensors, not their first row.
    whole: bool = False


def decode_request(schema: Schema, body: Buffer, json_length: object = None) -> InferRequest:
    """`json_length` is for v2 alone."""
    document = parse_object(body)
    instances, columns = document.get("instances"), document.get("inputs")
    if (instances is None) == (columns is None):
        raise InvalidRequest("the request needs either instances, an array of rows, or inputs")
    if instances is None:
        if type(columns) is list and columns and _is_by_name(columns[0]):
            raise InvalidRequest(
                "inputs must be a tensor, or an object of tensors by name; "
                f"a v2 request belongs at /v2/models/{schema.name}/infer"
            )
        return InferRequest(_decode(schema, _by_name(schema, columns)), schema.all_outputs[False])

    nesting = nesting_of(instances)
    if not nesting or not nesting[0]:
        raise InvalidRequest("instances must be an array of at least one row")
    columns = _columns(schema, instances)
    whole = not schema.signature.batched and nesting[0] == 1 and _has_extra_rank(schema, columns)
    inputs = _decode(schema, columns, whole)
    return _RowsRequest(inputs, schema.all_outputs[False], rows=nesting[0], whole=whole)


def encode_response(schema: Schema, request: InferRequest, outputs: Arrays) -> tuple[bytes, None]:
    arrays = {each.spec.name: outputs[each.spec.name] for each in request.outputs}
    if not isinstance(request, _RowsRequest):
        return _reply(b'{"outputs":', _encode(arrays), b"}")
    uneven = [name for name, array in arrays.items() if array.shape[:1] != (request.rows,)]
    if request.whole or (uneven and request.rows == 1):
        return _reply(b'{"predictions":[', _encode(arrays), b"]}")
    if uneven:
        raise InvalidRequest(
            f"output '{uneven[0]}' has no row for each of the {request.rows} instances; "
            "send inputs in place of instances"
        )
    if len(arrays) == 1:
        return _reply(b'{"predictions":', _encode(arrays), b"}")
    return _reply(b'{"predictions":[', b",".join(_objects(arrays, request.rows)), b"]}")


def _reply(*parts: bytes) -> tuple[bytes, None]:
    """Unlike formatting, a long join lets other threads run."""
    return b"".join(parts), None


def _is_by_name(value: object) -> bool:
    return type(value) is dict and value.keys() != {"b64"}


def _by_name(schema: Schema, value: Any) -> Json:
    if _is_by_name(value):
        return {name: data for name, data in value.items() if data is not None}
    inputs = schema.signature.inputs
    candidates = [spec for spec in inputs if not spec.optional] or inputs
    if len(candidates) != 1:
        raise InvalidRequest(
            f"model '{schema.name}' needs an object with its inputs by name: "
            + ", ".join(spec.name for spec in inputs)
        )
    return {candidates[0].name: value}


def _columns(schema: Schema, instances: Any) -> Json:
    if type(instances) is not list or not _is_by_name(instances[0]):
        return _by_name(schema, instances)
    if set(map(type, instances)) != {dict}:
        raise InvalidRequest("the first instance is an object, so every instance must be one")
    columns: Json = {}
    for name in dict.fromkeys(chain.from_iterable(instances)):
        schema.input(name)
        column = [instance.get(name) for instance in instances]
        if None not in column:
            columns[name] = column
        elif column.count(None) < len(column):
            raise InvalidRequest(f"instance {column.index(None)} lacks the input '{name}'")
    return columns


def _has_extra_rank(schema: Schema, columns: Json) -> bool:
    return any(
        len(nesting_of(data)) > len(schema.input(name).dims) for name, data in columns.items()
    )


def _decode(schema: Schema, columns: Json, whole: bool = False) -> Arrays:
    inputs: Arrays = {}
    for name, data in columns.items():
        spec, nesting = schema.input(name), nesting_of(data)
        shape = nesting[1:] if whole else nesting
        # A row of one value needs no brackets of its own.
        if set(omitted := schema.signature.shape(spec)[len(shape) :]) == {1}:
            shape += omitted
        schema.check_input(name, spec.datatype, shape, inputs)
        array = from_json(spec, nesting or (1,), data if nesting else [data], b64=True)
        inputs[name] = array.reshape(shape)
    schema.check_complete(inputs)
    return inputs


def _encode(arrays: Arrays) -> bytes:
    """The only tensor, or an object of them by name."""
    texts = tuple(
        to_json(name, array, b64=True) if array.ndim else rows_to_json(name, array[np.newaxis])[0]
        for name, array in arrays.items()
    )
    return texts[0] if len(texts) == 1 else _object_template(arrays) % texts


def _objects(arrays: Arrays, rows: int) -> Iterator[bytes]:
    """An object for each row, some rows at a time."""
    template = _object_template(arrays)
    width = sum(array.size for array in arrays.values()) // rows
    step = SLICE_ELEMENTS // (width + 1) + 1
    for start in range(0, rows, step):
        texts = [rows_to_json(name, array[start : start + step]) for name, array in arrays.items()]
        yield b",".join([template % row for row in zip(*texts, strict=True)])


def _object_template(names: Iterable[str]) -> bytes:
    return b"{%b}" % b",".join(orjson.dumps(name).replace(b"%", b"%%") + b":%b" for name in names)
