"""A handler's own routes, from a worker process to a real client."""

import pytest
import requests

from tests.support.loading import write_handler
from tests.support.server import serving

ORIGIN = "https://app.example.com"
SOURCE = """
class H(Handler):
    inputs, outputs = [Tensor("x", "FP32", [1])], [Tensor("y", "FP32", [1])]

    def predict(self, inputs):
        return inputs["x"] * 2

    @route("/double/{number}", methods=["PUT"])
    def double(self, request):
        return self.infer([[float(request.path_params["number"])]])

    @route("/gone", methods=["DELETE"])
    def gone(self, request):
        return Response(b"", status=204, headers={"X-Why": request.query["why"]})

    @route("/public")
    def public(self, request):
        return Response(b"", headers={"Access-Control-Allow-Origin": "*"})

    @route("/{rest:path}")
    def echo(self, request):
        return [request.method, request.path_params["rest"], request.id]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write_handler(tmp_path_factory.mktemp("routes"), SOURCE).parent
    runtime = {"handler": "handler:H", "parameters": {"worker": "true"}}
    with serving(folder, {"runtime": runtime}, {"NPUSERVE_CORS_ORIGINS": ORIGIN}) as running:
        yield running


def test_a_route_has_any_path_and_method(server):
    assert requests.put(f"{server.url}/double/4").json() == {"y": [[8]]}
    assert requests.patch(f"{server.url}/double/4").status_code == 405
    for rest in "", "v1/models", "é/a b":
        reply = requests.get(f"{server.url}/{rest}", headers={"X-Request-Id": "r1"})
        assert reply.json() == ["GET", rest, "r1"]
    assert requests.head(f"{server.url}/a").ok
    assert requests.get(f"{server.url}/v2/models/m").json()["name"] == "m"


def test_a_callers_text_stays_text_in_a_header(server):
    reply = requests.delete(f"{server.url}/gone", params={"why": "a\r\nSet-Cookie: b=c"})
    assert (reply.status_code, reply.headers["x-why"]) == (204, "a%0D%0ASet-Cookie: b=c")
    assert not reply.cookies


@pytest.mark.parametrize(("path", "allowed"), [("/public", "*"), ("/other", ORIGIN)])
def test_an_origin_is_allowed_once(server, path, allowed):
    reply = requests.get(server.url + path, headers={"Origin": ORIGIN})
    assert reply.headers["access-control-allow-origin"] == allowed


def test_the_workers_traceback_is_logged_once_with_the_id(server):
    assert requests.put(f"{server.url}/double/x", headers={"X-Request-Id": "r2"}).status_code == 500
    (line,) = (line for line in server.log().splitlines() if "Traceback" in line)
    assert "[r2]" in line
