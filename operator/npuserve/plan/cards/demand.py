"""What one model holds of the cards and asks for, as its objects in the cluster say."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from npuserve.api.base import Json
from npuserve.api.cards import CardsStatus, Claim, Obstacle
from npuserve.api.pool import resource_name
from npuserve.plan.cards.grant import ModelKey
from npuserve.plan.cards.obstacles import quota_shortfall, verdict_on
from npuserve.plan.fit import Need, need_of
from npuserve.plan.observed import Deployment, Pod
from npuserve.render.revision import Workload
from npuserve_runtime.contract.durations import parse_duration

# The value of each PriorityClass by its name, with the cluster's default under "".
Priorities = Mapping[str, int]


@dataclass(frozen=True)
class Holding:
    """The cards of one pod."""

    model: ModelKey
    deployment: str
    pod: str
    node: str
    pool: str
    cards: int
    priority: int
    is_ready: bool = True
    is_failing: bool = False
    is_leaving: bool = False
    # It is leaving for the model of that name, or for one of another namespace if that is empty.
    given_to: str | None = None
    # The end of its grace period, once it is being deleted.
    gone_by: datetime | None = None
    # A language model's grace period, in which it finishes its streams.
    drain_seconds: float = 0
    # It is not there yet. The scheduler is evicting others for it.
    is_nominated: bool = False


@dataclass(frozen=True)
class Request:
    """A Deployment that has, or wants, a pod with no node."""

    model: ModelKey
    deployment: str
    pool: str
    need: Need
    priority: int
    placed: int = 0
    # None until its pod has been turned away or held back.
    claim: Claim | None = None
    # It has such a pod, or is about to, which would take any card that came free.
    is_asking: bool = True
    # The claim's obstacle is that of a pod that exists, and not only remembered.
    is_judged: bool = False
    # How many cards stand between its namespace and room in its quota.
    over_quota: int | None = None
    quota_limit: int = 0
    # What else its pod asks of a node, as text. Pods that differ in it may fare differently.
    extras: str = ""


@dataclass(frozen=True)
class Demand:
    model: ModelKey
    holdings: Sequence[Holding] = ()
    requests: Sequence[Request] = ()
    # By Deployment.
    spare_replicas: Mapping[str, int] = field(default_factory=dict)
    idle_since: datetime | None = None
    # In seconds, if it will be on offer once it is idle.
    yield_after: float | None = None

    @cached_property
    def has_offer(self) -> bool:
        is_failing = any(each.is_failing for each in self.holdings)
        return is_failing or bool(self.spare_replicas or self.idle_since)


def declared_priority(workload: Workload, priorities: Priorities) -> int:
    return priorities.get(workload.template["spec"].get("priorityClassName", ""), 0)


def demand_of(
    model: Json, deployments: Sequence[Deployment], pods: Sequence[Pod], priorities: Priorities
) -> Demand:
    """The model is plain JSON, since one with an unreadable spec holds its cards all the same."""
    key = model["metadata"]["namespace"], resource_name(model)
    status = CardsStatus.from_json(model.get("status", {}).get("cards", {}))
    if "deletionTimestamp" in model["metadata"]:
        status = CardsStatus()
    holdings: list[Holding] = []
    requests = []
    for deployment in deployments:
        workload = deployment.workload
        if not (workload and workload.pool):
            continue
        own = [pod for pod in pods if pod.parent == deployment.name and not pod.has_ended]
        # Admission has the last word on a pod's priority.
        declared = declared_priority(workload, priorities)
        priority = max((pod.priority for pod in own), default=declared)
        holdings += _holdings(key, deployment, workload, own, status)
        live = [pod for pod in own if not pod.deletion_timestamp]
        if request := _request(key, deployment, workload, live, priority, status):
            requests.append(request)
    policy = model["spec"].get("autoscaling") or {}
    may_yield = policy.get("yieldAfter") and policy.get("minReplicas") == 0
    yield_after = parse_duration(policy["yieldAfter"]) if may_yield else None
    return Demand(key, holdings, requests, status.spare_replicas, status.idle_since, yield_after)


def _holdings(
    key: ModelKey, deployment: Deployment, workload: Workload, pods: list[Pod], status: CardsStatus
) -> Iterator[Holding]:
    gave_way = status.gave_way
    given = dict.fromkeys(gave_way.pods, gave_way.to or "") if gave_way else {}
    for pod in pods:
        if node := pod.node or pod.nominated_node:
            is_leaving = pod.deletion_timestamp or pod.name in given or not deployment.replicas
            yield Holding(
                key,
                deployment.name,
                pod.name,
                node,
                workload.pool or "",
                workload.cards,
                pod.priority,
                is_ready=pod.ready_since is not None,
                is_failing=pod.name in status.failing_pods and pod.ready_since is None,
                is_leaving=bool(is_leaving and pod.node),
                given_to=given.get(pod.name),
                gone_by=pod.deletion_timestamp,
                drain_seconds=workload.drain_seconds,
                is_nominated=pod.node is None,
            )


def _request(
    key: ModelKey,
    deployment: Deployment,
    workload: Workload,
    live: list[Pod],
    priority: int,
    status: CardsStatus,
) -> Request | None:
    pool, claim = workload.pool or "", status.claim_of(deployment.name)
    unplaced = [pod for pod in live if not (pod.node or pod.nominated_node)]
    placed = len(live) - len(unplaced)
    is_asking = bool(unplaced) or deployment.replicas > placed
    # A pod has found a node since the status was written, so the claim has been met.
    if claim and (claim.obstacle == Obstacle.BACKOFF or (placed > claim.placed and not claim.swap)):
        claim = None
    if not (claim or is_asking):
        return None
    newest = max(unplaced or live, key=lambda pod: pod.created_at, default=None)
    placement = newest.placement if newest else None
    if claim and not unplaced:
        placement = claim.placement
    verdict = verdict_on(unplaced, deployment.pod_refusal if is_asking else None, pool)
    spec = workload.template["spec"]
    extras = [each.get("resources") for each in spec["containers"]]
    extras += [each.get("persistentVolumeClaim") for each in spec.get("volumes", [])]
    is_over_quota = claim is not None and claim.obstacle == Obstacle.QUOTA
    shortfall = quota_shortfall(claim.verdict or "", pool) if claim and is_over_quota else None
    return Request(
        key,
        deployment.name,
        pool,
        need_of(workload, placement),
        priority,
        placed,
        claim,
        is_asking,
        is_judged=bool(verdict and claim and verdict.obstacle == claim.obstacle),
        over_quota=shortfall.cards_to_free if shortfall else None,
        quota_limit=shortfall.limit if shortfall else 0,
        extras=str(list(filter(None, extras))),
    )
