"""The one way in which the operator follows the cluster: list, watch, and list again."""

import asyncio
import contextlib
import logging
import math
import random
import time
from collections.abc import Collection, Mapping, Sequence
from http import HTTPStatus
from typing import Protocol

from npuserve.api.base import Json
from npuserve.kube_client.client import TRANSIENT_ERRORS, Client
from npuserve.kube_client.protocol import ApiError
from npuserve.kube_client.watch import LISTED, list_and_watch
from npuserve.kube_objects.kinds import Key, Kind, key_of
from npuserve_runtime.contract.failure import Failure, Reason

_log = logging.getLogger(__name__)

_RELIST_SECONDS = 300
_STALE_SECONDS = 1000
# kopf reconnects a watch that is silent for 70 s, so this leaves it two tries.
_SILENT_SECONDS = 180
_RESTART_SECONDS = 0.1
_RETRY_SECONDS = 5


class _UninstalledError(Exception):
    """The cluster no longer serves an optional API, and its objects have gone with it."""


class Store(Protocol):
    def put(self, kind: Kind, body: Json) -> bool:
        """Returns whether it is a change that the watch has yet to show."""

    def remove(self, kind: Kind, key: Key, uid: str, version: float) -> None:
        """Keeps an object of another uid, or of a later version."""

    def uids(self, kind: Kind, namespace: str) -> Mapping[Key, str]:
        """An empty namespace means all."""


