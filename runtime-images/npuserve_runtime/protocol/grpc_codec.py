"""Inference requests and replies over gRPC."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from npuserve_runtime.backends.base import Array, Arrays
from npuserve_runtime.models.signature import TensorSpec
from npuserve_runtime.protocol.classification import best_classes
from npuserve_runtime.protocol.errors import InvalidRequest, quote
from npuserve_runtime.protocol.large_protobuf import (
    RAW_OUTPUT_CONTENTS,
    RESPONSE_ID,
    SMALL_BYTES,
    STREAMED_RESPONSE,
    LargeRequest,
    MessageTooLarge,
    field_head,
    sliced_contents,
)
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
    check_string_count,
    from_raw,
    from_slices,
    from_values,
    join_in_slices,
    to_raw,
)

# tritonclient's messages come without types.
Message = Any

_TYPED_TENSOR_BYTES = 128 << 20
_CONTENTS_FIELDS = {
    "BOOL": "bool_contents", "BYTES": "bytes_contents",
    "INT8": "int_contents", "INT16": "int_contents", "INT32": "int_contents",
    "UINT8": "uint_contents", "UINT16": "uint_contents", "UINT32": "uint_contents",
    "INT64": "int64_contents", "UINT64": "uint64_contents",
    "FP32": "fp32_contents", "FP64": "fp64_contents",
}  # fmt: skip
_IS_FINAL: bytes = service_pb2.ModelInferResponse(
    parameters={"triton_final_response": {"bool_param": True}}
).SerializeToString()


def parse(message_type: Any, data: Buffer) -> Message:
    try:
        if len(data) <= SMALL_BYTES:
            return message_type.FromString(data)
        if message_type is not service_pb2.ModelInferRequest:
            raise MessageTooLarge
        return LargeRequest(data)
    except DecodeError:
        raise InvalidRequest(f"the message is not a valid {message_type.__name__}") from None


def decode_request(schema: Schema, message: Message, json_length: object = None) -> InferRequest:
    """`message` is from `parse`. `json_length` is for HTTP alone."""
    tensors, buffers = message.inputs, message.raw_input_contents
    count, raw_count = len(tensors), len(buffers)
    if raw_count and raw_count != count:
        names = ", ".join(quote(tensor.name) for tensor in tensors[:16])
        raise InvalidRequest(
            f"there are {raw_count} raw_input_contents for {count} inputs ({names})"
        )
    inputs: Arrays = {}
    # By index, since a loop over a repeated field ends with an exception, which is slow.
    for index in range(count):
        tensor = tensors[index]
        name, shape = tensor.name, tuple(tensor.shape[:])
        spec = schema.check_input(name, tensor.datatype, shape, inputs)
        unparsed = message.contents[index] if type(message) is LargeRequest else None
        if not raw_count:
            inputs[name] = _from_contents(spec, shape, tensor, unparsed)
        elif unparsed or (tensor.HasField("contents") and tensor.contents.ListFields()):
            raise InvalidRequest(f"input '{name}' has contents as well as raw_input_contents")
        else:
            inputs[name] = from_raw(spec, shape, buffers[index])
    schema.check_complete(inputs)

    outputs = schema.all_outputs[True]
    if message.outputs:
        outputs = without_repeats(_decode_output(schema, output) for output in message.outputs)
    timeout = None
    if message.parameters:
        timeout = timeout_in_seconds(_parameter(message.parameters, "timeout"))
    return InferRequest(inputs, outputs, message.id, timeout)


def encode_response(schema: Schema, request: InferRequest, outputs: Arrays) -> bytes:
    """A serialized ModelInferResponse, joined from serialized fields, so with one copy of each."""
    parts: list[Buffer] = [_reply_head(schema.name, schema.version)]
    if request.id:
        text = request.id.encode()
        parts += field_head(RESPONSE_ID, len(text)), text
    size = 0
    for requested in request.outputs:
        name, datatype = requested.spec.name, requested.spec.datatype
        array = outputs[name]
        if requested.classes:
            datatype, array = "BYTES", best_classes(requested, array, schema.signature.batched)
        raw = to_raw(array)
        parts += _tensor_head(name, datatype, array.shape, len(raw)), raw
        size += len(raw)
    return b"".join(parts) if size <= SLICE_BYTES else join_in_slices(parts)


def in_stream(response: bytes) -> bytes:
    """A serialized ModelStreamInferResponse around a serialized ModelInferResponse."""
    head = field_head(STREAMED_RESPONSE, len(response) + len(_IS_FINAL))
    return b"".join([head, response, _IS_FINAL])


def stream_error(message: str, request_id: str) -> bytes:
    """With the id, so that the caller can tell which request the error belongs to."""
    error = service_pb2.ModelStreamInferResponse(
        error_message=message.encode(errors="replace") or "failed",
        infer_response={"id": request_id},
    )
    error.infer_response.MergeFromString(_IS_FINAL)
    return bytes(error.SerializeToString())


@lru_cache(maxsize=256)
def _reply_head(model: str, version: str) -> bytes:
    message = service_pb2.ModelInferResponse(model_name=model, model_version=version)
    return bytes(message.SerializeToString())


@lru_cache(maxsize=256)
def _tensor_head(name: str, datatype: str, shape: Shape, size: int) -> bytes:
    output = {"name": name, "datatype": datatype, "shape": shape}
    message = service_pb2.ModelInferResponse(outputs=[output])
    return bytes(message.SerializeToString()) + field_head(RAW_OUTPUT_CONTENTS, size)


def _from_contents(
    spec: TensorSpec, shape: Shape, tensor: Message, unparsed: list[memoryview] | None
) -> Array:
    if "shared_memory_region" in tensor.parameters:
        raise shared_memory_error(spec.name)
    if not unparsed:
        return from_values(spec, shape, _values(spec, tensor.contents))
    if spec.datatype == "BYTES":
        check_string_count(spec, math.prod(shape))
    # One byte can stand for an element of eight.
    limit = max(_TYPED_TENSOR_BYTES, 4 * sum(map(len, unparsed)))
    if math.prod(shape) * spec.dtype.itemsize > limit:
        raise InvalidRequest(
            f"input '{spec.name}' would take more than the limit of {limit} bytes "
            "for its typed contents; send raw_input_contents"
        )
    lists = (_values(spec, contents) for contents in sliced_contents(unparsed))
    try:
        return from_slices(spec, shape, (from_values(spec, (len(each),), each) for each in lists))
    except DecodeError:
        raise InvalidRequest(f"the contents of input '{spec.name}' are not valid") from None


def _values(spec: TensorSpec, contents: Message) -> list[Any]:
    field = _CONTENTS_FIELDS.get(spec.datatype)
    if field is None or any(used.name != field for used, _ in contents.ListFields()):
        place = f"{field} or raw_input_contents" if field else "raw_input_contents"
        raise InvalidRequest(f"input '{spec.name}' is {spec.datatype}, so it belongs in {place}")
    values: list[Any] = getattr(contents, field)[:]
    return values


def _decode_output(schema: Schema, output: Message) -> RequestedOutput:
    if "shared_memory_region" in output.parameters:
        raise shared_memory_error(output.name)
    return schema.check_output(output.name, True, _parameter(output.parameters, "classification"))


def _parameter(parameters: Mapping[str, Message], name: str) -> object:
    """Whichever kind of value it holds, or 0."""
    kind = parameters[name].WhichOneof("parameter_choice") if name in parameters else None
    return getattr(parameters[name], kind) if kind else 0
