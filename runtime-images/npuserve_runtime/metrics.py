"""Every metric that a model's pod exports, under any runtime of ours.

Dashboards and stored revisions rely on the names.
"""

import math
import time
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from npuserve_runtime.contract import metrics as names

# A user's own application has no version, which Prometheus writes as an empty label.
LABELS = ("model", "version")
# nginx's status for a request that was never answered, so that it counts against the caller.
CALLER_LEFT = 499
_MOST_UNSORTED = 256


@dataclass(frozen=True)
class Metric:
    name: str
    description: str
    # The upper bounds of a histogram's buckets.
    bounds: tuple[float, ...] = ()

    def define(
        self, kind: Any, registry: CollectorRegistry | None, *more_labels: str, **options: object
    ) -> Any:
        """As one of the Prometheus client's own kinds of metric."""
        labels = (*LABELS, *more_labels)
        return kind(self.name, self.description, labels, registry=registry, **options)


REQUESTS = Metric(names.REQUESTS, "Inference requests answered.")
REQUESTS_IN_FLIGHT = Metric(
    names.REQUESTS_IN_FLIGHT, "Requests accepted and not yet answered, queued ones included."
)
_DURATION_BOUNDS = (
    0.0005, 0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.075,
    0.1, 0.15, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
)  # fmt: skip
REQUEST_DURATION = Metric(names.REQUEST_DURATION, "Time from arrival to answer.", _DURATION_BOUNDS)
STEP_DURATION = Metric(
    "npuserve_step_duration_seconds", "Time that a request spent in each step.", _DURATION_BOUNDS
)
BATCH_SIZE = Metric(
    "npuserve_batch_size", "Callers' rows in each batch.", tuple(2**power for power in range(11))
)
QUEUE_DEPTH = Metric("npuserve_queue_depth", "Requests that wait for a device.")
IDLE_SECONDS = Metric(
    "npuserve_idle_seconds", "Time since the last answer of any model in the pod, or its start."
)
INSTANCES = Metric("npuserve_instances", "Batches that can run at once.")
ROWS = Metric("npuserve_rows_total", "Callers' rows computed.")
PADDED_ROWS = Metric("npuserve_padded_rows_total", "Rows added to fill buckets.")
QUEUE_SECONDS = Metric(
    "npuserve_queue_seconds_total", "Time that successful requests waited for a device."
)
DEVICE_BUSY_SECONDS = Metric(
    "npuserve_device_busy_seconds_total", "Time spent in device calls, summed over the instances."
)
TIME_TO_FIRST_TOKEN = Metric(
    names.TIME_TO_FIRST_TOKEN,
    "Time from arrival until the caller got the first token.",
    (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0),
)
PROMPT_TOKENS = Metric("npuserve_prompt_tokens_total", "Tokens of the prompts, cached or not.")
CACHED_PROMPT_TOKENS = Metric(
    "npuserve_cached_prompt_tokens_total", "Tokens of the prompts that the engine had cached."
)
GENERATED_TOKENS = Metric("npuserve_generated_tokens_total", "Tokens of the answers.")
POOL_LOADED = Metric("npuserve_pool_member_loaded", "1 while the member is loaded.")
POOL_MEMBER_BYTES = Metric("npuserve_pool_member_bytes", "The member's size, or 0 if unknown.")
POOL_LOADS = Metric("npuserve_pool_member_loads_total", "Loads of the revision that serves.")
POOL_UNLOADS = Metric("npuserve_pool_unloads_total", "Unloads of any member, by their cause.")
POOL_BYTES = Metric("npuserve_pool_loaded_bytes", "The sizes of all that is loaded.")


def outcome_of(http_status: int) -> str:
    if http_status < 400:
        return names.SUCCESS
    # Ray Serve answers 408 when the server ran out of time. 501 answers an encoding or a method
    # that the caller chose, and must not count against a canary.
    if http_status == 408 or (http_status >= 500 and http_status != 501):
        return names.SERVER_ERROR
    return names.CLIENT_ERROR


# By status, for our own server, whose 408 means that an upload stalled.
OUTCOMES = tuple(names.CLIENT_ERROR if each == 408 else outcome_of(each) for each in range(600))


class Durations:
    """A histogram of seconds. Sorting many at once into its buckets is cheaper than each alone."""

    def __init__(self) -> None:
        self.unsorted: list[float] = []
        self._seconds = 0.0
        # One for each bound, and one for all.
        self._cumulative = [0] * (len(_DURATION_BOUNDS) + 1)

    def totals(self) -> tuple[list[int], float]:
        """The cumulative counts, and the sum."""
        latest, self.unsorted = sorted(self.unsorted), []
        self._seconds += sum(latest)
        for index, bound in enumerate((*_DURATION_BOUNDS, math.inf)):
            self._cumulative[index] += bisect_right(latest, bound)
        return self._cumulative, self._seconds


class RequestCounts:
    """For our own server. They are plain numbers, since a lock for each would cost more."""

    def __init__(self) -> None:
        self.in_flight = 0
        # On the monotonic clock.
        self.answered_at = time.monotonic()
        self.outcomes = dict.fromkeys(names.OUTCOMES, 0)
        self.durations = Durations()
        self.steps: defaultdict[str, Durations] = defaultdict(Durations)

    def record(self, http_status: int, seconds: float, steps: dict[str, float]) -> None:
        self.outcomes[OUTCOMES[http_status]] += 1
        unsorted = self.durations.unsorted
        unsorted.append(seconds)
        for step in steps:
            self.steps[step].unsorted.append(steps[step])
        if len(unsorted) > _MOST_UNSORTED:
            for durations in self.durations, *self.steps.values():
                durations.totals()


class ApplicationMetrics:
    """For another's server or a user's application, with perhaps several processes and threads."""

    def __init__(self, model_name: str, registry: CollectorRegistry | None) -> None:
        labels = (model_name, "")
        requests = REQUESTS.define(Counter, registry, names.OUTCOME)
        self._outcomes = {each: requests.labels(*labels, each) for each in names.OUTCOMES}
        durations = REQUEST_DURATION.define(Histogram, registry, buckets=REQUEST_DURATION.bounds)
        self._durations = durations.labels(*labels)
        in_flight = REQUESTS_IN_FLIGHT.define(Gauge, registry, multiprocess_mode="livesum")
        self.in_flight: Gauge = in_flight.labels(*labels)

    def record(self, http_status: int, seconds: float) -> None:
        self._outcomes[outcome_of(http_status)].inc()
        self._durations.observe(seconds)
