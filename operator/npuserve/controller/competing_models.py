"""Keeps track of which models claim, or wait for, which cards."""

from collections import Counter, defaultdict
from datetime import datetime

from npuserve.controller.cache import Cache, Key
from npuserve.kube_objects import kinds
from npuserve.plan.observed import CompetingModels, CompetingReservation
from npuserve.render.workload import POOL_ANNOTATION


class CompetingModelIndex:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._claims: dict[Key, CompetingReservation] = {}
        self._waiting: dict[str, set[Key]] = defaultdict(set)
        # Those that were planned under a claim, and so may be holding pods back.
        self._told_of_claims: set[Key] = set()

    def competing_with(self, model: Key) -> CompetingModels:
        claims = [claim for claimant, claim in self._claims.items() if claimant != model]
        if claims:
            self._told_of_claims.add(model)
        pools = (pool for pool, models in self._waiting.items() if len(models) > (model in models))
        return CompetingModels(claims, frozenset(pools))

    def refresh(self, model: Key) -> set[Key]:
        """Takes in a change to this model or its children. Returns the models that it affects."""
        affected: set[Key] = set()
        pools = self._waiting_pools(model)
        for pool in pools | self._waiting.keys():
            if (pool in pools) != (model in self._waiting[pool]):
                self._waiting[pool] ^= {model}
                affected |= {key for key, claim in self._claims.items() if claim.pool == pool}
            if not self._waiting[pool]:
                del self._waiting[pool]

        claim = self._claim(model)
        if claim != self._claims.pop(model, None):
            affected |= self._told_of_claims | self._claims.keys()
            self._told_of_claims = set()
            if claim:
                affected |= self._waiting.get(claim.pool, set())
        if claim:
            self._claims[model] = claim
        return affected

    def _claim(self, model: Key) -> CompetingReservation | None:
        entry = self._cache.get(kinds.MODEL, model)
        if entry is None or "deletionTimestamp" in entry.body["metadata"]:
            return None
        notes = entry.body.get("status", {}).get("rollout", {})
        if "claim" not in notes:
            return None
        since = datetime.fromisoformat(notes["claim"]["since"])
        return CompetingReservation(
            notes["claim"]["pool"], "/".join(model), since, "handover" in notes
        )

    def _waiting_pools(self, model: Key) -> set[str]:
        pods = [entry.pod for entry in self._cache.belonging_to(model, kinds.POD) if entry.pod]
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
