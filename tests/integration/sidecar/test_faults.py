"""The sidecar when its queue is full, its simulated engine fails or its pod stops."""

import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import requests

from npuserve.controller.load.page import parse_metrics
from npuserve_runtime.checks.check import load_checks, run_check
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from tests.support.manifests import inference_model, revision_of
from tests.support.server import wait_for
from tests.support.sidecar import NAME, behind_sidecar, simulated
from tests.support.streams import QUESTION, ask, whole_answer

ANSWER = "The capital of France is Paris."


@pytest.fixture
def hold(tmp_path):
    """While this file exists, each answer pauses after its first token."""
    (path := tmp_path / "hold").touch()
    return path


def holding(hold, *options, **more):
    return behind_sidecar(hold.parent, simulated(f"--hold-file={hold}"), *options, **more)


def answer_of(sidecar):
    return whole_answer(ask(sidecar.client(), NAME))


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_the_engine_gets_what_it_can_run_and_the_queue_is_bounded(hold):
    with holding(hold, batching={"maxQueueSize": 2}) as sidecar, ThreadPoolExecutor() as threads:
        answers = [threads.submit(answer_of, sidecar) for _ in range(3)]
        wait_for(lambda: sidecar.metric("npuserve_queue_depth") == 1)
        # One that leaves the queue frees its place, and never reaches the engine.
        with pytest.raises(openai.APITimeoutError):
            ask(sidecar.client(timeout=0.3), NAME)
        wait_for(lambda: sidecar.metric("npuserve_requests_in_flight") == 3)
        answers.append(threads.submit(answer_of, sidecar))
        wait_for(lambda: sidecar.metric("npuserve_queue_depth") == 2)

        with pytest.raises(openai.InternalServerError, match="queue is full") as refusal:
            answer_of(sidecar)
        assert (refusal.value.status_code, refusal.value.response.headers["Retry-After"]) == (
            503,
            "1",
        )

        hold.unlink()
        assert [each.result() for each in answers] == [ANSWER] * 4
        assert sidecar.outcomes() == (4, 1, 1)
        stats = sidecar.engine_stats()
        assert (stats["most_running"], stats["finished"], stats["abandoned"]) == (2, 4, 0)


def test_a_request_waits_no_longer_than_the_timeout(hold):
    with holding(hold, sequences=1, batching={"timeout": "200ms"}) as sidecar:
        running = ask(sidecar.client(), NAME)
        with pytest.raises(openai.InternalServerError, match=r"waited 0\.2 s"):
            answer_of(sidecar)
        hold.unlink()
        assert whole_answer(running) == ANSWER


def test_a_stream_that_ends_in_an_error_counts_as_one_and_fails_a_check(tmp_path):
    with behind_sidecar(tmp_path, simulated("--fail-after=2"), "--needs-streams") as sidecar:
        stream = ask(sidecar.client(), NAME)
        assert stream.response.status_code == 200
        with pytest.raises(openai.APIError, match="The engine failed"):
            list(stream)
        assert sidecar.outcomes() == (0, 0, 1)
        assert f"[{stream.response.headers['x-request-id']}] failed status=500" in sidecar.log()

        with pytest.raises(openai.InternalServerError, match="The engine failed"):
            sidecar.client().chat.completions.create(model=NAME, messages=QUESTION)

        check = {"request": {"messages": QUESTION, "stream": True}}
        config = ServingConfig(NAME, api="OpenAI", checks=(check,))
        with pytest.raises(Failure, match="The engine failed"):
            run_check(*load_checks(config, tmp_path), sidecar.url)


def test_an_engine_that_dies_ends_its_streams_in_an_error(hold):
    with holding(hold) as sidecar, ThreadPoolExecutor() as threads:
        client = sidecar.client()
        stream = ask(client, NAME)
        plain = threads.submit(client.chat.completions.create, model=NAME, messages=QUESTION)
        wait_for(lambda: sidecar.engine_stats()["running"] == 2)
        sidecar.engine.kill()

        with pytest.raises(openai.APIError, match="broke off"):
            list(stream)
        assert plain.exception().status_code == 502
        with pytest.raises(openai.InternalServerError, match="not running"):
            answer_of(sidecar)
        assert sidecar.outcomes() == (0, 0, 3)
        assert requests.get(f"{sidecar.admin_url}/ready", timeout=30).status_code == 503


