"""Inference requests and replies over HTTP: JSON, with or without binary tensors after it."""

import math
from functools import lru_cache
from typing import Any

import orjson

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.protocol.classification import best_classes
from npuserve_runtime.protocol.errors import InvalidRequest, quote
from npuserve_runtime.protocol.json_data import Json, from_json, parse_object, to_json
from npuserve_runtime.protocol.schema import (
    InferRequest,
    RequestedOutput,
    Schema,
    shared_memory_error,
    timeout_in_seconds,
    without_repeats,
)
from npuserve_runtime.protocol.tensors import (
    SLICE_BYTES,
    Buffer,
    Shape,
    from_raw,
    from_values,
    join_in_slices,
    to_raw,
)

JSON_LENGTH_HEADER = b"inference-header-content-length"
_INTEGER = {int}


def decode_request(schema: Schema, body: Buffer, json_length: bytes | None = None) -> InferRequest:
    """`json_length` is the value of `JSON_LENGTH_HEADER`."""
    binary: Buffer = b""
    if json_length is not None:
        length = int(json_length) if json_length.isdigit() and len(json_length) < 20 else -1
        if not 0 <= length <= len(body):
            raise InvalidRequest(
                f"Inference-Header-Content-Length must be from 0 to the body's {len(body)} bytes"
            )
        if length == 0:
            return InferRequest(_decode_sole_input(schema, body), schema.all_outputs[True])
        view = memoryview(body)
        body, binary = view[:length], view[length:]
    document = parse_object(body)

    request_id = document.get("id")
    if request_id is None:
        request_id = ""
    elif type(request_id) is not str:
        raise InvalidRequest(f"id must be a string, not {quote(request_id)}")
    timeout, binary_output = None, False
    if "parameters" in document:
        parameters = _parameters(document, "the request")
        timeout = timeout_in_seconds(parameters.get("timeout", 0))
        binary_output = _flag(parameters, "binary_data_output", False, "the request")
    inputs = _decode_inputs(schema, document.get("inputs"), binary)
    if "outputs" in document:
        outputs = _decode_outputs(schema, document["outputs"], binary_output)
    else:
        outputs = schema.all_outputs[binary_output]
    return InferRequest(inputs, outputs, request_id, timeout)


