"""The requests in Chrome's trace event format, which Perfetto opens.

Slices on one track must nest, so whatever overlaps gets a track of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from npuserve.cli.commands.profile.stages import calls_by_stage
from npuserve.cli.commands.profile.traffic import Timing

Event = dict[str, Any]


@dataclass(frozen=True)
class _Slice:
    name: str
    start: float
    end: float
    details: dict[str, Any] = field(default_factory=dict)


def trace_document(timings: Sequence[Timing]) -> dict[str, Any]:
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
) -> Iterator[Event]:
    yield {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}}
    for number, (title, slices) in enumerate(tracks.items()):
        place = {"pid": pid, "tid": 10_000 * pid + number}
        yield {"ph": "M", **place, "name": "thread_name", "args": {"name": title}}
        for each in slices:
            # Whole microseconds, so that rounding cannot make neighbours overlap.
            start, end = (round((moment - origin) * 1e6) for moment in (each.start, each.end))
            timing = {"ts": start, "dur": end - start}
            yield {"ph": "X", **place, "name": each.name, **timing, "args": each.details}
