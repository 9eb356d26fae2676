"""Where a rollout stands, and what one reconcile does about it."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from npuserve.api.cards import Claim, Swap
from npuserve.api.status import Handover, Rejection, Reservation, RolloutStatus
from npuserve.api.steering import RequestStatus
from npuserve.plan.conditions import Cause
from npuserve.plan.observed import Pod
from npuserve.plan.revisions.jobs import Prefetch
from npuserve.plan.rollout.canary import CanaryResult
from npuserve.plan.rollout.groups import Counts, Group, total_ready
from npuserve.render.revision import Revision, preferred_part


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
    # The target has served before, and a person has asked for it back.
    is_going_back: bool = False
    request: RequestStatus | None = None
    # The workloads that were unverified in the previous reconcile, by name.
    were_unverified: list[str] = field(default_factory=list)
    # Coming from zero replicas, the last good revision starts before a canary does.
    is_last_good_first: bool = False
    # Its variants, which are also in `old`, while they hold the target back.
    to_start_first: list[Group] = field(default_factory=list)

    @property
    def groups(self) -> list[Group]:
        return self.target + self.old

    @property
    def changed(self) -> list[Group]:
        """The target's variants that the last good revision does not have too."""
        return self._but_last_good(self.target)

    @property
    def former_canaries(self) -> list[Group]:
        """Those of `old` that failed or were superseded before they were verified."""
        return [g for g in self._but_last_good(self.old) if g.workload.name in self.were_unverified]

    @property
    def distrusted(self) -> list[Group]:
        """Those of `old` that never passed or were rolled back. They are no measure of a canary."""
        rejected = {preferred_part(each.revision) for each in self.rejected}
        return [
            group
            for group in self._but_last_good(self.old)
            if group.workload.name in self.were_unverified
            or preferred_part(group.workload.revision) in rejected
        ]

    @property
    def baseline(self) -> list[Group]:
        """Those of `old` that a canary is compared with."""
        distrusted = self.distrusted
        return [group for group in self.old if group not in distrusted]

    def _but_last_good(self, groups: list[Group]) -> list[Group]:
        shared = {each.name for each in self.last_good.workloads} if self.last_good else set()
        return [group for group in groups if group.workload.name not in shared]

    @property
    def changes_only_fallbacks(self) -> bool:
        return self.target[0] not in self.changed

    @property
    def crash(self) -> Cause | None:
        pods = [pod for group in self.changed for pod in group.starting_pods + group.ready_pods]
        return next((pod.fault for pod in pods if pod.fault and pod.fault.is_fatal), None)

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
    swaps: dict[Group, Swap] = field(default_factory=dict)
    # The counts before any pod was held back.
    wanted: Counts = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)
    # Another model is freeing a card for it.
    has_turn: bool = False
    # The pods of a lone replica that must leave their cordoned nodes.
    moved: list[Pod] = field(default_factory=list)

    @property
    def is_held_back(self) -> bool:
        """For another model's turn, and with no word yet of whether there is room."""
        return any(claim.is_held_back and not claim.obstacle for claim in self.claims)

    @property
    def is_short(self) -> bool:
        return self.rollout.is_short_of(self.ready_before_swap)
