"""Which way up a photograph is.

Pillow's `exif_transpose` copies every EXIF tag to find this one. Tags may overlap, so a small file
can take gigabytes that way.
"""

from __future__ import annotations

import re
import struct
from typing import Any

from PIL.Image import Transpose

_TAG = 0x0112
_TURNS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
_SIDEWAYS = {_TURNS[value] for value in (5, 6, 7, 8)}
_EXIF_START = re.compile(rb"(?:Exif\0\0){0,4}(II|MM)")
_IN_XMP = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')
# ImageMagick writes a PNG's EXIF as hexadecimal text, after three lines.
_EXIF_AS_TEXT = "Raw profile type exif"


def take_turn(info: dict[Any, Any]) -> Transpose | None:
    """What turns the image upright. Marks `info` as upright, so that nobody turns it twice."""
    if _EXIF_AS_TEXT in info:
        info.setdefault("exif", bytes.fromhex(info.pop(_EXIF_AS_TEXT).split("\n", 3)[-1]))
    in_exif, in_xmp = _take_from_exif(info), _take_from_xmp(info)
    return _TURNS.get(in_xmp if in_exif is None else in_exif)


def turned(size: tuple[int, int], turn: Transpose | None) -> tuple[int, int]:
    return (size[1], size[0]) if turn in _SIDEWAYS else size


def _take_from_exif(info: dict[Any, Any]) -> int | None:
    exif = info.get("exif")
    if not isinstance(exif, bytes) or not (header := _EXIF_START.match(exif)):
        return None
    start, order = header.start(1), "<" if header[1] == b"II" else ">"
    try:
        directory = start + struct.unpack_from(f"{order}I", exif, start + 4)[0]
        (count,) = struct.unpack_from(f"{order}H", exif, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", exif, entry)
            if tag == _TAG:
                number = struct.Struct(order + ("H" if kind in (3, 8) else "I"))
                at = entry + 8
                value: int = number.unpack_from(exif, at)[0]
                if value in _TURNS:
                    info["exif"] = exif[:at] + number.pack(1) + exif[at + number.size :]
                return value
    except struct.error:
        pass  # Editors leave EXIF cut short, and viewers show such a picture as it is stored.
    return None


def _take_from_xmp(info: dict[Any, Any]) -> int:
    value = 1
    for key in ("xmp", "XML:com.adobe.xmp"):
        text = info.get(key)
        xmp = text.encode() if isinstance(text, str) else text
        if isinstance(xmp, bytes) and (found := _IN_XMP.search(xmp)):
            value = int(found[1])
            upright = xmp[: found.start(1)] + b"1" + xmp[found.end(1) :]
            info[key] = upright.decode() if isinstance(text, str) else upright
    return value
