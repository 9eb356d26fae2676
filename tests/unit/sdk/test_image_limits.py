"""What one image, and all images at once, may cost."""

import random
import struct
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from PIL import Image, ImageFile

from npuserve_runtime import BadRequest, Request, decode_images, sdk
from npuserve_runtime.models.instance_settings import InstanceSettings
from npuserve_runtime.sdk.errors import Busy
from npuserve_runtime.sdk.images import memory
from tests.support.image_files import FORM, chunk, form, grey_jpeg, noise, png, saved, tiff

FOUR_MIB = png(1024, 1024, 8, 2)


@pytest.fixture
def small_budget(monkeypatch):
    """One request may hold three of FOUR_MIB, and nothing that large fits beside it."""
    monkeypatch.setattr(memory, "BUDGET", memory.Budget(18 << 20))


def with_scans(count):
    file = saved(noise(16, 16), "JPEG", progressive=True)
    return file[:-2] + file[file.rindex(b"\xff\xda") : -2] * count + file[-2:]


def huge_gif():
    file = saved(noise(1, 1), "GIF")
    return file[:6] + struct.pack("<HH", 60000, 60000) + file[10:]


def huge_webp():
    file = saved(noise(1, 1), "WEBP", lossless=True)
    return file[:21] + struct.pack("<I", 8999 | 8999 << 14) + file[25:]


def huge_jpeg_2000():
    file = saved(noise(1, 1), "JPEG2000", no_jp2=True)
    return file[:8] + struct.pack(">6I", 12000, 12000, 0, 0, 12000, 12000) + file[32:]


ONE_PIXEL = np.zeros((1, 1), np.uint8)
REFUSED = {
    "pixels": (png(20000, 20000, rows=b""), "limit for PNG is 175 megapixels"),
    "side": (png(1, 100_000, rows=b""), "65535 pixels a side"),
    "converted": (png(13000, 13000, rows=b""), r"need 80\d MiB.* limit is 512 MiB.*min_size"),
    "jpeg": (grey_jpeg(17000, 17000)[:999], "limit for JPEG is 250 megapixels"),
    "jpeg in full": (grey_jpeg(16320, 12240)[:999], "limit is 512 MiB"),
    "scans": (with_scans(300), "limit of 256 scans"),
    "gif": (huge_gif(), "175 megapixels"),
    "webp": (huge_webp(), "limit is 512 MiB"),
    "jpeg 2000": (huge_jpeg_2000(), "limits .*384 MiB"),
    "icon": (
        struct.pack("<3H4B2H2I", 0, 1, 1, 16, 16, 0, 0, 1, 32, 99, 22)
        + png(13000, 13000, 8, 2, b""),
        "limits .*384 MiB",
    ),
    "tiff": (tiff(ONE_PIXEL, tags={256: [60000], 257: [60000]}), "175 megapixels"),
    "tile": (tiff(ONE_PIXEL, True, tags={322: [32768], 323: [32768]}), "175 megapixels"),
    "chunks": (png(1, 1, after=chunk(b"abCd", b"") * 151_000), "limit of 300000 reads"),
    "eps": (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "EPS is not accepted"),
    "doubles": (tiff(np.zeros((1, 1))), "TIFF is damaged, or of a kind that Pillow does not read"),
}


@pytest.mark.parametrize(("file", "expected"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_its_limit(file, expected):
    with pytest.raises(BadRequest, match=expected):
        Request(file).image()


def test_a_phones_200_megapixels_are_decoded_reduced():
    image = Request(grey_jpeg(16320, 12240)).image(min_size=224)
    assert (image.size, image.info["original_size"]) == ((340, 255), (16320, 12240))
    assert image.getextrema() == ((128, 128),) * 3


def test_a_progressive_jpeg_needs_its_memory_even_when_reduced(small_budget):
    image = Image.new("L", (3000, 3000))
    assert Request(saved(image, "JPEG")).image(min_size=375).size == (375, 375)
    with pytest.raises(BadRequest, match="limit is 14 MiB"):
        Request(saved(image, "JPEG", progressive=True)).image(min_size=375)


def test_the_video_after_a_motion_photo_is_not_taken_for_scans():
    assert Request(with_scans(0) + b"\xff\xda".ljust(1000) * 1000).image().size == (16, 16)


@pytest.mark.parametrize(("kind", "disposal"), [("GIF", 2), ("PNG", 1), ("WEBP", 0), ("TIFF", 0)])
def test_only_the_first_frame_is_decoded(kind, disposal, monkeypatch):
    first, *rest = (Image.new("RGB", (8, 8), (value, 0, 0)) for value in (200, 100, 0))
    file = saved(first, kind, save_all=True, append_images=rest, disposal=disposal, lossless=True)
    # With this, Pillow would prepare the second frame before any limit is checked.
    monkeypatch.delattr(Image.core, "fill")
    assert Request(file).image().getpixel((0, 0)) == (200, 0, 0)


def test_a_tiff_with_large_tags_is_still_read():
    file = saved(np.array([[1, 2]], np.uint16), "TIFF", description="x" * 300_000)
    assert np.asarray(Request(file).image(None)).tolist() == [[1, 2]]


def test_a_plugin_that_the_handler_registers_is_used(monkeypatch):
    class Dot(ImageFile.ImageFile):
        format = "DOT"

        def _open(self):
            self._mode, self._size = "L", (1, 1)
            self.tile = [ImageFile._Tile("raw", (0, 0, 1, 1), 3, "L")]

    Image.init()
    monkeypatch.setitem(Image.OPEN, "DOT", (Dot, lambda start: start[:3] == b"DOT"))
    assert Request(b"DOT\x07").image().getpixel((0, 0)) == (7, 7, 7)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "WEBP"])
