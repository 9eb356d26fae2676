"""A workload together with the state of its pods, and sums over several of them."""

from collections.abc import Iterable
from dataclasses import dataclass

from npuserve.api.cards import Backoff, Claim, Obstacle
from npuserve.plan.cards.obstacles import Verdict, verdict_on
from npuserve.plan.context import Context
from npuserve.plan.fit import need_of, nodes_for, placement_of, with_tolerations_of
from npuserve.plan.observed import STUCK_TERMINATING_SECONDS, Pod
from npuserve.render.revision import Workload

# A pod may wait this long in the ordinary course, while another one leaves or a queue admits it.
SCHEDULING_GRACE_SECONDS = 10
_NO_ROOM = (Obstacle.CARDS, Obstacle.ROOM, Obstacle.QUOTA, Obstacle.GATE)


@dataclass(frozen=True, eq=False)
class Group:
    workload: Workload
    # What its Deployment asks for now, and what is held back for other models' turns.
    replicas: int
    ready_pods: list[Pod]
    # On a node, and not ready.
    starting_pods: list[Pod]
    # On a node that no longer answers.
    lost_pods: list[Pod]
    # Found no node, or stay behind a scheduling gate.
    waiting_pods: list[Pod]
    # All that are not ready, wherever they are.
    unready_pods: list[Pod]
    # The scheduler is evicting others for them.
    nominated: int
    # Being deleted, and still holding their cards.
    terminating: int
    pod_refusal: str | None
    # The pod that the kubelet ended last, if it ended any.
    last_failed_pod: Pod | None
    # False if some pod waits that no node could run, even an empty one.
    could_fit: bool
    # Its pods' selectors and tolerations.
    placement: str
    # Why replicas have no node, also while they have no pod to tell of it.
    obstacle: str | None
    verdict: str | None
    # What the last plan claimed for the replica that still waits.
    claim: Claim | None
    backoff: Backoff | None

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
        unplaced = max(0, self.replicas - self.placed - self.nominated)
        is_known = self.is_over_quota or self.is_paused or (self.claim and self.claim.obstacle)
        return unplaced if is_known else min(len(self.waiting_pods), unplaced)

    @property
    def starting(self) -> int:
        """Those that may yet become ready where they are, or that the scheduler has not judged."""
        return max(0, self.replicas - self.ready - self.waiting - len(self.lost_pods))

    @property
    def is_over_quota(self) -> bool:
        return self.obstacle == Obstacle.QUOTA

    @property
    def is_gated(self) -> bool:
        return self.obstacle == Obstacle.GATE and self.waiting > 0

    @property
    def is_paused(self) -> bool:
        return self.obstacle == Obstacle.BACKOFF

    @property
    def lacks_room(self) -> bool:
        return self.waiting > 0 and self.could_fit and self.obstacle in _NO_ROOM

    def waited(self, seconds: float, context: Context) -> int:
        """How many of the waiting replicas have waited that long."""
        if not self.waiting:
            return 0
        if self.claim and context.due_or_requeue(seconds, since=self.claim.since):
            return self.waiting
        due = (context.due_or_requeue(seconds, since=pod.created_at) for pod in self.waiting_pods)
        return min(self.waiting, sum(due))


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
    ready = [pod for pod in running if pod.ready_since]
    unplaced = [pod for pod in live if not (pod.node or pod.nominated_node)]
    waiting = [pod for pod in unplaced if _is_turned_away(pod, context)]
    failed = [pod for pod in every_pod if pod.has_ended and pod.fault]

    replicas = deployment.replicas if deployment else 0
    claim = context.model.status.cards.claim_of(workload.name)
    if claim:
        replicas = max(replicas, claim.replicas)
    backoff = None if ready else _backoff(workload, context)
    is_paused = backoff is not None and not context.due_or_requeue(0, since=backoff.until)
    has_progressed = claim is not None and len(live) - len(unplaced) > claim.placed
    if has_progressed or (claim and (claim.obstacle == Obstacle.BACKOFF) != is_paused):
        claim = None

    refusal = deployment.pod_refusal if deployment else None
    verdict = verdict_on(waiting, refusal, workload.pool)
    if backoff and is_paused:
        verdict = Verdict(Obstacle.BACKOFF, backoff.reason)
    elif verdict is None and claim and claim.obstacle:
        verdict = Verdict(claim.obstacle, claim.verdict or "")
    placement = _placement(workload, unplaced, claim, context)
    is_schedulers = verdict and verdict.obstacle in (Obstacle.CARDS, Obstacle.ROOM, Obstacle.OTHER)
    return Group(
        workload,
        replicas,
        ready_pods=ready,
        starting_pods=[pod for pod in running if not pod.ready_since],
        lost_pods=lost,
        waiting_pods=waiting,
        unready_pods=[pod for pod in live if pod not in ready],
        nominated=sum(pod.nominated_node is not None for pod in live),
        terminating=sum(_still_holds_cards(pod, context) for pod in pods),
        pod_refusal=refusal,
        last_failed_pod=max(failed, key=lambda pod: (pod.created_at, pod.name), default=None),
        could_fit=not is_schedulers
        or bool(nodes_for(need_of(workload, placement), observed.nodes)),
        placement=placement,
        obstacle=verdict.obstacle if verdict else None,
        verdict=verdict.text if verdict else None,
        claim=claim,
        backoff=backoff,
    )


def _is_turned_away(pod: Pod, context: Context) -> bool:
    # A queue such as Kueue gates every pod for a moment.
    if pod.gates:
        return context.due_or_requeue(SCHEDULING_GRACE_SECONDS, since=pod.created_at)
    return pod.unschedulable is not None


def _backoff(workload: Workload, context: Context) -> Backoff | None:
    model = context.model
    for each in model.status.cards.backoffs:
        if (each.deployment, each.generation) == (workload.name, model.metadata.generation):
            return each
    return None


def _placement(
    workload: Workload, unplaced: list[Pod], claim: Claim | None, context: Context
) -> str:
    newest = max(unplaced, key=lambda pod: pod.created_at, default=None)
    if newest and newest.placement and not newest.gates:
        return newest.placement
    if claim and claim.placement:
        return claim.placement
    siblings = {pod.placement for pod in context.observed.pods if pod.node and pod.placement}
    declared = (newest and newest.placement) or placement_of(workload.template["spec"])
    return with_tolerations_of(sorted(siblings), declared)


def _is_lost(node_name: str, context: Context) -> bool:
    node = context.observed.nodes.get(node_name)
    return node is not None and not node.is_ready


def _still_holds_cards(pod: Pod, context: Context) -> bool:
    if pod.deletion_timestamp is None or pod.node is None or _is_lost(pod.node, context):
        return False
    return not context.due_or_requeue(STUCK_TERMINATING_SECONDS, since=pod.deletion_timestamp)


def total_ready(groups: Iterable[Group]) -> int:
    return sum(group.ready for group in groups)


def serves_on_preferred(groups: Iterable[Group]) -> bool:
    return any(group.ready for group in groups if not group.workload.is_fallback)
