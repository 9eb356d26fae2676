"""Answers `npuserve promote` and `npuserve abort`."""

from dataclasses import replace

from npuserve.plan.conditions import Cause
from npuserve.plan.rollout.canary import CanaryResult
from npuserve.plan.rollout.groups import total_ready
from npuserve.plan.rollout.state import Phase, RolloutState
from npuserve_runtime.contract.failure import Reason

_ABORTED = Cause(Reason.ABORTED, "Its update was stopped with `npuserve abort`.")


def with_verdict_by_hand(rollout: RolloutState) -> RolloutState:
    """A request is answered in the reconcile that first sees it, so it meets no later revision."""
    request, name = rollout.request, rollout.revision.name
    if not (request and request.is_pending and request.action in ("Promote", "Abort")):
        return rollout

    def refused(why: str) -> RolloutState:
        return replace(rollout, request=request.refused(why))

    if not rollout.phase.is_update or rollout.last_good is None:
        return refused(f"The update to revision {request.revision} is no longer in progress.")
    if request.revision != name:
        return refused(f"Revision {name} has taken the place of revision {request.revision}.")
    if failure := rollout.crash or rollout.canary.failure:
        return refused(f"Revision {name} has just failed, and is rolled back. {failure.message}")
    if request.action == "Abort":
        answer = f"Revision {name} is aborted, and the replicas return to {rollout.last_good.name}."
        return replace(rollout, request=request.done(answer), canary=CanaryResult(failure=_ABORTED))
    if rollout.phase is Phase.PROGRESSING:
        return refused(f"Revision {name} has already passed, and is replacing the old replicas.")
    if not (rollout.canary.status or rollout.canary.has_passed) or not total_ready(rollout.changed):
        return refused(f"Revision {name} has no canary that serves.")
    answer = f"Revision {name} is promoted, and replaces the old replicas."
    return replace(rollout, request=request.done(answer), canary=CanaryResult(has_passed=True))
