"""Tells which model a request of OpenAI's API is for, and which conversation it belongs to.

A conversation is known by its opening, which every later turn repeats. So routers agree on it.
"""

import codecs
import hashlib
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import msgspec

_ABSENT = msgspec.Raw(b"null")
# A plain prompt has no messages, so it is compared in blocks.
_BLOCK_BYTES = 64
_MAX_PARTS = 8192
# Decoding takes up to 100 bytes of memory for each JSON value.
_MAX_VALUES = 500_000
# An opening that goes on in so many ways is nobody's own. A caller's retry or edit makes fewer.
_SHARED_BRANCHES = 4
_REMEMBERED_OPENINGS = 65_536


class Call(msgspec.Struct):
    """The rest of a body is checked but never built, so parsing needs no memory."""

    model: str | None = None
    prompt_cache_key: msgspec.Raw = _ABSENT
    system: msgspec.Raw = _ABSENT
    instructions: msgspec.Raw = _ABSENT
    messages: msgspec.Raw = _ABSENT
    input: msgspec.Raw = _ABSENT
    prompt: msgspec.Raw = _ABSENT


def parse_call(body: bytearray) -> Call:
    """Raises ValueError."""
    start = len(codecs.BOM_UTF8) * body.startswith(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(memoryview(body)[start:], type=Call)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


class Conversations:
    """Learns the openings that many share, such as examples or the start of a plain prompt."""

    def __init__(self) -> None:
        # How each opening has been seen to go on, by their hashes.
        self._branches: OrderedDict[int, tuple[int, ...]] = OrderedDict()

    def key(self, call: Call, route: int) -> bytes | None:
        """None if it shows no conversation."""
        if call.prompt_cache_key != _ABSENT:
            return _digest(call.prompt_cache_key)
        try:
            parts, length = _messages(call) if call.prompt == _ABSENT else _blocks(call.prompt)
        except (ValueError, RecursionError):
            return None
        opening = route
        for position, part in enumerate(parts, start=1):
            longer, branches = hash((opening, part)), self._branches.pop(opening, ())
            if longer not in branches and len(branches) < _SHARED_BRANCHES:
                branches += (longer,)
            self._branches[opening], opening = branches, longer
            if len(self._branches.get(opening, ())) == _SHARED_BRANCHES:
                length = max(length, position + 1)
        while len(self._branches) > _REMEMBERED_OPENINGS:
            self._branches.popitem(last=False)
        # A request that is all shared is warm on every replica.
        return _digest(b"".join(parts[:length])) if length <= len(parts) else None


def _blocks(prompt: msgspec.Raw) -> tuple[list[bytes], int]:
    """Whole ones, of the JSON as it was sent: text or token ids. One is enough for a key."""
    text = bytes(memoryview(prompt)[: _MAX_PARTS * _BLOCK_BYTES])
    ends = range(_BLOCK_BYTES, len(text), _BLOCK_BYTES)
    return [text[end - _BLOCK_BYTES : end] for end in ends], 1


def _messages(call: Call) -> tuple[list[bytes], int]:
    """Each one's digest, and how many there are up to and including the user's first."""
    messages = _decode(call.input if call.messages == _ABSENT else call.messages)
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, list):
        raise ValueError("no messages")
    system = _decode(call.instructions if call.system == _ABSENT else call.system)
    messages = [{"content": system}, *(m for m in messages[:_MAX_PARTS] if isinstance(m, dict))]
    roles = [message.get("role") for message in messages]
    parts = [_digest(msgspec.json.encode([*_content(m)], order="sorted")) for m in messages]
    return parts, roles.index("user") + 1


def _content(message: dict[str, Any]) -> Iterator[object]:
    """Clients move `cache_control` from turn to turn, and wrap a text in a list to carry it."""
    content = message.get("content") or message
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            yield part.get("text") or {k: v for k, v in part.items() if k != "cache_control"}
        else:
            yield part


def _decode(raw: msgspec.Raw) -> object:
    text = bytes(raw)
    if sum(map(text.count, b",[{")) > _MAX_VALUES:
        raise ValueError("too many values")
    return msgspec.json.decode(text)


def _digest(data: bytes | msgspec.Raw) -> bytes:
    return hashlib.sha256(data).digest()
