"""Spreads a revision's replicas over its variants."""

from npuserve.plan.context import Context
from npuserve.plan.rollout.groups import Counts, Group
from npuserve.plan.status.diagnosis import has_waited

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
