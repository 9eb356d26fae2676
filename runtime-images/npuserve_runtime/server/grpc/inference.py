"""One ModelInferRequest, from a unary call or from a stream."""

from npuserve_runtime.protocol import grpc_codec
from npuserve_runtime.protocol.errors import InvalidRequest
from npuserve_runtime.protocol.grpc_codec import Message
from npuserve_runtime.server.core.asgi import Headers, Receive
from npuserve_runtime.server.core.errors import as_protocol_error
from npuserve_runtime.server.core.service import InferenceService


async def infer(service: InferenceService, message: Message, receive: Receive | None) -> bytes:
    """A serialized ModelInferResponse. With `receive`, it watches for the caller's departure."""
    model = service.find(message.model_name, message.model_version)
    began, status = model.requests.begin(), 400
    try:
        request = grpc_codec.decode_request(model.schema, message)
        work = model.batcher.submit(request.inputs, request.timeout).outputs
        if receive:
            service.departures.watch(work, receive)
        try:
            outputs = await work
        finally:
            service.departures.forget(work)
        reply = grpc_codec.encode_response(model.schema, request, outputs)
        status = 200
        return reply
    except Exception as error:
        refusal = as_protocol_error(error)
        status = refusal.http_status
        raise refusal from None
    finally:
        model.requests.end(began, status)


async def inflate(service: InferenceService, message: bytes, headers: Headers) -> bytes:
    """The result is held in addition to `message`."""
    encoding = headers.get(b"grpc-encoding", b"identity")
    if encoding == b"identity":
        raise InvalidRequest("the message is compressed, but grpc-encoding does not say how")
    return await service.bodies.inflate(message, encoding)
