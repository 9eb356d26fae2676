"""HTTP replies, for the ASGI application and the fast path alike."""

import orjson

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.contract import openai, refusals
from npuserve_runtime.protocol.compression import compress, reply_encoding
from npuserve_runtime.protocol.errors import (
    ProtocolError,
    TooLarge,
    Unauthenticated,
    Unavailable,
    UnknownModel,
    UploadStalled,
    WrongMethod,
)
from npuserve_runtime.protocol.http_codec import JSON_LENGTH_HEADER
from npuserve_runtime.sdk.handler import Response
from npuserve_runtime.server.core.exchange import Codec, Exchange

# The status, the headers and the body.
Reply = tuple[int, list[tuple[bytes, bytes]], bytes]
# A body, and the length of its JSON if binary tensors follow that.
Encoded = tuple[bytes, int | None]

CLOSE = (b"connection", b"close")
_JSON = (b"content-type", b"application/json")
_BINARY = (b"content-type", b"application/octet-stream")
_OPENAI_CODES = {Unauthenticated: "invalid_api_key", TooLarge: "request_too_large"}


def json_reply(status: int, document: object) -> Reply:
    return status, [_JSON], orjson.dumps(document)


def plain_reply(encoded: Encoded) -> Reply:
    body, json_length = encoded
    if json_length is None:
        return 200, [_JSON], body
    return 200, [_BINARY, (JSON_LENGTH_HEADER, b"%d" % json_length)], body


async def tensor_reply(exchange: Exchange, codec: Codec[Encoded], outputs: Arrays) -> Reply:
    """Of any size, and compressed where that pays."""
    status, headers, body = plain_reply(await exchange.encode(codec, outputs))
    if encoding := reply_encoding(exchange.headers.get(b"accept-encoding", b""), body):
        headers.append((b"content-encoding", encoding))
        body = await exchange.in_thread(compress, body, encoding)
    return status, headers, body


def route_reply(exchange: Exchange, response: Response) -> Reply:
    """`to_response` has checked a handler's headers, and refused those that the server sets."""
    headers = {"content-type": response.content_type, **response.headers}
    if response.status == Unavailable.http_status and exchange.has_begun:
        headers.update([refusals.MARK])
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    return response.status, encoded, response.body


def error_reply(error: ProtocolError, as_openai: bool = False) -> Reply:
    message = str(error).encode(errors="replace").decode()
    document: object = {"error": message}
    if isinstance(error, UnknownModel):
        document = openai.unknown_model(error.name)
    elif as_openai:
        document = openai.error_body(error.http_status, message, _OPENAI_CODES.get(type(error)))
    status, headers, body = json_reply(error.http_status, document)
    if isinstance(error, Unauthenticated):
        headers.append((b"www-authenticate", b"Bearer"))
    elif isinstance(error, WrongMethod):
        headers.append((b"allow", ", ".join(error.allowed).encode()))
    elif isinstance(error, TooLarge | UploadStalled):
        # Otherwise the server would go on waiting for the rest of the body.
        headers.append(CLOSE)
    elif error.may_have_run:
        headers.append(refusals.RAW_MARK)
    return status, headers, body
