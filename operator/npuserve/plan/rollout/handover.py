"""Keeps a card that a model frees for that model's own new pod.

The old pod stops only once `allocate` has given the model a turn, and the other models have
withdrawn their waiting pods. The turn ends as soon as the new pod has a node.
"""

from dataclasses import replace

from npuserve.api.cards import Swap
from npuserve.api.status import Handover, Reservation
from npuserve.plan.context import Context
from npuserve.plan.observed import SCHEDULER_RETRY_SECONDS
from npuserve.plan.rollout.claims import ceiling_of
from npuserve.plan.rollout.groups import Group
from npuserve.plan.rollout.state import Step


def hand_over(step: Step, victim: Group | None, context: Context) -> Step:
    """Puts off freeing a card that another model would take. The victim stops only to make room."""
    target, old = step.rollout.target, step.rollout.old

    def placed(pool: str | None) -> int:
        return sum(group.placed for group in target if group.pool == pool)

    def unplaced(pool: str | None) -> int:
        return sum(max(0, step.counts[g] - g.placed) for g in target if g.pool == pool)

    def leaving(pool: str | None) -> int:
        return sum(group.leaving for group in old if group.pool == pool)

    counts, swaps = dict(step.counts), dict[str | None, Swap]()
    handover = context.model.status.rollout.handover
    if handover:
        pool = handover.pool
        is_done = placed(pool) >= handover.goal or unplaced(pool) == 0
        handover = None if is_done else _unless_timed_out(handover, leaving(pool), context)

    for pool in dict.fromkeys(group.pool for group in old if unplaced(group.pool)):
        takers = [group for group in target if group.pool == pool and counts[group] > group.placed]
        stopping = [group for group in old if group.pool == pool and counts[group] < group.placed]
        is_ours = handover is None or handover.pool == pool
        if pool and stopping:
            swaps[pool] = Swap.POSSIBLE if victim in stopping else Swap.DUE
            if not (is_ours and any(_may_swap(group, context) for group in takers)):
                counts |= {group: group.placed for group in stopping}
        freed = leaving(pool) + sum(group.placed - counts[group] for group in stopping)
        is_others_turn = all(_is_others_turn(group, context) for group in takers)
        if freed and is_ours and not is_others_turn:
            handover = Handover(pool=pool, goal=placed(pool) + min(freed, unplaced(pool)))

    if handover and handover.pool:
        swaps[handover.pool] = Swap.BEGUN
    by_group = {group: swaps[group.pool] for group in target if group.pool in swaps}
    reservation = _reservation(handover.pool if handover else None, context)
    return replace(step, counts=counts, handover=handover, reservation=reservation, swaps=by_group)


def _may_swap(group: Group, context: Context) -> bool:
    turn = context.observed.grant.turns.get(group.workload.name)
    return turn is not None and turn.is_swap and turn.is_clear


def _is_others_turn(group: Group, context: Context) -> bool:
    ceiling = ceiling_of(group, context)
    return ceiling is not None and ceiling <= group.placed


def _reservation(pool: str | None, context: Context) -> Reservation | None:
    """Release 0.1.0 keeps to this, should it lead again in mid-upgrade."""
    if not pool:
        return None
    held = context.model.status.rollout.reservation
    return held if held and held.pool == pool else Reservation(pool=pool, since=context.timestamp)


def _unless_timed_out(handover: Handover, leaving: int, context: Context) -> Handover | None:
    """None once the new pods have had every chance to take the freed cards."""
    freed_at = None if leaving else handover.freed_at or context.timestamp
    if freed_at and context.due_or_requeue(SCHEDULER_RETRY_SECONDS, since=freed_at):
        return None
    return Handover(pool=handover.pool, goal=handover.goal, freed_at=freed_at)
