"""How many replicas a drain must leave."""

from npuserve.plan.context import Context
from npuserve.plan.rollout.groups import Group
from npuserve_runtime.contract.durations import parse_duration

# How long a drain waits for an evicted replica to find another card.
_PATIENCE_SECONDS = 60


def min_available(groups: list[Group], replicas: int, context: Context) -> int:
    """All but one of the replicas that can be expected, so that no drain waits for ever."""
    clock = context.clock
    deadline = parse_duration(context.model.spec.rollout.deadline)
    expected = 0
    for group in groups:
        hopeless = len(group.lost_pods)
        hopeless += sum(
            clock.has_passed(_PATIENCE_SECONDS, since=pod.created_at) for pod in group.waiting_pods
        )
        hopeless += sum(
            clock.has_passed(deadline, since=pod.created_at) for pod in group.starting_pods
        )
        if group.pod_refusal:
            hopeless += group.replicas - group.placed
        expected += max(group.ready, group.replicas - hopeless)
    return max(0, min(replicas, expected) - 1)
