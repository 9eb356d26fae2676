"""Simulates a rollout over the cards that are free now, pod by pod, as the operator would."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from npuserve.cli.cluster.inventory import Holding, Inventory, explain_room, usable_stocks
from npuserve.cli.output import counted
from npuserve.render.revision import Workload


class Halt(Enum):
    # No old pod holds a card that the new ones could use.
    NO_ROOM = auto()
    LAST_REPLICA = auto()
    FREED_TOO_LITTLE = auto()


@dataclass
class Rehearsal:
    # On the nodes that the new pods fit. Changed as they take cards and old ones give them up.
    free: Counter[str]
    cards_each: int
    # The old pods that hold the same kind of card, and how many old pods there are in all.
    holdings: list[Holding]
    old: int
    placed: int = 0
    fewest_serving: int = 0

    def run(self, replicas: int, *, may_stop_last: bool) -> Halt | None:
        while self.old > replicas:
            self._stop_one()
        self.fewest_serving = self.old
        if max(self.free.values(), default=0) < self.cards_each:
            self._top_up(replicas)
        while self.placed < replicas:
            if not self._place_one() and (halt := self._swap(may_stop_last)):
                return halt
            if self.old + self.placed > replicas:
                self._stop_one()
        return None

    def _top_up(self, replicas: int) -> None:
        """Until a new pod has proved itself, added replicas are of the old revision."""
        for each in list(self.holdings):
            while self.old < replicas and self.free[each.node] >= each.cards:
                self.free[each.node] -= each.cards
                self.holdings.append(each)
                self.old += 1

    def _swap(self, may_stop_last: bool) -> Halt | None:
        # Kubernetes chooses which pod stops, so each must be on a node that a new one fits.
        if not self.holdings or any(each.node not in self.free for each in self.holdings):
            return Halt.NO_ROOM
        if self.old + self.placed == 1 and not may_stop_last:
            return Halt.LAST_REPLICA
        self._stop_one()
        self.fewest_serving = min(self.fewest_serving, self.old + self.placed)
        return None if self._place_one() else Halt.FREED_TOO_LITTLE

    def _place_one(self) -> bool:
        for node, free in self.free.most_common(1):
            if free >= self.cards_each:
                self.free[node] -= self.cards_each
                self.placed += 1
                return True
        return False

    def _stop_one(self) -> None:
        self.old -= 1
        if self.holdings:
            # A ReplicaSet thins out its most crowded node first.
            crowds = Counter(each.node for each in self.holdings)
            stopped = max(self.holdings, key=lambda each: crowds[each.node])
            self.holdings.remove(stopped)
            if stopped.node in self.free:
                self.free[stopped.node] += stopped.cards


Verdict = Literal["NoChange", "Fits", "Surge", "Swap", "Fallback", "Downtime", "Blocked", "Unknown"]
BAD_VERDICTS = ("Downtime", "Blocked")


@dataclass(frozen=True)
class Move:
    # NAMESPACE/NAME, as holders are named.
    model: str
    # The preferred one first.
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
class Forecaster:
    """Remembers the cards that it gave to one model when it judges the next."""

    inventory: Inventory
    _promised: Counter[tuple[str, str]] = field(default_factory=Counter)

    def forecast(self, move: Move) -> tuple[Verdict, str]:
        preferred = move.workloads[0]
        free = self._free(preferred)
        if preferred.cards and free and not self.inventory.sees_every_pod:
            return "Unknown", worst_case(move)
        own = [
            each
            for stock in self.inventory.stocks
            for each in stock.holdings
            if (each.holder, each.pool) == (move.model, preferred.pool)
        ]
        walk = Rehearsal(free.copy(), preferred.cards, own[: move.outdated], move.outdated)
        fallback = next((each for each in move.workloads[1:] if self._has_room(each)), None)
        may_stop_last = move.allow_downtime or fallback is not None or move.running > move.outdated
        halt = walk.run(move.new_pods, may_stop_last=may_stop_last)

        why = f"a replica {explain_room(preferred, self.inventory)}"
        if any(self._promised[node, preferred.pool or ""] for node in free):
            why += "; models earlier in this plan take cards too"
        for node, taken in (free - walk.free).items():
            self._promised[node, preferred.pool or ""] += taken
        if halt:
            return _halted(halt, move, walk, fallback, why)
        return _finished(move, walk, fallback, why)

    def _free(self, workload: Workload) -> Counter[str]:
        """By node. CPU and memory are the scheduler's to judge."""
        stocks = usable_stocks(workload, self.inventory)
        return Counter({s.node: s.free - self._promised[s.node, s.pool] for s in stocks})

    def _has_room(self, workload: Workload) -> bool:
        return any(free >= workload.cards for free in self._free(workload).values())


