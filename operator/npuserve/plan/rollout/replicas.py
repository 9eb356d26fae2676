"""The arithmetic of a rollout: how many replicas each Deployment gets in this step.

The target grows by one replica at a time, and an old replica stops for each new one that is ready.
When there is no room for the new one and no other model gives way, an old one stops first: a swap.
"""

from dataclasses import replace

from npuserve.plan.context import Context
from npuserve.plan.fit import fits
from npuserve.plan.observed import Pod
from npuserve.plan.rollout.canary import canary_size
from npuserve.plan.rollout.claims import with_claims
from npuserve.plan.rollout.draining import with_successor
from npuserve.plan.rollout.groups import (
    SCHEDULING_GRACE_SECONDS,
    Counts,
    Group,
    serves_on_preferred,
    total_ready,
)
from npuserve.plan.rollout.handover import hand_over
from npuserve.plan.rollout.state import Blocked, RolloutState, Step

# An old pod that is still not ready after this long no longer keeps its card from the target.
_STARTING_SECONDS = 120
# A replica moves back only once its successor has stayed ready this long, so that it cannot flap.
_SETTLING_SECONDS = 10


def next_step(rollout: RolloutState, context: Context) -> Step:
    if first := rollout.to_start_first:
        counts = _spread(first, rollout.replicas, context, may_fall_back=True)
        step = Step(rollout, dict.fromkeys(rollout.groups, 0) | counts, None)
        return with_claims(hand_over(step, None, context), context)
    status = context.model.status.rollout
    size = _target_size(rollout, context)
    victim, blocked = _find_swap(rollout, size, context)

    old_cards_serve = serves_on_preferred(rollout.old)
    may_fall_back = status.handover is None and (blocked is not None or not old_cards_serve)
    counts = _spread(rollout.target, size, context, may_fall_back=may_fall_back)
    counts |= _keep_old(rollout, counts, size, context)

    is_shrinking = any(counts[group] < group.placed for group in rollout.old)
    if is_shrinking or (rollout.phase.is_update and not rollout.prefetch.allows_swap):
        victim = None
    if victim:
        counts[victim] = victim.ready - 1
    step = with_successor(Step(rollout, counts, blocked), context)
    step = with_claims(hand_over(step, victim, context), context)

    if victim and step.counts[victim] < victim.ready:
        return replace(step, ready_before_swap=min(total_ready(rollout.groups), rollout.replicas))
    is_settled = not (rollout.phase.is_update or rollout.is_promoted or rollout.old)
    if _owes_a_replica(rollout, context) and not is_settled:
        return replace(step, ready_before_swap=status.ready_before_swap)
    return step


def _target_size(rollout: RolloutState, context: Context) -> int:
    """How many replicas the target should have in this step."""
    phase, replicas, target = rollout.phase, rollout.replicas, rollout.target
    if not phase.is_update or rollout.is_going_back:
        return replicas
    old_ready = total_ready(rollout.old)
    if phase.is_unverified:
        # The last good revision may only be between two pods, and must get its card back.
        is_limited = old_ready or (rollout.rollback_group and any(g.placed for g in target))
        allowed = canary_size(replicas, context) if is_limited else replicas
    else:
        # A pod that is leaving still holds its card, and a new one would be told there is none.
        leaving = sum(group.leaving for group in rollout.old)
        allowed = replicas + 1 - old_ready - leaving if old_ready else replicas
    return min(replicas, max(allowed, target[0].replicas, total_ready(target)))


def _owes_a_replica(rollout: RolloutState, context: Context) -> bool:
    return rollout.is_short_of(context.model.status.rollout.ready_before_swap)


def _find_swap(
    rollout: RolloutState, size: int, context: Context
) -> tuple[Group | None, Blocked | None]:
    """The old group that should give up a replica, or why none can. Neither means: wait."""
    crowded = [group for group in rollout.target if group.lacks_room]
    if not crowded or total_ready(rollout.old) == 0:
        return None, None
    candidates = [
        old for new in crowded for old in rollout.old if _would_make_room(old, new, context)
    ]
    if not candidates:
        return None, Blocked.NOTHING_TO_FREE
    is_busy = (
        context.model.status.rollout.handover is not None
        or any(group.starting_pods for group in candidates)
        or any(group.leaving for group in rollout.old)
        or any(group.starting for group in rollout.target)
    )
    if is_busy or _owes_a_replica(rollout, context) or total_ready(rollout.target) >= size:
        return None, None
    if total_ready(rollout.groups) == 1:
        last_variant = rollout.target[-1]
        may_yet_fall_back = last_variant.workload.is_fallback and not last_variant.waiting
        if may_yet_fall_back or not context.model.spec.rollout.allow_downtime:
            return None, Blocked.LAST_REPLICA
    return min(candidates, key=lambda group: group is rollout.rollback_group), None


