"""A bursty trace over twelve models on the cluster's four cards, and how soon one scales up."""

import asyncio
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import aiohttp

from benchmarks.scaling.starts import upload_model
from hack.common import progress
from npuserve.api.base import Json
from tests.support.affine_models import scale_served
from tests.support.cluster import Namespace
from tests.support.load import request_body

_MODELS = [f"model-{number}" for number in range(12)]
_CARDS = 4
_CALLERS = 8
_STEADY_PER_SECOND = 10
_BURST_PER_SECOND = 10
_BURST_SECONDS = 3
_BURST_EVERY_SECONDS = 10
_SPEC: Json = {
    "accelerator": {"type": "simulated-npu"},
    "runtime": {"parameters": {"latency": "20ms"}},
}
_SLEEPS = {"minReplicas": 0, "maxReplicas": 1}
_POLICIES = {
    "`idleAfter: 5m`": _SLEEPS,
    "`idleAfter: 10s`": _SLEEPS | {"idleAfter": "10s"},
    "`yieldAfter: 10s`": _SLEEPS | {"yieldAfter": "10s"},
}
_SERVERS = "npuserve.io/role=server"

# When each request is sent, and to which model.
Trace = list[tuple[float, str]]


@dataclass(frozen=True)
class Outcome:
    card_seconds: float
    # Of the requests that were answered, in order.
    latencies: list[float]
    failed: int


def bursty_trace(seconds: int) -> Trace:
    """The first model is called all the time. The others have bursts, the first of them most."""
    generator, others = random.Random(0), _MODELS[1:]
    starts = range(0, seconds - _BURST_SECONDS, _BURST_EVERY_SECONDS)
    weights = [1 / rank**2 for rank in range(1, len(others) + 1)]
    called = [*others, *generator.choices(others, weights, k=len(starts))][: len(starts)]
    generator.shuffle(called)
    periods = [(_MODELS[0], 0.0, seconds, _STEADY_PER_SECOND)] + [
        (model, start + generator.uniform(0, 4), _BURST_SECONDS, _BURST_PER_SECOND)
        for model, start in zip(called, starts, strict=True)
    ]
    return sorted(
        (start + generator.uniform(0, length), model)
        for model, start, length, rate in periods
        for _ in range(length * rate)
    )


def compare_on_trace(namespace: Namespace, seconds: int) -> Iterator[str]:
    trace, (uri, digest) = bursty_trace(seconds), upload_model(namespace)
    spec = _SPEC | {"artifact": {"digest": digest}}
    busiest = [model for model, _ in Counter(model for _, model in trace).most_common(_CARDS)]

    def apply(fields: Json) -> None:
        sized = ((name, {"replicas": int(name in busiest)} | fields) for name in _MODELS)
        namespace.apply(*(namespace.manifest(name, uri, **spec, **own) for name, own in sized))

    def row(title: str) -> str:
        outcome = asyncio.run(_replay(namespace, trace))
        latencies = outcome.latencies
        waited = sum(seconds > 1 for seconds in latencies)
        times = f"{_percentile(latencies, 0.99):.2f} | {latencies[-1]:.1f}"
        return f"| {title} | {outcome.card_seconds:.0f} | {waited} | {times} | {outcome.failed} |"

    yield "| Replicas | Card-seconds | Waited over 1 s | p99, s | Longest, s | Failed |"
    yield "|---|--:|--:|--:|--:|--:|"
    progress("Replaying on fixed replicas")
    apply({})
    for name in busiest:
        namespace.wait_ready(name)
    yield row("Fixed replicas")

    for title, policy in _POLICIES.items():
        progress(f"Replaying with {title}")
        apply({"autoscaling": _SLEEPS | {"idleAfter": "5s"}})
        for name in _MODELS:
            namespace.wait_condition(name, "Ready", reason="Asleep")
        namespace.wait_for("the cards to be free", lambda: not _cards_held(namespace))
        apply({"autoscaling": policy})
        for name in _MODELS:
            namespace.wait_ready(name)
        yield row(title)


def time_scale_up(namespace: Namespace) -> list[str]:
    """How soon a burst gets a second pod. It uses a model that `compare_on_trace` deployed."""
    name = _MODELS[0]
    namespace.kubectl("delete", "inferencemodels", *_MODELS[1:])
    policy = {"minReplicas": 1, "maxReplicas": 2, "targetConcurrency": 2}
    namespace.patch_model(name, autoscaling=policy)
    url, stop = namespace.wait_ready(name), threading.Event()

    def call() -> None:
        while not stop.is_set():
            scale_served(url, name)

    with ThreadPoolExecutor(_CALLERS) as threads:
        started = time.monotonic()
        callers = [threads.submit(call) for _ in range(_CALLERS)]
        try:
            namespace.wait_for("a second pod", lambda: len(namespace.pods(name)) == 2)
            seconds = time.monotonic() - started
        finally:
            stop.set()
    for caller in callers:
        caller.result()
    return [
        "| Scaling up | Seconds |",
        "|---|--:|",
        f"| Until a second pod exists | {seconds:.1f} |",
    ]


def _percentile(ordered: list[float], share: float) -> float:
    return ordered[math.ceil(share * len(ordered)) - 1]


def _cards_held(namespace: Namespace) -> int:
    """A pod holds its card from when it has a node until it has stopped."""
    pods: list[Json] = namespace.list("pods", _SERVERS)
    return sum(
        "nodeName" in pod["spec"] and pod["status"]["phase"] in ("Pending", "Running")
        for pod in pods
    )


async def _replay(namespace: Namespace, trace: Trace) -> Outcome:
    """Each request is sent at its time, on a new connection, and never again."""
    urls = {name: f"http://{namespace.address(name)}/v2/models/{name}/infer" for name in _MODELS}
    connector = aiohttp.TCPConnector(force_close=True, limit=0)
    timeout = aiohttp.ClientTimeout(total=150, sock_connect=5)
    started = time.monotonic()

    async def send(at: float, model: str) -> float | None:
        await asyncio.sleep(started + at - time.monotonic())
        try:
            async with session.post(urls[model], json=request_body()) as response:
                await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return None
        return time.monotonic() - started - at if response.ok else None

    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        sending = asyncio.gather(*(send(at, model) for at, model in trace))
        card_seconds, counted_until = 0.0, started
        while not sending.done():
            await asyncio.wait([sending], timeout=1)
            held, now = await asyncio.to_thread(_cards_held, namespace), time.monotonic()
            card_seconds += held * (now - counted_until)
            counted_until = now
    latencies = sorted(seconds for seconds in sending.result() if seconds is not None)
    return Outcome(card_seconds, latencies, len(trace) - len(latencies))
