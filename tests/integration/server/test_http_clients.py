"""requests, httpx and aiohttp as they come: compression, forms, and a handler's own routes."""

import asyncio
import io
import json

import aiohttp
import httpx
import numpy as np
import pytest
import requests
import tritonclient.http
from PIL import Image

from tests.support.doubler import BEARER, INFER, LOCKED, document, doubler

SMALL = np.zeros(4, np.float32)
FLOATS = np.random.default_rng(0).random(50_000, np.float32)
MASK = np.repeat(np.float32([0, 1, 0, 3]), 25_000)


def with_requests(url, body, headers):
    response = requests.post(url, json=body, headers=headers)
    return response.request.headers, response.headers, response.content


def with_httpx(url, body, headers):
    response = httpx.post(url, json=body, headers=headers, timeout=60)
    return response.request.headers, response.headers, response.content


def with_aiohttp(url, body, headers):
    async def post():
        async with aiohttp.request("POST", url, json=body, headers=headers) as response:
            return response.request_info.headers, response.headers, await response.read()

    return asyncio.run(post())


@pytest.fixture(scope="module")
def server():
    with doubler("Notebook", LOCKED) as server:
        yield server


@pytest.fixture
def client(server):
    """It keeps one connection, which a stray byte after a reply would break."""
    with httpx.Client(base_url=server.url, headers=BEARER, timeout=60) as client:
        yield client


@pytest.mark.parametrize("post", [with_requests, with_httpx, with_aiohttp])
@pytest.mark.parametrize(
    ("row", "by_default"),
    [(SMALL, None), (FLOATS, None), (MASK, "gzip")],
    ids=["small", "floats", "mask"],
)
def test_a_reply_is_compressed_only_if_that_pays_or_is_demanded(server, post, row, by_default):
    demand = {"Accept-Encoding": "gzip, identity;q=0"}
    for headers, encoding in (BEARER, by_default), (BEARER | demand, "gzip"):
        sent, received, body = post(server.url + INFER, document(row.tolist()), headers)

        assert "gzip" in sent["Accept-Encoding"]
        assert received.get("Content-Encoding") == encoding
        np.testing.assert_array_equal(np.float32(json.loads(body)["outputs"][0]["data"]), row * 2)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
@pytest.mark.parametrize("row", [SMALL, MASK], ids=["small", "mask"])
def test_tritonclient_reads_the_reply_whichever_compression_it_asks_for(server, algorithm, row):
    tensor = tritonclient.http.InferInput("x", [1, row.size], "FP32").set_data_from_numpy(row[None])
    with tritonclient.http.InferenceServerClient(server.http) as client:
        result = client.infer(
            "m", [tensor], headers=dict(BEARER), response_compression_algorithm=algorithm
        )

    np.testing.assert_array_equal(result.as_numpy("y"), [row * 2])


def test_each_clients_form_reaches_the_handler_as_an_image(server):
    Image.new("RGB", (2, 2), (10, 20, 30)).save(file := io.BytesIO(), "PNG")

    async def with_form_data():
        form = aiohttp.FormData()
        form.add_field("photo", file.getvalue(), filename="photo.png")
        async with aiohttp.request("POST", server.url, data=form, headers=BEARER) as response:
            return await response.json()

    answers = [
        each.post(server.url, files={"photo": file.getvalue()}, headers=BEARER).json()
        for each in (requests, httpx)
    ]
    assert [*answers, asyncio.run(with_form_data())] == [{"colour": [20, 40, 60]}] * 3


def test_each_method_of_a_path_reaches_its_own_route(client):
    path = "/notes/café au lait"

    written = client.put(path, content="hot")
    assert (written.status_code, written.json()) == (201, {"name": "café au lait"})
    assert written.headers["location"] == "/notes/caf%C3%A9 au lait"
    head = client.head(path)
    assert (head.status_code, head.headers["content-length"], head.content) == (200, "3", b"")
    assert client.get(path).text == "hot"
    deleted = client.delete(path)
    assert (deleted.status_code, deleted.headers.get("content-length")) == (204, None)
    gone = client.get(path)
    assert (gone.status_code, gone.json()) == (404, {"error": "no such note"})


@pytest.mark.parametrize(
    ("path", "allowed"), [("/notes/a", "DELETE, GET, HEAD, PUT"), ("/", "GET, HEAD, POST")]
)
def test_another_method_is_told_which_are_allowed(client, path, allowed):
    response = client.patch(path, content="cold")

    assert (response.status_code, response.headers["allow"]) == (405, allowed)
    assert client.get("/notes/a/b").status_code == 404


def test_a_route_gets_its_path_query_and_id_and_calls_the_model(client):
    response = client.get("/double/1/2.5", params={"unit": "°C"})

    expected = {"doubled": [2, 5], "id": response.headers["x-request-id"], "unit": "°C"}
    assert response.json() == expected


def test_a_handlers_root_replaces_the_probe_for_a_caller_with_the_key(server, client):
    response = client.get("/")

    assert (response.text, response.headers["content-type"]) == ("<h1>Notes</h1>", "text/html")
    assert httpx.get(server.url).json()["ready"] is True


@pytest.mark.parametrize(
    ("method", "path"), [("POST", "/"), ("PUT", "/notes/a"), ("PATCH", "/notes/a"), ("GET", "/no")]
)
def test_without_the_key_no_route_answers_or_shows_that_it_exists(server, method, path):
    response = httpx.request(method, server.url + path)

    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert "allow" not in response.headers
