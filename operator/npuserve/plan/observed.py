"""All that the plan knows of the cluster, for one model."""

from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from datetime import datetime

from npuserve.accelerators import Classes
from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.plan.conditions import Cause
from npuserve.plan.signals import Load, Network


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
    has_ended: bool = False
    has_started: bool = False
    # It served once, and a restart has not brought its server back.
    is_crash_looping: bool = False
    # The scheduler's verdict, while it finds no node.
    unschedulable: str | None = None
    fault: Cause | None = None
    # The termination message of a pod that succeeded.
    result: str | None = None
    # The frozen compatibility tests give `deletion_timestamp` by this name.
    gone_by: InitVar[datetime | None] = None

    def __post_init__(self, gone_by: datetime | None) -> None:
        if gone_by:
            object.__setattr__(self, "deletion_timestamp", gone_by)


@dataclass(frozen=True)
class Deployment:
    name: str
    replicas: int
    # The Workload's fields but the template, as JSON text.
    summary: str
    template: Json
    # Why the API server refuses its pods.
    pod_refusal: str | None = None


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


@dataclass(frozen=True)
class CompetingReservation:
    """Another model's reservation of a pool."""

    pool: str
    model_key: str
    since: datetime
    is_handing_over: bool


@dataclass(frozen=True)
class CompetingModels:
    """What the other models want of the cards."""

    reservations: Sequence[CompetingReservation] = ()
    # The pools for which one of them has a pod waiting.
    waiting_pools: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Traffic:
    successes: float = 0
    errors: float = 0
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
    competing_models: CompetingModels = CompetingModels()
    # By pod uid. A pod that could not be read is missing.
    readings: Mapping[str, Reading] = field(default_factory=dict)
    load: Load = field(default_factory=Load)
    network: Network = field(default_factory=Network)
    # The last warning Event of each object that the previous plan asked about, by uid.
    warnings: Mapping[str, str] = field(default_factory=dict)
    # The last log lines of each pod that the previous plan asked about, by name.
    logs: Mapping[str, str] = field(default_factory=dict)
    # Why the API server refused a child of the previous plan.
    refusal: Cause | None = None

    @property
    def key(self) -> str:
        return f"{self.model.metadata.namespace}/{self.model.metadata.name}"

    def pods_of(self, parent: str) -> list[Pod]:
        return [pod for pod in self.pods if pod.parent == parent]
