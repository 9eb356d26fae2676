"""Which cards are free, as far as the operator can know.

It sees only its own pods. A card that none of them holds may be another workload's, so only a
card that has just come free is known to be free. The scheduler's verdict tells of the others.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from npuserve.plan.cards.demand import Holding
from npuserve.plan.observed import SCHEDULER_RETRY_SECONDS, Node

# A pool, and a node or a namespace's quota.
Place = tuple[str, str]

_JUST_FREED = timedelta(seconds=SCHEDULER_RETRY_SECONDS)


def quota_place(namespace: str) -> str:
    """No node can have this name."""
    return f"quota/{namespace}"


@dataclass(frozen=True)
class Inventory:
    nodes: Mapping[str, Node]
    free: Mapping[Place, int] = field(default_factory=dict)
    # Free, or held by pods that are not ours.
    unaccounted: Mapping[Place, int] = field(default_factory=dict)
    # Our own pods hold every card of these pools, whatever the nodes' taints.
    full_pools: frozenset[str] = frozenset()


class Ledger:
    """Follows how many cards our pods leave at each place. Losing it only delays a turn."""

    def __init__(self) -> None:
        self._held: Counter[Place] = Counter()
        self._levels: dict[Place, int] = {}
        # Each earlier level, with when it ended.
        self._earlier: dict[Place, list[tuple[datetime, int]]] = {}

    def count(self, before: Iterable[Holding], after: Iterable[Holding]) -> None:
        """Takes in a change to one model's pods."""
        for sign, holdings in (-1, before), (1, after):
            for each in holdings:
                if not each.is_nominated:
                    for where in each.node, quota_place(each.model[0]):
                        self._held[each.pool, where] += sign * each.cards

    def take_stock(self, nodes: Mapping[str, Node], now: datetime) -> Inventory:
        self._held = +self._held
        levels = Counter(
            {
                (pool, node.name): cards
                for node in nodes.values()
                if node.is_ready and not node.is_cordoned
                for pool, cards in node.allocatable.items()
            }
        )
        levels.subtract(self._held)
        for place in levels.keys() | self._levels.keys():
            if levels[place] > (before := self._levels.get(place, 0)):
                self._earlier.setdefault(place, []).append((now, before))
        self._levels = levels
        self._earlier = {
            place: recent
            for place, earlier in self._earlier.items()
            if (recent := [each for each in earlier if now - each[0] < _JUST_FREED])
        }
        free = {
            place: max(0, levels[place] - min(level for _, level in earlier))
            for place, earlier in self._earlier.items()
        }
        unaccounted = {place: max(0, n - free.get(place, 0)) for place, n in levels.items()}
        # No node says how many devices a DRA driver has, so its pool is never known to be full.
        held = {pool for pool, at in self._held if at in nodes and pool in nodes[at].allocatable}
        with_room = {pool for (pool, _), level in levels.items() if level > 0}
        return Inventory(nodes, free, unaccounted, frozenset(held - with_room))
