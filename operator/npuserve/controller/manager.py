"""What the leading operator runs: the informers and the workers."""

import logging

import aiohttp

from npuserve.api.base import Json
from npuserve.controller.cache import Cache, Entry, key_of
from npuserve.controller.listing import Lister, served_kinds
from npuserve.controller.load.scraper import Scraper
from npuserve.controller.metrics import OperatorMetrics
from npuserve.controller.network import NetworkObserver
from npuserve.controller.queue import WorkQueue
from npuserve.controller.reconciler import Reconciler
from npuserve.kube_client.client import Client
from npuserve.kube_client.watch import until_first_ends, watch
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Kind
from npuserve.settings import Settings

_log = logging.getLogger(__name__)

_WORKERS = 8
_STUCK_SECONDS = 600


class Leader:
    def __init__(
        self, client: Client, pod_session: aiohttp.ClientSession, settings: Settings
    ) -> None:
        self._client, self._settings = client, settings
        self.queue = WorkQueue()
        self.cache = Cache(self._on_change)
        self.network = NetworkObserver(client, self.cache, settings, self.queue.add)
        self._served: set[Kind] = set()
        self._reconciler = Reconciler(
            client,
            self.cache,
            self.network,
            lambda: Scraper(pod_session),
            lambda kind: kind in self._served,
            settings,
        )
        self.metrics = OperatorMetrics(self.cache, self.queue)
        self._lister = Lister(client, self.cache, settings.watch_namespaces)

    def trouble(self) -> str | None:
        """Why this process should be restarted, if it should."""
        if self.queue.longest_run_seconds > _STUCK_SECONDS:
            return "a reconcile is stuck"
        return self._lister.trouble()

    async def run(self) -> None:
        served = self._served = await served_kinds(self._client)
        namespaces = self._settings.watch_namespaces
        await until_first_ends(
            watch(served, namespaces, self._on_event, self._lister.note_watch_start),
            self._work(served),
        )

    async def _work(self, served: set[Kind]) -> None:
        # A plan made from half a cache would create what is already there.
        await self._lister.fill(served)
        await self.network.start(served)
        _log.info("Reconciling %d models", len(self.cache.all(kinds.MODEL)))
        reconcile = self.metrics.timed(self._reconciler.reconcile)
        workers = (self.queue.work(reconcile) for _ in range(_WORKERS))
        await until_first_ends(
            self._lister.keep_listing(served), self.network.keep_following(), *workers
        )

    def _on_event(self, kind: Kind, event_type: str | None, body: Json) -> None:
        metadata, key = body["metadata"], key_of(body)
        self._lister.hear(kind, key)
        if event_type == "DELETED":
            self.cache.remove(kind, key, metadata["uid"], int(metadata["resourceVersion"]))
        else:
            self.cache.put(kind, body)

    def _on_change(self, entry: Entry) -> None:
        self.network.on_change(entry)
        self.metrics.on_change(entry)
        for key in self._reconciler.on_change(entry):
            self.queue.add(key)
