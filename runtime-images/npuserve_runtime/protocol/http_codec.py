"""Inference requests and replies over HTTP: JSON, with or without binary tensors after it."""

import math
from typing import Any

import orjson

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.protocol.classification import as_requested
from npuserve_runtime.protocol.errors import InvalidRequest, quote
from npuserve_runtime.protocol.json_data import Json, from_json, parse_object, to_json
from npuserve_runtime.protocol.schema import (
    BINARY_ONLY,
    InferRequest,
    RequestedOutput,
    Schema,
    shared_memory_error,
    timeout_in_seconds,
    without_repeats,
)
from npuserve_runtime.protocol.tensors import from_raw, from_values, to_raw

JSON_LENGTH_HEADER = b"inference-header-content-length"
_INTEGER = {int}


def decode_request(schema: Schema, body: bytes, json_length: bytes | None = None) -> InferRequest:
    """`json_length` is the value of `JSON_LENGTH_HEADER`."""
    binary: bytes | memoryview = b""
    if json_length is not None:
        length = int(json_length) if json_length.isdigit() and len(json_length) < 20 else -1
        if not 0 <= length <= len(body):
            raise InvalidRequest(
                f"Inference-Header-Content-Length must be from 0 to the body's {len(body)} bytes"
            )
        if length == 0:
            return InferRequest(_decode_sole_input(schema, body), schema.all_outputs[True])
        body, binary = body[:length], memoryview(body)[length:]
    document = parse_object(body)

    request_id = document.get("id", "")
    if type(request_id) is not str:
        raise InvalidRequest(f"id must be a string, not {quote(request_id)}")
    timeout, binary_output = None, False
    if "parameters" in document:
        parameters = _parameters(document, "the request")
        timeout = timeout_in_seconds(parameters.get("timeout", 0))
        binary_output = _flag(parameters, "binary_data_output", False, "the request")
    inputs = _decode_inputs(schema, document.get("inputs"), binary)
    if "outputs" in document or not schema.outputs_fit_json:
        outputs = _decode_outputs(schema, document.get("outputs"), binary_output)
    else:
        outputs = schema.all_outputs[binary_output]
    return InferRequest(inputs, outputs, request_id, timeout)


def encode_response(
    schema: Schema, request: InferRequest, outputs: Arrays
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary tensors follow that."""
    tensors, buffers = [], []
    for requested in request.outputs:
        name = requested.spec.name
        datatype, array = as_requested(requested, outputs, schema.signature.batched)
        tensor: Json = {"name": name, "datatype": datatype, "shape": array.shape}
        if requested.binary:
            buffers.append(to_raw(array))
            tensor["parameters"] = {"binary_data_size": len(buffers[-1])}
        else:
            tensor["data"] = to_json(name, array)
        tensors.append(tensor)
    document: Json = {"model_name": schema.name, "model_version": schema.version}
    if request.id:
        document["id"] = request.id
    document["outputs"] = tensors
    text = orjson.dumps(document)
    return (b"".join([text, *buffers]), len(text)) if buffers else (text, None)


def _decode_inputs(schema: Schema, entries: object, binary: bytes | memoryview) -> Arrays:
    if type(entries) is not list:
        raise InvalidRequest("the request needs inputs, an array of tensors")
    inputs: Arrays = {}
    for entry in entries:
        name = _name(entry, "inputs")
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
    if "data" in entry:
        raise InvalidRequest(f"{owner} has both data and binary_data_size")
    if type(size) is not int or not 0 <= size <= available:
        raise InvalidRequest(
            f"{owner} has binary_data_size {quote(size)}, "
            f"but {available} bytes of binary data are left"
        )
    return size


def _decode_outputs(schema: Schema, entries: object, binary: bool) -> tuple[RequestedOutput, ...]:
    if entries is None or entries == []:
        outputs = schema.all_outputs[binary]
    elif type(entries) is list:
        outputs = without_repeats([_decode_output(schema, entry, binary) for entry in entries])
    else:
        raise InvalidRequest("outputs must be an array")
    for requested in outputs:
        if requested.spec.datatype in BINARY_ONLY and not (requested.binary or requested.classes):
            raise InvalidRequest(
                f"output '{requested.spec.name}' is {requested.spec.datatype}, which JSON cannot "
                "carry; ask for binary data"
            )
    return outputs


def _decode_output(schema: Schema, entry: Any, binary: bool) -> RequestedOutput:
    name = _name(entry, "outputs")
    owner = f"output {quote(name)}"
    parameters = _parameters(entry, owner)
    binary = _flag(parameters, "binary_data", binary, owner)
    return schema.check_output(name, binary, parameters.get("classification", 0))


def _decode_sole_input(schema: Schema, body: bytes) -> Arrays:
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
        return {spec.name: from_values(spec, shape, [body])}
    return {spec.name: from_raw(spec, shape, body)}


def _name(entry: Any, field: str) -> str:
    name = entry.get("name") if type(entry) is dict else None
    if type(name) is not str:
        raise InvalidRequest(f"each of {field} must be an object with a name")
    return name


def _parameters(entry: Json, owner: str) -> Json:
    parameters = entry.get("parameters")
    if parameters is None:
        return {}
    if type(parameters) is not dict:
        raise InvalidRequest(f"the parameters of {owner} must be an object")
    if "shared_memory_region" in parameters:
        raise shared_memory_error(entry.get("name", ""))
    return parameters


def _flag(parameters: Json, name: str, default: bool, owner: str) -> bool:
    value = parameters.get(name, default)
    if type(value) is not bool:
        raise InvalidRequest(f"{name} of {owner} must be true or false, not {quote(value)}")
    return value
