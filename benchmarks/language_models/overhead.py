"""Real llama.cpp, called directly, through the sidecar, and through the router and the sidecar."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from openai import OpenAI

from benchmarks.language_models.servers import MODEL, new_router, route, server
from benchmarks.report import median_and_range
from benchmarks.server.processes import Command
from hack.common import HackError
from npuserve_runtime.contract.config import CONFIG_VARIABLE

_SEQUENCES, _TOKENS = 4, 32
_FIRST_TOKENS_A_ROUND = 8
_POD, _ENGINE_PORT = "127.0.0.2", 8100
_DIRECT = "llama.cpp alone"


@contextlib.contextmanager
def _ways(llama_server: Path, model: Path) -> Iterator[dict[str, str]]:
    """The engine has a core to itself, as it would have a card. All else shares the other."""
    engine_url, sidecar_url = f"http://127.0.0.1:{_ENGINE_PORT}", f"http://{_POD}:8000"
    engine = f"--alias {MODEL} --host 127.0.0.1 --port {_ENGINE_PORT} --parallel {_SEQUENCES}"
    engine += " --threads 1 --ctx-size 2048 --no-webui --offline"
    sidecar = f"sidecar --engine-port {_ENGINE_PORT} --max-sequences {_SEQUENCES} --host {_POD}"
    sidecar += " --http-port 8000 --metrics-port 8002"
    on_our_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    runtime = Path(sys.executable).with_name("npuserve-runtime")
    config = {CONFIG_VARIABLE: json.dumps({"modelName": MODEL})}
    with (
        server(Command([llama_server, "--model", model, *engine.split()]), f"{engine_url}/health"),
        server(Command([*on_our_core, runtime, *sidecar.split()], config), f"{sidecar_url}/health"),
        new_router() as router,
    ):
        yield {
            _DIRECT: engine_url,
            "Sidecar": sidecar_url,
            "Router and sidecar": route(router, [_POD], _SEQUENCES, is_prefix=True),
        }


def _stream(client: OpenAI, tokens: int) -> float:
    """Returns the milliseconds until the first token."""
    began, first, counted = time.perf_counter(), None, None
    for chunk in client.chat.completions.create(
        messages=[{"role": "user", "content": "Tell me a long story about a lighthouse."}],
        model=MODEL,
        max_tokens=tokens,
        temperature=0,
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"ignore_eos": True},
    ):
        if first is None and chunk.choices and chunk.choices[0].delta.content:
            first = time.perf_counter()
        counted = chunk.usage and chunk.usage.completion_tokens
    if first is None or counted != tokens:
        raise HackError(f"{client.base_url} sent {counted} tokens of {tokens}")
    return 1000 * (first - began)


def _tokens_a_second(client: OpenAI) -> float:
    began = time.perf_counter()
    with ThreadPoolExecutor(_SEQUENCES) as threads:
        list(threads.map(_stream, [client] * _SEQUENCES, [_TOKENS] * _SEQUENCES))
    return _SEQUENCES * _TOKENS / (time.perf_counter() - began)


def table(llama_server: Path, model: Path, rounds: int) -> Iterator[str]:
    with _ways(llama_server, model) as urls:
        clients = {way: OpenAI(base_url=f"{url}/v1", api_key="none") for way, url in urls.items()}
        ways = list(clients)
        rates: dict[str, list[float]] = {way: [] for way in ways}
        waits: dict[str, list[float]] = {way: [] for way in ways}
        for client in clients.values():
            _tokens_a_second(client)
        for _ in range(rounds):
            ways.append(ways.pop(0))
            for way in ways:
                rates[way].append(_tokens_a_second(clients[way]))
            for way in ways * _FIRST_TOKENS_A_ROUND:
                waits[way].append(_stream(clients[way], 1))
    yield "| | Tokens a second | % of the engine's | First token, ms | Added, ms |"
    yield "|---|--:|--:|--:|--:|"
    for way in clients:
        share = median(100 * a / b for a, b in zip(rates[way], rates[_DIRECT], strict=True))
        added = median(a - b for a, b in zip(waits[way], waits[_DIRECT], strict=True))
        rate, wait = median_and_range(rates[way], 1), median_and_range(waits[way], 1)
        yield f"| {way} | {rate} | {share:.1f} | {wait} | {added:.1f} |"
