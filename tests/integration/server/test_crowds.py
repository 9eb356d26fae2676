"""More connections and calls than the server keeps, none of which has a body to count."""

import contextlib
import http.client
import json
import resource
import select

import grpc
import pytest
import requests
from tritonclient.grpc import service_pb2, service_pb2_grpc

from npuserve_runtime.open_files import raise_open_file_limit
from npuserve_runtime.protocol.grpc_framing import frame
from tests.integration.server.test_stalls import (
    WIDE,
    WIDE_SPEC,
    Http2,
    connect,
    head,
    message,
    settled,
)
from tests.support.gated_model import GatedModel, document, post
from tests.support.server import serving, wait_for

FEW = {"NPUSERVE_MAX_CONNECTIONS": "20", "NPUSERVE_TRANSFER_TIMEOUT": "0"}
REFUSAL = "limit of 16 unanswered requests and open streams (NPUSERVE_MAX_CONNECTIONS)"
HEALTH = "/grpc.health.v1.Health/Check"


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    return GatedModel(tmp_path_factory.mktemp("gated"))


@pytest.fixture(scope="module")
def server(gated):
    with serving(gated.folder, gated.spec(), FEW) as server:
        assert post(server, 1).ok
        yield server


@pytest.fixture
def keep():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


def is_live(server):
    return requests.get(f"{server.url}/v2/health/live", timeout=60).ok


def is_closed(connection):
    poll = select.poll()
    poll.register(connection, select.POLLRDHUP)
    return bool(poll.poll(0))


def waiting_post(server):
    body = json.dumps(document(1)).encode()
    return connect(server.http, head(len(body)) + body)


@pytest.mark.parametrize("port", ["http", "grpc"])
def test_idle_connections_give_way_but_requests_do_not(server, gated, pool, keep, port):
    held = gated.occupy(server, pool)
    calls = [Http2(server, frame(message(2)), split=split) for split in (False, True)]
    handled = pool.submit(requests.post, server.url, json=3, timeout=60)
    wait_for(lambda: server.metric("npuserve_requests_in_flight") == 4)

    idle = [keep(connect(getattr(server, port))) for _ in range(60)]
    wait_for(lambda: all(map(is_closed, idle[:44])))
    assert not any(map(is_closed, idle[-10:]))
    assert is_live(server)
    gated.open_gate()

    assert held.result().ok
    assert handled.result().json() == {"double": 6}
    assert [call.outcome() for call in calls] == [(0, "")] * 2
    assert "at the limit of 20 connections (NPUSERVE_MAX_CONNECTIONS)" in server.log()
    settled(server)


def test_a_connection_in_use_outlasts_newer_ones_that_are_silent(server, keep):
    client = keep(contextlib.closing(http.client.HTTPConnection(server.http, timeout=60)))
    for _ in range(60):
        client.request("GET", "/v2/health/live")
        assert json.load(client.getresponse()) == {"live": True}
        keep(connect(server.http))


def test_probes_pass_when_every_connection_has_a_stalled_health_call(server, keep):
    for _ in range(30):
        keep(Http2(server, b"", path=HEALTH, end=False, split=True).socket)

    assert is_live(server)
    settled(server)


def test_replies_on_their_way_are_cut_only_if_no_connection_is_idle(tmp_path, keep):
    (tmp_path / "handler.py").write_text(WIDE)
    server = keep(serving(tmp_path, WIDE_SPEC, FEW))

    def download():
        reply = http.client.HTTPResponse(keep(connect(server.http, head(1, "/") + b"8")))
        reply.begin()
        return keep(reply)

    reply, call = download(), Http2(server, frame(message(1)))
    wait_for(lambda: server.metric("npuserve_requests_total") == 2)
    idle = [keep(connect(server.http)) for _ in range(60)]
    wait_for(lambda: all(map(is_closed, idle[:40])))
    assert len(reply.read()) == 8 << 20
    assert not is_closed(keep(call.socket))

    for _ in range(25):
        download()
    assert is_live(server)
    settled(server)


