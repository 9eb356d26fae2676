"""Forms, and the bodies in which `Request.image` finds an image."""

import base64
import json
from urllib.parse import urlencode

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuserve_runtime import BadRequest, File, Request, decode_images
from tests.support.image_files import FORM, form, noise, saved

PICTURE = noise(9, 7)
PNG, OTHER = saved(PICTURE), saved(noise(3, 2))
TEXT = base64.b64encode(PNG).decode()
URL = f"data:image/png;base64,{TEXT}"
# What curl sends unless it is told otherwise.
CURL = {"content-type": "application/x-www-form-urlencoded"}
PHOTO = 'name="photo"; filename="a.png"', PNG


def as_json(value):
    return json.dumps(value).encode()


BODIES = {
    "bare": (PNG, CURL),
    "bare under a wrong type": (PNG, FORM),
    "form": (form(('name="make"', b"BMW"), PHOTO, ('name="m"; filename="m.json"', b"{}")), FORM),
    "form with LF": (
        b"--edge\nContent-Disposition: form-data; name=a\n\n" + PNG + b"\n--edge--",
        FORM,
    ),
    "form with a preamble": (b"hello\r\n" + form(PHOTO), FORM),
    "no filename": (form(('name="a"', PNG), ('name="b"', b"1")), FORM),
    "empty file input": (form(('name="b"; filename=""', b""), PHOTO), FORM),
    "text in a form": (form(('name="a"', URL.encode()), ('name="b"', b"1")), FORM),
    "encoded part": (form(("name=a\r\nContent-Transfer-Encoding: base64", TEXT.encode())), FORM),
    "base64": (TEXT.encode(), CURL),
    "base64 in lines": (base64.encodebytes(PNG).replace(b"\n", b"\r\n"), {}),
    "url-safe": (base64.urlsafe_b64encode(PNG).rstrip(b"="), {}),
    "utf-16": (TEXT.encode("utf-16"), {}),
    "data url": (URL.encode(), CURL),
    "json string": (as_json(TEXT), {}),
    "json object": (as_json({"id": "a" * 40, "top": 3, "image": URL}), CURL),
    "nested json": (as_json({"instances": [{"b64": TEXT}]}).replace(b"/", b"\\/"), {}),
    "json with a mark": (json.dumps({"image": TEXT}).encode("utf-8-sig"), {}),
    "url-encoded": (urlencode({"top": 3, "image": URL}).encode(), CURL),
    "curl -d": (f"image={TEXT}".encode(), CURL),
}


@pytest.mark.parametrize(("body", "headers"), BODIES.values(), ids=BODIES)
def test_the_image_is_found_in_every_kind_of_body(body, headers):
    assert Request(body, headers).image().tobytes() == PICTURE.tobytes()


def test_a_large_text_is_read_across_its_steps():
    picture = noise(700, 700)
    text = base64.encodebytes(saved(picture, "BMP"))
    for body in (text, urlencode({"image": text}).encode()):
        assert Request(body, CURL).image().tobytes() == picture.tobytes()


def test_a_tensor_may_hold_base64():
    images = decode_images(np.array([TEXT.encode(), URL.encode()], object))
    assert [image.tobytes() for image in images] == [PICTURE.tobytes()] * 2


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (form(PHOTO, ('name="mask"; filename="b.png"', OTHER)), FORM),
        (as_json({"photo": {"b64": TEXT}, "mask": base64.b64encode(OTHER).decode()}), {}),
    ],
    ids=["form", "json"],
)
def test_one_of_several_images_must_be_named(body, headers):
    request = Request(body, headers)
    with pytest.raises(BadRequest, match=r"2 possible images.*'mask'.*image\(field=\.\.\.\)"):
        request.image()
    assert (request.image(field="photo").size, request.image(field="mask").size) == ((9, 7), (3, 2))
    with pytest.raises(BadRequest, match=r"no field 'other'; it has .*'mask'"):
        request.image(field="other")


def test_a_bare_image_has_no_fields():
    with pytest.raises(BadRequest, match="must be a form or a JSON object with the field 'left'"):
        Request(PNG).image(field="left")


