"""A caller sees the same of the built-in server, whether or not the activator stands between."""

import grpc
import pytest
import requests
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from tests.support.activator import HOST, running_activator
from tests.support.doubler import BEARER, INFER, LOCKED, document, doubler

pytestmark = pytest.mark.xdist_group("activator and server")

ORIGIN = "https://app.example"
CALLER = {"x-request-id": "mine", "origin": ORIGIN}
PREFLIGHT = {"access-control-request-method": "PUT"}


@pytest.fixture(scope="module")
def server():
    with doubler("Notebook", LOCKED | {"NPUSERVE_CORS_ORIGINS": ORIGIN}) as running:
        yield running


@pytest.fixture(scope="module")
def activator():
    with running_activator() as running:
        yield running


@pytest.fixture
def port(activator):
    route = {"needs_api_key": True, "is_builtin": True, "has_handler": True}
    return activator.add(wake_timeout=30, cors_origins=[ORIGIN], **route)


def seen(address, method, path, headers, **body):
    url = f"http://{address}{path}"
    answer = requests.request(method, url, headers=CALLER | headers, timeout=60, **body)
    of_the_hop = {"date", "server", "connection", "content-length", "content-type"}
    kept = {name: value for name, value in answer.headers.lower_items() if name not in of_the_hop}
    is_json = answer.content and "json" in answer.headers.get("Content-Type", "")
    return answer.status_code, kept, answer.json() if is_json else answer.content


@pytest.mark.parametrize(
    ("method", "path", "headers"),
    [
        ("GET", "/v2/health/live", {}),
        ("HEAD", "/v2/health/ready", {}),
        ("GET", "/v2/models/m/versions/1/ready", {}),
        ("GET", "/v1/models/m", {}),
        ("GET", "/v1/models/m/versions/1", {}),
        ("OPTIONS", "/notes/a", PREFLIGHT),
        ("OPTIONS", "/notes/a", PREFLIGHT | {"origin": "https://other.example"}),
    ],
)
def test_a_probe_is_answered_as_the_server_would(activator, server, port, method, path, headers):
    assert seen(f"{HOST}:{port}", method, path, headers) == seen(server.http, method, path, headers)
    assert activator.demand(port)["requests"] == 0


def test_http_passes_unchanged(activator, server, port):
    activator.wake(port, server.http)
    for method, path, body, status in [
        ("POST", INFER, {"json": document([1.5] * 50_000)}, 200),
        ("POST", INFER, {"data": "{"}, 400),
        ("POST", "/v1/models/m:predict", {"json": {"instances": [[1, 2]]}}, 200),
        ("GET", "/", {}, 200),
        ("HEAD", "/", {}, 200),
        ("PUT", "/notes/caf%C3%A9", {"data": "text"}, 201),
        ("GET", "/double/1/2?q=a%20b", {}, 200),
        ("PATCH", "/notes/a", {}, 405),
    ]:
        direct = seen(server.http, method, path, BEARER, **body)
        assert direct[0] == status, direct
        assert seen(f"{HOST}:{port}", method, path, BEARER, **body) == direct


def test_grpc_errors_and_reflection_pass_unchanged(activator, server, port):
    activator.wake(port, server.http, server.grpc)
    options = {"metadata": tuple((BEARER | CALLER).items()), "timeout": 60}
    outcomes = []
    for address in server.grpc, f"{HOST}:{port + 1}":
        with grpc.insecure_channel(address) as channel:
            infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
            error = infer.future(b"", **options).exception()
            reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
            question = reflection_pb2.ServerReflectionRequest(list_services="")
            (services,) = reflect(iter([question]), **options)
            assert dict(error.trailing_metadata())["x-request-id"] == "mine"
            outcomes.append((error.code(), error.details(), services))
    assert outcomes[0] == outcomes[1]