def test_the_engines_hook_returns_only_after_running_and_queued_streams(hold):
    sidecars = holding(hold, "--linger-seconds=0", sequences=1)
    with sidecars as sidecar, ThreadPoolExecutor() as threads:
        answers = [threads.submit(answer_of, sidecar) for _ in range(2)]
        wait_for(lambda: sidecar.metric("npuserve_queue_depth") == 1)
        hook = threads.submit(requests.get, f"{sidecar.admin_url}/drained", timeout=60)
        hook.add_done_callback(lambda _: sidecar.engine.terminate())
        sidecar.process.terminate()
        wait_for(lambda: is_closed(sidecar.port) and "Finishing 2 open" in sidecar.log())
        assert not hook.done()

        hold.unlink()
        assert [each.result() for each in answers] == [ANSWER] * 2
        assert (hook.result().status_code, sidecar.process.wait(60)) == (200, 0)


def test_at_the_drain_timeout_every_caller_is_told(hold):
    sidecars = holding(hold, "--linger-seconds=0", "--drain-seconds=0.3", sequences=1)
    with sidecars as sidecar, ThreadPoolExecutor() as threads:
        running, queued = ask(sidecar.client(), NAME), threads.submit(answer_of, sidecar)
        wait_for(lambda: sidecar.metric("npuserve_queue_depth") == 1)
        sidecar.process.terminate()
        with pytest.raises(openai.APIError, match=r"rollout\.drainTimeout"):
            list(running)
        assert (queued.exception().status_code, sidecar.process.wait(60)) == (503, 0)


def test_an_engine_that_is_loading_is_live_and_not_ready(tmp_path):
    loading = behind_sidecar(
        tmp_path, simulated("--load-seconds=600"), "--linger-seconds=600", wait=False
    )
    with loading as sidecar:
        urls = (f"{sidecar.admin_url}/live", f"{sidecar.admin_url}/ready", f"{sidecar.url}/health")
        assert [requests.get(url, timeout=30).status_code for url in urls] == [200, 503, 503]
        # It has never had a caller, so it does not keep its card to linger.
        sidecar.process.terminate()
        assert sidecar.process.wait(60) == 0


def test_an_engine_that_callers_could_reach_without_the_key_stops_the_pod(tmp_path):
    env = {"NPUSERVE_API_KEY": "key", "NPUSERVE_POD_IP": "127.0.0.9"}
    with behind_sidecar(tmp_path, simulated(), env=env) as sidecar:
        assert requests.get(f"{sidecar.admin_url}/ready", timeout=30).ok
    with behind_sidecar(
        tmp_path, simulated(), env=env | {"NPUSERVE_POD_IP": "127.0.0.1"}
    ) as sidecar:
        assert not requests.get(f"{sidecar.admin_url}/ready", timeout=30).ok
        assert "need no API key" in sidecar.failure()["message"]


def test_bad_bodies_get_errors_in_openais_form(tmp_path):
    large = json.dumps({"messages": [{"role": "user", "content": "a" * 5000}]}).encode()
    cases = [
        (413, {"data": large}),
        (413, {"data": iter([large[:3000], large[3000:]])}),
        (413, {"data": gzip.compress(large), "headers": {"Content-Encoding": "gzip"}}),
        (400, {"data": b"plain", "headers": {"Content-Encoding": "gzip"}}),
        *(
            (400, {"data": body})
            for body in (b"", b"{", b"[]", b"[" * 2000, b'{"a": NaN}', b"\xff")
        ),
        (404, {"json": {"model": ["smol"], "messages": QUESTION}}),
    ]
    with behind_sidecar(tmp_path, simulated(), runtime={"maxRequestBytes": 4096}) as sidecar:
        url = f"{sidecar.url}/v1/chat/completions"
        for status, request in cases:
            answer = requests.post(url, timeout=30, **request)
            assert (answer.status_code, answer.json()["error"]["type"]) == (
                status,
                "invalid_request_error",
            )
        saved_by_notepad = json.dumps({"messages": QUESTION}).encode("utf-8-sig") + b"\r\n"
        assert requests.post(url, saved_by_notepad, timeout=30).ok
        assert sidecar.outcomes() == (1, len(cases), 0)
        assert "Traceback" not in sidecar.log()


def test_the_operator_judges_by_the_first_token_and_scales_by_open_requests(hold):
    metrics = revision_of(inference_model(runtime={"name": "llama-cpp"})).preferred.metrics

    def read():
        return parse_metrics(requests.get(sidecar.metrics_url, timeout=30).text, metrics)

    with holding(hold) as sidecar:
        stream = ask(sidecar.client(), NAME)
        wait_for(lambda: read().traffic.duration_count)
        during = read()
        hold.unlink()
        whole_answer(stream)
        sidecar.outcomes()
        after = read()
    assert (during.counts.in_flight, during.traffic.successes) == (1, 0)
    assert (after.counts.in_flight, after.traffic.successes) == (0, 1)
    assert after.traffic.duration_seconds == during.traffic.duration_seconds
    assert after.counts.request_seconds > after.traffic.duration_seconds
    # Or a model that gives way would be stopped with a second's grace.
    assert after.counts.quick_requests is None
