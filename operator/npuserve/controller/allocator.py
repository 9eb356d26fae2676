"""Runs `allocate` on what the cache holds, whenever that has changed."""

import asyncio
import contextlib
import logging
import time
from datetime import UTC, datetime

from npuserve.controller.cache import Cache, Entry
from npuserve.controller.queue import WorkQueue
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key
from npuserve.kube_objects.views import deployment_view, priorities_view
from npuserve.plan.cards.allocate import Allocation, allocate
from npuserve.plan.cards.demand import Demand, demand_of
from npuserve.plan.cards.grant import Grant
from npuserve.plan.cards.inventory import Ledger
from npuserve.render.workload import POOL_ANNOTATION

_log = logging.getLogger(__name__)

# Some of the rules wait for a time to pass.
_RECHECK_SECONDS = 2
# It rests this many times as long as it ran, so that a large fleet leaves the workers their share.
_REST = 19
# It also rests for part of the time that its notices would wait in the queue.
_REST_SECONDS_PER_QUEUED = 0.002
_KINDS = (*kinds.RESOURCES, kinds.DEPLOYMENT, kinds.POD)


class Allocator:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._demands: dict[Key, Demand] = {}
        # The models that wait for a card.
        self.claiming: set[Key] = set()
        self._stale: set[Key] = set()
        self._ledger = Ledger()
        self._allocation = Allocation()
        self._changed = asyncio.Event()

    @property
    def has_news(self) -> bool:
        return self._changed.is_set()

    @property
    def recheck_seconds(self) -> float | None:
        """With no turn and no offer, no time that passes can change the decision."""
        has_offer = self.claiming and any(each.has_offer for each in self._demands.values())
        return _RECHECK_SECONDS if has_offer or self._allocation.reserved else None

    def grant_for(self, model: Key) -> Grant:
        return self._allocation.grant_for(model)

    def on_change(self, entry: Entry) -> None:
        if entry.model and entry.kind in _KINDS:
            self._stale.add(entry.model)
        elif entry.kind is kinds.PRIORITY_CLASS:
            self._stale |= self._demands.keys()
        elif entry.kind is not kinds.NODE:
            return
        self._changed.set()

    def decide(self, now: datetime) -> set[Key]:
        """Returns the models that must hear of the decision."""
        self._changed.clear()
        self._read_stale_demands()
        inventory = self._ledger.take_stock(self._cache.nodes, now)
        before = self._allocation.grants
        demands = list(self._demands.values()) if self.claiming or inventory.full_pools else []
        self._allocation = allocate(demands, inventory, now)
        after = self._allocation.grants
        changed = {key for key, grant in before.items() if grant != after.get(key)}
        new = {key for key in after.keys() - before.keys() if not self._obeys(key, after[key])}
        return changed | new | set(filter(self._is_held_back_in_vain, self.claiming))

    async def run(self, queue: WorkQueue) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), self.recheck_seconds)
            started = time.thread_time()
            for key in self.decide(datetime.now(UTC)):
                queue.add(key)
            rest = _REST * (time.thread_time() - started)
            await asyncio.sleep(max(0.02, rest, _REST_SECONDS_PER_QUEUED * len(queue)))

    def _obeys(self, key: Key, grant: Grant) -> bool:
        """It is only held back, as it already is."""
        is_asking = any(each.is_asking for each in self._demands[key].requests)
        return not (grant.turns or grant.releases or is_asking)

    def _is_held_back_in_vain(self, key: Key) -> bool:
        """It made way for a turn or a line that was over before its own claim was seen."""
        grant = self._allocation.grants.get(key)
        ceilings = grant.ceilings if grant else {}
        return any(
            each.claim and each.claim.is_held_back and each.deployment not in ceilings
            for each in self._demands[key].requests
        )

    def _read_stale_demands(self) -> None:
        priorities = priorities_view(each.body for each in self._cache.all(kinds.PRIORITY_CLASS))
        while self._stale:
            key = self._stale.pop()
            before, after = self._demands.pop(key, Demand(key)), Demand(key)
            deployments = [
                deployment_view(each.body)
                for each in self._cache.belonging_to(key, kinds.DEPLOYMENT)
                if POOL_ANNOTATION in each.body["metadata"]["annotations"]
            ]
            if deployments and (model := self._cache.resource(key)):
                try:
                    after = demand_of(model.body, deployments, self._cache.pods_of(key), priorities)
                except Exception:
                    # One tenant's objects must not stop the allocation for all.
                    _log.exception("Cannot read its cards", extra={"model": "/".join(key)})
            self._ledger.count(before.holdings, after.holdings)
            if after.holdings or after.requests:
                self._demands[key] = after
            self.claiming.discard(key)
            if any(request.claim for request in after.requests):
                self.claiming.add(key)
