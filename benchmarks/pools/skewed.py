"""Many models under skewed traffic: on one simulated card, and on the CPU beside Triton."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np
import uvloop

from benchmarks.pools.callers import Client, Traffic, skewed_traffic
from benchmarks.pools.models import Model
from benchmarks.pools.pool import CARD, CPU, RunningPool, pool_of
from benchmarks.pools.triton import RunningTriton, triton_of
from benchmarks.report import median_and_range
from benchmarks.server.workloads import MAX_BATCH_SIZE
from hack.common import progress
from npuserve.api.base import Json

_CALLERS = 64
_LATENCY_MS = 10
# As Triton's `dynamic_batching {}`: a batch is whatever waits.
MEMBER: Json = {"batching": {"maxBatchSize": MAX_BATCH_SIZE, "maxDelay": "0s"}}


def measure_card(models: Sequence[Model], seconds: int) -> Iterator[str]:
    yield ("| Loaded at once | Card busy | Requests/s | p50, ms | p99, ms | Failed | Loads | MiB |")
    yield "|--:|--:|--:|--:|--:|--:|--:|--:|"
    artifacts = {model.name: model.folder for model in models}
    member = MEMBER | {"runtime": {"parameters": {"latency": f"{_LATENCY_MS}ms"}}}
    for capacity in len(models), len(models) // 4:
        with pool_of(artifacts, member, accelerator=CARD, capacity={"models": capacity}) as pool:
            batches, loads = _batches_and_loads(pool)
            traffic, mib = uvloop.run(_traffic_and_peak(pool, models, seconds))
            later_batches, later_loads = _batches_and_loads(pool)
        # From the number of batches, so that no time of the server's own counts as the card's.
        busy = (later_batches - batches) * _LATENCY_MS / 1e3 / traffic.seconds
        p50, p99 = np.percentile(traffic.latencies, [50, 99]) * 1e3
        yield (
            f"| {capacity} | {busy:.1%} | {traffic.rate:,.0f} | {p50:,.0f} | {p99:,.0f}"
            f" | {len(traffic.failures):,} | {later_loads - loads:,.0f} | {mib:.0f} |"
        )


def compare_on_cpu(models: Sequence[Model], rounds: int, seconds: int) -> Iterator[str]:
    artifacts = {model.name: model.folder for model in models}
    samples: dict[str, list[tuple[float, float, int, float]]] = defaultdict(list)
    with pool_of(artifacts, MEMBER, accelerator=CPU) as pool, triton_of(models) as triton:
        uvloop.run(_load_all(triton, models))
        servers: dict[str, RunningPool | RunningTriton] = {"npuserve": pool, "Triton": triton}
        for _ in range(rounds):
            for title, server in servers.items():
                before = server.cpu_seconds()
                traffic, mib = uvloop.run(_traffic_and_peak(server, models, seconds))
                cost = (server.cpu_seconds() - before) / len(traffic.latencies)
                samples[title].append((traffic.rate, cost, len(traffic.failures), mib))

    yield "| Server | Requests/s (range) | Ratio to Triton | CPU µs/request | Failed | MiB |"
    yield "|---|--:|--:|--:|--:|--:|"
    peer_rate = median(rate for rate, *_ in samples["Triton"])
    for title, each in samples.items():
        rates, costs, failed, mibs = zip(*each, strict=True)
        yield (
            f"| {title} | {median_and_range(rates)} | {median(rates) / peer_rate:.2f}"
            f" | {median(costs) * 1e6:.0f} | {sum(failed):,} | {max(mibs):.0f} |"
        )


def _batches_and_loads(pool: RunningPool) -> tuple[float, float]:
    return pool.total("npuserve_batch_size_count"), pool.total("npuserve_pool_member_loads_total")


async def _load_all(triton: RunningTriton, models: Sequence[Model]) -> None:
    with Client(triton.ports) as client:
        for model in models:
            await triton.load(client, model, len(models))


async def _traffic_and_peak(
    server: RunningPool | RunningTriton, models: Sequence[Model], seconds: int
) -> tuple[Traffic, float]:
    calling = asyncio.create_task(skewed_traffic(server.ports, models, _CALLERS, seconds))
    peak = 0.0
    while not calling.done():
        await asyncio.wait([calling], timeout=1)
        peak = max(peak, server.mib())
    traffic = calling.result()
    if traffic.failures:
        progress(f"The first request that failed: {traffic.failures[0]}")
    return traffic, peak
