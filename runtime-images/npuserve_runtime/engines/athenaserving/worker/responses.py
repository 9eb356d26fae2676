"""Checks what `wrapperOnceExec` returned, and names every mistake in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from npuserve_runtime.engines.athenaserving.worker.contract import (
    KINDS,
    NO_OUTPUT,
    ONE_SHOT,
    UNDECLARED_OUTPUT,
    UNDECODABLE_OUTPUT,
    Outcome,
)


def read_response(response: Any, declared: Mapping[str, str], aiges: Any) -> Outcome:
    """`declared` gives the kind of each key in `responseCls`."""
    if response is None:
        return _mistake(NO_OUTPUT, "returned None; end it with `return` and its Response")
    if not isinstance(response, aiges.sdk.Response):
        return _mistake(NO_OUTPUT, f"returned a {type(response).__name__}, not a Response")
    items = response.list
    if not isinstance(items, (list, tuple)) or not all(
        isinstance(item, aiges.sdk.ResponseData) for item in items
    ):
        return _mistake(NO_OUTPUT, "returned a Response whose list is not one of ResponseData")
    if not any(item.key or item.data for item in items):
        return _mistake(NO_OUTPUT, "returned a Response with nothing in its list")
    keys = [item.key for item in items]
    mistakes = dict.fromkeys(each for item in items for each in _mistakes(item, keys, declared))
    if mistakes:
        code = UNDECODABLE_OUTPUT if set(keys) <= set(declared) else UNDECLARED_OUTPUT
        return _mistake(code, "; and ".join(mistakes))
    return Outcome({item.key: bytes(item.data) for item in items})


def _mistakes(item: Any, keys: list[str], declared: Mapping[str, str]) -> Iterator[str]:
    key = item.key
    if not key and not item.data:
        yield "left the blank item that Response.list starts with; assign the list, do not append"
        return
    if key not in declared:
        yield (
            f"returned the undeclared output key {key!r}, where responseCls declares"
            f" {', '.join(map(repr, declared))}"
        )
    elif item.type != KINDS.index(declared[key]):
        kind = dict(enumerate(KINDS)).get(item.type, repr(item.type))
        yield f"gave {key!r} the type {kind}, where responseCls declares {declared[key]}"
    if keys.count(key) > 1:
        yield f"returned the key {key!r} more than once"
    if item.status != ONE_SHOT:
        yield f"gave {key!r} the status {item.status!r}, where a one-shot call needs Once"
    if not isinstance(item.data, (bytes, bytearray, memoryview)):
        yield f"set the data of {key!r} to a {type(item.data).__name__}, not to bytes"
    # 0 is a length that was never set.
    elif item.len not in (0, len(item.data), memoryview(item.data).nbytes):
        size = memoryview(item.data).nbytes
        yield f"set the len of {key!r} to {item.len!r}, but its data has {size} bytes"


def _mistake(code: int, what: str) -> Outcome:
    return Outcome(code=code, message=f"wrapperOnceExec {what}")