def _finished(
    move: Move, walk: Rehearsal, fallback: Workload | None, why: str
) -> tuple[Verdict, str]:
    if not move.outdated:
        pods = counted(move.new_pods, "new pod")
        return "Fits", f"There is room for {pods}." if walk.cards_each else "No card is needed."
    kept = move.running - move.outdated
    fewest, before = kept + walk.fewest_serving, min(move.running, move.replicas)
    if fewest >= before:
        return "Surge", "A new pod is ready before each old one stops. No downtime."
    no_room = f"There is no room to surge: {why}."
    if fewest:
        return "Swap", (
            f"{no_room} Old pods stop one at a time to free their cards, so {fewest} of {before}"
            " replicas serve meanwhile. No downtime."
        )
    if fallback:
        return "Fallback", (
            f"{no_room} The {fallback.accelerator.type} fallback serves while the card changes"
            " hands. No downtime."
        )
    return "Downtime", (
        f"{no_room} The only replica stops first, as rollout.allowDowntime permits. Downtime"
        " follows until the new one is ready."
    )


def _halted(
    halt: Halt, move: Move, walk: Rehearsal, fallback: Workload | None, why: str
) -> tuple[Verdict, str]:
    short = f"{move.new_pods - walk.placed} of {counted(move.replicas, 'replica')}"
    if walk.placed:
        why = f"the cards hold only {walk.placed} of the new pods"
    no_room = f"{short} would find no room: {why}."
    if halt is Halt.LAST_REPLICA:
        return "Blocked", (
            f"There is no room to surge: {why}. The only replica may not stop, so the update waits."
            " Free a card, add spec.fallbacks, or accept downtime with spec.rollout.allowDowntime."
        )
    if walk.old and not walk.free:
        return "Blocked", f"{no_room} The old pods serve on until the update is rolled back."
    was_in_vain = halt is Halt.FREED_TOO_LITTLE
    # After a swap in vain, the old pods that are left keep the fallback from starting.
    if fallback and not (was_in_vain and walk.old):
        hardware = fallback.accelerator.type
        return "Fallback", f"{no_room} The {hardware} fallback serves until there is room."
    if was_in_vain:
        no_room += " An old pod would stop, and free too few cards."
    elif walk.old:
        no_room += " Stopping old pods would not help, so the update waits."
    if move.outdated == move.running > 0 and walk.fewest_serving == 0:
        return "Downtime", f"{no_room} Downtime follows, since the only replica stops first."
    return "Blocked", no_room


def worst_case(move: Move) -> str:
    """For a caller who cannot see which cards are free."""
    unknown = "Whether there is room is not known."
    if not (move.outdated and move.workloads[0].cards):
        return unknown
    if min(move.running, move.replicas) > 1:
        return f"{unknown} With none, old pods stop one at a time and the rest serve."
    if len(move.workloads) > 1:
        return f"{unknown} With none, a fallback that has room serves meanwhile."
    outcome = "downtime follows" if move.allow_downtime else "the update waits"
    return f"{unknown} With none, {outcome}."
