"""Judges the first new replicas by their own metrics, against the old revision's."""

from dataclasses import astuple, dataclass
from datetime import datetime

from npuserve.api.rollout import Canary
from npuserve.plan.conditions import Cause
from npuserve.plan.context import Context
from npuserve.plan.observed import Traffic
from npuserve.plan.rollout.groups import Group
from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.failure import Reason

_READ_EVERY_SECONDS = 3
# Before the canary's time is up, fewer requests or errors than these prove nothing.
_EARLY_REQUESTS = 20
_EARLY_ERRORS = 5


@dataclass(frozen=True)
class CanaryResult:
    has_passed: bool = False
    failure: Cause | None = None
    # The time is up, and some replica is not ready or its metrics cannot be read.
    metrics_unavailable: bool = False


def canary_size(replicas: int, context: Context) -> int:
    """How many replicas a revision may have until it is verified."""
    canary = context.model.spec.rollout.canary
    return max(1, min(canary.replicas if canary else 1, replicas))


def judge_canary(
    started_at: datetime, new: list[Group], old: list[Group], context: Context
) -> CanaryResult:
    canary = context.model.spec.rollout.canary
    if canary is None:
        # It was removed from the spec while it ran.
        return CanaryResult()
    context.requeue_after(_READ_EVERY_SECONDS)
    readings = context.observed.readings
    new_pods = [pod for group in new for pod in group.ready_pods]
    old_pods = [pod for group in old for pod in group.ready_pods]
    ours = _sum([readings[pod.uid].total for pod in new_pods if pod.uid in readings])
    theirs = _sum([readings[pod.uid].recent for pod in old_pods if pod.uid in readings])

    is_over = context.due_or_requeue(parse_duration(canary.duration), since=started_at)
    is_clear_early = _requests(ours) >= _EARLY_REQUESTS and ours.errors >= _EARLY_ERRORS
    if (is_over or is_clear_early) and (failure := _too_many_errors(canary, ours, theirs)):
        return CanaryResult(failure=failure)
    if not is_over:
        return CanaryResult()
    if not new_pods or any(pod.uid not in readings for pod in new_pods):
        return CanaryResult(metrics_unavailable=True)
    failure = _too_slow(canary, ours, theirs)
    return CanaryResult(has_passed=failure is None, failure=failure)


def _sum(traffic: list[Traffic]) -> Traffic:
    return Traffic(*map(sum, zip(*map(astuple, traffic), strict=True)))


def _requests(traffic: Traffic) -> float:
    return traffic.successes + traffic.errors


def _error_percent(traffic: Traffic) -> float:
    return 100 * traffic.errors / _requests(traffic) if traffic.errors else 0


def _too_many_errors(canary: Canary, ours: Traffic, theirs: Traffic) -> Cause | None:
    if _error_percent(ours) <= _error_percent(theirs) + canary.max_error_percent:
        return None
    return Cause(
        Reason.CANARY_FAILED,
        f"The canary failed {ours.errors:.0f} of {_requests(ours):.0f} requests"
        f" ({_error_percent(ours):.1f}%), against {_error_percent(theirs):.1f}% for the old"
        f" revision; maxErrorPercent is {canary.max_error_percent:g}.",
    )


def _too_slow(canary: Canary, ours: Traffic, theirs: Traffic) -> Cause | None:
    if not (canary.max_latency_ratio and ours.duration_count and theirs.duration_count):
        return None
    new_ms, old_ms = (1000 * each.duration_seconds / each.duration_count for each in (ours, theirs))
    if new_ms <= old_ms * canary.max_latency_ratio:
        return None
    return Cause(
        Reason.CANARY_FAILED,
        f"The canary took {new_ms:.1f} ms a request, against {old_ms:.1f} ms for the old revision;"
        f" maxLatencyRatio is {canary.max_latency_ratio:g}.",
    )
