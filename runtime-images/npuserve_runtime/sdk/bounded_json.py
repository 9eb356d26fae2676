"""JSON from a caller, parsed in bounded memory and without stopping the other threads.

A parsed value takes up to 50 times the bytes of its text, so a large text is counted first.
"""

from __future__ import annotations

import codecs
import json
import json.scanner
import threading
from collections.abc import Iterator
from typing import Any

# No text of this size can reach a limit.
SMALL_BYTES = 1 << 20
_MAX_VALUES = 1 << 23
# Strings, arrays and objects.
_MAX_COSTLY_VALUES = 1 << 21
# As many of those as the C parser may make, since it calls no hook for a string or an array.
_COSTLY_VALUES_AT_ONCE = 1 << 18
_SLICE_BYTES = 1 << 18
# More would share one interpreter and be no quicker, but each would take its memory.
_PARSERS = threading.Semaphore(2)


class TooManyValues(ValueError):
    def __init__(self, limit: int, what: str) -> None:
        super().__init__(f"the JSON holds more than the limit of {limit} {what}")


def loads(body: bytes) -> Any:
    """As `json.loads`, but raises nothing other than ValueError."""
    try:
        if len(body) <= SMALL_BYTES:
            return json.loads(body)
        with _PARSERS:
            return _loads_large(body)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def outline(text: bytes | bytearray | memoryview, max_strings: int) -> bytearray:
    """`text` with zeros inside its strings, so that the punctuation that is left is JSON's own."""
    result = bytearray()
    quotes, escaped = 0, False
    for start in range(0, len(text), _SLICE_BYTES):
        part = bytes(text[start : start + _SLICE_BYTES])
        if escaped:
            part = b"_" + part[1:]
        part = part.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        escaped = part.endswith(b"\\")
        pieces = part.split(b'"')
        inside = slice(1 - quotes % 2, None, 2)
        pieces[inside] = map(bytes, map(len, pieces[inside]))
        result += b'"'.join(pieces)
        quotes += len(pieces) - 1
        if quotes > 2 * max_strings:
            raise TooManyValues(max_strings, "strings")
    return result


def count_values(outlined: bytearray) -> int:
    """Each key counts too, and an empty array or object counts twice."""
    return 1 + sum(outlined.count(mark) for mark in b",:[{")


def _loads_large(body: bytes) -> Any:
    """Other threads get their turns only while Python code runs, so some must run throughout."""
    utf8 = body
    if "utf-8" not in json.detect_encoding(body):
        utf8 = b"".join([part.encode(errors="replace") for part in _decoded_slices(body)])
    if _count_costly_values(utf8) > _COSTLY_VALUES_AT_ONCE:
        decoder: Any = json.JSONDecoder()
        decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    else:
        decoder = json.JSONDecoder(
            parse_float=lambda text: float(text),
            parse_constant=lambda text: float(text),
            parse_int=lambda text: int(text),
            object_hook=lambda members: members,
        )
    del utf8
    return decoder.decode("".join(_decoded_slices(body)))


def _decoded_slices(body: bytes) -> Iterator[str]:
    """As `json.loads` decodes it, which takes long for each surrogate."""
    decoder = codecs.getincrementaldecoder(json.detect_encoding(body))("surrogatepass")
    for start in range(0, len(body), _SLICE_BYTES):
        end = start + _SLICE_BYTES
        yield decoder.decode(body[start:end], final=end >= len(body))


def _count_costly_values(text: bytes) -> int:
    """Raises TooManyValues past either limit."""
    outlined = outline(text, _MAX_COSTLY_VALUES)
    costly = outlined.count(b'"') // 2 + outlined.count(b"[") + outlined.count(b"{")
    if costly > _MAX_COSTLY_VALUES:
        raise TooManyValues(_MAX_COSTLY_VALUES, "strings, arrays and objects")
    if count_values(outlined) > _MAX_VALUES:
        raise TooManyValues(_MAX_VALUES, "values")
    return costly
