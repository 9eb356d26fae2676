"""All that the plan knows of the cluster, for one model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from datetime import datetime

from npuserve.accelerators import Classes
from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.plan.cards.grant import Grant
from npuserve.plan.conditions import Cause
from npuserve.plan.pools.view import Pools
from npuserve.plan.signals import Load, Network
from npuserve.render.revision import Workload

# A pod that outstays its grace period by this much is stuck, and nobody waits for its cards.
STUCK_TERMINATING_SECONDS = 10
# A waiting pod has had every chance at a freed card: twice the scheduler's longest back-off.
SCHEDULER_RETRY_SECONDS = 20


@dataclass(frozen=True)
class Pod:
    name: str
    uid: str
    created_at: datetime
    # The Deployment's name for a serving pod, and the Job's uid for a Job's pod.
    parent: str
    node: str | None = None
    # When it got its node, or a container of it last ended.
    last_step_at: datetime | None = None
    ip: str | None = None
    ready_since: datetime | None = None
    unready_since: datetime | None = None
    # The end of its grace period, once it is being deleted.
    deletion_timestamp: datetime | None = None
    # It has the annotation `names.STOP_FIRST`.
    is_marked: bool = False
    # The scheduler is evicting it for a pod of higher priority.
    is_preempted: bool = False
    has_ended: bool = False
    has_started: bool = False
    # It served once, and a restart has not brought its server back.
    is_crash_looping: bool = False
    # A container has failed, and the kubelet waits before it tries again.
    is_backing_off: bool = False
    # The scheduler's verdict, while it finds no node.
    unschedulable: str | None = None
    # Where the scheduler is evicting other pods for it.
    nominated_node: str | None = None
    # The scheduling gates that keep it from the scheduler.
    gates: tuple[str, ...] = ()
    # Both as admission left them. See `fit.placement_of`.
    placement: str | None = None
    priority: int = 0
    # The scheduler may evict ordinary pods for one like it.
    may_preempt: bool = False
    fault: Cause | None = None
    # The id of its server's image, while it waits for the annotation `names.COMPILES_FOR`.
    unnoted_image: str | None = None
    # The termination message of a pod that succeeded.
    result: str | None = None
    # The frozen compatibility tests give `deletion_timestamp` by this name.
    gone_by: InitVar[datetime | None] = None

    def __post_init__(self, gone_by: datetime | None) -> None:
        if gone_by:
            object.__setattr__(self, "deletion_timestamp", gone_by)

    @property
    def is_in_rotation(self) -> bool:
        return bool(self.ready_since and not (self.deletion_timestamp or self.has_ended))


@dataclass(frozen=True)
class Deployment:
    name: str
    replicas: int
    # The Workload's fields but the template, as JSON text.
    summary: str
    template: Json
    # Why the API server refuses its pods.
    pod_refusal: str | None = None

    @property
    def workload(self) -> Workload | None:
        """None if someone has edited the summary."""
        try:
            return Workload.from_json(json.loads(self.summary) | {"template": self.template})
        except (ValueError, TypeError, RecursionError):
            return None


@dataclass(frozen=True)
class Job:
    name: str
    uid: str
    created_at: datetime
    completed_at: datetime | None = None
    has_failed: bool = False


@dataclass(frozen=True)
class ControllerRevision:
    """A stored revision. The one with the highest number was desired last."""

    name: str
    revision: int
    data: Json


@dataclass(frozen=True)
class Node:
    name: str
    labels: Mapping[str, str]
    # Extended resources only.
    allocatable: Mapping[str, int]
    taints: Sequence[Json] = ()
    is_ready: bool = True
    # The resources of which a device plugin reports an unhealthy device.
    with_failed_cards: frozenset[str] = frozenset()
    is_cordoned: bool = False
    # A cloud made it, so an autoscaler may make more.
    is_in_cloud: bool = False
    boot_id: str = ""


@dataclass(frozen=True)
class Traffic:
    successes: float = 0
    errors: float = 0
    # For a language model, until the first token.
    duration_seconds: float = 0
    duration_count: float = 0
    client_errors: float = 0


@dataclass(frozen=True)
class Reading:
    """A pod's metrics."""

    # Since the pod started.
    total: Traffic
    # Since the operator began to read them for the present canary.
    recent: Traffic
    in_flight: float = 0


@dataclass(frozen=True)
class Observed:
    model: InferenceModel
    classes: Classes = field(default_factory=dict)
    records: Sequence[ControllerRevision] = ()
    deployments: Sequence[Deployment] = ()
    jobs: Sequence[Job] = ()
    pods: Sequence[Pod] = ()
    nodes: Mapping[str, Node] = field(default_factory=dict)
    grant: Grant = field(default_factory=Grant)
    # By pod uid. A pod that could not be read is missing.
    readings: Mapping[str, Reading] = field(default_factory=dict)
    load: Load = field(default_factory=Load)
    network: Network = field(default_factory=Network)
    pools: Pools = field(default_factory=Pools)
    # The last warning Event of each object that the previous plan asked about, by uid.
    warnings: Mapping[str, str] = field(default_factory=dict)
    # The last log lines of each pod that the previous plan asked about, by name.
    logs: Mapping[str, str] = field(default_factory=dict)
    # Why the API server refused a child of the previous plan.
    refusal: Cause | None = None

    def pods_of(self, parent: str) -> list[Pod]:
        return [pod for pod in self.pods if pod.parent == parent]
