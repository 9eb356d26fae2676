"""Decides whose turn it is for each card, and who gives way. The scheduler still places the pods.

The scheduler gives a freed card to whichever pod asks first. So a turn has three steps: the
models that could take the card withdraw their waiting pods, a replica stops, and the claim's pod
gets a node. Models whose pods could not share a node never wait for each other.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from npuserve.api.cards import Claim, Obstacle, Swap, Urgency
from npuserve.plan.cards.demand import Demand, Request
from npuserve.plan.cards.grant import Grant, ModelKey, Release, Scope, Turn
from npuserve.plan.cards.inventory import Inventory, Place
from npuserve.plan.cards.room import Room, Rooms
from npuserve.plan.fit import nodes_for

# A model that cannot withdraw its pods must not hold the others up.
_WITHDRAWAL = timedelta(seconds=30)
# A claim that needs several cards at once keeps later claims off a node for as long as the holders
# take to start and go idle, but for less than the default wakeTimeout.
_START_SECONDS = 30
_LONGEST_HOPE_SECONDS = 100
_LONGEST_PAUSE_SECONDS = 900
# Each turn withdraws the waiting pods of its scope and makes them again, so only the first claims
# in line have any.
_MOST_ASKING = 16

# A model, and one of its Deployments.
_Slot = tuple[ModelKey, str]


@dataclass(frozen=True)
class Allocation:
    # A model that is not here has nothing to do.
    grants: Mapping[ModelKey, Grant] = field(default_factory=dict)
    # The scope of each turn, and whose it is.
    reserved: Sequence[tuple[Scope, ModelKey]] = ()
    crowded_pools: frozenset[str] = frozenset()
    # The models whose claims it has judged.
    in_line: frozenset[ModelKey] = frozenset()

    def grant_for(self, model: ModelKey) -> Grant:
        reserved = tuple(dict.fromkeys(scope for scope, owner in self.reserved if owner != model))
        crowded = frozenset() if model in self.in_line else self.crowded_pools
        return replace(self.grants.get(model, Grant()), reserved=reserved, crowded_pools=crowded)


@dataclass(frozen=True)
class _Entry:
    """A request in line."""

    request: Request
    scope: Scope
    # None for a swap.
    room: Room | None = None

    def is_open_to(self, other: "_Entry") -> bool:
        return self.scope.is_open_to(other.scope, other.request.model[0])

    def conflicts_with(self, other: "_Entry") -> bool:
        return self.is_open_to(other) or other.is_open_to(self)

    @property
    def shape(self) -> tuple[Scope, int, int]:
        """Pods of one shape can use each other's room, so their turns can run side by side."""
        return self.scope, self.request.over_quota or self.request.need.cards, self.request.priority


def allocate(demands: Sequence[Demand], inventory: Inventory, now: datetime) -> Allocation:
    requests = [request for demand in demands for request in demand.requests]
    wanting = Counter(request.pool for request in requests)
    crowded = frozenset(pool for pool in inventory.full_pools if wanting[pool] > _MOST_ASKING)
    if not any(request.claim for request in requests):
        return Allocation(crowded_pools=crowded)
    fitting = {need: nodes_for(need, inventory.nodes) for need in {each.need for each in requests}}
    entries = []
    for request in requests:
        quota_of = request.model[0] if request.over_quota else None
        entries.append(_Entry(request, Scope(request.pool, fitting[request.need], quota_of)))
    line = sorted(
        ((each, claim) for each in entries if (claim := each.request.claim)),
        key=lambda pair: _rank(pair[0].request, pair[1]),
    )
    rooms = Rooms(demands, inventory, now)
    turns = _choose_turns(line, rooms, now)
    with_turn = set(map(_slot, turns))
    turned_away = [
        each
        for each, claim in line
        if claim.obstacle == Obstacle.CARDS and _slot(each) not in with_turn
    ]
    held_back = [*_end_of_the_line(turned_away), *_in_the_way_of_quota(turned_away, line, rooms)]
    ceilings = _ceilings(entries, turns) | {_slot(each): each.request.placed for each in held_back}
    return Allocation(
        _grants(entries, turns, ceilings, now),
        [(each.scope, each.request.model) for each in turns],
        crowded,
        frozenset(each.request.model for each, _ in line),
    )


