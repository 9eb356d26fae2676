"""Base64 inside JSON, worked on in slices so that other threads get their turns."""

import binascii

# A multiple of both 3 and 4.
_SLICE = 3 << 18


def from_base64(text: object) -> bytes:
    """Raises ValueError for anything but base64."""
    if not isinstance(text, str) or not text.isascii():
        raise ValueError("not base64")
    # Line breaks are what `base64` on a command line puts in.
    digits = text.encode().translate(None, b"\r\n")
    if len(digits) <= _SLICE:
        return binascii.a2b_base64(digits, strict_mode=True)
    if digits.find(b"=", 0, -2) >= 0:
        raise ValueError("padding before the end")
    parts = (digits[at : at + _SLICE] for at in range(0, len(digits), _SLICE))
    return b"".join(binascii.a2b_base64(part, strict_mode=True) for part in parts)


def to_base64(data: bytes) -> str:
    if len(data) <= _SLICE:
        return binascii.b2a_base64(data, newline=False).decode()
    return "".join(to_base64(data[at : at + _SLICE]) for at in range(0, len(data), _SLICE))
