"""Finds replicas that are stuck on a card that has failed.

The kubelet restarts a container on the same card for ever. Only a new pod gets another.
"""

from npuserve.plan.context import Context
from npuserve.plan.observed import Pod
from npuserve.plan.rollout.groups import Group

# A node does not say which card failed, so a pod that merely crashed gets time to come back.
_PATIENCE_SECONDS = 30


def suspects(group: Group, context: Context) -> list[Pod]:
    """Those that stopped serving on a node that reports a failed card of their kind."""

    def has_failed_card(pod: Pod) -> bool:
        node = context.observed.nodes.get(pod.node or "")
        return node is not None and group.pool in node.with_failed_cards

    return [pod for pod in group.starting_pods if pod.is_crash_looping and has_failed_card(pod)]


def pods_to_replace(groups: list[Group], context: Context) -> list[Pod]:
    """A replacement that fails too has never served, so it is not replaced in its turn."""
    return [
        pod
        for group in groups
        for pod in suspects(group, context)
        if context.clock.has_passed(_PATIENCE_SECONDS, since=pod.unready_since or pod.created_at)
    ]
