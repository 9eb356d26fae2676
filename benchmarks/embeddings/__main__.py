"""Measures the table of docs/benchmarks/embeddings.md."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import tokenizers

from benchmarks.report import Report, median_and_range
from benchmarks.server.builtin import serve
from benchmarks.server.calls import JSON_HEADERS, Call
from benchmarks.server.peers import PEERS, launch_bentoml
from benchmarks.server.processes import Command, isolate, running
from benchmarks.usage import cpu_seconds
from hack.common import HackError, reporting_errors
from tests.support.encoders import cases, published

_BENTOML = replace(
    PEERS["bentoml"],
    name="embeddings",
    requirements=(*PEERS["bentoml"].requirements, f"tokenizers=={tokenizers.__version__}"),
)
_WORDS = "the ferry left at dawn with forty boxes of fruit and came back empty before a storm"
# By their title, the callers at once and the texts in each request.
_LOADS = {"32 callers, one text each": (32, 1), "4 callers, lists of 32": (4, 32)}


@dataclass(frozen=True)
class Server:
    title: str
    # Given the folder in which it will run, and the artifact.
    launch: Callable[[Path, Path], Command]
    call: Callable[[list[str]], Call]


def _npuserve(folder: Path, artifact: Path) -> Command:
    return serve(folder, artifact, runtime={"task": "Embedding"})


def _bentoml(batch: int, run: int, folder: Path, artifact: Path) -> Command:
    settings = {"artifact": str(artifact), "batch": batch, "run": run}
    (folder / "settings.json").write_text(json.dumps(settings))
    return launch_bentoml(_BENTOML.install(), folder, "bentoml_embeddings_app", "Embedder")


def _openai_call(texts: list[str]) -> Call:
    def read(reply: bytes) -> object:
        return [each["embedding"] for each in json.loads(reply)["data"]]

    return Call("/v1/embeddings", json.dumps({"input": texts}).encode(), read, JSON_HEADERS)


def _bentoml_call(texts: list[str]) -> Call:
    return Call("/embed", json.dumps({"texts": texts}).encode(), json.loads, JSON_HEADERS)


_SERVERS = (
    Server("npuserve", _npuserve, _openai_call),
    Server("BentoML, batches of 32", partial(_bentoml, 32, 32), _bentoml_call),
    Server("BentoML, sorted into runs of 4", partial(_bentoml, 128, 4), _bentoml_call),
    Server("BentoML, runs of one text", partial(_bentoml, 128, 1), _bentoml_call),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--texts", type=int, default=192, help="sent in each round")
    report = Report("embeddings", parser)
    _BENTOML.install()
    artifact = published.embedder()
    isolate()
    report.table(
        "throughput", _table(artifact, _texts(report.options.texts), report.options.rounds)
    )


def _texts(count: int) -> list[str]:
    """Many are as short as a question, and a few as long as the model reads."""
    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(32), 0.9, count).clip(3, 254).astype(int)
    return [" ".join(random.choice(_WORDS.split(), length)) for length in lengths]


def _table(artifact: Path, texts: list[str], rounds: int) -> Iterator[str]:
    results = {server: _measure(server, artifact, texts, rounds) for server in _SERVERS}
    yield "| Load | Server | Texts a second | npuserve's ratio to it | CPU ms a text |"
    yield "|---|---|--:|--:|--:|"
    for load in _LOADS:
        ours = median(rate for rate, _ in results[_SERVERS[0]][load])
        for server in _SERVERS:
            rates, costs = zip(*results[server][load], strict=True)
            ratio, cost = ours / median(rates), median(costs)
            rate = median_and_range(rates)
            yield f"| {load} | {server.title} | {rate} | {ratio:.2f} | {cost:.1f} |"


def _measure(
    server: Server, artifact: Path, texts: list[str], rounds: int
) -> dict[str, list[tuple[float, float]]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with running(server.launch(folder, artifact), folder, partial(_check, server)) as process:
            # BentoML learns from its first requests how long a batch takes.
            _round(server, process.pid, texts[:64], 32, 1)
            return {
                title: [_round(server, process.pid, texts, *load) for _ in range(rounds)]
                for title, load in _LOADS.items()
            }


def _round(
    server: Server, pid: int, texts: list[str], callers: int, size: int
) -> tuple[float, float]:
    """The texts a second, and the milliseconds of the server's CPU for each."""
    calls = [server.call(texts[start : start + size]) for start in range(0, len(texts), size)]
    with ThreadPoolExecutor(callers) as pool:
        used, began = cpu_seconds(pid), time.monotonic()
        list(pool.map(Call.send, calls))
        seconds = time.monotonic() - began
    return len(texts) / seconds, 1000 * (cpu_seconds(pid) - used) / len(texts)


def _check(server: Server) -> None:
    call = server.call(cases.TEXTS)
    vectors: Any = call.read(call.send())
    if not np.allclose(vectors, published.REFERENCE["embeddings"], atol=1e-4):
        raise HackError("its vectors are not those of sentence-transformers")


if __name__ == "__main__":
    with reporting_errors():
        main()
