"""Where a rollout stands, and what one reconcile does about it."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from npuserve.api.status import Handover, Rejection, Reservation, RolloutStatus
from npuserve.plan.revisions.jobs import Prefetch
from npuserve.plan.rollout.canary import CanaryResult
from npuserve.plan.rollout.groups import Counts, Group, total_ready
from npuserve.render.revision import Revision


class Phase(StrEnum):
    """Shown in `status.phase`. docs/rollout-phases.md has the diagram."""

    # Nothing rolls out, and it is not yet known which revision the spec asks for.
    RESOLVING = "Resolving"
    # No revision has served yet.
    STARTING = "Starting"
    # The first replicas of a new revision start beside the last good one, and take their checks.
    VERIFYING = "Verifying"
    # They are held, and judged on real traffic.
    CANARY = "Canary"
    # The new revision is verified, and replaces the old replicas one at a time.
    PROGRESSING = "Progressing"
    # The spec asks for the last good revision, and pods of another one are left.
    FINISHING = "Finishing"
    COMPLETE = "Complete"
    # The spec asks for a rejected revision, so the last good one is the target.
    ROLLING_BACK = "RollingBack"
    ROLLED_BACK = "RolledBack"

    @property
    def is_unverified(self) -> bool:
        """The target may have only its canary replicas, and those replace no old replica."""
        return self in (Phase.VERIFYING, Phase.CANARY)

    @property
    def is_update(self) -> bool:
        """The target grows step by step, has a deadline, and can be rolled back.

        In any other phase there is nothing better to go back to, so it gets all its replicas.
        """
        return self.is_unverified or self is Phase.PROGRESSING


@dataclass(frozen=True)
class RolloutState:
    phase: Phase
    # What the replicas move to.
    revision: Revision
    last_good: Revision | None
    replicas: int
    # The revision's variants, the preferred one first.
    target: list[Group]
    # Every other workload that has pods.
    old: list[Group]
    rejected: list[Rejection]
    # What the previous reconcile stored about this update. Empty if the update begins now.
    stored: RolloutStatus
    prefetch: Prefetch = field(default_factory=Prefetch)
    canary: CanaryResult = field(default_factory=CanaryResult)
    is_verified_on_fallback: bool = False
    # The update was completed in this very reconcile.
    is_promoted: bool = False

    @property
    def groups(self) -> list[Group]:
        return self.target + self.old

    @property
    def changed(self) -> list[Group]:
        """The target's variants that the last good revision does not have too."""
        shared = {each.name for each in self.last_good.workloads} if self.last_good else set()
        return [group for group in self.target if group.workload.name not in shared]

    @property
    def changes_only_fallbacks(self) -> bool:
        return self.target[0] not in self.changed

    @property
    def rollback_group(self) -> Group | None:
        """The one of `old` that a rollback would return to, on its preferred hardware."""
        name = self.last_good.preferred.name if self.last_good and self.phase.is_update else None
        return next((group for group in self.old if group.workload.name == name), None)

    def is_short_of(self, ready_before_swap: int) -> bool:
        """Whether a replica that a swap stopped has no ready successor yet."""
        return total_ready(self.groups) < min(ready_before_swap, self.replicas)


class Blocked(Enum):
    """Why no swap can make room for the target."""

    NOTHING_TO_FREE = auto()
    LAST_REPLICA = auto()


@dataclass(frozen=True)
class Step:
    """What one reconcile does for a rollout."""

    rollout: RolloutState
    counts: Counts
    blocked: Blocked | None
    ready_before_swap: int = 0
    handover: Handover | None = None
    reservation: Reservation | None = None
    # Held back for another model's reservation.
    is_yielding: bool = False

    @property
    def is_short(self) -> bool:
        return self.rollout.is_short_of(self.ready_before_swap)
