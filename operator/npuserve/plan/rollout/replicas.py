"""The arithmetic of a rollout: how many replicas each Deployment gets in this step.

The target grows by one replica at a time, and an old replica stops for each new one that is ready.
When the scheduler finds no room for the new one, an old one stops first: a swap.
"""

from dataclasses import dataclass
from enum import Enum, auto

from npuserve.api.status import Claim, Handover, RolloutStatus
from npuserve.plan.capacity.fit import fits
from npuserve.plan.capacity.reservations import hand_over, yielded_pools
from npuserve.plan.context import Context
from npuserve.plan.diagnosis import has_waited
from npuserve.plan.observed import Pod
from npuserve.plan.rollout.groups import Counts, Group, serves_on_preferred, total_ready

# An old pod that is still not ready after this long no longer keeps its card from the target.
_STARTING_SECONDS = 120


class Obstacle(Enum):
    """Why no swap can make room for the target."""

    NOTHING_TO_FREE = auto()
    LAST_REPLICA = auto()


@dataclass(frozen=True)
class Situation:
    replicas: int
    # The preferred variant first.
    target: list[Group]
    old: list[Group]
    # The one of `old` that a rollback would return to, on its preferred hardware.
    last_good: Group | None
    # While the target is unproven, how many replicas it may have. None once it is proven.
    trial_size: int | None
    # Whether the target may take every free card at once, as when it is the last good revision.
    is_trusted: bool
    # False while the new bytes are not yet on the nodes.
    may_stop_ready: bool = True
    # False while it is not yet known whether a rollback could undo a swap.
    may_swap: bool = True


@dataclass(frozen=True)
class Step:
    counts: Counts
    ready_before_swap: int
    handover: Handover | None
    claim: Claim | None
    obstacle: Obstacle | None
    # Held back for another model's claim.
    is_yielding: bool


def notes_after(step: Step, target: str, notes: RolloutStatus, **changes: object) -> RolloutStatus:
    """What the next step starts from. Of the notes on an update, only `changes` are kept."""
    return RolloutStatus(
        last_good=notes.last_good,
        target=target,
        rejected=notes.rejected,
        ready_before_swap=step.ready_before_swap,
        handover=step.handover,
        claim=step.claim,
    ).model_copy(update=changes)


def next_step(situation: Situation, context: Context) -> Step:
    notes = context.model.status.rollout
    yielded = yielded_pools(context)
    slots = _slots(situation)
    serving = total_ready(situation.target + situation.old)
    victim, obstacle = _find_swap(situation, slots, context)

    old_cards_serve = serves_on_preferred(situation.old)
    may_spill = notes.handover is None and (obstacle is not None or not old_cards_serve)
    counts = spread(situation.target, slots, context, may_spill=may_spill)
    counts |= _keep_old(situation, counts, slots, context)

    is_shrinking = any(counts[group] < group.placed for group in situation.old)
    if victim and not is_shrinking and situation.may_swap and situation.may_stop_ready:
        counts[victim] = victim.ready - 1
    else:
        victim = None

    handover, claim = hand_over(situation.target, situation.old, counts, yielded, context)
    is_yielding = False
    for group, count in counts.items():
        if group.pool in yielded and count > group.placed:
            counts[group], is_yielding = group.placed, True

    if victim and counts[victim] < victim.ready:
        ready_before_swap = min(serving, situation.replicas)
    else:
        is_settled = situation.is_trusted and not situation.old
        is_owed = _owes_a_replica(situation, context) and not is_settled
        ready_before_swap = notes.ready_before_swap if is_owed else 0
    return Step(counts, ready_before_swap, handover, claim, obstacle, is_yielding)


def _slots(situation: Situation) -> int:
    """How many replicas the target should have in this step."""
    replicas, target, trial_size = situation.replicas, situation.target, situation.trial_size
    old_ready = total_ready(situation.old)
    # The last good revision may only be between two pods, and must get its card back.
    stays_on_trial = trial_size and situation.last_good and any(g.placed for g in target)
    if situation.is_trusted or (old_ready == 0 and not stays_on_trial):
        return replicas
    # A pod that is leaving still holds its card, and a new pod would only be told there is none.
    allowed = trial_size or replicas + 1 - old_ready - sum(g.leaving for g in situation.old)
    return min(replicas, max(allowed, target[0].replicas, total_ready(target)))


def _owes_a_replica(situation: Situation, context: Context) -> bool:
    before = context.model.status.rollout.ready_before_swap
    return total_ready(situation.target + situation.old) < min(before, situation.replicas)


