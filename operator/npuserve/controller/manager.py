"""What the leading operator runs: the informers, the allocator and the workers."""

import asyncio
import logging
from collections.abc import Awaitable
from datetime import UTC, datetime

import aiohttp

from npuserve.controller.cache import Cache, Entry
from npuserve.controller.load.patrol import Patrol
from npuserve.controller.load.scraper import Scraper
from npuserve.controller.metrics import OperatorMetrics
from npuserve.controller.network import NetworkObserver
from npuserve.controller.queue import WorkQueue
from npuserve.controller.reconciler import Reconciler
from npuserve.kube_client.client import Client
from npuserve.kube_client.informer import Informer
from npuserve.kube_client.watch import start_kopf
from npuserve.kube_objects import kinds
from npuserve.render import names
from npuserve.settings import Settings

_log = logging.getLogger(__name__)

_WORKERS = 8
_STUCK_SECONDS = 600


class Manager:
    def __init__(
        self, client: Client, pod_session: aiohttp.ClientSession, settings: Settings
    ) -> None:
        self._queue = WorkQueue()
        self._cache = cache = Cache(self._on_change)
        namespaces = settings.watch_namespaces
        self._by_kind = {
            kind: Informer(client, kind, cache, namespaces, kinds.label_selector(kind))
            for kind in kinds.WATCHED
        }
        http_routes = self._by_kind[kinds.HTTP_ROUTE]
        self.network = NetworkObserver(client, cache, http_routes, settings, self._queue.add)
        self._informers = [*self._by_kind.values(), *self.network.informers]
        patrol = Patrol(pod_session, self._queue.add)
        self._reconciler = Reconciler(
            client,
            cache,
            self.network,
            new_scraper=lambda: Scraper(pod_session, patrol),
            is_served=lambda kind: self._by_kind[kind].has_synced,
            settings=settings,
        )
        self.metrics = OperatorMetrics(cache, self._queue)

    def health_problem(self) -> str | None:
        """Why this process should be restarted, if it should."""
        if self._queue.longest_run_seconds > _STUCK_SECONDS:
            return "a reconcile is stuck"
        return next(filter(None, (each.health_problem() for each in self._informers)), None)

    async def run(self) -> None:
        """Runs until SIGTERM or SIGINT."""
        for informer in self._informers:
            await informer.discover()
        informers = (informer.run() for informer in self._informers)
        await until_first_ends(*await start_kopf(), *informers, self._work())

    async def _work(self) -> None:
        # A plan made from half a cache would create what is already there.
        for informer in self._by_kind.values():
            await informer.wait_for_sync()
        self.network.routes.start()
        self.network.routers.tables.is_complete = True
        await self.network.activators.find()
        _log.info("Reconciling %d models", len(self._cache.all(kinds.MODEL)))
        reconcile = self.metrics.timed(self._reconcile)
        workers = (self._queue.work(reconcile) for _ in range(_WORKERS))
        # A plan made before the first decision would undo the turns that are under way.
        allocator = self._reconciler.allocator
        allocator.decide(datetime.now(UTC))
        allocating = allocator.run(self._queue)
        await until_first_ends(self.network.activators.run(), allocating, *workers)

    async def _reconcile(self, key: kinds.Key) -> float | None:
        if key[1] == names.POOL_TABLE_KEY:
            return await self.network.pools.tables.reconcile(key)
        reconciler = self.network.routers if key[1] == names.ROUTER_KEY else self._reconciler
        return await reconciler.reconcile(key)

    def _on_change(self, entry: Entry) -> None:
        self.network.on_change(entry)
        self.metrics.on_change(entry)
        for key in self._reconciler.on_change(entry):
            self._queue.add(key)


async def until_first_ends(*jobs: Awaitable[object]) -> None:
    """Runs them together. When one ends, the others are cancelled and its error is raised."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
