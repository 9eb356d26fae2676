"""OpenAI's API on the shared port, as its real client sees it."""

import contextlib
import json
import re
import socket
import time
from pathlib import Path

import openai
import pytest
import requests

from npuserve.router.messages import SHARED_PORT
from npuserve_runtime.contract.openai import CHAT, INFERENCE, MAX_REQUEST_BYTES
from tests.support.router import group, running_engine, running_router
from tests.support.server import wait_for

LANGUAGE_MODEL = {"speaks_openai": True, "served_name": "smol", "drain_seconds": 300}
PREFIX = LANGUAGE_MODEL | {"keeps_conversations": True}


def client_of(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="secret", max_retries=0, timeout=60)


def chat(client, text="Hello", model="smol", **options):
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(messages=messages, model=model, **options)


def post(url, body, **headers):
    return requests.post(url, data=body, headers=headers, timeout=60)


@contextlib.contextmanager
def upload(router, length, headers="", port=SHARED_PORT):
    """A connection on which only the head has been sent."""
    head = f"POST {CHAT} HTTP/1.1\r\nHost: h\r\nContent-Length: {length}\r\n{headers}\r\n"
    with socket.create_connection((router.address, port), timeout=60) as connection:
        connection.sendall(head.encode())
        yield connection


@pytest.fixture
def client(router):
    with client_of(router.shared_url) as client:
        yield client


@pytest.fixture
def hold(tmp_path):
    (path := tmp_path / "hold").touch()
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def engine(hold):
    with running_engine("smol", f"--hold-file={hold}") as engine:
        yield engine


def engines(*pods):
    return group(*pods, readiness_path="/health", max_concurrency=8)


def test_listing_reaches_no_pod_and_leaves_tensor_models_their_route(router, client, pods):
    activator, tensors, hidden = pods
    activator.ready_path = None
    router.new_model().set(service_ip=activator.address, **PREFIX)
    router.new_model().set(service_ip=activator.address, served_name="e5", speaks_openai=True)
    router.new_model().set(group(hidden), speaks_openai=True)
    tensors.ready_path = "/v1/models/resnet"
    router.new_model().set(group(tensors, readiness_path=None), served_name="resnet")

    assert [each.id for each in client.models.list()] == ["e5", "smol"]
    assert client.models.retrieve("smol").id == "smol"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")
    assert requests.get(f"{router.shared_url}/v1/models/resnet").text == tensors.address
    waking = post(router.shared_url + CHAT, '{"input": "Hello", "model": "smol"}')
    assert waking.text == activator.address


def test_the_body_picks_the_model_wherever_it_names_it(router, pods):
    router.new_model().set(group(pods[0]), **LANGUAGE_MODEL)
    router.new_model().set(group(pods[1]), served_name="decoy", speaks_openai=True)
    decoys = {"metadata": {"model": "decoy"}, "input": ['"model": "decoy" é' * 100_000]}
    large = json.dumps(decoys | {"model": "smol"}, ensure_ascii=False).encode()
    saved = b'\xef\xbb\xbf{\r\n  "mod\\u0065l": "smol"\r\n}\r\n'

    for path in INFERENCE:
        assert post(f"{router.shared_url}{path}?x=1", saved).text == pods[0].address
    assert post(router.shared_url + CHAT, large, Authorization="Bearer é").ok
    assert post(router.shared_url + CHAT, iter([large[:5], large[5:]])).ok
    with upload(router, len(large), "Expect: 100-continue\r\n") as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 100")
        connection.sendall(large)
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")

    assert pods[0].received == [saved] * len(INFERENCE) + [large] * 3
    assert pods[0].headers[-3]["Authorization"] == "Bearer é"


