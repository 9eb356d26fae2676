"""Finds the image in a request's body."""

from __future__ import annotations

import codecs
import contextlib
import json
import re

from npuserve_runtime.sdk.errors import BadRequest, quoted
from npuserve_runtime.sdk.form_parts import (
    MAX_ESCAPES,
    MULTIPART,
    URL_ENCODED,
    Part,
    decode_base64,
    media_type,
    read_parts,
)
from npuserve_runtime.sdk.forms import listed
from npuserve_runtime.sdk.images import Upload
from npuserve_runtime.sdk.images.memory import Hold, Lifetime

_MAX_JSON_VALUES = 100_000
# Stricter than Pillow's, for which the text "BMW" starts an image.
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0\0\0\0"
    rb"|....ftyp(?:avi|hei|mif)|\0\0\0\x0cjP  |\xff\x4f\xff\x51|P[1-6f]\s+(?:#|\d+\s+\d+\s)",
    re.DOTALL,
)
_DATA_URL = re.compile(rb"(?i)\s{0,100}data:([^,]{0,200});base64,")
_BASE64 = re.compile(rb"\s{0,100}([\w+/-]{24})")
_JSON = re.compile(rb'\s{0,100}["{\[]')
_FIELD = re.compile(rb"[\w%.+\[\]-]{1,200}=")
_URL = re.compile(rb"https?://")


def find_image(body: bytes, content_type: str, field: str | None, request: Lifetime) -> Upload:
    if field is None and _SIGNATURE.match(body):
        return Upload(body, "the body", request)
    hold = Hold(request)
    try:
        # For the copies on the way to bytes. Python's text takes up to four bytes a character.
        copies = 3 if media_type(content_type) == MULTIPART else 8
        hold.resize(min(copies * len(body), hold.budget.left_for(hold)))
        data, name = _find(body, content_type, field)
    finally:
        hold.release()
    return Upload(data, name, request)


def from_text(data: bytes, name: str) -> bytes:
    """What a `data:` URL or the base64 of an image stands for. Any other bytes stay as they are."""
    if url := _DATA_URL.match(data):
        return decode_base64(data[url.end() :], name)
    if _is_base64_image(data):
        return decode_base64(data, name)
    if _URL.match(data):
        raise BadRequest(f"{name} is a URL, which the server does not fetch. Send the image itself")
    return data


def _find(body: bytes, content_type: str, field: str | None) -> tuple[bytes, str]:
    kind = media_type(content_type)
    if kind == MULTIPART:
        return _choose(read_parts(body, content_type), field, "the multipart form")
    body = _without_byte_order_mark(body)
    if _JSON.match(body):
        return _choose(_json_strings(body, field), field, "the JSON body")
    # curl calls every body a form, unless it is told otherwise.
    if kind == URL_ENCODED and _FIELD.match(body) and not _is_base64_image(body):
        # `curl -d` leaves base64's plus signs as they are, and in a form they mean spaces.
        parts = read_parts(body, content_type)
        parts = [part._replace(body=_with_plus_signs(part.body)) for part in parts]
        return _choose(parts, field, "the form")
    if body.startswith(b"--") and b"form-data" in body[:500]:
        raise BadRequest(f"the body is a multipart form, but its Content-Type is not {MULTIPART}")
    if field is not None:
        raise BadRequest(f"the body must be a form or a JSON object with the field {field!r}")
    return from_text(body, "the body"), "the body"


def _choose(parts: list[Part], field: str | None, where: str) -> tuple[bytes, str]:
    named = [part for part in parts if field in (None, part.name)]
    # Failing a known signature, the decoder says what is wrong with the only possible part.
    found = (
        [part for part in named if _is_image(part)]
        or [part for part in named if part.is_file]
        or (named if field is not None or len(named) == 1 else [])
    )
    if not found:
        wanted = "image" if field is None else f"field {field!r}"
        raise BadRequest(f"{where} has no {wanted}; it has {listed(part.name for part in parts)}")
    if len(found) > 1:
        advice = "" if field else ", or have the handler name one with request.image(field=...)"
        raise BadRequest(
            f"{where} has {len(found)} possible images, in {listed(part.name for part in found)}."
            f" Send one{advice}"
        )
    name = f"{where}'s field {quoted(found[0].name)}" if found[0].name else where
    return from_text(found[0].body, name), name


def _is_image(part: Part) -> bool:
    url = _DATA_URL.match(part.body)
    if part.media_type.startswith("image/") or (url and url[1].lower().startswith(b"image/")):
        return True
    start = part.body[:500][url.end() if url else 0 :]
    return bool(_SIGNATURE.match(start)) or _is_base64_image(start)


def _is_base64_image(data: bytes) -> bool:
    start = _BASE64.match(data)
    return bool(start and _SIGNATURE.match(decode_base64(start[1], "")))


def _with_plus_signs(value: bytes) -> bytes:
    return value if _SIGNATURE.match(value) else value.replace(b" ", b"+")


def _without_byte_order_mark(body: bytes) -> bytes:
    """Windows writes one, and PowerShell's `>` writes UTF-16."""
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with contextlib.suppress(UnicodeError):
            return body.decode("utf-16").encode()
    return body[3:] if body.startswith(codecs.BOM_UTF8) else body


def _json_strings(body: bytes, field: str | None) -> list[Part]:
    """Each is named by the nearest key above it, or by `field` if it lies anywhere under that."""
    # The parser holds the GIL, and makes an object of each value.
    if sum(map(body.count, (b",", b"[", b"{"))) > _MAX_JSON_VALUES:
        raise BadRequest(
            f"the JSON body has more than the limit of {_MAX_JSON_VALUES} values. Send the image"
            " file as a base64 string"
        )
    if body.count(b"\\") > MAX_ESCAPES:
        raise BadRequest(f"the JSON body has more than the limit of {MAX_ESCAPES} escapes")
    try:
        # Pairs keep both values of a repeated key, and numbers are not worth converting.
        value = json.loads(body.decode(), object_pairs_hook=tuple, parse_int=len, parse_float=len)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"the body is not an image, and not JSON: {error}") from None
    found, pending = [], [("", value)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, str):
            found.append(Part(name, value.encode(errors="replace")))
        elif isinstance(value, tuple):
            pending += [(name if name == field else key, item) for key, item in reversed(value)]
        elif isinstance(value, list):
            pending += [(name, item) for item in reversed(value)]
    return found
