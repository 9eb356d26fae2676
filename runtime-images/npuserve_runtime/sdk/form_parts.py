"""Splits a multipart or URL-encoded form into its parts.

A worker under a vendor's Python has none of the server's packages, and the standard library's
`email` parses a file line by line, without limits.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote, unquote_to_bytes

from npuserve_runtime.sdk.errors import BadRequest, quoted

MULTIPART = "multipart/form-data"
URL_ENCODED = "application/x-www-form-urlencoded"

# Base64 needs about one for 30 characters.
MAX_ESCAPES = 5_000_000
_MAX_PARTS = 10_000
_MAX_HEADER_BYTES = 8 << 10
_MAX_TOTAL_HEADER_BYTES = 2 << 20
# One call on this many bytes holds the GIL only briefly.
_STEP = 1 << 20
_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^;]*))')
# Browsers and curl escape with a percent sign, and most libraries with a backslash.
_ESCAPES = {"%22": '"', "%0D": "\r", "%0A": "\n", '\\"': '"', "\\\\": "\\"}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))
_AFTER_BOUNDARY = re.compile(rb"--|[ \t]{0,100}(\r?\n)")
_END_OF_HEADERS = re.compile(rb"\n\r?\n")
_BINARY_TYPES = ("image/", "audio/", "video/", "application/octet-stream")
# Python has other codecs, such as punycode, that take quadratic time.
_CHARSET = re.compile(r"(?i)utf|iso|us-ascii|windows|cp|latin|gb|big5|euc|shift|koi")
_WHITESPACE = b" \t\r\n"
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Part(NamedTuple):
    name: str
    body: bytes
    filename: str | None = None
    media_type: str = ""
    charset: str = "utf-8"

    @property
    def is_file(self) -> bool:
        return self.filename is not None or self.media_type.startswith(_BINARY_TYPES)


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def read_parts(body: bytes, content_type: str) -> list[Part]:
    kind = media_type(content_type)
    if kind == URL_ENCODED:
        return _url_encoded_parts(body)
    if kind != MULTIPART:
        raise BadRequest(
            f"a form must be sent as {MULTIPART} or {URL_ENCODED}, and the Content-Type is"
            f" {quoted(content_type)}"
        )
    boundary = _parameters(content_type[:_MAX_HEADER_BYTES]).get("boundary", "")
    if not (0 < len(boundary) <= 200 and boundary.isascii()):
        raise BadRequest(
            "the multipart form's Content-Type needs a boundary of at most 200 characters. Leave"
            " that header to the HTTP client"
        )
    parts = _multipart_parts(body, boundary.encode())
    # A browser sends this for a file input that was left empty.
    return [part for part in parts if part.body or part.filename != ""]


def decode_base64(text: bytes, name: str) -> bytes:
    """Either alphabet, with or without line breaks and padding."""
    pieces, rest = [], b""
    try:
        for start in range(0, len(text), _STEP):
            rest += text[start : start + _STEP].translate(_URL_SAFE, _WHITESPACE)
            # The last group waits, since only it may be padded.
            whole = max(0, len(rest) - 1) // 4 * 4
            pieces.append(base64.b64decode(rest[:whole], validate=True))
            rest = rest[whole:]
        rest = rest.rstrip(b"=")
        pieces.append(base64.b64decode(rest + b"=" * (-len(rest) % 4), validate=True))
    except ValueError as error:
        raise BadRequest(f"{name} is not valid base64: {error}") from None
    return b"".join(pieces)


def _multipart_parts(body: bytes, boundary: bytes) -> Iterator[Part]:
    header_bytes = 0
    for start, end in _spans(body, boundary):
        blank = _END_OF_HEADERS.search(body, start - 1, min(end + 2, start + _MAX_HEADER_BYTES))
        header_bytes += blank.end() - start if blank else 0
        if not blank or header_bytes > _MAX_TOTAL_HEADER_BYTES:
            raise BadRequest(
                "the multipart form's headers must end with an empty line, within the limit of"
                f" {_MAX_HEADER_BYTES >> 10} KiB a part and {_MAX_TOTAL_HEADER_BYTES >> 20} MiB"
                " in all"
            )
        yield _part(body[start : blank.start()], body[blank.end() : end])


def _spans(body: bytes, boundary: bytes) -> Iterator[tuple[int, int]]:
    """Where each part starts and ends."""
    delimiter = b"\n--" + boundary
    at = -1 if body.startswith(delimiter[1:]) else _find(body, delimiter, 0)
    start, newline = 0, b""
    for _ in range(_MAX_PARTS + 1):
        if at is None:
            raise BadRequest(
                "the multipart form is cut short"
                if start
                else "the multipart form does not have the boundary that its Content-Type names"
            )
        if line := _AFTER_BOUNDARY.match(body, at + len(delimiter)):
            if start:
                # Where lines end with LF alone, a CR before it belongs to the file.
                yield start, at - (newline == b"\r\n" == body[at - 1 : at + 1])
            if not line[1]:
                return
            start, newline = line.end(), line[1]
        at = _find(body, delimiter, at + len(delimiter))
    raise BadRequest(f"the multipart form has more than the limit of {_MAX_PARTS} parts")


def _find(body: bytes, text: bytes, start: int) -> int | None:
    for window in range(start, len(body), _STEP):
        if (at := body.find(text, window, window + _STEP + len(text))) >= 0:
            return at
    return None


def _part(head: bytes, body: bytes) -> Part:
    text = re.sub(r"\r?\n[ \t]", " ", head.decode(errors="replace"))
    lines = (line.partition(":") for line in text.split("\n"))
    headers = {name.strip().lower(): value.strip() for name, _, value in lines}
    disposition = _parameters(headers.get("content-disposition", ""))
    if "name" not in disposition:
        raise BadRequest("a part of the multipart form has no Content-Disposition with a name")
    name = disposition["name"]
    encoding = headers.get("content-transfer-encoding", "binary").lower()
    if encoding == "base64":
        body = decode_base64(body, f"the field {quoted(name)}")
    elif encoding not in ("binary", "8bit", "7bit"):
        raise BadRequest(f"the multipart form uses the unknown encoding {quoted(encoding)}")
    content_type = headers.get("content-type", "")
    charset = _charset(_parameters(content_type).get("charset", ""))
    return Part(name, body, disposition.get("filename"), media_type(content_type), charset)


def _charset(name: str) -> str:
    return name if _CHARSET.match(name) else "utf-8"


def _parameters(header: str) -> dict[str, str]:
    found = {
        name.lower(): _ESCAPE.sub(lambda escape: _ESCAPES[escape[0]], in_quotes) or bare.strip()
        for name, in_quotes, bare in _PARAMETER.findall(header)
    }
    # As in filename*=utf-8''caf%C3%A9.png, which overrides a plain filename.
    for name in ("name", "filename"):
        if extended := found.get(f"{name}*"):
            charset = "latin-1" if extended.lower().startswith("iso-8859-1") else "utf-8"
            found[name] = unquote(extended.split("'", 2)[-1], charset)
    return found


def _url_encoded_parts(body: bytes) -> list[Part]:
    fields = body.split(b"&", _MAX_PARTS)
    if len(fields) > _MAX_PARTS:
        raise BadRequest(f"the form has more than the limit of {_MAX_PARTS} fields")
    if body.count(b"%") > MAX_ESCAPES:
        raise BadRequest(f"the form has more than the limit of {MAX_ESCAPES} escapes")
    pairs = (field.partition(b"=") for field in fields if field)
    return [
        Part(_unquote(name[:_MAX_HEADER_BYTES]).decode(errors="replace"), _unquote(value))
        for name, _, value in pairs
    ]


def _unquote(text: bytes) -> bytes:
    """In steps, since the standard library makes an object of each escape."""
    pieces, start = [], 0
    while start < len(text):
        end = start + _STEP
        if (cut_escape := text.find(b"%", end - 2, end)) >= 0:
            end = cut_escape
        pieces.append(unquote_to_bytes(text[start:end].replace(b"+", b" ")))
        start = end
    return b"".join(pieces)
