"""Images and forms from real clients, and the memory that they take in a real server."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import aiohttp
import httpx
import pytest
import requests

from tests.support.image_files import chunk, exif, noise, png, saved
from tests.support.loading import old_python, write_handler
from tests.support.server import serving

HANDLER = """
class H(Handler):
    inputs = [Tensor("x", "FP32", [1])]
    outputs = [Tensor("y", "FP32", [1])]

    def preprocess(self, request):
        if "form" in request.query:
            file = request.files()["photo"]
            request.state.update(request.form(), filename=file.filename, bytes=len(file.body))
        if "unopened" not in request.query:
            image = request.image()
            request.state["size"] = image.size
            time.sleep(float(request.query.get("hold", 0)))
        return [[0]]

    def predict(self, inputs):
        return inputs["x"]

    def postprocess(self, outputs, request):
        return request.state
"""
PHOTO, FILENAME, NOTE = saved(noise(9, 7), "JPEG"), 'café "写真".jpg', "naïve; 猫"
UNOPENED = {"note": NOTE, "filename": FILENAME, "bytes": len(PHOTO)}
EXPECTED = UNOPENED | {"size": [9, 7]}


def serve(folder, env=None, **runtime):
    write_handler(folder, HANDLER)
    return serving(folder, {"runtime": {"handler": "handler:H", **runtime}}, env)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("images")) as server:
        yield f"{server.url}/?form"


@pytest.mark.parametrize("client", [requests, httpx], ids=["requests", "httpx"])
def test_files_from_python(url, client):
    reply = client.post(url, files={"photo": (FILENAME, PHOTO)}, data={"note": NOTE})
    assert reply.json() == EXPECTED


def test_a_form_from_curl(url, tmp_path):
    (tmp_path / FILENAME).write_bytes(PHOTO)
    command = ["curl", "-sS", "-F", f"photo=@{FILENAME}", "--form-string", f"note={NOTE}", url]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == EXPECTED


# By default it escapes a name as if for a URL, which no server can tell from a name with a %.
@pytest.mark.parametrize(
    ("options", "filename"), [({}, quote(FILENAME, safe='"')), ({"quote_fields": False}, FILENAME)]
)
async def test_form_data_from_aiohttp(url, options, filename):
    form = aiohttp.FormData({"note": NOTE}, **options)
    form.add_field("photo", PHOTO, filename=FILENAME)
    async with aiohttp.request("POST", url, data=form) as reply:
        assert await reply.json() == EXPECTED | {"filename": filename}


def test_a_worker_with_only_numpy_reads_a_form(tmp_path):
    with serve(tmp_path, python=old_python()) as server:
        url, note = f"{server.url}/?form&unopened", {"note": NOTE}
        assert requests.post(url, note, files={"photo": (FILENAME, PHOTO)}).json() == UNOPENED
        refused = requests.post(url, note, files={"other": PHOTO})
    assert refused.status_code == 400
    assert refused.json()["error"] == "the form has no file named 'photo'; it has 'other'"


CROWDED = """
from npuserve_runtime import BadRequest, Request
from npuserve_runtime.sdk.images import memory

memory._LONGEST_WAIT_SECONDS = 0

class H(Handler):
    inputs = [Tensor("x", "BYTES", [1])]
    outputs = [Tensor("y", "FP32", [1])]

    def load(self):
        self.others = [Request(file.read_bytes()) for file in self.directory.glob("*.png")]
        self.images = [other.image() for other in self.others]

    def width(self, file):
        try:
            return Request(file).image().width
        except BadRequest:
            return 0

    def preprocess(self, request):
        if "early" in request.query:
            self.width(request.body)
        return [[request.body]]

    def predict(self, inputs):
        return [[self.width(file)] for file in inputs["x"].flat]
"""


@pytest.mark.parametrize("worker", ["false", "true"])
def test_a_lack_of_image_memory_is_a_503_and_never_a_bad_image(tmp_path, worker):
    large = png(1024, 1024, 8, 2)
    for name in "abc":
        (tmp_path / f"{name}.png").write_bytes(large)
    write_handler(tmp_path, CROWDED)
    spec = {"runtime": {"handler": "handler:H", "parameters": {"worker": worker}}}
    with serving(tmp_path, spec, {"NPUSERVE_IMAGE_MEMORY_MIB": "18"}) as server:
        for query in "", "?early":
            reply = requests.post(f"{server.url}/{query}", large, timeout=60)
            assert reply.status_code == 503, reply.text
            assert "NPUSERVE_IMAGE_MEMORY_MIB" in reply.json()["error"]
        assert requests.post(server.url, PHOTO, timeout=60).json() == {"y": [[9]]}


def test_many_images_at_once_stay_within_the_budget(tmp_path):
    """Five at once would take 330 MiB, each of them twice while it is turned."""
    budget, slack = 100, 64
    large = png(3500, 2500, 8, 2, before=chunk(b"eXIf", exif(6)[6:]))

    def mib(field):
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) >> 10

    def send(image):
        return requests.post(f"{server.url}/?hold=0.1", image, timeout=120).status_code

    # With a heap for each thread, what glibc keeps would depend on the number of cores.
    env = {"NPUSERVE_IMAGE_MEMORY_MIB": str(budget), "MALLOC_ARENA_MAX": "1"}
    with serve(tmp_path, env) as server:
        assert send(PHOTO) == 200
        before = mib("VmRSS")
        with ThreadPoolExecutor(12) as pool:
            statuses = list(pool.map(send, [large, large, png(13000, 13000, rows=b"")] * 4))
        assert statuses == [200, 200, 400] * 4
        assert mib("VmHWM") - before < budget + slack
