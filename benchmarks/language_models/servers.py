"""Starts the servers that both tables need."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import requests

from benchmarks.server.processes import Command, running
from tests.support.router import group, running_router

MODEL = "smol"


@contextlib.contextmanager
def server(command: Command, health_url: str) -> Iterator[None]:
    def check() -> None:
        requests.get(health_url, timeout=60).raise_for_status()

    with tempfile.TemporaryDirectory() as folder, running(command, Path(folder), check):
        yield


@contextlib.contextmanager
def new_router() -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder, running_router(Path(folder)) as router:
        yield router


def route(router: Any, addresses: Sequence[str], sequences: int, *, is_prefix: bool) -> str:
    """Makes these pods the router's only model, and returns the URL of its shared port."""
    pods = (SimpleNamespace(address=address) for address in addresses)
    router.routes.clear()
    router.new_model().set(
        group(*pods, readiness_path="/health", max_concurrency=sequences),
        served_name=MODEL,
        speaks_openai=True,
        keeps_conversations=is_prefix,
        drain_seconds=300,
    ).wait_until(replicas=len(addresses))
    return str(router.shared_url)