def _rank(request: Request, claim: Claim) -> tuple[object, ...]:
    """A turn that has begun is not overtaken, so that a card reaches the pod it was freed for."""
    return (
        claim.swap != Swap.BEGUN,
        claim.turn_since.timestamp() if claim.turn_since else math.inf,
        -request.priority,
        claim.urgency != Urgency.NEEDED,
        claim.since,
        request.model,
        request.deployment,
    )


def _choose_turns(line: list[tuple[_Entry, Claim]], rooms: Rooms, now: datetime) -> list[_Entry]:
    turns: list[_Entry] = []
    # The turns, and the claims whose turn is next. Those must not be overtaken for ever.
    ahead: dict[object, _Entry] = {}
    hopeless: set[object] = set()
    hoped_for: set[Place] = set()
    giving: set[ModelKey] = set()
    for entry, claim in line:
        request, room = entry.request, None
        if request.model in giving and claim.swap != Swap.BEGUN:
            continue
        # A pod that no node could run would only sit on the quota that was freed for it.
        if entry.scope.nodes and entry.shape not in hopeless and _may_displace(request, claim, now):
            exempt = {each.request.model for each in turns}
            room = rooms.find(request, entry.scope, exempt, () if claim.turn_since else hoped_for)
            if room is None and not rooms.has_offer(request.model):
                hopeless.add(entry.shape)
            is_wide = request.need.cards > 1 and claim.obstacle == Obstacle.CARDS
            hope = rooms.best_hope(request, entry.scope) if room is None and is_wide else None
            if hope and _is_hoping(now - claim.since, yield_after=hope[1]):
                hoped_for.add(hope[0])
        if not (room or claim.swap):
            continue
        entry = replace(entry, room=room)
        kind = entry.shape if room else request.model
        is_next = any(entry.conflicts_with(each) for key, each in ahead.items() if key != kind)
        ahead.setdefault(kind, entry)
        if is_next and claim.swap != Swap.BEGUN:
            continue
        turns.append(entry)
        if room:
            rooms.take(request.pool, room)
            giving.update(giver.holding.model for giver in room.givers)
    return turns


def _is_hoping(waited: timedelta, yield_after: float) -> bool:
    """A holder may never go idle, so the spells of hope have growing pauses between them."""
    spell = min(yield_after + _START_SECONDS, _LONGEST_HOPE_SECONDS)
    left, pause = waited.total_seconds(), spell
    while pause < _LONGEST_PAUSE_SECONDS and left >= spell + pause:
        left, pause = left - spell - pause, 2 * pause
    return left % (spell + pause) < spell


def _may_displace(request: Request, claim: Claim, now: datetime) -> bool:
    """Only if cards are what it lacks. Until its pod has been judged, that is assumed."""
    if claim.urgency == Urgency.PASSIVE or claim.swap in (Swap.DUE, Swap.BEGUN):
        return False
    if claim.retry_at and claim.retry_at > now:
        return False
    return claim.obstacle in (None, Obstacle.CARDS) or request.over_quota is not None


def _ceilings(entries: list[_Entry], turns: list[_Entry]) -> dict[_Slot, int]:
    ceilings = {}
    with_turn = {_slot(each): each for each in turns}
    in_shape = Counter(each.shape for each in turns if each.room)
    distinct = {each.shape if each.room else each.request.model: each for each in turns}.values()
    for entry in entries:
        slot, placed = _slot(entry), entry.request.placed
        if turn := with_turn.get(slot):
            # Its further pods would take the cards of the turns beside it.
            if turn.room and in_shape[entry.shape] > 1:
                ceilings[slot] = placed + 1
        elif any(_is_rival(entry, each) for each in distinct):
            ceilings[slot] = placed
    return ceilings


