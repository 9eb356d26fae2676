"""Photographs per CPU second through the ResNet example's steps, under three servers."""

import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import mean, median
from typing import Any

import requests

from benchmarks.report import median_and_range
from benchmarks.server.builtin import serve
from benchmarks.server.calls import HTTP_ADDRESS, require_request_id
from benchmarks.server.peers import PEERS, Peer, launch_bentoml, launch_mosec
from benchmarks.server.photographs import (
    EXAMPLE,
    LABELS,
    Photograph,
    phone_photographs,
    web_photographs,
    write_model,
)
from benchmarks.server.processes import Command, running
from benchmarks.usage import cpu_seconds
from hack.common import progress

_CALLERS = 8
_LATENCY_MS = 2
# As in the example's model.yaml.
_BUCKETS, _MAX_DELAY_MS = [1, 2, 4], 5

# Posts one JPEG as the server takes it, and returns the answer.
Send = Callable[[requests.Session, bytes], Any]


@dataclass(frozen=True)
class _Server:
    title: str
    peer: Peer
    launch: Callable[[Path], Command]
    send: Send
    # Whether a peer's code calls Pillow's `draft`. None: the example's handler decides.
    draft: bool | None = None
    two_stages: bool = False


def compare_on_photographs(peers: Sequence[Peer], rounds: int, seconds: int) -> Iterator[str]:
    sets = {
        f"{title}, {mean(len(each.jpeg) for each in photographs) / 1e6:.2f} MB": photographs
        for title, photographs in (
            ("12 megapixels", phone_photographs()),
            ("Web size", web_photographs()),
        )
    }
    servers = [server for server in _SERVERS if server.peer in peers]
    runs: dict[_Server, list[dict[str, float]]] = {server: [] for server in servers}
    for number in range(rounds):
        for server in servers:
            progress(f"photographs: {server.title}, round {number + 1} of {rounds}")
            runs[server].append(_measure(server, sets, seconds))
    yield (
        "| Photographs | Server | Per CPU second (range) "
        "| Ratio to the best peer that decodes in full | Ratio to the best peer with `draft` |"
    )
    yield "|---|---|--:|--:|--:|"
    for title in sets:
        rates = {server: [run[title] for run in runs[server]] for server in servers}
        baselines = [
            max((median(rates[each]) for each in servers if each.draft is draft), default=None)
            for draft in (False, True)
        ]
        for index, (server, own) in enumerate(rates.items()):
            ratios = [f"{median(own) / best:.2f}" if best else "" for best in baselines]
            cells = ["" if index else title, server.title, median_and_range(own, 1), *ratios]
            yield f"| {' | '.join(cells)} |"


def _measure(server: _Server, sets: dict[str, list[Photograph]], seconds: int) -> dict[str, float]:
    rates = {}
    first = min((each for own in sets.values() for each in own), key=lambda each: len(each.jpeg))
    with tempfile.TemporaryDirectory() as name, requests.Session() as session:
        folder = Path(name)
        command = _prepare(server, folder)
        with running(command, folder, lambda: first.check(server.send(session, first.jpeg))) as up:
            for title, photographs in sets.items():
                # A warm-up, of one photograph from each caller.
                _apply_load(server.send, photographs, 0)
                cpu_before = cpu_seconds(up.pid)
                answered = _apply_load(server.send, photographs, seconds)
                rates[title] = answered / (cpu_seconds(up.pid) - cpu_before)
    return rates


def _apply_load(send: Send, photographs: list[Photograph], seconds: int) -> int:
    """Returns how many were answered.

    Unlike wrk, it waits for the last answers, so that all the CPU time is that of counted ones.
    """
    deadline, turns = time.monotonic() + seconds, count()

    def call(_: int) -> None:
        with requests.Session() as session:
            while True:
                photograph = photographs[next(turns) % len(photographs)]
                photograph.check(send(session, photograph.jpeg))
                if time.monotonic() > deadline:
                    return

    with ThreadPoolExecutor(_CALLERS) as pool:
        list(pool.map(call, range(_CALLERS)))
    return next(turns)


def _prepare(server: _Server, folder: Path) -> Command:
    write_model(folder / "model.onnx")
    settings = {
        "labels": LABELS,
        "draft": server.draft,
        "two_stages": server.two_stages,
        "latency": _LATENCY_MS / 1e3,
        "max_batch_size": _BUCKETS[-1],
        "max_delay_ms": _MAX_DELAY_MS,
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    return server.launch(folder)


def _npuserve(folder: Path) -> Command:
    artifact = folder / "artifact"
    artifact.mkdir()
    shutil.copy(folder / "model.onnx", artifact)
    shutil.copy(EXAMPLE / "handler.py", artifact)
    (artifact / "labels.txt").write_text("\n".join(LABELS))
    return serve(
        folder,
        artifact,
        accelerator={"type": "simulated-npu"},
        runtime={"handler": "handler:Classifier", "parameters": {"latency": f"{_LATENCY_MS}ms"}},
        batching={"buckets": _BUCKETS, "maxDelay": f"{_MAX_DELAY_MS}ms"},
    )


def _mosec(folder: Path) -> Command:
    return launch_mosec(PEERS["mosec"].install(), "mosec_photos_app.py")


def _bentoml(folder: Path) -> Command:
    return launch_bentoml(PEERS["bentoml"].install(), folder, "bentoml_photos_app", "Classifier")


def _post(session: requests.Session, path: str, **body: Any) -> requests.Response:
    response = session.post(f"http://{HTTP_ADDRESS}{path}", timeout=120, **body)
    response.raise_for_status()
    return response


def _to_npuserve(session: requests.Session, jpeg: bytes) -> Any:
    response = _post(session, "/", data=jpeg)
    require_request_id(response.headers)
    return response.json()


def _to_mosec(session: requests.Session, jpeg: bytes) -> Any:
    return _post(session, "/inference", data=jpeg).json()


def _to_bentoml(session: requests.Session, jpeg: bytes) -> Any:
    (answer,) = _post(session, "/classify", files={"images": ("a.jpg", jpeg, "image/jpeg")}).json()
    return answer


_SERVERS = (
    _Server("npuserve", PEERS["npuserve"], _npuserve, _to_npuserve),
    _Server("mosec", PEERS["mosec"], _mosec, _to_mosec, draft=False),
    _Server("mosec, with `draft`", PEERS["mosec"], _mosec, _to_mosec, draft=True),
    _Server(
        "mosec, 2 stages, with `draft`",
        PEERS["mosec"],
        _mosec,
        _to_mosec,
        draft=True,
        two_stages=True,
    ),
    _Server("BentoML", PEERS["bentoml"], _bentoml, _to_bentoml, draft=False),
    _Server("BentoML, with `draft`", PEERS["bentoml"], _bentoml, _to_bentoml, draft=True),
)