@pytest.mark.parametrize(
    "occupy",
    [
        pytest.param(waiting_post, id="queued over HTTP"),
        pytest.param(lambda server: Http2(server, frame(message(1))).socket, id="queued over gRPC"),
        pytest.param(lambda server: connect(server.http, head(5 << 20)), id="uploads"),
        pytest.param(lambda server: Http2(server, b"", end=False).socket, id="silent calls"),
        pytest.param(
            lambda server: Http2(server, b"", method="Stream", end=False).socket, id="streams"
        ),
    ],
)
def test_one_request_too_many_is_refused_and_probes_pass(server, gated, pool, occupy):
    held = gated.occupy(server, pool)
    with contextlib.ExitStack() as others:
        for _ in range(15):
            others.enter_context(occupy(server))
        wait_for(lambda: requests.get(f"{server.url}/v2", timeout=60).status_code == 503)

        refused = post(server, 1)
        assert (refused.status_code, REFUSAL in refused.text) == (503, True)
        for way in {}, {"split": True}, {"method": "Stream"}:
            status, text = Http2(server, frame(message(1)), **way).outcome()
            assert (status, REFUSAL in text) == (14, True)
        assert is_live(server)
        assert Http2(server, frame(b""), path=HEALTH).outcome() == (0, "")
    gated.open_gate()
    assert held.result().ok
    settled(server)
    # The callers that left have given their places back.
    with contextlib.ExitStack() as others:
        for _ in range(15):
            others.enter_context(connect(server.http, head(100)))
        wait_for(lambda: server.metric("npuserve_requests_in_flight") == 15)
        assert post(server, 1).ok
    settled(server)


def test_answers_and_errors_give_their_places_back(server):
    request = service_pb2.ModelInferRequest.FromString(message(1))
    with grpc.insecure_channel(server.grpc) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        for _ in range(20):
            assert [post(server, value).status_code for value in (1, -1)] == [200, 400]
            assert requests.get(f"{server.url}/nowhere", timeout=60).status_code == 404
            assert stub.ModelInfer(request, timeout=60).outputs
            assert len(list(stub.ModelStreamInfer(iter([request] * 30), timeout=60))) == 30


def test_health_calls_that_stall_end_each_other_and_take_no_callers_place(gated, keep):
    env = {"NPUSERVE_API_KEY": "key", "NPUSERVE_MAX_CONNECTIONS": "320"}
    with serving(gated.folder, gated.spec(), env | {"NPUSERVE_TRANSFER_TIMEOUT": "0"}) as server:
        calls = [Http2(server, b"", path=HEALTH, end=False, split=True) for _ in range(257)]
        for call in calls:
            keep(call.socket)

        status, text = calls[0].outcome()
        assert (status, "the oldest of 256 unfinished" in text) == (4, True)
        assert Http2(server, frame(b""), path=HEALTH).outcome() == (0, "")
        assert Http2(server, frame(message(1)), (b"x-api-key", b"key")).outcome() == (0, "")


def test_a_low_limit_on_open_files_is_raised(gated, keep):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, most))
    try:
        server = keep(serving(gated.folder, gated.spec(), wait=False))
    finally:
        raise_open_file_limit()
    server.wait_until_serving()

    idle = [keep(connect(server.http)) for _ in range(300)]
    assert is_live(server)
    assert not any(map(is_closed, idle))


def test_a_long_queue_raises_the_limit(gated, pool, keep):
    raise_open_file_limit()
    with serving(gated.folder, gated.spec(maxBatchSize=4, maxQueueSize=4100)) as server:
        held = gated.occupy(server, pool)
        for _ in range(4100):
            last = keep(waiting_post(server))
        wait_for(lambda: server.metric("npuserve_queue_depth") == 4100)
        gated.open_gate()

        assert held.result().ok
        assert b" 200 " in last.recv(1000)


@pytest.mark.parametrize("value", ["0", "many"])
def test_what_is_no_limit_is_refused_by_name(gated, value):
    env = {"NPUSERVE_MAX_CONNECTIONS": value}
    with serving(gated.folder, gated.spec(), env, wait=False) as server:
        assert server.process.wait(180) == 1
        assert f"NPUSERVE_MAX_CONNECTIONS: '{value}' is not a whole number" in server.log()
