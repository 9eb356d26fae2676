"""Closed-loop callers of `tiny_models.affine`. A failed request fails the benchmark."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from tests.support.load import grpc_sender, http_sender

Sender = Callable[[], object]
_WARM_UP_SECONDS = 1


def one_channel(host: str, model: str) -> list[Sender]:
    """Sixteen calls in flight."""
    return [grpc_sender(f"{host}:8001", model)] * 16


def six_connections(host: str, model: str, *, keep_alive: bool = True) -> list[Sender]:
    return [http_sender(f"{host}:8000", model, keep_alive=keep_alive) for _ in range(6)]


def latencies(senders: Sequence[Sender], seconds: float) -> list[float]:
    """Of the requests that were answered within that time, after a warm-up, in milliseconds."""
    start = time.monotonic() + _WARM_UP_SECONDS

    def call(send: Sender) -> list[float]:
        measured = []
        while (sent := time.monotonic()) < start + seconds:
            send()
            if start <= (answered := time.monotonic()) < start + seconds:
                measured.append(1000 * (answered - sent))
        return measured

    with ThreadPoolExecutor(len(senders)) as threads:
        return [each for measured in threads.map(call, senders) for each in measured]