def _could_replace(new: Group, pod: Pod, context: Context) -> bool:
    node = context.observed.nodes.get(pod.node or "")
    return node is not None and fits(new.workload, node, new.placement)


def _would_make_room(old: Group, new: Group, context: Context) -> bool:
    # Kubernetes chooses which pod stops, so each of them must be on a node that the new one fits.
    is_anywhere = all(_could_replace(new, pod, context) for pod in old.ready_pods)
    return old.ready > 0 and old.pool == new.pool and is_anywhere


def nodes_in_the_way(old: list[Group], new: Group, context: Context) -> list[str]:
    """Those whose old replicas prevent a swap."""
    pods = (pod for group in old if group.pool == new.pool for pod in group.ready_pods)
    return sorted({pod.node or "" for pod in pods if not _could_replace(new, pod, context)})


def _keep_old(rollout: RolloutState, target_counts: Counts, size: int, context: Context) -> Counts:
    """Old groups keep the ready replicas that the target does not yet replace."""
    replaced = min(size, sum(min(group.ready, n) for group, n in target_counts.items()))
    # Canary replicas replace none, so that a rollback finds the old revision at full size.
    if rollout.phase.is_unverified or (rollout.phase.is_update and not rollout.prefetch.is_cached):
        replaced = 0
    surplus = total_ready(rollout.old) + replaced - rollout.replicas

    full_pools = {group.pool for group in rollout.target if group.lacks_room}
    last_good, counts = rollout.rollback_group, {}
    for group in sorted(
        rollout.old,
        key=lambda g: (g.pool not in full_pools, g is last_good, not g.workload.is_fallback),
    ):
        stopped = min(group.ready, max(0, surplus))
        counts[group] = group.ready - stopped
        surplus -= stopped

    if last_good is None:
        return counts
    missing = -surplus
    if rollout.phase.is_unverified:
        # A canary may be held for long, so the last good revision relieves distrusted replicas.
        # Not if its own would be the first to stop again, as they are in a full pool.
        is_first_to_stop = last_good.pool in full_pools
        missing += sum(
            counts[group]
            for group in rollout.distrusted
            if group.pool == last_good.pool or not is_first_to_stop
        )
    if missing > 0:
        counts[last_good] += _top_up(last_good, counts[last_good], missing, rollout, context)
    return counts


def _top_up(
    last_good: Group, kept: int, missing: int, rollout: RolloutState, context: Context
) -> int:
    """The last good revision also makes up what is missing, unless that is in the target's way."""
    is_unverified = rollout.phase.is_unverified
    if not (is_unverified or last_good.pods_on_nodes or last_good.leaving):
        return 0
    if _wastes_a_card(last_good, rollout, context):
        return 0
    if context.model.status.rollout.handover:
        # It asks for no card, but a replacement that has found one is not stopped.
        return max(0, min(missing, last_good.placed - kept))
    if is_unverified and last_good.ready > 0 and not _owes_a_replica(rollout, context):
        return missing
    return min(missing, last_good.replicas - kept)


def _wastes_a_card(old: Group, rollout: RolloutState, context: Context) -> bool:
    crowded = [new for new in rollout.target if new.lacks_room and new.pool == old.pool]
    seconds = _STARTING_SECONDS + context.model.spec.startup_seconds
    return any(
        pod.fault or context.due_or_requeue(seconds, since=pod.unready_since or pod.created_at)
        for new in crowded
        for pod in old.starting_pods
        if _could_replace(new, pod, context)
    )


def _spread(groups: list[Group], replicas: int, context: Context, *, may_fall_back: bool) -> Counts:
    """Spreads a revision's replicas over its variants.

    Each variant keeps asking for all that reaches it, even what it passes on to the next. Those
    waiting pods take a card the moment that one is free, and show a cluster autoscaler the demand.
    """
    counts, desired = {}, replicas
    for index, group in enumerate(groups):
        counts[group] = desired
        later = groups[index + 1 :]
        if not later:
            break
        settled = sum(
            context.due_or_requeue(_SETTLING_SECONDS, since=pod.ready_since)
            for pod in group.ready_pods
            if pod.ready_since
        )
        passed_on = max(each.replicas for each in later)
        unplaced = _without_hardware(group, desired, context) if may_fall_back else 0
        desired = max(unplaced, min(passed_on, desired - min(settled, group.ready, desired)))
    return counts


def _without_hardware(group: Group, desired: int, context: Context) -> int:
    """How many of the desired replicas have no hardware to run on."""
    # The cards of pods that are leaving are about to be free.
    waiting = 0 if group.leaving else group.waiting
    if not (group.leaving or group.is_over_quota or group.is_paused):
        waiting = group.waited(SCHEDULING_GRACE_SECONDS, context)
    unplaced = desired - group.ready - len(group.starting_pods)
    return max(0, min(waiting + len(group.lost_pods), unplaced))
