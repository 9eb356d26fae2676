"""Changes an image's mode and keeps what its values mean. Pillow's `convert` would clip them."""

from __future__ import annotations

from typing import Any, NamedTuple

from PIL import Image

_16_BITS = ("I;16", "I;16B", "I;16L", "I;16N")
# Modes with no range of their own, which get the numbers as they are stored.
_NUMBERS = ("I", "F")


class Depth(NamedTuple):
    """What the numbers of a loaded image mean."""

    # The top of their range. None for floats, and for signed and 32-bit integers.
    max_value: int | None = 255
    zero_is_white: bool = False
    # The file has several channels of 16 bits, of which Pillow keeps the upper 8.
    cut_to_8_bits: bool = False


def pixel_bytes(mode: str) -> int:
    return 1 if mode in ("1", "L", "P") else 2 if mode in _16_BITS else 4


def can_reduce_first(image: Image.Image) -> bool:
    """Whether reducing and then converting gives what the other order gives."""
    return image.mode in ("L", "RGB") and "transparency" not in image.info


def conversion_bytes(source: str, depth: Depth, mode: str | None) -> int:
    """What `convert` needs for each pixel, or 0 where there is nothing to convert."""
    if depth.cut_to_8_bits and mode in (None, *_16_BITS, *_NUMBERS):
        raise ValueError(
            f"it has several channels of 16 bits, which mode {mode!r} cannot hold in full."
            " Send one channel, or have the model ask for an 8-bit mode such as 'RGB'"
        )
    if mode is None:
        return 6 if source == "P" or source in _16_BITS[1:] else 0
    if mode in _16_BITS:
        return 0 if source == mode and depth == Depth(0xFFFF) else 8
    if depth.max_value != 255 and mode not in _NUMBERS:
        return 8
    # Pillow has no direct way between some modes, and goes through a third.
    return 0 if source == mode else 4 if mode in ("RGB", "L") and source != "LAB" else 8


def convert(image: Image.Image, depth: Depth, mode: str | None) -> Image.Image:
    if image.mode == "F" and mode != "F":
        raise ValueError(_no_range("floating-point numbers", mode))
    if image.mode in _16_BITS and mode is None:
        # `convert` clips between two byte orders.
        result = image.convert("I").convert("I;16")
    elif mode is None or mode in _NUMBERS:
        result = _convert(image, mode)
    else:
        top = 0xFFFF if mode in _16_BITS else 255
        if not depth.max_value == top == 255:
            image = _scale(image, depth, top, mode)
        result, depth = _convert(image, mode), Depth(top)
    result.info["max_value"] = depth.max_value
    return result


def reduction_bytes(mode: str) -> int:
    """What `reduce` needs for each pixel. Pillow first multiplies a copy by its alpha."""
    return 6 if mode in (*_16_BITS, "LA", "RGBA") else 1


def reduce(image: Image.Image, factor: int) -> Image.Image:
    if image.mode in _16_BITS:
        return image.convert("I").reduce(factor).convert(image.mode)
    return image.reduce(factor)


def _convert(image: Image.Image, mode: str | None) -> Image.Image:
    if image.mode == mode:
        return image
    if image.mode == "LAB":
        image = image.convert("RGB")
    elif image.mode in _16_BITS:
        image = image.convert("I")
    elif mode in ("RGB", "L") and isinstance(image.info.get("transparency"), bytes):
        del image.info["transparency"]  # Pillow would drop it too, with a warning in the log.
    return image if image.mode == mode else image.convert(mode)


def _scale(image: Image.Image, depth: Depth, top: int, mode: str) -> Image.Image:
    """To grey from 0 to `top`, with an alpha if `mode` has one and the file names a clear value."""
    clear = image.info.pop("transparency", None)
    numbers = _convert(image, "I")
    if depth.max_value is None:
        extremes: Any = numbers.getextrema()
        if extremes[0] < 0 or extremes[1] > top:
            raise ValueError(_no_range("integers from {} to {}".format(*extremes), mode))
        return numbers if top > 255 else numbers.convert("L")
    alpha = None
    if clear is not None and mode in ("LA", "RGBA"):
        alpha = numbers.point([0 if value == clear else 255 for value in range(1 << 16)], "L")
    scale, offset = top / depth.max_value, 0.5  # Pillow rounds down.
    if depth.zero_is_white:
        scale, offset = -scale, top + offset
    numbers = numbers.point(lambda value: value * scale + offset)
    if top == 255:
        numbers = numbers.convert("L")
    if alpha is not None:
        numbers.putalpha(alpha)
    return numbers


def _no_range(content: str, mode: str | None) -> str:
    return (
        f"it holds {content} and does not say which is white, so mode {mode!r} would be a guess."
        " Send 8 or 16 unsigned bits, or have the model ask for mode 'F' or None"
    )