def _is_rival(entry: _Entry, turn: _Entry) -> bool:
    # A rollout decides for itself what its other Deployments ask for during its swap.
    is_own_swap = turn.room is None and turn.request.model == entry.request.model
    return turn.is_open_to(entry) and not is_own_swap


def _end_of_the_line(turned_away: list[_Entry]) -> list[_Entry]:
    """Among pods that are alike, the first in line would find any room that the others could."""
    lines = defaultdict(list)
    for entry in turned_away:
        if entry.scope.nodes:
            lines[entry.shape, entry.request.extras].append(entry)
    return [entry for alike in lines.values() for entry in alike[_MOST_ASKING:]]


def _in_the_way_of_quota(
    turned_away: list[_Entry], line: list[tuple[_Entry, Claim]], rooms: Rooms
) -> Iterator[_Entry]:
    """A pending pod uses up quota, which a pod with better prospects may need."""
    refused = defaultdict(list)
    for entry, claim in line:
        if entry.scope.quota_of and entry.scope.nodes and claim.urgency != Urgency.PASSIVE:
            refused[entry.scope.quota_of, entry.request.pool].append(entry.request)

    def comes_first(other: Request, entry: _Entry) -> bool:
        pending = entry.request
        if other.priority != pending.priority:
            return other.priority > pending.priority
        return other.need.cards < pending.need.cards and not rooms.best_hope(pending, entry.scope)

    for entry in turned_away:
        others = refused.get((entry.request.model[0], entry.request.pool), ())
        ahead = (r for r in others if r.model != entry.request.model and comes_first(r, entry))
        if any(map(rooms.could_fit_quota, ahead)):
            yield entry


def _grants(
    entries: list[_Entry],
    turns: list[_Entry],
    ceilings: Mapping[_Slot, int],
    now: datetime,
) -> dict[ModelKey, Grant]:
    own_turns: dict[ModelKey, dict[str, Turn]] = defaultdict(dict)
    own_ceilings: dict[ModelKey, dict[str, int]] = defaultdict(dict)
    releases: dict[ModelKey, list[Release]] = defaultdict(list)
    for (model, deployment), ceiling in ceilings.items():
        own_ceilings[model][deployment] = ceiling
    with_turn = set(map(_slot, turns))
    asking = [each for each in entries if each.request.is_asking and _slot(each) not in with_turn]
    for entry in turns:
        request, room = entry.request, entry.room
        is_clear = _is_clear(entry, asking, now)
        givers = room.givers if room and is_clear else ()
        models = [*(room.earlier_givers if room else ()), *(each.holding.model for each in givers)]
        own_turns[request.model][request.deployment] = Turn(
            node=room.where if room and not entry.scope.quota_of else None,
            givers=tuple(dict.fromkeys(models)),
            is_freed=bool(room and room.is_freed),
            is_swap=room is None,
            is_clear=is_clear,
            drain_seconds=room.drain_seconds if room else 0,
        )
        for holding, offer, _ in givers:
            releases[holding.model].append(Release(holding.pod, offer, request.model))
    return {
        model: Grant(own_turns[model], own_ceilings[model], tuple(releases[model]))
        for model in {*own_turns, *own_ceilings, *releases}
    }


def _is_clear(turn: _Entry, asking: list[_Entry], now: datetime) -> bool:
    """Nothing stops for a pod that does not exist, so nobody gets past a quota this way."""
    claim = turn.request.claim
    assert claim, "only a claim has a turn"
    if not (claim.turn_since and (turn.request.is_judged or claim.swap in (Swap.DUE, Swap.BEGUN))):
        return False
    has_rival = any(_is_rival(each, turn) for each in asking)
    return not has_rival or now - claim.turn_since >= _WITHDRAWAL


def _slot(entry: _Entry) -> _Slot:
    return entry.request.model, entry.request.deployment
