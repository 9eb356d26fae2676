"""Lists what the watches follow: to start from a full cache, and to catch what they missed."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable

from npuserve.controller.cache import Cache, Key, key_of
from npuserve.kube_client.client import MISHAPS, Client
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Kind
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason

_log = logging.getLogger(__name__)

_RELIST_SECONDS = 300
_STALE_SECONDS = 1000
# kopf reconnects a watch that is silent for 70 s, so this leaves it two tries.
_SILENT_SECONDS = 180
# A watch that starts over reads its pages in a burst.
_BURST_SECONDS = 2


async def served_kinds(client: Client) -> set[Kind]:
    served = set()
    for kind in kinds.WATCHED:
        if kind.is_listed_in(await client.get(kind.group_path) or {}):
            served.add(kind)
        elif not kind.is_optional:
            raise Failure(
                Reason.CRDS_MISSING,
                f"the cluster does not serve {kind.name}; install the chart, or run"
                " `npuserve crds | kubectl apply --server-side -f -`",
            )
    return served


class Lister:
    def __init__(self, client: Client, cache: Cache, namespaces: list[str]) -> None:
        self._client, self._cache, self._namespaces = client, cache, namespaces
        self._watched: set[Kind] = set()
        self._listed_at: float | None = None
        # Changes that a list has shown and the watch has not, and since when.
        self._unheard: dict[tuple[Kind, Key], float] = {}
        self._started_over: set[Kind] = set()
        self._is_wanted = asyncio.Event()

    def trouble(self) -> str | None:
        now = time.monotonic()
        if self._listed_at and now - self._listed_at > _STALE_SECONDS:
            return "the cache has not been refreshed"
        # The oldest comes first.
        (kind, _), since = next(iter(self._unheard.items()), ((kinds.MODEL, None), now))
        return f"the watch on {kind.plural} is silent" if now - since > _SILENT_SECONDS else None

    def hear(self, kind: Kind, key: Key) -> None:
        """Notes a watch's event."""
        self._unheard.pop((kind, key), None)

    def note_watch_start(self, kind: Kind) -> None:
        """A watch that starts over does not say what was deleted meanwhile."""
        if self._listed_at:
            self._started_over.add(kind)
            self._is_wanted.set()

    async def fill(self, watched: Iterable[Kind]) -> None:
        self._watched = set(watched)
        await self._list(self._watched)
        self._listed_at = time.monotonic()

    async def keep_listing(self, served: set[Kind]) -> None:
        """`served` may gain kinds that no watch follows."""
        due = time.monotonic() + _RELIST_SECONDS
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_wanted.wait(), due - time.monotonic())
                await asyncio.sleep(_BURST_SECONDS)
            self._is_wanted.clear()
            started_over, self._started_over = self._started_over, set()
            if is_due := time.monotonic() >= due:
                due = time.monotonic() + _RELIST_SECONDS
            try:
                await self._list(served if is_due else started_over)
            except MISHAPS as error:
                _log.warning("Listing failed: %r", error)
            else:
                self._listed_at = time.monotonic() if is_due else self._listed_at

    async def _list(self, listed: set[Kind]) -> None:
        for kind in list(listed):
            is_confined = self._namespaces and kind.is_namespaced
            for namespace in self._namespaces if is_confined else [""]:
                await self._list_in(kind, namespace)

    async def _list_in(self, kind: Kind, namespace: str) -> None:
        seen, version = set(), 0
        selector = kinds.label_selector(kind)
        async for page in self._client.pages(kind.path(namespace), labelSelector=selector):
            version = int(page["metadata"]["resourceVersion"])
            for body in page["items"]:
                seen.add(key := key_of(body))
                if self._cache.put(kind, body) and kind in self._watched:
                    self._unheard.setdefault((kind, key), time.monotonic())
        for entry in self._cache.all(kind):
            if entry.key not in seen and namespace in ("", entry.key[0]):
                self._cache.remove(kind, entry.key, entry.uid, version)
        self._unheard = {slot: at for slot, at in self._unheard.items() if self._cache.get(*slot)}
