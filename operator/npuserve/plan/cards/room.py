"""Finds the fewest replicas, and the least wanted ones, whose stopping makes room for one pod."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from npuserve.api.cards import Offer
from npuserve.plan.cards.demand import Demand, Holding, Request
from npuserve.plan.cards.grant import ModelKey, Scope
from npuserve.plan.cards.inventory import Inventory, Place, quota_place
from npuserve.plan.observed import STUCK_TERMINATING_SECONDS

_STUCK = timedelta(seconds=STUCK_TERMINATING_SECONDS)
# A pod with a very long grace period is not waited for.
_LONGEST_STOP = timedelta(seconds=90)
_ORDER = {offer: index for index, offer in enumerate(Offer)}


class Giver(NamedTuple):
    holding: Holding
    offer: Offer
    # The lowest gives way first.
    order: tuple[int, int, float, ModelKey, str]


@dataclass(frozen=True)
class Room:
    # A node, or a namespace's quota.
    where: str
    cards: int
    givers: Sequence[Giver]
    # No pod is left to wait for.
    is_freed: bool
    # The models that have already begun to give way to this pod.
    earlier_givers: Sequence[ModelKey]
    # The longest that any of those, or of the givers, may go on with its streams.
    drain_seconds: float


class Rooms:
    """What is free, leaving or on offer. Each room that is taken is gone for the next search."""

    def __init__(self, demands: Sequence[Demand], inventory: Inventory, now: datetime) -> None:
        self._demands = {demand.model: demand for demand in demands}
        self._unaccounted = inventory.unaccounted
        self._free, self._coming = Counter(inventory.free), Counter(inventory.free)
        self._spare = Counter(
            {(d.model, name): n for d in demands for name, n in d.spare_replicas.items()}
        )
        # The pods that stay, of the models that might give way.
        self._staying: dict[Place, list[Holding]] = defaultdict(list)
        self._leaving: dict[Place, list[Holding]] = defaultdict(list)
        for demand in demands:
            for each in demand.holdings:
                self._add(each, demand, now)

    def _add(self, holding: Holding, demand: Demand, now: datetime) -> None:
        is_expected = _is_expected(holding, now)
        for place in _places(holding):
            if holding.is_nominated:
                self._coming[place] -= holding.cards
                self._free[place] -= holding.cards
            elif holding.is_leaving:
                self._coming[place] += holding.cards * is_expected
                self._leaving[place].append(holding)
            elif holding.is_failing or demand.spare_replicas or demand.yield_after:
                self._staying[place].append(holding)

    def find(
        self,
        request: Request,
        scope: Scope,
        exempt: Collection[ModelKey],
        closed: Collection[Place],
    ) -> Room | None:
        """The exempt models do not give way, and nobody does at a closed place."""
        missed = request.claim.missed_nodes if request.claim else []

        def cost(room: Room) -> tuple[object, ...]:
            worst = max((giver.order[:3] for giver in room.givers), default=())
            tried = missed.index(room.where) if room.where in missed else -1
            return tried, worst, len(room.givers), not room.is_freed, room.where

        places = [quota_place(scope.quota_of)] if scope.quota_of else scope.nodes
        rooms = (
            self._room_at((scope.pool, where), request, exempt)
            for where in places
            if (scope.pool, where) not in closed
        )
        return min(filter(None, rooms), key=cost, default=None)

    def take(self, pool: str, room: Room) -> None:
        for holding, offer, _ in room.givers:
            self._spare[holding.model, holding.deployment] -= offer is Offer.SPARE
            for place in _places(holding):
                self._staying[place].remove(holding)
                self._coming[place] += holding.cards
        self._coming[pool, room.where] -= room.cards
        self._free[pool, room.where] -= room.cards

    def has_offer(self, model: ModelKey) -> bool:
        return self._demands[model].has_offer

    def could_fit_quota(self, request: Request) -> bool:
        """Whether it would, if its namespace had no pending pods and all on offer were gone."""
        kept = sum(
            holding.cards
            for (namespace, _), demand in self._demands.items()
            if namespace == request.model[0] and not demand.has_offer
            for holding in demand.holdings
            if holding.pool == request.pool
        )
        return kept + request.need.cards <= request.quota_limit

    def best_hope(self, request: Request, scope: Scope) -> tuple[Place, float] | None:
        """Where the pod would fit if the holders were all idle, and their longest yieldAfter."""
        hopes = []
        for place in ((scope.pool, node) for node in scope.nodes):
            holders = [each for each in self._staying.get(place, []) if _is_below(each, request)]
            cards = self._coming[place] + sum(each.cards for each in holders)
            if cards >= self._cards_to_free(place, request):
                waits = (self._demands[each.model].yield_after or 0 for each in holders)
                hopes.append((len(holders), place, max(waits, default=0)))
        return min(hopes)[1:] if hopes else None

    def _cards_to_free(self, place: Place, request: Request) -> int:
        # The pod was turned away, so not all that it needs is free. As much as can be is assumed.
        cards = request.need.cards
        # No node says how many devices a DRA driver has.
        unaccounted = self._unaccounted.get(place, 0) if request.need.resource else cards
        return request.over_quota or cards - min(unaccounted, cards - 1)

    def _room_at(self, place: Place, request: Request, exempt: Collection[ModelKey]) -> Room | None:
        if not (self._coming[place] > 0 or self._staying.get(place)):
            return None
        room = self._free_up(self._cards_to_free(place, request), place, request, exempt)
        claim = request.claim
        # After a miss there, the cards that are unaccounted for are more likely another's.
        has_missed = claim is not None and place[1] in claim.missed_nodes
        is_wary = (has_missed or request.need.resource is None) and not request.over_quota
        # The scheduler has yet to try the room that was made.
        is_made = bool(claim and claim.freed_at and room and not room.givers)
        if is_wary and not is_made:
            return self._free_up(request.need.cards, place, request, exempt) or room
        return room

    def _free_up(
        self, cards: int, place: Place, request: Request, exempt: Collection[ModelKey]
    ) -> Room | None:
        missing, chosen = cards - self._coming[place], []
        for giver in self._offers(place, request, exempt):
            if missing <= 0:
                break
            chosen.append(giver)
            missing -= giver.holding.cards
        if missing > 0:
            return None
        # A later replica with many cards may make an earlier one needless.
        for giver in reversed(chosen[:-1]):
            if missing + giver.holding.cards <= 0:
                chosen.remove(giver)
                missing += giver.holding.cards
        namespace, name = request.model
        earlier = [
            each
            for each in self._leaving.get(place, [])
            if each.given_to == (name if each.model[0] == namespace else "")
        ]
        stopping = [*earlier, *(giver.holding for giver in chosen)]
        drain_seconds = max((each.drain_seconds for each in stopping), default=0)
        is_freed, models = self._free[place] >= cards, [each.model for each in earlier]
        return Room(place[1], cards, chosen, is_freed, models, drain_seconds)

    def _offers(self, place: Place, request: Request, exempt: Collection[ModelKey]) -> list[Giver]:
        givers, spared = [], Counter[tuple[ModelKey, str]]()
        for holding in self._staying.get(place, []):
            model, idle_since = holding.model, self._demands[holding.model].idle_since
            if model in exempt or not _is_below(holding, request):
                continue
            group = model, holding.deployment
            if holding.is_failing:
                offer = Offer.FAILING
            elif holding.is_ready and spared[group] < self._spare[group]:
                offer = Offer.SPARE
                spared[group] += 1
            elif idle_since:
                offer = Offer.IDLE
            else:
                continue
            since = idle_since.timestamp() if idle_since else float("inf")
            order = _ORDER[offer], holding.priority, since, model, holding.pod
            givers.append(Giver(holding, offer, order))
        return sorted(givers, key=lambda giver: giver.order)


def _is_expected(holding: Holding, now: datetime) -> bool:
    """Whether a pod that leaves will free its cards before another model should be asked to."""
    if holding.gone_by is None:
        return True
    if holding.gone_by <= now - _STUCK:
        return False
    if not holding.drain_seconds:
        return holding.gone_by <= now + _LONGEST_STOP
    # Most drains end early. One that gives way is waited for, or every idle model would be asked.
    began = holding.gone_by - timedelta(seconds=holding.drain_seconds)
    return holding.given_to is not None or now <= began + _LONGEST_STOP


def _is_below(holding: Holding, request: Request) -> bool:
    return holding.model != request.model and holding.priority <= request.priority


def _places(holding: Holding) -> list[Place]:
    return [(holding.pool, holding.node), (holding.pool, quota_place(holding.model[0]))]
