"""A workload together with the state of its pods, and sums over several of them."""

from collections.abc import Iterable
from dataclasses import dataclass

from npuserve.plan.context import Context
from npuserve.plan.fit import fits
from npuserve.plan.observed import Pod
from npuserve.render.revision import Workload
from npuserve_runtime.contract.durations import parse_duration

# How the scheduler says that nodes fit but are full: for extended resources, and for DRA.
_SIGNS_OF_NO_ROOM = ("Insufficient ", "cannot allocate all claims", "Too many pods")
# A pod that outstays its grace period by this much is stuck, and must not hold a rollout up.
_STUCK_TERMINATING_SECONDS = 10
# How long a drain waits for an evicted replica to find another card.
_RESCHEDULE_SECONDS = 60


@dataclass(frozen=True, eq=False)
class Group:
    workload: Workload
    # What its Deployment asks for now.
    replicas: int
    ready_pods: list[Pod]
    # On a node, and not ready.
    starting_pods: list[Pod]
    # On a node that no longer answers.
    lost_pods: list[Pod]
    # Found no node.
    waiting_pods: list[Pod]
    # Being deleted, and still holding their cards.
    terminating: int
    pod_refusal: str | None
    # The pod that the kubelet ended last, if it ended any.
    last_failed_pod: Pod | None
    # False if some pod waits that no node could run, even an empty one.
    could_fit: bool

    @property
    def pool(self) -> str | None:
        return self.workload.pool

    @property
    def pods_on_nodes(self) -> int:
        return len(self.ready_pods) + len(self.starting_pods) + len(self.lost_pods)

    # The pods that we see may lag behind a count that we lowered, so each figure is capped by it.

    @property
    def ready(self) -> int:
        return min(len(self.ready_pods), self.replicas)

    @property
    def placed(self) -> int:
        return min(self.pods_on_nodes, self.replicas)

    @property
    def leaving(self) -> int:
        return self.terminating + self.pods_on_nodes - self.placed

    @property
    def waiting(self) -> int:
        unplaced = self.replicas - self.placed
        return unplaced if self.is_over_quota else min(len(self.waiting_pods), unplaced)

    @property
    def starting(self) -> int:
        """Those that may yet become ready where they are, or that the scheduler has not judged."""
        return max(0, self.replicas - self.ready - self.waiting - len(self.lost_pods))

    @property
    def is_over_quota(self) -> bool:
        return "exceeded quota" in (self.pod_refusal or "")

    @property
    def lacks_room(self) -> bool:
        verdicts = (pod.unschedulable or "" for pod in self.waiting_pods)
        is_full = any(sign in verdict for verdict in verdicts for sign in _SIGNS_OF_NO_ROOM)
        return self.waiting > 0 and self.could_fit and (is_full or self.is_over_quota)


# How many replicas each group gets.
Counts = dict[Group, int]


def group_of(workload: Workload, context: Context) -> Group:
    observed = context.observed
    deployment = next((each for each in observed.deployments if each.name == workload.name), None)
    every_pod = observed.pods_of(workload.name)
    pods = [pod for pod in every_pod if not pod.has_ended]
    live = [pod for pod in pods if pod.deletion_timestamp is None]
    lost = [pod for pod in live if pod.node and _is_lost(pod.node, context)]
    running = [pod for pod in live if pod.node and pod not in lost]
    waiting = [pod for pod in live if pod.unschedulable and not pod.node]
    failed = [pod for pod in every_pod if pod.has_ended and pod.fault]
    return Group(
        workload,
        replicas=deployment.replicas if deployment else 0,
        ready_pods=[pod for pod in running if pod.ready_since],
        starting_pods=[pod for pod in running if not pod.ready_since],
        lost_pods=lost,
        waiting_pods=waiting,
        terminating=sum(_still_holds_cards(pod, context) for pod in pods),
        pod_refusal=deployment.pod_refusal if deployment else None,
        last_failed_pod=max(failed, key=lambda pod: (pod.created_at, pod.name), default=None),
        could_fit=not waiting or any(fits(workload, node) for node in observed.nodes.values()),
    )


def _is_lost(node_name: str, context: Context) -> bool:
    node = context.observed.nodes.get(node_name)
    return node is not None and not node.is_ready


def _still_holds_cards(pod: Pod, context: Context) -> bool:
    if pod.deletion_timestamp is None or pod.node is None or _is_lost(pod.node, context):
        return False
    return not context.due_or_requeue(_STUCK_TERMINATING_SECONDS, since=pod.deletion_timestamp)


def total_ready(groups: Iterable[Group]) -> int:
    return sum(group.ready for group in groups)


def serves_on_preferred(groups: Iterable[Group]) -> bool:
    return any(group.ready for group in groups if not group.workload.is_fallback)


def min_available(groups: list[Group], replicas: int, context: Context) -> int:
    """What a drain must leave. It is all but one of the expected replicas, so no drain hangs."""
    deadline = parse_duration(context.model.spec.rollout.deadline)
    expected = 0
    for group in groups:
        missing = len(group.lost_pods)
        missing += sum(
            context.due_or_requeue(_RESCHEDULE_SECONDS, since=pod.created_at)
            for pod in group.waiting_pods
        )
        missing += sum(
            context.due_or_requeue(deadline, since=pod.created_at) for pod in group.starting_pods
        )
        if group.pod_refusal:
            missing += group.replicas - group.placed
        expected += max(group.ready, group.replicas - missing)
    return max(0, min(replicas, expected) - 1)
