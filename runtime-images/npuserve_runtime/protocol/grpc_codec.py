"""Inference requests and replies over gRPC."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tritonclient.grpc import service_pb2

from npuserve_runtime.backends.base import Array, Arrays
from npuserve_runtime.models.signature import TensorSpec
from npuserve_runtime.protocol.classification import as_requested
from npuserve_runtime.protocol.errors import InvalidRequest, quote
from npuserve_runtime.protocol.schema import (
    InferRequest,
    RequestedOutput,
    Schema,
    shared_memory_error,
    timeout_in_seconds,
    without_repeats,
)
from npuserve_runtime.protocol.tensors import Shape, from_raw, from_values, to_raw

# tritonclient's messages come without types.
Message = Any

_CONTENTS_FIELDS = {
    "BOOL": "bool_contents", "BYTES": "bytes_contents",
    "INT8": "int_contents", "INT16": "int_contents", "INT32": "int_contents",
    "UINT8": "uint_contents", "UINT16": "uint_contents", "UINT32": "uint_contents",
    "INT64": "int64_contents", "UINT64": "uint64_contents",
    "FP32": "fp32_contents", "FP64": "fp64_contents",
}  # fmt: skip


def decode_request(schema: Schema, message: Message, json_length: object = None) -> InferRequest:
    """`json_length` is for HTTP alone."""
    tensors, buffers = message.inputs[:], message.raw_input_contents[:]
    if buffers and len(buffers) != len(tensors):
        names = ", ".join(quote(tensor.name) for tensor in tensors[:16])
        raise InvalidRequest(
            f"there are {len(buffers)} raw_input_contents for {len(tensors)} inputs ({names})"
        )
    inputs: Arrays = {}
    for index, tensor in enumerate(tensors):
        name, shape = tensor.name, tuple(tensor.shape[:])
        spec = schema.check_input(name, tensor.datatype, shape, inputs)
        if not buffers:
            inputs[name] = _from_contents(spec, shape, tensor)
        elif tensor.HasField("contents") and tensor.contents.ListFields():
            raise InvalidRequest(f"input '{name}' has contents as well as raw_input_contents")
        else:
            inputs[name] = from_raw(spec, shape, buffers[index])
    schema.check_complete(inputs)

    outputs = schema.all_outputs[True]
    if message.outputs:
        outputs = without_repeats([_decode_output(schema, output) for output in message.outputs])
    timeout = None
    if message.parameters:
        timeout = timeout_in_seconds(_parameter(message.parameters, "timeout"))
    return InferRequest(inputs, outputs, message.id, timeout)


def encode_response(schema: Schema, request: InferRequest, outputs: Arrays) -> bytes:
    """A serialized ModelInferResponse."""
    layout, buffers = [], []
    for requested in request.outputs:
        datatype, array = as_requested(requested, outputs, schema.signature.batched)
        layout.append((requested.spec.name, datatype, array.shape))
        buffers.append(to_raw(array))
    own = service_pb2.ModelInferResponse(id=request.id, raw_output_contents=buffers)
    # Serialized messages merge when they are joined.
    reply: bytes = _shared_fields(schema.name, schema.version, *layout) + own.SerializeToString()
    return reply


@lru_cache(maxsize=256)
def _shared_fields(model: str, version: str, *layout: tuple[str, str, Shape]) -> bytes:
    outputs = [{"name": name, "datatype": kind, "shape": shape} for name, kind, shape in layout]
    message = service_pb2.ModelInferResponse(
        model_name=model, model_version=version, outputs=outputs
    )
    return bytes(message.SerializeToString())


def _from_contents(spec: TensorSpec, shape: Shape, tensor: Message) -> Array:
    if "shared_memory_region" in tensor.parameters:
        raise shared_memory_error(spec.name)
    field = _CONTENTS_FIELDS.get(spec.datatype)
    if field is None or any(used.name != field for used, _ in tensor.contents.ListFields()):
        place = f"{field} or raw_input_contents" if field else "raw_input_contents"
        raise InvalidRequest(f"input '{spec.name}' is {spec.datatype}, so it belongs in {place}")
    return from_values(spec, shape, getattr(tensor.contents, field)[:])


def _decode_output(schema: Schema, output: Message) -> RequestedOutput:
    if "shared_memory_region" in output.parameters:
        raise shared_memory_error(output.name)
    return schema.check_output(output.name, True, _parameter(output.parameters, "classification"))


def _parameter(parameters: Mapping[str, Message], name: str) -> object:
    """Whichever kind of value it holds, or 0."""
    kind = parameters[name].WhichOneof("parameter_choice") if name in parameters else None
    return getattr(parameters[name], kind) if kind else 0
