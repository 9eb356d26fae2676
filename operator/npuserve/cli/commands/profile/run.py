"""The two things that `npuserve profile` does, with what they print."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from npuserve.cli.commands.profile import stages, sweep
from npuserve.cli.commands.profile.trace import trace_document
from npuserve.cli.commands.profile.traffic import Clients, TrafficSpec
from npuserve.cli.commands.verify.target import local_model
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.server.tuning import tune_process

_TRIAL_ROW = "{:<14}{:<10}{:<9}{:<12}{:<10}{:<10}{:<9}{}"
# With fewer, the 99th percentile is just the slowest request.
_REQUESTS_FOR_P99 = 100


async def profile(
    path: Path,
    config: ServingConfig,
    traffic: TrafficSpec,
    requests: int,
    clients: int,
    trace: Path,
) -> None:
    async with local_model(path, config) as model:
        tune_process()
        load = Clients(model, traffic)
        # Not timed: it starts the threads, and a stage's first call often imports or compiles.
        await load.run(clients, lambda sent: sent < clients)
        timings = await load.run(clients, lambda sent: sent < max(requests, clients))
    for line in stages.describe(model.info.name, timings):
        print(line)
    try:
        trace.write_text(json.dumps(trace_document(timings)))
    except OSError as error:
        raise CommandError(f"{trace} cannot be written: {error.strerror}") from None
    print(f"\nOpen {trace} at https://ui.perfetto.dev")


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
    trials: list[sweep.Trial] = []
    async for trial in sweep.run_trials(path, config, traffic, concurrency, seconds):
        if not trials:
            header = "maxBatchSize maxDelay CLIENTS REQUESTS/S P50[ms] P99[ms] PADDING RESULT"
            print(_TRIAL_ROW.format(*header.split()), file=sys.stderr)
        trials.append(trial)
        print(_trial_row(trial, p99), file=sys.stderr)
    chosen = sweep.best(trials, p99)
    if chosen is None:
        lowest = min(trial.p99 for trial in trials)
        raise CommandError(
            f"no policy meets a p99 of {_duration(p99)}; the lowest was {lowest * 1e3:.1f}ms"
        )
    print(file=sys.stderr)
    print("\n".join(_as_yaml(chosen)))


def _trial_row(trial: sweep.Trial, p99: float) -> str:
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


def _as_yaml(trial: sweep.Trial) -> Iterator[str]:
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
