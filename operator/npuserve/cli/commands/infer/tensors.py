"""Requests and answers of the Open Inference Protocol, with binary data where JSON falls short."""

import base64
import json
import struct
from collections.abc import Iterator, Mapping
from typing import Any

from npuserve.api.base import Json
from npuserve.cli.commands.infer.arrays import Array, from_binary, to_binary
from npuserve_runtime.contract.failure import CommandError

JSON_LENGTH = "Inference-Header-Content-Length"
# Triton refuses the first two in JSON, and JSON has no place for bytes that are not text.
_UNFIT_FOR_JSON = ("FP16", "BF16", "BYTES")
# What a request's own mistakes raise. The server explains those.
_MALFORMED = (AttributeError, KeyError, TypeError)


def array_inputs(arrays: Mapping[str | None, Array], inputs: list[Json]) -> list[Json]:
    """A request's inputs, with bytes as their data.

    `inputs` is from the model's metadata. An array with no name goes to the only input.
    """
    declared = {each["name"]: each for each in inputs}
    tensors = []
    for given, array in arrays.items():
        name = next(iter(declared)) if given is None and len(declared) == 1 else given
        if name is None or name not in declared:
            what = f"the model has no input {name!r}" if name else "name each array's input"
            example = " ".join(f"{each}=FILE.npy" for each in declared)
            raise CommandError(f"{what}. Write: {example}")
        datatype, dims = declared[name]["datatype"], declared[name]["shape"]
        # One row is most often saved without its batch dimension.
        shape = [1, *array.shape] if len(array.shape) == len(dims) - 1 else list(array.shape)
        data = to_binary(array, datatype, name)
        tensors.append({"name": name, "datatype": datatype, "shape": shape, "data": data})
    return tensors


def with_binary_data(request: Json, outputs: list[Json]) -> Json:
    """Uses binary data for each tensor that JSON may not carry. `outputs` is from the metadata."""
    try:
        inputs = [_binary_if_needed(each) for each in request["inputs"]]
        return request | {"inputs": inputs} | _binary_outputs(request, outputs)
    except _MALFORMED:
        return request


def _binary_if_needed(tensor: Json) -> Json:
    name, datatype = tensor["name"], tensor["datatype"]
    if datatype not in _UNFIT_FOR_JSON or isinstance(tensor["data"], bytes):
        return tensor
    values = tuple(_flat(name, tensor["data"], tensor["shape"]))
    if datatype != "BYTES":
        for misfit in (each for each in values if type(each) not in (int, float)):
            raise CommandError(f"the input {name!r} is {datatype}, and holds {misfit!r:.50}")
        array = Array("FP64", (), values)
    elif any(isinstance(each, dict) for each in values):
        array = Array("BYTES", (), tuple(_element_bytes(name, each) for each in values))
    else:
        return tensor
    return tensor | {"data": to_binary(array, datatype, name)}


def _flat(name: str, data: list[Any], shape: list[int]) -> Iterator[Any]:
    if not isinstance(data, list):
        raise TypeError
    if not any(isinstance(each, list) for each in data):
        yield from data
        return
    if [len(data)] != shape[:1] or len(set(map(len, data))) > 1:
        raise CommandError(f"the data of the input {name!r} is not nested as its shape says")
    for row in data:
        yield from _flat(name, row, shape[1:])


def _element_bytes(name: str, element: Any) -> bytes:
    try:
        if isinstance(element, str):
            return element.encode()
        return base64.b64decode("".join(element["b64"].split()), validate=True)
    except (*_MALFORMED, ValueError):
        message = f'each element of the input {name!r} must be text or {{"b64": "BASE64"}}'
        raise CommandError(message) from None


def _binary_outputs(request: Json, outputs: list[Json]) -> Json:
    """What the request has chosen stays."""
    unfit = {each["name"] for each in outputs if each["datatype"] in _UNFIT_FOR_JSON}
    if not unfit or "binary_data_output" in (request.get("parameters") or {}):
        return {}
    asked = [
        each | {"parameters": {"binary_data": True} | (each.get("parameters") or {})}
        if each["name"] in unfit
        else each
        for each in request.get("outputs") or ({"name": each["name"]} for each in outputs)
    ]
    return {"outputs": asked}


def encode_request(request: Json) -> tuple[bytes, dict[str, str]]:
    """The body and its headers. An input whose data is bytes follows the JSON."""
    inputs, parts = [dict(each) for each in request["inputs"]], []
    for tensor in inputs:
        if isinstance(tensor.get("data"), bytes):
            parts.append(tensor.pop("data"))
            tensor["parameters"] = {"binary_data_size": len(parts[-1])}
    text = json.dumps(request | {"inputs": inputs}).encode()
    if not parts:
        return text, {"Content-Type": "application/json"}
    headers = {"Content-Type": "application/octet-stream", JSON_LENGTH: str(len(text))}
    return b"".join([text, *parts]), headers


def decode_answer(body: bytes, json_length: str) -> Json:
    """The answer as if all of it had come in JSON."""
    try:
        offset = int(json_length)
        answer: Json = json.loads(body[:offset])
        for tensor in answer["outputs"]:
            if (size := (tensor.get("parameters") or {}).pop("binary_data_size", None)) is None:
                continue
            if not tensor["parameters"]:
                del tensor["parameters"]
            values = from_binary(tensor["datatype"], *struct.unpack_from(f"{size}s", body, offset))
            is_bytes = tensor["datatype"] == "BYTES"
            tensor["data"] = list(map(text_or_base64, values) if is_bytes else values)
            offset += size
    except (*_MALFORMED, ValueError, struct.error) as error:
        raise CommandError(f"the answer's binary tensors cannot be read: {error!r}") from None
    return answer


def text_or_base64(data: bytes) -> str | Json:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(data).decode()}
