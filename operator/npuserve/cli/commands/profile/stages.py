"""Times each stage of a model, prints where the time goes, and writes it as a trace."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from npuserve.cli.commands.profile.traffic import Clients, Timing, TrafficSpec
from npuserve.cli.local.model import local_engine
from npuserve.cli.terminal import columns
from npuserve_runtime.batching.request import Span
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.server.tuning import tune_process


async def profile(
    path: Path,
    config: ServingConfig,
    traffic: TrafficSpec,
    requests: int,
    clients: int,
    trace: Path,
) -> None:
    async with local_engine(path, config) as engine:
        tune_process()
        load = Clients(engine, traffic)
        # Not timed: it starts the threads, and a stage's first call often imports or compiles.
        await load.run(clients)
        timings = await load.run(clients, requests)
    print(*_report(engine.info.name, timings), sep="\n")
    try:
        trace.write_text(json.dumps(_trace_document(timings)))
    except OSError as error:
        raise CommandError(f"{trace} cannot be written: {error.strerror}") from None
    print(f"\nOpen {trace} at https://ui.perfetto.dev")


def percentile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(share * len(ordered)) - 1]


def calls_by_stage(timings: Iterable[Timing]) -> dict[str, list[Span]]:
    """A batch counts once, however many requests it held."""
    calls: dict[str, dict[tuple[float, float], Span]] = defaultdict(dict)
    for timing in timings:
        for span in timing.spans:
            calls[span.stage].setdefault((span.started, span.finished), span)
    return {stage: list(spans.values()) for stage, spans in calls.items()}


def padding_share(calls: Sequence[Span]) -> str:
    computed = sum(call.batch_rows + call.padding for call in calls)
    return f"{sum(call.padding for call in calls) / computed:.0%}" if computed else "-"


def _report(name: str, timings: Sequence[Timing]) -> Iterator[str]:
    typical = sorted(timings, key=lambda timing: timing.latency)[(len(timings) - 1) // 2]
    yield f"The median request to {name}: latency {_micro(typical.latency)} us"
    yield from columns(list(_timeline(typical)))
    yield ""
    elapsed = max(each.answered for each in timings) - min(each.arrived for each in timings)
    slow = percentile((timing.latency for timing in timings), 0.99)
    rate = len(timings) / elapsed
    yield f"All {len(timings)} requests: {rate:.1f} a second, p99 {_micro(slow)} us"
    yield from columns(list(_totals(timings, elapsed)))


def _timeline(timing: Timing) -> Iterator[list[str]]:
    yield ["STAGE", "PLACEMENT", "QUEUE[us]", "START[us]", "END[us]", "LATENCY[us]", "PADDING"]
    for span in timing.spans:
        size = span.batch_rows + span.padding
        yield [
            span.stage,
            span.placement,
            _micro(span.started - span.queued),
            _micro(span.started - timing.arrived),
            _micro(span.finished - timing.arrived),
            _micro(span.finished - span.started),
            f"{span.padding} of {size} rows" if size else "-",
        ]


def _totals(timings: Sequence[Timing], elapsed: float) -> Iterator[list[str]]:
    yield ["STAGE", "CALLS", "MEAN QUEUE[us]", "MEAN LATENCY[us]", "BUSY", "PADDING WASTE"]
    for stage, calls in calls_by_stage(timings).items():
        spans = [span for timing in timings for span in timing.spans if span.stage == stage]
        seconds = [call.finished - call.started for call in calls]
        yield [
            stage,
            str(len(calls)),
            _micro(fmean(span.started - span.queued for span in spans)),
            _micro(fmean(seconds)),
            f"{sum(seconds) / elapsed:.0%}",
            padding_share(calls),
        ]


def _micro(seconds: float) -> str:
    return f"{seconds * 1e6:.1f}"


@dataclass(frozen=True)
class _Slice:
    name: str
    start: float
    end: float
    details: dict[str, Any] = field(default_factory=dict)


def _trace_document(timings: Sequence[Timing]) -> dict[str, Any]:
    """In Chrome's trace event format, which Perfetto opens.

    Slices on one track must nest, so whatever overlaps gets a track of its own.
    """
    origin = min(timing.arrived for timing in timings)
    events = [
        *_process(1, "Stages", dict(_stage_tracks(timings)), origin),
        *_process(2, "Requests", _client_tracks(timings), origin),
    ]
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _stage_tracks(timings: Sequence[Timing]) -> Iterator[tuple[str, list[_Slice]]]:
    for stage, calls in calls_by_stage(timings).items():
        lanes: list[list[_Slice]] = []
        for call in sorted(calls, key=lambda span: span.started):
            details = {"rows": call.batch_rows, "padding": call.padding} if call.batch_rows else {}
            free = next((lane for lane in lanes if lane[-1].end <= call.started), None)
            if free is None:
                lanes.append(free := [])
            free.append(_Slice(stage, call.started, call.finished, details))
        for number, lane in enumerate(lanes):
            yield f"{stage} on {calls[0].placement}" + f" #{number + 1}" * (len(lanes) > 1), lane


def _client_tracks(timings: Sequence[Timing]) -> dict[str, list[_Slice]]:
    tracks: dict[str, list[_Slice]] = {}
    for timing in sorted(timings, key=lambda each: each.arrived):
        track = tracks.setdefault(f"client {timing.client}", [])
        track.append(_Slice("request", timing.arrived, timing.answered))
        # The parts of a split call are queued together, and may run side by side.
        reached = timing.arrived
        for span in sorted(timing.spans, key=lambda each: each.started):
            waiting = (f"queue for {span.stage}", span.queued, span.started)
            for name, start, end in waiting, (span.stage, span.started, span.finished):
                if end > reached:
                    track.append(_Slice(name, max(start, reached), end))
                    reached = end
    return tracks


def _process(
    pid: int, name: str, tracks: dict[str, list[_Slice]], origin: float
) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}}
    for number, (title, slices) in enumerate(tracks.items()):
        place = {"pid": pid, "tid": 10_000 * pid + number}
        yield {"ph": "M", **place, "name": "thread_name", "args": {"name": title}}
        for each in slices:
            # Whole microseconds, so that rounding cannot make neighbours overlap.
            start, end = (round((moment - origin) * 1e6) for moment in (each.start, each.end))
            timing = {"ts": start, "dur": end - start}
            yield {"ph": "X", **place, "name": each.name, **timing, "args": each.details}
