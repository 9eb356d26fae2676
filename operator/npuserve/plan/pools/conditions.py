"""What a member's conditions say of its pool."""

from collections.abc import Iterator

from npuserve.api.membership import HostedRevision
from npuserve.api.status import Condition
from npuserve.plan.conditions import Cause, ConditionType, Proposal, Rank
from npuserve.plan.context import Context
from npuserve.plan.pools.member import Hosted
from npuserve.plan.pools.replicas import cause_of
from npuserve.plan.pools.view import PoolView
from npuserve.plan.rollout.state import Phase, Step
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.failure import Reason

# A pool may be applied a moment after its members, and Flux takes Stalled for a failure.
_GRACE_SECONDS = 10


def member_conditions(hosted: Hosted, step: Step | None, context: Context) -> Iterator[Proposal]:
    spec, pools = context.model.spec, context.observed.pools
    lead = hosted.status.name if hosted.status else None
    name = spec.pool.name if spec.pool else None
    if step and step.rollout.phase is not Phase.RESOLVING:
        hosting = step.rollout.revision.preferred.hosting
        name = hosting.pool if hosting else None
    if lead and (view := pools.views.get(lead)) and not view.ready:
        yield from _available_asleep(view)
    if name is None or spec.suspend or spec.replicas == 0:
        return
    view, phase = pools.views.get(name), step.rollout.phase if step else Phase.RESOLVING
    target = _target(hosted, step)
    if view is None:
        yield _missing(name, context)
    elif pools.refusal:
        yield Proposal(ConditionType.STALLED, pools.refusal, rank=Rank.POOL)
    elif phase in (Phase.ROLLING_BACK, Phase.ROLLED_BACK):
        return
    elif target and target.fault and not view.ready:
        yield Proposal(ConditionType.STALLED, cause_of(target.fault), rank=Rank.POOL)
    elif target and target.fault and hosted.serving and phase is Phase.COMPLETE:
        cause, failing = cause_of(target.fault), len(view.ready) - hosted.serving
        message = (
            f"{failing} of {len(view.ready)} replicas of the pool {name} fail. {cause.message}"
        )
        yield Proposal(ConditionType.STALLED, Cause(cause.reason, message), rank=Rank.POOL)
    elif not view.ready:
        yield _without_replica(view, is_complete=phase is Phase.COMPLETE)
    elif phase is not Phase.COMPLETE and _is_unreadable(view, context):
        message = (
            f"The operator cannot read every pod of the pool {name}. Check that no NetworkPolicy"
            f" keeps it from their port {layout.METRICS_PORT}."
        )
        cause = Cause(Reason.POOL_UNAVAILABLE, message)
        yield Proposal(ConditionType.STALLED, cause, rank=Rank.POOL)


def _target(hosted: Hosted, step: Step | None) -> HostedRevision | None:
    name = step.rollout.revision.preferred.name if step else None
    revisions = hosted.status.revisions if hosted.status else []
    return next((each for each in revisions if each.name == name), None)


def _missing(name: str, context: Context) -> Proposal:
    message = f"There is no ModelPool {name} in this namespace, and no other pool can serve it."
    said = context.model.status.condition(ConditionType.READY)
    since = said.last_transition_time if said and said.status == "False" else context.timestamp
    is_lasting = context.due_or_requeue(_GRACE_SECONDS, since=since)
    kind = ConditionType.STALLED if is_lasting else ConditionType.RECONCILING
    return Proposal(kind, Cause(Reason.POOL_NOT_FOUND, message), rank=Rank.POOL)


def _holding(view: PoolView, kind: ConditionType) -> Condition | None:
    found = view.pool.status.condition(kind)
    return found if found and found.status == "True" else None


def _available_asleep(view: PoolView) -> Iterator[Proposal]:
    available = _holding(view, ConditionType.AVAILABLE)
    if available and available.reason == Reason.ASLEEP:
        cause = Cause(Reason.ASLEEP, f"The next request wakes the pool {view.pool.metadata.name}.")
        yield Proposal(ConditionType.AVAILABLE, cause, rank=Rank.ASLEEP)


def _without_replica(view: PoolView, *, is_complete: bool) -> Proposal:
    said = view.pool.status.condition(ConditionType.READY)
    message = (
        f"Its pool {view.pool.metadata.name} has no ready replica. {said.message if said else ''}"
    )
    is_meant = said is not None and said.status == "True" and said.reason != Reason.SERVING
    if said and is_meant and is_complete:
        return Proposal(ConditionType.READY, Cause(Reason(said.reason), message), rank=Rank.POOL)
    is_stalled = _holding(view, ConditionType.STALLED)
    kind = ConditionType.STALLED if is_stalled else ConditionType.RECONCILING
    return Proposal(kind, Cause(Reason.POOL_UNAVAILABLE, message.strip()), rank=Rank.POOL)


def _is_unreadable(view: PoolView, context: Context) -> bool:
    since = view.unreadable_since
    return since is not None and context.due_or_requeue(_GRACE_SECONDS, since=since)
