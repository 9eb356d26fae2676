"""Keeps track of which models reserve, or wait for, which cards."""

from collections import Counter, defaultdict
from datetime import datetime

from npuserve.controller.cache import Cache
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key
from npuserve.plan.observed import CompetingModels, CompetingReservation
from npuserve.render.workload import POOL_ANNOTATION


class CompetingModelIndex:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._reservations: dict[Key, CompetingReservation] = {}
        self._waiting: dict[str, set[Key]] = defaultdict(set)
        # Those that were planned under a reservation, and so may be holding pods back.
        self._yielding: set[Key] = set()

    def competing_with(self, model: Key) -> CompetingModels:
        reservations = [each for key, each in self._reservations.items() if key != model]
        if reservations:
            self._yielding.add(model)
        pools = (pool for pool, models in self._waiting.items() if len(models) > (model in models))
        return CompetingModels(reservations, frozenset(pools))

    def refresh(self, model: Key) -> set[Key]:
        """Takes in a change to this model or its children. Returns the models that it affects."""
        affected: set[Key] = set()
        pools = self._waiting_pools(model)
        for pool in pools | self._waiting.keys():
            if (pool in pools) != (model in self._waiting[pool]):
                self._waiting[pool] ^= {model}
                affected |= {key for key, each in self._reservations.items() if each.pool == pool}
            if not self._waiting[pool]:
                del self._waiting[pool]

        reservation = self._reservation(model)
        if reservation != self._reservations.pop(model, None):
            affected |= self._yielding | self._reservations.keys()
            self._yielding = set()
            if reservation:
                affected |= self._waiting.get(reservation.pool, set())
        if reservation:
            self._reservations[model] = reservation
        return affected

    def _reservation(self, model: Key) -> CompetingReservation | None:
        entry = self._cache.get(kinds.MODEL, model)
        if entry is None or "deletionTimestamp" in entry.body["metadata"]:
            return None
        rollout = entry.body.get("status", {}).get("rollout", {})
        # The status has a reservation under this key.
        if not (stored := rollout.get("claim")):
            return None
        since = datetime.fromisoformat(stored["since"])
        return CompetingReservation(stored["pool"], "/".join(model), since, "handover" in rollout)

    def _waiting_pools(self, model: Key) -> set[str]:
        pods = self._cache.pods_of(model)
        live = [pod for pod in pods if not (pod.deletion_timestamp or pod.has_ended)]
        placed = Counter(pod.parent for pod in live if pod.node)
        with_unplaced_pods = {pod.parent for pod in live if not pod.node}
        pools = set()
        for entry in self._cache.belonging_to(model, kinds.DEPLOYMENT):
            name, pool = entry.key[1], entry.body["metadata"]["annotations"].get(POOL_ANNOTATION)
            if pool and (
                name in with_unplaced_pods or entry.body["spec"]["replicas"] > placed[name]
            ):
                pools.add(pool)
        return pools
