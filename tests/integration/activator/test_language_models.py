"""A sleeping language model, as the real `openai` client sees it."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import requests

from tests.support.activator import HOST, running_activator
from tests.support.server import wait_for
from tests.support.sidecar import NAME, behind_sidecar, simulated
from tests.support.streams import ask, whole_answer


def client_of(port):
    return openai.OpenAI(base_url=f"http://{HOST}:{port}/v1", api_key="unused", max_retries=0)


def test_listing_wakes_nothing_and_a_refusal_is_in_openais_form():
    with running_activator() as activator:
        port = activator.add(openai_name=NAME, wake_timeout=0.1)
        client = client_of(port)
        assert [model.id for model in client.models.list()] == [client.models.retrieve(NAME).id]
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("other")
        assert activator.demand(port)["requests"] == 0

        with pytest.raises(openai.InternalServerError) as refusal:
            ask(client, NAME)
        assert (refusal.value.status_code, refusal.value.type) == (503, "server_error")

        guarded = activator.add("guarded", openai_name=NAME, needs_api_key=True)
        assert requests.get(f"http://{HOST}:{guarded}/v1/models", timeout=30).status_code == 401


def test_a_stopping_activator_waits_for_a_stream_and_gives_up_on_other_requests(tmp_path):
    (hold := tmp_path / "hold").touch()
    with (
        ThreadPoolExecutor() as threads,
        behind_sidecar(tmp_path, simulated(f"--hold-file={hold}")) as sidecar,
        running_activator("--linger-seconds=0", "--leave-seconds=0") as activator,
    ):
        port, other = activator.add(openai_name=NAME), activator.add("other")
        held = threads.submit(ask, client_of(port), NAME)
        never_woken = threads.submit(requests.post, f"http://{HOST}:{other}/", timeout=60)
        for each in port, other:
            activator.wait_until_held(each, 1)
        activator.process.terminate()
        wait_for(lambda: activator.report()["is_leaving"])

        activator.wake(port, f"{HOST}:{sidecar.port}")
        # Its head comes while the engine still holds the rest back.
        stream = held.result()
        hold.unlink()
        assert whole_answer(stream) == "The capital of France is Paris."
        assert activator.process.wait(60) == 0
        assert isinstance(never_woken.exception(), requests.ConnectionError)
