"""Simulates a rollout over the cards that are free now, pod by pod, as the operator would."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from npuserve.cli.cluster.inventory import (
    Allocation,
    Inventory,
    explain_capacity,
    usable_capacities,
)
from npuserve.cli.commands.plan.displacing import Displacer, Neighbours
from npuserve.cli.terminal import counted
from npuserve.kube_objects.kinds import Key
from npuserve.plan.fit import placement_of, with_tolerations_of
from npuserve.render import names
from npuserve.render.revision import Workload

PlanVerdict = Literal[
    "NoChange", "Fits", "Surge", "Swap", "Fallback", "Downtime", "Blocked", "Unknown"
]
FAILING_VERDICTS = ("Downtime", "Blocked")


class Outcome(NamedTuple):
    verdict: PlanVerdict
    explanation: str | None
    # The holders that would lose cards: to the scheduler's preemption, and by giving way.
    evicts: Sequence[str] = ()
    gives_way: Sequence[str] = ()


class StallCause(Enum):
    # No old pod holds a card that the new ones could use.
    NO_CAPACITY = auto()
    LAST_REPLICA = auto()
    FREED_TOO_LITTLE = auto()


@dataclass
class RolloutSimulation:
    """Mirrors `npuserve.plan.rollout`. `test_plan_comes_true.py` checks that the two agree."""

    # On the nodes that the new pods fit. Changed as they take cards and old ones give them up.
    free: Counter[str]
    cards_per_pod: int
    # The old pods that hold the same kind of card, and how many old pods there are in all.
    allocations: list[Allocation]
    old: int
    # Given the free cards, it names the pods that would make room for one more.
    displace: Callable[[Counter[str]], list[Allocation]]
    placed: int = 0
    fewest_serving: int = 0

    def run(self, replicas: int, *, may_stop_last: bool) -> StallCause | None:
        while self.old > replicas:
            self._stop_one()
        self.fewest_serving = self.old
        if max(self.free.values(), default=0) < self.cards_per_pod:
            self._scale_up_old(replicas)
        while self.placed < replicas:
            if not (self._place_one() or self._displace()) and (stall := self._swap(may_stop_last)):
                return stall
            if self.old + self.placed > replicas:
                self._stop_one()
        return None

    def _scale_up_old(self, replicas: int) -> None:
        """Until a new pod is verified, added replicas are of the old revision."""
        for each in list(self.allocations):
            while self.old < replicas and self.free[each.node] >= each.cards:
                self.free[each.node] -= each.cards
                self.allocations.append(each)
                self.old += 1

    def _displace(self) -> bool:
        for each in self.displace(self.free):
            self.free[each.node] += each.cards
            # A priority that was raised lets the new pod evict one of the model's own.
            if each in self.allocations:
                self.allocations.remove(each)
                self.old -= 1
                self.fewest_serving = min(self.fewest_serving, self.old + self.placed)
        return self._place_one()

    def _swap(self, may_stop_last: bool) -> StallCause | None:
        # Kubernetes chooses which pod stops, so each must be on a node that a new one fits.
        if not self.allocations or any(each.node not in self.free for each in self.allocations):
            return StallCause.NO_CAPACITY
        if self.old + self.placed == 1 and not may_stop_last:
            return StallCause.LAST_REPLICA
        self._stop_one()
        self.fewest_serving = min(self.fewest_serving, self.old + self.placed)
        return None if self._place_one() else StallCause.FREED_TOO_LITTLE

    def _place_one(self) -> bool:
        for node, free in self.free.most_common(1):
            if free >= self.cards_per_pod:
                self.free[node] -= self.cards_per_pod
                self.placed += 1
                return True
        return False

    def _stop_one(self) -> None:
        self.old -= 1
        if self.allocations:
            # A ReplicaSet scales down on the node with most of its pods first.
            pods_by_node = Counter(each.node for each in self.allocations)
            stopped = max(self.allocations, key=lambda each: pods_by_node[each.node])
            self.allocations.remove(stopped)
            if stopped.node in self.free:
                self.free[stopped.node] += stopped.cards


@dataclass(frozen=True)
class PlannedRollout:
    model: Key
    # The preferred workload first, then the fallbacks.
    workloads: list[Workload]
    replicas: int
    # The replicas that have a node now, and how many of them are of another revision.
    running: int
    outdated: int
    allow_downtime: bool

    @property
    def new_pods(self) -> int:
        return self.replicas - (self.running - self.outdated)


@dataclass
class CapacityCheck:
    """Checks one rollout after another. Cards that one takes are not free for the next."""

    inventory: Inventory
    neighbours: Neighbours = field(default_factory=Neighbours)
    _reserved: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._displacer = Displacer(self.inventory, self.neighbours)

    def check(self, rollout: PlannedRollout) -> Outcome:
        evicted: list[Allocation] = []
        givers: list[Allocation] = []

        def displace(free: Counter[str]) -> list[Allocation]:
            # The scheduler evicts as soon as it turns a pod away, before the operator hears of it.
            if found := self._displacer.evicted_for(rollout.workloads[0], free):
                evicted.extend(found)
            elif found := self._displacer.giving_way_to(rollout.model, rollout.workloads[0], free):
                givers.extend(found)
            return found

        verdict, explanation = self._check(rollout, displace)
        evicts, gives_way = (sorted({a.holder for a in each}) for each in (evicted, givers))
        if "/".join(rollout.model) in evicts and rollout.running == 1:
            verdict = "Downtime"
            explanation = "The new pod's higher priority evicts the only replica. Downtime follows."
        return Outcome(verdict, explanation, evicts, gives_way)

    def _check(
        self, rollout: PlannedRollout, displace: Callable[[Counter[str]], list[Allocation]]
    ) -> tuple[PlanVerdict, str]:
        preferred, placement = rollout.workloads[0], self._placement(rollout)
        free = self._free(preferred, placement)
        if preferred.cards and free and not self.inventory.sees_every_pod:
            return "Unknown", worst_case(rollout)
        own = [
            each
            for capacity in self.inventory.capacities.values()
            for each in capacity.allocations
            if (each.holder, each.pool) == ("/".join(rollout.model), preferred.pool)
        ]
        simulation = RolloutSimulation(
            free.copy(), preferred.cards, own[: rollout.outdated], rollout.outdated, displace
        )
        fallback = next((each for each in rollout.workloads[1:] if self._fits(each)), None)
        may_stop_last = (
            rollout.allow_downtime or fallback is not None or rollout.running > rollout.outdated
        )
        stall = simulation.run(rollout.new_pods, may_stop_last=may_stop_last)

        why = f"a replica {explain_capacity(preferred, self.inventory, placement)}"
        if any(self._reserved[node, preferred.pool or ""] > 0 for node in free):
            why += "; models earlier in this plan take cards too"
        for node, taken in (free - simulation.free).items():
            self._reserved[node, preferred.pool or ""] += taken
        if stall:
            return _stalled_verdict(stall, rollout, simulation, fallback, why)
        return _finished_verdict(rollout, simulation, fallback, why)

    def _placement(self, rollout: PlannedRollout) -> str:
        """Admission will give the new pods the tolerations that it gave the running ones."""
        running = (
            placement_of(pod["spec"])
            for pod in self.inventory.pods
            if (
                pod["metadata"]["namespace"],
                pod["metadata"].get("annotations", {}).get(names.MODEL),
            )
            == rollout.model
        )
        return with_tolerations_of(running, placement_of(rollout.workloads[0].template["spec"]))

    def _free(self, workload: Workload, placement: str | None = None) -> Counter[str]:
        """By node. CPU and memory are left to the scheduler."""
        capacities = usable_capacities(workload, self.inventory, placement)
        return Counter({c.node: c.free - self._reserved[c.node, c.pool] for c in capacities})

    def _fits(self, workload: Workload) -> bool:
        return any(free >= workload.cards for free in self._free(workload).values())


def _finished_verdict(
    rollout: PlannedRollout, simulation: RolloutSimulation, fallback: Workload | None, why: str
) -> tuple[PlanVerdict, str]:
    if not rollout.outdated:
        fits = f"There is room for {counted(rollout.new_pods, 'new pod')}."
        return "Fits", fits if simulation.cards_per_pod else "No card is needed."
    kept = rollout.running - rollout.outdated
    fewest, before = kept + simulation.fewest_serving, min(rollout.running, rollout.replicas)
    if fewest >= before:
        return "Surge", "A new pod is ready before each old one stops. No downtime."
    shortage = f"There is no room to surge: {why}."
    if fewest:
        return "Swap", (
            f"{shortage} Old pods stop one at a time to free their cards, so {fewest} of {before}"
            " replicas serve meanwhile. No downtime."
        )
    if fallback:
        return "Fallback", (
            f"{shortage} The {fallback.accelerator.type} fallback serves while the card changes"
            " hands. No downtime."
        )
    return "Downtime", (
        f"{shortage} The only replica stops first, as rollout.allowDowntime permits. Downtime"
        " follows until the new one is ready."
    )


def _stalled_verdict(
    stall: StallCause,
    rollout: PlannedRollout,
    simulation: RolloutSimulation,
    fallback: Workload | None,
    why: str,
) -> tuple[PlanVerdict, str]:
    short = f"{rollout.new_pods - simulation.placed} of {counted(rollout.replicas, 'replica')}"
    if simulation.placed:
        why = f"the cards hold only {simulation.placed} of the new pods"
    shortage = f"{short} would find no room: {why}."
    if stall is StallCause.LAST_REPLICA:
        cures = (
            "Free a card" if rollout.workloads[0].is_of_pool else "Free a card, add spec.fallbacks"
        )
        return "Blocked", (
            f"There is no room to surge: {why}. The only replica may not stop, so the update waits."
            f" {cures}, or accept downtime with spec.rollout.allowDowntime."
        )
    if simulation.old and not simulation.free:
        return "Blocked", f"{shortage} The old pods serve on until the update is rolled back."
    freed_too_little = stall is StallCause.FREED_TOO_LITTLE
    # After a swap that freed too little, the remaining old pods keep the fallback from starting.
    if fallback and not (freed_too_little and simulation.old):
        hardware = fallback.accelerator.type
        return "Fallback", f"{shortage} The {hardware} fallback serves until there is room."
    if freed_too_little:
        shortage += " An old pod would stop, and free too few cards."
    elif simulation.old:
        shortage += " Stopping old pods would not help, so the update waits."
    if rollout.outdated == rollout.running > 0 and simulation.fewest_serving == 0:
        return "Downtime", f"{shortage} Downtime follows, since the only replica stops first."
    return "Blocked", shortage


def worst_case(rollout: PlannedRollout) -> str:
    """For a caller who cannot see which cards are free."""
    unknown = "Whether there is room is not known."
    if not (rollout.outdated and rollout.workloads[0].cards):
        return unknown
    if min(rollout.running, rollout.replicas) > 1:
        return f"{unknown} With none, old pods stop one at a time and the rest serve."
    if len(rollout.workloads) > 1:
        return f"{unknown} With none, a fallback that has room serves meanwhile."
    outcome = "downtime follows" if rollout.allow_downtime else "the update waits"
    return f"{unknown} With none, {outcome}."
