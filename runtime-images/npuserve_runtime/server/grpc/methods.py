"""The gRPC methods: inference, and those that describe the server and its models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import Int32Value, StringValue
from tritonclient.grpc import service_pb2

from npuserve_runtime.protocol import grpc_codec
from npuserve_runtime.protocol.errors import InvalidRequest, NotFound, quote
from npuserve_runtime.protocol.grpc_codec import Message
from npuserve_runtime.protocol.json_data import Json
from npuserve_runtime.server.core import descriptions
from npuserve_runtime.server.core.asgi import Headers, Receive
from npuserve_runtime.server.core.service import InferenceService, refuse_model_control

SERVICE = "inference.GRPCInferenceService"
_SERVING, _NOT_SERVING = 1, 2
# Gives the fields of the response.
_Answer = Callable[[InferenceService, Message], Json]


async def infer(
    service: InferenceService, headers: Headers, message: Message, receive: Receive | None
) -> bytes:
    """From a ModelInferRequest, unary or in a stream, to a serialized ModelInferResponse."""
    inference = service.admit(service.find(message.model_name, message.model_version), headers)
    try:
        return await inference.run(grpc_codec, receive, message)
    except Exception as error:
        raise inference.fail(error) from None
    finally:
        inference.finish()


async def inflate(service: InferenceService, message: bytes, headers: Headers) -> bytes:
    """The result is held in addition to `message`."""
    encoding = headers.get(b"grpc-encoding", b"identity")
    if encoding == b"identity":
        raise InvalidRequest("the message is compressed, but grpc-encoding does not say how")
    return await service.bodies.inflate(message, encoding)


@dataclass(frozen=True)
class Method:
    request_type: Any
    response_type: Any
    answer: _Answer
    # Needs no API key.
    health: bool = False

    def call(self, service: InferenceService, message: bytes) -> bytes:
        fields = self.answer(service, parse(self.request_type, message))
        return bytes(self.response_type(**fields).SerializeToString())


def parse(message_type: Any, message: bytes) -> Message:
    try:
        return message_type.FromString(message)
    except DecodeError:
        raise InvalidRequest(f"the message is not a valid {message_type.__name__}") from None


def _inference(name: str, answer: _Answer, health: bool = False) -> dict[str, Method]:
    request, response = (getattr(service_pb2, name + end) for end in ("Request", "Response"))
    return {f"/{SERVICE}/{name}": Method(request, response, answer, health)}


def _model_ready(service: InferenceService, request: Message) -> Json:
    return {"ready": service.model_ready(request.name, request.version)}


def _model_metadata(service: InferenceService, request: Message) -> Json:
    return service.model_metadata(request.name, request.version)


def _model_config(service: InferenceService, request: Message) -> Json:
    return {"config": descriptions.model_config(service.find(request.name, request.version).info)}


def _model_statistics(service: InferenceService, request: Message) -> Json:
    return service.statistics(request.name, request.version)


def _repository_index(service: InferenceService, request: Message) -> Json:
    return {"models": service.repository_index(request.ready)}


def _health_check(service: InferenceService, request: Message) -> Json:
    if request.value not in ("", SERVICE):
        raise NotFound(f"there is no service {quote(request.value)}")
    return {"value": _SERVING if service.ready else _NOT_SERVING}


METHODS = {
    **_inference("ServerLive", lambda service, _: {"live": service.live}, health=True),
    **_inference("ServerReady", lambda service, _: {"ready": service.ready}, health=True),
    **_inference("ModelReady", _model_ready, health=True),
    **_inference("ServerMetadata", lambda service, _: descriptions.server_metadata()),
    **_inference("ModelMetadata", _model_metadata),
    **_inference("ModelConfig", _model_config),
    **_inference("ModelStatistics", _model_statistics),
    **_inference("RepositoryIndex", _repository_index),
    **_inference("RepositoryModelLoad", refuse_model_control),
    **_inference("RepositoryModelUnload", refuse_model_control),
    # Its messages have one field each, so on the wire they equal these well-known types.
    "/grpc.health.v1.Health/Check": Method(StringValue, Int32Value, _health_check, health=True),
}
