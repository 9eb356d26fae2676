"""What is sent back over HTTP."""

import orjson

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.protocol import http_codec
from npuserve_runtime.protocol.errors import TooLarge, Unauthenticated
from npuserve_runtime.protocol.schema import InferRequest
from npuserve_runtime.server.core.errors import as_protocol_error
from npuserve_runtime.server.core.model import ServedModel

# The status, the headers and the body.
Reply = tuple[int, list[tuple[bytes, bytes]], bytes]

JSON = (b"content-type", b"application/json")
_BINARY = (b"content-type", b"application/octet-stream")


def inference_reply(model: ServedModel, request: InferRequest, outputs: Arrays) -> Reply:
    body, json_length = http_codec.encode_response(model.schema, request, outputs)
    if json_length is None:
        return 200, [JSON], body
    return 200, [_BINARY, (http_codec.JSON_LENGTH_HEADER, b"%d" % json_length)], body


def error_reply(cause: Exception) -> Reply:
    error, headers = as_protocol_error(cause), [JSON]
    if isinstance(error, Unauthenticated):
        headers.append((b"www-authenticate", b"Bearer"))
    elif isinstance(error, TooLarge):
        # Otherwise the server would go on to read all of the body.
        headers.append((b"connection", b"close"))
    message = str(error).encode(errors="replace").decode()
    return error.http_status, headers, orjson.dumps({"error": message})