class Informer:
    """Keeps a store in step with one kind of object. Call `discover`, and then `run`."""

    def __init__(
        self,
        client: Client,
        kind: Kind,
        store: Store,
        namespaces: Sequence[str],
        selector: str | None = None,
        *,
        is_essential: bool = True,
        stored_namespaces: Collection[str] | None = None,
    ) -> None:
        """No namespaces means all. A store that keeps only some gives a live view of those.

        An essential informer raises an error that outlasts kopf's retries. Others keep trying.
        """
        self.kind, self._is_essential = kind, is_essential
        self._client, self._store, self._selector = client, store, selector
        self._scopes = set(namespaces if namespaces and kind.is_namespaced else [""])
        self._stored_namespaces = stored_namespaces
        self._is_served = asyncio.Event()
        self._unsynced = set(self._scopes)
        self._is_not_syncing = asyncio.Event()
        self._is_not_syncing.set()
        self._needs_relist = asyncio.Event()
        self._listed_at = math.inf
        # Changes that a list has shown and the watch has not, and since when. Oldest first.
        self._missed: dict[Key, float] = {}

    @property
    def has_synced(self) -> bool:
        """Whether the cluster serves the kind, and the store has had all of its objects."""
        return not self._unsynced

    async def wait_for_sync(self) -> None:
        """Also returns if the cluster does not serve the kind."""
        await self._is_not_syncing.wait()

    def health_problem(self) -> str | None:
        now = time.monotonic()
        if self.has_synced and now - self._listed_at > _STALE_SECONDS:
            return "the cache has not been refreshed"
        if now - next(iter(self._missed.values()), now) > _SILENT_SECONDS:
            return f"the watch on {self.kind.plural} is silent"
        return None

    async def discover(self) -> None:
        """Asks whether the cluster serves the kind. An optional one may be installed later."""
        group = await self._client.get(self.kind.group_path) or {}
        if any(each["name"] == self.kind.plural for each in group.get("resources", [])):
            if not self._is_served.is_set():
                self._is_not_syncing.clear()
                self._is_served.set()
        elif self.kind.is_optional:
            # The operator runs without it now, so it can also run if it later fails.
            self._is_essential = False
        else:
            raise Failure(
                Reason.CRDS_MISSING,
                f"the cluster does not serve {self.kind.name}; install the chart, or run"
                " `npuserve crds | kubectl apply --server-side -f -`",
            )

    async def run(self) -> None:
        while True:
            await self._is_served.wait()
            try:
                async with asyncio.TaskGroup() as tasks:
                    for scope in self._scopes:
                        tasks.create_task(self._watch(scope))
                    await self._keep_relisting()
            except* _UninstalledError:
                _log.warning("The cluster no longer serves %s", self.kind.name)
            self._is_served.clear()
            self._unsynced, self._missed = set(self._scopes), {}
            self._is_not_syncing.set()
            for key, uid in self._store.uids(self.kind, "").items():
                self._store.remove(self.kind, key, uid, math.inf)
            # It may be back soon: during an upgrade, only some API servers lack it.
            while not self._is_served.is_set():
                await asyncio.sleep(_RETRY_SECONDS)
                with contextlib.suppress(*TRANSIENT_ERRORS):
                    await self.discover()

    async def list(self, namespace: str) -> None:
        """Replaces what the store has of this namespace, or of all if it is empty."""
        seen, version = set(), 0
        path = self.kind.path(namespace)
        selectors = {"labelSelector": self._selector, "fieldSelector": self.kind.field_selector}
        async for page in self._client.pages(path, **selectors):
            version = int(page["metadata"]["resourceVersion"])
            for body in page["items"]:
                seen.add(key := key_of(body))
                if self._store.put(self.kind, body):
                    self._missed.setdefault(key, time.monotonic())
        for key, uid in self._store.uids(self.kind, namespace).items():
            if key not in seen:
                self._store.remove(self.kind, key, uid, version)
        for key in self._missed.keys() - seen:
            if namespace in ("", key[0]):
                del self._missed[key]

    async def _watch(self, scope: str) -> None:
        # Nobody waits for an informer that is not essential, so its store may be in use already.
        may_be_stale = not self._is_essential
        while True:
            try:
                async for event_type, body in list_and_watch(self.kind, scope, self._selector):
                    if event_type == LISTED:
                        self._on_listed(scope, may_be_stale=may_be_stale)
                    else:
                        self._on_event(event_type, body)
            except ApiError as error:
                if self.kind.is_optional and error.status == HTTPStatus.NOT_FOUND:
                    raise _UninstalledError from error
                if self._is_essential:
                    raise
                _log.warning("Cannot watch the %s: %r", self.kind.plural, error)
                await asyncio.sleep(_RETRY_SECONDS)
            may_be_stale = True
            await asyncio.sleep(_RESTART_SECONDS)

    def _on_listed(self, scope: str, *, may_be_stale: bool) -> None:
        if may_be_stale:
            # A watch that starts over does not say what was deleted meanwhile.
            self._needs_relist.set()
        if scope in self._unsynced:
            self._unsynced.remove(scope)
            self._listed_at = time.monotonic()
        if self.has_synced:
            self._is_not_syncing.set()

    def _on_event(self, event_type: str | None, body: Json) -> None:
        metadata, key = body["metadata"], key_of(body)
        self._missed.pop(key, None)
        try:
            if event_type == "DELETED":
                version = int(metadata["resourceVersion"])
                self._store.remove(self.kind, key, metadata["uid"], version)
            else:
                self._store.put(self.kind, body)
        except Exception:
            # One tenant's object must not stop the watch for all.
            _log.exception("Cannot take in %s %s", self.kind.name, "/".join(key))

    async def _keep_relisting(self) -> None:
        """Catches what a watch missed, while it was silent or before it started over."""
        namespaces = self._scopes if self._stored_namespaces is None else self._stored_namespaces
        while True:
            # Out of step with the other informers, so that their pages are not in memory together.
            period = _RELIST_SECONDS * random.uniform(0.9, 1)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._needs_relist.wait(), period)
            self._needs_relist.clear()
            try:
                for namespace in tuple(namespaces):
                    await self.list(namespace)
                self._listed_at = time.monotonic()
            except TRANSIENT_ERRORS as error:
                _log.warning("Listing failed: %r", error)
                self._needs_relist.set()
                await asyncio.sleep(_RETRY_SECONDS)