def test_a_request_that_fits_no_model_gets_openais_error(router, client, pods):
    router.new_model().set(group(pods[0]), **LANGUAGE_MODEL)
    router.new_model().set(group(pods[0]), served_name="resnet")

    for name in ("other", "resnet"):
        with pytest.raises(openai.NotFoundError, match=f"{name} is not served") as error:
            chat(client, "long " * 100_000, model=name)
        assert error.value.code == "model_not_found"
    with pytest.raises(openai.APIStatusError) as error:
        chat(client, "x" * 2 * MAX_REQUEST_BYTES)
    assert (error.value.status_code, error.value.code) == (413, "request_too_large")
    assert post(router.shared_url + CHAT, iter([b" " * MAX_REQUEST_BYTES, b" "])).status_code == 413
    with upload(router, 1 << 40) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
    deep = '{"model": "smol", "x": ' + "[" * 100_000
    for body in ("", "{}", "[]", '{"model": 1}', '{"model": "smol"', b'{"model": "\xff"}', deep):
        answer = post(router.shared_url + CHAT, body)
        assert answer.status_code == 400
        assert answer.json()["error"]["type"] == "invalid_request_error"
    assert not pods[0].received


def test_many_large_uploads_take_bounded_memory_and_leave_room_for_small_ones(router, pods):
    router.new_model().set(group(pods[0]), **LANGUAGE_MODEL)
    body = b'{"model": "smol"}'.rjust(MAX_REQUEST_BYTES)

    with contextlib.ExitStack() as stack:
        uploads = [stack.enter_context(upload(router, len(body))) for _ in range(24)]
        for connection in uploads:
            connection.sendall(body[:-1])
        assert post(router.shared_url + CHAT, body.strip()).ok
        status = Path(f"/proc/{router.process.pid}/status").read_text()
        assert int(re.search(r"VmHWM:\s+(\d+)", status)[1]) < 256 << 10
        for connection in uploads:
            connection.sendall(body[-1:])
        answers = [connection.recv(4096) for connection in uploads]

    assert {answer.split()[1] for answer in answers} == {b"200", b"503"}
    assert all(b"retry-after" in answer for answer in answers if b" 503 " in answer)
    assert post(router.shared_url + CHAT, body).ok


def test_bodies_that_wait_on_a_models_own_port_are_bounded_too(router, model, pods):
    model.set(group(pods[0]), max_queue_size=1000, **PREFIX)
    body = b"{}".rjust(400_000)
    pods[0].gate.clear()

    with contextlib.ExitStack() as stack:
        uploads = []
        for _ in range(300):
            uploads.append(stack.enter_context(upload(router, len(body), port=model.port)))
            uploads[-1].sendall(body)
        uploads[-1].settimeout(10)
        assert b"too many large requests" in uploads[-1].recv(4096)
        pods[0].gate.set()
        assert {each.recv(4096).split()[1] for each in uploads[:-1]} == {b"200", b"503"}

    assert post(model.url + CHAT, body).ok


@pytest.mark.parametrize("is_shared", [True, False])
def test_the_routers_own_errors_have_openais_form(router, model, pods, pool, is_shared):
    model.set(group(pods[0]), max_queue_size=1, **LANGUAGE_MODEL)
    pods[0].gate.clear()
    with client_of(router.shared_url if is_shared else model.url) as client:
        held = [pool.submit(chat, client) for _ in range(2)]
        model.wait_until(queued=1)

        for text in ("Hello", "long " * 1_000_000):
            with pytest.raises(openai.InternalServerError) as error:
                chat(client, text)
            assert error.value.body["message"] == "the model's queue is full"
            assert error.value.response.headers["Retry-After"]
        pods[0].status = None
        pods[0].gate.set()
        for call in held:
            assert "broke off" in call.exception().body["message"]


def test_no_header_leads_to_another_model(tmp_path, pods):
    with running_router(tmp_path) as router:
        router.new_model().set(group(pods[1]), speaks_openai=True)
        router.new_model().set(group(pods[2]), served_name="other", speaks_openai=True)
        model = router.new_model().set(group(pods[0]), **PREFIX)

        # A new router numbers its routes from 1.
        for number in range(8):
            headers = {f"X-Npuserve-Router-{name}": str(number) for name in ("Route", "Ranking")}
            for url, name in (router.shared_url, "smol"), (model.url, "other"):
                answer = post(url + CHAT, f'{{"model": "{name}"}}', **headers)
                assert answer.text == pods[0].address
    assert not any("npuserve" in str(each).lower() for each in pods[0].headers)


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_stream_flows_and_ends_when_its_caller_leaves(router, model, engine, hold, is_shared):
    model.set(engines(engine), **PREFIX)
    with client_of(router.shared_url if is_shared else model.url) as client:
        with chat(client, stream=True) as stream:
            assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "The"]
        wait_for(lambda: engine.stats["abandoned"] == 1)

        hold.unlink()
        chunks = [chunk.choices[0] for chunk in chat(client, stream=True)]
    assert "".join(each.delta.content for each in chunks) == engine.options.text
    assert chunks[-1].finish_reason == "stop"


