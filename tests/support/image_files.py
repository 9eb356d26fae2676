"""Image files and forms, with those that Pillow cannot write."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

FORM = {"content-type": "multipart/form-data; boundary=edge"}


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file, kind, **options)
    return file.getvalue()


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def exif(orientation):
    tags = Image.Exif()
    tags.update({0x010F: "a maker", 0x0112: orientation})
    return tags.tobytes()


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, bits=1, colour=0, rows=None, before=b"", after=b""):
    """Black, unless `rows` holds the filtered pixels."""
    if rows is None:
        rows = bytes((1 + -(-width * bits * (3 if colour else 1) // 8)) * height)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + chunk(b"IEND", b"")


def tiff(array, compressed=False, planar=False, tags=()):
    """In the array's own datatype and byte order. `tags` replaces tags by number."""
    order = ">" if array.dtype.byteorder == ">" else "<"
    bands = array.shape[2] if array.ndim == 3 else 1
    strips = [plane.tobytes() for plane in (array.transpose(2, 0, 1) if planar else [array])]
    strips = [zlib.compress(strip) for strip in strips] if compressed else strips
    lengths = [len(strip) for strip in strips]
    entries = {
        256: [array.shape[1]],
        257: [array.shape[0]],
        258: [8 * array.itemsize] * bands,
        259: [8 if compressed else 1],
        262: [2 if bands == 3 else 1],
        273: [8 + sum(lengths[:index]) for index in range(len(strips))],
        277: [bands],
        279: lengths,
        284: [2 if planar else 1],
        339: [1 + "uif".index(array.dtype.kind)] * bands,
    } | dict(tags)
    data, directory = b"".join(strips), struct.pack(f"{order}H", len(entries))
    for tag, values in sorted(entries.items()):
        packed = struct.pack(f"{order}{len(values)}I", *values)
        if len(values) > 1:
            packed, data = struct.pack(f"{order}I", 8 + len(data)), data + packed
        directory += struct.pack(f"{order}HHI", tag, 4, len(values)) + packed
    start = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + directory + bytes(4)


def grey_jpeg(width, height):
    """Mid-grey in three channels. Each block is two zero bits, so no image is ever in memory."""

    def segment(marker, data):
        return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data

    one_code = b"\1" + bytes(16)
    return (
        b"\xff\xd8"
        + segment(0xDB, b"\0" + b"\1" * 64)
        + segment(0xC0, struct.pack(">BHHB", 8, height, width, 3) + b"\1\x11\0\2\x11\0\3\x11\0")
        + segment(0xC4, b"\0" + one_code + b"\x10" + one_code)
        + segment(0xDA, b"\3\1\0\2\0\3\0\0\x3f\0")
        + bytes((width // 8 + 1) * (height // 8 + 1) * 6 // 8 + 1)
        + b"\xff\xd9"
    )


def form(*parts):
    """Each part is what follows `form-data; ` in its headers, and its content."""
    start = b"--edge\r\nContent-Disposition: form-data; "
    pieces = [start + head.encode() + b"\r\n\r\n" + body + b"\r\n" for head, body in parts]
    return b"".join(pieces) + b"--edge--\r\n"
