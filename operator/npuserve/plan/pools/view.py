"""What a member's plan knows of pools, and a pool's plan of its members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from npuserve.api.pool import ModelPool
from npuserve.plan.conditions import Cause
from npuserve_runtime.contract.pool import MemberReport

if TYPE_CHECKING:
    from npuserve.plan.observed import Deployment, Pod


@dataclass(frozen=True)
class Replica:
    """One of a pool's pods that is not stopping."""

    pod: "Pod"
    # What it says of this member, which may be nothing yet. None if the pod cannot be read.
    report: MemberReport | None


@dataclass(frozen=True)
class PoolView:
    pool: ModelPool
    replicas: Sequence[Replica] = ()
    deployments: Sequence["Deployment"] = ()
    # Whether its Service leads to the activators, and whether only to them. Its members' follow.
    is_routed: bool = False
    is_diverted: bool = False
    # Since when the operator has not known the state of a ready pod.
    unreadable_since: datetime | None = None

    @property
    def ready(self) -> list[Replica]:
        return [each for each in self.replicas if each.pod.ready_since]


@dataclass(frozen=True)
class Pools:
    # For a member: those that it refers to and that exist, by name.
    views: Mapping[str, PoolView] = field(default_factory=dict)
    # Its port in the namespace's table.
    port: int | None = None
    # Why the table does not hold what it asks for, or cannot be stored.
    refusal: Cause | None = None
    # For a pool: how many members it has.
    members: int | None = None
