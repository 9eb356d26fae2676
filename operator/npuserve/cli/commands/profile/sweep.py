"""Tries batching policies under load. Each is loaded afresh, just as a pod would load it."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from npuserve.cli.commands.profile.stages import calls_by_stage, padding_share, percentile
from npuserve.cli.commands.profile.traffic import Clients, TrafficSpec
from npuserve.cli.local.model import local_engine
from npuserve_runtime.contract.config import DeclaredBatching, ServingConfig
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.engines.base import Engine
from npuserve_runtime.server.tuning import tune_process

# Throughputs this close are the same within the noise of a short trial.
_TIE = 0.02
_TRIAL_HEADER = "maxBatchSize maxDelay CLIENTS REQUESTS/S P50[ms] P99[ms] PADDING RESULT"
_TRIAL_ROW = "{:<14}{:<10}{:<9}{:<12}{:<10}{:<10}{:<9}{}"
# With fewer, the 99th percentile is just the slowest request.
_REQUESTS_FOR_P99 = 100


@dataclass(frozen=True)
class Trial:
    batching: DeclaredBatching
    concurrency: int
    requests: int
    requests_per_second: float
    p50: float
    p99: float
    padding_waste: str


async def recommend(
    path: Path,
    config: ServingConfig,
    traffic: TrafficSpec,
    p99: float,
    concurrency: int | None,
    seconds: float,
) -> None:
    """The trials go to standard error, so that standard output is the YAML alone."""
    tune_process()
    trials: list[Trial] = []
    for batching in await _candidates(path, config, traffic):
        # The queue's limits would turn the load's excess into errors. They are kept in the result.
        unlimited = replace(batching, max_queue_size=None, timeout=None)
        async with local_engine(path, replace(config, batching=unlimited)) as engine:
            clients = Clients(engine, traffic)
            for count in [concurrency] if concurrency else _loads(engine, traffic):
                trial = await _measure(clients, batching, count, seconds)
                if not trials:
                    print(_TRIAL_ROW.format(*_TRIAL_HEADER.split()), file=sys.stderr)
                trials.append(trial)
                print(_trial_row(trial, p99), file=sys.stderr)
    chosen = best(trials, p99)
    if chosen is None:
        lowest = min(trial.p99 for trial in trials)
        raise CommandError(
            f"no policy meets a p99 of {_duration(p99)}; the lowest was {lowest * 1e3:.1f}ms"
        )
    print(file=sys.stderr)
    print("\n".join(_as_yaml(chosen)))


def best(trials: Sequence[Trial], p99: float) -> Trial | None:
    passing = [trial for trial in trials if trial.p99 <= p99]
    fastest = max((trial.requests_per_second for trial in passing), default=0)
    tied = [trial for trial in passing if trial.requests_per_second >= (1 - _TIE) * fastest]
    return min(tied, key=lambda trial: trial.p99, default=None)


async def _candidates(
    path: Path, config: ServingConfig, traffic: TrafficSpec
) -> list[DeclaredBatching]:
    declared = config.batching
    widest = DeclaredBatching(
        enabled=declared.enabled, buckets=declared.buckets, lengths=declared.lengths
    )
    if (declared.max_batch_size or 0) > 1 and not declared.buckets:
        # Any delay tells the loader that the model has rows, as the size did.
        widest = replace(widest, max_delay=1e-6)
    async with local_engine(path, replace(config, batching=widest)) as engine:
        sizes = _sizes(engine, declared, traffic.rows)
        timings = await Clients(engine, traffic).run(1, requests=5)
    batches = [s for timing in timings for s in timing.spans if s.batch_rows]
    # Waiting much longer than the device takes for a batch cannot pay.
    batch_seconds = median([s.finished - s.started for s in batches] or [0])
    delay = max(float(f"{batch_seconds / 2:.1g}"), 1e-4)
    return [
        replace(
            declared,
            max_batch_size=size,
            max_delay=max_delay,
            buckets=declared.buckets and tuple(b for b in declared.buckets if b <= size),
            preferred_batch_sizes=None,
        )
        for size in sizes
        for max_delay in ((0.0, delay) if size > traffic.rows else (0.0,))
    ]


def _sizes(engine: Engine, declared: DeclaredBatching, rows: int) -> list[int]:
    sizes: set[int] = set()
    for each in engine.models:
        policy = each.policy
        if policy.buckets:
            sizes.update(policy.buckets)
        elif policy.max_batch_size:
            limit = max(policy.max_batch_size, declared.max_batch_size or 0)
            sizes.update([limit, *(2**power for power in range(limit.bit_length()))])
    if not sizes:
        raise CommandError(f"{engine.info.name} runs no batches: nothing to sweep")
    # The resource takes no maxBatchSize but one of its own buckets.
    sizes = set(declared.buckets or sizes)
    if max(sizes) < rows:
        raise CommandError(f"--rows is {rows}, but a batch holds {max(sizes)} at most")
    return sorted(size for size in sizes if size >= rows)


def _loads(engine: Engine, traffic: TrafficSpec) -> list[int]:
    """Enough clients to fill every device once, and twice, so that a batch is always ready."""
    rows = max(len(each.instances) * each.policy.max_batch_size for each in engine.models)
    filling = max(1, rows // traffic.rows)
    return [filling, 2 * filling]


async def _measure(
    clients: Clients, batching: DeclaredBatching, count: int, seconds: float
) -> Trial:
    await clients.run(count)
    began = time.monotonic()
    timings = await clients.run(count, seconds=seconds)
    elapsed = time.monotonic() - began
    latencies = [timing.latency for timing in timings]
    calls = [call for each in calls_by_stage(timings).values() for call in each]
    return Trial(
        batching=batching,
        concurrency=count,
        requests=len(timings),
        requests_per_second=len(timings) / elapsed,
        p50=percentile(latencies, 0.5),
        p99=percentile(latencies, 0.99),
        padding_waste=padding_share(calls),
    )


def _trial_row(trial: Trial, p99: float) -> str:
    return _TRIAL_ROW.format(
        str(trial.batching.max_batch_size),
        _duration(trial.batching.max_delay or 0),
        trial.concurrency,
        f"{trial.requests_per_second:.1f}",
        f"{trial.p50 * 1e3:.1f}",
        f"{trial.p99 * 1e3:.1f}",
        trial.padding_waste,
        "ok" if trial.p99 <= p99 else "too slow",
    )


def _as_yaml(trial: Trial) -> Iterator[str]:
    batching = trial.batching
    yield (
        f"# {trial.requests_per_second:.0f} requests a second at a p99 of {trial.p99 * 1e3:.1f}ms,"
        f" with {trial.concurrency} in flight on a replica."
    )
    if trial.requests < _REQUESTS_FOR_P99:
        yield f"# That p99 rests on {trial.requests} requests. A longer --duration firms it up."
    yield "batching:"
    yield f"  maxBatchSize: {batching.max_batch_size}"
    yield f"  maxDelay: {_duration(batching.max_delay or 0)}"
    if batching.buckets:
        yield f"  buckets: {list(batching.buckets)}"
    if batching.lengths:
        written = {key: value for key, value in batching.lengths.to_dict().items() if value}
        yield f"  lengths: {json.dumps(written)}"
    if batching.max_queue_size:
        yield f"  maxQueueSize: {batching.max_queue_size}"
    if batching.timeout:
        yield f"  timeout: {_duration(batching.timeout)}"


def _duration(seconds: float) -> str:
    microseconds = round(seconds * 1e6)
    for unit, size in ("s", 1_000_000), ("ms", 1000):
        if microseconds % size == 0:
            return f"{microseconds // size}{unit}"
    return f"{microseconds}us"
