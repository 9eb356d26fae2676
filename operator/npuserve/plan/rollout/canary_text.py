"""What a canary waits for, in the words of `status.canary.waitingFor` and of the Ready message."""

import re

from npuserve.api.status import CanaryStatus
from npuserve.plan.conditions import Cause
from npuserve.plan.context import Context
from npuserve.plan.rollout.groups import Group
from npuserve_runtime.contract.failure import Reason

# Each follows the words "It waits for".
TIME = "its duration to end."
NO_REPLICA = "a ready replica."
TRAFFIC_UNKNOWN = "a request, or for readings which show that nobody calls the model."
_OLD_LATENCY = "the old revision to answer enough requests to compare latencies (maxLatencyRatio)."
_PROMOTION = "a person:"


def promotion(context: Context) -> str:
    return f"{_PROMOTION} run {context.command('promote')} or {context.command('abort')}."


def requests(needed: int, status: CanaryStatus, context: Context) -> str:
    wanted = "its first request" if needed == 1 else f"{needed} requests (minRequests)"
    advice = (
        "Callers that keep their connections stay with the old replicas, so set routing.mode to"
        " LeastLoaded"
    )
    if context.model.spec.wants_router:
        advice = "Send more requests, raise trafficPercent"
    if refused := status.client_errors:
        advice = (
            f"It has refused {refused} request{'s' * (refused != 1)} with a client error, and those"
            f" do not count. If the canary is at fault, run {context.command('abort')}. {advice}"
        )
    return f"{wanted}, since the model has callers. {advice}, or run {context.command('promote')}."


def without_counts(waiting_for: str | None) -> str:
    return re.sub(r"refused \d+", "refused", waiting_for or "")


def old_latency(context: Context) -> str:
    return f"{_OLD_LATENCY} To go on without that, run {context.command('promote')}."


def unreadable(groups: list[Group], whose: str, context: Context) -> str | None:
    """None if every ready pod could be read."""
    for group in groups:
        missing = [pod.name for pod in group.ready_pods if pod.uid not in context.observed.readings]
        if not missing:
            continue
        metrics, port = group.workload.metrics, group.workload.metrics_port
        cause = f"Pod {min(missing)} has no metrics port."
        if metrics and port:
            canary = context.model.spec.rollout.canary
            needed = metrics.successes + metrics.errors
            if canary and canary.max_latency_ratio:
                needed += metrics.duration_seconds + metrics.duration_count
            names = dict.fromkeys(series.name for series in needed)
            cause = (
                f"Either the operator cannot reach port {port} of pod {min(missing)}, as under a"
                f" NetworkPolicy, or its page {metrics.path} lacks {' or '.join(names)}."
            )
        return f"{whose} metrics. {cause}"
    return None


def with_way_out(unreadable: str, context: Context) -> str:
    return f"{unreadable} To go on without them, run {context.command('promote')}."


def describe(status: CanaryStatus, progress: str) -> Cause:
    """Only a change of the reason is an Event, so the counts may be in the message."""
    share = f", which gets {status.traffic_percent}% of the requests" * bool(status.traffic_percent)
    waiting_for = status.waiting_for or TIME
    if waiting_for == TIME:
        waiting_for = f"its duration to end, at {status.ends_at:%Y-%m-%dT%H:%M:%SZ}."
    message = (
        f"Judging the canary{share}. It has failed {status.errors} of {status.requests} requests,"
        f" and the old revision {status.old_errors} of {status.old_requests}. It waits for"
        f" {waiting_for} {progress}"
    )
    is_held = waiting_for.startswith(_PROMOTION)
    return Cause(Reason.AWAITING_PROMOTION if is_held else Reason.CANARY, message)
