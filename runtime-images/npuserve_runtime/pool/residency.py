"""Which revisions are loaded, and which one is unloaded to make room for another."""

import asyncio
import time
from collections import Counter
from enum import StrEnum
from typing import Protocol

from npuserve_runtime.contract.config import PoolSettings
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.sizes import format_size

# When all are in use, one that has stayed this long finishes its requests and gives way.
_LEAST_STAY_SECONDS = 0.25
# And this many times as long as it took to load, so that loads take a small share of the time.
_STAY_IN_LOADS = 4
# If one takes longer than this to give way, it may hang, and another is asked as well.
_PATIENCE_SECONDS = 1
_POLL_SECONDS = 0.002


class Unload(StrEnum):
    """Why a revision was unloaded."""

    MODELS = "capacity_models"
    MEMORY = "capacity_memory"
    REPLACED = "replaced"
    REMOVED = "removed"
    FAILED = "failed"


class Resident(Protocol):
    # Its member's. Two revisions of one member count as one against `capacity.models`.
    uid: str
    size: int
    # On the monotonic clock. None while it loads or unloads.
    loaded_at: float | None
    load_seconds: float

    @property
    def in_flight(self) -> int: ...

    @property
    def used_at(self) -> float: ...

    async def unload(self, cause: Unload) -> None: ...


class Residency:
    def __init__(self, pool: PoolSettings) -> None:
        self.pool = pool
        # With those that load or unload.
        self.residents: set[Resident] = set()
        self.unloads = Counter(dict.fromkeys(Unload, 0))
        # Its waiters are served in order, so small members cannot starve a large one.
        self._admitting = asyncio.Lock()

    def checked_size(self, told: int | None, declared: int | None) -> int:
        """From the SDK, or else from `pool.memory`. Raises Failure for one that can never fit."""
        size, limit = declared if told is None else told, self.pool.memory
        if limit is None:
            return size or 0
        if size is None:
            raise Failure(
                Reason.SIZE_UNKNOWN,
                f"the pool {self.pool.name} has capacity.memory, and no SDK tells this model's"
                " size. Set spec.pool.memory to what it takes of the card",
            )
        if size > limit:
            source = "spec.pool.memory" if told is None else "its SDK"
            raise Failure(
                Reason.NEVER_FITS,
                f"the model takes {format_size(size)} by {source}, and the pool {self.pool.name}"
                f" has a capacity.memory of {format_size(limit)}",
            )
        return size

    async def admit(self, newcomer: Resident) -> None:
        """Returns once it has room. It keeps that until it is taken out of `residents`."""
        async with self._admitting:
            while cause := self._shortage(newcomer):
                if victim := self._least_needed(newcomer, cause):
                    unloading = asyncio.ensure_future(victim.unload(cause))
                    await asyncio.wait([unloading], timeout=_PATIENCE_SECONDS)
                else:
                    await asyncio.sleep(_POLL_SECONDS)
            self.residents.add(newcomer)

    @property
    def memory(self) -> int:
        return sum(each.size for each in self.residents)

    def _shortage(self, newcomer: Resident) -> Unload | None:
        models, memory = self.pool.models, self.pool.memory
        if models and len({newcomer.uid, *(each.uid for each in self.residents)}) > models:
            return Unload.MODELS
        return Unload.MEMORY if memory and self.memory + newcomer.size > memory else None

    def _least_needed(self, newcomer: Resident, cause: Unload) -> Resident | None:
        now = time.monotonic()
        candidates = [
            each
            for each in self.residents
            if each.loaded_at is not None
            and (each.size if cause is Unload.MEMORY else each.uid != newcomer.uid)
        ]
        if idle := [each for each in candidates if not each.in_flight]:
            return min(idle, key=lambda each: each.used_at)

        def has_stayed(each: Resident) -> bool:
            least = max(_LEAST_STAY_SECONDS, _STAY_IN_LOADS * each.load_seconds)
            return now - (each.loaded_at or now) >= least

        return min(filter(has_stayed, candidates), key=lambda each: each.in_flight, default=None)
