"""Makes a `Response` of whatever a handler's `postprocess` returned."""

from collections.abc import Mapping
from typing import Any

import orjson

from npuserve_runtime.sdk.handler import Response


def to_response(reply: Any) -> Response:
    if isinstance(reply, Response):
        return _checked(reply.body, reply.content_type)
    if isinstance(reply, bytes | bytearray | memoryview):
        return Response(bytes(reply))
    if isinstance(reply, str):
        return Response(reply.encode(), "text/plain; charset=utf-8")
    body = orjson.dumps(
        reply, default=_to_plain, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    )
    return Response(body, "application/json")


def _checked(body: object, content_type: object) -> Response:
    """A fault found while sending would break the connection after a 200."""
    if isinstance(body, str):
        body = body.encode()
    if not isinstance(body, bytes | bytearray | memoryview):
        raise TypeError(f"a Response's body must be bytes or text, not {type(body).__name__}")
    if not (
        isinstance(content_type, str) and content_type.isascii() and content_type.isprintable()
    ):
        raise TypeError(f"a Response's content_type cannot be {content_type!r}")
    return Response(bytes(body), content_type)


def _to_plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist()