REFUSED = {
    "no boundary": (form(PHOTO), {"content-type": "multipart/form-data"}, "needs a boundary"),
    "other boundary": (form(PHOTO).replace(b"edge", b"rim"), FORM, "not have the boundary"),
    "no type": (form(PHOTO), CURL, "is a multipart form, but its Content-Type"),
    "cut short": (form(PHOTO)[:-12], FORM, "form is cut short"),
    "no name": (form(('filename="a"', PNG)), FORM, "with a name"),
    "no image": (form(('name="a"', b"1"), ('name="b"', b"2")), FORM, "no image; it has 'a', 'b'"),
    "wrong file": (form(('name="a"; filename="a"', b"%PDF")), FORM, "field 'a' is not an image"),
    "damaged second": (
        form(PHOTO, ("name=b\r\nContent-Type: image/png", b"?")),
        FORM,
        "2 possible",
    ),
    "parts": (form(*[("name=a", b"")] * 10_001), FORM, "limit of 10000 parts"),
    "false boundaries": (b"\n--edgeX" * 20_000, FORM, "limit of 10000 parts"),
    "header": (form((f'name="{"a" * 9000}"', b"")), FORM, "limit of 8 KiB"),
    "headers": (form(*[(f"name={'a' * 8000}", b"")] * 300), FORM, "2 MiB in all"),
    "fields": (b"a=1&" * 10_001, CURL, "limit of 10000 fields"),
    "values": (b"[" + b"[]," * 60_000 + b"0]", {}, "limit of 100000 values"),
    "json escapes": (b'"' + b"\\/" * 5_000_001 + b'"', {}, "limit of 5000000 escapes"),
    "form escapes": (b"a=" + b"%" * 5_000_001, CURL, "limit of 5000000 escapes"),
    "depth": (b"[" * 50_000, {}, "not JSON"),
    "repeated key": (f'{{"a": "{TEXT}", "a": "{TEXT}"}}'.encode(), {}, "2 possible images"),
    "bad base64": (f"{TEXT[:40]}!{TEXT[40:]}".encode(), {}, "not valid base64"),
    "link": (as_json({"image": "https://example.com/a.png"}), {}, "does not fetch"),
    "empty": (b"", {}, "is empty"),
    "short": (b"a", {}, "not an image"),
}


@pytest.mark.parametrize(("body", "headers", "expected"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_its_cause(body, headers, expected):
    with pytest.raises(BadRequest, match=expected):
        Request(body, headers).image()


def test_files_and_plain_fields_are_read_by_name():
    body = form(
        ('name="photo"; filename="a.png"\r\nContent-Type: image/png', PNG),
        ('name="note"', "café".encode()),
        ('name="old"\r\nContent-Type: text/plain; charset=ISO-8859-1', b"caf\xe9"),
        ('name="tag"', b"a"),
        ('name="tag"', b""),
    )
    files, fields = Request(body, FORM).files(), Request(body, FORM).form()
    assert files == {"photo": File(PNG, "a.png", "image/png")}
    assert files["photo"].image("L").size == (9, 7)
    assert (fields["note"], fields["old"], fields.getlist("tag")) == ("café", "café", ["a", ""])
    assert (fields.get("top", "3"), "top" in fields, "tag" in fields) == ("3", False, True)
    with pytest.raises(BadRequest, match=r"^the form has no file named 'note'; it has 'photo'$"):
        files["note"]
    with pytest.raises(BadRequest, match="2 fields named 'tag'"):
        fields["tag"]


def test_a_url_encoded_form_has_fields_and_no_files():
    request = Request(b"a=caf%C3%A9+au+lait&b=", CURL)
    assert request.form() == {"a": "café au lait", "b": ""}
    with pytest.raises(BadRequest, match="must be sent as multipart/form-data"):
        request.files()
    with pytest.raises(BadRequest, match="'a' is not text in 'utf-8'"):
        Request(b"a=%FF", CURL).form()


@pytest.mark.parametrize(
    ("written", "filename"),
    [
        ('filename="写真; 1.png"', "写真; 1.png"),
        ('filename="a%22b 100%25.png"', 'a"b 100%25.png'),
        (r'filename="a\"b.png"', 'a"b.png'),
        (r'filename="C:\photos\a.png"', r"C:\photos\a.png"),
        ("filename*=utf-8''caf%C3%A9.png; filename=cafe.png", "café.png"),
        ("\r\n FILENAME=a.png", "a.png"),
    ],
)
def test_a_filename_is_read_as_each_client_writes_it(written, filename):
    assert Request(form((f"name=a; {written}", b"1")), FORM).files()["a"].filename == filename


PIECES = st.sampled_from([b"\r", b"\n", b"\r\n", b"--", b"--edgeX", b"\0", b"a"])


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(PIECES).map(b"".join), max_size=4))
def test_a_file_keeps_every_byte(contents):
    body = form(*[('name="a"; filename="a"', content) for content in contents])
    assert [file.body for file in Request(body, FORM).files().getlist("a")] == contents
