"""Chooses Pillow's reader for a file, and bounds the work that a reader does unasked."""

from __future__ import annotations

import io
import math
import time
from typing import Any

from PIL import GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

CPU_SECONDS = 30
# Encoders write about ten. Each is a pass over the whole image, and may be a dozen bytes long.
_MAX_SCANS = 256
_START_OF_SCAN = b"\xff\xda"
# Their decoders release the GIL, and their headers tell how much memory they need.
_PREDICTABLE = ("BMP", "DIB", "PPM", "TIFF", "WEBP")
# EPS is a program, which Pillow gives to Ghostscript, and IPTC can wrap any format.
REFUSED = ("EPS", "IPTC")

# By default the compressed text of one small PNG may take 64 million characters.
PngImagePlugin.MAX_TEXT_MEMORY = min(PngImagePlugin.MAX_TEXT_MEMORY, 8 << 20)


class NeedsIsolation(Exception):
    """Only a process of its own can decode this file within known bounds."""


class TooMuchReading(Exception):
    """Not an `OSError`, which Pillow's readers take for the end of the file."""


class MeteredFile(io.BytesIO):
    """Stops a reader that is led through endless chunks, or over the same bytes many times."""

    def allow(self, reads: int, size: float = math.inf) -> None:
        self._reads, self._bytes = reads, size
        self._deadline = time.thread_time() + CPU_SECONDS

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self._reads -= 1
        self._bytes -= len(data)
        late = self._reads % 64 == 0 and time.thread_time() > self._deadline
        if self._reads < 0 or self._bytes < 0 or late:
            raise TooMuchReading
        return data


class Jpeg(JpegImagePlugin.JpegImageFile):
    def __init__(self, file: MeteredFile) -> None:
        super().__init__(file)
        data, self._scan_start = file.getvalue(), file.tell()
        header = self._scan_start - data.rfind(_START_OF_SCAN, 0, self._scan_start)
        # libjpeg keeps every coefficient unless the first scan is the whole image.
        self.has_many_scans = "progressive" in self.info or header != 8 + 2 * self.layers
        # A lossless scan names its predictor here. libjpeg cannot scale such a file.
        self.is_lossless = data[self._scan_start - 3] != 0
        self._scans, self._last_byte = 1, b""
        if not self.has_many_scans:
            self.decodermaxblock = 1 << 20  # Each block is a trip through the GIL.

    def _read_dpi_from_exif(self) -> None:
        """It would copy every EXIF tag."""

    def load_read(self, read_bytes: int) -> bytes:
        assert self.fp is not None
        in_header = max(0, self._scan_start - self.fp.tell())
        data = super().load_read(read_bytes)
        if self.has_many_scans:
            self._scans += (self._last_byte + data[in_header:]).count(_START_OF_SCAN)
            self._last_byte = data[-1:]
            if self._scans > _MAX_SCANS:
                raise ValueError(f"it has more than the limit of {_MAX_SCANS} scans")
        return data


# To prepare the second frame, Pillow fills a whole image while it still reads the header.
_NO_DISPOSAL: Any = property(lambda self: 0, lambda self, value: None)


class _Png(PngImagePlugin.PngImageFile):
    dispose_op = _NO_DISPOSAL


class _Gif(GifImagePlugin.GifImageFile):
    disposal_method = _NO_DISPOSAL


# `Image.open` would also refuse the 200 megapixels that phones write.
_BY_SIGNATURE = {b"\xff\xd8\xff": Jpeg, b"\x89PN": _Png, b"GIF": _Gif}


def read_header(file: MeteredFile) -> Any:
    prefix = file.getvalue()[:16]
    reader = _BY_SIGNATURE.get(prefix[:3])
    # Pillow turns a TIFF's tables into Python objects, and reads all of a WebP at once.
    is_tiff = prefix[:2] in (b"II", b"MM")
    file.allow(10_000, 8 << 20 if reader else 256 << 10 if is_tiff else math.inf)
    try:
        image = reader(file) if reader else _open_other(file, prefix)
    except TooMuchReading:
        raise NeedsIsolation from None
    if any(tile[0] in Image.DECODERS for tile in image.tile[:1]):
        raise NeedsIsolation  # The decoder is written in Python.
    return image


def _open_other(file: MeteredFile, prefix: bytes) -> Any:
    Image.init()
    prefix = prefix.ljust(16)  # Some signature checks fail on less.
    claimed = [name for name, (_, accept) in Image.OPEN.items() if accept and accept(prefix)]
    # A plugin that the handler has registered, as for HEIC, exists in this process alone.
    plugins = [name for name, (opener, _) in Image.OPEN.items() if opener.__module__[:4] != "PIL."]
    try:
        # The last two have no signature.
        return Image.open(file, formats=[*plugins, *_PREDICTABLE, "TGA", "SPIDER"])
    except UnidentifiedImageError:
        if not claimed:
            raise
    if claimed[0] in REFUSED:
        raise ValueError(f"{claimed[0]} is not accepted. Send a JPEG or PNG")
    if claimed[0] in _PREDICTABLE:
        raise ValueError(f"this {claimed[0]} is damaged, or of a kind that Pillow does not read")
    raise NeedsIsolation
