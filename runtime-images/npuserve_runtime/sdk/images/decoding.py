"""The steps from a file to an upright image of the mode and size that a handler asks for."""

from __future__ import annotations

from PIL import Image

from npuserve_runtime.sdk.errors import BadRequest
from npuserve_runtime.sdk.images import Upload, isolation, modes, orientation
from npuserve_runtime.sdk.images.files import ImageFile, Stored, refusing_bad_files
from npuserve_runtime.sdk.images.memory import Hold
from npuserve_runtime.sdk.images.readers import NeedsIsolation

# About what an image takes besides its pixels, so that tiny ones are bounded too.
_OVERHEAD_BYTES = 8 << 10


def decode(upload: Upload, mode: str | None, min_size: int | tuple[int, int] | None) -> Image.Image:
    if mode is not None and mode not in Image.MODES:
        raise ValueError(f"mode must be None or one of {', '.join(Image.MODES)}, not {mode!r}")
    least = (min_size, min_size) if isinstance(min_size, int) else min_size
    if least is not None and (len(least) != 2 or min(least) < 1):
        raise ValueError(f"min_size must be a positive size or (width, height), not {min_size!r}")
    if not upload.data:
        raise BadRequest(f"{upload.name} is empty, so it is not an image")
    hold = Hold(upload.request)
    try:
        with refusing_bad_files(upload.name):
            image = _decode(upload, mode, least, hold)
        hold.resize(_size_of(image))
    except BaseException:
        hold.release()
        raise
    # An image that the handler keeps past its request is the handler's own memory.
    hold.release_with_first_of(image, upload.request)
    return image


def _decode(
    upload: Upload, mode: str | None, least: tuple[int, int] | None, hold: Hold
) -> Image.Image:
    """Each step drops the image before it, so two exist at most."""
    image, depth, size, turn = _load(upload, mode, least, hold)
    factor = _factor(image.size, orientation.turned(least, turn)) if least else 1

    def make_room(pixel_bytes: float) -> None:
        hold.resize(_size_of(image) + int(pixel_bytes * image.width * image.height))

    if factor > 1 and modes.can_reduce_first(image):
        make_room(modes.pixel_bytes(image.mode) / factor**2)
        image, factor = image.reduce(factor), 1
    if turn is not None:
        make_room(modes.pixel_bytes(image.mode))
        image = image.transpose(turn)
    if needed := modes.conversion_bytes(image.mode, depth, mode):
        make_room(needed)
        image = modes.convert(image, depth, mode)
    else:
        image.info["max_value"] = depth.max_value
    # An average of palette indexes or of single bits has no meaning.
    if factor > 1 and image.mode not in ("1", "P", "PA"):
        make_room(modes.reduction_bytes(image.mode))
        image = modes.reduce(image, factor)
    image.info["original_size"] = orientation.turned(size, turn)
    return image


def _load(upload: Upload, mode: str | None, least: tuple[int, int] | None, hold: Hold) -> Stored:
    try:
        file = ImageFile(upload.data)
    except NeedsIsolation:
        allowance = isolation.allowance(hold.budget)
        hold.resize(min(allowance, max(hold.budget.left_for(hold), allowance // 3)))
        return isolation.load(upload, hold.size)
    if least:
        file.draft(least)
    header = file.image
    reduces = least and modes.can_reduce_first(header) and _factor(header.size, least) > 1
    converted = 0 if reduces else modes.conversion_bytes(header.mode, file.depth, mode)
    pixels = header.width * header.height
    hold.resize(_size_of(header) + max(file.decoder_bytes(), converted * pixels))
    return file.load()


def _factor(size: tuple[int, int], least: tuple[int, int]) -> int:
    return int(min(size[0] // least[0], size[1] // least[1]))


def _size_of(image: Image.Image) -> int:
    metadata = sum(len(item) for item in image.info.values() if isinstance(item, (bytes, str)))
    row = image.width * modes.pixel_bytes(image.mode) + 8  # Pillow keeps a pointer to each row.
    return image.height * row + metadata + _OVERHEAD_BYTES
