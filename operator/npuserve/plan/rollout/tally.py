"""Counts the answers of a canary and of the old revision, across restarts of pods and operator.

The status keeps each pod's counters as they were last read, and each reading adds its growth.
"""

from dataclasses import dataclass

from npuserve.api.status import MAX_COUNTED_PODS, CanaryStatus, CountedPod
from npuserve.plan.context import Context
from npuserve.plan.rollout.groups import Group

# A pod is the tenant's and may report any number, which must still fit the status.
_MAX_COUNT = 2**53


@dataclass
class _Growth:
    requests: int = 0
    errors: int = 0
    client_errors: int = 0
    in_flight: float = 0

    @property
    def shows_callers(self) -> bool:
        return bool(self.requests or self.client_errors) or self.in_flight > 0


def count_answers(
    before: CanaryStatus,
    new: list[Group],
    old: list[Group],
    baseline: list[Group],
    context: Context,
) -> CanaryStatus:
    """Only the baseline counts as the old revision, but any pod can show that there are callers."""
    existing = {pod.uid for pod in context.observed.pods}
    pods = {each.uid: each for each in before.tally.pods if each.uid in existing}

    def growth(groups: list[Group], from_start: list[Group]) -> _Growth:
        found = _Growth()
        for group in groups:
            for pod in group.ready_pods:
                if (reading := context.observed.readings.get(pod.uid)) is None:
                    continue
                last = pods.get(pod.uid)
                pods[pod.uid] = now = CountedPod(
                    uid=pod.uid,
                    successes=_bounded(reading.total.successes),
                    errors=_bounded(reading.total.errors),
                    client_errors=_bounded(reading.total.client_errors),
                    since=last.since if last else context.timestamp,
                )
                if last or group in from_start:
                    more_successes, more_errors = _growth(last, now, context)
                    found.requests += more_successes + more_errors
                    found.errors += more_errors
                # The first reading may hold checks that were refused and tried again.
                if last:
                    found.client_errors += max(0, now.client_errors - last.client_errors)
                found.in_flight += reading.in_flight
        return found

    # A fallback beside the preferred variant has served since a canary of its own.
    ours = growth(new, from_start=new[:1] if new and new[0].ready else new)
    theirs = growth(baseline, from_start=[])
    others = growth([group for group in old if group not in baseline], from_start=[])
    is_called = any(each.shows_callers for each in (ours, theirs, others))
    tally = {
        "pods": list(pods.values())[:MAX_COUNTED_PODS],
        "called_at": context.timestamp if is_called else before.tally.called_at,
    }
    return before.model_copy(
        update={
            "requests": _bounded(before.requests + ours.requests),
            "errors": _bounded(before.errors + ours.errors),
            "client_errors": _bounded(before.client_errors + ours.client_errors),
            "old_requests": _bounded(before.old_requests + theirs.requests),
            "old_errors": _bounded(before.old_errors + theirs.errors),
            "tally": before.tally.model_copy(update=tally),
        }
    )


def _growth(last: CountedPod | None, now: CountedPod, context: Context) -> tuple[int, int]:
    """In successes and in errors."""
    # Counters fall only when the server has restarted.
    if last and now.successes >= last.successes and now.errors >= last.errors:
        return now.successes - last.successes, now.errors - last.errors
    # A server counts the pod's own checks too, and those say nothing of real traffic.
    return max(0, now.successes - len(context.model.spec.rollout.checks)), now.errors


def _bounded(count: float) -> int:
    return int(max(0, min(count, _MAX_COUNT)))
