"""The same conversations over four simulated engines, through each way of choosing a replica."""

import contextlib
import queue
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import requests

from benchmarks.language_models.servers import MODEL, new_router, route, server
from benchmarks.server.processes import Command
from hack.common import ROOT, HackError
from npuserve_runtime.contract.openai import CHAT

_PODS = [f"127.0.0.{number}" for number in range(2, 6)]
_POD_URLS = [f"http://{pod}:8000" for pod in _PODS]
_USERS, _SEQUENCES = 40, 16
_SPEED = ("--token-seconds=0.005", "--prefill-seconds=0.0001")
# Its default moves no load until two replicas differ by more requests than there are users.
_TUNING = "--balance-abs-threshold 4 --balance-rel-threshold 1.25"
_COMPLETIONS = "/v1/completions"
# The path, and the tokens of the shared system prompt and of each replica's cache.
_SETTINGS = {
    "Chat": (CHAT, 2000, 32_768),
    "Short system prompt": (CHAT, 30, 32_768),
    "Caches never full": (CHAT, 2000, 1 << 20),
    "Plain prompts": (_COMPLETIONS, 2000, 32_768),
}


class _Answer(NamedTuple):
    replica: str
    seconds: float
    prompt_tokens: int
    cached_tokens: int


class _Application:
    """Its users share a pool of kept-alive connections, each to a random one of the URLs."""

    def __init__(self, urls: list[str], path: str, system_tokens: int, seed: int) -> None:
        self._path, self._seed, draws = path, seed, random.Random(seed)
        self._system = {"role": "system", "content": _text(draws, system_tokens)}
        self._pool: queue.SimpleQueue[tuple[requests.Session, str]] = queue.SimpleQueue()
        for _ in range(_USERS):
            self._pool.put((requests.Session(), draws.choice(urls)))

    def converse(self, number: int) -> list[_Answer]:
        draws, messages, answers = random.Random(f"{self._seed}.{number}"), [self._system], []
        for _ in range(draws.randint(2, 10)):
            time.sleep(draws.uniform(0, 0.1))
            messages.append({"role": "user", "content": _text(draws, draws.randint(20, 300))})
            body = self._prompt(messages) | {"model": MODEL, "max_tokens": draws.randint(10, 70)}
            began, answer = time.perf_counter(), self._post(body)
            seconds, usage = time.perf_counter() - began, answer["usage"]
            tokens = usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]
            answers.append(_Answer(answer["system_fingerprint"], seconds, *tokens))
            [choice] = answer["choices"]
            messages.append(
                choice.get("message") or {"role": "assistant", "content": choice["text"]}
            )
        return answers

    def _prompt(self, messages: list[dict[str, str]]) -> dict[str, Any]:
        if self._path == CHAT:
            return {"messages": messages}
        return {
            "prompt": "".join(f"{m['role']}: {m['content']}\n" for m in messages) + "assistant:"
        }

    def _post(self, body: dict[str, Any]) -> Any:
        session, url = self._pool.get()
        response = session.post(url + self._path, json=body, timeout=120)
        self._pool.put((session, url))
        response.raise_for_status()
        return response.json()


def _text(draws: random.Random, tokens: int) -> str:
    return draws.randbytes(2 * tokens).hex(" ", 2)


@contextlib.contextmanager
def _cold_engines(cache_tokens: int) -> Iterator[None]:
    script = ROOT / "tests/support/simulated_engine.py"
    options = f"--port=8000 --name={MODEL} --slots={_SEQUENCES} --cache-tokens={cache_tokens}"
    with contextlib.ExitStack() as stack:
        for pod, url in zip(_PODS, _POD_URLS, strict=True):
            command = Command([sys.executable, script, f"--host={pod}", *options.split(), *_SPEED])
            stack.enter_context(server(command, f"{url}/health"))
        yield


def _ours(routers: list[Any], *, is_prefix: bool) -> AbstractContextManager[list[str]]:
    return nullcontext([route(each, _PODS, _SEQUENCES, is_prefix=is_prefix) for each in routers])


@contextlib.contextmanager
def _vllm_router(program: Path, *tuning: str) -> Iterator[list[str]]:
    url, options = "http://127.0.0.1:30000", "--host 127.0.0.1 --prometheus-host 127.0.0.1"
    options += " --prometheus-port 29000"
    arguments = [*options.split(), *tuning, "--policy", "cache_aware", "--worker-urls", *_POD_URLS]
    with server(Command([program, *arguments]), f"{url}/health"):
        yield [url]
        # It falls back on load alone, and silently, if the engines give it no tokens.
        if "prefix_hit" not in requests.get("http://127.0.0.1:29000/metrics", timeout=60).text:
            raise HackError("vllm-router matched no prefix, so it was not compared fairly")


def _figures(answers: list[_Answer]) -> str:
    cached = sum(a.cached_tokens for a in answers) / sum(a.prompt_tokens for a in answers)
    load: Counter[str] = Counter()
    for answer in answers:
        load[answer.replica] += round(1000 * answer.seconds)
    busiest = max(load.values()) * len(_PODS) / load.total()
    return f"{100 * cached:.1f} | {busiest:.2f}"


def table(vllm_router: Path, conversations: int, seed: int) -> Iterator[str]:
    yield "| Setting | Replica chosen by | Cached, % | Busiest over mean |"
    yield "|---|---|--:|--:|"
    with new_router() as first, new_router() as second:
        ways: dict[str, Callable[[], AbstractContextManager[list[str]]]] = {
            "Prefix, one router": partial(_ours, [first], is_prefix=True),
            "Prefix, two routers": partial(_ours, [first, second], is_prefix=True),
            "vllm-router": partial(_vllm_router, vllm_router),
            "vllm-router, tuned": partial(_vllm_router, vllm_router, *_TUNING.split()),
            "LeastLoaded": partial(_ours, [first], is_prefix=False),
            "Service": lambda: nullcontext(_POD_URLS),
        }
        for title, (path, system_tokens, cache_tokens) in _SETTINGS.items():
            for way, start in ways.items():
                with (
                    _cold_engines(cache_tokens),
                    start() as urls,
                    ThreadPoolExecutor(_USERS) as users,
                ):
                    application = _Application(urls, path, system_tokens, seed)
                    held = users.map(application.converse, range(conversations))
                    answers = [answer for each in held for answer in each]
                yield f"| {title} | {way} | {_figures(answers)} |"
