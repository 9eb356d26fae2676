"""Judges the first new replicas by their own metrics, against the old revision's."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from npuserve.api.rollout import Canary
from npuserve.api.status import CanaryStatus, CanaryTally
from npuserve.plan.conditions import Cause
from npuserve.plan.context import Context
from npuserve.plan.observed import Reading, Traffic
from npuserve.plan.rollout import canary_text
from npuserve.plan.rollout.groups import Group, total_ready
from npuserve.plan.rollout.tally import count_answers
from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.failure import Reason

_READ_EVERY_SECONDS = 3
# Counts alone are stored this often, since a canary may be held for days.
_STORE_EVERY = timedelta(seconds=10)
# One reading that fails is not reported, nor the lack of any after the operator's start.
_UNREADABLE_SECONDS = 10
# A model that had callers has none left once it has been silent this long, and for `duration`.
_SILENT_SECONDS = 600
# However short `duration` is, it takes this long to see that nobody calls.
_WATCH_SECONDS = 10
# Until the canary's time is up and it has `minRequests`, fewer than these prove nothing.
_EARLY_REQUESTS = 20
_EARLY_ERRORS = 5


@dataclass(frozen=True)
class CanaryResult:
    has_passed: bool = False
    failure: Cause | None = None
    # Why it cannot be judged although its time is up: a replica is missing or unreadable.
    obstacle: str | None = None
    status: CanaryStatus | None = None


def canary_size(replicas: int, context: Context) -> int:
    """How many replicas a revision may have until it is verified."""
    canary = context.model.spec.rollout.canary
    return max(1, min(canary.replicas if canary else 1, replicas))


def start_canary(revision: str, old: list[Group], context: Context) -> CanaryResult:
    canary = context.model.spec.rollout.canary
    assert canary, "only a declared canary starts"
    status = CanaryStatus(
        revision=revision,
        waiting_for=canary_text.TIME,
        traffic_percent=_share(canary, old, context),
        ends_at=_end(canary, context.timestamp),
    )
    return CanaryResult(status=status)


def judge_canary(
    revision: str,
    started_at: datetime,
    new: list[Group],
    old: list[Group],
    baseline: list[Group],
    context: Context,
) -> CanaryResult:
    canary, stored = context.model.spec.rollout.canary, context.model.status.canary
    if canary is None:
        # It was removed from the spec while it ran.
        return CanaryResult()
    context.requeue_after(_READ_EVERY_SECONDS)
    # Release 0.1.0 stored no counts.
    stored = stored or CanaryStatus(revision=revision, ends_at=started_at)
    counts = count_answers(stored, new, old, baseline, context)

    is_over = context.due_or_requeue(parse_duration(canary.duration), since=started_at)
    needed = 1 if canary.min_requests is None else canary.min_requests
    lacks_requests = counts.requests < needed
    is_clear_early = counts.requests >= _EARLY_REQUESTS and counts.errors >= _EARLY_ERRORS
    too_many_errors = _too_many_errors(canary, counts)
    if too_many_errors and (is_clear_early or (is_over and not lacks_requests)):
        return CanaryResult(failure=too_many_errors)

    obstacle = unreadable = canary_text.unreadable(new, "the canary's", context)
    if not total_ready(new):
        obstacle = canary_text.NO_REPLICA
    old_ms = _old_latency(canary, counts, baseline, context)
    if not is_over:
        waiting_for: str | None = canary_text.TIME
    elif obstacle:
        waiting_for = obstacle
    elif lacks_requests and _has_callers(canary, counts.tally, context):
        waiting_for = canary_text.requests(needed, counts, context)
    elif lacks_requests and not _is_silence_certain(canary, counts.tally, new, old, context):
        unreadable = canary_text.unreadable(old, "the old revision's", context)
        waiting_for = canary_text.TRAFFIC_UNKNOWN
    elif failure := too_many_errors or _too_slow(canary, new, old_ms, context):
        return CanaryResult(failure=failure)
    elif old_ms is None and _awaits_old_latency(canary, counts, baseline, context):
        unreadable = canary_text.unreadable(baseline, "the old revision's", context)
        waiting_for = canary_text.old_latency(context)
    elif canary.promotion == "Manual":
        waiting_for = canary_text.promotion(context)
    else:
        return CanaryResult(has_passed=True)

    unreadable_since = (stored.tally.unreadable_since or context.timestamp) if unreadable else None
    if unreadable and unreadable_since:
        is_lasting = context.due_or_requeue(_UNREADABLE_SECONDS, since=unreadable_since)
        waiting_for = (
            canary_text.with_way_out(unreadable, context) if is_lasting else stored.waiting_for
        )
    status = counts.model_copy(
        update={
            "waiting_for": waiting_for,
            "traffic_percent": _share(canary, old, context),
            "ends_at": _end(canary, started_at),
            "tally": counts.tally.model_copy(update={"unreadable_since": unreadable_since}),
        }
    )
    return CanaryResult(
        obstacle=obstacle if is_over else None, status=_worth_storing(status, stored, context)
    )


def _share(canary: Canary, old: list[Group], context: Context) -> int | None:
    routing = context.model.status.routing
    if not (canary.traffic_percent and routing and routing.state == "Routed"):
        return None
    return canary.traffic_percent if total_ready(old) else 100


def _end(canary: Canary, started_at: datetime) -> datetime:
    # A duration has no upper bound, and a date has one.
    seconds = min(parse_duration(canary.duration), 1e9)
    return started_at + timedelta(seconds=round(seconds))


def _worth_storing(status: CanaryStatus, stored: CanaryStatus, context: Context) -> CanaryStatus:
    """Counts that are not stored are not lost: the next reading grows from the stored one."""

    def but_counts(each: CanaryStatus) -> object:
        pods = [pod.uid for pod in each.tally.pods]
        tally = pods, each.tally.unreadable_since
        return (
            canary_text.without_counts(each.waiting_for),
            each.traffic_percent,
            each.ends_at,
            tally,
        )

    stored_at = stored.tally.called_at
    is_recent = stored_at is not None and context.now - stored_at < _STORE_EVERY
    return stored if is_recent and but_counts(status) == but_counts(stored) else status


def _has_callers(canary: Canary, tally: CanaryTally, context: Context) -> bool:
    silence = max(_SILENT_SECONDS, parse_duration(canary.duration))
    return bool(tally.called_at and not context.due_or_requeue(silence, since=tally.called_at))


def _is_silence_certain(
    canary: Canary, tally: CanaryTally, new: list[Group], old: list[Group], context: Context
) -> bool:
    """Every replica can be read now, and was first read long enough ago to tell."""
    first_read = {pod.uid: pod.since for pod in tally.pods}

    def are_watched(groups: list[Group], seconds: float) -> bool:
        return all(
            pod.uid in context.observed.readings
            and pod.uid in first_read
            and context.due_or_requeue(seconds, since=first_read[pod.uid])
            for group in groups
            for pod in group.ready_pods
        )

    seconds = max(_WATCH_SECONDS, parse_duration(canary.duration) / 2)
    return are_watched(new, _WATCH_SECONDS) and are_watched(old, seconds)


def _percent(errors: int, requests: int) -> float:
    return 100 * errors / requests if errors else 0


def _too_many_errors(canary: Canary, counts: CanaryStatus) -> Cause | None:
    ours = _percent(counts.errors, counts.requests)
    theirs = _percent(counts.old_errors, counts.old_requests)
    if ours <= theirs + canary.max_error_percent:
        return None
    against = f"against {theirs:.1f}% for the old revision"
    if not counts.old_requests:
        against = "and no answer of the old revision was counted to compare that with"
    return Cause(
        Reason.CANARY_FAILED,
        f"The canary failed {counts.errors} of {counts.requests} requests ({ours:.1f}%), {against};"
        f" maxErrorPercent is {canary.max_error_percent:g}.",
    )


def _readings(groups: list[Group], context: Context) -> list[Reading]:
    readings = context.observed.readings
    return [readings[p.uid] for group in groups for p in group.ready_pods if p.uid in readings]


def _mean_ms(traffic: list[Traffic], at_least: float = 1) -> float | None:
    count = sum(each.duration_count for each in traffic)
    if count < max(1, at_least):
        return None
    return 1000 * sum(each.duration_seconds for each in traffic) / count


def _old_latency(
    canary: Canary, counts: CanaryStatus, baseline: list[Group], context: Context
) -> float | None:
    """In milliseconds, if it is known."""
    readings = _readings(baseline, context)
    # Just after the operator's restart, a few fast answers must not fail a held canary.
    enough = min(_EARLY_REQUESTS, counts.old_requests / 2)
    recent = _mean_ms([each.recent for each in readings], enough)
    if recent is None and _share(canary, baseline, context) == 100:
        # The old replicas get no requests now, so their earlier ones are the only measure.
        checks = len(context.model.spec.rollout.checks) * len(readings)
        return _mean_ms([each.total for each in readings], checks + 1)
    return recent


def _awaits_old_latency(
    canary: Canary, counts: CanaryStatus, baseline: list[Group], context: Context
) -> bool:
    """Whether a latency that is unknown is needed, and can still be learned."""
    ready = sum(len(group.ready_pods) for group in baseline)
    if not (canary.max_latency_ratio and counts.requests and ready):
        return False
    if _share(canary, baseline, context) == 100 and len(_readings(baseline, context)) == ready:
        return False
    return _has_callers(canary, counts.tally, context)


def _too_slow(
    canary: Canary, new: list[Group], old_ms: float | None, context: Context
) -> Cause | None:
    new_ms = _mean_ms([each.total for each in _readings(new, context)])
    if not canary.max_latency_ratio or new_ms is None or old_ms is None:
        return None
    if new_ms <= old_ms * canary.max_latency_ratio:
        return None
    what = "to the first token" if context.model.spec.runtime.is_engine else "a request"
    return Cause(
        Reason.CANARY_FAILED,
        f"The canary took {new_ms:.1f} ms {what}, against {old_ms:.1f} ms for the old revision;"
        f" maxLatencyRatio is {canary.max_latency_ratio:g}.",
    )


def last_log_lines(new: list[Group], context: Context) -> str | None:
    """Of the replica with the most errors."""
    readings = context.observed.readings
    pods = [pod for group in new for pod in group.ready_pods if pod.uid in readings]
    worst = max(pods, key=lambda pod: (readings[pod.uid].total.errors, pod.name), default=None)
    return context.last_log_lines(worst.name) if worst else None
