"""An image of any mode or depth reaches a handler with its real values, and the right way up."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from npuserve_runtime import BadRequest, Request, decode_images
from tests.support.image_files import chunk, exif, noise, png, saved, tiff

DEEP = np.array([[0, 257, 300, 32896, 65535]], np.uint16)
DEEP_IN_8_BITS = [[0, 1, 1, 128, 255]]
DEEP_FILES = {
    "png": saved(DEEP),
    "pgm": b"P5 5 1 65535\n" + DEEP.astype(">u2").tobytes(),
    "jp2": saved(DEEP, "JPEG2000"),
    "tiff": tiff(DEEP),
    "big-endian": tiff(DEEP.astype(">u2")),
    "compressed": tiff(DEEP.astype(">u2"), compressed=True),
}


def values(file, *arguments, **options):
    return np.asarray(Request(file).image(*arguments, **options)).tolist()


@pytest.mark.parametrize("file", DEEP_FILES.values(), ids=DEEP_FILES)
def test_16_bits_are_scaled_to_8_or_kept_in_full(file):
    assert values(file) == [[[value] * 3 for value in DEEP_IN_8_BITS[0]]]
    for mode in ("I;16", "F", None):
        image = Request(file).image(mode)
        assert (np.asarray(image).tolist(), image.info["max_value"]) == (DEEP.tolist(), 65535)


def test_a_pipeline_decodes_as_a_handler_does():
    files = np.array([[DEEP_FILES["png"]], [DEEP_FILES["tiff"]]], object)
    assert np.stack(decode_images(files, "L")).tolist() == [DEEP_IN_8_BITS] * 2
    assert np.stack(decode_images(files, None)).tolist() == [DEEP.tolist()] * 2
    with pytest.raises(BadRequest, match="item 1 of the input is not an image"):
        decode_images(np.array([DEEP_FILES["png"], b"hello"], object))


def test_a_tiffs_own_range_and_direction_count():
    twelve_bits = tiff(np.array([[0x80, 0x0F, 0xFF]], np.uint8), tags={256: [2], 258: [12]})
    assert values(twelve_bits, "I") == [[2048, 4095]]
    assert values(twelve_bits, "L") == [[128, 255]]
    assert values(tiff(DEEP, tags={262: [0]}), "L") == [[255, 254, 254, 127, 0]]


def test_8_bits_fill_a_range_of_16_and_stay_as_they_are_where_there_is_none():
    file = saved(np.array([[0, 1, 255]], np.uint8))
    assert values(file, "I;16") == [[0, 257, 65535]]
    assert values(file, "F") == values(file, "I") == values(file, None) == [[0, 1, 255]]


COLOUR = np.array([[[65535, 32896, 257], [0, 514, 771]]], ">u2")


@pytest.mark.parametrize(
    "file",
    [png(2, 1, 16, 2, b"\0" + COLOUR.tobytes()), tiff(COLOUR), tiff(COLOUR, planar=True)],
    ids=["png", "tiff", "planar"],
)
def test_16_bit_colour_is_scaled_and_never_passed_off_as_its_full_depth(file):
    assert values(file) == [[[255, 128, 1], [0, 2, 3]]]
    with pytest.raises(BadRequest, match="several channels of 16 bits"):
        values(file, None)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("datatype", ["<i2", ">i2", "<i4", ">i4", "<f4", ">f4"])
def test_numbers_without_a_range_are_kept_or_refused(datatype, compressed):
    numbers = np.array([[-1000.5, 0.25, 3000]]).astype(datatype)
    file = tiff(numbers, compressed)
    assert values(file, "F") == values(file, None) == numbers.tolist()
    assert Request(file).image(None).info["max_value"] is None
    for mode in ("RGB", "I;16"):
        with pytest.raises(BadRequest, match=r"would be a guess.*mode 'F' or None"):
            values(file, mode)


def test_integers_that_fit_the_mode_keep_their_values():
    assert values(saved(np.array([[0, 7, 255]], np.int32), "TIFF"), "L") == [[0, 7, 255]]


@pytest.mark.parametrize("array", [np.array([[-1]], "i1"), np.array([[1 << 31]], "u4")])
def test_a_value_whose_sign_would_flip_is_refused(array):
    with pytest.raises(BadRequest, match="Pillow cannot hold"):
        values(tiff(array), "F")


def test_a_deep_fits_is_refused():
    cards = {"SIMPLE": "T", "BITPIX": 16, "NAXIS": 2, "NAXIS1": 5, "NAXIS2": 1}
    header = "".join(f"{key:8}= {value:>20}".ljust(80) for key, value in cards.items()) + "END"
    with pytest.raises(BadRequest, match="FITS of more than 8 bits"):
        values(header.ljust(2880).encode() + DEEP.tobytes().ljust(2880), "F")


def test_the_clear_value_of_16_bits_becomes_alpha():
    file = saved(DEEP, transparency=300)
    assert values(file, "LA") == [[[0, 255], [1, 255], [1, 0], [128, 255], [255, 255]]]


def ordinary(kind, mode):
    image = noise(16, 16)
    if "A" in mode:
        image.putalpha(image.getchannel("R"))
    options = {"transparency": bytes(range(200))} if (kind, mode) == ("PNG", "P") else {}
    return saved(image.convert(mode), kind, **options)


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize(
    ("kind", "stored", "modes"),
    [
        (kind, mode, ["RGB", "RGBA", "L", "1", "P", "F", None])
        for kind, modes in {
            "PNG": ["1", "L", "LA", "P", "RGB", "RGBA"],
            "JPEG": ["L", "RGB", "CMYK"],
            "TIFF": ["1", "P", "RGBA", "CMYK"],
            "GIF": ["P"],
            "BMP": ["RGB"],
            "TGA": ["RGBA"],
            "WEBP": ["RGBA"],
        }.items()
        for mode in modes
    ]
    + [(kind, "RGBA", ["RGBA"]) for kind in ("AVIF", "ICO", "QOI")],
)
def test_an_ordinary_image_is_what_pillow_makes_of_it(kind, stored, modes):
    file = ordinary(kind, stored)
    for mode in modes:
        expected, image = Image.open(io.BytesIO(file)).convert(mode), Request(file).image(mode)
        assert (image.mode, image.tobytes()) == (expected.mode, expected.tobytes())


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_photograph_is_turned_upright_once(kind, orientation):
    file = saved(noise(12, 8), kind, exif=exif(orientation))
    expected, image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))), Request(file).image()
    assert image.tobytes() == expected.tobytes() == ImageOps.exif_transpose(image).tobytes()
    assert image.size == image.info["original_size"] == ((8, 12) if orientation > 4 else (12, 8))
    assert image.getexif().get(0x010F) == (None if kind == "TIFF" else "a maker")


def as_text(tags):
    texts = PngImagePlugin.PngInfo()
    texts.add_text("Raw profile type exif", f"\nexif\n{len(tags)}\n{tags.hex()}\n")
    return texts


@pytest.mark.parametrize(
    ("file", "size"),
    [
        (saved(noise(12, 8), "JPEG", xmp=b'<a tiff:Orientation="6"/>'), (8, 12)),
        (saved(noise(12, 8), pnginfo=as_text(exif(6))), (8, 12)),
        (png(12, 8, after=chunk(b"eXIf", exif(6)[6:])), (8, 12)),
        (saved(noise(12, 8), "JPEG", exif=exif(6)[:20]), (12, 8)),
    ],
    ids=["xmp", "text", "after the pixels", "cut short"],
)
def test_an_orientation_is_found_wherever_it_is_written(file, size):
    assert ImageOps.exif_transpose(Request(file).image()).size == size


@pytest.mark.parametrize(
    ("kind", "orientation", "min_size", "size"),
    [
        ("JPEG", 1, 30, (40, 30)),
        ("JPEG", 1, 31, (80, 60)),
        ("JPEG", 1, 15, (20, 15)),
        ("JPEG", 1, 500, (320, 240)),
        ("JPEG", 6, (30, 40), (30, 40)),
        ("JPEG", 6, (40, 30), (60, 80)),
        ("PNG", 1, 80, (107, 80)),
        ("PNG", 6, (30, 40), (30, 40)),
    ],
)
def test_min_size_reduces_and_never_goes_below(kind, orientation, min_size, size):
    colours = noise(4, 3).resize((320, 240), Image.Resampling.BICUBIC)
    request = Request(saved(colours, kind, exif=exif(orientation)))
    image, full = request.image(min_size=min_size), request.image()
    assert (image.size, image.info["original_size"]) == (size, full.size)
    assert np.abs(np.asarray(image, int) - full.resize(size, Image.Resampling.BOX)).mean() < 4


@pytest.mark.parametrize(
    ("file", "mode", "expected"),
    [
        (saved(np.array([[1000, 3000]] * 2, np.uint16)), "I;16", [[2000]]),
        (saved(np.array([[True, False]] * 2)), "L", [[128]]),
        (saved(Image.new("RGBA", (2, 2), (9, 8, 7, 0))), "RGB", [[[9, 8, 7]]]),
        (saved(Image.new("P", (2, 2), 0)), "P", [[0, 0], [0, 0]]),
    ],
    ids=["16 bits", "1 bit", "clear", "indexes"],
)
def test_reducing_averages_the_real_values(file, mode, expected):
    assert values(file, mode, min_size=1) == expected


def test_a_lossless_jpeg_is_reduced_after_it_is_decoded():
    file = (
        b"\xff\xd8\xff\xc3\0\x0b\x08\0\x40\0\x40\1\1\x11\0"
        + (b"\xff\xc4\0\x14\0\1" + bytes(16))
        + (b"\xff\xda\0\x08\1\1\0\1\0\0" + bytes(64 * 64 // 8) + b"\xff\xd9")
    )
    assert values(file, "L", min_size=2) == [[128, 128], [128, 128]]


@pytest.mark.parametrize("options", [{"mode": "rgb"}, {"min_size": 0}])
def test_a_wrong_argument_is_not_the_callers_fault(options):
    with pytest.raises(ValueError, match="must be"):
        Request(DEEP_FILES["png"]).image(**options)
