"""The gRPC methods: inference, and those that describe the server and its models."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2
from tritonclient.grpc import service_pb2

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.protocol import grpc_codec
from npuserve_runtime.protocol.errors import InvalidRequest, NotFound, quote
from npuserve_runtime.protocol.grpc_codec import Message, parse
from npuserve_runtime.protocol.json_data import Json
from npuserve_runtime.server.core import descriptions
from npuserve_runtime.server.core.exchange import LARGEST_INLINE_BYTES, Exchange
from npuserve_runtime.server.core.service import InferenceService, refuse_model_control

SERVICE = "inference.GRPCInferenceService"
INFER = f"/{SERVICE}/ModelInfer"
STREAM_INFER = f"/{SERVICE}/ModelStreamInfer"
# The two versions of reflection have the same messages.
STREAMS = frozenset(
    [STREAM_INFER]
    + [f"/grpc.reflection.{v}.ServerReflection/ServerReflectionInfo" for v in ("v1", "v1alpha")]
)
_HEALTH = "grpc.health.v1.Health"
_REFLECTION = reflection.ReflectionServicer([SERVICE, _HEALTH, reflection.SERVICE_NAME])
# Gives the fields of the response.
_Answer = Callable[[InferenceService, Message], Json]


def decode(exchange: Exchange, data: bytes) -> None:
    """A ModelInferRequest, unary or in a stream."""
    message = parse(service_pb2.ModelInferRequest, data)
    exchange.body_id = message.id
    model = exchange.service.find(message.model_name, message.model_version)
    exchange.decode(model, grpc_codec, message)


async def submit(exchange: Exchange, data: bytes) -> asyncio.Future[Arrays]:
    if len(data) > LARGEST_INLINE_BYTES:
        await exchange.in_thread(decode, exchange, data)
    else:
        decode(exchange, data)
    return exchange.submit()


async def inflate(exchange: Exchange, message: bytes, small: bool = False) -> bytes:
    encoding = exchange.headers.get(b"grpc-encoding", b"identity")
    if encoding == b"identity":
        raise InvalidRequest("the message is compressed, but grpc-encoding does not say how")
    return await exchange.inflate(message, encoding, small=small)


def reflect(data: bytes) -> bytes:
    request = parse(reflection_pb2.ServerReflectionRequest, data)
    return bytes(next(_REFLECTION.ServerReflectionInfo([request], None)).SerializeToString())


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
    if request.service not in ("", SERVICE):
        raise NotFound(f"there is no service {quote(request.service)}")
    return {"status": "SERVING" if service.ready else "NOT_SERVING"}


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
    f"/{_HEALTH}/Check": Method(
        health_pb2.HealthCheckRequest, health_pb2.HealthCheckResponse, _health_check, health=True
    ),
}
