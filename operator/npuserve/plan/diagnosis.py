"""Says why replicas are missing, in the user's terms, and finds those stuck on a failed card."""

from npuserve.plan.conditions import Cause
from npuserve.plan.context import Context
from npuserve.plan.fit import describe_need, describe_offers
from npuserve.plan.observed import Pod
from npuserve.plan.rollout.groups import Group
from npuserve_runtime.contract.failure import Reason

# A node does not say which card failed, so a pod that merely crashed gets time to come back.
_FAILED_CARD_GRACE_SECONDS = 30
# A pod may wait this long in the ordinary course, while another one leaves.
_SCHEDULING_GRACE_SECONDS = 10
# A failed pod stays listed for long, and an old one does not explain today's missing replica.
_RECENT_SECONDS = 120


def _on_failed_cards(group: Group, context: Context) -> list[Pod]:
    """Those that stopped serving on a node that reports a failed card of their kind."""

    def has_failed_card(pod: Pod) -> bool:
        node = context.observed.nodes.get(pod.node or "")
        return node is not None and group.pool in node.with_failed_cards

    return [pod for pod in group.starting_pods if pod.is_crash_looping and has_failed_card(pod)]


def pods_to_replace(groups: list[Group], context: Context) -> list[Pod]:
    """The kubelet restarts a container on the same card for ever. Only a new pod gets another.

    A replacement that fails too has never served, so it is not replaced in its turn.
    """
    return [
        pod
        for group in groups
        for pod in _on_failed_cards(group, context)
        if context.due_or_requeue(
            _FAILED_CARD_GRACE_SECONDS, since=pod.unready_since or pod.created_at
        )
    ]


def waited_or_requeue(pod: Pod, context: Context) -> bool:
    return context.due_or_requeue(_SCHEDULING_GRACE_SECONDS, since=pod.created_at)


def stuck_pod_problem(pod: Pod, context: Context) -> Cause | None:
    """For a pod that reports no fault and yet does not start."""
    if pod.unschedulable and waited_or_requeue(pod, context):
        return Cause(Reason.UNSCHEDULABLE, f"Pod {pod.name} finds no node: {pod.unschedulable}")
    if pod.node and not pod.has_started:
        since = pod.last_step_at or pod.created_at
        if warning := context.poll_warning_event(pod.uid, stuck_since=since):
            return Cause(Reason.POD_STUCK, f"Pod {pod.name} cannot start: {warning}")
    return None


def failing_pod_problem(group: Group, context: Context) -> Cause | None:
    if stuck := _on_failed_cards(group, context):
        pod = min(stuck, key=lambda each: each.name)
        return Cause(
            Reason.CARD_FAILED,
            f"Pod {pod.name} keeps stopping, and node {pod.node} reports a failed {group.pool}."
            " The pod will be replaced, so that it gets another card.",
        )
    for pod in sorted(group.starting_pods, key=lambda pod: pod.name):
        if problem := pod.fault or stuck_pod_problem(pod, context):
            return problem
    failed = group.last_failed_pod if group.starting else None
    if failed and not context.due_or_requeue(_RECENT_SECONDS, since=failed.created_at):
        return failed.fault
    if group.pod_refusal and not group.is_over_quota and group.placed < group.replicas:
        return Cause(Reason.PODS_REFUSED, f"The API server refuses the pods: {group.pod_refusal}")
    return None


def placement_problem(group: Group, context: Context) -> Cause | None:
    if group.is_over_quota and group.waiting:
        message = f"A quota leaves no room for a replica: {group.pod_refusal}"
        return Cause(Reason.QUOTA_EXCEEDED, message)
    if group.lost_pods:
        node = min(pod.node or "" for pod in group.lost_pods)
        return Cause(Reason.NODE_LOST, f"Node {node} runs a replica and no longer answers.")
    verdicts = [pod.unschedulable for pod in group.waiting_pods if waited_or_requeue(pod, context)]
    if not (verdicts and group.waiting) or group.leaving:
        return None

    workload, nodes = group.workload, context.observed.nodes
    need = describe_need(workload)
    if not group.could_fit:
        offers = describe_offers(workload, nodes)
        return Cause(Reason.NO_MATCHING_NODE, f"A replica needs {need}, and no node fits. {offers}")
    if group.lacks_room:
        return Cause(
            Reason.INSUFFICIENT_CAPACITY,
            f"A replica needs {need}, and no node has that much free. Free some, add a node, lower"
            f" replicas or add spec.fallbacks. The scheduler says: {verdicts[0]}",
        )
    return Cause(Reason.UNSCHEDULABLE, f"A replica finds no node: {verdicts[0]}")
