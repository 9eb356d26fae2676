"""An image file: what its header promises, and its pixels as they are stored."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from npuserve_runtime.sdk.errors import BadRequest, Busy
from npuserve_runtime.sdk.images import orientation
from npuserve_runtime.sdk.images.modes import Depth, pixel_bytes
from npuserve_runtime.sdk.images.readers import (
    CPU_SECONDS,
    Jpeg,
    MeteredFile,
    NeedsIsolation,
    TooMuchReading,
    read_header,
)

_MAX_JPEG_MEGAPIXELS = 250
# Just below where Pillow refuses by itself.
_MAX_MEGAPIXELS = 175
_MAX_SIDE = 65_535
_MAX_READS = 300_000
_SIGNED = 2


class Stored(NamedTuple):
    image: Image.Image
    depth: Depth
    # Before a JPEG's decoder reduced it.
    size: tuple[int, int]
    turn: Image.Transpose | None


class ImageFile:
    def __init__(self, data: bytes, opened: Any = None) -> None:
        """Reads only the header, unless Pillow has `opened` it in a process of its own."""
        self._length = len(data)
        self._file = MeteredFile(data)
        self.image = image = opened or read_header(self._file)
        self._tags = getattr(image, "tag_v2", {})
        self._bits = max(self._tags.get(Tag.BitsPerSample, (8,)))
        self._size = image.size
        self._turn = orientation.take_turn(image.info) if isinstance(image, Jpeg) else None
        _require_within_limits(image.size, image.format)
        if Tag.TileWidth in self._tags:
            # libtiff decodes whole tiles, however far they reach past the image.
            width, height = self._tags[Tag.ImageWidth], self._tags[Tag.ImageLength]
            across, down = self._tags[Tag.TileWidth], self._tags[Tag.TileLength]
            _require_within_limits((width + -width % across, height + -height % down), "TIFF")
        if self._bits > 8 and self._tags.get(Tag.PlanarConfiguration) == 2 and not opened:
            raise NeedsIsolation  # Only libtiff reads such planes, and that is a global switch.
        self.depth = self._depth()

    def draft(self, least: tuple[int, int]) -> None:
        """Has a JPEG decoded at a half, a quarter or an eighth, if that still covers `least`."""
        if isinstance(self.image, Jpeg) and not self.image.is_lossless:
            self.image.draft(None, orientation.turned(least, self._turn))

    def decoder_bytes(self) -> int:
        """What decoding needs besides the image itself."""
        image, tags = self.image, self._tags
        pixels: int = self._size[0] * self._size[1]
        if isinstance(image, Jpeg):
            if not image.has_many_scans:
                return 0
            blocks = [across * down for _, across, down, _ in image.layer]
            return int((4 if image.is_lossless else 2) * pixels * sum(blocks) / max(blocks))
        if image.format == "TIFF":
            rows = min(tags.get(Tag.RowsPerStrip, _MAX_SIDE), tags[Tag.ImageLength])
            piece = tags.get(Tag.TileWidth, tags[Tag.ImageWidth]) * tags.get(Tag.TileLength, rows)
            samples = max(4, tags.get(Tag.SamplesPerPixel, 1)) if len(image.getbands()) > 1 else 2
            # Pillow turns a TIFF upright as it loads it.
            turned = pixels * pixel_bytes(image.mode) if tags.get(Tag.Orientation, 1) != 1 else 0
            return int(piece * samples * self._bits // 8) + turned + self._length
        if image.format in ("PNG", "GIF", "BMP", "DIB", "PPM", "TGA"):
            return self._length
        # WebP's decoder has two canvases and a copy. A plugin is taken to be as costly.
        return 13 * pixels + 2 * self._length

    def load(self) -> Stored:
        image = self.image
        self._file.allow(_MAX_READS)
        if image.format == "TIFF":
            self._use_native_byte_order()
            image.is_animated = True  # For a single page, Pillow would also copy every EXIF tag.
        image.load()
        # Shares the pixels, where `copy` would not, and lets go of the file and the decoder.
        plain = image._new(image.im)
        self._require_real_values(plain)
        if isinstance(image, Jpeg):
            return Stored(plain, self.depth, self._size, self._turn)
        # A PNG's EXIF may follow its pixels.
        return Stored(plain, self.depth, plain.size, orientation.take_turn(plain.info))

    def _depth(self) -> Depth:
        image = self.image
        if image.mode == "F" or self._bits == 32 or self._is_signed():
            return Depth(None)
        if image.mode.startswith("I;16") and image.format == "TIFF":
            return Depth((1 << self._bits) - 1, self._tags.get(Tag.PhotometricInterpretation) == 0)
        if image.mode.startswith("I"):
            return Depth(0xFFFF if image.mode != "I" or image.format in ("PNG", "PPM") else None)
        deep_png = image.format == "PNG" and any(";16" in tile[3] for tile in image.tile)
        return Depth(cut_to_8_bits=deep_png or self._bits > 8)

    def _is_signed(self) -> bool:
        return _SIGNED in self._tags.get(Tag.SampleFormat, ())

    def _use_native_byte_order(self) -> None:
        """libtiff has swapped a big-endian file's bytes, and Pillow would swap these again."""
        native = {"F;32BF": "F;32NF", "I;32BS": "I;32NS", "I;16BS": "I;16NS"}
        for index, tile in enumerate(self.image.tile[:1]):
            if tile[0] == "libtiff" and tile[3][0] in native:
                fields = (*tile[:3], (native[tile[3][0]], *tile[3][1:]))
                self.image.tile[index] = getattr(tile, "_make", tuple)(fields)

    def _require_real_values(self, image: Any) -> None:
        """Pillow reads 8 bits as unsigned and 32 bits as signed, whatever the file says."""
        if image.mode == "L" and self._is_signed() and image.getextrema()[1] > 127:
            raise ValueError("Pillow cannot hold its negative 8-bit values. Send it as floats")
        if image.mode != "L" and self.image.format == "FITS":
            raise ValueError("Pillow misreads a FITS of more than 8 bits. Send a TIFF")
        unsigned = image.mode == "I" and self._bits == 32 and not self._is_signed()
        if unsigned and image.getextrema()[0] < 0:
            raise ValueError("Pillow cannot hold its values of 2^31 and more. Send it as floats")


def _require_within_limits(size: tuple[int, int], kind: str) -> None:
    limit = _MAX_JPEG_MEGAPIXELS if kind == "JPEG" else _MAX_MEGAPIXELS
    if size[0] * size[1] > limit * 1_000_000 or max(size) > _MAX_SIDE:
        raise ValueError(
            f"it has {size[0]} x {size[1]} pixels, and the limit for {kind} is {limit} megapixels"
            f" and {_MAX_SIDE} pixels a side"
        )


@contextlib.contextmanager
def refusing_bad_files(name: str) -> Iterator[None]:
    try:
        yield
    except (BadRequest, Busy, ImportError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise BadRequest(
            f"{name} is not an image in a known format, such as JPEG, PNG, WebP or TIFF"
        ) from None
    except Image.DecompressionBombError:
        raise BadRequest(f"{name} is over the limit of {_MAX_MEGAPIXELS} megapixels") from None
    except TooMuchReading:
        raise BadRequest(
            f"{name} is over the limit of {_MAX_READS} reads or {CPU_SECONDS} seconds to decode"
        ) from None
    # A damaged file makes Pillow's readers raise errors of every kind.
    except Exception as error:
        raise BadRequest(f"{name} cannot be decoded: {str(error)[:300]}") from None
