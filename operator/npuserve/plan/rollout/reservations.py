"""Keeps a card that a model frees for that model's own new pod.

The scheduler would give it to whichever pod asks first. So the model reserves the pool in its
status, the other models withdraw their waiting pods, and only then does the old pod stop. The
reservation ends as soon as the new pod has a node.
"""

from dataclasses import replace

from npuserve.api.status import Handover, Reservation
from npuserve.plan.context import Context
from npuserve.plan.rollout.state import Step

# A model that cannot withdraw its pods must not hold up the others' updates.
_WITHDRAWAL_TIMEOUT_SECONDS = 30
# Twice the scheduler's longest wait before it tries a pod again.
_HANDOVER_TIMEOUT_SECONDS = 20


def reserve(step: Step, context: Context) -> Step:
    """Puts off freeing a card that another model would take, and taking one that it has freed."""
    target, old = step.rollout.target, step.rollout.old

    def placed(pool: str | None) -> int:
        return sum(group.placed for group in target if group.pool == pool)

    def unplaced(pool: str | None) -> int:
        return sum(max(0, step.counts[g] - g.placed) for g in target if g.pool == pool)

    def leaving(pool: str | None) -> int:
        return sum(group.leaving for group in old if group.pool == pool)

    counts, yielded = dict(step.counts), _yielded_pools(context)
    handover = context.model.status.rollout.handover
    if handover:
        pool = handover.pool
        is_done = placed(pool) >= handover.goal or unplaced(pool) == 0
        handover = None if is_done else _unless_timed_out(handover, leaving(pool), context)
    ours = _reservation_of(handover.pool, context) if handover else None

    for pool in dict.fromkeys(group.pool for group in old if unplaced(group.pool)):
        stopping = [group for group in old if group.pool == pool and counts[group] < group.placed]
        if pool and stopping:
            if ours is None and pool not in yielded:
                ours = _reservation_of(pool, context)
            if pool in yielded or not (ours and ours.pool == pool and _is_granted(ours, context)):
                counts |= {group: group.placed for group in stopping}
        freed = leaving(pool) + sum(group.placed - counts[group] for group in stopping)
        if freed and pool not in yielded and (handover is None or handover.pool == pool):
            handover = Handover(pool=pool, goal=placed(pool) + min(freed, unplaced(pool)))
            ours = ours or _reservation_of(pool, context)

    withdrawn = {g: g.placed for g in counts if g.pool in yielded and counts[g] > g.placed}
    counts |= withdrawn
    return replace(
        step, counts=counts, handover=handover, reservation=ours, is_yielding=bool(withdrawn)
    )


def _yielded_pools(context: Context) -> set[str]:
    """The pools on which another model's reservation comes before ours."""
    status = context.model.status.rollout
    ours = status.reservation
    return {
        theirs.pool
        for theirs in context.observed.competing_models.reservations
        if ours is None
        or ours.pool != theirs.pool
        # One that is handing over comes first, then the oldest.
        or (not theirs.is_handing_over, theirs.since, theirs.model_key)
        < (status.handover is None, ours.since, context.observed.key)
    }


def _reservation_of(pool: str | None, context: Context) -> Reservation | None:
    """None for the CPU, which is in no pool."""
    if not pool:
        return None
    held = context.model.status.rollout.reservation
    return held if held and held.pool == pool else Reservation(pool=pool, since=context.timestamp)


def _is_granted(reservation: Reservation, context: Context) -> bool:
    if reservation.pool not in context.observed.competing_models.waiting_pools:
        return True
    return context.due_or_requeue(_WITHDRAWAL_TIMEOUT_SECONDS, since=reservation.since)


def _unless_timed_out(handover: Handover, leaving: int, context: Context) -> Handover | None:
    """None once the new pods have had every chance to take the freed cards."""
    freed_at = None if leaving else handover.freed_at or context.timestamp
    if freed_at and context.due_or_requeue(_HANDOVER_TIMEOUT_SECONDS, since=freed_at):
        return None
    return Handover(pool=handover.pool, goal=handover.goal, freed_at=freed_at)
