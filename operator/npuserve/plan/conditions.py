"""The conditions that the plan's steps propose, and which of them the status gets."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto

from npuserve.api.status import MAX_MESSAGE
from npuserve_runtime.contract.failure import Reason


@dataclass(frozen=True)
class Cause:
    """A reason and its message: why a condition has its status, or what is wrong."""

    reason: Reason
    message: str
    # The revision itself is bad, so waiting will not help.
    is_fatal: bool = False

    def __post_init__(self) -> None:
        # Status holds no more, and the scheduler's verdicts have no bound.
        object.__setattr__(self, "message", self.message[:MAX_MESSAGE])


class ConditionType(StrEnum):
    """In the order that the status lists them."""

    READY = "Ready"
    RECONCILING = "Reconciling"
    STALLED = "Stalled"
    AVAILABLE = "Available"
    RUNTIME_UPDATE_AVAILABLE = "RuntimeUpdateAvailable"
    EMULATED = "Emulated"
    ARTIFACT_POLLED = "ArtifactPolled"
    ROLLBACK_POSSIBLE = "RollbackPossible"
    SPEC_OVERRIDDEN = "SpecOverridden"
    SLEEP_ALLOWED = "SleepAllowed"
    SCALING_ACTIVE = "ScalingActive"
    EXPOSED = "Exposed"
    ROUTED = "Routed"
    DEGRADED = "Degraded"
    BALANCED = "Balanced"
    MAKING_ROOM = "MakingRoom"
    GAVE_WAY = "GaveWay"
    PREEMPTED = "Preempted"


# Exactly one of these is true, as kstatus requires. No plan reads them back.
READINESS = (ConditionType.READY, ConditionType.RECONCILING, ConditionType.STALLED)


class Rank(IntEnum):
    """Lowest first. Of the proposals for one condition, the highest wins."""

    DEFAULT = auto()
    # A sleeping model is available although it has no replica.
    ASLEEP = auto()
    # The replicas are well, and the route to them is not.
    EXPOSURE = auto()
    # Replicas are missing, failing or being replaced.
    REPLICAS = auto()
    RESOLVING = auto()
    # A member's pool is missing, or has no pod.
    POOL = auto()
    # The API server refuses a child.
    REFUSAL = auto()
    SPEC = auto()


@dataclass(frozen=True)
class Proposal:
    """A condition, but for its generation and time."""

    type: ConditionType
    cause: Cause
    is_true: bool = True
    rank: Rank = Rank.DEFAULT


def pick_conditions(proposals: Iterable[Proposal]) -> list[Proposal]:
    """The highest-ranked of each type. Ready, Reconciling and Stalled compete as one type."""
    ranked = sorted(proposals, key=lambda each: each.rank, reverse=True)
    readiness = next(each for each in ranked if each.type in READINESS)
    # `kubectl get` shows Ready, so it has the winner's message even while it is false.
    losers = [
        Proposal(ConditionType.READY, readiness.cause, is_true=False),
        Proposal(ConditionType.RECONCILING, Cause(readiness.cause.reason, ""), is_true=False),
        Proposal(ConditionType.STALLED, Cause(readiness.cause.reason, ""), is_true=False),
    ]
    winners: dict[ConditionType, Proposal] = {}
    for each in readiness, *losers, *ranked:
        winners.setdefault(each.type, each)
    return [winners[each] for each in ConditionType if each in winners]
