"""Whether there is room for a change, and what serves meanwhile."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from npuserve.cli.commands.plan.simulation import Halt, Rehearsal
from npuserve.cli.reports.capacity import explain_room, usable_stocks
from npuserve.cli.reports.inventory import Inventory
from npuserve.cli.reports.report import counted
from npuserve.render.revision import Workload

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
