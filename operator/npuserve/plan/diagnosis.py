"""Says why replicas are missing, in the user's terms, and finds those stuck on a failed card."""

from npuserve.plan.capacity.fit import describe_need, describe_offers
from npuserve.plan.context import Context
from npuserve.plan.observed import Pod, Problem
from npuserve.plan.rollout.groups import Group
from npuserve_runtime.contract.reasons import Reason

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


# A pod may wait this long in the ordinary course, while another one leaves.
SCHEDULING_GRACE_SECONDS = 10
# A failed pod stays listed for long, and an old one does not explain today's missing replica.
_RECENT_SECONDS = 120


def has_waited(pod: Pod, context: Context) -> bool:
    return context.clock.has_passed(SCHEDULING_GRACE_SECONDS, since=pod.created_at)


def stuck_pod_problem(pod: Pod, context: Context) -> Problem | None:
    """For a pod that reports no fault and yet does not start."""
    if pod.unschedulable and has_waited(pod, context):
        return Problem(Reason.UNSCHEDULABLE, f"Pod {pod.name} finds no node: {pod.unschedulable}")
    if pod.node and not pod.has_started:
        warning = context.warning_about(pod.uid, silent_since=pod.last_step_at or pod.created_at)
        if warning:
            return Problem(Reason.POD_STUCK, f"Pod {pod.name} cannot start: {warning}")
    return None


def failing_pod_problem(group: Group, context: Context) -> Problem | None:
    if stuck := suspects(group, context):
        pod = min(stuck, key=lambda each: each.name)
        return Problem(
            Reason.CARD_FAILED,
            f"Pod {pod.name} keeps stopping, and node {pod.node} reports a failed {group.pool}."
            " The pod will be replaced, so that it gets another card.",
        )
    pods = sorted(group.starting_pods, key=lambda pod: pod.name)
    for pod in pods:
        if problem := pod.fault or stuck_pod_problem(pod, context):
            return problem
    failed = group.last_failed_pod
    if (
        failed
        and group.starting
        and not context.clock.has_passed(_RECENT_SECONDS, since=failed.created_at)
    ):
        return failed.fault
    if group.pod_refusal and not group.is_over_quota and group.placed < group.replicas:
        return Problem(Reason.PODS_REFUSED, f"The API server refuses the pods: {group.pod_refusal}")
    return None


def placement_problem(group: Group, context: Context) -> Problem | None:
    if group.is_over_quota and group.waiting:
        return Problem(
            Reason.QUOTA_EXCEEDED, f"A quota leaves no room for a replica: {group.pod_refusal}"
        )
    if group.lost_pods:
        node = min(pod.node or "" for pod in group.lost_pods)
        return Problem(Reason.NODE_LOST, f"Node {node} runs a replica and no longer answers.")
    verdicts = [pod.unschedulable for pod in group.waiting_pods if has_waited(pod, context)]
    if not (verdicts and group.waiting) or group.leaving:
        return None

    workload, nodes = group.workload, context.observed.nodes
    need = describe_need(workload)
    if not group.could_fit:
        offers = describe_offers(workload, nodes)
        return Problem(
            Reason.NO_MATCHING_NODE, f"A replica needs {need}, and no node fits. {offers}"
        )
    if group.lacks_room:
        return Problem(
            Reason.INSUFFICIENT_CAPACITY,
            f"A replica needs {need}, and no node has that much free. Free some, add a node, lower"
            f" replicas or add spec.fallbacks. The scheduler says: {verdicts[0]}",
        )
    return Problem(Reason.UNSCHEDULABLE, f"A replica finds no node: {verdicts[0]}")
