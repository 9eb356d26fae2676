"""Keeps a card that a model frees for that model's own new pod.

The scheduler would give it to whichever pod asks first. So the model claims the pool in its status,
the other models withdraw their waiting pods, and only then does the old pod stop. The claim ends as
soon as the new pod has a node.
"""

from npuserve.api.status import Claim, Handover
from npuserve.plan.context import Context
from npuserve.plan.rollout.groups import Counts, Group

# A model that cannot withdraw its pods must not hold up the others' updates.
_PATIENCE_SECONDS = 30
# Twice the scheduler's longest wait before it tries a pod again.
_HANDOVER_SECONDS = 20


def yielded_pools(context: Context) -> set[str]:
    """The pools on which another model's claim comes before ours."""
    notes = context.model.status.rollout
    ours = notes.claim

    def precedes_us(pool: str, rank: tuple[object, ...]) -> bool:
        if ours is None or ours.pool != pool:
            return True
        return rank < (notes.handover is None, ours.since, context.observed.key)

    return {
        competitor.pool
        for competitor in context.observed.competing_models.reservations
        if precedes_us(
            competitor.pool,
            (not competitor.is_handing_over, competitor.since, competitor.model_key),
        )
    }


def hand_over(
    target: list[Group], old: list[Group], counts: Counts, yielded: set[str], context: Context
) -> tuple[Handover | None, Claim | None]:
    """Puts off, in `counts`, the freeing of cards that another model's pod would take."""

    def placed(pool: str | None) -> int:
        return sum(group.placed for group in target if group.pool == pool)

    def unplaced(pool: str | None) -> int:
        return sum(max(0, counts[g] - g.placed) for g in target if g.pool == pool)

    def leaving(pool: str | None) -> int:
        return sum(group.leaving for group in old if group.pool == pool)

    handover = context.model.status.rollout.handover
    if handover:
        pool = handover.pool
        handover = _continue_handover(
            handover,
            placed=placed(pool),
            unplaced=unplaced(pool),
            leaving=leaving(pool),
            context=context,
        )
    claim = _claim_on(handover.pool, context) if handover and handover.pool else None

    for pool in dict.fromkeys(group.pool for group in old if unplaced(group.pool)):
        stopping = [group for group in old if group.pool == pool and counts[group] < group.placed]
        if pool and stopping:
            if claim is None and pool not in yielded:
                claim = _claim_on(pool, context)
            if pool in yielded or not (
                claim and claim.pool == pool and _is_granted(claim, context)
            ):
                counts |= {group: group.placed for group in stopping}
        freed = leaving(pool) + sum(group.placed - counts[group] for group in stopping)
        if freed and pool not in yielded and (handover is None or handover.pool == pool):
            handover = Handover(pool=pool, goal=placed(pool) + min(freed, unplaced(pool)))
            claim = claim or (_claim_on(pool, context) if pool else None)
    return handover, claim


def _claim_on(pool: str, context: Context) -> Claim:
    held = context.model.status.rollout.claim
    return held if held and held.pool == pool else Claim(pool=pool, since=context.clock.stamp)


def _is_granted(claim: Claim, context: Context) -> bool:
    if claim.pool not in context.observed.competing_models.waiting_pools:
        return True
    return context.clock.has_passed(_PATIENCE_SECONDS, since=claim.since)


def _continue_handover(
    handover: Handover, *, placed: int, unplaced: int, leaving: int, context: Context
) -> Handover | None:
    """None once the new pods have their cards, or have had every chance to take them."""
    if placed >= handover.goal or unplaced == 0:
        return None
    if leaving:
        return handover.model_copy(update={"freed_at": None})
    freed_at = handover.freed_at or context.clock.stamp
    if context.clock.has_passed(_HANDOVER_SECONDS, since=freed_at):
        return None
    return handover.model_copy(update={"freed_at": freed_at})
