"""A large JSON request, of which only a bounded part becomes Python objects at one time.

Its long arrays of numbers stay text, which is read in slices once their datatype is known.
Strings stand in for those arrays while the rest is parsed, and that rest has a limit.
"""

import codecs
import heapq
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from npuserve_runtime.protocol.tensors import MAX_OBJECTS, Buffer, Shape
from npuserve_runtime.sdk.bounded_json import TooManyValues, count_values, outline

_SLICE_BYTES = 1 << 17
_LONG_ARRAY_BYTES = 512
_MAX_RANK = 32
_SPACE = b" \t\r\n"
_ELEMENTS_AS_ZEROS = bytes(byte if byte in b"[]," else ord("0") for byte in range(256))
_BRACKETS_AS_SPACES = bytes.maketrans(b"[]", b"  ")


@dataclass(frozen=True, slots=True, eq=False)
class NumberText:
    """An evenly nested array of numbers or booleans, whose elements are not parsed yet."""

    # Cut at commas, which are left out.
    pieces: list[memoryview]
    nesting: Shape

    def __repr__(self) -> str:
        return "an array"

    def slices(self) -> Iterator[bytes]:
        """The elements, as flat JSON arrays."""
        return (b"[%b]" % bytes(piece).translate(_BRACKETS_AS_SPACES) for piece in self.pieces)


# Where a value's text starts and ends, and the value.
_Found = tuple[int, int, object]


def parse(text: Buffer) -> Any:
    """Raises ValueError. The value of any key may be a `NumberText`."""
    rest, stand_ins = _with_stand_ins(memoryview(text)[3 if text[:3] == codecs.BOM_UTF8 else 0 :])
    try:
        document = orjson.loads(rest)
    except orjson.JSONDecodeError as error:
        # Stand-ins move the place that the error names.
        raise ValueError(error.msg if stand_ins else str(error)) from None
    pending: list[Any] = [document] if stand_ins and type(document) is dict else []
    while pending:
        container = pending.pop()
        for key, value in container.items() if type(container) is dict else enumerate(container):
            if type(value) is str:
                container[key] = stand_ins.get(value, value)
            elif type(value) in (dict, list):
                pending.append(value)
    return document


def _with_stand_ins(text: memoryview) -> tuple[bytearray, dict[str, object]]:
    outlined = outline(text, MAX_OBJECTS)
    arrays = []
    # Or else the search through the keys would only put off the refusal.
    if outlined.count(b":") <= MAX_OBJECTS // 2:
        arrays = list(_long_arrays(text, outlined))
    for start, end, _ in arrays:
        outlined[start:end] = bytearray(end - start)
    if count_values(outlined) > MAX_OBJECTS:
        raise TooManyValues(MAX_OBJECTS, "values besides the numbers of evenly nested tensors")

    # No caller can guess it, so no string of theirs is taken for a stand-in.
    token = secrets.token_hex(6)
    stand_ins: dict[str, object] = {}
    rest, done = bytearray(), 0
    non_finite = (_non_finite_numbers(outlined, word) for word in (b"NaN", b"Infinity"))
    for start, end, value in heapq.merge(arrays, *non_finite):
        name = f"{token}{value if type(value) is float else start}"
        stand_ins[name] = value
        rest += text[done:start]
        rest += b'"%b"' % name.encode()
        done = end
    rest += text[done:]
    return rest, stand_ins


def _non_finite_numbers(outlined: bytearray, word: bytes) -> Iterator[_Found]:
    end = 0
    while (start := outlined.find(word, end)) >= 0:
        # With commas between them, the limit of values bounds these too.
        if end and outlined.find(b",", end, start) < 0:
            raise ValueError(f"a comma is missing before {word.decode()}")
        end = start + len(word)
        if outlined.endswith(b"-Infinity", 0, end):
            start -= 1
        yield start, end, float(outlined[start:end])


def _long_arrays(text: memoryview, outlined: bytearray) -> Iterator[_Found]:
    """Those that are the value of a key, and hold neither a string nor an object."""
    colon = outlined.find(b":")
    while colon >= 0:
        start, colon = colon + 1, outlined.find(b":", colon + 1)
        end = colon if colon >= 0 else len(outlined)
        if end - start < _LONG_ARRAY_BYTES:
            continue
        for mark in b'"{}':
            if (found := outlined.find(mark, start, end)) >= 0:
                end = found
        start, end = outlined.find(b"[", start, end), outlined.rfind(b"]", start, end) + 1
        if 0 <= start <= end - _LONG_ARRAY_BYTES:
            pieces = [text[left:right] for left, right in _between_commas(outlined, start, end)]
            if nesting := _even_nesting(pieces):
                yield start, end, NumberText(pieces, nesting)


def _between_commas(outlined: bytearray, start: int, end: int) -> Iterator[tuple[int, int]]:
    while (comma := outlined.find(b",", start + _SLICE_BYTES, end)) >= 0:
        yield start, comma
        start = comma + 1
    yield start, end


def _even_nesting(pieces: list[memoryview]) -> Shape | None:
    """The size at each depth, if the brackets and commas are exactly those of such an array."""
    marks = bytearray()
    for piece in pieces:
        plain = bytes(piece).translate(_ELEMENTS_AS_ZEROS, _SPACE)
        if not plain or b"[]" in plain or b"0[" in plain or b"]0" in plain:
            return None
        marks += plain.translate(None, b"0") + b","
    del marks[-1]

    nesting: Shape = ()
    head = marks[:_MAX_RANK]
    element = b""
    for start in reversed(range(len(head) - len(head.lstrip(b"[")))):
        # The first array at this depth closes together with the last one at each depth below.
        length = marks.find(b"]" * (len(nesting) + 1)) + len(nesting) - start
        size = length // (len(element) + 1)
        nesting = (size, *nesting)
        element = b"[%b%b]" % ((element + b",") * (size - 1), element)
        if not marks.startswith(element, start):
            return None
    return nesting if len(element) == len(marks) else None