def test_a_damaged_file_gives_an_image_or_a_refusal_and_its_memory_back(kind, small_budget):
    whole, chance, refused = saved(noise(8, 8), kind), random.Random(0), 0
    for _ in range(200):
        file = bytearray(whole)
        file[chance.randrange(12, min(len(file), 200))] = chance.randrange(256)
        try:
            Request(bytes(file[: chance.choice([None, len(file) // 2])])).image(min_size=2)
        except BadRequest:
            refused += 1
    assert 0 < refused < 200
    assert len(decode_images(np.array([FOUR_MIB] * 3, object))) == 3


def test_one_requests_images_share_its_limit(small_budget):
    tensor = np.array([FOUR_MIB] * 4, object)
    with pytest.raises(BadRequest, match="limit is 14 MiB"):
        decode_images(tensor)
    assert [image.size for image in decode_images(tensor, min_size=128)] == [(128, 128)] * 4

    files = Request(form(*[('name="a"; filename="a"', FOUR_MIB)] * 4), FORM).files().getlist("a")
    assert [file.image().width for file in files] == [1024] * 4
    with pytest.raises(BadRequest, match="limit is 14 MiB"):
        [file.image() for file in files]


@pytest.mark.parametrize("gone", ["image", "request"])
def test_an_image_counts_until_it_or_its_request_is_gone(small_budget, gone):
    held = {"request": Request(FOUR_MIB)}
    held["image"] = held["request"].image()
    with ThreadPoolExecutor(2) as pool:
        large = pool.submit(lambda: Request(FOUR_MIB).image().size)
        assert pool.submit(lambda: Request(png(8, 8)).image().size).result(30) == (8, 8)
        assert wait([large], timeout=0.2).not_done
        del held[gone]
        assert large.result(30) == (1024, 1024)


def test_requests_that_each_hold_an_image_and_want_more_all_finish(small_budget):
    one_mib, threads = png(512, 512, 8, 2), 4
    each_holds_one = threading.Barrier(threads)

    def handle(_):
        request = Request(one_mib)
        first = request.image()
        each_holds_one.wait(30)
        return len([first, *decode_images(np.array([FOUR_MIB] * 3, object))])

    with ThreadPoolExecutor(threads) as pool:
        assert list(pool.map(handle, range(threads))) == [4] * threads


def test_a_handler_may_keep_the_images_of_past_requests(small_budget):
    with_file = form(('name="a"; filename="a"', FOUR_MIB))
    gallery = []
    for _ in range(4):
        gallery.append(Request(FOUR_MIB).image())
        gallery.append(Request(with_file, FORM).files()["a"].image())
        gallery += decode_images(np.array([FOUR_MIB], object))
    assert [image.width for image in gallery] == [1024] * 12


def test_a_request_may_decode_its_images_in_several_threads(small_budget):
    tensor = np.array([[FOUR_MIB]] * 3, object)
    each_holds_one = threading.Barrier(len(tensor))

    def decode(row):
        (image,) = decode_images(row)
        each_holds_one.wait(30)
        return image.width

    with ThreadPoolExecutor(len(tensor)) as pool:
        assert list(pool.map(decode, tensor)) == [1024] * 3


def test_waiting_for_an_image_that_is_never_freed_ends(small_budget, monkeypatch):
    monkeypatch.setattr(memory, "_LONGEST_WAIT_SECONDS", 0)
    request = Request(FOUR_MIB)
    kept = request.image()
    with ThreadPoolExecutor(1) as pool, pytest.raises(Busy, match="NPUSERVE_IMAGE_MEMORY_MIB"):
        pool.submit(Request(FOUR_MIB).image).result(30)
    assert kept.size == (1024, 1024)


def test_a_refusal_comes_before_the_step_is_taken_to_hang():
    hang_timeout = InstanceSettings.from_parameters({}, python=None).hang_timeout
    assert hang_timeout >= memory._LONGEST_WAIT_SECONDS + sdk.pipeline._MAX_DECODING_SECONDS


def test_a_tensor_of_images_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(sdk.pipeline, "_MAX_DECODING_SECONDS", -1)
    with pytest.raises(BadRequest, match="2 images take more than the limit"):
        decode_images(np.array([FOUR_MIB] * 2, object))