def _find_swap(
    situation: Situation, slots: int, context: Context
) -> tuple[Group | None, Obstacle | None]:
    """The old group that should give up a replica, or why none can. Neither means: wait."""
    crowded = [group for group in situation.target if group.lacks_room]
    if not crowded or total_ready(situation.old) == 0:
        return None, None
    candidates = [
        old for new in crowded for old in situation.old if _would_make_room(old, new, context)
    ]
    if not candidates:
        return None, Obstacle.NOTHING_TO_FREE
    is_busy = (
        context.model.status.rollout.handover is not None
        or any(group.starting_pods for group in candidates)
        or any(group.leaving for group in situation.old)
        or any(group.starting for group in situation.target)
    )
    if is_busy or _owes_a_replica(situation, context) or total_ready(situation.target) >= slots:
        return None, None
    if total_ready(situation.target + situation.old) == 1:
        last_variant = situation.target[-1]
        may_yet_fall_back = last_variant.workload.is_fallback and not last_variant.waiting
        if may_yet_fall_back or not context.model.spec.rollout.allow_downtime:
            return None, Obstacle.LAST_REPLICA
    return min(candidates, key=lambda group: group is situation.last_good), None


def _could_replace(new: Group, pod: Pod, context: Context) -> bool:
    node = context.observed.nodes.get(pod.node or "")
    return node is not None and fits(new.workload, node)


def _would_make_room(old: Group, new: Group, context: Context) -> bool:
    # Kubernetes chooses which pod stops, so each of them must be on a node that the new one fits.
    is_anywhere = all(_could_replace(new, pod, context) for pod in old.ready_pods)
    return old.ready > 0 and old.pool == new.pool and is_anywhere


def nodes_in_the_way(old: list[Group], new: Group, context: Context) -> list[str]:
    """Those whose old replicas prevent a swap."""
    pods = (pod for group in old if group.pool == new.pool for pod in group.ready_pods)
    return sorted({pod.node or "" for pod in pods if not _could_replace(new, pod, context)})


def _keep_old(situation: Situation, target_counts: Counts, slots: int, context: Context) -> Counts:
    """Old groups keep the ready replicas that the target does not yet replace."""
    target_ready = min(slots, sum(min(group.ready, n) for group, n in target_counts.items()))
    is_on_trial = situation.trial_size is not None
    # Replicas on trial replace none, so that a rollback finds the old revision at full size.
    replaced = target_ready if situation.may_stop_ready and not is_on_trial else 0
    surplus = total_ready(situation.old) + replaced - situation.replicas

    wanted_pools = {group.pool for group in situation.target if group.lacks_room}
    last_good, counts = situation.last_good, {}
    for group in sorted(
        situation.old,
        key=lambda g: (g.pool not in wanted_pools, g is last_good, not g.workload.is_fallback),
    ):
        stopped = min(group.ready, max(0, surplus))
        counts[group] = group.ready - stopped
        surplus -= stopped

    if last_good and surplus < 0:
        counts[last_good] += _top_up(last_good, counts[last_good], -surplus, situation, context)
    return counts


def _top_up(
    last_good: Group, kept: int, missing: int, situation: Situation, context: Context
) -> int:
    """The last good revision also makes up what is missing, unless that is in the target's way."""
    is_on_trial = situation.trial_size is not None
    is_spent = not (is_on_trial or last_good.pods_on_nodes or last_good.leaving)
    if (
        is_spent
        or context.model.status.rollout.handover
        or _wastes_a_card(last_good, situation, context)
    ):
        return 0
    if is_on_trial and last_good.ready > 0 and not _owes_a_replica(situation, context):
        return missing
    return min(missing, last_good.replicas - kept)


def _wastes_a_card(old: Group, situation: Situation, context: Context) -> bool:
    crowded = [new for new in situation.target if new.lacks_room and new.pool == old.pool]
    return any(
        pod.fault
        or context.clock.has_passed(_STARTING_SECONDS, since=pod.unready_since or pod.created_at)
        for new in crowded
        for pod in old.starting_pods
        if _could_replace(new, pod, context)
    )


# A replica moves back only once its successor has stayed ready this long, so that it cannot flap.
_SETTLING_SECONDS = 10


def spread(groups: list[Group], replicas: int, context: Context, *, may_spill: bool) -> Counts:
    """Each variant keeps asking for all that reaches it, even what it passes on to the next.

    Those waiting pods take a card the moment that one is free, and show a cluster autoscaler the
    unmet demand.
    """
    counts, wanted = {}, replicas
    for index, group in enumerate(groups):
        counts[group] = wanted
        later = groups[index + 1 :]
        if not later:
            break
        settled = sum(
            context.clock.has_passed(_SETTLING_SECONDS, since=pod.ready_since)
            for pod in group.ready_pods
            if pod.ready_since
        )
        already_spilled = max(each.replicas for each in later)
        stranded = _stranded(group, wanted, context) if may_spill else 0
        wanted = max(stranded, min(already_spilled, wanted - min(settled, group.ready, wanted)))
    return counts


def _stranded(group: Group, wanted: int, context: Context) -> int:
    """How many of the wanted replicas have no hardware to run on."""
    if group.leaving:
        # Their cards are about to be free.
        waiting = 0
    elif group.is_over_quota:
        waiting = group.waiting
    else:
        waiting = min(group.waiting, sum(has_waited(pod, context) for pod in group.waiting_pods))
    return max(
        0, min(waiting + len(group.lost_pods), wanted - group.ready - len(group.starting_pods))
    )
