"""`routing.mode: Prefix`. Each pod answers with its address."""

import random
from collections import Counter

import pytest
import requests

from npuserve_runtime.contract.openai import CHAT, MAX_REQUEST_BYTES
from tests.support.router import CustomPod, group, running_router
from tests.support.server import wait_for

PREFIX = {"speaks_openai": True, "served_name": "smol", "keeps_conversations": True}
SYSTEM = "You are a careful assistant. " * 4000
EXAMPLES = [{"role": role, "content": "An example."} for role in ("user", "assistant")]


def turns(conversation, count):
    texts = (random.Random(f"{conversation}.{n}").randbytes(40).hex() for n in range(2 * count + 1))
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


def marked(messages):
    """As Anthropic's clients mark the end of what is to be cached."""
    *earlier, last = messages
    part = {"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}
    return [*earlier, last | {"content": [part]}]


FORMS = {
    "chat": (CHAT, lambda said: {"messages": [{"role": "system", "content": SYSTEM}, *said]}),
    "examples": (CHAT, lambda said: {"messages": EXAMPLES + said}),
    "keyed": (CHAT, lambda said: {"messages": said[-1:], "prompt_cache_key": said[0]["content"]}),
    "prompt": (
        "/v1/completions",
        lambda said: {
            "prompt": SYSTEM + "".join(f"{m['role']}: {m['content']}\n" * 2 for m in said)
        },
    ),
    "responses": (
        "/v1/responses",
        lambda said: {"instructions": SYSTEM, "input": said if said[1:] else said[0]["content"]},
    ),
    "messages": ("/v1/messages", lambda said: {"system": SYSTEM, "messages": marked(said)}),
}


def ask(url, conversation, turn=0, form="chat"):
    path, body = FORMS[form]
    request = body(turns(conversation, turn)) | {"model": "smol"}
    answer = requests.post(url + path, json=request, timeout=60)
    assert answer.ok, answer.text
    return answer.text


@pytest.fixture(scope="module")
def second_router(tmp_path_factory):
    with running_router(tmp_path_factory.mktemp("second")) as router:
        yield router


@pytest.mark.parametrize("form", FORMS)
def test_two_routers_keep_each_conversation_on_one_pod(model, second_router, pods, form):
    model.set(group(*pods), **PREFIX)
    second_router.routes.clear()
    second_router.new_model().set(group(*reversed(pods)), **PREFIX)
    urls = (model.url, second_router.shared_url)
    # Only from others' requests can a router tell that examples or a prompt's start are shared.
    for other in range(8 if form in ("examples", "prompt") else 0):
        ask(urls[other % 2], f"other {other}", form=form)

    places = [{ask(urls[turn % 2], each, turn, form) for turn in range(3)} for each in range(36)]

    assert {len(each) for each in places} == {1}
    assert len(set().union(*places)) == len(pods)


def test_a_pod_that_comes_or_goes_moves_only_its_own_conversations(model, pods):
    def places(*present):
        model.set(group(*present, host=pods[0].address), **PREFIX)
        return [ask(model.url, each, form="keyed") for each in range(40)]

    before, after = places(*pods[:2]), places(*pods)

    assert {new for old, new in zip(before, after, strict=True) if old != new} == {pods[2].address}
    assert places(*pods[:2]) == before


def test_a_conversation_leaves_a_full_pod_and_returns(model, pods, pool):
    model.set(group(*pods), **PREFIX)
    home = ask(model.url, "one")
    for pod in pods:
        pod.received.clear()
        pod.gate.clear()

    calls = [pool.submit(ask, model.url, "one", 1) for _ in range(4)]
    model.wait_until(queued=1)
    wait_for(lambda: all(pod.received for pod in pods))
    other = next(pod for pod in pods if pod.address != home)
    other.gate.set()
    wait_for(lambda: len(other.received) == 2)
    for pod in pods:
        pod.gate.set()

    assert all(call.result() for call in calls)
    assert ask(model.url, "one", 2) == home


def test_one_prompt_from_everybody_makes_no_hot_pod(model, pods, pool):
    model.set(group(*pods, max_concurrency=256), **PREFIX)
    for pod in pods:
        pod.gate.clear()

    for _ in range(30):
        pool.submit(ask, model.url, "one")
    wait_for(lambda: sum(len(pod.received) for pod in pods) == 30)

    assert max(len(pod.received) for pod in pods) <= 1.25 * 30 / len(pods)


def test_a_canary_gets_its_share_and_whole_conversations(model, pods):
    canary = pods[2].address
    model.set(group(*pods[:2]), group(pods[2], is_canary=True), canary_percent=25, **PREFIX)

    places = [{ask(model.url, each, turn, "keyed") for turn in range(2)} for each in range(12)]
    assert {len(each) for each in places} == {1}
    assert {canary} in places
    # Also if all requests are of one conversation.
    shares = Counter(ask(model.url, "one", form="keyed") for _ in range(200))
    assert 50 - 22 <= shares[canary] <= 50 + 22


def test_a_conversation_outlives_its_pod(model, pods):
    with CustomPod() as doomed:
        model.set(group(doomed, pods[0]), **PREFIX).wait_until(replicas=2)

    assert {ask(model.url, each) for each in range(20)} == {pods[0].address}


def test_the_models_own_port_leaves_odd_bodies_to_its_pods(model, pods):
    model.set(group(pods[0]), **PREFIX)
    large = b" " * (MAX_REQUEST_BYTES + 1)
    odd = [b"no JSON", b'{"messages": [1, {"content": [[]]}]}', b'{"input": 1}', large]

    for body in (*odd, iter([large, b"end"])):
        assert model.post(body, path=CHAT).ok

    assert pods[0].received == [*odd, large + b"end"]
