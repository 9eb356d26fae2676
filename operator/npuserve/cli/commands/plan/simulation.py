"""Walks a rollout over the cards that are free now, pod by pod, as `plan.replicas` would."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

from npuserve.cli.reports.allocations import Holding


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
