"""The report of where the time goes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from npuserve.cli.commands.profile.traffic import Timing
from npuserve.cli.commands.verify.report import columns
from npuserve_runtime.engines.pipeline.context import Span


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


def describe(name: str, timings: Sequence[Timing]) -> Iterator[str]:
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
