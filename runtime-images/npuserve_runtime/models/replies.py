"""Makes a `Response` that can be sent of whatever a handler returned."""

import re
import string
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any
from urllib.parse import quote

import numpy as np
import orjson

from npuserve_runtime.sdk.handler import Response

_JSON = "application/json"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SERVERS_HEADERS = (
    *("connection", "content-length", "keep-alive", "proxy-connection", "te", "trailer"),
    *("transfer-encoding", "upgrade", "x-request-id"),
)
_WITHOUT_BODY = (204, 205, 304)
# orjson holds the interpreter for a whole call, so it gets about this many values at a time.
_VALUES_A_CALL = 200_000
# The size of a longer list or dict is judged by its first few items.
_ITEMS_SAMPLED = 3
_FIELDS_SAMPLED = 32


def to_response(reply: Any) -> Response:
    if isinstance(reply, Response):
        return _checked(reply)
    if isinstance(reply, bytes | bytearray | memoryview):
        return Response(bytes(reply))
    if isinstance(reply, str):
        return Response(reply.encode(), "text/plain; charset=utf-8")
    return Response(_to_json(reply), _JSON)


def _checked(response: Response) -> Response:
    """A fault found while sending would break the connection."""
    body: object = response.body
    headers = dict(map(_checked_header, response.headers.items()))
    content_type, status = headers.pop("content-type", response.content_type), response.status
    if isinstance(body, dict | list):
        body = _to_json(body)
        content_type = _JSON if content_type == Response.content_type else content_type
    elif isinstance(body, str):
        body = body.encode()
    if not isinstance(body, bytes | bytearray | memoryview):
        raise TypeError(
            f"a Response's body must be bytes, text, a dict or a list, not {type(body).__name__}"
        )
    if not (
        isinstance(content_type, str) and content_type.isascii() and content_type.isprintable()
    ):
        raise TypeError(f"a Response's content_type cannot be {content_type!r}")
    if not (isinstance(status, int) and 200 <= status <= 599):
        raise TypeError(f"a Response's status must be a number from 200 to 599, not {status!r}")
    if body and status in _WITHOUT_BODY:
        raise TypeError(f"a Response's body must be empty with the status {status}")
    return Response(bytes(body), content_type.strip(), int(status), headers)


def _checked_header(header: tuple[object, object]) -> tuple[str, str]:
    name, value = header
    if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
        raise TypeError(f"a Response's header cannot have the name {name!r}")
    if name.lower() in _SERVERS_HEADERS:
        raise TypeError(f"a Response's header {name} is for the server to set")
    if not isinstance(value, str | int | float | np.number):
        raise TypeError(f"a Response's header {name} must be text, not {type(value).__name__}")
    # The value may be a caller's text, whose line break would start a header of its own.
    return name.lower(), quote(str(value).strip(" "), f"{string.punctuation} ", errors="replace")


def _to_json(value: Any) -> bytes:
    return b"".join(_json_pieces(value))


def _json_pieces(value: Any) -> Iterator[bytes]:
    count = _count_values(value)
    if count <= _VALUES_A_CALL:
        yield _dumps(value)
        return
    is_dict = isinstance(value, dict)
    # A few items may differ greatly in size, so each is looked at alone.
    step = _VALUES_A_CALL * len(value) // count if len(value) > _FIELDS_SAMPLED else 0
    items = iter(value.items() if is_dict else value)
    yield b"{" if is_dict else b"["
    for start in range(0, len(value), step or 1):
        if start:
            yield b","
        if step:
            yield _dumps(dict(islice(items, step)) if is_dict else value[start : start + step])[
                1:-1
            ]
            continue
        item = next(items)
        if is_dict:
            key, item = item
            yield _dumps({key: 0})[1:-2]
        yield from _json_pieces(item)
    yield b"}" if is_dict else b"]"


def _count_values(value: Any) -> int:
    """An estimate, since to count them all would take longer than to write them."""
    if isinstance(value, dict):
        sample = list(islice(value.values(), _FIELDS_SAMPLED))
    elif isinstance(value, list | tuple):
        sample = list(value[:_ITEMS_SAMPLED])
    else:
        return value.size if isinstance(value, np.ndarray) else 1
    return len(value) * sum(map(_count_values, sample)) // len(sample) if sample else 1


def _dumps(value: Any) -> bytes:
    return orjson.dumps(
        value, default=_to_plain, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    )


def _to_plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist()
