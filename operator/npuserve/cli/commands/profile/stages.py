"""The report of where the time goes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from npuserve.cli.commands.profile.traffic import Record
from npuserve.cli.commands.verify.report import columns
from npuserve_runtime.engines.pipeline.context import Span


def percentile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(share * len(ordered)) - 1]


def calls_by_stage(records: Iterable[Record]) -> dict[str, list[Span]]:
    """A batch counts once, however many requests it held."""
    calls: dict[str, dict[tuple[float, float], Span]] = defaultdict(dict)
    for record in records:
        for span in record.spans:
            calls[span.stage].setdefault((span.started, span.finished), span)
    return {stage: list(spans.values()) for stage, spans in calls.items()}


def padding_share(calls: Sequence[Span]) -> str:
    computed = sum(call.batch_rows + call.padding for call in calls)
    return f"{sum(call.padding for call in calls) / computed:.0%}" if computed else "-"


def describe(name: str, records: Sequence[Record]) -> Iterator[str]:
    typical = sorted(records, key=lambda record: record.latency)[(len(records) - 1) // 2]
    yield f"The median request to {name}: latency {_micro(typical.latency)} us"
    yield from columns(list(_timeline(typical)))
    yield ""
    elapsed = max(each.answered for each in records) - min(each.arrived for each in records)
    slow = percentile((record.latency for record in records), 0.99)
    rate = len(records) / elapsed
    yield f"All {len(records)} requests: {rate:.1f} a second, p99 {_micro(slow)} us"
    yield from columns(list(_totals(records, elapsed)))


def _timeline(record: Record) -> Iterator[list[str]]:
    yield ["STAGE", "PLACEMENT", "QUEUE[us]", "START[us]", "END[us]", "LATENCY[us]", "PADDING"]
    for span in record.spans:
        size = span.batch_rows + span.padding
        yield [
            span.stage,
            span.placement,
            _micro(span.started - span.queued),
            _micro(span.started - record.arrived),
            _micro(span.finished - record.arrived),
            _micro(span.finished - span.started),
            f"{span.padding} of {size} rows" if size else "-",
        ]


def _totals(records: Sequence[Record], elapsed: float) -> Iterator[list[str]]:
    yield ["STAGE", "CALLS", "MEAN QUEUE[us]", "MEAN LATENCY[us]", "BUSY", "PADDING WASTE"]
    for stage, calls in calls_by_stage(records).items():
        visits = [span for record in records for span in record.spans if span.stage == stage]
        seconds = [call.finished - call.started for call in calls]
        yield [
            stage,
            str(len(calls)),
            _micro(fmean(span.started - span.queued for span in visits)),
            _micro(fmean(seconds)),
            f"{sum(seconds) / elapsed:.0%}",
            padding_share(calls),
        ]


def _micro(seconds: float) -> str:
    return f"{seconds * 1e6:.1f}"