def encode_response(
    schema: Schema, request: InferRequest, outputs: Arrays
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary tensors follow that."""
    parts, buffers = [_reply_head(schema.name, schema.version)], []
    if request.id:
        parts += b'"id":', orjson.dumps(request.id), b","
    parts.append(b'"outputs":[')
    for requested in request.outputs:
        name, datatype = requested.spec.name, requested.spec.datatype
        array = outputs[name]
        if requested.classes:
            datatype, array = "BYTES", best_classes(requested, array, schema.signature.batched)
        head = _tensor_head(name, datatype, array.shape)
        if requested.binary:
            buffers.append(to_raw(array))
            parts += head, b'"parameters":{"binary_data_size":%d}' % len(buffers[-1]), b"},"
        else:
            parts += head, b'"data":', to_json(name, array.ravel()), b"},"
    parts[-1] = b"}]}" if request.outputs else b'"outputs":[]}'
    text = b"".join(parts)
    if not buffers:
        return text, None
    join = b"".join if sum(map(len, buffers)) <= SLICE_BYTES else join_in_slices
    return join([text, *buffers]), len(text)


@lru_cache(maxsize=256)
def _reply_head(model: str, version: str) -> bytes:
    return orjson.dumps({"model_name": model, "model_version": version})[:-1] + b","


@lru_cache(maxsize=256)
def _tensor_head(name: str, datatype: str, shape: Shape) -> bytes:
    return orjson.dumps({"name": name, "datatype": datatype, "shape": shape})[:-1] + b","


def _decode_inputs(schema: Schema, entries: object, binary: Buffer) -> Arrays:
    if type(entries) is not list:
        raise InvalidRequest("the request needs inputs, an array of tensors")
    inputs: Arrays = {}
    for entry in entries:
        name = entry.get("name") if type(entry) is dict else None
        if type(name) is not str:
            raise _nameless_error("inputs")
        sizes = entry.get("shape")
        if type(sizes) is not list or not _INTEGER.issuperset(map(type, sizes)):
            raise InvalidRequest(f"input {quote(name)} needs a shape, an array of whole numbers")
        shape = tuple(sizes)
        spec = schema.check_input(name, entry.get("datatype"), shape, inputs)
        size = _binary_size(entry, len(binary)) if "parameters" in entry else None
        if size is None:
            inputs[name] = from_json(spec, shape, entry.get("data"))
        else:
            inputs[name], binary = from_raw(spec, shape, binary[:size]), binary[size:]
    schema.check_complete(inputs)
    if binary:
        names = ", ".join(f"'{name}'" for name in inputs)
        raise InvalidRequest(f"{len(binary)} bytes of binary data are left after inputs {names}")
    return inputs


def _binary_size(entry: Json, available: int) -> int | None:
    owner = f"input '{entry['name']}'"
    size = _parameters(entry, owner).get("binary_data_size")
    if size is None:
        return None
    if entry.get("data") is not None:
        raise InvalidRequest(f"{owner} has both data and binary_data_size")
    if type(size) is not int or not 0 <= size <= available:
        raise InvalidRequest(
            f"{owner} has binary_data_size {quote(size)}, "
            f"but {available} bytes of binary data are left"
        )
    return size


def _decode_outputs(schema: Schema, entries: object, binary: bool) -> tuple[RequestedOutput, ...]:
    if entries is None or entries == []:
        return schema.all_outputs[binary]
    if type(entries) is not list:
        raise InvalidRequest("outputs must be an array")
    return without_repeats(_decode_output(schema, entry, binary) for entry in entries)


def _decode_output(schema: Schema, entry: Any, binary: bool) -> RequestedOutput:
    name = entry.get("name") if type(entry) is dict else None
    if type(name) is not str:
        raise _nameless_error("outputs")
    owner = f"output {quote(name)}"
    parameters = _parameters(entry, owner)
    binary = _flag(parameters, "binary_data", binary, owner)
    return schema.check_output(name, binary, parameters.get("classification", 0))


def _decode_sole_input(schema: Schema, body: Buffer) -> Arrays:
    """With no JSON at all, the body is one row of the model's only input."""
    spec, *others = schema.signature.inputs
    if others or spec.dims.count(-1) > 1:
        raise InvalidRequest(
            f"a request without JSON needs a model with one input that varies in at most one "
            f"dimension, which '{schema.name}' is not"
        )
    elements = 1 if spec.datatype == "BYTES" else len(body) // spec.dtype.itemsize
    varying = elements // abs(math.prod(spec.dims))
    dims = tuple(varying if size == -1 else size for size in spec.dims)
    shape = (1, *dims) if schema.signature.batched else dims
    if spec.datatype == "BYTES":
        return {spec.name: from_values(spec, shape, [bytes(body)])}
    return {spec.name: from_raw(spec, shape, body)}


def _nameless_error(field: str) -> InvalidRequest:
    return InvalidRequest(f"each of {field} must be an object with a name")


def _parameters(entry: Json, owner: str) -> Json:
    parameters = entry.get("parameters")
    if parameters is None:
        return {}
    if type(parameters) is not dict:
        raise InvalidRequest(f"the parameters of {owner} must be an object")
    if None in parameters.values():
        parameters = {name: value for name, value in parameters.items() if value is not None}
    if "shared_memory_region" in parameters:
        raise shared_memory_error(entry.get("name", ""))
    return parameters


def _flag(parameters: Json, name: str, default: bool, owner: str) -> bool:
    value = parameters.get(name, default)
    if type(value) is not bool:
        raise InvalidRequest(f"{name} of {owner} must be true or false, not {quote(value)}")
    return value
