"""Chromium, on a page from another origin than the server's."""

import json
import re
import sys

import pytest

from hack.common import ROOT
from hack.tools import tool
from tests.support.frameworks import sandbox
from tests.support.server import serving

# The browser has a network of its own, where the port is free.
PORT = "3000"
ORIGINS = {
    "named": f"https://app.example.com, HTTP://127.0.0.1:{PORT}/",
    "any": "*",
    "another": "http://127.0.0.1:3001",
    "unset": "",
}

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What the page's calls got, for each setting."""
    output = tmp_path_factory.mktemp("browser") / "seen.json"
    visit = ROOT / "tests/support/clients/browser/visit.py"
    command = [sys.executable, visit, tool("chromium"), PORT, output, *ORIGINS.values()]
    with sandbox(command, {"PYTHONPATH": str(ROOT)}) as browser:
        assert browser.process.wait(timeout=300) == 0, browser.log
    return dict(zip(ORIGINS, json.loads(output.read_text()), strict=True))


@pytest.fixture(params=["named", "any"])
def allowed(seen, request):
    return seen[request.param]


def test_a_page_uploads_an_image_in_a_form(allowed):
    assert allowed["upload"]["body"] == {"colour": [20, 40, 60]}
    assert re.fullmatch("[0-9a-f]{32}", allowed["upload"]["headers"]["x-request-id"])


def test_a_page_sends_tensors_with_the_key_and_its_own_id(allowed):
    for reply in allowed["infer"], allowed["again"]:
        assert reply["body"]["outputs"][0]["data"] == [2, 5]
        assert reply["headers"]["x-request-id"] == "from-the-page"


def test_a_page_reads_why_it_was_refused(allowed):
    wrong, keyless = allowed["wrong"], allowed["keyless"]

    assert (wrong["status"], keyless["status"]) == (400, 401)
    assert "'z'" in wrong["body"]["error"]
    assert "API key" in keyless["body"]["error"]
    assert wrong["headers"]["x-request-id"] == "from-the-page"


def test_a_page_calls_a_handlers_own_route_and_a_probe(allowed):
    assert (allowed["put"]["status"], allowed["put"]["headers"]["location"]) == (201, "/notes/a")
    assert allowed["health"]["body"] == {"ready": True}


@pytest.mark.parametrize("setting", ["another", "unset"])
def test_a_page_that_was_not_allowed_reads_nothing(seen, setting):
    assert seen[setting] == dict.fromkeys(seen["any"], "TypeError: Failed to fetch")


@pytest.mark.parametrize("value", ["app.example.com", "https://app.example.com/page"])
def test_what_is_no_origin_is_refused_by_name(model, value):
    with serving(
        model.folder, model.spec(), {"NPUSERVE_CORS_ORIGINS": value}, wait=False
    ) as server:
        assert server.process.wait(180) == 1
        assert f"NPUSERVE_CORS_ORIGINS: '{value}' is not an origin" in server.log()
