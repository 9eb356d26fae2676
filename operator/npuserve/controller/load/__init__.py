"""Turns successive readings of a model's pods into its load over time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from npuserve.plan.signals import Load, Sample


@dataclass(frozen=True)
class Counts:
    in_flight: float
    # Both since the server started.
    requests: float
    request_seconds: float
    # Those that took at most a second, if the pod has a histogram that tells.
    quick_requests: float | None = None


@dataclass
class LoadMeter:
    load: Load = field(default_factory=Load)
    _previous: Mapping[str, Counts] = field(default_factory=dict)

    def record(
        self, pods: Mapping[str, Counts | None], now: datetime, keep: timedelta, queued: int = 0
    ) -> None:
        """`pods` holds each ready pod by uid, with None for one that could not be read.

        `queued` requests wait in the routers, and no pod knows of them.
        """
        before = self.load
        read = {uid: counts for uid, counts in pods.items() if counts}
        seconds = (now - before.samples[-1].at).total_seconds() if before.samples else 0
        concurrency = queued + sum(
            _concurrency(counts, self._previous.get(uid), seconds) for uid, counts in read.items()
        )
        is_unreadable = len(read) < len(pods)
        is_active = (
            is_unreadable
            or queued > 0
            or any(
                counts.in_flight > 0 or counts != self._previous.get(uid)
                for uid, counts in read.items()
            )
        )
        # The last sample from before the window shows that all of the window was seen.
        expired = sum(sample.at <= now - keep for sample in before.samples)
        sample = Sample(now, concurrency, is_complete=bool(pods) and not is_unreadable)
        self._previous = read
        self.load = replace(
            before,
            samples=[*before.samples[max(0, expired - 1) :], sample],
            active_at=now if is_active else before.active_at,
            is_quick=any(each.requests for each in read.values())
            and all(each.quick_requests == each.requests for each in read.values()),
            unreadable_since=(before.unreadable_since or now) if is_unreadable else None,
        )


def _concurrency(counts: Counts, before: Counts | None, seconds: float) -> float:
    """The gauge, or the mean since the last reading if that is higher.

    The mean sees requests that came and went in between, and Triton's running ones, which are in
    no gauge. However long a request took, it counts as one at most.
    """
    mean = 0.0
    if before and seconds > 0:
        answered = counts.requests - before.requests
        mean = min(answered, (counts.request_seconds - before.request_seconds) / seconds)
    return max(0, counts.in_flight, mean)
