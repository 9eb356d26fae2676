"""What the members in one pod share."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path

from npuserve_runtime.batching.turns import Line
from npuserve_runtime.contract.config import PoolSettings, ServingConfig
from npuserve_runtime.fetcher.store import Store
from npuserve_runtime.pool.crashes import Crashes
from npuserve_runtime.pool.residency import Residency
from npuserve_runtime.server.core.service import InferenceService

# A first load that takes longer goes on beside the next.
_FIRST_LOAD_SECONDS = 5


class Host:
    def __init__(
        self,
        config: ServingConfig,
        pool: PoolSettings,
        store: Store,
        keys: Path,
        address: str | None,
    ) -> None:
        self.config, self.store, self.keys, self.address = config, store, keys, address
        # It has no model. The pool's own ports count their connections against it.
        self.service = InferenceService(config)
        self.residency = Residency(pool)
        self.crashes = Crashes(store.work)
        self.lines: defaultdict[int, Line] = defaultdict(Line)
        # Whether the report may have changed since it was last made.
        self.has_news = True
        self._first_loads = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def first_load(self) -> AsyncIterator[None]:
        """One at a time, so that requests keep the CPU, and a crash has one suspect."""
        await self._first_loads.acquire()
        with contextlib.ExitStack() as held:
            held.callback(self._first_loads.release)
            timer = asyncio.get_running_loop().call_later(_FIRST_LOAD_SECONDS, held.close)
            held.callback(timer.cancel)
            yield
