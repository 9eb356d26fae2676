"""Turns the bytes that a caller sent into a Pillow image.

Workers and the operator's image may have no Pillow, so only the modules below this one import it.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class Upload(NamedTuple):
    """An image file, not yet decoded."""

    data: bytes
    # What an error calls it.
    name: str
    # Lasts as long as the request that it came in, whose images share one limit.
    request: object


def decode_image(upload: Upload, mode: str | None, min_size: int | tuple[int, int] | None) -> Any:
    from npuserve_runtime.sdk.images.decoding import decode

    return decode(upload, mode, min_size)