def test_neither_callers_who_give_up_nor_a_full_queue_take_a_replica_out(router, model, hold, pods):
    body = json.dumps({"model": "smol", "messages": []}).encode()
    busy, sound, _ = pods
    busy.status, busy.retry_after = 503, "1"
    with running_engine("smol", f"--hold-file={hold}") as engine:
        groups = (engines(engine), group(busy), group(sound))
        model.set(*groups, **LANGUAGE_MODEL)
        # Those who leave within one second count as one, and five take a tensor model's pod out.
        left_at = []
        while len(left_at) < 6:
            with upload(router, len(body)) as connection:
                before = len(busy.received + sound.received)
                connection.sendall(body)
                wait_for(
                    lambda n=before: (
                        engine.stats["running"] or len(busy.received + sound.received) > n
                    )
                )
                if engine.stats["running"]:
                    wait_for(lambda: not left_at or time.monotonic() > left_at[-1] + 1.05)
                    left_at.append(time.monotonic())
            wait_for(lambda: not engine.stats["running"])
        model.set(*groups, **LANGUAGE_MODEL)

    assert len(busy.received) >= 5
    assert not [
        line for line in router.log().splitlines() if model.name in line and "out of" in line
    ]


def test_a_stopping_router_lets_a_stream_run_past_the_usual_limit(tmp_path, engine, hold, pods):
    with (
        running_router(tmp_path, arguments=["--drain-seconds=0"]) as router,
        client_of(router.shared_url) as client,
    ):
        router.new_model().set(engines(engine), **LANGUAGE_MODEL)
        other = router.new_model().set(group(pods[0]))
        stream = chat(client, stream=True)

        router.process.terminate()
        wait_for(lambda: "Finishing the open requests" in router.log())
        for _ in range(3):
            other.set(group(pods[0]))
        hold.unlink()

        assert [chunk.choices[0].finish_reason for chunk in stream][-1] == "stop"
        assert router.process.wait(timeout=60) == 0


def stop(router):
    """Returns a function that waits until the router has been stopping for so many seconds."""
    router.process.terminate()
    wait_for(lambda: "Finishing the open requests" in router.log())
    began = time.monotonic()
    return lambda seconds: wait_for(lambda: time.monotonic() > began + seconds)


def test_a_stopping_router_gives_a_late_request_its_whole_time(tmp_path, engine, hold):
    body = {"model": "smol", "messages": [], "stream": True}
    with (
        running_router(tmp_path, arguments=["--drain-seconds=0"]) as router,
        requests.Session() as session,
    ):
        router.new_model().set(engines(engine), **LANGUAGE_MODEL | {"drain_seconds": 6})
        first = session.post(router.shared_url + CHAT, json=body, stream=True, timeout=60)
        wait_until = stop(router)
        wait_until(3)
        hold.unlink()
        assert "[DONE]" in first.text

        hold.touch()
        late = session.post(router.shared_url + CHAT, json=body, stream=True, timeout=60)
        wait_until(7)
        hold.unlink()

        assert "[DONE]" in late.text
        assert late.headers["Connection"] == "close"


def test_a_stopping_router_waits_for_a_model_to_wake_but_not_for_a_hung_one(tmp_path, pods, pool):
    activator, hung, _ = pods
    fields = LANGUAGE_MODEL | {"drain_seconds": 2}
    with running_router(tmp_path, arguments=["--drain-seconds=0"]) as router:
        router.new_model().set(service_ip=activator.address, **fields)
        other = router.new_model().set(group(hung), drain_seconds=2)
        activator.gate.clear()
        hung.gate.clear()
        held = pool.submit(post, router.shared_url + CHAT, '{"model": "smol"}')
        cut = pool.submit(other.post)
        wait_for(lambda: activator.received and hung.received)

        stop(router)(3)
        activator.gate.set()

        assert held.result().ok
        assert router.process.wait(timeout=60) == 0
        assert isinstance(cut.exception(), requests.ConnectionError)
